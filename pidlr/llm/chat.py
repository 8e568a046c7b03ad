"""Conversion between text and token ids with the backbone's chat template, if it has one."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np
lazy from transformers import AutoTokenizer

from pidlr.errors import UserError
from pidlr.llm import placeholders
from pidlr.llm.word_cache import WordCache

# Inserted into the text of a control token, it makes the tokenizer encode that text literally.
ZERO_WIDTH_SPACE = "\u200b"
_QUESTION_SENTINEL = "PIDLRQUESTION"
_ANSWER_SENTINEL = "PIDLRANSWER"
# Some templates insert the current date, which would make prompts differ from day to day.
_FIXED_DATE = datetime(2024, 7, 26)
_DATE_CALL = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
BASE_MODEL_SUFFIX = "\nAnswer:\n"


class ChatTokenizer:
    """Encodes single-turn conversations with the chat template of `tokenizer`.

    Without one, a prompt is followed by `BASE_MODEL_SUFFIX` and an answer by the EOS token.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        control_tokens = [token for token in tokenizer.get_added_vocab() if len(token.strip()) > 1]
        # Each alternative starts with a literal, so that `re` skips to the possible matches.
        self._control_start = re.compile(
            "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in control_tokens)
        )
        self.end_token_id: int = tokenizer.eos_token_id
        self.stop_token_ids: set[int] = {tokenizer.eos_token_id} - {None}
        if tokenizer.chat_template:
            self._use_chat_format()
        else:
            self._use_base_format()
        if self.end_token_id is None:
            raise UserError("llm.backbone: its tokenizer has no EOS token to end an answer with")
        self.stop_token_ids.add(self.end_token_id)

    def _use_chat_format(self) -> None:
        template = _DATE_CALL.sub(
            lambda call: repr(_FIXED_DATE.strftime(call[2])), self.tokenizer.get_chat_template()
        )
        render = partial(
            self.tokenizer.apply_chat_template,
            chat_template=template,
            tokenize=False,
            date_string=_FIXED_DATE.strftime("%d %b %Y"),
            enable_thinking=False,
        )
        question = [{"role": "user", "content": _QUESTION_SENTINEL}]
        prompt = render(question, add_generation_prompt=True)
        self._prompt_prefix, self._prompt_suffix = prompt.split(_QUESTION_SENTINEL)
        # A template that always reasons ignores `enable_thinking`.
        if self._prompt_suffix.rstrip().endswith("<think>"):
            self._prompt_suffix += "\n</think>\n\n"
        answer = {"role": "assistant", "content": _ANSWER_SENTINEL}
        transcript = render([*question, answer])
        (suffix_ids,) = self._tokenize_texts([transcript.split(_ANSWER_SENTINEL)[1]])
        added_ids = self.tokenizer.get_added_vocab().values()
        end_ids = (token for token in suffix_ids.tolist() if token in added_ids)
        self.end_token_id = next(end_ids, self.end_token_id)

    def _use_base_format(self) -> None:
        tokens = self.tokenizer(_QUESTION_SENTINEL).tokens()
        is_added = self.tokenizer.get_added_vocab().__contains__
        self._prompt_prefix = "".join(takewhile(is_added, tokens))  # the BOS token, if it has one
        self._prompt_suffix = BASE_MODEL_SUFFIX
        # Before fine-tuning, a base model continues the document after its answer's line.
        (suffix_ids,) = self._tokenize_texts([BASE_MODEL_SUFFIX])
        self.stop_token_ids.add(int(suffix_ids[-1]))

    @cached_property
    def _word_cache(self) -> WordCache:
        return WordCache(self.tokenizer.backend_tokenizer)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the tokenizer in `directory`."""
        return cls(AutoTokenizer.from_pretrained(directory))

    def _tokenize_texts(self, texts: list[str]) -> list[np.ndarray]:
        if not texts:
            return []
        # The chat template already contains the BOS token.
        encoded = self.tokenizer(texts, add_special_tokens=False, verbose=False)
        return [np.array(ids, np.int32) for ids in encoded["input_ids"]]

    def _escape_control_tokens(self, text: str) -> str:
        if not self._control_start.pattern:
            return text
        return self._control_start.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", text)

    def encode(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Encode `texts` without the chat template. Control tokens are encoded as plain text."""
        return self._tokenize_texts([self._escape_control_tokens(text) for text in texts])

    def encode_prompts(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Encode `texts` as user messages. Placeholders become the negative ids of vectors."""
        prompts = [
            self._prompt_prefix + self._escape_control_tokens(text) + self._prompt_suffix
            for text in texts
        ]
        if not any(map(placeholders.has_placeholders, prompts)):
            return list(map(self._word_cache.encode_text, prompts))
        stripped = list(map(placeholders.strip_placeholders, prompts))
        encoded = self.tokenizer(
            stripped, add_special_tokens=False, verbose=False, return_offsets_mapping=True
        )
        encodings = zip(prompts, encoded["input_ids"], encoded["offset_mapping"], strict=True)
        return [
            placeholders.encode_placeholders(prompt, np.array(ids, np.int32), np.array(offsets))
            for prompt, ids, offsets in encodings
        ]

    def encode_branched_prompts(
        self, prefixes: Sequence[str], branches: Sequence[str]
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Encode user messages in two parts: any of `branches` can follow any of `prefixes`.

        A newline separates the parts.
        """
        escape = self._escape_control_tokens
        return (
            self._tokenize_texts([self._prompt_prefix + escape(text) + "\n" for text in prefixes]),
            self._tokenize_texts([escape(text) + self._prompt_suffix for text in branches]),
        )

    def encode_answers(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Encode `texts`, and append the end-of-turn token to each."""
        encoded = map(self._word_cache.encode_text, map(self._escape_control_tokens, texts))
        end_ids = np.array([self.end_token_id], np.int32)
        return [np.concatenate([ids, end_ids]) for ids in encoded]

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of `ids`, without stop tokens and escapes."""
        text_ids = [token for token in ids if token not in self.stop_token_ids]
        text = self.tokenizer.decode(text_ids, clean_up_tokenization_spaces=False)
        return text.replace(ZERO_WIDTH_SPACE, "")
