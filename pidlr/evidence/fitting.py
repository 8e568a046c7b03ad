"""Fitting how the evidence model combines its signals, on validation instances."""

import numpy as np
import torch

from pidlr.evidence.features import HistoryFeatures
from pidlr.evidence.network import CombinationNetwork
from pidlr.evidence.network_inputs import compute_network_inputs
from pidlr.evidence.weights import RankingSample, fit_weights
from pidlr.models.base import Batch
from pidlr.models.softmax import MASKED_LOGIT
lazy from pidlr.evidence.model import Evidence

MAX_LINEAR_BATCHES = 40  # the linear weights need fewer instances than the network
UNIFORM_CANDIDATE_COUNT = 40  # of each instance, for the network
# Every fourth history is cut to at most this length, since new users' histories are short.
MAX_SHORTENED_LENGTH = 5


def fit_combination(model: Evidence, batches: list[Batch]) -> None:
    """Fit the linear weights and the network of `model` on `batches`, whose targets come first.

    The weights are fitted against the uniform negatives of `batches`. The network is fitted against
    those, which decide sampled tasks, and against the linear model's shortlist, which decides the
    top of a catalogue ranking.
    """
    if model.scores_repeats:
        # Against unseen negatives alone, any repeat would be a certain target.
        generator = torch.Generator().manual_seed(0)
        for batch in batches:
            batch.candidates[:, 1:].random_(model.data.item_count, generator=generator)
    chunks = [
        model.extract_features(batch).compute_signals(batch.candidates.numpy()).features
        for batch in batches[:MAX_LINEAR_BATCHES]
    ]
    features = {
        name: np.concatenate([chunk.pop(name) for chunk in chunks]) for name in [*chunks[0]]
    }
    for name, weights in fit_weights(features).items():
        model.get_weight_arrays()[name][:] = weights
    del features
    if not model.settings.hidden_units:
        return

    uniform, hard = [], []
    start = 0
    for batch in batches:
        ids = start + np.arange(len(batch.users))
        start += len(ids)
        candidates = batch.candidates.numpy()[:, :UNIFORM_CANDIDATE_COUNT]
        uniform.append(_build_sample(_shorten_histories(model, batch), candidates, ids))
        hard += _build_shortlist_samples(model.extract_features(batch), candidates[:, :1], ids)
    network = model.weights.network
    assert isinstance(network, CombinationNetwork)
    network.fit([_concatenate_samples(samples) for samples in (uniform, hard) if samples])


def _shorten_histories(model: Evidence, batch: Batch) -> HistoryFeatures:
    """Return the features of `batch` for `model`, with every fourth history shortened."""
    history = batch.history.numpy().copy()
    shortened = history[::4]
    lengths = 1 + np.arange(len(shortened)) // 2 % MAX_SHORTENED_LENGTH
    shortened[np.arange(history.shape[1])[::-1] >= lengths[:, None]] = model.data.item_count
    return HistoryFeatures(model, batch.users.numpy(), history, batch.time_gaps)


def _build_sample(
    features: HistoryFeatures, candidates: np.ndarray, ids: np.ndarray
) -> RankingSample:
    signals = features.compute_signals(candidates)
    scores = features.model.combine_linearly(signals).astype(np.float32)
    return RankingSample(ids, scores, compute_network_inputs(features, signals).astype(np.float32))


def _build_shortlist_samples(
    features: HistoryFeatures, targets: np.ndarray, ids: np.ndarray
) -> list[RankingSample]:
    """Return one sample of the instances whose shortlist holds their target, or none.

    Adding a missed target to its shortlist would teach that a low linear score marks the target.
    """
    model = features.model
    is_seen = model.mask_seen_items(features)
    shortlist = model.select_shortlist(features.compute_linear_scores(), is_seen)
    is_target = shortlist == targets
    (rows,) = is_target.any(1).nonzero()
    if not len(rows):
        return []
    candidates = np.take_along_axis(shortlist, np.argsort(~is_target, 1, kind="stable"), 1)[rows]
    selected = HistoryFeatures(
        model, features.users[rows], features.history[rows], features.time_gaps[rows]
    )
    sample = _build_sample(selected, candidates, ids[rows])
    # A small catalogue's shortlist is filled up with seen items.
    sample.scores[np.take_along_axis(is_seen[rows], candidates, 1)] = MASKED_LOGIT
    return [sample]


def _concatenate_samples(samples: list[RankingSample]) -> RankingSample:
    columns = zip(*((sample.ids, sample.scores, sample.inputs) for sample in samples), strict=True)
    return RankingSample(*map(np.concatenate, columns))
