"""Fetch pretrained weights."""

from pathlib import Path
from typing import Annotated

from pidlr.llm.architectures import validate_backbone
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, NotInKey
from pidlr.pipeline.stages._pretrained import PretrainedSpec, locate_pretrained, write_location


class WeightsSpec(PretrainedSpec):
    """The safetensors files of the backbone or of a sentence encoder."""

    part = "weights"

    # Of a Hub model. A branch may move between the two jobs, so this one uses that job's commit.
    tokenizer: Annotated[ArtifactRef | None, NotInKey] = None


def run(spec: WeightsSpec, job: Job) -> None:
    """Fetch the weights of `spec`, and have `job` record their location."""
    if spec.config_key == "llm.backbone":  # before the download, and before any job queues
        # Only a Hub model has a `tokenizer` input, which includes its config.
        directory = locate_pretrained(job, spec.tokenizer) if spec.tokenizer else spec.name_or_path
        validate_backbone(Path(directory))
    commit = job.read_json(spec.tokenizer, "location")["commit"] if spec.tokenizer else None
    write_location(spec, job, commit)
