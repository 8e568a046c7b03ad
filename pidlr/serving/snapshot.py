"""The immutable state of a recommender. An update builds the next snapshot beside it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import csr_array, vstack

from pidlr.arrays.conversion import lengths_to_offsets
from pidlr.evidence.model import Evidence
from pidlr.serving.arguments import AddEvents, AddItem, NewItem, RemoveItem
from pidlr.serving.catalogue import Catalogue
from pidlr.serving.histories import Histories, ItemEvent
from pidlr.serving.loaded_export import LoadedExport
from pidlr.serving.text import embed_item
from pidlr.serving.update_log import LogEntry


class _AddedItem(NamedTuple):
    item: NewItem
    attribute_pairs: set[tuple[str, str]]
    tuples: list[int]
    embedding: np.ndarray  # empty without a text encoder


@dataclass(frozen=True)
class Snapshot:
    """The export `base` with updates. Added items follow the exported ones in every index."""

    base: LoadedExport
    model: Evidence
    catalogue: Catalogue
    histories: Histories
    added_items: Mapping[str, _AddedItem] = field(default_factory=dict)
    removed_ids: frozenset[str] = frozenset()
    removed_items: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    @classmethod
    def from_export(cls, base: LoadedExport) -> Self:
        """Return the snapshot of `base` without updates."""
        return cls(base, base.model, base.catalogue, base.histories)

    @property
    def item_count(self) -> int:
        """The number of item indices, including those of removed items."""
        return len(self.catalogue.ids)

    def with_updates(self, entries: Sequence[LogEntry]) -> Snapshot:
        """Return the snapshot after `entries`, which name items by id.

        They may have been made on an earlier export. What this one already has, or has no item or
        attribute for, is skipped.
        """
        new_items: dict[str, _AddedItem] = {}
        removed_ids = set(self.removed_ids)
        for entry in entries:
            match entry.update:
                case AddItem(item_id=item_id) as item:
                    removed_ids.discard(item_id)
                    if item_id not in self.base.catalogue.items_by_id:
                        new_items[item_id] = self._prepare_item(item, entry)
                case RemoveItem(item=item_id):
                    removed_ids.add(item_id)
        snapshot = self._with_items(new_items) if new_items else self
        items_by_id = snapshot.catalogue.items_by_id
        removed_items = [items_by_id[item_id] for item_id in removed_ids if item_id in items_by_id]
        return replace(
            snapshot,
            histories=self.histories.with_events(snapshot._group_events(entries)),
            removed_ids=frozenset(removed_ids),
            removed_items=np.array(removed_items, int),
        )

    def _prepare_item(self, item: NewItem, entry: LogEntry) -> _AddedItem:
        base = self.base
        pairs = base.attributes.normalize_attributes(item.attributes)
        embedding = entry.embedding
        if base.encoder and base.encoder != entry.encoder:
            embedding = embed_item(base.encoder, item)
        tuples = base.attributes.find_tuples(pairs)
        return _AddedItem(item, pairs, tuples, np.array(embedding, np.float32))

    def _with_items(self, items: Mapping[str, _AddedItem]) -> Snapshot:
        """Return the snapshot with `items`, by id. One that was added before keeps its index."""
        base = self.base
        added_items = {**self.added_items, **items}
        added = added_items.values()
        matrix = base.model.graph.attributes
        tuples = np.array([*item.tuples for item in added], int)
        offsets = lengths_to_offsets(np.array([len(item.tuples) for item in added]))
        rows = csr_array((np.ones(len(tuples)), tuples, offsets), (len(added), matrix.shape[1]))
        model = copy(base.model)
        if text := model.text:
            embeddings = None
            if base.encoder:
                embeddings = torch.from_numpy(np.stack([item.embedding for item in added]))
            model._modules = dict(model._modules)  # a shallow copy shares this dictionary
            model.text = text.with_items([item.item.title for item in added], embeddings)
            is_described = [bool(item.item.description) for item in added]
            model.text.is_described[-len(added) - 1 : -1] = is_described
        model.set_attributes(vstack([matrix[:-1], rows, matrix[-1:]], "csr"))  # padding stays last
        catalogue = base.catalogue.with_items([item.item for item in added])
        return replace(self, model=model, catalogue=catalogue, added_items=added_items)

    def _group_events(self, entries: Sequence[LogEntry]) -> dict[str, list[ItemEvent]]:
        """Return the events of `entries` that count, by user id."""
        events_by_user = defaultdict(list)
        for entry in entries:
            for event in entry.update.events if isinstance(entry.update, AddEvents) else ():
                item = self.catalogue.items_by_id.get(event.item_id)
                weight = self.base.get_event_weight(event)
                if item is None or not weight:
                    continue
                # Without a timestamp, only its item shows that a later export has the event.
                may_be_exported = event.timestamp is None and entry.export != self.base.export.id
                get_history = self.histories.get_exported_history
                if may_be_exported and weight > 0 and item in get_history(event.user_id).items:
                    continue
                time = np.nan if event.timestamp is None else event.timestamp
                events_by_user[event.user_id].append(ItemEvent(item, time, weight < 0))
        return events_by_user

    def match_attribute(self, name: str, values: Sequence[str]) -> np.ndarray:
        """Return the mask of the items that have any of `values` of the relation `name`."""
        index = self.base.attributes
        index.require_relation(name)
        pairs = index.normalize_values(name, values, clip=False)
        is_match = [
            not pairs.isdisjoint(item.attribute_pairs) for item in self.added_items.values()
        ]
        return np.append(index.match_items(pairs), np.array(is_match, bool))
