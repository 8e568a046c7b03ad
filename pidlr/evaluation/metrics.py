"""HitRatio@1, ValidRatio, and the comparison of one model with the best of the others."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy import stats

from pidlr.evaluation.clusters import aggregate_by_user

SIGNIFICANCE_LEVEL = 0.05


def compute_wilson_interval(hits: float, n: int) -> dict[str, float]:
    """Return the ratio `hits` / `n` with its Wilson interval.

    A mean over seeds varies less than one seed's hits, so the interval is then conservative.
    """
    bounds = stats.binomtest(round(hits), n).proportion_ci(1 - SIGNIFICANCE_LEVEL, "wilson")
    low = float(bounds.low)
    high = float(bounds.high)
    ratio = float(hits / n)
    return {"hit_ratio": ratio, "ci_low": min(low, ratio), "ci_high": max(high, ratio)}


def compute_mean_interval(values: np.ndarray) -> dict[str, float]:
    """Return Student's confidence interval for the mean of `values`, which are in [0, 1]."""
    low = high = values.mean()
    if np.ptp(values) > 0:
        low, high = stats.ttest_1samp(values, 0).confidence_interval(1 - SIGNIFICANCE_LEVEL)
    return {"ci_low": max(float(low), 0), "ci_high": min(float(high), 1)}


def compare_with_chance(hits: float, n: int, candidates: int) -> str:
    """Test `hits` out of `n` against 1 / `candidates`, with an exact binomial test."""
    if stats.binomtest(round(hits), n, 1 / candidates).pvalue >= SIGNIFICANCE_LEVEL:
        return "same"
    return "above" if hits / n > 1 / candidates else "below"


def summarize_hits(hits: pa.Table, candidates: int) -> dict[str, Any]:
    """Return the hit ratio of `hits` among `candidates`, its interval, and its test against chance.

    If users have several instances, both count only as many independent instances as would give
    the standard error over users.
    """
    values = hits["hit"].to_numpy()
    hit_ratio = float(values.mean())
    count = len(values)
    observations = aggregate_by_user(values, hits)
    if len(observations) < count:
        variance = stats.sem(observations) ** 2 if len(observations) > 1 else 0
        effective_count = hit_ratio * (1 - hit_ratio) / variance if variance else len(observations)
        count = round(np.clip(effective_count, 1, count))
    return compute_wilson_interval(hit_ratio * count, count) | {
        "hit_ratio": hit_ratio,
        "versus_chance": compare_with_chance(hit_ratio * count, count, candidates),
    }


def compute_metrics(predictions: pa.Table, candidates: int) -> dict[str, Any]:
    """Return the metrics of `predictions` among `candidates`. An invalid answer is a miss."""
    n = len(predictions)
    hits, valid = (pc.sum(predictions[column]).as_py() for column in ("hit", "valid"))
    return {
        "n": n,
        **compute_wilson_interval(hits, n),
        "valid_ratio": valid / n,
        "hit_ratio_valid": hits / valid if valid else None,
        "versus_chance": compare_with_chance(hits, n, candidates),
    }


def apply_holm_correction(p_values: list[float]) -> list[float]:
    """Adjust `p_values` for multiple comparisons, by Holm's step-down method."""
    order = np.argsort(p_values)
    stepped = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(stepped).clip(max=1)[order.argsort()].tolist()


def add_holm_correction(
    rows: list[dict[str, Any]], identify_test: Callable[[dict[str, Any]], Hashable]
) -> None:
    """Set `p_holm` in each of `rows` that has a `p_value`.

    Rows with an equal result of `identify_test`, such as A against B and B against A, count once.
    """
    tested = [row for row in rows if row["p_value"] is not None]
    p_values = {identify_test(row): row["p_value"] for row in tested}
    corrected = dict(zip(p_values, apply_holm_correction([*p_values.values()]), strict=True))
    for row in tested:
        row["p_holm"] = corrected[identify_test(row)]


def is_significant_gain(row: dict[str, Any]) -> bool:
    """Return whether `row` is significantly better than its baseline, after Holm's correction."""
    is_significant = row["p_holm"] is not None and row["p_holm"] < SIGNIFICANCE_LEVEL
    # The improvement over a baseline with no hits is undefined.
    return is_significant and (row["improvement_pct"] is None or row["improvement_pct"] > 0)


def compare_with_best_baseline(
    ours: pa.Table, others: dict[str, pa.Table], column: str = "hit"
) -> dict[str, Any]:
    """Compare `column` of `ours` with the best of `others` that has all of its instances."""
    baselines = {}
    for name, other in others.items():
        rows = pc.index_in(ours["instance"], other["instance"].combine_chunks())
        if not rows.null_count:
            baselines[name] = other[column].take(rows).to_numpy().astype(float)
    if not baselines:
        return {}
    best = max(sorted(baselines), key=lambda name: baselines[name].mean())
    values = ours[column].to_numpy().astype(float)
    baseline = baselines[best]
    # When all differences are equal, the t statistic has no value.
    differences = aggregate_by_user(values - baseline, ours)
    varies = np.ptp(differences) > 0
    return {
        "compared_with": best,
        "improvement_pct": 100 * (values.mean() / baseline.mean() - 1) if baseline.any() else None,
        "p_value": float(stats.ttest_1samp(differences, 0).pvalue) if varies else None,
    }
