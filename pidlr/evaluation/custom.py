"""Custom metrics: the argument of their functions, and their table."""

from dataclasses import dataclass
from typing import Any

lazy import pyarrow as pa

from pidlr.evaluation.markup import EMPTY_CELL, Style
from pidlr.evaluation.table_format import TASK_TITLES
from pidlr.models.registry import get_model_title


@dataclass(frozen=True)
class ModelOutput:
    """One model's output for one data set, task and seed. `docs/artifacts.md` has the columns."""

    instances: pa.Table  # those that the model was scored on
    predictions: pa.Table  # one row for each of `instances`, in the same order
    ranks: pa.Table | None  # None unless the model ranked the whole catalogue
    interactions: pa.Table
    items: pa.Table
    triples: pa.Table


def format_custom_table(rows: list[dict[str, Any]], names: list[str], style: Style) -> str:
    """Format the custom metrics `names` in the `rows` of Table 2, in `style`."""
    lines = [
        [row["dataset"], TASK_TITLES[row["task"]], get_model_title(row["model"])]
        + [EMPTY_CELL if row[name] is None else f"{row[name]:.4g}" for name in names]
        for row in rows
    ]
    headers, *lines = (
        [cell.translate(style.escapes) for cell in line]
        for line in [["Data set", "Task", "Model", *names], *lines]
    )
    return style.format_table(headers, lines, ["Custom metrics."])
