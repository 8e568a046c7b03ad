"""The arguments of requests and updates. Python, the command and HTTP validate with these."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from numbers import Integral
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    model_validator,
)

from pidlr.errors import UserError

MAX_NAME_LENGTH = 2000  # of an id, a title, an attribute value or a query
MAX_DESCRIPTION_LENGTH = 100_000
MAX_RELATION_COUNT = 200  # of an item or a filter
SUBSECOND_THRESHOLDS = (1e11, 1e14, 1e17)  # a larger timestamp is in ms, in µs or in ns
ID_PREFIX = "id:"


def _convert_integer(value: object) -> object:
    """Return an integer `value` as a Python int. A bool is no integer here."""
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def _convert_id(value: object) -> str:
    value = _convert_integer(value)
    if type(value) is int or isinstance(value, str):
        return str(value)
    raise ValueError(f"expected a string or an integer, but got {type(value).__name__}")


def _convert_name(value: object) -> str:
    """Return the id or title `value` as text. An integer gets `ID_PREFIX`: it is always an id."""
    return _convert_id(value) if isinstance(value, str) else ID_PREFIX + _convert_id(value)


def _convert_attribute(value: object) -> object:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | np.number) else value


def _convert_list(value: object) -> object:
    """Return any iterable `value` as a list. A string or a number becomes a list of one."""
    if value is None or isinstance(value, Mapping | bytes):
        return value
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _convert_timestamp(value: object) -> object:
    """Return a date, ISO 8601 text or Unix time `value` in seconds. The default zone is UTC."""
    if isinstance(value, str | date):
        time = datetime.fromisoformat(str(value))
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if isinstance(number := _convert_integer(value), int | float) and abs(number) < 1e20:
        return number / 1000 ** sum(1 for limit in SUBSECOND_THRESHOLDS if number > limit)
    return value


Text = Annotated[str, Field(max_length=MAX_NAME_LENGTH, strict=True)]
NonBlankText = Annotated[Text, Field(pattern=r"\S")]
Id = Annotated[NonBlankText, BeforeValidator(_convert_id, json_schema_input_type=str | int)]
ItemName = Annotated[Text, BeforeValidator(_convert_name, json_schema_input_type=str | int)]
ItemNames = Annotated[list[ItemName], BeforeValidator(_convert_list)]
Count = Annotated[int, Field(ge=1, strict=True), BeforeValidator(_convert_integer)]
Scalar = str | float | bool
_Attributes = dict[
    Text,
    Annotated[
        list[Annotated[Text, BeforeValidator(_convert_attribute)]],
        BeforeValidator(_convert_list, json_schema_input_type=Scalar | list[Scalar]),
    ],
]
Attributes = Annotated[_Attributes, Field(max_length=MAX_RELATION_COUNT)]
Timestamp = Annotated[
    FiniteFloat, BeforeValidator(_convert_timestamp, json_schema_input_type=float | datetime)
]


class Arguments(BaseModel):
    """Base class that refuses unknown fields."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class FilterArguments(Arguments):
    """Which items a request may return, and how many."""

    top: Count = 10
    exclude: ItemNames | None = Field(
        default=None, description="Ids or titles that are never returned."
    )
    where: Attributes | None = Field(
        default=None,
        description="Keeps the items that have any listed value of every named attribute.",
    )


class RecommendArguments(FilterArguments):
    """A request for recommendations."""

    history: ItemNames | None = Field(default=None, description="Ids or titles, oldest first.")
    user: Id | None = Field(
        default=None, description="The user whose stored history precedes `history`."
    )
    candidates: ItemNames | None = Field(
        default=None, description="The only ids or titles to rank."
    )
    rerank: bool = Field(
        default=True, description="Whether to use the export's LLM reranker, if any."
    )
    query: NonBlankText | None = Field(
        default=None, description="A description of the items to find."
    )
    diversity: float = Field(
        default=0, ge=0, le=1, description="0 ranks by score, and 1 by novelty alone."
    )


class SimilarArguments(FilterArguments):
    """A request for the items that are most similar to `item`."""

    item: ItemName


class UserListArguments(FilterArguments):
    """A request for the recommendations of many known `users`, by default all."""

    users: Annotated[list[Id], BeforeValidator(_convert_list)] | None = None
    rerank: bool = True


class Event(Arguments):
    """An interaction of a user with an item."""

    user_id: Id = Field(validation_alias=AliasChoices("user_id", "user"))
    item_id: ItemName = Field(validation_alias=AliasChoices("item_id", "item"))
    timestamp: Timestamp | None = Field(default=None, description="Unix time, or ISO 8601.")
    rating: FiniteFloat | None = None
    event_type: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _convert_tuple(cls, value: object) -> object:
        if isinstance(value, tuple | list) and len(value) <= len(cls.model_fields):
            return dict(zip(cls.model_fields, value, strict=False))
        return value


class AddEvents(Arguments):
    """An update that appends `events` to their users' histories."""

    kind: Literal["events"] = "events"
    events: Annotated[list[Event], BeforeValidator(_convert_list)]


class NewItem(Arguments):
    """An item that the export does not have."""

    item_id: Id
    title: NonBlankText
    attributes: Attributes = {}
    description: str = Field(default="", max_length=MAX_DESCRIPTION_LENGTH, strict=True)


class AddItem(NewItem):
    """An update that adds an item."""

    kind: Literal["add_item"] = "add_item"


class RemoveItem(Arguments):
    """An update that stops an item from being returned."""

    kind: Literal["remove_item"] = "remove_item"
    item: ItemName


type Update = Annotated[AddEvents | AddItem | RemoveItem, Field(discriminator="kind")]


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Return the path and the cause of the first of pydantic's `errors`."""
    error = next(iter(errors))
    path = ".".join(map(str, error["loc"]))
    return f"{path[:200]!r} is invalid: {error['msg'].removeprefix('Value error, ')}."


def parse_arguments[T: Arguments](argument_class: type[T], **values: object) -> T:
    """Return `values` as an instance of `argument_class`, or raise UserError."""
    try:
        return argument_class.model_validate(values)
    except ValidationError as error:
        raise UserError(format_validation_errors(error.errors())) from None
