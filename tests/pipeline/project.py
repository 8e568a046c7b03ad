"""A small project with generated data and a tiny backbone, run as a user would run it."""

import csv
import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import yaml
from snakemake.utils import update_config

from pidlr.pipeline.__main__ import run_job
from pidlr.pipeline.plan import Plan
from pidlr.pipeline.planning.targets import Planner
from pidlr.pipeline.records import Records
from pidlr.pipeline.spec import ArtifactRef
from pidlr.runtime.files import REPOSITORY_ROOT
from tests.synthetic import generate_planted_rows, write_source

SMALL_CONFIG = """
datasets: [shop]
sources:
  shop: {format: tables, interactions: events.csv, items: items.csv, triples: triples.csv}
models: [popularity, gru4rec, zero_shot, tallrec, pidlr]
model_settings:
  gru4rec: {max_epochs: 15, learning_rate: 0.02}
evaluation: {catalogue: false}
hints:
  model: {max_epochs: 1, cases_per_epoch: 512}
llm:
  max_prompt_tokens: 400
  train_instances: 16
  validation_instances: 4
  eval_instances: 10
  max_new_tokens: 8
  precision: fp32
"""


class Project:
    """A working directory. In every method, `changes` is YAML that is merged over `config`."""

    repository = REPOSITORY_ROOT  # of the package and the workflow that Snakemake runs

    def __init__(self, directory, backbone, rows=None):
        self.directory = directory
        write_source(directory, *rows or generate_planted_rows(users=120))
        self.config = yaml.safe_load(SMALL_CONFIG)
        self.config["llm"]["backbone"] = str(backbone)
        self.config["text_encoder"] = {"model": str(backbone)}
        self.config["profiles"] = {"encoder": str(backbone), "generated": 3, "max_new_tokens": 4}

    def merge_config(self, changes=""):
        """Return the whole config, merged by Snakemake's own function."""
        values = yaml.safe_load((REPOSITORY_ROOT / "config" / "config.yaml").read_text())
        update_config(values, yaml.safe_load(yaml.dump(self.config)))
        update_config(values, yaml.safe_load(changes) or {})
        return values

    def write_config(self, changes=""):
        """Write config.yaml, and return its path."""
        path = self.directory / "config.yaml"
        path.write_text(yaml.dump(self.merge_config(changes), sort_keys=False))
        return path

    def build_command(self, *arguments, changes="", cores=8):
        """Return the command that runs Snakemake with `arguments`, on `cores` if they are given."""
        command = [Path(sys.executable).with_name("snakemake"), *arguments]
        command += ["--snakefile", self.repository / "workflow" / "Snakefile"]
        command += ["--directory", self.directory, "--configfile", self.write_config(changes)]
        return [*command, f"--cores={cores}"] if cores else command

    def run(self, *arguments, changes="", exit_code=0):
        """Run Snakemake with `arguments`, assert its `exit_code`, and return its output."""
        result = subprocess.run(
            self.build_command(*arguments, changes=changes),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"PYTHONPATH": str(self.repository)},
        )
        assert result.returncode == exit_code, result.stdout
        return result.stdout

    def create_planner(self, changes=""):
        """Return a planner that has planned the main tables."""
        with chdir(self.directory):
            return Planner(self.merge_config(changes))

    def build(self, *targets, changes="", planned=()):
        """Build `targets` and artifacts.csv, and return all planned artifacts.

        A target is the name of a result, or a reference to an artifact of the main tables or of
        the results in `planned`. The jobs run in this process, which saves their imports. As in a
        real run, they read a serialized plan, and the records decide which of them run.
        """
        planner = self.create_planner(changes)
        targets = [*(targets or ["table1", "table2"]), "artifacts"]
        names = [target for target in targets if isinstance(target, str)]
        required = {ArtifactRef(target) if target in names else target for target in targets}
        with chdir(self.directory):
            for name in [*planned, *names]:
                planner.plan_target(name, requested=names)
            plan = Plan.from_json(planner.get_plan().to_json())
            for ref in reversed(plan.artifacts):
                if ref in required:
                    required.update(plan.artifacts[ref].dependencies)
            records = Records(plan.artifacts)
            outdated = {ref for ref in required if not records.is_reusable(ref)}
            for ref in plan.artifacts:
                if ref in outdated:
                    run_job(plan, ref)
        return plan.artifacts

    def explain_pending_jobs(self, *arguments, changes=""):
        """Return the title and the reason of each job that a dry run with `arguments` prints."""
        output = self.run(*arguments, "--dry-run", changes=changes)
        return sorted(re.findall(r"^([a-z][\w .-]*): (.+)$", output, re.MULTILINE))

    def list_pending_jobs(self, *arguments, changes=""):
        """Return the sorted titles of the jobs that Snakemake would run with `arguments`."""
        return [title for title, _ in self.explain_pending_jobs(*arguments, changes=changes)]

    def count_pending_jobs(self, *arguments, changes=""):
        """Return how many jobs of each rule Snakemake would run with `arguments`."""
        statistics = self.run(*arguments, "--dry-run", changes=changes).split("Job stats:")[-1]
        rows = re.findall(r"^(\w+) +(\d+)$", statistics, re.MULTILINE)
        return {rule: int(count) for rule, count in rows if rule != "total"}

    def read_csv(self, name):
        """Return the rows of `results/<name>.csv`."""
        with (self.directory / "results" / f"{name}.csv").open() as file:
            return list(csv.DictReader(file))

    def find_path(self, artifact, **labels):
        """Return the one path that artifacts.csv has for `artifact` with `labels`."""
        labels["artifact"] = artifact
        (path,) = {
            row["path"] for row in self.read_csv("artifacts") if labels.items() <= row.items()
        }
        return self.directory / path
