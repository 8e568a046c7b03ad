"""Users' item sequences in time order, with history windows and negative sampling."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from pidlr.arrays.conversion import lengths_to_offsets


@dataclass
class Sequences:
    """Item sequences in CSR layout: user u has `items[offsets[u]:offsets[u + 1]]`."""

    offsets: np.ndarray
    items: np.ndarray
    item_count: int
    times: np.ndarray  # the timestamp of each entry of `items`, or NaN
    weights: np.ndarray | None = None  # each entry's `event_weights` value, if those differ

    @classmethod
    def from_interactions(cls, interactions: pa.Table, item_count: int, *splits: str) -> Self:
        """Build sequences over `item_count` items from the `interactions` in `splits`, or all."""
        user_count = pc.max(interactions["user"]).as_py() + 1
        if splits:
            interactions = interactions.filter(pc.field("split").isin(splits))
        lengths = np.bincount(interactions["user"].to_numpy(), minlength=user_count)
        items = interactions["item"].to_numpy().astype(int)
        if "timestamp" in interactions.column_names:
            times = interactions["timestamp"].to_numpy().astype(float)
        else:
            times = np.full(len(items), np.nan)
        has_weights = "weight" in interactions.column_names
        weights = interactions["weight"].to_numpy() if has_weights else None
        return cls(lengths_to_offsets(lengths), items, item_count, times, weights)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The length of each user's sequence."""
        return np.diff(self.offsets)

    @cached_property
    def users(self) -> np.ndarray:
        """The user of each entry of `items`."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def positions(self) -> np.ndarray:
        """The position of each entry of `items` in its user's sequence."""
        return np.arange(len(self.items)) - self.offsets[self.users]

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of entries of each item, repeats included."""
        return np.bincount(self.items, minlength=self.item_count)

    @cached_property
    def is_repeat(self) -> np.ndarray:
        """Whether each entry's item occurs earlier in its user's sequence."""
        is_repeat = np.ones(len(self.items), bool)
        keys = self.users * self.item_count + self.items
        is_repeat[np.unique(keys, return_index=True)[1]] = False
        return is_repeat

    @cached_property
    def has_repeats(self) -> bool:
        """Whether any user has an item more than once."""
        return bool(self.is_repeat.any())

    @property
    def distinct(self) -> Sequences:
        """The sequences with only the first occurrence of each item."""
        return self._without_repeats if self.has_repeats else self

    @cached_property
    def _without_repeats(self) -> Sequences:
        is_first = ~self.is_repeat
        offsets = lengths_to_offsets(is_first)[self.offsets]
        return Sequences(offsets, self.items[is_first], self.item_count, self.times[is_first])

    @cached_property
    def time_gaps(self) -> np.ndarray:
        """The time from the user's previous entry to each entry, or NaN."""
        return np.where(self.positions > 0, np.diff(self.times, prepend=np.nan), np.nan)

    def select_users(self, users: np.ndarray, item_count: int) -> Sequences:
        """Return the sequences of `users`, over a catalogue that has `item_count` items."""
        lengths = self.lengths[users]
        offsets = lengths_to_offsets(lengths)
        indices = np.arange(offsets[-1]) + np.repeat(self.offsets[users] - offsets[:-1], lengths)
        return Sequences(offsets, self.items[indices], item_count, self.times[indices])

    def to_matrix(self) -> csr_array:
        """Return the binary [users, items] interaction matrix."""
        items, offsets = self.distinct.items.copy(), self.distinct.offsets.copy()
        csr_parts = (np.ones(len(items), np.float32), items, offsets)
        return csr_array(csr_parts, shape=(len(self.lengths), self.item_count))

    def to_weighted_matrix(self) -> csr_array:
        """Return `to_matrix()` with each pair's highest weight, scaled to a mean of 1."""
        if self.weights is None:
            return self.to_matrix()
        by_weight = np.argsort(-self.weights, kind="stable")
        keys = self.users * self.item_count + self.items
        indices = by_weight[np.unique(keys[by_weight], return_index=True)[1]]
        weights = (self.weights[indices] / self.weights[indices].mean()).astype(np.float32)
        shape = (len(self.lengths), self.item_count)
        return csr_array((weights, (self.users[indices], self.items[indices])), shape=shape)

    def get_window_indices(self, users: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
        """Return the indices into `items` of each of `users`' `length` entries before `ends`.

        Positions outside the user's sequence get -1.
        """
        positions = ends[:, None] + np.arange(-length, 0)
        is_valid = (positions >= 0) & (positions < self.lengths[users, None])
        return np.where(is_valid, self.offsets[users, None] + positions, -1)

    def get_window_items(self, users: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
        """Return each of `users`' `length` items before `ends`, padded with `item_count`."""
        indices = self.get_window_indices(users, ends, length)
        return np.where(indices >= 0, self.items[indices], self.item_count)

    def split_into_windows(
        self, starts: np.ndarray, length: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Partition each sequence, except its last item, into windows of at most `length`.

        `starts` has each user's first window boundary, which is at most 0. Returns the user, start
        position and end position of each window.
        """
        window_counts = np.where(self.lengths > 1, -((starts + 1 - self.lengths) // length), 0)
        users = np.repeat(np.arange(len(window_counts)), window_counts)
        ends = (
            starts[users]
            + (np.arange(len(users)) - lengths_to_offsets(window_counts)[users] + 1) * length
        )
        return users, np.maximum(ends - length, 0), np.minimum(ends, self.lengths[users] - 1)

    def count_unseen(self, users: np.ndarray) -> np.ndarray:
        """Return the number of unseen items of each of `users`."""
        return self.item_count - self.distinct.lengths[users]

    @cached_property
    def _unseen_below(self) -> np.ndarray:
        """For each seen item, the count of unseen items below it. Offset by user, so sorted."""
        return np.sort(self.users * (self.item_count + 1) + self.items) - self.positions

    def get_unseen_items(self, users: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Return the items at `ranks` [users, k] among each of `users`' sorted unseen items."""
        query_keys = users[:, None] * (self.item_count + 1) + ranks
        seen_below = np.searchsorted(self.distinct._unseen_below, query_keys, "right")
        return ranks + seen_below - self.distinct.offsets[users, None]

    def sample_unseen(self, users: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample `count` unseen items for each of `users`, uniformly with replacement, by `rng`.

        A user who has seen every item gets the last item.
        """
        ranks = (rng.random((len(users), count)) * self.count_unseen(users)[:, None]).astype(int)
        return np.minimum(self.get_unseen_items(users, ranks), self.item_count - 1)
