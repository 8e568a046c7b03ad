"""`Recommender`: ranked items with reasons from an export, and updates to it."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import RLock
from typing import Self

import pyarrow as pa

from pidlr.errors import UnknownNameWarning, UserError
from pidlr.evidence.model import Evidence
from pidlr.serving import requests
from pidlr.serving.arguments import (
    AddEvents,
    AddItem,
    Event,
    RecommendArguments,
    RemoveItem,
    SimilarArguments,
    Update,
    UserListArguments,
    parse_arguments,
)
from pidlr.serving.export_format import MANIFEST_FILE, Export, lock_directory
from pidlr.serving.loaded_export import LoadedExport
from pidlr.serving.requests import Recommendations, UnknownNames
from pidlr.serving.snapshot import Snapshot
from pidlr.serving.text import embed_item
from pidlr.serving.update_log import (
    LogEntry,
    append_to_log,
    read_log,
    replace_log,
)

type Name = str | int


def _warn_about(unknown: UnknownNames) -> None:
    if unknown:
        warnings.warn(str(unknown), UnknownNameWarning, stacklevel=3)


class Recommender:
    """The export in `directory`, with its saved updates. See `load` and `docs/recommender.md`.

    It is thread-safe. A request reads one immutable `snapshot`, which an update replaces.
    """

    def __init__(
        self, directory: Path, backbone: str | None, text_encoder: str | None, autosave: bool
    ) -> None:
        self._directory = directory
        self._model_overrides = (backbone, text_encoder)
        self._autosave = autosave
        self._update_lock = RLock()
        self._unsaved_entries: list[LogEntry] = []
        self._loaded_version = self._get_directory_version()
        self.snapshot, self._saved_entries = self._read_directory()

    @classmethod
    def load(
        cls,
        path: str | Path,
        backbone: str | Path | None = None,
        *,
        text_encoder: str | Path | None = None,
        autosave: bool = False,
    ) -> Self:
        """Verify and load the export directory at `path`.

        `backbone` overrides the path or Hub id of the reranker's backbone, and `text_encoder` that
        of the sentence encoder. With `autosave`, an update is saved before it takes effect.
        """
        directory = Path(path).expanduser().absolute()
        backbone, text_encoder = (str(name) if name else None for name in (backbone, text_encoder))
        return cls(directory, backbone, text_encoder, autosave)

    @property
    def model(self) -> Evidence:
        """The evidence model."""
        return self.snapshot.model

    @property
    def user_ids(self) -> list[str]:
        """The ids of the users who have a history."""
        return self.snapshot.histories.list_user_ids()

    def knows(self, user: Name) -> bool:
        """Return whether there is a history for the user id `user`."""
        return str(user) in self.snapshot.histories

    def title(self, item: Name) -> str:
        """Return the catalogue title of `item`, which is an id or a title."""
        catalogue = self.snapshot.catalogue
        return catalogue.titles[catalogue.find_item(parse_arguments(RemoveItem, item=item).item)]

    def recommend(
        self,
        history: Iterable[Name] | None = (),
        user: Name | None = None,
        candidates: Iterable[Name] | None = None,
        top: int = 10,
        rerank: bool = True,
        exclude: Iterable[Name] | None = None,
        where: Mapping[str, object] | None = None,
        query: str | None = None,
        diversity: float = 0.0,
    ) -> Recommendations:
        """Return the best items, best first. With no history and no query, the most popular.

        An unknown user or item is skipped, listed in the result's `unknown`, and warned about.

        Args:
            history: Ids or titles, oldest first, which follow the stored history of `user`.
            user: A user id.
            candidates: The only ids or titles to rank.
            top: The number of items to return.
            rerank: Whether to use the export's LLM reranker, if it has one.
            exclude: Ids or titles that are never returned.
            where: Keeps the items that have any listed value of every named attribute.
            query: A description of the items to find.
            diversity: From 0 to 1, the weight of an item's difference from those above it.
        """
        request = parse_arguments(
            RecommendArguments,
            history=history,
            user=user,
            candidates=candidates,
            top=top,
            rerank=rerank,
            exclude=exclude,
            where=where,
            query=query,
            diversity=diversity,
        )
        items = requests.recommend_items(self.snapshot, request)
        _warn_about(items.unknown)
        return items

    def recommend_users(
        self,
        users: Iterable[Name] | None = None,
        top: int = 10,
        rerank: bool = True,
        exclude: Iterable[Name] | None = None,
        where: Mapping[str, object] | None = None,
    ) -> Iterator[pa.Table]:
        """Return the `top` items of `users`, or of all users, as one table for each batch.

        `rerank`, `exclude` and `where` are as in `recommend`.
        """
        request = parse_arguments(
            UserListArguments, users=users, top=top, rerank=rerank, exclude=exclude, where=where
        )
        tables, unknown = requests.recommend_batches(self.snapshot, request)
        _warn_about(unknown)
        return tables

    def find_similar_items(
        self,
        item: Name,
        top: int = 10,
        exclude: Iterable[Name] | None = None,
        where: Mapping[str, object] | None = None,
    ) -> Recommendations:
        """Return the `top` items that are most similar to `item`, which is an id or a title.

        `exclude` and `where` are as in `recommend`.
        """
        request = parse_arguments(
            SimilarArguments, item=item, top=top, exclude=exclude, where=where
        )
        items = requests.find_similar_items(self.snapshot, request)
        _warn_about(items.unknown)
        return items

    def add_events(self, events: Iterable[Mapping | Sequence | Event] | pa.Table) -> UnknownNames:
        """Add `events` to their users' histories, and return the unknown items, which are skipped.

        An event is a mapping or a tuple of `user_id`, `item_id`, and optionally `timestamp`,
        `rating` and `event_type`. An Arrow table or a data frame has these as columns.
        """
        if hasattr(events, "__arrow_c_stream__"):
            events = pa.table(events).to_pylist()
        parsed_events = parse_arguments(AddEvents, events=events).events
        unknown = UnknownNames()
        with self._update_lock:
            catalogue = self.snapshot.catalogue
            known_events = []
            for event in parsed_events:
                self.snapshot.base.require_event_type(event)
                if (item := catalogue.find_optional_item(event.item_id)) is None:
                    unknown.add_item(event.item_id)
                else:
                    known_events.append(event.model_copy(update={"item_id": catalogue.ids[item]}))
            if known_events:
                self._apply_update(AddEvents(events=known_events))
        _warn_about(unknown)
        return unknown

    def add_item(
        self,
        item_id: Name,
        title: str,
        attributes: Mapping[str, object] | None = None,
        description: str = "",
    ) -> None:
        """Add a cold-start item with this `item_id`, or restore a removed one.

        It is ranked by its `title`, `description` and `attributes`, which map a relation to one
        value or a list of values. It can also be part of a history.
        """
        item = parse_arguments(
            AddItem,
            item_id=item_id,
            title=title,
            attributes={} if attributes is None else attributes,
            description=description,
        )
        with self._update_lock:
            snapshot = self.snapshot
            is_removed = item.item_id in snapshot.removed_ids
            if item.item_id in snapshot.catalogue.items_by_id and not is_removed:
                raise UserError(f"There is already an item with the id {item.item_id!r}.")
            for relation in item.attributes:
                snapshot.base.attributes.require_relation(relation)
            self._apply_update(item)

    def remove_item(self, item: Name) -> None:
        """Never return `item`, which is an id or a title. It still counts in a history."""
        name = parse_arguments(RemoveItem, item=item).item
        with self._update_lock:
            catalogue = self.snapshot.catalogue
            self._apply_update(RemoveItem(item=catalogue.ids[catalogue.find_item(name)]))

    def save(self, path: str | Path | None = None) -> None:
        """Save the updates in the loaded directory, or the whole recommender in another `path`.

        If the process is killed meanwhile, the directory has either all new updates or none.
        """
        directory = self._directory if path is None else Path(path).expanduser().absolute()
        with self._update_lock:
            is_loaded_directory = directory.resolve() == self._directory.resolve()
            if is_loaded_directory and (directory / MANIFEST_FILE).exists():
                self._append_entries(self._unsaved_entries)
            else:
                self._write_directory(directory)
                if is_loaded_directory:
                    self._saved_entries += self._unsaved_entries
            if is_loaded_directory:
                self._unsaved_entries = []

    def reload(self) -> bool:
        """Load the directory again if another process has changed it, and return whether it has.

        Requests are answered meanwhile, and unsaved updates are kept. If the directory cannot be
        loaded, nothing changes, and the error is raised once.
        """
        with self._update_lock:
            version = self._get_directory_version()
            if version == self._loaded_version:
                return False
            self._loaded_version = version
            snapshot, entries = self._read_directory()
            requests.warm_up(snapshot, rerank=True)
            self.snapshot = snapshot
            self._saved_entries = entries
            return True

    def _get_directory_version(self) -> set[tuple[str, int, int]]:
        """Return the name, size and modification time of the directory's files."""
        version = set()
        for path in self._directory.glob("[!.]*"):
            if path.suffix in (".json", ".jsonl", ".parquet", ".safetensors"):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    version.add((path.name, status.st_size, status.st_mtime_ns))
        return version

    def _read_directory(self) -> tuple[Snapshot, list[LogEntry]]:
        """Return the directory's snapshot with the unsaved updates, and its saved entries."""
        base = LoadedExport(Export.read_directory(self._directory), *self._model_overrides)
        entries = read_log(self._directory)
        return Snapshot.from_export(base).with_updates(entries + self._unsaved_entries), entries

    def _write_directory(self, directory: Path) -> None:
        export = self.snapshot.base.export
        existing_names = [name for name in export.files if (directory / name).exists()]
        if existing_names and not (directory / MANIFEST_FILE).exists():
            raise UserError(
                f"{directory} holds no recommender, and its {existing_names[0]} would be "
                "overwritten. Save to another directory."
            )
        directory.mkdir(parents=True, exist_ok=True)
        with lock_directory(directory):
            replace_log(directory, self._saved_entries + self._unsaved_entries)
            export.write_directory(directory)

    def _apply_update(self, update: Update) -> None:
        """Replace the snapshot with one that has `update`. An error leaves everything as it was."""
        base = self.snapshot.base
        entry = LogEntry(export=base.export.id, update=update)
        if isinstance(update, AddItem) and base.encoder:
            embedding = embed_item(base.encoder, update)
            entry = entry.model_copy(update={"encoder": base.encoder, "embedding": embedding})
        snapshot = self.snapshot.with_updates([entry])
        if snapshot.model is not self.model:
            requests.warm_up(snapshot, rerank=False)
        if self._autosave:
            self._append_entries([entry])
        else:
            self._unsaved_entries.append(entry)
        self.snapshot = snapshot

    def _append_entries(self, entries: list[LogEntry]) -> None:
        if not entries:
            return
        with lock_directory(self._directory):
            is_current = self._get_directory_version() == self._loaded_version
            append_to_log(self._directory, entries)
            if is_current:
                self._loaded_version = self._get_directory_version()
        self._saved_entries += entries
