"""Look up items by id or title."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import pyarrow as pa
lazy from rapidfuzz import fuzz, process

from pidlr.errors import UserError
from pidlr.serving.arguments import ID_PREFIX, NewItem

MAX_LISTED_ITEMS = 10  # in an error message


class UnknownItemError(UserError):
    """No item has the given id or title."""


def replace_unprintable(text: str) -> str:
    """Return `text` with a space for each unprintable character, such as a terminal escape."""
    return "".join(character if character.isprintable() else " " for character in text)


def fold_text(text: str) -> str:
    """Return `text` in one Unicode normal form and letter case, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _strip_brackets(title: str) -> str:
    """Fold `title`, and strip trailing brackets and a `#2` suffix."""
    return re.sub(r"( \(.*\))?( #\d+)?$", "", fold_text(title))


def _shorten_title(title: str) -> str:
    """Like `_strip_brackets`, but also strip a leading article from `title`."""
    return re.sub(r"^(the|an?) ", "", _strip_brackets(title))


def _strip_subtitle(title: str) -> str:
    """Fold `title`, and strip what is between a colon or a dash and any trailing brackets."""
    return re.sub(r"( ?:| [-\u2013\u2014]) [^(]*?(?= \(|$)", "", fold_text(title), count=1)


def _shorten_main_title(title: str) -> str:
    return _shorten_title(_strip_subtitle(title))


# From strict to lenient: the form of the catalogue's titles, and that of the name to look up. A
# name keeps its subtitle, so that "Alien: Covenant" does not resolve to "Alien: Resurrection".
_TITLE_FORMS: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str.strip),
    (fold_text, fold_text),
    (_strip_brackets, fold_text),
    (_shorten_title, _shorten_title),
    (_strip_subtitle, fold_text),
    (_shorten_main_title, _shorten_title),
]


class _TitleIndex:
    """The items with these `titles` and `labels`, numbered from `first_item`, by title."""

    def __init__(self, titles: Sequence[str], labels: Sequence[str], first_item: int) -> None:
        self._names = list(zip(titles, labels, strict=True))
        self._first_item = first_item
        self.get_items_by_title = cache(self._build_index)

    def _build_index(self, normalize: Callable[[str], str]) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for item, names in enumerate(self._names, self._first_item):
            for name in set(map(normalize, set(names))):
                index.setdefault(name, []).append(item)
        return index


class Catalogue:
    """Resolves ids and titles to indices into `items`. It is never modified."""

    def __init__(self, items: pa.Table) -> None:
        self.ids = items["item_id"].to_numpy()
        self.titles = items["title"].to_numpy()
        self.labels = items["label"].to_numpy()
        self.items_by_id = dict(zip(self.ids, range(len(items)), strict=True))

    @cached_property
    def _title_indexes(self) -> list[_TitleIndex]:
        return [_TitleIndex(self.titles, self.labels, 0)]

    def with_items(self, items: Sequence[NewItem]) -> Catalogue:
        """Return a catalogue that has `items` after those of this one."""
        titles = [item.title for item in items]
        labels = [" ".join(replace_unprintable(title).split()) for title in titles]
        extended = Catalogue(
            pa.table(
                {
                    "item_id": [*self.ids, *(item.item_id for item in items)],
                    "title": [*self.titles, *titles],
                    "label": [*self.labels, *labels],
                }
            )
        )
        extended._title_indexes = [*self._title_indexes, _TitleIndex(titles, labels, len(self.ids))]
        return extended

    def find_matches(self, name: str) -> list[int]:
        """Return the item whose id is `name`, or else the items whose titles match it best.

        A name with the prefix `id:` is always an id.
        """
        for item_id in (name, name.strip(), name.strip().removeprefix(ID_PREFIX)):
            if item_id in self.items_by_id:
                return [self.items_by_id[item_id]]
        if name.startswith(ID_PREFIX):
            return []
        for normalize_title, normalize_name in _TITLE_FORMS:
            # A year in `name` must match: "Alien (1986)" does not resolve to "Alien (1979)".
            if normalize_name is _shorten_title and "(" in fold_text(name):
                continue
            title = normalize_name(name)
            indexes = [index.get_items_by_title(normalize_title) for index in self._title_indexes]
            if matches := [*index.get(title, ()) for index in indexes]:
                return matches
        return []

    def find_optional_item(self, name: str) -> int | None:
        """Return the item that `name` stands for, if any. Raises UserError if several match."""
        matches = self.find_matches(name)
        if len(matches) > 1:
            raise UserError(f"{name!r} could be any of: {self._format_items(matches)}.")
        return matches[0] if matches else None

    def find_item(self, name: str) -> int:
        """Return the one item that `name` stands for, or raise UserError with the closest ones."""
        if (item := self.find_optional_item(name)) is not None:
            return item
        if name.startswith(ID_PREFIX):
            raise UnknownItemError(f"No item has the id {name.removeprefix(ID_PREFIX)!r}.")
        message = f"No item has the id or title {name!r}."
        closest = process.extract(
            name, self.labels, scorer=fuzz.ratio, processor=str.lower, limit=3, score_cutoff=50
        )
        if closest:
            message += f" Closest matches: {self._format_items([item for *_, item in closest])}."
        raise UnknownItemError(message)

    def _format_items(self, items: list[int]) -> str:
        return "; ".join(
            f"{replace_unprintable(self.titles[item])} ({ID_PREFIX}{self.ids[item]})"
            for item in items[:MAX_LISTED_ITEMS]
        )
