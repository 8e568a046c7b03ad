"""Find each instance's collaborators (Eq. 3)."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
from pidlr.pipeline.stages._models import load_trained_model
lazy from pidlr.hints.model import HintModel
lazy from pidlr.hints.selection import find_collaborators


class CollaboratorsSpec(StageSpec):
    """`model` is a `hint_model` artifact."""

    outputs = ("collaborators.parquet",)

    model: ArtifactRef
    dataset: ArtifactRef
    instances: ArtifactRef


def run(spec: CollaboratorsSpec, job: Job) -> None:
    """Find the collaborators for `spec.instances`, and write them as the output of `job`."""
    model = load_trained_model(job, spec.model, HintModel)
    instances = job.read_table(spec.instances, "instances")
    job.write_table("collaborators", find_collaborators(model, model.data.known, instances))
