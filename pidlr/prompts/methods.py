"""The interface of a user's LLM method: the text that it adds to each instance's prompt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from pidlr.arrays.conversion import to_rows
from pidlr.config.settings import Settings
from pidlr.errors import UserError
from pidlr.llm.placeholders import has_placeholders
from pidlr.models.base import TrainingData
from pidlr.runtime.progress import track_progress

INSTANCE_CHUNK_SIZE = 4096
PHRASE_COLUMNS = ["instance", "side", "rank", "text"]


@dataclass
class PromptInput:
    """Phrases about the `user`, and about each of the `candidates` or none. The best come first."""

    user: Sequence[str] = ()
    candidates: Sequence[Sequence[str]] = ()


class LlmMethod:
    """Base class of an LLM method, built from its `settings` and the training `data`."""

    Config: ClassVar[type[Settings]] = Settings

    def __init__(self, settings: Settings, data: TrainingData) -> None:
        self.settings = settings
        self.data = data

    def describe_instance(
        self, user: int, history: np.ndarray, candidates: np.ndarray
    ) -> PromptInput:
        """Return the phrases for `user`, given the item indices of `history` and `candidates`.

        The target of a training instance is one of the user's items in `data`, so no phrase may
        depend on those other than `history`.
        """
        raise NotImplementedError


def _list_sides(result: PromptInput, candidate_count: int, name: str) -> list[Sequence[str]]:
    """Return the phrases of the user and of each candidate, or raise a `UserError` about `name`."""
    if not isinstance(result, PromptInput):
        raise UserError(f"{name} must return a PromptInput, not {type(result).__name__}")
    if len(result.candidates) not in (0, candidate_count):
        raise UserError(
            f"{name} returned phrases for {len(result.candidates)} of {candidate_count} candidates"
        )
    sides = [result.user, *result.candidates]
    for phrases in sides:
        if isinstance(phrases, str) or not all(isinstance(text, str) and text for text in phrases):
            raise UserError(f"{name} must return lists of non-empty strings, not {phrases!r}")
        if any(map(has_placeholders, phrases)):
            raise UserError(f"{name} returned a reserved private-use character in {phrases!r}")
    return sides


def collect_phrases(method: LlmMethod, instances: pa.Table) -> Iterator[pa.Table]:
    """Yield the `phrases` table that `method` gives `instances`, in chunks."""
    name = f"llm_methods: {type(method).__name__}.describe_instance"
    starts = range(0, len(instances), INSTANCE_CHUNK_SIZE)
    for start in track_progress(starts, "batches of instances"):
        chunk = instances.slice(start, INSTANCE_CHUNK_SIZE)
        rows = []
        for instance, user, history, candidates in zip(
            chunk["instance"].to_pylist(),
            chunk["user"].to_pylist(),
            to_rows(chunk["history"]),
            to_rows(chunk["candidates"]),
            strict=True,
        ):
            result = method.describe_instance(user, history, candidates)
            for side, phrases in enumerate(_list_sides(result, len(candidates), name)):
                rows += [(instance, side, rank, text) for rank, text in enumerate(phrases)]
        if rows:
            yield pa.table(list(map(list, zip(*rows, strict=True))), PHRASE_COLUMNS)
