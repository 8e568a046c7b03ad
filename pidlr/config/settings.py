"""What all settings share: the types of their values, and how they are merged and validated."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from pidlr.errors import UserError


def parse_limit(value: Any) -> Any:
    """Return None, which means no limit, if `value` is "all"."""
    return None if value == "all" else value


def parse_nulls(value: Any) -> Any:
    """Replace "null" in `value` with None. Snakemake leaves it a string in `--config`."""
    if isinstance(value, Mapping):
        return {key: parse_nulls(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(parse_nulls, value))
    return None if value in ("null", "None") else value


Limit = Annotated[PositiveInt | None, BeforeValidator(parse_limit)]
Ratio = Annotated[float, Field(ge=0, le=1)]
PositiveRatio = Annotated[float, Field(gt=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
# Names reach file names, LaTeX and spreadsheets, so they hold nothing that those would interpret.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]
Checksum = Annotated[str, Field(pattern=r"^(sha256:[0-9a-f]{64}|git:[0-9a-f]{40})$")]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


def _suggest_name(name: str, known: Iterable[str]) -> str:
    spellings = {spelling.lower(): spelling for spelling in known}
    matches = get_close_matches(name.lower(), spellings, 1)
    return f" Did you mean {spellings[matches[0]]}?" if matches else ""


class Settings(BaseModel):
    """A frozen section of the config, which refuses unknown keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _require_known_keys(cls, values: Any) -> Any:
        errors: list[InitErrorDetails] = []
        for key in map(str, values if isinstance(values, Mapping) else ()):
            if key not in cls.model_fields:
                advice = _suggest_name(key, cls.model_fields) or " See docs/reference.md."
                if ":" in key:
                    advice = " Put a space after the colon."
                cause = PydanticCustomError("unknown_key", "unknown key.{tip}", {"tip": advice})
                errors.append({"type": cause, "loc": (key,), "input": values})
        if errors:
            raise ValidationError.from_exception_data(cls.__name__, errors)
        return values


UNION_TAGS = ("[count]", "[budget]", "[values]", "[range]")  # pydantic puts these into a path
# Messages for the error types where pydantic's own would not tell a user what to type.
ERROR_MESSAGES = {
    "list_type": "write a list, as [a, b]",
    "model_type": "write keys with their values, as {key: value}",
    "dict_type": "write keys with their values, as {key: value}",
    "missing": "it is required",
}


def validate_settings[S: Settings](kind: type[S], values: Mapping[str, Any], *path: str) -> S:
    """Validate `values`, found at `path` in the config, and name each bad key by its full path."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        lines = []
        for details in error.errors():
            location = [str(part) for part in (*path, *details["loc"]) if part not in UNION_TAGS]
            if location[:1] == ["sources"] and location[2:3] != ["[key]"]:
                del location[2:3]  # pydantic puts the source's format into the path
            cause = ERROR_MESSAGES.get(details["type"], details["msg"])
            if not isinstance(details["input"], Mapping):
                cause += f" (got {details['input']!r})"
            lines.append(f"  {'.'.join(location)}: {cause}")
        raise UserError("\n".join(["The config is not valid:", *lines])) from None


def merge_configs(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `layers` in order, as Snakemake does: mappings merge, and all else is replaced."""
    values: dict[str, Any] = {}
    for key, value in (*layer.items() for layer in layers):
        are_mappings = isinstance(value, Mapping) and isinstance(values.get(key), Mapping)
        values[key] = merge_configs(values[key], value) if are_mappings else value
    return values


def require_known(key: str, name: str, known: list[str], advice: str = "") -> None:
    """Refuse a `name` at config `key` that is not in `known`, with a suggestion or `advice`."""
    if name not in known:
        advice = _suggest_name(name, known) or f" {advice}".rstrip()
        raise UserError(f"{key}: {name!r} is not one of {', '.join(known)}.{advice}")
