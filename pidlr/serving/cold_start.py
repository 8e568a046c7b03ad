"""An added item has no co-occurrence or popularity, so it borrows from items with similar text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pidlr.evidence.model import Evidence


def compute_borrowed_scores(model: Evidence, linear_scores: np.ndarray) -> np.ndarray:
    """Return what raises each added item's `linear_scores` to the mean of its text neighbours'.

    Both arrays are [instances, items]. The result is 0 for the exported items of `model`.
    """
    borrowed = np.zeros_like(linear_scores)
    added_count = linear_scores.shape[1] - model.data.item_count
    if added_count and model.text and model.text.has_embeddings:
        items, neighbours, weights = (
            values[-added_count:].numpy() for values in model.text.warm_neighbours
        )
        means = np.vecdot(linear_scores[:, neighbours], weights)
        borrowed[:, items] = (means - linear_scores[:, items]).clip(0)
    return borrowed


def add_to_text_terms(terms: pa.Table, values: np.ndarray) -> pa.Table:
    """Return `terms` with `values` [instances, candidates] added to each candidate's text term."""
    if not values.any():
        return terms
    totals = terms["value"].to_numpy().copy()
    totals[pc.equal(terms["part"], "text").to_numpy()] += values.ravel()
    ranks = terms["rank"]
    terms = terms.set_column(terms.column_names.index("value"), "value", [totals])
    order = [("instance", "ascending"), ("side", "ascending"), ("value", "descending")]
    return terms.sort_by(order).set_column(terms.column_names.index("rank"), "rank", ranks)
