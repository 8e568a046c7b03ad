"""Select the hints of each instance's user and candidates (Eq. 4-5)."""

from typing import Annotated

from pidlr.config.key_settings import OmitFromKeyIf
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, SpecModel, StageSpec
from pidlr.pipeline.stages._models import load_trained_model
lazy from pidlr.hints.model import HintModel
lazy from pidlr.hints.selection import select_hints, select_scored_hints
lazy from pidlr.models.base import Model


class HintRatios(SpecModel):
    """The fractions of the user's and of each candidate's attributes that become hints."""

    alpha_u: float
    alpha_v: float


class HintsSpec(StageSpec):
    """`model` is a `hint_model` artifact with its `collaborators`, or a `fit` with `ratios`."""

    outputs = ("hints.parquet",)

    model: ArtifactRef
    dataset: ArtifactRef
    instances: ArtifactRef
    collaborators: ArtifactRef | None = None
    ratios: Annotated[HintRatios | None, OmitFromKeyIf(None)] = None


def run(spec: HintsSpec, job: Job) -> None:
    """Select the hints for `spec.instances`, and write them as the output of `job`."""
    instances = job.read_table(spec.instances, "instances")
    if spec.collaborators:
        model = load_trained_model(job, spec.model, HintModel)
        collaborators = job.read_table(spec.collaborators, "collaborators")
        hints = select_hints(model, model.data.known, instances, collaborators)
    else:
        assert spec.ratios
        selector = load_trained_model(job, spec.model, Model)
        hints = select_scored_hints(
            selector, selector.data.known, instances, spec.ratios.alpha_u, spec.ratios.alpha_v
        )
    job.write_table("hints", hints)
