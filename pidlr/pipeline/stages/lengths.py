"""Find the rows of an experiment in which many prompts exceed the backbone's context length."""

import json
from typing import Annotated

from pidlr.config.key_settings import JsonObject
from pidlr.llm.hub import read_context_length
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, NotInKey, SpecModel, StageSpec
from pidlr.pipeline.stages._pretrained import locate_pretrained
from pidlr.pipeline.stages.prompts import PromptsSpec

# With a larger fraction of its prompts cut, a row would not measure the setting that it names.
MAX_CUT_FRACTION = 0.05


class UncappedPrompts(SpecModel):
    """Prompts without a token cap, which one row of the experiment reads for one seed."""

    row_index: int
    seed_index: int
    for_finetuning: bool
    prompts: ArtifactRef


class LengthsSpec(StageSpec):
    """`prompts` enters the key through `dump_inputs`."""

    outputs = ("lengths.json",)

    prompts: Annotated[list[UncappedPrompts], NotInKey]
    max_new_tokens: int

    def dump_inputs(self) -> JsonObject:
        """Return each entry of `prompts` under a label that is unique to it."""
        return {
            f"{entry.row_index} {entry.seed_index} predictions {entry.for_finetuning:d}": (
                entry.prompts.name
            )
            for entry in self.prompts
        }


def read_length_errors(lengths: ArtifactRef) -> dict[int, str]:
    """Return why each row that the artifact `lengths` rejects cannot run, by row index."""
    errors = json.loads((lengths.directory / "lengths.json").read_bytes())
    return {int(row_index): message for row_index, message in errors.items()}


def run(spec: LengthsSpec, job: Job) -> None:
    """Measure `spec.prompts`, and write an error for each rejected row as the output of `job`."""
    errors = {}
    for entry in spec.prompts:
        tokenizer = job.artifacts.get_spec(entry.prompts, PromptsSpec).tokenizer
        context_length = read_context_length(locate_pretrained(job, tokenizer))
        if not context_length:
            continue
        columns = ["tokens", "hints_dropped", "history_dropped"]
        prompts = job.read_table(entry.prompts, "prompts", columns)
        tokens, hints_dropped, history_dropped = (prompts[name].to_numpy() for name in columns)
        is_cut = (hints_dropped + history_dropped > 0) | (
            tokens + spec.max_new_tokens > context_length
        )
        if is_cut.sum() > MAX_CUT_FRACTION * len(prompts):
            errors[str(entry.row_index)] = (
                f"{is_cut.sum()} of {len(prompts)} prompts with their answers exceed the "
                f"backbone's {context_length} tokens"
            )
    job.write_json("lengths", errors)
