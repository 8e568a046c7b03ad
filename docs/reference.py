"""Make reference.md from the config's classes: python docs/reference.py > docs/reference.md"""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel
from tabulate import tabulate

from pidlr import config
from pidlr.config.root import CustomLlmMethod
from pidlr.config.settings import Settings
from pidlr.models.loading import load_model_class
from pidlr.models.registry import MODEL_REGISTRY
from pidlr.runtime.files import RESOURCE_ROOT

INTRODUCTION = """# Config reference

Made by `docs/reference.py` from the classes that validate the config. Defaults are those of
`config/config.yaml`. A limit of `all` or `null` means none. [Configuration](configuration.md) says
how to set a key."""


def read_field_docstrings(kind: type) -> dict[str, str]:
    """Return the docstring under each field of `kind` and of its bases."""
    docstrings = {}
    for base in reversed(kind.__mro__[: kind.__mro__.index(Settings)]):
        for field, after in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                docstrings[field.target.id] = " ".join(after.value.value.split())
    return docstrings


def format_value(value: Any) -> str:
    text = json.dumps(value, default=str).replace('"', "")
    return f"`{text}`" if len(text) < 60 else "see `config/config.yaml`"


def iter_key_rows(
    kind: type[BaseModel], values: dict[str, Any], prefix: str = ""
) -> Iterator[list[str]]:
    docstrings = read_field_docstrings(kind)
    for name, field in kind.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation)[:1])
        if inner := [
            candidate
            for candidate in kinds
            if inspect.isclass(candidate) and issubclass(candidate, BaseModel)
        ]:
            yield from iter_key_rows(inner[0], values.get(name, {}), f"{prefix}{name}.")
            continue
        default = "required" if field.is_required() else format_value(field.default)
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        options = f" One of {', '.join(map(format_value, choices))}." if choices[1:] else ""
        default = format_value(values[name]) if name in values else default
        yield [f"`{prefix}{name}`", default, docstrings.get(name, "") + options]


def format_table(
    title: str, rows: Any, headers: tuple[str, ...] = ("Key", "Default", "Meaning")
) -> str:
    text = tabulate(list(rows), headers, "github", disable_numparse=True)
    compact_lines = (" ".join(line.split()) for line in text.splitlines()[2:])
    return "\n".join(
        [f"## {title}\n", f"| {' | '.join(headers)} |", "|---" * len(headers) + "|", *compact_lines]
    )


def main() -> None:
    defaults = yaml.safe_load((RESOURCE_ROOT / "config" / "config.yaml").read_text())
    rows = list(iter_key_rows(config.Config, defaults))
    sections = {"The run": [row for row in rows if "." not in row[0]]}
    for row in (row for row in rows if "." in row[0]):
        sections.setdefault(row[0].partition(".")[0] + "`", []).append(row)
    sections["`sources.NAME`, for tables"] = list(iter_key_rows(config.TablesSource, {}))
    directory_rows = [
        row
        for kind in (
            config.RecboleSource,
            config.KgatSource,
            config.KgglmSource,
            config.BenchmarkSource,
        )
        for row in iter_key_rows(kind, {})
    ]
    sections["`sources.NAME`, for other formats"] = list(
        {(r[0], r[2]): r for r in directory_rows}.values()
    )
    sections["`experiments.NAME`"] = list(iter_key_rows(config.Experiment, {}))
    sections["`llm_methods.NAME`"] = list(iter_key_rows(CustomLlmMethod, {}))
    models = [
        [f"`{name}`", ", ".join(f"{key} {default.strip('`')}" for key, default, _ in key_rows)]
        for name, row in MODEL_REGISTRY.items()
        if getattr(row, "source", "")
        and (key_rows := list(iter_key_rows(load_model_class(row.source).Config, {})))
    ]
    parts = [format_table(title, rows) for title, rows in sections.items()]
    parts.append(format_table("`model_settings.NAME`", models, ("Model", "Keys and defaults")))
    parts.append(
        "[The baselines](baselines.md#settings) and [PIDLR+](pidlr_plus.md#settings) explain these."
    )
    print("\n\n".join([INTRODUCTION, *parts]))


if __name__ == "__main__":
    main()
