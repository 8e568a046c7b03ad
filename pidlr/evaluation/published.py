"""A benchmark's table of this run's results beside the published ones."""

from typing import Any

from pidlr.config import PublishedResult
from pidlr.evaluation.markup import EMPTY_CELL, Style
from pidlr.models.registry import get_model_title

Row = dict[str, Any]
METRIC_TITLES = {"hit_ratio": "HitRatio@1", "hr_10": "Recall@10", "ndcg_10": "NDCG@10"}


def _select_comparable_rows(rows: list[Row]) -> list[Row]:
    """Return one of `rows` for each model that was scored on every instance.

    The published HitRatio@1 is list-wise, and the full-catalogue metrics are those of either task.
    """
    listwise_rows = [row for row in rows if row["task"] == "listwise"]
    rows = listwise_rows or [row | {"hit_ratio": None} for row in rows]
    instance_count = max(row["n"] for row in rows)
    return [
        row | {"model": get_model_title(row["model"]), "source": "this run"}
        for row in rows
        if row["n"] == instance_count
    ]


def _format_dataset_table(
    dataset: str, rows: list[Row], published: list[PublishedResult], style: Style
) -> str:
    entries = [result.model_dump() for result in published]
    metrics = [name for name in METRIC_TITLES if any(entry[name] is not None for entry in entries)]
    entries += [
        row
        for row in _select_comparable_rows(rows)
        if any(row[name] is not None for name in metrics)
    ]
    entries.sort(key=lambda entry: [-(entry[name] or 0) for name in reversed(metrics)])
    best = {name: max(entry[name] or 0 for entry in entries) for name in metrics}
    lines = [
        [
            entry["model"].translate(style.escapes),
            *(
                EMPTY_CELL
                if entry[name] is None
                else style.format_metric(entry[name], None, entry[name] == best[name], False)
                for name in metrics
            ),
            entry["source"].translate(style.escapes),
        ]
        for entry in entries
    ]
    headers = ["Model", *(METRIC_TITLES[name] for name in metrics), "Source"]
    note = f"{dataset}: this run beside the published results on the same test split."
    return style.format_table(headers, lines, [style.escape_note(note)])


def format_published_tables(
    rows: list[Row], published: dict[str, list[PublishedResult]], style: Style
) -> list[str]:
    """Format Table 2's `rows` beside each data set's `published` results, in `style`."""
    return [
        _format_dataset_table(
            dataset, [row for row in rows if row["dataset"] == dataset], results, style
        )
        for dataset, results in published.items()
    ]
