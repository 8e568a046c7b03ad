"""Completion records: what a job writes last, and what later runs conclude from it.

Whether an artifact is current is decided from records alone, because Snakemake's metadata and the
files' modification times are lost when `results/` is copied.
"""

import json
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TypedDict

from pidlr.artifacts.keys import hash_value
from pidlr.config.key_settings import JsonObject
from pidlr.pipeline.artifact import RECORD_FILE, get_record_path
from pidlr.pipeline.plan import ArtifactGraph
from pidlr.pipeline.spec import ArtifactRef
from pidlr.runtime.files import compute_checksum, to_json, verify_checksum, write_text


class Record(TypedDict, total=False):
    """The content of a record. That of a keyed artifact also has what its key is a hash of."""

    key: str
    lineage: str
    seconds: float
    megabytes: int
    machine: dict[str, str]
    inputs: JsonObject
    files: dict[str, str]  # checksums, by file name


def read_record(ref: ArtifactRef) -> Record:
    """Return the record of the artifact `ref`, which is empty unless its job has finished."""
    try:
        return json.loads(get_record_path(ref).read_bytes())
    except FileNotFoundError, ValueError:
        return {}


def verify_outputs(ref: ArtifactRef) -> None:
    """Raise `UserError` unless the files of the artifact `ref` have their recorded checksums."""
    for name, checksum in read_record(ref).get("files", {}).items():
        path = ref.directory / name
        message = (
            f"{path} is damaged: it is not the file that its job wrote.\n"
            f"To rebuild it, delete the directory {path.parent} and run the same command again."
        )
        verify_checksum(path, checksum, message)


class Records:
    """Compares the records on disk with a plan. Each answer is cached from the first query.

    An artifact's lineage is a hash of its stage's code and of the lineages of its dependencies.

    Args:
        artifacts: The planned artifacts.
        track_code: Whether an artifact with another lineage is out of date.
        forced: The rules and files that the user asked to rebuild.
    """

    def __init__(
        self, artifacts: ArtifactGraph, track_code: bool = True, forced: Iterable[str] = ()
    ) -> None:
        self.artifacts = artifacts
        self.track_code = track_code
        self.forced = set(map(os.path.relpath, forced))
        self.compute_lineage = cache(self._compute_lineage)
        self.explain_outdated = cache(self._explain_outdated)
        self.is_reusable = cache(self._is_reusable)

    def write(self, ref: ArtifactRef, cost: Record) -> None:
        """Write the record of the finished artifact `ref`, with the measurements in `cost`."""
        artifact = self.artifacts[ref]
        lineages = {
            read_record(dependency).get("lineage") or self.compute_lineage(dependency)
            for dependency in artifact.dependencies
        }
        record = dict(cost, key=artifact.key)
        record["lineage"] = hash_value([artifact.code_hash, sorted(lineages)])
        if not ref.is_named_result:
            paths = [path for path in ref.directory.glob("[!.]*") if path.name != RECORD_FILE]
            record |= artifact.spec.dump_identity()
            record["files"] = {path.name: compute_checksum(path) for path in paths}
        write_text(get_record_path(ref), to_json(record))

    def is_current(self, ref: ArtifactRef) -> bool:
        """Return whether the record of `ref` has the planned key and lineage."""
        return not self.explain_outdated(ref)

    def is_stale(self, ref: ArtifactRef) -> bool:
        """Return whether `ref` has files on disk that are not current."""
        paths = map(Path, self.artifacts[ref].output_paths)
        return not self.is_current(ref) and any(map(Path.exists, paths))

    def has_outputs(self, ref: ArtifactRef) -> bool:
        """Return whether all outputs of `ref` exist."""
        return all(Path(path).exists() for path in self.artifacts[ref].output_paths)

    def _compute_lineage(self, ref: ArtifactRef) -> str:
        """Return the lineage that `ref` would have if everything were built now."""
        artifact = self.artifacts[ref]
        lineages = set(map(self.compute_lineage, artifact.dependencies))
        return hash_value([artifact.code_hash, sorted(lineages)])

    def _explain_outdated(self, ref: ArtifactRef) -> str:
        """Return why `ref` is not current, or "" if it is."""
        record = read_record(ref)
        if not record:
            return "not built yet with these settings and inputs"
        if ref.is_named_result and record["key"] != self.artifacts[ref].key:
            return "its settings or inputs changed"
        if self.track_code and record.get("lineage") != self.compute_lineage(ref):
            for dependency in self.artifacts[ref].dependencies:
                if not self.is_current(dependency):
                    return f"its input from {self.artifacts[dependency].stage} is out of date"
            return "the code that produces it changed"
        if self.artifacts[ref].spec.has_damaged_outputs():
            return "a file is missing or damaged"
        return ""

    def _is_reusable(self, ref: ArtifactRef) -> bool:
        """Return whether `ref` and everything upstream are current, complete and not forced."""
        artifact = self.artifacts[ref]
        return (
            self.is_current(ref)
            and self.forced.isdisjoint([artifact.stage, *artifact.output_paths])
            and self.has_outputs(ref)
            and all(map(self.is_reusable, artifact.dependencies))
        )
