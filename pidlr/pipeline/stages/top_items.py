"""Recommend items to one shard of the users."""

lazy import numpy as np

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._pretrained import locate_pretrained
from pidlr.pipeline.stages._shards import ShardSpec
lazy from pidlr.runtime.progress import track_progress
lazy from pidlr.serving.recommender import Recommender


class TopItemsSpec(ShardSpec):
    """`tokenizer` and `weights` are set if the exported recommender has a reranker."""

    outputs = ("recommendations.parquet",)

    export: ArtifactRef
    tokenizer: ArtifactRef | None
    weights: ArtifactRef | None
    top: int


def run(spec: TopItemsSpec, job: Job) -> None:
    """Rank items for the shard of `spec`, and write them as the output of `job`."""
    backbone = locate_pretrained(job, spec.weights) if spec.weights else None
    recommender = Recommender.load(spec.export.directory, backbone)
    user_ids = np.array_split(np.array(recommender.user_ids, object), spec.shards)[spec.shard]
    parts = recommender.recommend_users(user_ids, spec.top)
    job.write_table("recommendations", track_progress(parts, "batches of users"))
