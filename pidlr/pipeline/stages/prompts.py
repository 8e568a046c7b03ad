"""Render and tokenize each instance's prompt (Eq. 8-11)."""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated

from pydantic import Field
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from pidlr.config.key_settings import OmitFromKeyIf
from pidlr.errors import UserError
from pidlr.llm.hub import read_context_length
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, ExternalFile, StageSpec
from pidlr.pipeline.stages._pretrained import locate_pretrained
lazy from pidlr.llm.chat import ChatTokenizer
lazy from pidlr.prompts.render import HINT_COLUMNS, PromptHints, limit_total_tokens, render_prompts
lazy from pidlr.prompts.template import Template
lazy from pidlr.runtime.progress import logger


class PromptsSpec(StageSpec):
    """A prompt shows titles, with `hints`, `paths`, `phrases` or slots for embeddings, or alone."""

    outputs = ("prompts.parquet",)

    dataset: ArtifactRef
    instances: ArtifactRef
    hints: ArtifactRef | None
    paths: ArtifactRef | None
    phrases: ArtifactRef | None = None
    tokenizer: ArtifactRef
    template: ExternalFile
    max_tokens: int | None
    has_slots: Annotated[bool, Field(serialization_alias="slots")]
    # Only the first training instances are rendered, as many as fill this number of tokens.
    train_tokens: Annotated[int | None, OmitFromKeyIf(None)] = None
    # The candidates' letters are drawn from this many, since the task's lists are longer.
    letter_count: Annotated[int | None, OmitFromKeyIf(None)] = None

    def load_template(self) -> Template:
        """Load the template that the prompts are rendered with."""
        return Template(self.template.get_verified_path())


def run(spec: PromptsSpec, job: Job) -> None:
    """Render the prompts of `spec`, and write them as the output of `job`."""
    instances = job.read_table(spec.instances, "instances")
    template = spec.load_template()
    prompt_hints = None
    if spec.hints:
        hints = job.read_table(spec.hints, "hints", HINT_COLUMNS)
        prompt_hints = PromptHints.from_hints(hints, job.read_table(spec.dataset, "triples"))
    elif spec.paths:
        prompt_hints = PromptHints.from_paths(
            job.read_table(spec.paths, "paths"), instances, template, spec.letter_count
        )
    elif spec.phrases:
        prompt_hints = PromptHints.from_phrases(job.read_table(spec.phrases, "phrases"))
    items = job.read_table(spec.dataset, "items")
    directory = locate_pretrained(job, spec.tokenizer)
    tokenizer = ChatTokenizer.load(directory)
    context_length = read_context_length(directory)

    def render_instances(rows: pa.Table) -> Iterator[pa.Table]:
        return render_prompts(
            rows,
            items,
            prompt_hints,
            template,
            tokenizer,
            spec.max_tokens,
            spec.has_slots,
            context_length,
            spec.letter_count,
        )

    is_train = pc.field("split") == "train"
    train_prompts = render_instances(instances.filter(is_train))
    if spec.train_tokens:
        train_prompts = limit_total_tokens(train_prompts, spec.train_tokens)
    prompts = chain(train_prompts, render_instances(instances.filter(~is_train)))
    job.write_table("prompts", prompts)
    if spec.phrases:
        _require_printed_phrases(spec, job, job.read_table(spec.phrases, "phrases"))
    _log_truncation(spec, job)


def _require_printed_phrases(spec: PromptsSpec, job: Job, phrases: pa.Table) -> None:
    """Raise `UserError` if the prompts that `job` wrote keep `phrases` and print none of them."""
    prompts = job.read_table(job.artifact.ref, "prompts", ["instance", "prompt", "hints_kept"])
    prompts = prompts.filter(pc.field("hints_kept") > 0)
    texts = dict(zip(prompts["instance"].to_pylist(), prompts["prompt"].to_pylist(), strict=True))
    is_printed = (
        phrase.as_py().split(": ", 1)[-1] in texts.get(instance.as_py(), "")
        for instance, phrase in zip(phrases["instance"], phrases["text"], strict=True)
    )
    if texts and not any(is_printed):
        raise UserError(
            f"The template {spec.template.path.name} prints none of the method's phrases. Give the "
            "method another `template` in llm_methods, such as head_centric."
        )


def _log_truncation(spec: PromptsSpec, job: Job) -> None:
    columns = ["hints_kept", "hints_dropped", "history_dropped"]
    counts = job.read_table(job.artifact.ref, "prompts", columns)
    kept, dropped, history_dropped = (pc.sum(column).as_py() for column in counts.columns)
    if dropped or history_dropped:
        logger.info(
            "%s left out %d of %d %s, and %d items of history",
            "llm.max_prompt_tokens" if spec.max_tokens else "The context length of llm.backbone",
            dropped,
            kept + dropped,
            "paths" if spec.paths else "hints",
            history_dropped,
        )
