"""The inputs of the evidence model's network, grouped by the part of the score."""

import numpy as np

from pidlr.evidence.features import RECENCY_DECAYS, HistoryFeatures, Signals
from pidlr.evidence.similarities import compute_sparse_similarities

INPUT_COUNTS = [7, 5, 2, 1, 3, 10, 3, 5]  # of each of `SCORE_PARTS`, and of the context


def _summarize_cosines(features: HistoryFeatures, cosines: np.ndarray) -> list[np.ndarray]:
    """Return the weighted means, the maximum and the second latest of `cosines`."""
    second_latest = cosines[..., -2] if cosines.shape[2] > 1 else np.zeros(cosines.shape[:2])
    return [cosines @ features.latest_weights, cosines.max(2), second_latest]


def _describe_histories(features: HistoryFeatures) -> np.ndarray:
    """Return [instances, inputs]: each history's length, popularity and last time gap."""
    popularities = np.log1p(features.graph.counts[features.latest_items])[:, None]
    lengths = (features.history < features.padding).sum(1)
    last_gaps = np.nan_to_num(np.log1p(features.time_gaps[:, -1].clip(0)), nan=-1)
    means = (popularities @ features.latest_weights)[:, 0]
    return np.column_stack([np.log1p(lengths), means, last_gaps])


def compute_network_inputs(features: HistoryFeatures, signals: Signals) -> np.ndarray:
    """Return [instances, candidates, inputs] from the `signals` of the histories of `features`.

    Each input of a part is 0 for a candidate about which that part says nothing.
    """
    if signals.network_inputs is not None:
        return signals.network_inputs
    model = features.model
    candidates = signals.candidates
    linear = signals.features
    weights = model.get_weight_arrays()
    attribute_terms = linear["attributes"] * weights["attributes"]
    attribute_cosines = compute_sparse_similarities(
        features.graph.loadings, features.latest_items, candidates
    )
    biases = model.biases[candidates]
    context = _describe_histories(features)[:, None]
    inputs = [
        attribute_terms.reshape(*candidates.shape, -1, len(RECENCY_DECAYS)).sum(2),
        *_summarize_cosines(features, attribute_cosines),
        linear["nearby"],
        linear["together"],
        features.compute_lift(signals.window_terms[..., -1], candidates),
        np.sqrt(np.count_nonzero(signals.window_terms, 2)),
        linear["collaborators"],
        np.sqrt(np.count_nonzero(signals.votes, 2)),
        linear["sequence"][..., 0] - biases,
        biases,
        linear["popularity"][..., 0],
        linear["popularity"][..., 1:] @ weights["popularity"][1:],
        *_summarize_cosines(features, signals.embedding_cosines),
        *_summarize_cosines(features, signals.word_cosines),
        linear["repeats"],
        context.repeat(candidates.shape[1], 1),
    ]
    signals.network_inputs = np.concatenate([np.atleast_3d(values) for values in inputs], 2)
    return signals.network_inputs
