"""Score one shard of the branches with the fine-tuned LLM."""

from typing import Annotated

from pydantic import Field
lazy import pyarrow as pa

from pidlr.config.key_settings import OmitFromKeyIf
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._llm import LlmSpec, build_engine, load_job_backbone
from pidlr.pipeline.stages._pretrained import locate_pretrained
from pidlr.pipeline.stages._resumable import map_resumable
from pidlr.pipeline.stages._shards import ShardSpec
lazy from pidlr.llm.chat import ChatTokenizer
lazy from pidlr.llm.ranking import BranchedPrompt, YesNoScorer

MICRO_BATCHES_PER_CHUNK = 32


class VerdictsSpec(LlmSpec, ShardSpec):
    """Every `shards`-th instance, from index `shard`, of the `branches` artifact `prompts`.

    If `blend` gives the LLM's score a weight of 0, no instance is scored.
    """

    outputs = ("verdicts.parquet",)

    prompts: ArtifactRef
    adapter: Annotated[ArtifactRef, Field(serialization_alias="model")]
    tokenizer: ArtifactRef
    blend: Annotated[ArtifactRef | None, OmitFromKeyIf(None)] = None


def run(spec: VerdictsSpec, job: Job) -> None:
    """Score the shard of `spec`, and write the scores as the output of `job`."""
    branches = job.read_table(spec.prompts, "branches")[spec.shard :: spec.shards]
    if not len(branches) or (spec.blend and not job.read_json(spec.blend, "blend")["weight"]):
        job.write_table("verdicts", [])
        return
    prompts = BranchedPrompt.list_from_table(branches)
    lengths = list(map(len, prompts))
    backbone = load_job_backbone(spec, job, max(lengths))
    engine = build_engine(spec, backbone)
    engine.load_adapter(spec.adapter.directory)
    scorer = YesNoScorer(ChatTokenizer.load(locate_pretrained(job, spec.tokenizer)))

    def score_chunk(chunk: slice) -> list[list[float]]:
        return scorer.compute_scores(engine, prompts[chunk], backbone.micro_batch_tokens).tolist()

    chunk_tokens = MICRO_BATCHES_PER_CHUNK * backbone.micro_batch_tokens
    scores = map_resumable(job, score_chunk, lengths, chunk_tokens)
    job.write_table("verdicts", pa.table({"instance": branches["instance"], "scores": scores}))
