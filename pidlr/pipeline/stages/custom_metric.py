"""Compute one entry of `custom_metrics` for one model, data set, task and seed."""

import math
from numbers import Real

lazy import pyarrow.compute as pc

from pidlr.errors import UserError
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, ExternalFile, StageSpec
lazy from pidlr.evaluation.custom import ModelOutput
lazy from pidlr.models.loading import load_file_attribute


class CustomMetricSpec(StageSpec):
    """`function` is defined in `code`. `predictions` may cover only some of `instances`."""

    outputs = ("metric.json",)

    dataset: ArtifactRef
    instances: ArtifactRef
    predictions: ArtifactRef
    ranks: ArtifactRef | None
    code: ExternalFile
    function: str


def run(spec: CustomMetricSpec, job: Job) -> None:
    """Call the function of `spec`, and write its value as the output of `job`."""
    function = load_file_attribute(spec.code.get_verified_path(), spec.function)
    if not callable(function):
        raise UserError(f"custom_metrics: {spec.code.path} has no function {spec.function}")
    instances = job.read_table(spec.instances, "instances")
    predictions = job.read_table(spec.predictions, "predictions")
    indices = pc.index_in(predictions["instance"], instances["instance"].combine_chunks())
    ranks = job.read_table(spec.ranks, "ranks") if spec.ranks else None
    value = function(
        ModelOutput(instances.take(indices), predictions, ranks, *job.read_dataset(spec.dataset))
    )
    if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
        raise UserError(
            f"custom_metrics: {spec.function} in {spec.code.path} must return a finite number or "
            f"None, and returned the {type(value).__name__} {value!s:.60}"
        )
    job.write_json("metric", {"value": None if value is None else float(value)})
