"""The export directory: safetensors, Parquet and JSON, with a version and checksums.

A directory is replaced in place, so that it stays loadable and keeps its other files. The writer
stages each new file under a name that contains its checksum, commits by replacing the manifest, and
then renames the staged files. The reader prefers a staged file, in case the writer was killed.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self
lazy from importlib.metadata import version

from pydantic import BaseModel, Field, ValidationError
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy from filelock import FileLock

from pidlr.errors import UserError
from pidlr.runtime.files import atomic_write, to_json

FORMAT_VERSION = 2
MANIFEST_FILE = "recommender.json"
MODEL_FILE = "model.safetensors"
TEMPLATE_FILE = "branches.jinja"
REBUILD_ADVICE = "Run `pidlr run results/recommender` in the project's directory"
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # no path, so no other directory


class _Header(BaseModel):
    format: int
    pidlr: str


class EncoderSettings(BaseModel, frozen=True):
    """The sentence encoder `model`, a Hub id or a directory, that embedded the items' text."""

    model: str
    revision: str | None = None  # the Hub's commit
    max_tokens: int


class Manifest(_Header):
    """The content of `recommender.json`. Format 1 lacks the fields that have a default."""

    files: dict[FileName, str]  # checksums
    evidence: dict[str, Any]
    history_length: int
    reranker: dict[str, Any] | None
    text_encoder: EncoderSettings | None = None
    min_rating: float | None = None
    event_weights: dict[str, float] = {}


def _compute_checksum(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _get_staged_path(directory: Path, name: str, checksum: str) -> Path:
    return directory / f".{name}.{checksum[-16:]}.staged"


def _read_first(*paths: Path) -> bytes:
    """Return the content of the first of `paths` that exists, or no bytes."""
    for path in paths:
        try:
            return path.read_bytes()
        except FileNotFoundError:
            continue
    return b""


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


def lock_directory(directory: Path) -> FileLock:
    """Return the lock that serializes the writers of the export in `directory`."""
    return FileLock(directory / ".lock")


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest in `directory`. Raises UserError if it is missing, damaged or newer."""
    if not directory.is_dir():
        raise UserError(
            f"The directory {directory} does not exist. {REBUILD_ADVICE} and recommend from "
            "there, or pass the recommender's path with --model."
        )
    content = _read_first(directory / MANIFEST_FILE)
    try:
        header = _Header.model_validate_json(content)
        if header.format > FORMAT_VERSION:
            raise UserError(f"{directory} was written by pidlr {header.pidlr}. Upgrade pidlr.")
        return Manifest.model_validate_json(content)
    except ValidationError:
        raise UserError(
            f"{directory} has no readable {MANIFEST_FILE}. {REBUILD_ADVICE}, or copy it again."
        ) from None


@dataclass(frozen=True)
class Export:
    """A `manifest` and the content of its `files`, which outlives a rebuild of the directory."""

    manifest: Manifest
    files: Mapping[str, bytes]

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], **settings: Any) -> Self:
        """Return an export of `files` in the current format. `settings` go into the manifest."""
        checksums = {name: _compute_checksum(content) for name, content in files.items()}
        header = {"format": FORMAT_VERSION, "pidlr": version("pidlr"), "files": checksums}
        return cls(Manifest.model_validate(header | settings), files)

    @classmethod
    def read_directory(cls, directory: Path) -> Self:
        """Read and verify the export in `directory`, which another process may be replacing."""
        manifest = read_manifest(directory)
        files = {}
        for name, checksum in manifest.files.items():
            files[name] = _read_first(_get_staged_path(directory, name, checksum), directory / name)
            if _compute_checksum(files[name]) == checksum:
                continue
            if read_manifest(directory) != manifest:
                return cls.read_directory(directory)
            raise UserError(
                f"{directory / name} is missing or damaged. {REBUILD_ADVICE}, or copy it again."
            )
        return cls(manifest, files)

    @cached_property
    def id(self) -> str:
        """A hash of the files' checksums."""
        return _compute_checksum(json.dumps(self.manifest.files, sort_keys=True).encode())[-16:]

    def read_table(self, name: str) -> pa.Table:
        """Return the table `name`."""
        return pq.ParquetFile(pa.BufferReader(self.files[f"{name}.parquet"])).read()

    def write_directory(self, directory: Path) -> None:
        """Atomically replace the export in `directory`, which no other process is writing."""
        try:
            obsolete_names = read_manifest(directory).files.keys() - self.files.keys()
        except UserError:
            obsolete_names = set()
        staged_paths = {
            name: _get_staged_path(directory, name, checksum)
            for name, checksum in self.manifest.files.items()
        }
        for name, path in staged_paths.items():
            write_bytes(path, self.files[name])
        write_bytes(directory / MANIFEST_FILE, to_json(self.manifest.model_dump()).encode())
        for name, path in staged_paths.items():
            path.replace(directory / name)
        for path in directory.iterdir():
            if path.name in obsolete_names or path.match(".*.staged") or path.match(".*.partial"):
                path.unlink()
