"""Rendering prompts from instances and their hints, within a token budget."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import batched, pairwise
from string import ascii_uppercase
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pidlr.arrays.conversion import to_matrix, to_rows
from pidlr.errors import UserError
from pidlr.evidence.formatting import format_attribute_tuples
from pidlr.llm.chat import ChatTokenizer
from pidlr.llm.placeholders import format_slot, format_span
from pidlr.prompts.template import Candidate, Template
from pidlr.runtime.progress import track_progress

INSTANCE_CHUNK_SIZE = 512
HINT_COLUMNS = ["instance", "side", "rank", "tuple", "pool"]


def assign_letters(instances: pa.Table, letter_count: int | None) -> list[str]:
    """Return the letters of the candidates of each of `instances`: A, B and so on.

    With `letter_count`, they are instead an ordered sample of that many first letters, seeded by
    the instance's id. A model that is fine-tuned on short lists then learns every letter.
    """
    if not letter_count or not len(instances):
        return [ascii_uppercase] * len(instances)
    candidate_count = len(instances["candidates"][0])
    samples = (
        np.random.default_rng(instance).permutation(letter_count)[:candidate_count]
        for instance in instances["instance"].to_pylist()
    )
    return ["".join(ascii_uppercase[index] for index in sorted(sample)) for sample in samples]


@dataclass
class _PromptParts:
    """The history and hints of one prompt. Side 0 is the user, and side n is candidate n.

    A prompt with `part_count` parts has the history from its latest item back, and then the hints
    in order of priority, in which truncation cuts all sides evenly.
    """

    history: list[str]
    titles: list[str]
    letters: str
    hints: list[list[str]]  # of each side, by rank
    pool_sizes: list[int]  # of each side

    @cached_property
    def total_count(self) -> int:
        return len(self.history) + sum(map(len, self.hints))

    @cached_property
    def _sides_by_priority(self) -> np.ndarray:
        counts = np.array(list(map(len, self.hints)))
        sides = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(len(sides)) - (counts.cumsum() - counts)[sides]
        return sides[np.argsort((ranks + 0.5) / counts[sides], kind="stable")]

    def _select_hints(self, part_count: int) -> list[list[str]]:
        if part_count == self.total_count:
            return self.hints
        sides = self._sides_by_priority[: max(part_count - len(self.history), 0)]
        counts = np.bincount(sides, minlength=len(self.hints)).tolist()
        return [hints[:count] for hints, count in zip(self.hints, counts, strict=True)]

    def render_text(self, template: Template, part_count: int) -> str:
        preferences, *candidate_hints = self._select_hints(part_count)
        candidates: list[Candidate] = [
            {"title": title, "hints": hints}
            for title, hints in zip(self.titles, candidate_hints, strict=True)
        ]
        history = self.history[max(len(self.history) - part_count, 0) :]
        return template.render(history, preferences, candidates, self.letters)

    def count_parts(self, part_count: int) -> dict[str, float | None]:
        hint_count = max(part_count - len(self.history), 0)
        user_hint_count = len(self._select_hints(part_count)[0])
        user_pool_size = self.pool_sizes[0]
        item_pool_size = sum(self.pool_sizes[1:])
        return {
            "hints_kept": hint_count,
            "hints_dropped": self.total_count - len(self.history) - hint_count,
            "history_dropped": max(len(self.history) - part_count, 0),
            "alpha_u": user_hint_count / user_pool_size if user_pool_size else None,
            "alpha_v": (hint_count - user_hint_count) / item_pool_size if item_pool_size else None,
        }


@dataclass
class PromptHints:
    """What prompts show beside titles: a `table` of HINT_COLUMNS, and each `tuple`'s phrase."""

    table: pa.Table
    phrases: np.ndarray

    @classmethod
    def from_hints(cls, hints: pa.Table, triples: pa.Table) -> Self:
        """Show the `hints` table, with the names that `triples` gives its tuples."""
        return cls(hints, format_attribute_tuples(triples))

    @classmethod
    def from_phrases(cls, phrases: pa.Table) -> Self:
        """Show the `text` of each row of `phrases`, at its `instance`, `side` and `rank`."""
        columns = phrases.select(["instance", "side", "rank"]).columns
        columns += [np.arange(len(phrases)), np.zeros(len(phrases), int)]
        return cls(pa.table(columns, HINT_COLUMNS), phrases["text"].to_numpy())

    @classmethod
    def from_paths(
        cls,
        paths: pa.Table,
        instances: pa.Table,
        template: Template,
        letter_count: int | None = None,
    ) -> Self:
        """Show GLRec's `paths` as the user's hints.

        A path ends at a candidate of `instances`. If `template` asks for a letter, the path starts
        with its letter, just as it names the title that is the answer otherwise. `letter_count` is
        as in `assign_letters`.
        """
        texts = paths["text"].to_pylist()
        if template.answers_with_letter:
            rows = pc.index_in(paths["instance"], instances["instance"].combine_chunks())
            candidates = to_matrix(instances["candidates"])[rows.to_numpy()]
            slots = (candidates == paths["candidate"].to_numpy()[:, None]).argmax(1)
            letters = assign_letters(instances, letter_count)
            texts = [
                f"{letters[row][slot]}: {text}"
                for text, row, slot in zip(texts, rows.to_pylist(), slots, strict=True)
            ]
        spans = pa.array(map(format_span, texts), pa.string())
        columns = [paths["instance"], np.zeros(len(paths), int), paths["rank"], spans]
        return cls.from_phrases(pa.table(columns, ["instance", "side", "rank", "text"]))


