"""Answer validated requests from a snapshot."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched, groupby

import numpy as np
import pyarrow as pa

from pidlr.serving.arguments import (
    ID_PREFIX,
    FilterArguments,
    RecommendArguments,
    SimilarArguments,
    UserListArguments,
)
from pidlr.serving.histories import ItemEvent
from pidlr.serving.query import QueryMatch
from pidlr.serving.ranking import rank_items
from pidlr.serving.results import Recommendation
from pidlr.serving.similarity import find_nearest_items
from pidlr.serving.snapshot import Snapshot

SCORES_PER_BATCH = 2**20  # users times items
MIN_BATCH_SIZE = 32
MAX_LISTED_NAMES = 10


@dataclass
class UnknownNames:
    """The user ids, item names and `where` conditions of a request that match nothing."""

    users: list[str] = field(default_factory=list)
    items: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        sentences = []
        for kind, names in vars(self).items():
            listed = ", ".join(map(repr, names[:MAX_LISTED_NAMES]))
            if len(names) > MAX_LISTED_NAMES:
                listed += f" and {len(names) - MAX_LISTED_NAMES} more"
            if names:
                sentences.append(f"Unknown {kind}: {listed}.")
        return " ".join(sentences)

    def add_item(self, name: str) -> None:
        """Record the item `name`, without the prefix that marks an id."""
        self.items.append(name.removeprefix(ID_PREFIX))


class Recommendations(list[Recommendation]):
    """A list of `items`, best first, and the names in its request that are `unknown`."""

    def __init__(self, items: Iterable[Recommendation], unknown: UnknownNames) -> None:
        super().__init__(items)
        self.unknown = unknown


def _find_items(snapshot: Snapshot, names: Iterable[str], unknown: UnknownNames) -> list[int]:
    """Return the items that `names` stand for, and add the other names to `unknown`."""
    items = []
    for name in names:
        if (item := snapshot.catalogue.find_optional_item(name)) is None:
            unknown.add_item(name)
        else:
            items.append(item)
    return items


def _build_exclusion_mask(
    snapshot: Snapshot, filters: FilterArguments, unknown: UnknownNames
) -> np.ndarray:
    """Return the mask of the items that are removed, or that `filters` reject."""
    excluded = np.zeros(snapshot.item_count, bool)
    excluded[snapshot.removed_items] = True
    for name in filters.exclude or ():
        if matches := snapshot.catalogue.find_matches(name):
            excluded[matches] = True
        else:
            unknown.add_item(name)
    for relation, values in (filters.where or {}).items():
        is_match = snapshot.match_attribute(relation, values)
        if not is_match.any():
            unknown.attributes.append(f"{relation}: {'|'.join(values)}")
        excluded |= ~is_match
    return excluded


def recommend_items(snapshot: Snapshot, request: RecommendArguments) -> Recommendations:
    """Return the items that `snapshot` recommends for `request`."""
    unknown = UnknownNames()
    histories = snapshot.histories
    if request.user is not None and request.user not in histories:
        unknown.users.append(request.user)
    history = histories.get_history(request.user)
    if items := _find_items(snapshot, request.history or (), unknown):
        history = history.with_events(map(ItemEvent, items), histories.has_repeats)
    excluded = _build_exclusion_mask(snapshot, request, unknown)
    if request.candidates is not None:
        is_candidate = np.zeros_like(excluded)
        is_candidate[_find_items(snapshot, request.candidates, unknown)] = True
        excluded |= ~is_candidate
    query = QueryMatch(snapshot, request.query) if request.query else None
    query_scores = query.scores if query else None
    table = rank_items(
        snapshot, [history], excluded, request.top, request.rerank, request.diversity, query_scores
    )
    results = map(Recommendation.from_row, table.to_pylist())
    return Recommendations(map(query.add_part, results) if query else results, unknown)


def find_similar_items(snapshot: Snapshot, request: SimilarArguments) -> Recommendations:
    """Return the items of `snapshot` that are most similar to the one of `request`."""
    unknown = UnknownNames()
    item = snapshot.catalogue.find_item(request.item)
    excluded = _build_exclusion_mask(snapshot, request, unknown)
    excluded[item] = True
    return Recommendations(find_nearest_items(snapshot, item, excluded, request.top), unknown)


def recommend_batches(
    snapshot: Snapshot, request: UserListArguments
) -> tuple[Iterator[pa.Table], UnknownNames]:
    """Return lazy tables of `snapshot`'s items for the users of `request`, and unknown names."""
    histories = snapshot.histories
    user_ids = histories.list_user_ids() if request.users is None else request.users
    unknown = UnknownNames([user_id for user_id in user_ids if user_id not in histories])
    excluded = _build_exclusion_mask(snapshot, request, unknown)
    batch_size = max(SCORES_PER_BATCH // snapshot.item_count, MIN_BATCH_SIZE)

    def iter_tables() -> Iterator[pa.Table]:
        users = ((user_id, histories.get_history(user_id)) for user_id in user_ids)
        for has_history, group in groupby(users, lambda user: len(user[1].items) > 0):
            for batch in batched(group, batch_size if has_history else 1, strict=False):
                batch_ids, batch_histories = zip(*batch, strict=True)
                table = rank_items(snapshot, batch_histories, excluded, request.top, request.rerank)
                id_column = pa.array(batch_ids).take(table["instance"])
                yield table.drop_columns("instance").add_column(0, "user_id", id_column)

    return iter_tables(), unknown


def warm_up(snapshot: Snapshot, rerank: bool) -> None:
    """Fill the caches of `snapshot`'s model, and with `rerank` load its reranker, if any."""
    history = [snapshot.catalogue.ids[0]]
    recommend_items(snapshot, RecommendArguments(history=history, top=1, rerank=rerank))
