"""Match each generated answer with a candidate."""

from typing import Annotated

from pydantic import Field
lazy import pyarrow as pa

from pidlr.config import Numerics
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, NotInKey, StageSpec
from pidlr.pipeline.stages.prompts import PromptsSpec
lazy from pidlr.evaluation.predictions import predict_from_answers


class ParseSpec(StageSpec):
    """Keyed by what the shards in `answers` were computed from, and so not by their number."""

    outputs = ("predictions.parquet",)

    answers: Annotated[list[ArtifactRef], NotInKey]
    dataset: ArtifactRef
    instances: ArtifactRef
    prompts: ArtifactRef
    adapter: Annotated[ArtifactRef | None, Field(serialization_alias="model")]
    tokenizer: ArtifactRef
    weights: ArtifactRef
    max_new_tokens: int
    numerics: Numerics


def run(spec: ParseSpec, job: Job) -> None:
    """Parse `spec.answers`, and write the predictions as the output of `job`."""
    predictions = predict_from_answers(
        job.read_table(spec.instances, "instances"),
        job.read_table(spec.dataset, "items"),
        pa.concat_tables(job.read_table(shard, "answers") for shard in spec.answers),
        job.artifacts.get_spec(spec.prompts, PromptsSpec).load_template().answers_with_letter,
    )
    job.write_table("predictions", predictions)
