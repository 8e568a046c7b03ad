"""Several seeds, Holm's correction, the whole catalogue and the breakdown, against other code."""

import ir_measures
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from scipy.sparse import csr_array

from pidlr.evaluation.breakdown import assign_groups, compute_breakdown
from pidlr.evaluation.metrics import apply_holm_correction, compute_metrics
from pidlr.evaluation.ranks import compute_catalogue_ranks, compute_ranking_metrics
from pidlr.evaluation.table import ModelResult, build_table_rows
from pidlr.evaluation.table_format import to_markdown


def test_ranking_metrics_are_those_of_ir_measures():
    rng = np.random.default_rng(0)
    scores = rng.random((60, 40))
    targets = rng.integers(40, size=60)
    touched = rng.random((60, 40)) < 0.3
    touched[np.arange(60), targets] = True
    run = {
        str(case): {
            str(i): scores[case, i] for i in range(40) if i == target or not touched[case, i]
        }
        for case, target in enumerate(targets)
    }
    measures = [ir_measures.Success @ 10, ir_measures.nDCG @ 10, ir_measures.RR]
    expected = ir_measures.calc_aggregate(
        measures, {str(c): {str(t): 1} for c, t in enumerate(targets)}, run
    )
    actual = compute_ranking_metrics(*compute_catalogue_ranks(scores, targets, csr_array(touched)))
    assert list(actual.values()) == pytest.approx([expected[measure] for measure in measures])


def test_one_score_for_the_whole_catalogue_is_chance():
    metrics = compute_ranking_metrics(np.array([0]), np.array([39]))
    assert metrics["hr_10"] == 0.25
    assert metrics["mrr"] == pytest.approx(sum(1 / rank for rank in range(1, 41)) / 40)


def test_holm_correction_adjusts_p_values_step_down():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx(
        [0.04, 0.09, 0.09, 0.025, 0.9]
    )
    assert apply_holm_correction([0.6, 0.7]) == [1, 1]


def test_hits_are_averaged_over_seeds_before_the_paired_test():
    rng = np.random.default_rng(0)
    ids = np.arange(200)
    hits = {"sasrec": rng.random((3, 200)) < 0.6, "evidence": rng.random((3, 200)) < 0.7}
    results = []
    for model, seeds in hits.items():
        tables = [
            pa.table({"instance": ids, "valid": ids >= 0, "hit": measure}) for measure in seeds
        ]
        labels = {"dataset": "shop", "task": "pairwise", "model": model}
        results.append(ModelResult(labels, [compute_metrics(table, 2) for table in tables], tables))
    rows = build_table_rows(results, "test")
    actual = hits["evidence"]
    test = stats.ttest_rel(*(measure.mean(0) for measure in hits.values()))
    assert [
        rows[1][name] for name in ("n", "seeds", "hit_ratio", "hit_ratio_sd", "p_value")
    ] == pytest.approx([200, 3, actual.mean(), stats.tstd(actual.mean(1)), test.pvalue])
    assert f"±{stats.tstd(actual.mean(1)):.4f}" in to_markdown(rows)


def test_breakdown_groups_hits_by_position_popularity_and_history():
    ids = np.arange(10)
    instances = pa.table(
        {"instance": ids, "target_position": ids % 2, "position": ids + 3, "target": ids // 8}
    )
    log = pa.table({"item": [1, 1, 1, 0], "split": ["train", "train", "test", "test"]})
    rows = compute_breakdown(
        pa.table({"instance": ids, "hit": (ids >= 7) * 1.0}), assign_groups(instances, log)
    )
    assert [
        tuple(row[name] for name in ("by", "low", "high", "n", "hit_ratio")) for row in rows
    ] == [
        *[
            ("history", low, low + 1, 2, ratio)
            for low, ratio in zip(range(3, 13, 2), [0, 0, 0, 0.5, 1], strict=True)
        ],
        ("popularity", 0, 0, 8, 1 / 8),
        ("popularity", 2, 2, 2, 1),
        ("position", 1, 1, 5, 0.2),
        ("position", 2, 2, 5, 0.4),
    ]
