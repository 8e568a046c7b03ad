"""Compare the LLM engine with stock Transformers and PEFT, and on a GPU with Liger.

Run it from the checkout, on an idle machine. The method is in docs/engine.md. The last line of
output is JSON: each ratio is against a peer's best batch size, and above 1 favours the engine.
"""

import argparse
import json
import logging
import multiprocessing
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

os.environ |= {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}

import llm_peers as peers
import torch
from llm_workloads import BRANCH_COUNT, build_llama_workload, build_real_workloads

from pidlr.config import Numerics
from pidlr.llm.backbone import choose_dtype
from pidlr.llm.cost import GIB
from pidlr.llm.int8 import has_int8_kernel
from pidlr.runtime.hardware import select_device

logging.getLogger("bitsandbytes").setLevel(logging.ERROR)

# Imported once by the fork server, so that each measurement's new process starts at once.
PRELOADED_MODULES = ["__main__", "transformers.trainer", "transformers.models.llama.modeling_llama"]
TRAINING_TOKENS = {"cpu": 1100, "cuda": 16_000}


@dataclass
class Measurement:
    """The `seconds`, `outputs` and peak memory of one run, which `label` describes."""

    label: str
    seconds: float
    outputs: list | None
    peak_gib: float


def measure_call(label: str, function: Callable) -> Measurement | None:
    """Measure the `time_*` `function` as `label`. Return None if the GPU runs out of memory."""
    try:
        seconds, outputs = function()
    except torch.OutOfMemoryError:
        return None
    if torch.cuda.is_available():
        return Measurement(label, seconds, outputs, torch.cuda.max_memory_allocated() / GIB)
    # Linux's high-water mark. getrusage would include that of the parent process.
    peak_kib = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return Measurement(label, seconds, outputs, int(peak_kib) * 1024 / GIB)


def measure_in_subprocess(label: str, function: Callable) -> Measurement | None:
    """Call `measure_call` on `label` and `function` in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(measure_call, label, function).result()


def measure_best_batch(name: str, function: Callable, max_batch_size: int) -> Measurement | None:
    """Return the fastest run of the peer `name`, whose `function` takes a batch size.

    The batch size doubles from 1 up to `max_batch_size`, until memory runs out.
    """
    batch_sizes = [2**power for power in range((max_batch_size - 1).bit_length())]
    runs = []
    for size in [*batch_sizes, max_batch_size]:
        if not (run := measure_in_subprocess(f"{name}, batch {size}", partial(function, size))):
            break
        runs.append(run)
    return min(runs, key=lambda run: run.seconds, default=None)


def iter_peer_runs(
    operation: str, workload: peers.Workload, training_peers: list[str]
) -> Iterator[tuple[str, Measurement | None]]:
    """Yield each peer's name and best run of `operation` on `workload`."""
    if operation == "train":
        for peer in training_peers:
            function = partial(peers.time_peer_training, workload, peer=peer)
            yield (
                peer,
                measure_best_batch(peer, function, len(workload.examples))
                or (
                    measure_best_batch(
                        f"{peer}, checkpointed", partial(function, checkpointing=True), 1
                    )
                ),
            )
    elif operation == "generate":
        function = partial(peers.time_stock_generation, workload)
        yield "stock", measure_best_batch("stock", function, len(workload.requests))
    else:
        for peer, cache_prompt in (("stock", False), ("cached_stock", True)):
            function = partial(peers.time_stock_scoring, workload, cache_prompt=cache_prompt)
            yield peer, measure_best_batch(peer, function, BRANCH_COUNT)


def print_run(operation: str, run: Measurement, token_count: int, expected: list | None) -> None:
    """Print the `run` of `operation` on `token_count` tokens, and compare it with `expected`."""
    line = f"  {operation:9}{run.label:24}{token_count / run.seconds:8.0f} tokens/s"
    line += f"{run.peak_gib:6.1f} GiB"
    if run.outputs and expected:
        match_count = sum(a == b for a, b in zip(run.outputs, expected, strict=True))
        line += f"  {match_count} of {len(expected)} outputs equal the engine's"
    print(line, flush=True)


