"""The evaluation of a model, as the tables and figures read it."""

from pidlr.config import Task
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, SpecModel
lazy from pidlr.evaluation.table import ModelResult


class SeedEvaluation(SpecModel):
    """The artifacts of one model on one data set and task, for one seed."""

    predictions: ArtifactRef
    metrics: ArtifactRef
    blend: ArtifactRef | None = None
    ranks: ArtifactRef | None = None
    custom_metrics: dict[str, ArtifactRef]


class ModelEvaluation(SpecModel):
    """One row of Table 2."""

    dataset: str
    task: Task
    model: str
    seeds: list[SeedEvaluation]
    catalogue: ArtifactRef | None = None  # the `dataset` artifact, if the seeds have ranks
    user_ids: ArtifactRef | None = None  # the same, if a user may have several instances


def list_custom_metrics(evaluations: list[ModelEvaluation]) -> list[str]:
    """Return the names of the custom metrics of any of `evaluations`."""
    return list({**evaluation.seeds[0].custom_metrics for evaluation in evaluations})


def read_model_result(job: Job, evaluation: ModelEvaluation) -> ModelResult:
    """Have `job` read the tables of `evaluation`, for all of its seeds."""
    seeds = evaluation.seeds
    catalogue = evaluation.catalogue
    user_ids = None
    if evaluation.user_ids:
        user_ids = job.read_table(evaluation.user_ids, "interactions", ["user_id"])["user_id"]
    return ModelResult(
        {"dataset": evaluation.dataset, "task": evaluation.task, "model": evaluation.model},
        [job.read_table(seed.metrics, "metrics").to_pylist()[0] for seed in seeds],
        [job.read_table(seed.predictions, "predictions", ["instance", "hit"]) for seed in seeds],
        [job.read_table(seed.ranks, "ranks") for seed in seeds if seed.ranks],
        [job.read_json(seed.blend, "blend")["weight"] for seed in seeds if seed.blend],
        dict(job.read_json(catalogue, "statistics")["counts"])["items"] if catalogue else 0,
        {
            name: [job.read_json(seed.custom_metrics[name], "metric")["value"] for seed in seeds]
            for name in seeds[0].custom_metrics
        },
        user_ids=user_ids,
    )
