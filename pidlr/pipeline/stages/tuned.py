"""`tuned.yaml`: a config file with each model's best settings, from all searches."""

import json
from collections import Counter
from typing import Any

lazy import yaml

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
from pidlr.pipeline.stages._csv import read_csv
from pidlr.runtime.files import write_text

HEADER = "# Each model's best settings on validation. Give this file last to --configfile.\n"


class TunedSpec(StageSpec):
    """`searches` are experiments, of which no two tune the same model."""

    outputs = ("tuned.yaml",)

    searches: list[ArtifactRef]
    search_keys: list[str]  # since a named result's reference has no key


def run(spec: TunedSpec, job: Job) -> None:
    """Collect the best trials of `spec.searches`, and write them as the output of `job`."""
    rows = [*read_csv(ref.directory / f"{ref.name}.csv") for ref in spec.searches]
    trial_counts = Counter(
        (row["dataset"], row["task"], row["model"]) for row in rows if row["status"] == "run"
    )
    tuned: dict[str, dict[str, Any]] = {}
    for row in rows:
        if row["best"] == "True":
            tuned.setdefault(row["dataset"], {})[row["model"]] = {
                "trials": trial_counts[row["dataset"], row["task"], row["model"]],
                "settings": json.loads(row["settings"]),
            }
    text = yaml.safe_dump({"tuned": tuned}, sort_keys=False, allow_unicode=True)
    write_text(job.output_directory / "tuned.yaml", HEADER + text)
