"""Placeholders in a prompt's text for the positions of soft prompt vectors.

They are private-use characters, which cleaning removes from all titles and attributes. The text
is tokenized without them, so they do not change the surrounding tokens.
"""

import re

import numpy as np

_PLACEHOLDER = re.compile("\ue000(?P<slot>[0-9]+)\ue001|\ue002(?P<span>.*?)\ue003")
# A token's role in its span. The index of its vector is ROLE_COUNT * token id + role.
ROLE_COUNT = 3
CONTINUATION, SPAN_START, FIRST_SPAN_START = range(ROLE_COUNT)


def format_slot(index: int) -> str:
    """Return a placeholder that inserts vector `index` as an extra token."""
    return f"\ue000{index}\ue001"


def format_span(text: str) -> str:
    """Return a placeholder that replaces each token of `text` with a vector."""
    return f"\ue002{text}\ue003"


def has_placeholders(text: str) -> bool:
    """Return whether `text` contains a slot or a span."""
    return "\ue000" in text or "\ue002" in text


def strip_placeholders(text: str) -> str:
    """Remove the slots and the span delimiters from `text`."""
    return _PLACEHOLDER.sub(r"\g<span>", text)


def encode_placeholders(text: str, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return `ids` with a negative id for each vector that a placeholder in `text` specifies.

    `ids` and `offsets` are the tokens of `strip_placeholders(text)` and their character ranges.
    """
    ids = ids.copy()
    removed_length = 0
    role = FIRST_SPAN_START
    slot_positions = []
    slot_ids = []
    for match in _PLACEHOLDER.finditer(text):
        span_start = match.start() - removed_length
        span_length = len(match["span"] or "")
        removed_length += len(match[0]) - span_length
        end = np.searchsorted(offsets[:, 0], span_start + span_length)
        if match["slot"]:
            slot_positions.append(end)
            slot_ids.append(-1 - int(match["slot"]))
        else:
            start = np.searchsorted(offsets[:, 1], span_start, "right")
            ids[start:end] = -1 - ROLE_COUNT * ids[start:end]
            ids[start] -= role
            role = SPAN_START
    return np.insert(ids, slot_positions, slot_ids)
