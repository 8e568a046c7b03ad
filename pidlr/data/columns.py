"""Assign roles such as `user_id` to a file's columns, by alias or by the user's overrides."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pidlr.errors import UserError

type Aliases = Mapping[str, Sequence[Sequence[str]]]

HEADER_SEARCH_LINES = 20
_ITEM_NOUNS = [
    "item",
    "movie",
    "product",
    "article",
    "track",
    "song",
    "book",
    "course",
    "video",
    "game",
]
_OTHER_ITEM_NOUNS = ["business", "venue", "artist", "anime", "recipe", "news", "app", "content"]
_USER_NOUNS = ["user", "customer", "visitor", "member", "client", "account"]
_ITEM_ID_ALIASES = [
    ["itemid"],
    [f"{name}id" for name in _ITEM_NOUNS] + ["iid", "pid", "sku", "asin", "isbn", "stockcode"],
    _ITEM_NOUNS,
    [f"{name}id" for name in _OTHER_ITEM_NOUNS] + ["parentasin", "productcode", "itemcode"],
]
# Each role's aliases, in groups of decreasing priority. Matching ignores punctuation.
EVENT_ALIASES: Aliases = {
    "user_id": [
        ["userid"],
        [f"{name}id" for name in _USER_NOUNS] + ["uid"],
        [*_USER_NOUNS, "username", "reviewerid"],
    ],
    "item_id": _ITEM_ID_ALIASES,
    "timestamp": [
        ["timestamp"],
        ["datetime", "ts", "eventtime", "createdat", "orderdate", "invoicedate", "purchasedate"],
        ["date"],
        ["time", "unixreviewtime"],
    ],
    "rating": [["rating"], ["stars"], ["bookrating", "userrating", "starrating", "overall"]],
    "event_type": [
        ["eventtype"],
        ["actiontype", "interactiontype", "behaviortype", "behaviourtype", "transactiontype"],
        ["eventname"],
        ["event"],
        ["action"],
        ["behavior", "behaviour", "interaction", "activity", "feedback"],
        ["type"],
        ["orderstatus"],
        ["status"],
    ],
    "quantity": [["quantity"], ["qty"], ["units"]],
    "label": [["label"], ["isclick"], ["clicked"], ["click"], ["liked"]],
}
ITEM_ALIASES: Aliases = {
    # In an interaction file, `id` identifies the event.
    "item_id": [*_ITEM_ID_ALIASES[:2], ["id"], *_ITEM_ID_ALIASES[2:]],
    "title": [
        ["title"],
        [f"{noun}{suffix}" for noun in _ITEM_NOUNS for suffix in ("title", "name")],
        ["name"],
    ],
}
TRIPLE_ALIASES: Aliases = {
    "item_id": [*_ITEM_ID_ALIASES, ["head", "headid", "entityhead", "subject", "source"]],
    "relation": [["relation"], ["relationid", "predicate", "property", "relationship"]],
    "attribute": [
        ["attribute"],
        ["tail", "tailid", "entitytail", "object", "target"],
        ["value", "entity"],
    ],
}


def normalize_column_name(header: str) -> str:
    """Convert `header` to snake case: `User ID`, `userId` and `user_id:token` give `user_id`."""
    name = re.sub(r":(token|float)(_seq)?$", "", header.strip())
    return re.sub(r"[\s_-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower()


def convert_to_alias(header: str) -> str:
    """Return the form of `header` that is compared with aliases: `User ID` gives `userid`."""
    return re.sub(r"[\W_]", "", normalize_column_name(header))


@dataclass(frozen=True)
class ColumnRoles:
    """The roles of a table's columns. A role without `aliases` matches only its own name."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    aliases: Aliases = field(default_factory=dict)
    overrides: Mapping[str, str | None] = field(default_factory=dict)  # None unassigns a role
    config_key: str | None = None  # the key that holds `overrides`

    @property
    def is_positional(self) -> bool:
        """Whether `overrides` has column numbers, as for a file without a header."""
        return any(name and name.isdecimal() for name in self.overrides.values())

    def find_columns(self, names: Sequence[str], role: str) -> list[str]:
        """Return the `names` that match `role`: its override, or else its best aliases."""
        if role in self.overrides:
            expected = normalize_column_name(self.overrides[role] or "")
            return [name for name in names if name and name == expected]
        groups = self.aliases.get(role, [[role.replace("_", "")]])
        matches = ([name for name in names if convert_to_alias(name) in group] for group in groups)
        return next(filter(None, matches), [])

    def count_matches(self, headers: Sequence[str]) -> tuple[int, int]:
        """Return how many required roles and how many optional roles `headers` match."""
        names = list(map(normalize_column_name, headers))
        return (
            sum(bool(self.find_columns(names, role)) for role in self.required),
            sum(bool(self.find_columns(names, role)) for role in self.optional),
        )

    def assign_names(self, file_name: str, headers: Sequence[str]) -> list[str]:
        """Return the normalized `headers`, with each column that has a role renamed to it.

        Raises UserError, naming `file_name`, if a role is ambiguous or its column is missing.
        """
        names = list(map(normalize_column_name, headers))
        roles = [*self.required, *self.optional]
        listing = f"Its columns are: {', '.join(names)}."
        role_by_name: dict[str, str] = {}
        for role in sorted(roles, key=lambda role: role not in self.overrides):
            unassigned = [name for name in dict.fromkeys(names) if name not in role_by_name]
            matches = self.find_columns(unassigned, role)
            if len(matches) > 1:
                raise UserError(
                    f"{file_name}: the {role} could be {' or '.join(matches)}. "
                    f"Choose one with `{self.config_key}`."
                )
            if self.overrides.get(role) and not matches:
                raise UserError(f"{file_name} has no column {self.overrides[role]}. {listing}")
            role_by_name |= dict.fromkeys(matches, role)
        if missing := [role for role in self.required if role not in role_by_name.values()]:
            advice = (
                f" Name the column with `{self.config_key}`, or give its number if there is no "
                "header. If the columns are not split correctly, set `separator`."
            )
            raise UserError(
                f"{file_name} has no column {', '.join(missing)}. {listing}"
                + (advice if self.config_key else "")
            )
        names = [
            role_by_name.get(name, f"other_{name}" if name in roles else name) for name in names
        ]
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise UserError(f"{file_name} has more than one column {repeated[0]}")
        return names
