"""`artifacts.csv`: the path that each artifact of the current config has once it is built."""

from pathlib import PurePosixPath

from pidlr.pipeline.artifact import RECORD_FILE, Scope
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import SpecModel, StageSpec
from pidlr.pipeline.stages._csv import write_csv

COLUMNS = ["dataset", "task", "model", "stage", "purpose", "artifact", "path", "seed"]


class IndexEntry(SpecModel):
    """One use of an artifact. It holds paths, not a reference, so the artifact is not built."""

    scope: Scope
    stage: str
    paths: list[str]


class IndexSpec(StageSpec):
    """An artifact has one entry for each scope that uses it."""

    outputs = ("artifacts.csv",)

    entries: list[IndexEntry]


def run(spec: IndexSpec, job: Job) -> None:
    """Write one row for each file in `spec.entries` as the output of `job`."""
    rows = [
        vars(entry.scope) | {"stage": entry.stage, "artifact": path.stem, "path": str(path)}
        for entry in spec.entries
        for path in map(PurePosixPath, entry.paths)
        if path.name != RECORD_FILE
    ]
    write_csv(job, rows, COLUMNS)
