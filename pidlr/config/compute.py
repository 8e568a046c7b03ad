"""Local and SLURM resources. No result depends on them."""

import re
from typing import Annotated

from pydantic import AfterValidator, NonNegativeFloat, NonNegativeInt, PositiveInt

from pidlr.config.settings import Settings

# The executor sets these, and finds its jobs by the first three.
RESERVED_SBATCH_OPTIONS = {"job-name", "output", "parsable", "array", "chdir", "export", "wrap"}
# The sbatch options that follow from a setting, with that setting.
DERIVED_SBATCH_OPTIONS = {
    "time": "cluster.max_minutes",
    "mem": "cluster.max_memory_gb",
    "cpus-per-task": "cluster.threads",
    "gpus": "cluster.gpus",
    "gres": "cluster.gres",
}


def _validate_sbatch_option(option: str) -> str:
    if not (match := re.fullmatch(r"--([a-z][a-z-]*)(=.*)?", option)):
        raise ValueError("write one long option in each entry, as --name or --name=value")
    if match[1] in RESERVED_SBATCH_OPTIONS:
        raise ValueError(f"--{match[1]} is reserved for the executor")
    if match[1] in DERIVED_SBATCH_OPTIONS:
        raise ValueError(f"set {DERIVED_SBATCH_OPTIONS[match[1]]} instead of --{match[1]}")
    return option


def _validate_gres(gres: str) -> str:
    if re.search(r"(^|,)gpu(:[^,:]+:|:(?=\d+(,|$)))", gres):
        raise ValueError("leave out the number of GPUs, which cluster.gpus sets")
    return gres


SbatchOptions = list[Annotated[str, AfterValidator(_validate_sbatch_option)]]


class Compute(Settings):
    """How jobs use the hardware. Only `shards` enters a key, that of each shard."""

    threads: PositiveInt | None = None
    """Threads of each training or LLM job. By default half of the cores, or `cluster.threads`."""
    processes: PositiveInt = 1
    """Data-parallel processes that fine-tune one adapter, one for each GPU."""
    shards: PositiveInt = 1
    """Number of jobs among which a model's inference, or the users' top items, are split."""
    micro_batch_tokens: PositiveInt | None = None
    """Tokens in a forward pass. By default 1024 on a CPU and 8192 on a GPU, if memory allows."""
    gradient_checkpointing: bool | None = None
    """Whether fine-tuning recomputes activations. By default, only if memory requires it."""
    checkpoint_seconds: NonNegativeFloat = 60
    """Minimum time in seconds between two checkpoints of a training or inference job."""
    gpu_baselines: bool = False
    """Whether the torch baselines and custom models train on a GPU, as the LLM does."""


class Cluster(Settings):
    """What jobs ask SLURM for. None of it is part of any key."""

    account: str | None = None
    """SLURM account that jobs are charged to."""
    partition: str | None = None
    """SLURM partition of all jobs. By default, the cluster's default partition."""
    qos: str | None = None
    """SLURM quality of service of all jobs."""
    constraint: str | None = None
    """Node features that all jobs require, as sbatch's `--constraint`."""
    sbatch_options: SbatchOptions = []
    """Further sbatch options of all jobs, such as `[--reservation=lab]`."""
    max_minutes: PositiveInt = 1440
    """Maximum time, in minutes, that a job requests. Set it to the partitions' time limit."""
    gpu_account: str | None = None
    """SLURM account of jobs that request a GPU. By default, `account`."""
    gpu_partition: str | None = None
    """SLURM partition of jobs that request a GPU. By default, `partition`."""
    gpu_qos: str | None = None
    """SLURM quality of service of jobs that request a GPU. By default, `qos`."""
    gpu_constraint: str | None = None
    """Node features that jobs with a GPU require. By default, `constraint`."""
    gpu_sbatch_options: SbatchOptions = []
    """sbatch options of jobs that request a GPU, after `sbatch_options`."""
    gpu_max_minutes: PositiveInt | None = None
    """Maximum time, in minutes, that a job with a GPU requests. By default, `max_minutes`."""
    gpu_model: str | None = "a100"
    """GPU type to request with `--gpus`, as SLURM names it. null accepts any."""
    gres: Annotated[str, AfterValidator(_validate_gres)] | None = None
    """`--gres` of jobs that request a GPU. An entry `gpu` or `gpu:TYPE` gets the job's number of
    GPUs appended, and replaces `--gpus` and `gpu_model`."""
    gpus: NonNegativeInt = 1
    """GPUs for each fine-tuning job. Other LLM jobs request one. 0 runs all on CPUs."""
    require_gpu: bool = True
    """Whether a job fails at once if torch cannot compute on its GPUs."""
    threads: PositiveInt = 4
    """Threads that each training or LLM process requests."""
    request_memory: bool = True
    """Whether jobs pass `--mem`. Turn it off where memory follows from the cores or GPUs."""
    max_memory_gb: PositiveInt = 256
    """Maximum memory, in GB, that a job requests."""
