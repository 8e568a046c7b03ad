"""The rows of the full-catalogue table: one for each data set, model and metric."""

from typing import Any

import numpy as np

from pidlr.evaluation.clusters import aggregate_by_user
from pidlr.evaluation.metrics import (
    add_holm_correction,
    compare_with_best_baseline,
    compute_mean_interval,
)
from pidlr.evaluation.table import TEST_COLUMNS, ModelResult

CATALOGUE_COLUMNS = [
    *("dataset", "model", "split", "metric", "n", "value", "ci_low", "ci_high", "seeds", "sd"),
    *TEST_COLUMNS,
]
# Each metric that is a mean over instances, with its column in `ModelResult.gains`.
GAIN_COLUMNS = {"recall_10": "hr_10", "ndcg_10": "ndcg_10"}


def _summarize_seed_values(values: list[float]) -> dict[str, Any]:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"value": float(np.mean(values)), "seeds": len(values), "sd": deviation}


def build_catalogue_rows(results: list[ModelResult], split: str) -> list[dict[str, Any]]:
    """Return Recall@10, NDCG@10 and coverage on `split`, for those of `results` that have ranks.

    Each model is tested against the best other model of its data set, on each of `GAIN_COLUMNS`.
    """
    datasets: dict[str, dict[str, ModelResult]] = {}
    for result in results:
        if result.ranks:  # all tasks share them
            datasets.setdefault(result.labels["dataset"], {})[result.labels["model"]] = result
    rows = []
    for dataset, models in datasets.items():
        for model, result in models.items():
            row: dict[str, Any] = dict.fromkeys(CATALOGUE_COLUMNS)
            row |= {"dataset": dataset, "model": model, "split": split, "n": len(result.gains)}
            others = {name: other.gains for name, other in models.items() if name != model}
            for metric, column in GAIN_COLUMNS.items():
                rows.append(
                    row
                    | {"metric": metric}
                    | _summarize_seed_values([gains[column].mean() for gains in result.seed_gains])
                    | compute_mean_interval(
                        aggregate_by_user(result.gains[column].to_numpy(), result.gains)
                    )
                    | compare_with_best_baseline(result.gains, others, column)
                )
            rows.append(row | {"metric": "coverage"} | _summarize_seed_values(result.coverages))
    add_holm_correction(
        rows,
        lambda row: (row["dataset"], row["metric"], *sorted([row["model"], row["compared_with"]])),
    )
    return rows


def group_catalogue_rows(rows: list[dict[str, Any]]) -> dict[str, dict[str, dict[str, Any]]]:
    """Index `rows` by data set, model and metric. Models are in descending order of NDCG@10."""
    datasets: dict[str, dict[str, dict[str, Any]]] = {}
    for row in rows:
        datasets.setdefault(row["dataset"], {}).setdefault(row["model"], {})[row["metric"]] = row
    return {
        dataset: dict(sorted(models.items(), key=lambda entry: -entry[1]["ndcg_10"]["value"]))
        for dataset, models in datasets.items()
    }
