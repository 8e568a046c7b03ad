"""Fetch a pretrained tokenizer with its chat template."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.stages._pretrained import PretrainedSpec, write_location


class TokenizerSpec(PretrainedSpec):
    """Separate from the weights, so that prompts are reused when only the weights change."""

    part = "tokenizer"


def run(spec: TokenizerSpec, job: Job) -> None:
    """Fetch the tokenizer of `spec`, and have `job` record its location."""
    write_location(spec, job)
