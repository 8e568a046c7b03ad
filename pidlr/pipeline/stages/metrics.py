"""Compute one model's metrics on one data set and task."""

lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
lazy from pidlr.evaluation.metrics import compute_metrics

# Each metric that is the mean of a column of the prompts.
PROMPT_MEANS = {"prompt_tokens": "tokens", "alpha_u_kept": "alpha_u", "alpha_v_kept": "alpha_v"}


class MetricsSpec(StageSpec):
    """The optional inputs describe how `predictions` were made."""

    outputs = ("metrics.parquet",)

    predictions: ArtifactRef
    candidates: int
    model: ArtifactRef | None = None  # a `fit`, `hint_model` or `adapter` artifact
    prompts: ArtifactRef | None = None  # a `prompts` or `branches` artifact
    profiles: ArtifactRef | None = None
    blend: ArtifactRef | None = None


def run(spec: MetricsSpec, job: Job) -> None:
    """Evaluate `spec.predictions`, and write one row of metrics as the output of `job`."""
    row = compute_metrics(job.read_table(spec.predictions, "predictions"), spec.candidates)
    training = job.read_json(spec.model, "training") if spec.model else {}
    row["train_instances"] = training.get("train_instances", 0)
    row["train_tokens"] = training.get("train_tokens")
    prompts = pa.table({})
    if spec.prompts:
        prompts = job.read_table(spec.prompts, job.artifacts[spec.prompts].stage)
    for metric, column in PROMPT_MEANS.items():
        row[metric] = pc.mean(prompts[column]).as_py() if column in prompts.column_names else None
    row["profiles_generated"] = None
    if spec.profiles:
        profiles = job.read_table(spec.profiles, "profiles", ["profile"])["profile"]
        row["profiles_generated"] = pc.mean(profiles.is_valid()).as_py()
    job.write_table("metrics", pa.Table.from_pylist([row]))
