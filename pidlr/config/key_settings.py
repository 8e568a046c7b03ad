"""How settings are serialized into an artifact's key."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel, JsonValue
from pydantic.fields import FieldInfo

type JsonObject = dict[str, JsonValue]


@dataclass(frozen=True, eq=False)
class OmitFromKeyIf:
    """Field annotation that keeps a setting out of a key while it equals `value`.

    Give a new setting the value that reproduces the behaviour from before it existed, so that
    stored artifacts keep their keys: `num_layers: Annotated[int | None, OmitFromKeyIf(None)]`.
    It works in a stage's spec, in a config section at any depth, and in a model's `Config`.

    If `value` is a section, only the fields that differ from that section enter the key.
    """

    value: object


_ALWAYS_IN_KEY = object()


def _get_omitted_value(field: FieldInfo, fallback: object = _ALWAYS_IN_KEY) -> object:
    markers = (marker.value for marker in field.metadata if isinstance(marker, OmitFromKeyIf))
    return next(markers, fallback)


def _remove_omitted(settings: BaseModel, dump: JsonObject, baseline: object = None) -> None:
    for name, field in type(settings).model_fields.items():
        alias = field.serialization_alias or name
        if alias not in dump:
            continue
        value = getattr(settings, name)
        omitted = _get_omitted_value(field, getattr(baseline, name, _ALWAYS_IN_KEY))
        if isinstance(value, BaseModel) and isinstance(section := dump[alias], dict):
            _remove_omitted(value, section, omitted)
            if isinstance(omitted, BaseModel) and not section:
                del dump[alias]
        elif value == omitted:
            del dump[alias]


def dump_key_settings(settings: BaseModel, exclude: set[str] | None = None) -> JsonObject:
    """Serialize `settings` for a key, without the fields in `exclude` or `OmitFromKeyIf` values."""
    dump = settings.model_dump(mode="json", by_alias=True, exclude=exclude)
    _remove_omitted(settings, dump)
    return dump


def load_key_settings[S: BaseModel](settings_class: type[S], dump: Mapping[str, object]) -> S:
    """Rebuild an instance of `settings_class` from the `dump` that `dump_key_settings` returned."""
    values = dict(dump)
    for name, field in settings_class.model_fields.items():
        omitted = _get_omitted_value(field)
        section_class = field.annotation
        if name not in values:
            if omitted is not _ALWAYS_IN_KEY:
                values[name] = omitted
        elif isinstance(section := values[name], dict) and isinstance(
            section_class, type(BaseModel)
        ):
            baseline = omitted.model_dump() if isinstance(omitted, BaseModel) else {}
            values[name] = load_key_settings(section_class, baseline | section)
    return settings_class.model_validate(values)
