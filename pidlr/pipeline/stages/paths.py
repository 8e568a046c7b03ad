"""Find GLRec's graph paths from each instance's history to its candidates."""

from typing import Annotated

from pydantic import Field

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._edge_limit import EdgeLimitedSpec, check_edge_limit
lazy from pidlr.prompts.paths import find_paths


class PathsSpec(EdgeLimitedSpec):
    """`path_count` is `model_settings.glrec.paths`."""

    outputs = ("paths.parquet",)

    instances: ArtifactRef
    path_count: Annotated[int, Field(serialization_alias="paths")]


def run(spec: PathsSpec, job: Job) -> None:
    """Find the paths for `spec.instances`, and write them as the output of `job`."""
    check_edge_limit(spec, job)
    instances = job.read_table(spec.instances, "instances")
    paths = find_paths(instances, *job.read_dataset(spec.dataset), spec.path_count)
    job.write_table("paths", paths)
