"""Decompose the evidence model's score of each candidate into named terms."""

lazy import torch

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
from pidlr.pipeline.stages._models import load_trained_model
lazy from pidlr.evidence.model import Evidence
lazy from pidlr.evidence.reasons import explain_scores


class ReasonsSpec(StageSpec):
    """`model` is a `fit` artifact of the evidence model."""

    outputs = ("reasons.parquet",)

    model: ArtifactRef
    dataset: ArtifactRef
    instances: ArtifactRef


def run(spec: ReasonsSpec, job: Job) -> None:
    """Explain the scores for `spec.instances`, and write the terms as the output of `job`."""
    model = load_trained_model(job, spec.model, Evidence).eval()
    instances = job.read_table(spec.instances, "instances")
    parts = (
        explain_scores(model.extract_features(batch), batch.candidates.numpy(), ids)
        for ids, batch in model.iter_instance_batches(model.data.known, instances)
    )
    with torch.no_grad():
        job.write_table("reasons", parts)