def iter_ratios(workload: peers.Workload, training_peers: list[str]) -> Iterator[tuple[str, float]]:
    """Time all implementations on `workload`, and yield the name and value of each ratio."""
    variants = {"engine": workload}
    if workload.numerics.quantization == "none" and has_int8_kernel(select_device()):
        variants["engine_int8"] = replace(workload, numerics=Numerics(quantization="int8"))
    operations = {
        "train": (peers.time_engine_training, workload.examples),
        "generate": (peers.time_engine_generation, [entry.prompt for entry in workload.requests]),
        "score": (peers.time_engine_scoring, workload.branched_prompts),
    }
    print(f"\n{workload.name}: up to {workload.max_length} tokens")
    for operation, (function, inputs) in operations.items():
        if not (token_count := sum(map(len, inputs))):
            continue
        engine_runs = []
        for name, variant in variants.items():
            if not (run := measure_in_subprocess(name, partial(function, variant))):
                raise SystemExit(f"{name} ran out of GPU memory")
            print_run(operation, run, token_count, engine_runs[0].outputs if engine_runs else None)
            engine_runs.append(run)
        for peer, peer_run in iter_peer_runs(operation, workload, training_peers):
            if not peer_run:
                print(f"  {operation:9}{peer} ran out of GPU memory")
                continue
            print_run(operation, peer_run, token_count, engine_runs[0].outputs)
            for run in engine_runs:
                yield f"{operation}: {run.label} / {peer}", peer_run.seconds / run.seconds


def parse_options() -> argparse.Namespace:
    """Parse the command line. The defaults depend on whether there is a GPU."""
    has_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    add_option = parser.add_argument
    models = ["default", "llama-3-8b"]
    add_option("--model", choices=models, default="llama-3-8b" if has_gpu else "default")
    add_option("--layers", type=int, default=32, help="number of layers of llama-3-8b")
    tasks = ["pairwise", "listwise"]
    add_option("--task", choices=tasks, default="listwise" if has_gpu else "pairwise")
    lengths = ["short", "long"]
    add_option("--lengths", nargs="+", choices=lengths, default=lengths, help="of default prompts")
    add_option("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    add_option("--quantization", choices=["none", "nf4"], default="none")
    add_option("--tokens", type=int, help="approximate training tokens per workload")
    add_option(
        "--peers",
        nargs="+",
        choices=["stock", "liger", "trl"],
        default=["stock", "liger"] if has_gpu else ["stock"],
        help="in training; liger and trl need the extra `benchmark`",
    )
    add_option("--cpu-time", action="store_true", help="for one thread on a busy machine")
    return parser.parse_args()


def main() -> None:
    """Run the benchmark and print its results."""
    options = parse_options()
    if options.cpu_time:
        os.environ[peers.CLOCK_VARIABLE] = "1"
    multiprocessing.set_forkserver_preload(PRELOADED_MODULES)
    device = select_device()
    numerics = Numerics(precision=options.precision, quantization=options.quantization)
    dtype = choose_dtype(numerics.precision, device)
    settings = (numerics, options.tokens or TRAINING_TOKENS[device.type], options.task)
    print(f"{device.type}, {torch.get_num_threads()} threads, {dtype}")
    ratios = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        if options.model == "default":
            workloads = list(build_real_workloads(*settings, options.lengths))
        else:
            workloads = [build_llama_workload(*settings, Path(directory), options.layers)]
        for workload in workloads:
            for name, ratio in iter_ratios(workload, options.peers):
                ratios[name].append(ratio)
    means = {name: round(geometric_mean(values), 2) for name, values in ratios.items()}
    print(json.dumps(means | {"device": device.type, "dtype": str(dtype)}))


if __name__ == "__main__":
    main()
