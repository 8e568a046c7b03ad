"""Sample instances: histories, targets and candidates."""

from typing import Annotated, Literal

from pidlr.config.key_settings import OmitFromKeyIf
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
lazy from pidlr.data.instances import InstanceSettings, build_instances

type SplitLimits = dict[Literal["train", "validation", "test"], int | None]


class InstancesSpec(StageSpec):
    """The fields other than `dataset` are those of `InstanceSettings`."""

    outputs = ("instances.parquet",)

    dataset: ArtifactRef
    limits: SplitLimits
    candidates: int
    for_tuning: bool
    negatives: Annotated[Literal["uniform", "popular", "new"], OmitFromKeyIf("uniform")]
    latest: Annotated[int | None, OmitFromKeyIf(None)]
    history_length: int
    seed: int


def run(spec: InstancesSpec, job: Job) -> None:
    """Sample the instances of `spec`, and write them as the output of `job`."""
    interactions = job.read_table(spec.dataset, "interactions", ["user", "item", "split"])
    item_count = len(job.read_table(spec.dataset, "items", ["item"]))
    settings = InstanceSettings(
        limits=spec.limits,
        candidates=spec.candidates,
        for_tuning=spec.for_tuning,
        negatives=spec.negatives,
        latest=spec.latest,
        history_length=spec.history_length,
        seed=spec.seed,
    )
    has_candidates = (spec.dataset.directory / "candidates.parquet").exists()
    candidates = job.read_table(spec.dataset, "candidates") if has_candidates else None
    job.write_table("instances", build_instances(interactions, item_count, settings, candidates))
