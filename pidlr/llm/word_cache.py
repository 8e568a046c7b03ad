"""Tokenization that encodes each distinct word once, and gives the ids of the whole text.

BPE never merges across a position that no token of its vocabulary spans. A text is therefore split
at spaces whose preceding character no token has before a space, and the parts are cached.
The phrases between commas are cached too, since prompts are mostly lists of recurring hints.
"""

import re
from functools import lru_cache, partial
from string import ascii_letters, digits, punctuation
from typing import Any

import numpy as np

MAX_CACHED_WORDS = 2**19
MAX_CACHED_PHRASES = 2**16
# A character before a space, as added, byte-level and SentencePiece tokens spell that space.
_BEFORE_SPACE = re.compile("(.)(?=[ \u0120\u2581])")


def _find_boundary_characters(backend: Any) -> str:
    """Return the ASCII characters after which a space always starts a token of `backend`."""
    if type(backend.model).__name__ != "BPE":
        return ""
    vocabulary = backend.get_vocab()
    excluded = set(_BEFORE_SPACE.findall("\n".join(vocabulary)))
    # An added token may strip the space that follows it.
    excluded |= {token.content[-1] for token in backend.get_added_tokens_decoder().values()}
    characters = filter(vocabulary.__contains__, ascii_letters + digits + punctuation)
    return "".join(character for character in characters if character not in excluded)


class WordCache:
    """Encodes texts as `backend`, a `tokenizers.Tokenizer`, does without special tokens."""

    def __init__(self, backend: Any) -> None:
        backend.no_truncation()
        backend.no_padding()
        self._backend = backend
        self._boundary_characters = _find_boundary_characters(backend)
        if not self._boundary_characters:
            return
        pattern = f" (?<=[{re.escape(self._boundary_characters)}] )"
        self._split_words = re.compile(pattern).split
        # After this character, a word is encoded as in the middle of a text.
        anchor = self._boundary_characters[0]
        encode_later_word = partial(self._encode_after, f"{anchor} ", len(self._encode(anchor)))
        self._encode_later_word = lru_cache(MAX_CACHED_WORDS)(encode_later_word)
        self._encode_first_word = lru_cache(MAX_CACHED_WORDS)(partial(self._encode_after, "", 0))
        self._encode_phrase = lru_cache(MAX_CACHED_PHRASES)(
            lambda phrase: self._encode_words(f"{phrase},")
        )

    def encode_text(self, text: str) -> np.ndarray:
        """Return the int32 token ids of `text`."""
        if not self._boundary_characters:
            return self._encode(text)
        if "," in self._boundary_characters and ", " in text:
            first, *phrases, last = text.split(", ")
            parts = [self._encode_words(f"{first},", is_first=True)]
            parts += map(self._encode_phrase, phrases)
            parts.append(self._encode_words(last))
        else:
            parts = [self._encode_words(text, is_first=True)]
        return np.frombuffer(bytearray().join(parts), np.int32)

    def _encode_words(self, text: str, is_first: bool = False) -> bytes:
        """Return the packed ids of `text`, which follows a boundary's space unless `is_first`."""
        first_word, *words = self._split_words(text)
        encode_first = self._encode_first_word if is_first else self._encode_later_word
        return encode_first(first_word) + b"".join(map(self._encode_later_word, words))

    def _encode(self, text: str) -> np.ndarray:
        return np.array(self._backend.encode(text, add_special_tokens=False).ids, np.int32)

    def _encode_after(self, prefix: str, skipped_count: int, word: str) -> bytes:
        return self._encode(prefix + word)[skipped_count:].tobytes()
