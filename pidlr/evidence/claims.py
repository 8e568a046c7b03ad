"""What the data supports saying about each part of a score."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import normalize

from pidlr.evidence import CLAIM_TEMPLATES
from pidlr.evidence.features import HistoryFeatures, Signals
from pidlr.evidence.similarities import compute_dense_similarities
lazy from pidlr.evidence.model import Evidence

MIN_USER_COUNT = 3  # a statement about other users needs this many of them
MIN_TEXT_SIMILARITY = 0.3  # a cosine
MAX_INTERSECTED_ENTRIES = 2**24  # bounds the memory of counting the users of item pairs
CLAIM_INDICES = {name: index for index, name in enumerate(CLAIM_TEMPLATES)}


@dataclass
class Claims:
    """For each candidate, an index into `CLAIM_TEMPLATES` and its arguments. -1 is none."""

    claim: np.ndarray
    origin_item: np.ndarray | int = -1
    origin_user: np.ndarray | int = -1
    user_count: np.ndarray | int = -1


def _claim_where(is_supported: np.ndarray, name: str) -> np.ndarray:
    return np.where(is_supported, CLAIM_INDICES[name], -1)


def _find_largest(history: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return the item of `history` with the largest of `terms`, or -1 if none is positive."""
    return np.where(terms.max(2) > 0, np.take_along_axis(history, terms.argmax(2), 1), -1)


def _count_common_users(model: Evidence, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the number of training users who chose both of the items `first` and `second`."""
    users = model.users_by_item
    entry_counts = np.cumsum(model.user_counts[first] + model.user_counts[second])
    boundaries = np.flatnonzero(np.diff(entry_counts // MAX_INTERSECTED_ENTRIES)) + 1
    chunks = np.split(np.stack([first, second]), boundaries, 1)
    return np.concatenate([np.diff((users[a] * users[b]).indptr) for a, b in chunks])


def claim_cooccurrence(
    features: HistoryFeatures, candidates: np.ndarray, terms: np.ndarray
) -> Claims:
    """Name the history item with the largest of `terms`, if enough users chose both."""
    origins = _find_largest(features.history, terms)
    counts = np.full(candidates.shape, -1)
    is_linked = (origins >= 0) & (origins != candidates)
    counts[is_linked] = _count_common_users(
        features.model, origins[is_linked], candidates[is_linked]
    )
    return Claims(_claim_where(counts >= MIN_USER_COUNT, "chosen_together"), origins, -1, counts)


def claim_collaborators(features: HistoryFeatures, votes: np.ndarray) -> Claims:
    """Count the similar users with `votes` [instances, candidates, collaborators] above 0."""
    counts = np.count_nonzero(votes, 2)
    members = np.take_along_axis(features.collaborators[0], votes.argmax(2), 1)
    users = np.where(counts > 0, features.model.bank.users.numpy()[members], -1)
    claims = _claim_where(counts >= MIN_USER_COUNT, "chosen_by_similar_users")
    return Claims(claims, -1, users, counts)


def claim_sequence(features: HistoryFeatures, candidates: np.ndarray) -> Claims:
    """Name the history item whose learned embedding is closest to each of `candidates`'."""
    model = features.model
    history = features.history[:, -model.encoder.window :]
    items, rows = np.unique(np.hstack([history, candidates]), return_inverse=True)
    directions = normalize(model.item_embeddings[torch.from_numpy(items)] - model.mean_embedding)
    cosines = compute_dense_similarities(directions, *np.hsplit(rows, [history.shape[1]]))
    is_other = (history < features.padding)[:, None] & (history[:, None] != candidates[..., None])
    origins = _find_largest(history, cosines * is_other)
    return Claims(_claim_where(origins >= 0, "similar_taste"), origins)


def claim_popularity(model: Evidence, candidates: np.ndarray) -> Claims:
    """Call those of `candidates` popular that more users chose than chose the median item."""
    # Items added after training share the row of padding, which is empty.
    counts = model.user_counts[candidates.clip(max=model.data.item_count)]
    is_popular = (counts > model.median_user_count) & (counts >= MIN_USER_COUNT)
    return Claims(_claim_where(is_popular, "popular"), user_count=counts)


def claim_text(features: HistoryFeatures, signals: Signals) -> Claims:
    """Name the history item whose text is the most similar to each candidate's in `signals`."""
    candidates = signals.candidates
    if not (text := features.model.text):
        return Claims(np.full(candidates.shape, -1))
    history = features.latest_items
    embeddings, words = signals.embedding_cosines, signals.word_cosines
    is_described = text.is_described[history][:, None], text.is_described[candidates][..., None]
    # The embedding of an item without a description stands for its title alone.
    descriptions = embeddings * (is_described[0] & is_described[1])
    titles = np.maximum(words, embeddings * ~(is_described[0] | is_described[1]))
    is_other = history[:, None] != candidates[..., None]
    descriptions, titles = (
        cosines * (is_other & (cosines >= MIN_TEXT_SIMILARITY))
        for cosines in (descriptions, titles)
    )
    origins = _find_largest(history, np.maximum(descriptions, titles))
    claims = np.where(
        descriptions.max(2) > titles.max(2),
        CLAIM_INDICES["similar_description"],
        _claim_where(origins >= 0, "similar_title"),
    )
    return Claims(claims, origins)


def claim_repeats(features: HistoryFeatures, candidates: np.ndarray) -> Claims:
    """State which of `candidates` are in the history."""
    is_repeat = (features.history[:, None] == candidates[..., None]).any(2)
    return Claims(_claim_where(is_repeat, "chosen_before"), np.where(is_repeat, candidates, -1))
