"""Grid search of one model's hyperparameters on the paper's data, on validation instances only.

python benchmarks/grid.py sasrec '{dropout: [0.2, 0.5], dimensions: [64, 128]}'
"""

import argparse
from itertools import product

import yaml
from harness import CONFIG_DIRECTORY, WorkflowRun

from pidlr.models.training import fit_model
from pidlr.pipeline.stages._models import build_untrained_model


def main() -> None:
    """Train each point of the grid, and print its best validation score."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument(
        "grid", type=yaml.safe_load, help="a list of values for each hyperparameter"
    )
    parser.add_argument("--datasets", nargs="+", default=["movielens", "lastfm_recent"])
    parser.add_argument("--downloads", default="resources/downloads")
    options = parser.parse_args()

    for dataset in options.datasets:
        changes = {"datasets": [dataset], "downloads": options.downloads, "models": [options.model]}
        job = WorkflowRun(
            changes, CONFIG_DIRECTORY / "paper.yaml", CONFIG_DIRECTORY / "cpu.yaml"
        ).prepare_job("fit")
        for values in product(*options.grid.values()):
            point = dict(zip(options.grid, values, strict=True))
            spec = job.artifact.spec
            spec = spec.model_copy(update={"hyperparameters": spec.hyperparameters | point})
            progress = fit_model(*build_untrained_model(spec, job), spec.seed)
            score = f"{progress.best_score:.4f} at epoch {progress.best_step}"
            print(options.model, dataset, point, f"{score}, {progress.seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
