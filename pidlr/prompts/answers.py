"""Parsing a generated answer: which candidate it names, if any."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

_LETTER_PREFIX = re.compile(r"\(?([A-T])\)(?: |$)")
_LETTER_ANSWER = re.compile(r"\(?([A-T])(?:[):](?:\s|$)|\)?\.?$)")
_LETTER_MENTION = re.compile(r"\(([A-T])\)")


def parse_option_letter(answer: str) -> str:
    """Return the letter that opens `answer`, as the B of "B) Alien", or else ""."""
    match = _LETTER_PREFIX.match(answer)
    return match[1] if match else ""


def parse_answer(answer: str, titles: Sequence[str]) -> int | None:
    """Return the index of the one of `titles` that `answer` equals or mentions, or None.

    An answer that is just a title may differ from it in case, quotes, a full stop and a letter
    before it, as in "B) Alien". Within longer text a title must be spelt exactly, so that the word
    "it" does not name "It".
    """
    answer = " ".join(answer.split())
    lowered = [title.lower() for title in titles]
    bare = answer.partition(" ")[2] if parse_option_letter(answer) else answer
    for spelling in (answer, bare, bare.removesuffix("."), bare.strip("\"'“”*. ")):
        if spelling.lower() in lowered:
            return lowered.index(spelling.lower())
    # Longest first, so that "Alien 3" is not also a mention of "Alien".
    pattern = "|".join(map(re.escape, sorted(titles, key=len, reverse=True)))
    mentioned = set(re.findall(rf"(?<!\w)(?:{pattern})(?!\w| #\d)", answer))
    return titles.index(mentioned.pop()) if len(mentioned) == 1 else None


def parse_letter_answer(answer: str, titles: Sequence[str]) -> int | None:
    """Return the index of the candidate that `answer` names, where a letter was asked for.

    The answer is a letter, opens with "B)" or "B:", or mentions one "(B)". A model that was not
    fine-tuned often writes one of `titles` instead, and that counts too.
    """
    answer = answer.strip()
    if match := _LETTER_ANSWER.match(answer):
        letters = {match[1]}
    else:
        letters = set(_LETTER_MENTION.findall(answer))
    indices = [index for index in map(ascii_uppercase.index, letters) if index < len(titles)]
    return indices[0] if len(indices) == 1 else parse_answer(answer, titles)
