"""Validation of --configfile and --config, for whose errors Snakemake prints a traceback."""

import re
from argparse import Namespace
from pathlib import Path

import yaml

from pidlr.errors import UserError

TARGET_ORDER_ADVICE = "If it is a target, put it before --config and --configfile."


def get_config_files(options: Namespace) -> list[Path]:
    """Return the config.yaml in `options.directory`, if any, and then `options.configfile`."""
    paths = [path.absolute() for path in options.configfile]
    if (project_config := options.directory / "config.yaml").is_file():
        paths.insert(0, project_config.absolute())
    for path in paths:
        if not path.is_file() or path.suffix in (".csv", ".html", ".parquet"):
            raise UserError(f"There is no config file {path}. {TARGET_ORDER_ADVICE}")
        if path.suffix in (".yaml", ".yml"):
            try:
                with path.open("rb") as file:
                    yaml.compose(file)
            except yaml.YAMLError as error:
                raise UserError(f"{path} is not YAML. Indent it with spaces.\n{error}") from None
    return paths


def get_config_entries(options: Namespace) -> list[str]:
    """Return `options.config`, after checking that each entry is KEY=VALUE with a top-level key."""
    for entry in options.config:
        if "=" not in entry:
            raise UserError(f"--config {entry}: write it as KEY=VALUE. {TARGET_ORDER_ADVICE}")
        key, value = entry.split("=", 1)
        if not re.fullmatch(r"[A-Za-z_][\w-]*", key):
            top_level_key, *nested_keys = key.split(".")
            mapping = (
                "".join(f"{{{name}: " for name in nested_keys) + value + "}" * len(nested_keys)
            )
            raise UserError(f"--config {entry}: write a nested key as '{top_level_key}={mapping}'")
    return options.config
