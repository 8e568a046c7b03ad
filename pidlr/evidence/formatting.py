"""Formatting of score terms as text."""

from string import Formatter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pidlr.evidence import CLAIM_TEMPLATES, SCORE_PARTS

PART_NAMES = pa.array(SCORE_PARTS)
CLAIM_NAMES = pa.array(CLAIM_TEMPLATES)
_PARSED_TEMPLATES = [list(Formatter().parse(template)) for template in CLAIM_TEMPLATES.values()]


def format_attribute_tuples(triples: pa.Table) -> np.ndarray:
    """Return the text `relation: attribute` of each tuple index of `triples`."""
    phrases = np.empty(len(triples), object)
    joined = pc.binary_join_element_wise(triples["relation"], triples["attribute"], ": ")
    phrases[triples["tuple"].to_numpy()] = joined.to_numpy()
    return phrases


def filter_explainable_terms(reasons: pa.Table, min_value: float = 0) -> pa.Table:
    """Keep the rows of `reasons` that have a claim and whose value exceeds `min_value`."""
    has_claim = reasons["claim"].is_valid().to_numpy()
    return reasons.filter(has_claim & (reasons["value"].to_numpy() > min_value))


def format_reasons(reasons: pa.Table, labels: np.ndarray, phrases: np.ndarray) -> np.ndarray:
    """Return the text of each row of `reasons`, as filtered by `filter_explainable_terms`.

    `labels` holds the text of each item, and `phrases` that of each attribute tuple.
    """
    tuples, origins = (reasons[name].fill_null(0).to_numpy() for name in ("tuple", "origin_item"))
    user_counts = reasons["user_count"].cast(pa.string()).to_numpy()
    fields = {
        "attribute": (phrases, tuples),
        "origin": (labels, origins),
        "user_count": (user_counts, np.arange(len(reasons))),
    }
    claims = pc.index_in(reasons["claim"], CLAIM_NAMES).to_numpy()
    texts = np.full(len(reasons), "", object)
    for claim in np.unique(claims):
        rows = np.flatnonzero(claims == claim)
        for literal, field, _, _ in _PARSED_TEMPLATES[claim]:
            texts[rows] += literal
            if field:
                values, indices = fields[field]
                texts[rows] += values[indices[rows]]
    return texts
