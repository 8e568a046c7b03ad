"""The rows of Table 2."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pidlr.config import CANDIDATE_COUNTS
from pidlr.evaluation.clusters import add_user_column
from pidlr.evaluation.metrics import (
    add_holm_correction,
    compare_with_best_baseline,
    summarize_hits,
)
from pidlr.evaluation.ranks import compute_ranking_gains

COLUMNS = [
    *("dataset", "task", "model", "n", "hit_ratio", "ci_low", "ci_high", "valid_ratio"),
    *("hit_ratio_valid", "improvement_pct", "p_value", "compared_with", "versus_chance", "split"),
    *("train_instances", "train_tokens", "prompt_tokens", "alpha_u_kept", "alpha_v_kept"),
    *("profiles_generated", "p_holm", "seeds", "hit_ratio_sd", "hr_10", "ndcg_10", "mrr"),
    "llm_weight",
]
TEST_COLUMNS = ["improvement_pct", "compared_with", "p_value", "p_holm"]
_NON_METRIC_COLUMNS = {"dataset", "task", "model", "split", *TEST_COLUMNS}
METRIC_COLUMNS = [column for column in COLUMNS if column not in _NON_METRIC_COLUMNS]


def _average_values(values: list[Any]) -> Any:
    present = [value for value in values if value is not None]
    return float(np.mean(present)) if len(set(present)) > 1 else next(iter(present), None)


@dataclass
class ModelResult:
    """One data set, task and model. Each list has an entry for each seed, or none."""

    labels: dict[str, Any]
    metrics: list[dict[str, Any]]
    predictions: list[pa.Table]
    ranks: list[pa.Table] = field(default_factory=list)
    llm_weights: list[float] = field(default_factory=list)
    item_count: int = 0  # of the catalogue, if there are `ranks`
    custom_metrics: dict[str, list[float | None]] = field(default_factory=dict)
    user_ids: pa.ChunkedArray | None = None  # by instance id, if a user may have several

    @cached_property
    def hits(self) -> pa.Table:
        """Each instance's hit, averaged over the seeds."""
        means = np.mean([table["hit"].to_numpy() for table in self.predictions], 0)
        table = pa.table({"instance": self.predictions[0]["instance"], "hit": means})
        return add_user_column(table, self.user_ids)

    @cached_property
    def seed_gains(self) -> list[dict[str, np.ndarray]]:
        """Each instance's value of each full-catalogue metric, for each seed."""
        return [
            compute_ranking_gains(ranks["above"].to_numpy(), ranks["tied"].to_numpy())
            for ranks in self.ranks
        ]

    @cached_property
    def gains(self) -> pa.Table:
        """`seed_gains` averaged over the seeds, with the column `instance`."""
        means = {
            name: np.mean([gains[name] for gains in self.seed_gains], 0)
            for name in self.seed_gains[0]
        }
        table = pa.table({"instance": self.ranks[0]["instance"], **means})
        return add_user_column(table, self.user_ids)

    @property
    def coverages(self) -> list[float]:
        """The fraction of the catalogue that is among any instance's top items, for each seed."""
        return [
            pc.count_distinct(pc.list_flatten(ranks["top"])).as_py() / self.item_count
            for ranks in self.ranks
        ]

    def summarize_seeds(self) -> dict[str, Any]:
        """Return the metric columns, averaged over the seeds."""
        runs = [dict(metrics) for metrics in self.metrics]
        for run, gains in zip(runs, self.seed_gains, strict=False):
            run |= {name: float(values.mean()) for name, values in gains.items()}
        row = {
            name: _average_values([run[name] for run in runs])
            for name in runs[0].keys() - {"versus_chance"}
        }
        deviation = float(np.std([run["hit_ratio"] for run in runs], ddof=1)) if runs[1:] else None
        return (
            row
            | {name: _average_values(values) for name, values in self.custom_metrics.items()}
            | summarize_hits(self.hits, CANDIDATE_COUNTS[self.labels["task"]])
            | {
                "seeds": len(runs),
                "hit_ratio_sd": deviation,
                "llm_weight": _average_values(self.llm_weights),
            }
        )


def build_table_rows(results: list[ModelResult], split: str) -> list[dict[str, Any]]:
    """Return a row for each of `results` on `split`, tested against the best other model."""
    rows: list[dict[str, Any]] = []
    for result in results:
        row = dict.fromkeys(COLUMNS) | result.summarize_seeds() | result.labels | {"split": split}
        others = {
            other.labels["model"]: other.hits
            for other in results
            if other.labels | {"model": row["model"]} == result.labels and other is not result
        }
        rows.append(row | compare_with_best_baseline(result.hits, others))
    add_holm_correction(
        rows,
        lambda row: (row["dataset"], row["task"], *sorted([row["model"], row["compared_with"]])),
    )
    return rows
