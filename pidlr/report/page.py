"""Render the report as one self-contained HTML file."""

from base64 import b64encode
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, StrictUndefined
from matplotlib.image import imread

from pidlr.evaluation.catalogue import group_catalogue_rows
from pidlr.evaluation.catalogue_format import build_catalogue_notes, describe_comparison
from pidlr.evaluation.markup import MARKDOWN
from pidlr.evaluation.metrics import is_significant_gain
from pidlr.evaluation.table_format import TASK_TITLES, build_footnotes
from pidlr.models.registry import PROPOSED_MODELS, get_model_title
from pidlr.report.charts import draw_breakdown, draw_costs
from pidlr.report.rows import Row, group_rows
from pidlr.report.style import encode_figure

BREAKDOWN_MODEL_COUNT = 5  # the best of the models that were scored on all instances
PLAIN_TEXT = replace(MARKDOWN, star="*")


@dataclass
class Report:
    """The tables, figures, cases and run details that the report shows."""

    rows: list[Row]  # of Table 2, with their `costs` by axis label
    catalogue_rows: list[Row]
    tables: dict[str, list[Row]]
    figures: dict[str, bytes]
    paper: list[Row]  # empty for the user's own data
    cases: list[Row]
    config: dict[str, Any]
    machines: dict[str, set[Any]]
    config_notes: list[str]  # footnotes of Table 2
    custom_metrics: list[str]  # further columns of `rows`


def _encode_data_uri(png: bytes) -> str:
    return "data:image/png;base64," + b64encode(png).decode()


def _format_number(value: str | float | None) -> str:
    """Format a numeric `value` compactly. Other text is returned unchanged."""
    if value is None:
        return ""
    try:
        number = float(value)
    except ValueError:
        return str(value)
    return f"{number:,.0f}" if number.is_integer() or abs(number) >= 1000 else f"{number:.4g}"


def _list_filled_columns(rows: list[Row]) -> list[str]:
    """Return the columns that are not empty in all `rows` of a CSV file."""
    return [name for name in rows[0] if any(row[name] for row in rows)]


def _build_section(rows: list[Row], breakdown: list[Row]) -> Row:
    """Return the template's values for the `rows` and `breakdown` of one data set and task."""
    instance_count = max(row["n"] for row in rows)
    rows = sorted(rows, key=lambda row: (row["n"] < instance_count, -row["hit_ratio"]))
    best_models = [row["model"] for row in rows if row["n"] == instance_count][
        :BREAKDOWN_MODEL_COUNT
    ]
    breakdown_rows = [row for model in best_models for row in breakdown if row["model"] == model]
    return {
        "title": f"{rows[0]['dataset']}, {TASK_TITLES[rows[0]['task']].lower()}",
        "rows": rows,
        "has_partial_rows": rows[-1]["n"] < instance_count,
        "costs": encode_figure(draw_costs(rows), "png"),
        "breakdown": encode_figure(draw_breakdown(breakdown_rows), "png"),
    }


def render_report(report: Report, template: Path) -> str:
    """Return the HTML of `report`, rendered with the Jinja file `template`."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "title_of": get_model_title,
        "number": _format_number,
        "image": _encode_data_uri,
        "png_width": lambda png: imread(BytesIO(png)).shape[1],
        "filled_columns": _list_filled_columns,
        "comparison": describe_comparison,
        "catalogue_notes": lambda row: build_catalogue_notes(row, PLAIN_TEXT),
    }
    environment.tests["significant"] = is_significant_gain
    breakdowns = group_rows(report.tables["breakdown"], "dataset", "task")
    rows_by_task = group_rows(report.rows, "dataset", "task")
    return environment.from_string(template.read_text(encoding="utf-8")).render(
        vars(report),
        sections=[_build_section(rows, breakdowns[key]) for key, rows in rows_by_task.items()],
        notes=build_footnotes(report.rows, PLAIN_TEXT) + report.config_notes,
        catalogues=group_catalogue_rows(report.catalogue_rows),
        proposed=PROPOSED_MODELS,
        config=yaml.safe_dump(report.config, sort_keys=False, allow_unicode=True),
    )
