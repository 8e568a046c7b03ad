"""`pidlr run`: start Snakemake on the packaged workflow."""

import os
import sys
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from pidlr.commands.configs import get_config_entries, get_config_files
from pidlr.errors import UserError
from pidlr.runtime.files import RESOURCE_ROOT

WORKFLOW_DIRECTORY = RESOURCE_ROOT / "workflow"
NO_CONFIG_MESSAGE = """There is no config.yaml here, so this is the example on MovieLens-100K.
For your own data, press Ctrl-C, and change to the directory that `pidlr init` created."""


def main(options: Namespace) -> None:
    """Replace this process with Snakemake, passing on the config and arguments in `options`."""
    if not get_config_files(options) and not options.config:
        print(NO_CONFIG_MESSAGE, file=sys.stderr, flush=True)
    os.execv(sys.executable, build_snakemake_command(options))


def build_snakemake_command(options: Namespace) -> list[str]:
    """Return the command that runs the workflow with the config and arguments in `options`."""
    config_files = get_config_files(options)
    config_entries = get_config_entries(options)
    arguments: list[str | Path] = []
    if config_files:
        arguments += ["--configfile", *config_files]
    if config_entries:
        arguments += ["--config", *config_entries]
    arguments += ["--snakefile", WORKFLOW_DIRECTORY / "Snakefile", "--directory", options.directory]
    if options.profile:
        arguments += ["--profile", _resolve_profile(options.profile)]
    else:
        arguments += ["--cores", "all"]  # a later --cores overrides it
    return [sys.executable, "-P", "-m", "snakemake", *map(str, arguments), *options.others]


def _resolve_profile(profile: str) -> str | Path:
    """Return the packaged profile for `slurm`, unless the user has a directory of that name."""
    if profile != "slurm" or Path(profile).exists():
        return profile
    if not find_spec("snakemake_executor_plugin_slurm"):
        raise UserError("SLURM needs a plugin: pip install snakemake-executor-plugin-slurm")
    return WORKFLOW_DIRECTORY / "profiles" / "slurm"
