"""Time our baselines beside RecBole's, on the same split, validation instances and candidates.

Run it from the checkout, on an idle machine. The method is in docs/baselines.md. The last line of
output is JSON, in which a ratio above 1 means that pidlr is faster.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch
from harness import CONFIG_DIRECTORY, WorkflowRun, create_peer_environment
from scipy.stats import ttest_rel

from pidlr.arrays.conversion import to_matrix
from pidlr.models.base import TrainingData
from pidlr.models.registry import MODEL_REGISTRY
from pidlr.models.training import Validator, fit_model
from pidlr.pipeline.job import Job
from pidlr.pipeline.stages._models import TrainingSpec, build_untrained_model

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
WORK_DIRECTORY = Path("results", "benchmarks").absolute()
MODELS = ["gru4rec", "caser", "sasrec", "neumf", "lightgcn", "simplex"]
# RecBole gets the settings of glibc's allocator that `reuse_freed_memory` gives us.
ALLOCATOR_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


@dataclass
class TrainingRun:
    """The times and validation scores of one model's epochs, and its test predictions."""

    seconds: list[float]  # of each epoch, without its validation
    scores: list[float]
    choices: list[int]  # the top-ranked test candidates, with the best epoch's weights

    def get_seconds_to_reach(self, score: float) -> float:
        """Return the training time until validation first reached `score`, or infinity."""
        reached = np.flatnonzero(np.array(self.scores) >= score)
        return sum(self.seconds[: reached[0] + 1]) if len(reached) else np.inf


def create_recbole_environment() -> Path:
    """Install RecBole into its own environment, and return the path of its Python."""
    requirements = ["-r", str(BENCHMARK_DIRECTORY / "recbole-requirements.txt")]
    return create_peer_environment(
        WORK_DIRECTORY / "environment", requirements, ["--no-deps", "recbole==1.2.1"]
    )


def get_fit_spec(job: Job) -> TrainingSpec:
    """Return the spec of the model that the scoring `job` reads."""
    return job.artifacts.get_spec(job.artifact.spec.model, TrainingSpec)


def read_test_instances(job: Job) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the users, positions and candidates of the instances of `job`."""
    instances = job.read_table(job.artifact.spec.instances, "instances")
    users, positions = (instances[column].to_numpy() for column in ("user", "position"))
    return users, positions, to_matrix(instances["candidates"])


def export_data(job: Job, data: TrainingData, validation: Validator, directory: Path) -> None:
    """Write `data` as RecBole's atomic files, and the instances to score, to `directory`."""
    (directory / "split").mkdir(parents=True, exist_ok=True)
    events = np.column_stack([data.train.users, data.train.items, data.train.positions])
    for suffix, rows, header in (
        ("inter", events, "user_id:token\titem_id:token\ttimestamp:float"),
        ("item", np.arange(data.item_count), "item_id:token"),
    ):
        np.savetxt(
            directory / "split" / f"split.{suffix}", rows, "%d", "\t", "\n", header, comments=""
        )
    for split, (users, positions, candidates) in (
        ("validation", validation.instances[1:]),
        ("test", read_test_instances(job)),
    ):
        history = data.known.get_window_items(users, positions, data.history_length)
        np.savez(directory / split, users=users, history=history, candidates=candidates)


def run_recbole(job: Job, name: str, *epochs: str) -> TrainingRun:
    """Train RecBole's model `name` for `epochs`, or to its early stop, which is cached."""
    directory = WORK_DIRECTORY / job.artifacts[job.artifact.spec.dataset].key
    result = directory / f"{'-'.join([name, *epochs])}.json"
    if epochs or not result.exists():
        model, _ = build_untrained_model(get_fit_spec(job), job)
        export_data(job, model.data, Validator(model, get_fit_spec(job).seed), directory)
        command = [
            create_recbole_environment(),
            "-W",
            "ignore",
            BENCHMARK_DIRECTORY / "baselines_recbole.py",
            result.name,
        ]
        environment = os.environ | ALLOCATOR_ENVIRONMENT
        with result.with_suffix(".log").open("w") as log:
            subprocess.run(command, check=True, cwd=directory, env=environment, stdout=log)
    return TrainingRun(**json.loads(result.read_bytes()))


def train_ours(job: Job) -> TrainingRun:
    """Train the model of `job`, timing each epoch."""
    model, settings = build_untrained_model(get_fit_spec(job), job)
    losses = model.losses
    seconds = []

    def iter_timed_losses(rng: np.random.Generator) -> Iterator[torch.Tensor]:
        start = time.perf_counter()
        yield from losses(rng)
        seconds.append(time.perf_counter() - start)

    model.losses = iter_timed_losses
    record = fit_model(model, settings, get_fit_spec(job).seed)
    choices = model.predict(model.data.known, *read_test_instances(job)).argmax(1)
    return TrainingRun(seconds, record.scores, choices.tolist())


def compare_with_recbole(job: Job, name: str) -> float:
    """Print both runs of `name`, and return their ratio of times to RecBole's best score."""
    recbole = run_recbole(job, name)
    ours = train_ours(job)
    recbole.seconds = [min(run_recbole(job, name, "2").seconds)] * len(recbole.scores)
    target_score = max(recbole.scores)
    targets = job.read_table(job.artifact.spec.instances, "instances")["target_position"].to_numpy()
    hits = [(run.choices == targets).astype(float) for run in (recbole, ours)]
    ratio = recbole.get_seconds_to_reach(target_score) / ours.get_seconds_to_reach(target_score)
    print(f"\n{name}: {ratio:.1f}x; paired test of the hit ratios, p = {ttest_rel(*hits)[1]:.2g}")
    for label, run, hit in zip(("RecBole", "ours"), (recbole, ours), hits, strict=True):
        print(
            f"  {label:8} {run.get_seconds_to_reach(target_score):6.1f} s to {target_score:.4f}, "
            f"{np.median(run.seconds):5.2f} s an epoch; best validation {max(run.scores):.4f} "
            f"after {run.get_seconds_to_reach(max(run.scores)):6.1f} s; "
            f"test hit ratio {hit.mean():.4f}",
            flush=True,
        )
    return ratio


def main() -> None:
    """Compare each selected model, and print the ratios as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="movielens", help="a source of the shipped configs")
    parser.add_argument("--downloads", default="resources/downloads")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument(
        "--prepare", action="store_true", help="only train RecBole to the end, which is not timed"
    )
    options = parser.parse_args()

    print(f"{options.dataset}, {torch.get_num_threads()} threads", file=sys.stderr)
    ratios = {}
    for name in options.models:
        overrides = {"datasets": [options.dataset], "downloads": options.downloads}
        run = WorkflowRun(
            overrides | {"tasks": ["listwise"], "models": [name]}, CONFIG_DIRECTORY / "paper.yaml"
        )
        job = run.prepare_job("score", "dataset", "instances")
        if options.prepare:
            run_recbole(job, MODEL_REGISTRY[name].title)
        else:
            ratios[name] = compare_with_recbole(job, MODEL_REGISTRY[name].title)
    if options.prepare:
        return
    worst = min(ratios.values())
    summary = {"speed_ratio": worst and geometric_mean(ratios.values()), "worst_ratio": worst}
    print(json.dumps({name: round(ratio, 2) for name, ratio in (summary | ratios).items()}))


if __name__ == "__main__":
    main()
