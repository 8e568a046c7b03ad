"""Generate CoLaKG's item and user profiles with the backbone."""

from typing import Annotated

from pydantic import Field
lazy import numpy as np
lazy import pyarrow as pa

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._edge_limit import EdgeLimitedSpec, check_edge_limit
from pidlr.pipeline.stages._llm import LlmSpec, generate_texts
from pidlr.pipeline.stages._pretrained import locate_pretrained
lazy from pidlr.llm.chat import ChatTokenizer
lazy from pidlr.llm.generation import GenerationRequest
lazy from pidlr.prompts.profiles import QUESTIONS, build_profile_facts
lazy from pidlr.runtime.progress import logger


class ProfilesSpec(LlmSpec, EdgeLimitedSpec):
    """`seed` selects which profiles are generated. The others keep only their facts."""

    outputs = ("profiles.parquet",)

    tokenizer: ArtifactRef
    max_generated: Annotated[int | None, Field(serialization_alias="generated")]
    max_facts: Annotated[int, Field(serialization_alias="facts")]
    max_new_tokens: int
    history_length: int
    seed: int


def build_prompts(
    spec: ProfilesSpec, job: Job, tokenizer: ChatTokenizer
) -> tuple[pa.Table, np.ndarray, list[np.ndarray]]:
    """Return all subjects of `spec`, the indices of those to generate, and their prompts.

    `job` reads the data set, and `tokenizer` encodes the prompts.
    """
    check_edge_limit(spec, job)
    subjects = build_profile_facts(
        *job.read_dataset(spec.dataset), spec.max_facts, spec.history_length
    )
    order = np.random.default_rng(spec.seed).permutation(len(subjects))
    selected = np.sort(order[: spec.max_generated])
    rows = subjects.take(selected).to_pylist()
    prompts = tokenizer.encode_prompts([QUESTIONS[row["kind"]] + row["facts"] for row in rows])
    return subjects, selected, prompts


def run(spec: ProfilesSpec, job: Job) -> None:
    """Generate the profiles of `spec`, and write them as the output of `job`."""
    tokenizer = ChatTokenizer.load(locate_pretrained(job, spec.tokenizer))
    subjects, selected, prompts = build_prompts(spec, job, tokenizer)
    if len(selected) < len(subjects):
        message = "profiles.generated: generating %d of %d; the rest are embedded from their facts"
        logger.info(message, len(selected), len(subjects))
    requests = [GenerationRequest(prompt, spec.max_new_tokens) for prompt in prompts]
    texts = generate_texts(spec, job, tokenizer, requests)
    profiles = np.full(len(subjects), None)
    profiles[selected] = [text.strip() or None for text in texts]
    job.write_table("profiles", subjects.append_column("profile", pa.array(profiles, pa.string())))
