"""Time and memory of the stages that read all of the data, as it grows tenfold twice.

python benchmarks/scale.py [--sizes 100000 1000000] [--models sasrec] [--downloads DIRECTORY]

Jobs run one at a time, through Snakemake, on all cores. Models train for one epoch. Growth is the
ratio of a stage's seconds at two sizes, scaled to ten times the events. For an epoch it is scaled
to ten times the training instances, since more of a small log's events are repeats. A second run
reads the first one's records: delete results/benchmarks/scale/ to measure again.
"""

import argparse
import json
import math
import os
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from harness import CONFIG_DIRECTORY, WorkflowRun
from synthetic_data import generate_source
from tabulate import tabulate

from pidlr.config import Training
from pidlr.models.loading import load_model_class
from pidlr.models.registry import MODEL_REGISTRY, Scorer
from pidlr.pipeline.planning.targets import Planner
from pidlr.pipeline.records import read_record
from pidlr.pipeline.resources import count_usable_cores
from pidlr.runtime.files import REPOSITORY_ROOT

WORK_DIRECTORY = REPOSITORY_ROOT / "results" / "benchmarks" / "scale"
STAGES = ["dataset", "instances", "hint_model", "collaborators", "hints", "paths", "prompts"]
STAGES += ["text_encoder", "fit", "score"]
ONE_EPOCH = {"max_epochs": 1}
USERS_PER_PROMPT = 20


class Cost(NamedTuple):
    seconds: float = 0
    gigabytes: float = 0
    size: int = 0  # of its input


Costs = dict[str, Cost]


def measure_costs(changes: dict[str, Any], models: list[str], users: int, *overlays: Path) -> Costs:
    """Run `models` with the config `overlays` and `changes`, on a data set of `users` users."""
    scorers = {
        name: MODEL_REGISTRY[name].source
        for name in models
        if isinstance(MODEL_REGISTRY[name], Scorer)
    }
    trained = [
        name for name in scorers if issubclass(load_model_class(scorers[name]).Config, Training)
    ]
    changes |= {
        "tasks": ["listwise"],
        "models": models,
        "model_settings": dict.fromkeys(trained, ONE_EPOCH),
        "hints": {"model": ONE_EPOCH},
        "llm": {"eval_instances": users // USERS_PER_PROMPT},
        "compute": {"threads": count_usable_cores()},
    }
    run = WorkflowRun(changes, *overlays)
    artifacts = [
        artifact for artifact in Planner(run.values).artifacts.values() if artifact.stage in STAGES
    ]
    run.build(*(artifact.output_paths[0] for artifact in artifacts), "--resources", "mem_mb=1")
    costs: Costs = defaultdict(Cost)
    for artifact in sorted(artifacts, key=lambda artifact: STAGES.index(artifact.stage)):
        model = artifact.scope.model if artifact.stage in ("fit", "score") else ""
        label = f"{artifact.stage} {model}".strip()
        record = read_record(artifact.ref)
        previous = costs[label]
        peak_gb = record["megabytes"] / 1024
        costs[label] = Cost(
            previous.seconds + record["seconds"], max(previous.gigabytes, peak_gb), users
        )
        if artifact.stage == "fit" and model in trained:
            training = json.loads((artifact.ref.directory / "training.json").read_bytes())
            costs[f"epoch {model}"] = Cost(
                training["seconds"], peak_gb, training["train_instances"]
            )
    return costs


def main() -> None:
    """Print the cost of each stage at each size, and its growth."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**5, 10**6, 10**7])
    parser.add_argument("--models", nargs="+", default=["gru4rec", "evidence", "zero_shot"])
    parser.add_argument(
        "--downloads", type=Path, default=REPOSITORY_ROOT / "resources" / "downloads"
    )
    parser.add_argument("--no-movielens", action="store_true", help="leave out MovieLens-1M")
    options = parser.parse_args()
    downloads = str(options.downloads.absolute())
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    os.chdir(WORK_DIRECTORY)

    costs: dict[Any, Costs] = {}
    for size in options.sizes:
        source = generate_source(WORK_DIRECTORY / str(size), size, size // 50, size // 100)
        changes = {"datasets": ["shop"], "sources": {"shop": source | {"repeats": "keep"}}}
        costs[size] = measure_costs(changes, options.models, size // 50)
    if not options.no_movielens:
        unsampled = {"movielens": {"sample": {"users": 1, "items": 1}}}
        changes = {"datasets": ["movielens"], "sources": unsampled, "downloads": downloads}
        overlays = CONFIG_DIRECTORY / "paper.yaml", CONFIG_DIRECTORY / "cpu.yaml"
        costs["MovieLens-1M"] = measure_costs(changes, options.models, 6040, *overlays)

    lines = []
    growths = []
    for stage in costs[options.sizes[0]]:
        ratios = [
            (large.seconds / small.seconds) ** (1 / math.log10(large.size / small.size))
            for small, large in pairwise(costs[size][stage] for size in options.sizes)
        ]
        cells = ["{:.1f} s, {:.1f} GB".format(*by_stage[stage]) for by_stage in costs.values()]
        lines.append([stage, *cells, ", ".join(f"{ratio:.1f}" for ratio in ratios)])
        growths += ratios
    print(tabulate(lines, ["Stage", *costs, "Growth"], "github"))
    peak = max(cost.gigabytes for by_stage in costs.values() for cost in by_stage.values())
    print(json.dumps({"worst_growth": max(growths, default=None), "peak_gb": peak}))


if __name__ == "__main__":
    main()
