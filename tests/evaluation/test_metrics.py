import numpy as np
import pyarrow as pa
import pytest

from pidlr.evaluation.metrics import compare_with_best_baseline, compute_metrics
from pidlr.evaluation.predictions import predict_from_answers, predict_from_scores
from tests.synthetic import make_instances


def make_hit_table(values, first=0):
    return pa.table(
        {"instance": range(first, first + len(values)), "hit": [bool(hit) for hit in values]}
    )


def test_invalid_answers_are_misses():
    rows = np.arange(1000)
    metrics = compute_metrics(pa.table({"valid": rows < 10, "hit": rows < 5}), candidates=2)
    assert (metrics["hit_ratio"], metrics["hit_ratio_valid"]) == (0.005, 0.5)
    assert (metrics["valid_ratio"], metrics["versus_chance"]) == (0.01, "below")


def test_interval_is_the_wilson_interval():
    rows = np.arange(100)
    metrics = compute_metrics(pa.table({"valid": rows >= 0, "hit": rows < 80}), candidates=2)
    # (0.8 + z^2/200 -+ z sqrt(0.0016 + z^2/40000)) / (1 + z^2/100), with z = 1.96
    assert (metrics["ci_low"], metrics["ci_high"]) == pytest.approx((0.7112, 0.8666), abs=1e-4)
    assert metrics["versus_chance"] == "above"


@pytest.mark.parametrize("candidates", [2, 20])
def test_one_score_for_all_candidates_is_chance(noise, candidates):
    instances = make_instances(noise, "train", candidates)
    metrics = compute_metrics(
        predict_from_scores(instances, np.ones((len(instances), candidates))), candidates
    )
    assert metrics["hit_ratio"] == pytest.approx(1 / candidates, abs=0.015)


def test_nan_score_is_an_error(noise):
    with pytest.raises(FloatingPointError):
        predict_from_scores(make_instances(noise, limit=1), np.full((1, 20), np.nan))


def test_answers_are_matched_to_their_instances():
    instances = pa.table(
        {"instance": [5, 3, 8], "candidates": [[0, 1]] * 3, "target_position": [1, 1, 1]}
    )
    answers = pa.table({"instance": [8, 5, 3], "answer": ["Dune", "Aliens", "Alien"]})
    predictions = predict_from_answers(instances, pa.table({"label": ["Alien", "Aliens"]}), answers)
    assert predictions.select(["item", "valid", "hit"]).to_pydict() == {
        "item": [1, 0, None],
        "valid": [True, True, False],
        "hit": [True, False, False],
    }


def test_comparison_uses_the_best_baseline_that_covers_the_instances():
    others = {
        "best overall": make_hit_table([0, 0, 0, 1, 1, 1, 1, 1]),
        "best here": make_hit_table([1, 0, 0, 1, 0, 0, 0, 0]),
        "partial": make_hit_table([1, 1, 1], first=1),
    }
    # Differences 0, 1, 1, -1: t = 0.25 / (0.9574 / 2) = 0.5222, with 3 degrees of freedom.
    assert compare_with_best_baseline(make_hit_table([1, 1, 1, 0]), others) == {
        "compared_with": "best here",
        "improvement_pct": 50,
        "p_value": pytest.approx(0.6376, abs=1e-4),
    }
    assert (
        compare_with_best_baseline(make_hit_table([1, 0]), {"same": make_hit_table([1, 0])})[
            "p_value"
        ]
        is None
    )
    assert compare_with_best_baseline(make_hit_table([1, 0]), {}) == {}
