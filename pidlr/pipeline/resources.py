"""Estimates of a job's threads, GPUs, memory and runtime. Each rule supplies the coefficients.

The estimates are generous, and follow the size of the job's inputs. A retry raises them.
"""

import json
import math
import os
from functools import cache
from pathlib import Path

from pidlr.models.registry import CPU_MODEL_SOURCES
from pidlr.pipeline.artifact import Artifact
from pidlr.pipeline.plan import Plan
from pidlr.pipeline.stages.adapter import AdapterSpec
from pidlr.pipeline.stages.answers import AnswersSpec
from pidlr.pipeline.stages.fit import FitSpec
from pidlr.pipeline.stages.retrain import RetrainSpec
from pidlr.pipeline.stages.verdicts import VerdictsSpec
from pidlr.runtime.memory import get_free_host_bytes
lazy from pidlr.runtime.parquet import read_parquet

MB = 2**20
MEMORY_PER_INPUT_MB = 30  # Parquet is compressed about tenfold, and a job holds a few copies
MAX_MEMORY_MULTIPLIER = 4
# Memory for each stored byte of weights. A CPU may hold in fp32 what is stored in bf16.
WEIGHT_MEMORY_ON_GPU = 1.2
WEIGHT_MEMORY_ON_CPU = 2.5
# Pessimistic rates, in FLOP/s.
GPU_FLOPS = 50e12
THREAD_FLOPS = 20e9
TOKENS_PER_INPUT_MB = 1e6


def count_usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0))


@cache
def get_free_memory_mb() -> int:
    """Return the memory that was available at the first call."""
    return get_free_host_bytes() // MB


def count_processes(plan: Plan, artifact: Artifact) -> int:
    """Return the number of data-parallel processes with which `plan` builds `artifact`."""
    return plan.compute.processes if isinstance(artifact.spec, AdapterSpec) else 1


def count_threads(plan: Plan, artifact: Artifact) -> int:
    """Return the threads that `plan` gives to all processes of the multithreaded job `artifact`."""
    # Two jobs with half of the cores each have more throughput than one job with all of them.
    default = plan.cluster.threads if plan.cluster else max(count_usable_cores() // 2, 1)
    return (plan.compute.threads or default) * count_processes(plan, artifact)


def trains_on_gpu(plan: Plan, artifact: Artifact) -> bool:
    """Return whether `plan` gives a GPU to the job `artifact` of the rule `fit`."""
    assert isinstance(artifact.spec, FitSpec | RetrainSpec)
    return plan.compute.gpu_baselines and artifact.spec.source not in CPU_MODEL_SOURCES


def count_gpus(plan: Plan, artifact: Artifact) -> int:
    """Return the GPUs that the job `artifact` of a GPU rule requests from the cluster of `plan`."""
    return count_processes(plan, artifact) if plan.cluster and plan.cluster.gpus else 0


def _measure_input_mb(plan: Plan, artifact: Artifact) -> float:
    paths = [file.path for file in artifact.spec.get_external_files().values()]
    paths += [*map(Path, plan.artifacts[ref].output_paths) for ref in artifact.dependencies]
    return sum(path.stat().st_size for path in paths if path.is_file()) / MB


def _measure_weight_bytes(plan: Plan, artifact: Artifact) -> int:
    """Return the size of the pretrained weights that `artifact` reads, once they are fetched."""
    weights = [ref for ref in artifact.dependencies if plan.artifacts[ref].stage == "weights"]
    paths = [ref.directory / "location.json" for ref in weights]
    return sum(json.loads(path.read_bytes())["bytes"] for path in paths if path.exists())


def _count_token_passes(plan: Plan, artifact: Artifact) -> float:
    """Return the forward passes of single tokens that the LLM job `artifact` is equivalent to."""
    spec = artifact.spec
    if isinstance(spec, AdapterSpec | AnswersSpec | VerdictsSpec):
        path = Path(plan.artifacts[spec.prompts].output_paths[0])
        if path.exists():
            prompts = read_parquet(path, "Delete its directory.", columns=["tokens"])
            token_count = int(prompts["tokens"].to_numpy().sum())
            if isinstance(spec, AdapterSpec):
                return 2 * spec.finetuning.epochs * token_count
            return token_count / spec.shards
    return TOKENS_PER_INPUT_MB * _measure_input_mb(plan, artifact)


def estimate_memory_mb(plan: Plan, artifact: Artifact, attempt: int, base_mb: float) -> int:
    """Estimate the memory of `attempt` at `artifact` of `plan`, from `base_mb` for each process."""
    process_mb = base_mb + MEMORY_PER_INPUT_MB * _measure_input_mb(plan, artifact)
    multiplier = count_processes(plan, artifact) * min(attempt, MAX_MEMORY_MULTIPLIER)
    limit_mb = plan.cluster.max_memory_gb * 1024 if plan.cluster else get_free_memory_mb()
    return min(math.ceil(process_mb * multiplier), limit_mb)


def estimate_pretrained_memory_mb(
    plan: Plan, artifact: Artifact, attempt: int, base_mb: float, is_gpu_rule: bool
) -> int:
    """Like `estimate_memory_mb`, plus pretrained weights, which `is_gpu_rule` may put on a GPU."""
    on_gpu = is_gpu_rule and count_gpus(plan, artifact)
    weight_mb = _measure_weight_bytes(plan, artifact) / MB
    weight_mb *= WEIGHT_MEMORY_ON_GPU if on_gpu else WEIGHT_MEMORY_ON_CPU
    return estimate_memory_mb(plan, artifact, attempt, base_mb + weight_mb)


def estimate_minutes(
    plan: Plan,
    artifact: Artifact,
    attempt: int,
    base_minutes: float,
    minutes_per_mb: float,
    is_gpu_rule: bool = False,
) -> int:
    """Estimate the runtime of `attempt` at `artifact` of `plan`.

    It is `base_minutes`, plus `minutes_per_mb` for each megabyte of input. `is_gpu_rule` selects
    the time limit of GPU jobs.
    """
    minutes = base_minutes + minutes_per_mb * _measure_input_mb(plan, artifact)
    if not plan.cluster:
        return math.ceil(minutes)
    gpu_limit = plan.cluster.gpu_max_minutes if is_gpu_rule and plan.cluster.gpus else None
    return min(math.ceil(minutes * attempt), gpu_limit or plan.cluster.max_minutes)


def estimate_llm_minutes(plan: Plan, artifact: Artifact, attempt: int, base_minutes: float) -> int:
    """Like `estimate_minutes`, plus one operation per token pass and byte of the weights."""
    if plan.cluster:
        flops = GPU_FLOPS * count_gpus(plan, artifact)
        flops = flops or THREAD_FLOPS * count_threads(plan, artifact)
        operations = _measure_weight_bytes(plan, artifact) * _count_token_passes(plan, artifact)
        base_minutes += operations / flops / 60
    return estimate_minutes(plan, artifact, attempt, base_minutes, 1, is_gpu_rule=True)
