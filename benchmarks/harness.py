"""The inputs of a benchmark, built by the workflow itself."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

from pidlr.config.settings import merge_configs
from pidlr.pipeline.job import Job
from pidlr.pipeline.planning.targets import Planner
from pidlr.runtime.files import REPOSITORY_ROOT

CONFIG_DIRECTORY = REPOSITORY_ROOT / "config"
# Undoes the small setting: the paper's hints and prompt, on all of the backbone's layers.
PAPER_METHOD = {
    "hints": {
        "objective": "mlp",
        "model": {"start": "random", "learning_rate": 0.001, "averaged": False},
    },
    "llm": {"template": None, "num_layers": None},
}
PEER_PYTHON = "python3.12"  # the last for which RecBole's NumPy and SciPy have wheels


def create_peer_environment(directory: Path, *installs: list[str]) -> Path:
    """Create a virtual environment in `directory` once, and return the path of its Python.

    Each of `installs` holds the arguments of one `pip install`.
    """
    if not (directory / "ready").exists():
        subprocess.run([PEER_PYTHON, "-m", "venv", directory], check=True)
        for arguments in installs:
            subprocess.run([directory / "bin/pip", "install", "--quiet", *arguments], check=True)
        (directory / "ready").touch()
    return directory / "bin" / "python"


class WorkflowRun:
    """The workflow with the default config, then the files in `overlays`, then `changes`."""

    def __init__(self, changes: dict[str, Any], *overlays: Path) -> None:
        files = (CONFIG_DIRECTORY / "config.yaml", *overlays)
        self.values = merge_configs(*(yaml.safe_load(path.read_text()) for path in files), changes)

    def prepare_job(self, stage: str, *fields: str) -> Job:
        """Return the first job of `stage`, after building the inputs in its spec's `fields`.

        Without `fields`, all of its inputs are built.
        """
        plan = Planner(self.values).get_plan()
        artifact = next(artifact for artifact in plan.artifacts.values() if artifact.stage == stage)
        refs = [getattr(artifact.spec, field) for field in fields] or artifact.dependencies
        self.build(*(plan.artifacts[ref].output_paths[0] for ref in refs))
        return Job(artifact, plan.artifacts, plan.compute)

    def build(self, *targets: str, cores: str = "all") -> None:
        """Run Snakemake on `targets` with `cores`."""
        command = [Path(sys.executable).with_name("snakemake"), *targets, "--cores", cores]
        command += ["-s", REPOSITORY_ROOT / "workflow" / "Snakefile", "-q", "all"]
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            yaml.dump(self.values, file)
            subprocess.run([*command, "--configfile", file.name], check=True, stdout=sys.stderr)
