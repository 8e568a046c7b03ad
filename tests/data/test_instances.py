import logging
from collections import defaultdict

import numpy as np
import pytest
from scipy.stats import chisquare

from pidlr.arrays.conversion import lengths_to_offsets, to_matrix
from pidlr.data.sequences import Sequences
from pidlr.errors import UserError
from tests.synthetic import make_dataset, make_instances


def group_items_by_user(dataset):
    items = defaultdict(list)
    for row in dataset.interactions.to_pylist():
        items[row["user"]].append(row["item"])
    return items


@pytest.mark.parametrize(("split", "positions"), [("test", {13}), ("validation", {12})])
def test_instances_follow_leave_one_out_with_unseen_negatives(noise, split, positions):
    seen = group_items_by_user(noise)
    instances = make_instances(noise, split).to_pylist()
    assert len(instances) == 600
    assert {row["position"] for row in instances} == positions
    for row in instances:
        items = seen[row["user"]]
        position = row["position"]
        assert row["history"] == items[position - 10 : position]
        assert row["candidates"][row["target_position"]] == row["target"] == items[position]
        assert len(set(row["candidates"]) - set(items)) == 19


def test_training_negatives_exclude_only_training_items(noise):
    seen = group_items_by_user(noise)
    instances = make_instances(noise, "train", for_tuning=True)
    assert len(instances) == 600 * 11
    test_item_negative_count = 0
    for row in instances.to_pylist():
        items = seen[row["user"]]
        assert row["history"] == items[: row["position"]][-10:]
        assert len(set(row["candidates"]) - set(items[:12])) == 19
        test_item_negative_count += items[-1] in row["candidates"]
    assert test_item_negative_count / len(instances) == pytest.approx(19 / 188, abs=0.015)


def test_target_positions_and_negatives_are_uniform(noise):
    instances = make_instances(noise, "train")
    assert chisquare(np.bincount(instances["target_position"])).pvalue > 0.001
    candidates = to_matrix(instances["candidates"])
    negatives = candidates[candidates != instances["target"].to_numpy()[:, None]]
    expected = np.zeros(200)
    for items in group_items_by_user(noise).values():
        expected[np.setdiff1d(np.arange(200), items)] += 11 * 19 / 186
    assert chisquare(np.bincount(negatives), expected).pvalue > 0.001


def test_lower_limit_gives_prefix_of_instances(noise):
    assert make_instances(noise, limit=7) == make_instances(noise).slice(0, 7)
    assert make_instances(noise, limit=7) != make_instances(noise, limit=7, seed=1)


def test_users_with_too_few_unseen_items_are_skipped_with_warning(tmp_path, caplog):
    items = [(item, f"Film {item}") for item in range(30)]
    events = [("heavy", item, item) for item in range(25)] + [("light", i, i) for i in range(4)]
    dataset = make_dataset(tmp_path, events, items)
    with caplog.at_level(logging.WARNING):
        assert make_instances(dataset)["user"].to_pylist() == [1]
    assert "1 users have fewer than 19 unseen items" in caplog.text
    assert len(make_instances(dataset, candidates=2)) == 2
    with pytest.raises(UserError, match="2 users have fewer than 29 unseen items"):
        make_instances(dataset, candidates=30)


@pytest.mark.parametrize("seed", range(10))
def test_ranks_enumerate_exactly_the_unseen_items(seed):
    rng = np.random.default_rng(seed)
    seen = [rng.permutation(12)[: rng.integers(1, 13)] for _ in range(8)]
    offsets = lengths_to_offsets(np.array(list(map(len, seen))))
    sequences = Sequences(offsets, np.concatenate(seen), 12, np.zeros(offsets[-1]))
    for user, items in enumerate(seen):
        unseen = sequences.get_unseen_items(np.array([user]), np.arange(12 - len(items))[None])
        assert unseen[0].tolist() == sorted(set(range(12)) - set(items))
