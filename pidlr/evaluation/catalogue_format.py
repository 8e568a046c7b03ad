"""The full-catalogue table of each data set, as Markdown and as LaTeX."""

from typing import Any

from pidlr.evaluation.catalogue import group_catalogue_rows
from pidlr.evaluation.markup import EMPTY_CELL, Style
from pidlr.evaluation.metrics import SIGNIFICANCE_LEVEL, is_significant_gain
from pidlr.models.registry import get_model_title

Row = dict[str, Any]
METRIC_TITLES = {"recall_10": "Recall@10", "ndcg_10": "NDCG@10", "coverage": "Coverage"}


def describe_comparison(row: Row) -> str:
    """Return the unescaped result of the test in `row`, such as `+3.1% on EASE, p = 0.02`."""
    if row["compared_with"] is None:
        return EMPTY_CELL
    gain = "ahead of" if row["improvement_pct"] is None else f"{row['improvement_pct']:+.1f}% on"
    if row["improvement_pct"] is None and row["p_holm"] is None:
        gain = "no test against"
    text = f"{gain} {get_model_title(row['compared_with'])}"
    return text if row["p_holm"] is None else f"{text}, p = {row['p_holm']:.2g}"


def build_catalogue_notes(row: Row, style: Style) -> list[str]:
    """Return the unescaped footnotes of the table that holds `row`, with the marks of `style`."""
    notes = [
        f"{row['dataset']}: the next item of {row['n']:,} {row['split']} instances, ranked against "
        "the whole catalogue.",
        "Recall@10: how often it is among the first 10. NDCG@10 also rewards a higher rank.",
        "Coverage: the fraction of the catalogue that is among the first 10 of any instance.",
        f"{style.star} is better than the best other model (paired t-test, p {style.less_than} "
        f"{SIGNIFICANCE_LEVEL}). Each p is after Holm's correction.",
    ]
    if row["seeds"] > 1:
        notes.append(
            f"Means over {row['seeds']} seeds, {style.plus_minus} their standard deviation."
        )
    return notes


def _format_dataset_table(models: dict[str, dict[str, Row]], style: Style) -> str:
    best = {
        metric: max(rows[metric]["value"] for rows in models.values()) for metric in METRIC_TITLES
    }
    lines = []
    for model, rows in models.items():
        cells = [
            style.format_metric(
                row["value"], row["sd"], row["value"] == best[metric], is_significant_gain(row)
            )
            for metric, row in rows.items()
        ]
        comparison = describe_comparison(rows["ndcg_10"]).translate(style.escapes)
        lines.append([get_model_title(model).translate(style.escapes), *cells, comparison])
    headers = ["Model", *METRIC_TITLES.values(), "NDCG@10 against the best other"]
    notes = build_catalogue_notes(next(iter(models.values()))["ndcg_10"], style)
    return style.format_table(headers, lines, list(map(style.escape_note, notes)))


def format_catalogue_tables(rows: list[Row], style: Style) -> list[str]:
    """Format the `rows` of `build_catalogue_rows` in `style`, as one table for each data set."""
    return [_format_dataset_table(models, style) for models in group_catalogue_rows(rows).values()]
