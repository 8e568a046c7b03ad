"""An experiment's tests against its first point, and its LaTeX table."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from pidlr.evaluation.experiment import PointResult, build_experiment_rows
from pidlr.evaluation.experiment_format import format_experiment_latex
from pidlr.evaluation.metrics import compute_metrics
from pidlr.evaluation.table import ModelResult
from pidlr.report.charts import draw_experiment

INSTANCES = np.arange(100)


def make_point(value, model, hit_count, ranked=False, **labels):
    labels = {"dataset": "shop", "task": "pairwise", "model": model, "split": "test"} | labels
    labels |= {"parameter": "", "value": value}
    if hit_count is None:
        return PointResult(labels, None)
    hits = hit_count > INSTANCES
    predictions = pa.table({"instance": INSTANCES, "valid": INSTANCES >= 0, "hit": hits})
    result = ModelResult(labels, [compute_metrics(predictions, 2)], [predictions], item_count=9)
    if ranked:  # NDCG@10 is the opposite of the hit
        columns = {"above": 20 * hits, "tied": 0 * INSTANCES, "top": [[0]] * 100}
        result.ranks = [pa.table({"instance": INSTANCES, **columns})]
    return PointResult(labels, result)


def test_each_variant_is_tested_against_the_first():
    points = [
        make_point("base", "ease", 50),
        make_point("base", "sasrec", 70),
        make_point(r"[a] \input & 5%", "ease", 60),
        make_point("other model", "caser", 72),
        make_point("too long", "ease", None),
    ]
    rows = build_experiment_rows(points, is_search=False)
    baselines = [row["compared_with"] for row in rows]
    assert baselines == [None, None, "base (ease)", "base (sasrec)", None]
    p_value = stats.ttest_rel(1.0 * (INSTANCES < 60), 1.0 * (INSTANCES < 50)).pvalue
    assert [rows[2][name] for name in ("improvement_pct", "p_value", "p_holm")] == pytest.approx(
        [20, p_value, 2 * p_value]
    )
    latex = format_experiment_latex(rows, "R&D")
    assert r"\caption{R\&D. Data set: shop." in latex
    assert r"EASE & {[}a] \textbackslash{}input \& 5\% & 0.6000$^*$ & 0.5020 to 0.6906" in latex
    assert "Caser & other model & 0.7200 &" in latex
    assert "too long & not run &" in latex
    assert len(draw_experiment(rows, "").axes) == 1


@pytest.mark.parametrize(("ranked", "expected"), [(False, 2), (True, 1)])
def test_search_chooses_by_the_mean_over_tasks_and_prefers_the_catalogue(ranked, expected):
    hit_counts = {1: (70, 10), 2: (60, 40), 3: (40, 45)}
    points = [
        make_point(trial, "ease", count, ranked, task=task)
        for trial, counts in hit_counts.items()
        for task, count in zip(("pairwise", "listwise"), counts, strict=True)
    ]
    rows = build_experiment_rows(points, is_search=True)
    assert [row["value"] for row in rows if row["best"]] == [expected] * 2
    assert len(draw_experiment(rows, "").axes) == (1 if ranked else 2)
