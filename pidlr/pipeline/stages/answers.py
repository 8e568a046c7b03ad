"""Generate the answers to one shard of the prompts."""

import sys
from typing import Annotated

from pydantic import Field
lazy import pyarrow as pa

from pidlr.llm.hub import read_context_length
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._llm import SoftPromptLlmSpec, generate_texts
from pidlr.pipeline.stages._pretrained import locate_pretrained
from pidlr.pipeline.stages._shards import ShardSpec
lazy from pidlr.arrays.conversion import to_rows
lazy from pidlr.llm.chat import ChatTokenizer
lazy from pidlr.llm.generation import GenerationRequest


class AnswersSpec(SoftPromptLlmSpec, ShardSpec):
    """Every `shards`-th prompt from index `shard`. Without `adapter`, inference is zero-shot."""

    outputs = ("answers.parquet",)

    prompts: ArtifactRef
    adapter: Annotated[ArtifactRef | None, Field(serialization_alias="model")]
    tokenizer: ArtifactRef
    max_new_tokens: int


def run(spec: AnswersSpec, job: Job) -> None:
    """Answer the shard of `spec`, and write the answers as the output of `job`."""
    prompts = job.read_table(spec.prompts, "prompts", ["instance", "prompt_ids", "options"])
    prompts = prompts[spec.shard :: spec.shards]
    if not len(prompts):
        job.write_table("answers", [])
        return
    directory = locate_pretrained(job, spec.tokenizer)
    tokenizer = ChatTokenizer.load(directory)
    context_length = read_context_length(directory) or sys.maxsize
    encoded_options = map(tokenizer.encode_answers, prompts["options"].to_pylist())
    requests = []
    for prompt, options in zip(to_rows(prompts["prompt_ids"]), encoded_options, strict=True):
        # The limit stops an invalid answer, and must never truncate a valid one.
        limit = min(spec.max_new_tokens, context_length - len(prompt))
        requests.append(GenerationRequest(prompt, max(limit, *map(len, options)), options))
    answers = generate_texts(spec, job, tokenizer, requests, spec.adapter)
    job.write_table("answers", pa.table({"instance": prompts["instance"], "answer": answers}))
