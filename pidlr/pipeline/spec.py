"""The spec of a stage: everything that its job may read, and from which its key is computed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict

from pidlr.config.key_settings import JsonObject, dump_key_settings
from pidlr.runtime.files import verify_checksum

RESULTS_DIRECTORY = Path("results")


@dataclass(frozen=True)
class ArtifactRef:
    """A reference to an artifact. `name` is `stage/key`, or a named result such as `table2`."""

    name: str

    @property
    def is_named_result(self) -> bool:
        """Whether it has no key in its path, and so always shows the current config."""
        return "/" not in self.name

    @property
    def directory(self) -> Path:
        """The directory that holds its files."""
        if self.is_named_result:
            return RESULTS_DIRECTORY
        return RESULTS_DIRECTORY / "artifacts" / self.name


@dataclass(frozen=True)
class ExternalFile:
    """A file that no rule produces. Its checksum is in the key, and its path is not."""

    path: Path
    checksum: str
    imports: tuple[ExternalFile, ...] = ()  # of a Python file: the user's files that it imports

    @property
    def fingerprint(self) -> str:
        """Its part of a key: `checksum`, followed by those of `imports`."""
        return " ".join(file.checksum for file in (self, *self.imports))

    def get_verified_path(self) -> Path:
        """Return `path`, provided that the file is still the one that the key was computed from."""
        for file in (self, *self.imports):
            message = f"{file.path} changed after the run began. Start the run again."
            verify_checksum(file.path, file.checksum, message)
        return self.path


class NotInKey:
    """Field annotation for what cannot change the result, such as a path or a list of shards."""


class SpecModel(BaseModel):
    """Base class of a spec and of the records nested in one."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class _KeyFields(NamedTuple):
    """The name in the key of each input and file field, and all fields that are not settings."""

    inputs: dict[str, str]
    files: dict[str, str]
    not_settings: set[str]


@cache
def _classify_fields(spec_class: type[StageSpec]) -> _KeyFields:
    fields = _KeyFields({}, {}, set())
    for name, field in spec_class.model_fields.items():
        if NotInKey in field.metadata:
            pass
        elif field.annotation in (ArtifactRef, ArtifactRef | None):
            fields.inputs[name] = field.serialization_alias or name
        elif field.annotation in (ExternalFile, ExternalFile | None, dict[str, ExternalFile]):
            fields.files[name] = name
        else:
            continue
        fields.not_settings.add(name)
    return fields


def iter_references(value: object) -> Iterator[ArtifactRef]:
    """Yield every `ArtifactRef` in `value`, which may nest specs, lists and dictionaries."""
    if isinstance(value, ArtifactRef):
        yield value
    elif isinstance(value, SpecModel):
        yield from iter_references(vars(value))
    elif isinstance(value, list | tuple | dict):
        for element in value.values() if isinstance(value, dict) else value:
            yield from iter_references(element)


class StageSpec(SpecModel):
    """The settings and inputs of one job. The stage is named after the module of the subclass.

    The type of a field decides how it enters the key: an `ArtifactRef` as an input, an
    `ExternalFile` by its checksum, and anything else as a setting. A `serialization_alias` is the
    field's name in the key. A config section contributes only the fields of its declared class.
    """

    # The files that the job writes, beside its record. The rule lists the same ones.
    outputs: ClassVar[tuple[str, ...]] = ()
    # Files that it writes only for some inputs, and which the rule therefore cannot list.
    optional_outputs: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def get_stage(cls) -> str:
        """Return the name of the stage and of its rule."""
        return cls.__module__.rpartition(".")[2]

    def has_damaged_outputs(self) -> bool:
        """Return whether the finished job must run again, although its record is current."""
        return False

    def dump_settings(self) -> JsonObject:
        """Return the settings that enter the key."""
        return dump_key_settings(self, _classify_fields(type(self)).not_settings)

    def dump_inputs(self) -> JsonObject:
        """Return the names of the upstream artifacts that enter the key, by role."""
        roles = _classify_fields(type(self)).inputs
        return {role: ref.name for name, role in roles.items() if (ref := getattr(self, name))}

    def get_external_files(self) -> dict[str, ExternalFile]:
        """Return the external files, by role."""
        files: dict[str, ExternalFile] = {}
        for name in _classify_fields(type(self)).files:
            if value := getattr(self, name):
                files |= value if isinstance(value, dict) else {name: value}
        return files

    def dump_identity(self) -> JsonObject:
        """Return everything that the key is a hash of."""
        return {
            "stage": self.get_stage(),
            "settings": self.dump_settings(),
            "inputs": self.dump_inputs(),
            "checksums": {
                role: file.fingerprint for role, file in self.get_external_files().items()
            },
        }
