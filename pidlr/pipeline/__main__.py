"""Run one job of the frozen plan: `python -m pidlr.pipeline <stage>/<key>`."""

import argparse
import atexit
import gc
import logging
import os
import sys
import threading
import time
from importlib import import_module

from safetensors import SafetensorError
lazy import torch

from pidlr.errors import UserError
from pidlr.pipeline.artifact import get_record_path
from pidlr.pipeline.hub_token import TOKEN_FILE_VARIABLE
from pidlr.pipeline.job import Job
from pidlr.pipeline.plan import Plan
from pidlr.pipeline.records import Record, Records, verify_outputs
from pidlr.pipeline.resources import count_gpus
from pidlr.pipeline.spec import ArtifactRef
from pidlr.runtime.machine import describe_machine, get_peak_megabytes
from pidlr.runtime.progress import logger, silence_libraries

# Allocations between collections of reference cycles. At Python's default, collecting takes a sixth
# of the time of importing torch. A GPU job keeps the default, so that it frees GPU memory promptly.
GC_THRESHOLD = 200_000


def run_job(plan: Plan, ref: ArtifactRef, is_main_process: bool = True) -> None:
    """Build the artifact `ref` of `plan`. Only a process with `is_main_process` writes a record."""
    start_time = time.monotonic()
    artifact = plan.artifacts[ref]
    get_record_path(ref).unlink(missing_ok=True)
    for dependency in artifact.dependencies:
        verify_outputs(dependency)
    stage = import_module(type(artifact.spec).__module__)
    stage.run(artifact.spec, Job(artifact, plan.artifacts, plan.compute))
    if not is_main_process:
        return
    if not ref.is_named_result:
        for path in [*ref.directory.glob("checkpoint-*"), *ref.directory.glob(".*.partial")]:
            path.unlink()
    cost = Record(
        seconds=round(time.monotonic() - start_time, 2),
        megabytes=get_peak_megabytes(),
        machine=describe_machine(),
    )
    Records(plan.artifacts).write(ref, cost)


def require_gpus(count: int) -> None:
    """Raise `UserError` unless torch sees `count` GPUs, and runs a kernel on this process's own.

    The count alone comes from NVML, which also lists GPUs that this build of torch cannot use.
    """
    if not count:
        return
    try:
        torch.ones(1, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}").add(1).item()
        visible_count = torch.cuda.device_count()
        cause = f"it sees {visible_count}" if visible_count < count else ""
    except (AssertionError, RuntimeError) as error:  # a build without CUDA raises the first
        cause = str(error).strip().partition("\n")[0].rstrip(".")
    if cause:
        raise UserError(
            f"This job was given {count} GPU, which torch {torch.__version__} cannot use: {cause}. "
            "Install a CUDA build of torch that suits the node's GPU and driver, or set "
            "cluster.gpus to 0 to run on CPUs."
        )


def _configure_logging(title: str, is_main_process: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(f"[{title}] %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if is_main_process else logging.ERROR)
    logger.propagate = False


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m pidlr.pipeline", description=__doc__)
    parser.add_argument("artifact", type=ArtifactRef, help="stage/key, or the name of a result")
    parser.add_argument(
        "--gpu",
        choices=["hidden", "visible", "requested"],
        default="hidden",
        help="`requested` also fails if the GPUs that a cluster allocated cannot be used",
    )
    parser.add_argument("--online", action="store_true", help="allow Hub access in a cluster run")
    return parser.parse_args()


def _skip_teardown(succeeded: threading.Event) -> None:
    """End the process if the job `succeeded`. Freeing torch's modules takes up to a second."""
    if succeeded.is_set():
        sys.stdout.flush()
        os._exit(0)


def main() -> None:
    """Set up the environment that the rule asks for, and run the job."""
    succeeded = threading.Event()
    atexit.register(
        _skip_teardown, succeeded
    )  # first, so that it runs after the libraries' handlers
    arguments = _parse_arguments()
    silence_libraries()
    if arguments.gpu == "hidden":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        gc.set_threshold(GC_THRESHOLD)
    plan = Plan.load_frozen()
    if plan.cluster and not arguments.online:
        os.environ["HF_HUB_OFFLINE"] = "1"
        os.environ.pop(TOKEN_FILE_VARIABLE, None)
    artifact = plan.artifacts[arguments.artifact]
    is_main_process = "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"
    _configure_logging(artifact.title, is_main_process)
    try:
        if arguments.gpu == "requested" and plan.cluster and plan.cluster.require_gpu:
            require_gpus(count_gpus(plan, artifact))
        run_job(plan, artifact.ref, is_main_process)
    except (UserError, OSError, SafetensorError) as error:
        logger.error("Error: %s", error)
        sys.exit(1)
    succeeded.set()


if __name__ == "__main__":
    main()