def render_prompts(
    instances: pa.Table,
    items: pa.Table,
    hints: PromptHints | None,
    template: Template,
    chat: ChatTokenizer,
    max_tokens: int | None,
    slots: bool = False,
    context_length: int | None = None,
    letter_count: int | None = None,
) -> Iterator[pa.Table]:
    """Eq. 8-11: yield the `prompts` table of `instances` in chunks.

    Each prompt is cut to `max_tokens`, and so that any candidate's answer fits after it in
    `context_length`. With `slots`, each title is followed by a placeholder for its embedding.
    `letter_count` is as in `assign_letters`.
    """
    labels = titles = items["label"].to_numpy()
    if slots:
        titles = labels + np.array(list(map(format_slot, range(len(labels)))), object)
    hint_ranges = _find_hint_ranges(instances, hints)
    encode_answer = cache(lambda answer: chat.encode_answers([answer])[0])

    starts = range(0, len(instances), INSTANCE_CHUNK_SIZE)
    for start in track_progress(starts, "batches of prompts"):
        chunk = instances.slice(start, INSTANCE_CHUNK_SIZE)
        candidates = to_matrix(chunk["candidates"])
        side_hints = _gather_hints(
            hints, hint_ranges[start : start + len(chunk)], 1 + candidates.shape[1]
        )
        letters = assign_letters(chunk, letter_count)
        prompts = [
            _PromptParts(titles[history].tolist(), candidate_titles, own_letters, *prompt_hints)
            for history, candidate_titles, own_letters, prompt_hints in zip(
                to_rows(chunk["history"]),
                titles[candidates].tolist(),
                letters,
                side_hints,
                strict=True,
            )
        ]
        options = list(
            map(template.format_answers, labels[candidates].tolist(), letters, strict=True)
        )
        limits = np.full(len(chunk), max_tokens or np.inf)
        if context_length:
            answer_lengths = [max(map(len, map(encode_answer, choices))) for choices in options]
            limits = np.minimum(limits, context_length - np.array(answer_lengths))
        part_counts, texts, token_ids = _fit_prompts(prompts, template, chat, limits)
        if 0 in part_counts:
            shortest = chat.encode_prompts([prompt.render_text(template, 1) for prompt in prompts])
            raise UserError(_describe_overflow(max(map(len, shortest)), max_tokens, context_length))
        targets = (candidates == chunk["target"].to_numpy()[:, None]).argmax(1)
        answers = [choices[target] for choices, target in zip(options, targets, strict=True)]
        counts = list(map(_PromptParts.count_parts, prompts, part_counts, strict=True))
        yield pa.table(
            {
                "instance": chunk["instance"],
                "split": chunk["split"],
                "prompt": texts,
                "options": options,
                "answer": answers,
                "prompt_ids": _to_list_array(token_ids),
                "answer_ids": _to_list_array(list(map(encode_answer, answers))),
                "tokens": list(map(len, token_ids)),
            }
            | pa.Table.from_pylist(counts).to_pydict()
        )


