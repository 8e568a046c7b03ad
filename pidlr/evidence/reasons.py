"""Decomposition of a score into additive terms, each with its origin."""

from dataclasses import fields

import numpy as np
import pyarrow as pa

from pidlr.arrays.sparse import find_row_entries, rank_within_rows
from pidlr.evidence import SCORE_PARTS, claims
from pidlr.evidence.claims import CLAIM_INDICES, Claims
from pidlr.evidence.features import RECENCY_DECAYS, AttributeMatches, HistoryFeatures, Signals
from pidlr.evidence.formatting import CLAIM_NAMES, PART_NAMES
from pidlr.evidence.network_inputs import compute_network_inputs
lazy from pidlr.evidence.model import Evidence

MAX_ATTRIBUTE_TERMS = 5  # a candidate's other attributes are merged into one term


def explain_scores(
    features: HistoryFeatures, candidates: np.ndarray, instances: np.ndarray
) -> pa.Table:
    """Return the `reasons` table of `candidates`, from `features`, with the ids `instances`.

    A candidate has one term for each part, and one for each of its strongest shared attributes.
    They add up to its score, and are sorted by value.
    """
    model = features.model
    weights = model.get_weight_arrays()
    signals = features.compute_signals(candidates)
    linear = {name: values @ weights[name] for name, values in signals.features.items()}
    pairs, tuples, match_values, embedding_values = compute_attribute_terms(
        features, candidates, signals.matches
    )
    embedding_sums = np.bincount(pairs, embedding_values, candidates.size).reshape(candidates.shape)
    biases = weights["sequence"] * model.biases[candidates]
    totals = [
        linear["attributes"] + embedding_sums,
        linear["nearby"] + linear["together"],
        linear["collaborators"],
        linear["sequence"] - embedding_sums - biases,
        linear["popularity"] + biases,
        linear["embeddings"] + linear["words"],
        linear["repeats"],
    ]
    parts = np.stack(totals, 2)
    if network := model.network:
        parts += network.compute_shapley_values(compute_network_inputs(features, signals))
    parts = parts.reshape(candidates.size, -1)

    # Each attribute gets a share of its part in proportion to its linear term.
    values = match_values + embedding_values
    sums = np.bincount(pairs, values.clip(0), candidates.size)
    values *= 1 + (parts[:, 0] - totals[0].ravel())[pairs] / sums[pairs].clip(1e-12)
    is_listed = (match_values + embedding_values > 0) & (values > 0)
    is_listed &= rank_within_rows(pairs, values * is_listed) < MAX_ATTRIBUTE_TERMS
    pairs = pairs[is_listed]
    tuples = tuples[is_listed]
    values = values[is_listed]
    parts[:, 0] -= np.bincount(pairs, values, candidates.size)

    attribute_claims = Claims(
        np.full(len(pairs), CLAIM_INDICES["shared_attribute"]),
        _find_latest_items(features, pairs // candidates.shape[1], tuples),
    )
    # A repeated item's attribute says nothing if the latest item to have it is that item.
    attribute_claims.claim[attribute_claims.origin_item == candidates.flat[pairs]] = -1
    cooccurrence_terms = _split_cooccurrence(features, signals, linear["nearby"])
    part_claims = [
        Claims(np.full(candidates.shape, -1)),
        claims.claim_cooccurrence(features, candidates, cooccurrence_terms),
        claims.claim_collaborators(features, signals.votes),
        claims.claim_sequence(features, candidates),
        claims.claim_popularity(model, candidates),
        claims.claim_text(features, signals),
        claims.claim_repeats(features, candidates),
    ]
    groups = [_list_terms(pairs, 0, values, attribute_claims, tuples)]
    groups += [
        _list_terms(np.arange(candidates.size), part, parts[:, part], part_claims[part])
        for part in range(len(SCORE_PARTS))
    ]
    return _build_reasons_table(groups, instances, candidates.shape[1])


def explain_popularity_scores(model: Evidence, items: np.ndarray, scores: np.ndarray) -> pa.Table:
    """Return the terms of one instance, whose `scores` for `items` are `model`'s popularity alone.

    `items` and `scores` are [1, candidates].
    """
    part = SCORE_PARTS.index("popularity")
    popular = claims.claim_popularity(model, items)
    terms = _list_terms(np.arange(items.size), part, scores.ravel(), popular)
    return _build_reasons_table([terms], np.zeros(1, int), items.size)


def _list_terms(
    pairs: np.ndarray, part: int, values: np.ndarray, claim: Claims, tuples: np.ndarray | int = -1
) -> dict[str, np.ndarray]:
    """Return the columns of the terms of `part` for the flat candidate indices `pairs`."""
    columns: dict[str, np.ndarray | int] = {
        "pair": pairs,
        "part": part,
        "value": values,
        "tuple": tuples,
    }
    columns |= {field.name: getattr(claim, field.name) for field in fields(claim)}
    return {name: np.full(len(pairs), np.ravel(column)) for name, column in columns.items()}


def _build_reasons_table(
    groups: list[dict[str, np.ndarray]], instances: np.ndarray, candidate_count: int
) -> pa.Table:
    """Merge the `groups` of terms, and sort each candidate's by value."""
    columns = {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}
    order = np.lexsort((-columns["value"], columns["pair"]))
    pairs = columns["pair"][order]

    def to_nullable_array(name: str) -> pa.Array:
        indices = columns[name][order]
        return pa.array(indices, mask=indices < 0)

    return pa.table(
        {
            "instance": instances[pairs // candidate_count],
            "side": pairs % candidate_count + 1,
            "rank": np.arange(len(pairs)) - np.searchsorted(pairs, pairs),
            "part": PART_NAMES.take(columns["part"][order]),
            "value": columns["value"][order],
            **{name: to_nullable_array(name) for name in ("tuple", "origin_item", "origin_user")},
            "claim": CLAIM_NAMES.take(to_nullable_array("claim")),
            "user_count": to_nullable_array("user_count"),
        }
    )


def compute_attribute_terms(
    features: HistoryFeatures, candidates: np.ndarray, matches: AttributeMatches
) -> tuple[np.ndarray, ...]:
    """Return the linear terms of the `matches` of `candidates` with the histories of `features`.

    The arrays hold each one's flat candidate index, tuple, match term and embedding term.
    """
    graph = features.graph
    weights = features.model.get_weight_arrays()
    by_relation = weights["attributes"].reshape(-1, len(RECENCY_DECAYS))
    match_values = (matches.strengths * by_relation[graph.relations[matches.tuples]]).sum(1)
    _, entries = find_row_entries(graph.loadings, candidates.ravel())
    loadings = graph.loadings.data[entries[matches.kept]]
    vectors = features.model.encoder.tuples.detach()[matches.tuples]
    affinity = (vectors * features.states[matches.pairs // candidates.shape[1]]).sum(1).numpy()
    return matches.pairs, matches.tuples, match_values, weights["sequence"] * loadings * affinity


def _split_cooccurrence(
    features: HistoryFeatures, signals: Signals, window_totals: np.ndarray
) -> np.ndarray:
    """Return each history item's linear co-occurrence term [instances, candidates, length]."""
    rates = signals.window_terms
    terms = window_totals[..., None] * rates / rates.sum(2, keepdims=True).clip(1e-300)
    history_weights = features.ease_weights @ features.model.get_weight_arrays()["together"]
    return terms + signals.ease_links * history_weights[:, None]


def _find_latest_items(
    features: HistoryFeatures, instances: np.ndarray, tuples: np.ndarray
) -> np.ndarray:
    """Return the latest history item that has each of `tuples`, for each of `instances`."""
    history_tuples = features.graph.attributes[features.history.ravel()].tocoo()
    entry_instances = history_tuples.row.astype(int) // features.history.shape[1]
    count = history_tuples.shape[1]
    query_keys, inverse = np.unique(instances * count + tuples, return_inverse=True)
    keys = entry_instances * count + history_tuples.col
    latest = np.zeros(len(query_keys), int)
    is_queried = np.isin(
        keys, query_keys, kind="table" if len(features.users) * count < 2**25 else "sort"
    )
    np.maximum.at(
        latest, np.searchsorted(query_keys, keys[is_queried]), history_tuples.row[is_queried]
    )
    return features.history.ravel()[latest[inverse]]
