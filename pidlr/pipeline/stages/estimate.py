"""`plan.csv`: the tokens of every LLM job and an estimate of its time, from the prompts alone."""

lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from pidlr.config import FinetuningConfig, Numerics
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, SpecModel, StageSpec
from pidlr.pipeline.stages._csv import write_csv
from pidlr.pipeline.stages._pretrained import locate_pretrained
from pidlr.pipeline.stages.profiles import ProfilesSpec, build_prompts
from pidlr.pipeline.stages.title_vectors import TitleVectorsSpec, encode_titles
lazy from pidlr.llm.backbone import choose_dtype, load_backbone_config
lazy from pidlr.llm.chat import ChatTokenizer
lazy from pidlr.llm.cost import ModelDimensions, measure_matmul_rate
lazy from pidlr.runtime.hardware import select_device

COLUMNS = ["dataset", "task", "model", "stage", "job", "instances", "tokens", "longest"]
COLUMNS += ["hours_here", "hours_a100"]
# The fraction of the matmul rate that the engine reaches: see docs/engine.md.
MATMUL_UTILIZATION = 0.45
A100_FLOPS = 312e12  # the data sheet's dense bf16 rate


class LlmWorkload(SpecModel):
    """One fine-tuning or inference job. It is named, not referenced, so that it is not built."""

    scope: Scope
    stage: str
    name: str
    prompts: ArtifactRef  # a `prompts` or `branches` artifact, or the `dataset` of the texts
    num_layers: int | None = None
    finetuning: FinetuningConfig | None = None
    shard: int = 0
    shards: int = 1


class EstimateSpec(StageSpec):
    """`tokenizer` holds the backbone's config. It is None if there are no `workloads`."""

    outputs = ("plan.csv",)

    workloads: list[LlmWorkload]
    tokenizer: ArtifactRef | None
    numerics: Numerics


def count_tokens(prompts: pa.Table) -> tuple[np.ndarray, int]:
    """Return the length of each of `prompts` with its answer, and the number of logits read.

    `prompts` is a table of prompts or of branches.
    """
    lengths = prompts["tokens"].to_numpy()
    if "answer_ids" not in prompts.column_names:
        return lengths, int(pc.list_value_length(prompts["evidence"]).to_numpy().sum())
    answer_lengths = pc.list_value_length(prompts["answer_ids"]).to_numpy()
    return lengths + answer_lengths, int(answer_lengths.sum())


def _estimate_hours(operations: float, matmul_rate: float) -> float:
    return float(f"{operations / (MATMUL_UTILIZATION * matmul_rate) / 3600:.3g}")


def _read_prompts(job: Job, workload: LlmWorkload) -> pa.Table:
    table = job.artifacts[workload.prompts].stage
    columns = ["split", "tokens", "answer_ids" if table == "prompts" else "evidence"]
    return job.read_table(workload.prompts, table, columns)


def _count_inference_tokens(job: Job, workload: LlmWorkload) -> tuple[np.ndarray, int]:
    """As `count_tokens`, for the inference job `workload`. A profile counts at its token limit."""
    spec = job.artifacts[ArtifactRef(workload.name)].spec
    if not isinstance(spec, ProfilesSpec | TitleVectorsSpec):
        return count_tokens(_read_prompts(job, workload)[workload.shard :: workload.shards])
    tokenizer = ChatTokenizer.load(locate_pretrained(job, spec.tokenizer))
    if isinstance(spec, TitleVectorsSpec):
        prefix, titles = encode_titles(spec, job, tokenizer)
        return len(prefix) + np.fromiter(map(len, titles), int), 0
    _, _, prompts = build_prompts(spec, job, tokenizer)
    lengths = np.fromiter(map(len, prompts), int) + spec.max_new_tokens
    return lengths, len(prompts) * spec.max_new_tokens


def _estimate_workload(
    job: Job, workload: LlmWorkload, dimensions: ModelDimensions, matmul_rate: float
) -> dict[str, object]:
    if finetuning := workload.finetuning:
        prompts = _read_prompts(job, workload)
        epochs = finetuning.epochs
        lengths, logit_count = count_tokens(prompts.filter(pc.field("split") == "train"))
        operations = epochs * dimensions.estimate_flops(lengths, logit_count, True)
        validation = count_tokens(prompts.filter(pc.field("split") != "train"))
        validation_count = epochs * finetuning.validations_per_epoch
        operations += validation_count * dimensions.estimate_flops(*validation, False)
    else:
        epochs = 1
        lengths, logit_count = _count_inference_tokens(job, workload)
        operations = dimensions.estimate_flops(lengths, logit_count, False)
    return vars(workload.scope) | {
        "stage": workload.stage,
        "job": workload.name,
        "instances": len(lengths),
        "tokens": epochs * int(lengths.sum()),
        "longest": int(lengths.max(initial=0)),
        "hours_here": _estimate_hours(operations, matmul_rate),
        "hours_a100": _estimate_hours(operations, A100_FLOPS),
    }


def run(spec: EstimateSpec, job: Job) -> None:
    """Write one row for each of `spec.workloads` as the output of `job`."""
    rows = []
    if spec.tokenizer:
        directory = locate_pretrained(job, spec.tokenizer)
        dimensions = {
            num_layers: ModelDimensions.from_config(load_backbone_config(directory, num_layers))
            for num_layers in {workload.num_layers for workload in spec.workloads}
        }
        device = select_device()
        matmul_rate = measure_matmul_rate(device, choose_dtype(spec.numerics.precision, device))
        rows = [
            _estimate_workload(job, entry, dimensions[entry.num_layers], matmul_rate)
            for entry in spec.workloads
        ]
    write_csv(job, rows, COLUMNS)
