"""Hints ranked by a model's `score_attributes`, in place of the paper's attention."""

import math
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from pidlr.artifacts.tables import write_table
from pidlr.config.settings import Settings
from pidlr.errors import UserError
from pidlr.hints.selection import select_scored_hints
from pidlr.models.base import Model
from tests.synthetic import make_instances, make_training_data


def select_with(dataset, score_tuples, instances):
    model = Model(Settings(), make_training_data(dataset))
    if score_tuples:
        model.score_attributes = lambda batch, cases, tuples: score_tuples(tuples)
    return pa.concat_tables(select_scored_hints(model, model.data.known, instances, 0.2, 0.3))


def test_each_side_keeps_its_highest_finite_scores(planted, tmp_path):
    instances = make_instances(planted, candidates=2)
    hints = select_with(
        planted, lambda tuples: np.where(tuples % 2, 1e6 * tuples, -np.inf), instances
    )
    write_table(tmp_path / "hints.parquet", hints)
    item_tuples = defaultdict(set)
    for row in planted.triples.to_pylist():
        item_tuples[row["item"]].add(row["tuple"])
    selected = defaultdict(list)
    for row in hints.to_pylist():
        assert row["tuple"] in item_tuples[row["origin_item"]]
        selected[row["instance"], row["side"]].append(row["tuple"])

    assert len(instances) == 300
    for instance in instances.to_pylist():
        user_pool = {*item_tuples[item] for item in instance["history"]}
        pools = [user_pool, *(item_tuples[item] for item in instance["candidates"])]
        quotas = [math.ceil(len(user_pool) / 5), 3, 3]
        for side, (pool, quota) in enumerate(zip(pools, quotas, strict=True)):
            expected = sorted((index for index in pool if index % 2), reverse=True)[:quota]
            assert selected[instance["instance"], side] == expected


@pytest.mark.parametrize(
    ("score_tuples", "message"),
    [
        (None, "Model has no method score_attributes"),
        (lambda tuples: tuples[1:], "one number for each tuple"),
        (lambda tuples: tuples * np.nan, "neither NaN"),
    ],
)
def test_unusable_selector_is_refused(planted, score_tuples, message):
    with pytest.raises(UserError, match=f"hints.selector: .*{message}"):
        select_with(planted, score_tuples, make_instances(planted, candidates=2))
