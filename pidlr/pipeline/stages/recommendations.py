"""`recommendations.parquet`: the top items of every user."""

from typing import Annotated

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, NotInKey, StageSpec


class RecommendationsSpec(StageSpec):
    """Keyed by what the shards in `top_items` were computed from, and so not by their number."""

    outputs = ("recommendations.parquet",)

    top_items: Annotated[list[ArtifactRef], NotInKey]
    export: ArtifactRef
    top: int


def run(spec: RecommendationsSpec, job: Job) -> None:
    """Concatenate `spec.top_items` as the output of `job`."""
    parts = (job.read_table(shard, "recommendations") for shard in spec.top_items)
    job.write_table("recommendations", parts)
