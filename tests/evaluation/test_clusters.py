import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from pidlr.evaluation.clusters import add_user_column
from pidlr.evaluation.metrics import compare_with_best_baseline, summarize_hits


def make_hits(values, users):
    table = pa.table({"instance": np.arange(len(values)), "hit": np.array(values, float)})
    return add_user_column(table, pa.chunked_array([np.array(users).astype(str)]))


def test_copies_of_an_instance_add_no_confidence():
    ours, other = np.random.default_rng(0).random((2, 60)) < [[0.6], [0.4]]
    users = np.arange(60)
    copied = [make_hits(values.repeat(9), users.repeat(9)) for values in (ours, other)]
    expected = stats.ttest_rel(ours.astype(float), other.astype(float)).pvalue
    result = compare_with_best_baseline(copied[0], {"other": copied[1]})
    assert result["p_value"] == pytest.approx(expected)
    single = summarize_hits(make_hits(ours, users), 2)
    assert summarize_hits(copied[0], 2) == pytest.approx(single, abs=0.01)


def test_interval_covers_the_true_ratio_with_unequal_users():
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(100):
        users = np.arange(100).repeat(rng.integers(1, 40, 100))
        values = rng.random(len(users)) < rng.random(100)[users]
        summary = summarize_hits(make_hits(values, users), 20)
        assert summary["hit_ratio"] == values.mean()
        covered_count += summary["ci_low"] <= 0.5 <= summary["ci_high"]
    assert 89 <= covered_count <= 99  # an interval over instances covers about half
