"""What a stage's `run` function uses to read its inputs and write its outputs."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from safetensors.numpy import save_file
lazy from torch import Tensor

from pidlr.config import Compute
from pidlr.pipeline.artifact import Artifact
from pidlr.pipeline.plan import ArtifactGraph
from pidlr.pipeline.spec import ArtifactRef
from pidlr.runtime.files import atomic_write, to_json, write_text
lazy from pidlr.artifacts.tables import read_table, write_table


@dataclass
class Job:
    """The job that builds `artifact`. `artifacts` gives access to the specs of its inputs."""

    artifact: Artifact
    artifacts: ArtifactGraph
    compute: Compute

    @property
    def output_directory(self) -> Path:
        """The directory that the job writes to."""
        return self.artifact.ref.directory

    @property
    def checkpoint_path(self) -> Path:
        """Named after the code hash, so that a checkpoint written by other code is not resumed."""
        return self.output_directory / f"checkpoint-{self.artifact.code_hash}.safetensors"

    def read_table(
        self, ref: ArtifactRef, table: str, columns: list[str] | None = None
    ) -> pa.Table:
        """Read `columns`, by default all, of `table` from the artifact `ref`."""
        return read_table(ref.directory / f"{table}.parquet", columns)

    def read_instance_rows(self, ref: ArtifactRef, table: str, instances: pa.Table) -> pa.Table:
        """Read only the rows of `table` in the artifact `ref` that belong to `instances`."""
        row_filter = pc.field("instance").isin(instances["instance"].to_pylist())
        return read_table(ref.directory / f"{table}.parquet", None, row_filter)

    def read_dataset(self, dataset: ArtifactRef) -> tuple[pa.Table, pa.Table, pa.Table]:
        """Read the interactions, items and triples of the artifact `dataset`."""
        return (
            self.read_table(dataset, "interactions"),
            self.read_table(dataset, "items"),
            self.read_table(dataset, "triples"),
        )

    def read_json(self, ref: ArtifactRef, name: str) -> dict[str, Any]:
        """Read `<name>.json` from the artifact `ref`."""
        return json.loads((ref.directory / f"{name}.json").read_bytes())

    def write_table(self, table: str, parts: pa.Table | Iterable[pa.Table]) -> None:
        """Write `parts` as `<table>.parquet`, validated against the schema of `table`."""
        write_table(self.output_directory / f"{table}.parquet", parts)

    def write_json(self, name: str, value: Mapping[str, object]) -> None:
        """Write `value` as `<name>.json`."""
        write_text(self.output_directory / f"{name}.json", to_json(value))

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        """Write `tensors` as `<name>.safetensors`."""
        with atomic_write(self.output_directory / f"{name}.safetensors") as temporary_path:
            save_file({key: tensor.numpy() for key, tensor in tensors.items()}, temporary_path)
