"""Each user's history: the exported one, and the events that were added since."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from pidlr.arrays.conversion import lengths_to_offsets
from pidlr.data.sequences import Sequences

UNKNOWN_USER = -1
_NO_ITEMS = np.zeros(0, int)


class ItemEvent(NamedTuple):
    """An event of one user. An item that `is_rejected` leaves the history and the results."""

    item: int
    time: float = np.nan
    is_rejected: bool = False


class History(NamedTuple):
    """One user's `items` and their `times`, oldest first, and the items that the user rejected."""

    user: int  # the index in the exported model, or `UNKNOWN_USER`
    items: np.ndarray
    times: np.ndarray  # NaN where unknown
    rejected: np.ndarray

    def with_events(self, events: Iterable[ItemEvent], has_repeats: bool) -> History:
        """Return this history with `events`. Without `has_repeats`, an item's first one counts."""
        items = self.items.tolist()
        times = self.times.tolist()
        rejected = set(self.rejected.tolist())
        for event in events:
            if event.is_rejected:
                rejected.add(event.item)
            else:
                rejected.discard(event.item)
                items.append(event.item)
                times.append(event.time)
        rejected_items = np.array(sorted(rejected), int)
        item_array = np.array(items, int)
        time_array = np.array(times, float)
        # An event without a time follows every event that was known before it.
        latest_times = np.fmax.accumulate(np.append(-np.inf, time_array))[1:]
        order = np.argsort(np.where(np.isnan(time_array), latest_times, time_array), kind="stable")
        order = order[~np.isin(item_array[order], rejected_items)]
        # A repeat at the same time is the same event. NaN differs from every time.
        keys = item_array + 1j * time_array if has_repeats else item_array
        kept = order[np.sort(np.unique(keys[order], return_index=True, equal_nan=False)[1])]
        return History(self.user, item_array[kept], time_array[kept], rejected_items)


def stack_histories(histories: Sequence[History], item_count: int) -> Sequences:
    """Return `histories` as sequences over a catalogue of `item_count` items."""
    return Sequences(
        lengths_to_offsets(np.array([len(history.items) for history in histories])),
        np.concatenate([history.items for history in histories]),
        item_count,
        np.concatenate([history.times for history in histories]),
    )


class Histories:
    """The `sequences` of `user_ids`, and the table of `dismissed` items. It is never modified."""

    def __init__(self, sequences: Sequences, user_ids: list[str], dismissed: pa.Table) -> None:
        self.has_repeats = sequences.has_repeats
        self._sequences = sequences
        self._user_indices = dict(zip(user_ids, range(len(user_ids)), strict=True))
        grouped = dismissed.group_by("user_id").aggregate([("item", "list")])
        self._dismissed = dict(
            zip(grouped["user_id"].to_pylist(), grouped["item_list"].to_numpy(), strict=True)
        )
        self._updated: dict[str, History] = {}

    def __contains__(self, user_id: str) -> bool:
        return user_id in self._user_indices or user_id in self._updated

    def list_user_ids(self) -> list[str]:
        """Return the ids of the exported users, and then those of the added ones."""
        return list(self._user_indices | self._updated)

    def get_exported_history(self, user_id: str | None) -> History:
        """Return the history that the export has for `user_id`, which may be empty."""
        user = self._user_indices.get(user_id or "", UNKNOWN_USER)
        rows = (
            slice(0) if user == UNKNOWN_USER else slice(*self._sequences.offsets[user : user + 2])
        )
        rejected = self._dismissed.get(user_id, _NO_ITEMS)
        return History(user, self._sequences.items[rows], self._sequences.times[rows], rejected)

    def get_history(self, user_id: str | None) -> History:
        """Return the current history of `user_id`, which may be empty."""
        return self._updated.get(user_id or "") or self.get_exported_history(user_id)

    def with_events(self, events_by_user: Mapping[str, list[ItemEvent]]) -> Self:
        """Return a copy in which each user id of `events_by_user` has those events too."""
        extended = copy(self)
        extended._updated = self._updated | {
            user_id: self.get_history(user_id).with_events(events, self.has_repeats)
            for user_id, events in events_by_user.items()
        }
        return extended
