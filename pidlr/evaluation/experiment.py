"""The rows of an experiment: each point's metrics, its test, and the best trial of a search."""

from statistics import fmean
from typing import Any, NamedTuple

lazy import pyarrow as pa

from pidlr.evaluation.metrics import (
    add_holm_correction,
    compare_with_best_baseline,
    compute_mean_interval,
)
from pidlr.evaluation.table import METRIC_COLUMNS, TEST_COLUMNS, ModelResult

Row = dict[str, Any]
EXPERIMENT_COLUMNS = [
    *("parameter", "value", "dataset", "task", "model", "split", "status"),
    *METRIC_COLUMNS,
    *("coverage", "metric", *TEST_COLUMNS),
]
SEARCH_COLUMNS = ["best", "settings"]


class PointResult(NamedTuple):
    """The label columns of one row, and its result unless it was not run."""

    labels: Row
    result: ModelResult | None


def _get_instance_values(result: ModelResult, metric: str) -> pa.Table:
    return result.gains if metric == "ndcg_10" else result.hits.rename_columns(["instance", metric])


def _summarize_point(point: PointResult, metric: str) -> Row:
    """Return the row of `point`. `interval` is that of `metric`, for the figure and for LaTeX."""
    row = dict.fromkeys([*EXPERIMENT_COLUMNS, "interval"]) | point.labels | {"metric": metric}
    if result := point.result:
        row |= result.summarize_seeds()
        row["coverage"] = fmean(result.coverages) if result.ranks else None
        bounds = (
            compute_mean_interval(result.gains[metric].to_numpy()) if metric == "ndcg_10" else row
        )
        row["interval"] = (bounds["ci_low"], bounds["ci_high"])
    return row


def _compare_with_first(point: PointResult, first: list[PointResult], metric: str) -> Row:
    """Test `point` against the same model in `first`, or else against the best model there."""
    labels = point.labels
    if not point.result or labels["value"] == first[0].labels["value"]:
        return {}
    candidates = [
        other
        for other in first
        if all(other.labels[name] == labels[name] for name in ("dataset", "task"))
    ]
    same_model = [other for other in candidates if other.labels["model"] == labels["model"]]
    baselines = {
        f"{other.labels['value']} ({other.labels['model']})": _get_instance_values(
            other.result, metric
        )
        for other in same_model or candidates
        if other.result
    }
    return compare_with_best_baseline(_get_instance_values(point.result, metric), baselines, metric)


def _mark_best_trials(rows: list[Row], metric: str) -> None:
    """Set `best` in one model's `rows`, for each data set's highest mean `metric` over tasks."""
    for dataset in {row["dataset"] for row in rows}:
        dataset_rows = [row for row in rows if row["dataset"] == dataset]
        scores: dict[int, list[float]] = {}
        for row in dataset_rows:
            if row[metric] is not None:
                scores.setdefault(row["value"], []).append(row[metric])
        complete = max(map(len, scores.values()), default=0)
        means = {
            trial: fmean(values) for trial, values in scores.items() if len(values) == complete
        }
        best = max(means, key=means.__getitem__, default=None)
        for row in dataset_rows:
            row["best"] = row["value"] == best


def build_experiment_rows(points: list[PointResult], is_search: bool) -> list[Row]:
    """Return a row for each of `points`, in which those of one `parameter` must be adjacent.

    The points of one parameter are compared on NDCG@10 if all of them rank the whole catalogue, and
    otherwise on the hit ratio. With `is_search` the best is marked, and otherwise each is tested
    against the first.
    """
    groups: dict[str, list[PointResult]] = {}
    for point in points:
        groups.setdefault(point.labels["parameter"], []).append(point)
    rows = []
    for group in groups.values():
        ranks = [point.result.ranks for point in group if point.result]
        metric = "ndcg_10" if ranks and all(ranks) else "hit_ratio"
        group_rows = [_summarize_point(point, metric) for point in group]
        if is_search:
            _mark_best_trials(group_rows, metric)
        else:
            first = [point for point in group if point.labels["value"] == group[0].labels["value"]]
            for row, point in zip(group_rows, group, strict=True):
                row |= _compare_with_first(point, first, metric)
        rows += group_rows
    # The tasks share their ranks, and so their tests of NDCG@10.
    add_holm_correction(
        rows,
        lambda row: (
            *(row[name] for name in ("parameter", "value", "dataset", "model")),
            row["metric"] == "ndcg_10" or row["task"],
        ),
    )
    return rows
