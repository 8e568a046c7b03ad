"""`pidlr doctor`: check this machine, or with a profile a cluster's GPU node."""

import json
import os
import subprocess
from argparse import Namespace
from collections.abc import Iterable

from pidlr.commands.configs import get_config_entries, get_config_files
from pidlr.commands.run import build_snakemake_command
from pidlr.config import Config
from pidlr.config.settings import validate_settings
from pidlr.errors import UserError
from pidlr.pipeline.planning.doctor import build_doctor_spec
from pidlr.pipeline.snakemake_adapter import load_config_values
from pidlr.pipeline.stages.doctor import iter_checks
from pidlr.runtime.checks import Check
from pidlr.runtime.files import RESOURCE_ROOT
from pidlr.runtime.progress import silence_libraries

TARGET = "results/doctor.json"


def _run_checks_locally(options: Namespace) -> Iterable[Check]:
    config_files = [RESOURCE_ROOT / "config" / "config.yaml", *get_config_files(options)]
    values = load_config_values(config_files, get_config_entries(options))
    os.chdir(options.directory)
    config = validate_settings(Config, values)
    silence_libraries()
    return iter_checks(build_doctor_spec(config), config.compute)


def _run_checks_with_profile(options: Namespace) -> Iterable[Check]:
    command = [*build_snakemake_command(options), "--force", TARGET]
    if subprocess.run(command, check=False).returncode:
        raise UserError(f"The job failed: see {options.directory / 'results/logs/doctor.log'}")
    report = json.loads((options.directory / TARGET).read_bytes())
    return [Check(**values) for values in report["checks"]]


def main(options: Namespace) -> None:
    """Print each check for the config in `options`, and raise UserError if any has failed."""
    run_checks = _run_checks_with_profile if options.profile else _run_checks_locally
    failed_names = []
    for check in run_checks(options):
        print(check, flush=True)
        if check.status == "FAILED":
            failed_names.append(check.name)
    if failed_names:
        raise UserError(f"These checks failed: {'; '.join(failed_names)}")
