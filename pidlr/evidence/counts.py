"""Statistics of the training interactions: item co-occurrence and similar users.

The encoder's training does not use them. Their weights in the score are fitted on validation
instances, whose targets are not counted, so there is no leakage.
"""

from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from pidlr.arrays.idf import compute_idf
from pidlr.arrays.sparse import (
    SparseLookup,
    build_sparse_rows,
    divide_rows,
    get_row_indices,
    rank_within_rows,
)
from pidlr.data.sequences import Sequences
from pidlr.evidence.settings import EvidenceConfig
from pidlr.models.base import TrainingData
from pidlr.models.ease import compute_gram_matrix, solve_ease

WINDOW_OFFSETS = np.setdiff1d(np.arange(-10, 11), 0)  # position offsets that count as co-occurrence
OFFSET_WEIGHTS = np.where(WINDOW_OFFSETS > 0, 1, 0.6) / abs(WINDOW_OFFSETS) ** 0.7
INTERACTION_CHUNK_SIZE = 100_000


class ItemNeighbours(nn.Module):
    """Each item's `neighbours` most strongly linked items, padded with zero weights."""

    items: Tensor
    weights: Tensor

    def __init__(self, item_count: int, neighbours: int) -> None:
        super().__init__()
        shape = (item_count, min(neighbours, item_count))
        self.register_buffer("items", torch.zeros(shape, dtype=torch.int32))
        self.register_buffer("weights", torch.zeros(shape))

    @cached_property
    def matrix(self) -> csr_array:
        """The link weights as a sparse matrix [source item, target item]."""
        return build_sparse_rows(self.items.numpy(), self.weights.numpy(), len(self.items))

    @cached_property
    def lookup(self) -> SparseLookup:
        """Element-wise access to `matrix`."""
        return SparseLookup(self.matrix)

    def fit_window_cooccurrence(self, train: Sequences) -> None:
        """Link each item to those near it in the sequences `train`, by their weighted frequency."""
        by_item = np.argsort(train.items, kind="stable")
        chunk_starts = np.searchsorted(
            train.items[by_item], train.items[by_item][::INTERACTION_CHUNK_SIZE]
        )
        for indices in np.split(by_item, np.unique(chunk_starts)[1:]):
            positions = train.positions[indices, None] + WINDOW_OFFSETS
            sources, offsets = np.nonzero(
                (positions >= 0) & (positions < train.lengths[train.users[indices], None])
            )
            pairs = (
                train.items[indices[sources]],
                train.items[indices[sources] + WINDOW_OFFSETS[offsets]],
            )
            counts = csr_array((OFFSET_WEIGHTS[offsets], pairs), shape=(train.item_count,) * 2)
            rates = divide_rows(counts, counts.sum(1) + 1)
            rows = get_row_indices(counts)
            ranks = rank_within_rows(rows, rates.data)
            kept = ranks < self.items.shape[1]
            self.items.numpy()[rows[kept], ranks[kept]] = rates.indices[kept]
            self.weights.numpy()[rows[kept], ranks[kept]] = rates.data[kept]

    def fit_ease(self, train: Sequences, settings: EvidenceConfig) -> None:
        """Keep the largest EASE weights among the `settings.max_items` most popular of `train`."""
        popular_items = np.argsort(-train.counts, kind="stable")[: settings.max_items]
        weights = solve_ease(compute_gram_matrix(train, popular_items), settings.penalty)
        neighbour_count = min(self.items.shape[1], len(popular_items))
        top_indices = weights.abs().topk(neighbour_count).indices
        self.items.numpy()[popular_items, :neighbour_count] = popular_items[top_indices]
        self.weights.numpy()[popular_items, :neighbour_count] = weights.gather(1, top_indices)


class CollaboratorBank(nn.Module):
    """A sample of users, with their latest training items, to search for collaborators."""

    users: Tensor

    def __init__(self, data: TrainingData, settings: EvidenceConfig) -> None:
        super().__init__()
        self.sequences = data.train
        self.settings = settings
        self.register_buffer("users", data.sample_users(settings.bank_size))

    @cached_property
    def items(self) -> csr_array:
        """[bank users, items]: each user's latest items, as a row of unit L2 norm."""
        train = self.sequences
        users = self.users.numpy()
        latest = train.get_window_items(users, train.lengths[users], self.settings.history_length)
        interactions = build_sparse_rows(latest, latest < train.item_count, train.item_count)
        return divide_rows(interactions, np.sqrt(interactions.sum(1)))

    @cached_property
    def lookup(self) -> SparseLookup:
        """Element-wise access to `items`."""
        return SparseLookup(self.items)

    @cached_property
    def _inverted_index(self) -> csr_array:
        """[items, bank users]: the transpose of `items`, weighted by each item's IDF."""
        users_by_item = self.items.T.tocsr()
        return divide_rows(
            users_by_item, 1 / compute_idf(np.diff(users_by_item.indptr), len(self.users) + 1)
        )

    def find_nearest(
        self, users: np.ndarray, histories: csr_array
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the bank rows most similar to `histories`, and their weights.

        Both are [instances, collaborators]. An instance's own user, in `users`, gets no weight. The
        weighted sum of the collaborators' `items` adds up to 1, unless no bank user shares an item.
        """
        similarity = (histories @ self._inverted_index).toarray()
        similarity[users[:, None] == self.users.numpy()] = 0
        top = torch.from_numpy(similarity).topk(min(self.settings.collaborators, len(self.users)))
        members = top.indices.numpy()
        neighbour_weights = top.values.numpy() ** 3
        total = (neighbour_weights * np.sqrt(np.diff(self.items.indptr))[members]).sum(
            1, keepdims=True
        )
        return members, neighbour_weights / np.maximum(total, 1e-300)
