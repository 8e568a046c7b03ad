from collections import defaultdict

import numpy as np
import pytest

from pidlr.arrays.conversion import to_matrix
from pidlr.hints.overlap import OverlapHintModel
from tests.hints.helpers import apply_hint_model, train_hint_model
from tests.synthetic import make_instances


def count_shared_hints(model, instances):
    """Count from the `hints` table, as a reader of the prompt would."""
    hints = defaultdict(set)
    for row in apply_hint_model(model, instances)[1].to_pylist():
        hints[row["instance"], row["side"]].add(row["tuple"])
    ids = instances["instance"].to_pylist()
    return np.array([[len(hints[id_, 0] & hints[id_, side]) for side in (1, 2)] for id_ in ids])


def train_overlap_model(dataset, epochs, **overrides):
    return train_hint_model(
        dataset, epochs, OverlapHintModel, start="matching", learning_rate=0.01, **overrides
    )


@pytest.mark.parametrize(
    "overrides", [{}, {"alpha_u": 0}, {"alpha_u": 1, "alpha_v": 1}, {"random": True}]
)
def test_score_is_a_function_of_the_hints_that_both_sides_selected(planted, overrides):
    model = train_overlap_model(planted, 1, **overrides)
    instances = make_instances(planted, candidates=2)
    users = instances["user"].to_numpy()
    positions = instances["position"].to_numpy()
    scores = model.predict(model.data.known, users, positions, to_matrix(instances["candidates"]))
    assert scores == pytest.approx(2 * np.log(1 + count_shared_hints(model, instances)))


def test_training_makes_the_target_share_more_hints_than_the_negative(planted):
    instances = make_instances(planted, candidates=2)
    signs = np.where(instances["target_position"].to_numpy() == 0, 1, -1)

    def measure_hit_ratio(epochs):
        counts = count_shared_hints(train_overlap_model(planted, epochs), instances)
        return (np.sign(signs * (counts[:, 0] - counts[:, 1])).mean() + 1) / 2

    assert measure_hit_ratio(epochs=6) > max(0.85, measure_hit_ratio(epochs=0) + 0.1)
