"""Score each instance's candidates with a trained model."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
from pidlr.pipeline.stages._models import load_trained_model
lazy from pidlr.arrays.conversion import to_matrix
lazy from pidlr.evaluation.predictions import predict_from_scores
lazy from pidlr.models.base import Model


class ScoreSpec(StageSpec):
    """`model` is a `fit` or a `hint_model` artifact."""

    outputs = ("predictions.parquet",)

    model: ArtifactRef
    dataset: ArtifactRef
    instances: ArtifactRef


def run(spec: ScoreSpec, job: Job) -> None:
    """Score the instances of `spec`, and write the predictions as the output of `job`."""
    model = load_trained_model(job, spec.model, Model)
    instances = job.read_table(spec.instances, "instances")
    scores = model.predict(
        model.data.known,
        instances["user"].to_numpy(),
        instances["position"].to_numpy(),
        to_matrix(instances["candidates"]),
    )
    job.write_table("predictions", predict_from_scores(instances, scores))
