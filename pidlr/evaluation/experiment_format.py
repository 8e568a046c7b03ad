"""The rows of an experiment as a LaTeX table."""

import json
from typing import Any

from pidlr.evaluation.markup import EMPTY_CELL, LATEX, escape_latex
from pidlr.evaluation.metrics import SIGNIFICANCE_LEVEL, is_significant_gain
from pidlr.evaluation.table_format import TASK_TITLES
from pidlr.models.registry import get_model_title

Row = dict[str, Any]
METRIC_TITLES = {"hit_ratio": "HitRatio@1", "ndcg_10": "NDCG@10"}


def _describe_point(row: Row) -> str:
    if "settings" in row:
        prefix = f"model_settings.{row['model']}."
        settings = json.loads(row["settings"]).items()
        return ", ".join(f"{key.removeprefix(prefix)} = {value}" for key, value in settings)
    return f"{row['parameter']} = {row['value']}" if row["parameter"] else str(row["value"])


def _build_cells(row: Row) -> dict[str, str]:
    labels = {
        "Data set": row["dataset"],
        "Task": TASK_TITLES[row["task"]],
        "Split": row["split"],
        "Metric": METRIC_TITLES[row["metric"]],
        "Model": get_model_title(row["model"]),
        "Setting": _describe_point(row),
    }
    cells = {header: escape_latex(text) for header, text in labels.items()}
    cells |= dict.fromkeys(["Value", r"95\% interval", r"Impr\%", "p"], EMPTY_CELL)
    if row["interval"] is None:
        return cells | {"Value": "not run"}
    cells["Value"] = LATEX.format_metric(
        row[row["metric"]], None, row.get("best", False), is_significant_gain(row)
    )
    cells[r"95\% interval"] = "{:.4f} to {:.4f}".format(*row["interval"])
    if row["improvement_pct"] is not None:
        cells[r"Impr\%"] = f"${row['improvement_pct']:+.2f}$"
    if row["p_holm"] is not None:
        cells["p"] = f"{row['p_holm']:.2g}"
    return cells


def format_experiment_latex(rows: list[Row], title: str) -> str:
    """Format `rows` as a booktabs table. Labels that all share follow `title` in the caption."""
    cells = list(map(_build_cells, rows))
    shared = {
        header: cells[0][header]
        for header in ("Data set", "Task", "Split", "Metric", "Model")
        if len({line[header] for line in cells}) == 1
    }
    notes = [f"{escape_latex(title)}.", *(f"{header}: {text}." for header, text in shared.items())]
    omitted = set(shared)
    if "best" in rows[0]:
        omitted |= {r"Impr\%", "p"}
        notes.append("Bold: the chosen settings.")
    else:
        notes.append(
            r"Impr\% and p (paired t-test, after Holm's correction) are against the first setting. "
            f"{LATEX.star}: better, with p {LATEX.less_than} {SIGNIFICANCE_LEVEL}."
        )
    headers = [header for header in cells[0] if header not in omitted]
    return LATEX.format_table(headers, [[line[name] for name in headers] for line in cells], notes)
