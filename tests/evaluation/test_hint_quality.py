import math

import numpy as np
import pytest

from pidlr.evaluation.hint_quality import HintQualityEvaluator
from tests.evidence.test_model import compute_reasons
from tests.models.helpers import make_fitted_model
from tests.synthetic import make_instances


@pytest.fixture(scope="module")
def quality_rows(planted):
    model = make_fitted_model("evidence", planted).double().eval()
    instances = make_instances(planted, limit=60)
    study = HintQualityEvaluator(model.data, instances, np.full(48, 3), 0)
    rows = study.build_rows(
        {"ours": (model, study.select_from_reasons(compute_reasons(model, instances)))}
    )
    return {row["selection"]: row for row in rows}, instances


def test_overlap_hit_ratio_of_all_attributes_equals_a_loop(quality_rows, planted):
    rows, instances = quality_rows
    tuples = {}
    for row in planted.triples.to_pylist():
        tuples.setdefault(row["item"], set()).add(row["tuple"])
    idf = [math.log(200 / sum(t in own for own in tuples.values())) for t in range(48)]
    hits = []
    hints = []
    for instance in instances.to_pylist():
        liked = set().union(*(tuples[item] for item in instance["history"]))
        scores = [round(sum(idf[t] for t in tuples[c] & liked), 6) for c in instance["candidates"]]
        hits.append(
            (scores[instance["target_position"]] == max(scores)) / scores.count(max(scores))
        )
        hints.append(len(liked) + 20 * 10)
    assert rows["all"]["reader_hit_ratio"] == pytest.approx(np.mean(hits))
    assert rows["all"]["tokens"] == pytest.approx(3 * np.mean(hints))


def test_evidence_hints_beat_random_ones_in_overlap_and_score_drop(quality_rows):
    rows, _ = quality_rows
    assert rows["ours"]["hints"] <= rows["random"]["hints"] == 12 + 3 * 20
    assert rows["ours"]["reader_hit_ratio"] > 2 * rows["random"]["reader_hit_ratio"]
    assert rows["ours"]["score_drop"] > 2 * rows["ours"]["random_drop"] > 0
