"""Render PIDLR+'s prompts: the user once, and one branch for each candidate."""

from typing import Annotated

from pydantic import Field

from pidlr.config.key_settings import OmitFromKeyIf
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, ExternalFile, StageSpec
from pidlr.pipeline.stages._pretrained import locate_pretrained
lazy from pidlr.evidence.formatting import format_attribute_tuples
lazy from pidlr.llm.chat import ChatTokenizer
lazy from pidlr.prompts.branches import (
    BranchRenderer,
    select_top_candidates,
    select_training_candidates,
    sum_reason_scores,
)
lazy from pidlr.prompts.template import BranchTemplate


class BranchesSpec(StageSpec):
    """Which candidates get a branch, and how many reasons each branch states."""

    outputs = ("branches.parquet",)

    dataset: ArtifactRef
    instances: ArtifactRef
    reasons: ArtifactRef
    tokenizer: ArtifactRef
    template: ExternalFile
    max_reasons: Annotated[int, Field(serialization_alias="hints")]
    candidates: Annotated[int | None, OmitFromKeyIf(None)]  # None keeps all
    # For fine-tuning: the target, this many top-scored negatives, and random ones. None keeps the
    # top-scored candidates, whether or not the target is among them.
    hard_negatives: Annotated[int | None, OmitFromKeyIf(None)]


def run(spec: BranchesSpec, job: Job) -> None:
    """Render the branches of `spec`, and write them as the output of `job`."""
    instances = job.read_table(spec.instances, "instances")
    reasons = job.read_table(spec.reasons, "reasons")
    scores = sum_reason_scores(reasons, instances)
    count = spec.candidates or scores.shape[1]
    if spec.hard_negatives is None:
        selected = select_top_candidates(scores, count)
    else:
        targets = instances["target_position"].to_numpy()
        selected = select_training_candidates(scores, targets, count, spec.hard_negatives)
    renderer = BranchRenderer(
        job.read_table(spec.dataset, "items")["label"].to_numpy(),
        format_attribute_tuples(job.read_table(spec.dataset, "triples")),
        BranchTemplate(spec.template.get_verified_path()),
        ChatTokenizer.load(locate_pretrained(job, spec.tokenizer)),
        spec.max_reasons,
    )
    job.write_table("branches", renderer.render(instances, reasons, selected))
