"""Sequence packing: many sequences in one row of tokens, without padding or repeated prefixes.

Every token has a slot, which is its index in the KV cache. A span of tokens attends to the slots
of its context and, causally, to itself, and its positions continue from those of its context. This
one structure describes a batch with a shared instruction, branches after a shared prompt, and
decoding steps after a cached prompt.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

NO_CONTEXT = np.empty(0, np.int64)


@dataclass
class Pack:
    """The input of one forward pass. The lists have one entry per span.

    `first_slot` is the number of tokens already in the KV cache. A token id of -1 - k refers to
    the engine's soft prompt vector k.
    """

    first_slot: int = 0
    size: int = 0
    ids: list[np.ndarray] = field(default_factory=list)
    slots: list[np.ndarray] = field(default_factory=list)
    logit_counts: list[int] = field(default_factory=list)

    def add(
        self, ids: np.ndarray, context: np.ndarray = NO_CONTEXT, logit_count: int = 0
    ) -> np.ndarray:
        """Append a span of token `ids` that attends to the slots in `context`.

        Its last `logit_count` tokens produce logits. Return `context` followed by the span's own
        slots, which is the context for a span that continues this one.
        """
        if not len(ids):
            return context
        self.ids.append(ids)
        self.slots.append(
            np.concatenate([context, self.first_slot + self.size + np.arange(len(ids))])
        )
        self.logit_counts.append(logit_count)
        self.size += len(ids)
        return self.slots[-1]


def get_shared_prefix_length(sequences: Sequence[np.ndarray]) -> int:
    """Return the length of the longest prefix of all `sequences` that leaves each a last token.

    The prefix ends before the first soft prompt vector, which may depend on later vectors.
    """
    if len(sequences) < 2:
        return 0
    prefix = sequences[0][: min(map(len, sequences)) - 1]
    for sequence in sequences[1:]:
        mismatches = np.flatnonzero((prefix != sequence[: len(prefix)]) | (prefix < 0))
        if len(mismatches):
            prefix = prefix[: mismatches[0]]
    return len(prefix)


def split_by_token_budget(lengths: Sequence[int], budget: int) -> Iterator[slice]:
    """Yield consecutive slices of `lengths` that sum to at most `budget` tokens.

    A sequence that is longer than `budget` gets its own slice.
    """
    start = total = 0
    for index, length in enumerate(lengths):
        if total and total + length > budget:
            yield slice(start, index)
            start = index
            total = 0
        total += length
    if start < len(lengths):
        yield slice(start, len(lengths))
