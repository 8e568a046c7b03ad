"""What a selection of hints tells a reader, what it costs, and whether its model relies on it.

A selection is a sparse matrix of tuples, with a row for each instance's user and then one for
each of its candidates.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from pidlr.arrays.conversion import build_indicator_matrix, to_matrix
from pidlr.arrays.idf import compute_idf
from pidlr.arrays.sparse import SparseLookup, get_row_indices, rank_within_rows, replace_values
from pidlr.models.base import Model, TrainingData
from pidlr.prompts.branches import get_pair_indices

# The sizes of the evidence model's selection, and of the random one beside it.
USER_HINT_COUNT = 12
CANDIDATE_HINT_COUNT = 3
ABLATED_INSTANCE_COUNT = 200  # instances whose target is scored again without its hints


def _keep_largest(matrix: csr_array, counts: np.ndarray | int) -> csr_array:
    rows = get_row_indices(matrix)
    kept = rank_within_rows(rows, matrix.data) < np.broadcast_to(counts, matrix.shape[:1])[rows]
    return csr_array((np.ones(kept.sum()), (rows[kept], matrix.indices[kept])), shape=matrix.shape)


@dataclass
class HintQualityEvaluator:
    """Measures selections on `instances`. `tuple_tokens` has each tuple's length in tokens."""

    data: TrainingData
    instances: pa.Table
    tuple_tokens: np.ndarray
    seed: int

    def __post_init__(self) -> None:
        self.candidates = to_matrix(self.instances["candidates"])
        self.count, self.width = self.candidates.shape
        self.users, self.positions, self.targets = (
            self.instances[name].to_numpy() for name in ("user", "position", "target_position")
        )
        self.quotas = np.repeat(
            [USER_HINT_COUNT, CANDIDATE_HINT_COUNT], [self.count, self.candidates.size]
        )

    @cached_property
    def all_attributes(self) -> csr_array:
        """The selection that keeps every attribute."""
        data = self.data
        history = data.known.get_window_items(self.users, self.positions, data.history_length)
        users = build_indicator_matrix(history, data.item_count + 1) @ data.attributes
        return vstack([users, data.attributes[self.candidates.ravel()]], "csr").sign()

    def select_randomly(self, counts: np.ndarray) -> csr_array:
        """Return a random selection with `counts` hints in each row."""
        priorities = np.random.default_rng(self.seed).random(self.all_attributes.nnz)
        return _keep_largest(replace_values(self.all_attributes, priorities), counts)

    def _build_selection(
        self, rows: np.ndarray, tuples: np.ndarray, values: np.ndarray
    ) -> csr_array:
        return csr_array((values, (rows, tuples)), shape=self.all_attributes.shape)

    def select_from_hints(self, hints: pa.Table) -> csr_array:
        """Return the selection that the `hints` table holds."""
        sides = hints["side"].to_numpy()
        pairs = get_pair_indices(hints, self.instances)
        rows = np.where(sides > 0, self.count + pairs, (pairs + 1) // self.width)
        return self._build_selection(rows, hints["tuple"].to_numpy(), np.ones(len(rows)))

    def select_from_reasons(self, reasons: pa.Table) -> csr_array:
        """Select each candidate's largest attribute `reasons`. The user gets the largest."""
        named = reasons.filter(pc.field("tuple").is_valid())
        pairs = get_pair_indices(named, self.instances)
        values = named["value"].to_numpy()
        kept = rank_within_rows(pairs, values) < CANDIDATE_HINT_COUNT
        terms = pa.table({"pair": pairs, "tuple": named["tuple"], "value": values}).filter(kept)
        best = terms.append_column("case", pa.array(pairs[kept] // self.width))
        best = best.group_by(["case", "tuple"], use_threads=False).aggregate([("value", "max")])
        users = self._build_selection(
            *(best[name].to_numpy() for name in ("case", "tuple", "value_max"))
        )
        items = self._build_selection(
            self.count + pairs[kept], terms["tuple"].to_numpy(), values[kept]
        )
        return _keep_largest(users + items, self.quotas)

    def compute_overlap_hit_ratio(self, selection: csr_array) -> float:
        """Return the hit ratio of summing the IDF of shared hints in `selection`. Ties share it."""
        idf = compute_idf(self.data.attributes.sum(0), self.data.item_count)
        items = selection[self.count :]
        pairs = get_row_indices(items)
        shared = SparseLookup(selection[: self.count]).get_values(
            pairs // self.width, items.indices
        )
        scores = np.bincount(pairs, shared * idf[items.indices], self.candidates.size)
        scores = scores.reshape(self.candidates.shape)
        best = np.isclose(scores, scores.max(1, keepdims=True))
        return (best[np.arange(self.count), self.targets] / best.sum(1)).mean()

    def compute_score_drop(self, model: Any, selection: csr_array) -> float:
        """Return how far `model`'s score of the target falls without its hints in `selection`.

        The unit is the standard deviation of an instance's scores, so that models compare.
        """
        attributes = model.data.attributes
        count = min(self.count, ABLATED_INSTANCE_COUNT)
        cases = (self.users, self.positions, self.candidates)
        before = model.predict(self.data.known, *(part[:count] for part in cases))
        drops = []
        for case, slot in enumerate(self.targets[:count]):
            hinted = selection[[self.count + case * self.width + slot]].indices
            cells = (np.full(len(hinted), self.candidates[case, slot]), hinted)
            model.set_attributes(
                attributes - csr_array((np.ones(len(hinted), "f"), cells), attributes.shape)
            )
            after = model.predict(self.data.known, *(part[[case]] for part in cases))
            drops.append(before[case, slot] - after[0, slot])
        model.set_attributes(attributes)
        return np.mean(drops) / np.sqrt(before.var(1, ddof=1).mean())

    def build_rows(self, selections: dict[str, tuple[Model, csr_array]]) -> list[dict[str, Any]]:
        """Return a row for each of `selections` with its model, then for random hints and all."""
        rows = []
        others = {"random": self.select_randomly(self.quotas), "all": self.all_attributes}
        learned = {name: selection for name, (_, selection) in selections.items()}
        for name, selection in (learned | others).items():
            row: dict[str, Any] = {
                "selection": name,
                "n": self.count,
                "hints": selection.nnz / self.count,
                "tokens": self.tuple_tokens[selection.indices].sum() / self.count,
                "reader_hit_ratio": self.compute_overlap_hit_ratio(selection),
                "score_drop": None,
                "random_drop": None,
            }
            if name in selections:
                model = selections[name][0]
                random_selection = self.select_randomly(np.diff(selection.indptr))
                row["score_drop"] = self.compute_score_drop(model, selection)
                row["random_drop"] = self.compute_score_drop(model, random_selection)
            rows.append(row)
        for row in rows:
            row["token_share"] = row["tokens"] / (rows[-1]["tokens"] or 1)
            row["reader_share"] = row["reader_hit_ratio"] / (rows[-1]["reader_hit_ratio"] or 1)
        return rows
