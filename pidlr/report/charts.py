"""Charts of hit ratios: by experiment variant, against cost, and by instance group."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pidlr.config import CANDIDATE_COUNTS
from pidlr.evaluation.table_format import TASK_TITLES
from pidlr.models.registry import get_model_title
from pidlr.report.rows import Row, group_rows
from pidlr.report.style import ACCENT_COLOUR, DEFAULT_COLOUR, get_model_colour

MAX_TICKS = 10
MAX_PANEL_COLUMNS = 3


def _get_values_and_errors(rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `metric` of an experiment's `rows` and its error bars, with NaN if not run."""
    values = np.array([row[row["metric"]] for row in rows], float)
    low, high = np.array([row["interval"] or (None, None) for row in rows], float).T
    return values, np.abs([values - low, high - values])


def _draw_bars(axes: Axes, rows: list[Row]) -> None:
    ratios, errors = _get_values_and_errors(rows)
    positions = range(len(rows))
    has_several_models = len(group_rows(rows, "value")) < len(rows)
    if has_several_models:
        labels = [f"{row['value']}\n{get_model_title(row['model'])}" for row in rows]
    else:
        labels = [str(row["value"]) for row in rows]
    axes.bar(positions, ratios, 0.6, yerr=errors, color=DEFAULT_COLOUR, capsize=3)
    axes.set_xticks(positions, labels, rotation=20, ha="right")
    axes.set_xlim(-0.6, len(rows) - 0.4)
    for index in np.flatnonzero(np.isnan(ratios)):
        axes.text(float(index), 0.05, "not run", ha="center", transform=axes.get_xaxis_transform())


def _draw_curves(axes: Axes, rows: list[Row]) -> None:
    values = [value for (value,) in group_rows(rows, "value")]
    for (model,), model_rows in group_rows(rows, "model").items():
        positions = [values.index(row["value"]) for row in model_rows]
        ratios, errors = _get_values_and_errors(model_rows)
        line_format = "o" if "best" in rows[0] else "o-"  # trials have no order
        axes.errorbar(
            positions, ratios, errors, fmt=line_format, capsize=2, label=get_model_title(model)
        )
    for row in rows:
        if row.get("best"):
            position = (values.index(row["value"]), row[row["metric"]])
            axes.plot(*position, "o", color=ACCENT_COLOUR, zorder=3, label="chosen")
    missing = [row["value"] for row in rows if row["interval"] is None]
    labels = [f"{value}\nnot run" if value in missing else str(value) for value in values]
    step = math.ceil(len(values) / MAX_TICKS) if "best" in rows[0] else 1
    axes.set_xticks(range(0, len(values), step), labels[::step])
    axes.set_xlim(-0.4, len(values) - 0.6)
    axes.set_xlabel(rows[0]["parameter"].replace("TASK", rows[0]["task"]))
    axes.legend(frameon=False, fontsize=8)


def draw_experiment(rows: list[Row], title: str) -> Figure:
    """Plot an experiment's `rows` under `title`, with 95% confidence intervals.

    There is one panel for each data set, task and swept parameter.
    """
    order = list(group_rows(rows, "dataset", "task", "parameter"))
    # All tasks have the same NDCG@10.
    point_groups = group_rows(rows, "dataset", "parameter", "value", "model").values()
    rows = [*(group[:1] if group[0]["metric"] == "ndcg_10" else group) for group in point_groups]
    rows.sort(key=lambda row: order.index((row["dataset"], row["task"], row["parameter"])))
    panels = group_rows(rows, "dataset", "task", "parameter")
    column_count = min(len(group_rows(rows, "parameter")), MAX_PANEL_COLUMNS)
    if column_count == 1:
        column_count = len(group_rows(rows, "task"))
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure((max(3.8 * column_count, 5), 3 * row_count + 0.3))
    figure.suptitle(title)
    for index, ((dataset, task, parameter), panel_rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(row_count, column_count, index)
        if parameter:
            _draw_curves(axes, panel_rows)
        else:
            _draw_bars(axes, panel_rows)
        if panel_rows[0]["metric"] == "ndcg_10":
            axes.set_title(f"{dataset}, whole catalogue, {panel_rows[0]['split']}")
            axes.set_ylabel("NDCG@10")
        else:
            axes.axhline(1 / CANDIDATE_COUNTS[task], color="grey", linestyle=":", linewidth=1)
            axes.set_title(f"{dataset}, {TASK_TITLES[task].lower()}, {panel_rows[0]['split']}")
            axes.set_ylabel("HitRatio@1 (dotted: chance)")
    return figure


def draw_costs(rows: list[Row]) -> Figure:
    """Plot the hit ratio, time, tokens and memory in the `rows` of one data set and task."""
    rows = sorted(rows, key=lambda row: row["hit_ratio"])
    figure = Figure((9, 0.9 + 0.22 * len(rows)))
    costs = {label: [row["costs"][label] for row in rows] for label in rows[0]["costs"]}
    costs = {label: values for label, values in costs.items() if any(values)}
    widths = [2] + [1] * len(costs)
    panels = figure.subplots(1, len(widths), sharey=True, width_ratios=widths, squeeze=False)[0]
    titles = [get_model_title(row["model"]) for row in rows]
    colours = [get_model_colour(row["model"]) for row in rows]
    ratios, low, high = np.array(
        [[row["hit_ratio"], row["ci_low"], row["ci_high"]] for row in rows]
    ).T
    errors = [ratios - low, high - ratios]
    panels[0].barh(titles, ratios, xerr=errors, color=colours, error_kw={"linewidth": 1})
    panels[0].set_xlabel("HitRatio@1")
    for axes, (label, values) in zip(panels[1:], costs.items(), strict=True):
        bars = axes.barh(titles, values, color=colours, alpha=0.5)
        bar_labels = [f"{value:,.0f}" if value else "" for value in values]
        axes.bar_label(bars, bar_labels, padding=2, fontsize=7)
        axes.set(xlabel=label, xticks=[], xlim=(0, 1.3 * max(values)))
    panels[0].margins(y=0.01)
    return figure


def draw_breakdown(rows: list[Row]) -> Figure:
    """Plot the `rows` of `breakdown.csv` for one data set and task, one panel per grouping."""
    labels = {
        "position": "The target's candidate position",
        "popularity": "The target's training interactions",
        "history": "Items before the target",
    }
    models = [model for (model,) in group_rows(rows, "model")]
    figure = Figure((9, 2.8))
    panels = figure.subplots(1, 3, sharey=True)
    for axes, (grouping, label) in zip(panels, labels.items(), strict=True):
        panel_rows = [row for row in rows if row["by"] == grouping]
        panel_rows.sort(key=lambda row: int(row["low"]))
        lower_bounds = [bound for (bound,) in group_rows(panel_rows, "low")]
        for (model,), model_rows in group_rows(panel_rows, "model").items():
            positions = [lower_bounds.index(row["low"]) for row in model_rows]
            ratios = [float(row["hit_ratio"]) for row in model_rows]
            colour = f"C{models.index(model)}"
            axes.plot(positions, ratios, ".-", color=colour, label=get_model_title(model))
        ticks = lower_bounds if grouping == "position" else [f"{bound}+" for bound in lower_bounds]
        step = math.ceil(len(ticks) / MAX_TICKS)
        axes.set_xticks(range(0, len(ticks), step), ticks[::step])
        axes.set_xlabel(label)
    figure.axes[0].set_ylabel("HitRatio@1")
    figure.axes[-1].legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
