"""Joining the LLM's scores with the evidence model's, for `blend` and `rerank`."""

from typing import Annotated

from pydantic import Field
lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from pidlr.config import Numerics
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, NotInKey, StageSpec
lazy from pidlr.arrays.conversion import to_matrix


class LlmScoresSpec(StageSpec):
    """Keyed by what the shards in `verdicts` were computed from, and so not by their number."""

    verdicts: Annotated[list[ArtifactRef], NotInKey]
    branches: Annotated[ArtifactRef, Field(serialization_alias="prompts")]
    adapter: Annotated[ArtifactRef, Field(serialization_alias="model")]
    tokenizer: ArtifactRef
    weights: ArtifactRef
    numerics: Numerics


def read_evidence_scores(spec: LlmScoresSpec, job: Job) -> np.ndarray:
    """Have `job` read the evidence model's scores [instances, branches] from `spec.branches`."""
    return to_matrix(job.read_table(spec.branches, "branches", ["evidence"])["evidence"])


def read_llm_scores(spec: LlmScoresSpec, job: Job) -> np.ndarray:
    """Have `job` read the LLM's scores [instances, branches], in the order of `spec.branches`."""
    branches = job.read_table(spec.branches, "branches", ["instance"])
    verdicts = pa.concat_tables(job.read_table(shard, "verdicts") for shard in spec.verdicts)
    rows = pc.index_in(branches["instance"], verdicts["instance"].combine_chunks())
    return to_matrix(verdicts["scores"].take(rows))
