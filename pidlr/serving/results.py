"""Recommendations and their reasons, as an Arrow table and as objects."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pidlr.arrays.conversion import to_lists
from pidlr.evidence import SCORE_PARTS
from pidlr.evidence.formatting import PART_NAMES, filter_explainable_terms, format_reasons
from pidlr.prompts.branches import get_pair_indices
from pidlr.serving.catalogue import Catalogue

MAX_REASONS = 3  # per item
# The origin of every other score part is "history".
ORIGIN_BY_PART = {"collaborators": "collaborators", "popularity": "all users"}
PART_ORIGINS = pa.array([ORIGIN_BY_PART.get(part, "history") for part in SCORE_PARTS])


@dataclass(frozen=True)
class Reason:
    """One term of a recommendation's score, with its text and origin."""

    text: str
    part: str
    value: float  # its contribution to the score
    origin: str
    origin_item_id: str | None
    origin_title: str | None


@dataclass(frozen=True)
class Recommendation:
    """A recommended item, with its score and its strongest reasons."""

    item_id: str
    title: str
    score: float
    reasons: list[Reason]
    parts: dict[str, float]  # they sum to `score`

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Convert one `row` of `build_recommendation_table`'s result."""
        reasons = [Reason(**reason) for reason in row["reasons"]]
        return cls(row["item_id"], row["title"], row["score"], reasons, row["parts"])


def _get_part_indices(terms: pa.Table) -> np.ndarray:
    return pc.index_in(terms["part"], PART_NAMES).to_numpy()


def build_recommendation_table(
    items: np.ndarray,
    terms: pa.Table,
    llm_scores: np.ndarray,
    catalogue: Catalogue,
    phrases: np.ndarray,
) -> pa.Table:
    """Return one row for each of `items` [instances, candidates], in row-major order.

    An item's score is the sum of its `terms`, a `reasons` table, and its entry in `llm_scores`.
    `catalogue` and `phrases` supply the text of items and attributes.
    """
    instances = pa.table({"instance": np.arange(len(items)), "candidates": to_lists(items)})
    flat_indices = get_pair_indices(terms, instances) * len(SCORE_PARTS) + _get_part_indices(terms)
    parts = np.bincount(flat_indices, terms["value"].to_numpy(), items.size * len(SCORE_PARTS))
    parts = np.column_stack([parts.reshape(-1, len(SCORE_PARTS)), llm_scores.ravel()])

    explainable = filter_explainable_terms(terms)
    pair_indices = get_pair_indices(explainable, instances)
    is_shown = np.arange(len(explainable)) - pair_indices.searchsorted(pair_indices) < MAX_REASONS
    shown = explainable.filter(is_shown)
    origin_items = shown["origin_item"].fill_null(-1).to_numpy()
    fields = {
        "text": pa.array(format_reasons(shown, catalogue.labels, phrases), pa.string()),
        "part": shown["part"].combine_chunks(),
        "value": shown["value"].combine_chunks(),
        "origin": PART_ORIGINS.take(_get_part_indices(shown)),
        "origin_item_id": pa.array(catalogue.ids[origin_items], pa.string(), origin_items < 0),
        "origin_title": pa.array(catalogue.titles[origin_items], pa.string(), origin_items < 0),
    }
    offsets = np.searchsorted(pair_indices[is_shown], np.arange(items.size + 1))
    reasons = pa.StructArray.from_arrays(fields.values(), list(fields))
    return pa.table(
        {
            "item_id": pa.array(catalogue.ids[items.ravel()], pa.string()),
            "title": pa.array(catalogue.titles[items.ravel()], pa.string()),
            "score": parts.sum(1),
            "reasons": pa.ListArray.from_arrays(offsets, reasons),
            "parts": pa.StructArray.from_arrays(parts.T, [*SCORE_PARTS, "llm"]),
        }
    )