def _find_hint_ranges(instances: pa.Table, hints: PromptHints | None) -> np.ndarray:
    """Return [instances, 2]: the offset and length of each instance's contiguous rows of hints."""
    ranges = np.zeros((len(instances), 2), int)
    if hints:
        ids = hints.table["instance"].to_numpy()
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        rows = pc.index_in(instances["instance"], pa.array(ids[starts]))
        found = np.column_stack([starts, np.diff(starts, append=len(ids))])
        ranges[rows.is_valid().to_numpy()] = found[rows.drop_null().to_numpy()]
    return ranges


def _gather_hints(
    hints: PromptHints | None, hint_ranges: np.ndarray, side_count: int
) -> Iterable[tuple[list[list[str]], list[int]]]:
    """Return the phrases and the pool size of `side_count` sides, for each of `hint_ranges`."""
    if not hints:
        return [([[]] * side_count, [0] * side_count)] * len(hint_ranges)
    table = pa.concat_tables(hints.table.slice(*bounds) for bounds in hint_ranges.tolist())
    sides, ranks, tuples, pools = (table[name].to_numpy() for name in HINT_COLUMNS[1:])
    groups = np.repeat(np.arange(len(hint_ranges)) * side_count, hint_ranges[:, 1]) + sides
    pool_sizes = np.zeros(len(hint_ranges) * side_count, int)
    pool_sizes[groups] = pools
    order = np.argsort(groups << 32 | ranks, kind="stable")
    phrases = hints.phrases[tuples[order]].tolist()
    offsets = np.searchsorted(groups[order], np.arange(len(pool_sizes) + 1)).tolist()
    side_phrases = [phrases[start:end] for start, end in pairwise(offsets)]
    return zip(
        map(list, batched(side_phrases, side_count, strict=True)),
        pool_sizes.reshape(-1, side_count).tolist(),
        strict=True,
    )


def _fit_prompts(
    prompts: list[_PromptParts], template: Template, chat: ChatTokenizer, limits: np.ndarray
) -> tuple[list[int], list[str], list[np.ndarray]]:
    """Return the largest part count of each prompt within `limits`, with its text and token ids.

    The count is 0 if none fits. This is a binary search on real token counts, for all prompts
    together. It tries the whole prompt first, since a template need not print every part.
    """
    fitted_texts = [""] * len(prompts)
    fitted_ids = [np.empty(0, np.int32)] * len(prompts)
    high = np.array([prompt.total_count for prompt in prompts])
    low = np.zeros_like(high)
    trial = high.copy()
    while pending := np.flatnonzero(low < high).tolist():
        texts = [prompts[index].render_text(template, int(trial[index])) for index in pending]
        for index, text, ids in zip(pending, texts, chat.encode_prompts(texts), strict=True):
            if len(ids) <= limits[index]:
                low[index] = trial[index]
                fitted_texts[index], fitted_ids[index] = text, ids
            else:
                high[index] = trial[index] - 1
        trial = (low + high + 1) // 2
    return low.tolist(), fitted_texts, fitted_ids


def _describe_overflow(min_tokens: int, max_tokens: int | None, context_length: int | None) -> str:
    """Return the error for a prompt that cannot be cut below `min_tokens`."""
    cause = f"the instruction, the candidates and one item of history alone take up to {min_tokens}"
    if max_tokens and min_tokens > max_tokens:
        return f"llm.max_prompt_tokens is {max_tokens}, but {cause}. Raise it."
    return (
        f"The context length of llm.backbone is {context_length}, with the answer, but {cause}. "
        "Use a backbone with a longer context, or shorter titles."
    )


def _to_list_array(rows: list[np.ndarray]) -> pa.ListArray:
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, np.concatenate(rows))


def limit_total_tokens(chunks: Iterable[pa.Table], token_budget: int) -> Iterator[pa.Table]:
    """Yield the first prompts of `chunks`, until with their answers they reach `token_budget`."""
    for chunk in chunks:
        lengths = chunk["tokens"].to_numpy() + pc.list_value_length(chunk["answer_ids"]).to_numpy()
        yield chunk[: np.searchsorted(lengths.cumsum(), token_budget) + 1]
        token_budget -= lengths.sum()
        if token_budget <= 0:
            return
