import numpy as np
import pytest

from pidlr.arrays.conversion import to_matrix
from pidlr.config import Protocol
from pidlr.data.splits import mask_latest_training
from pidlr.errors import UserError
from pidlr.models.registry import MODEL_REGISTRY
from tests.models.helpers import SCORERS, make_fitted_model, score_instances
from tests.synthetic import generate_planted_rows, make_dataset, make_instances


def group_by_split(dataset, column):
    groups = {}
    for row in dataset.interactions.to_pylist():
        groups.setdefault(row["split"], []).append(row[column])
    return groups


def test_time_split_uses_global_timestamp_cutoffs(tmp_path):
    events = [("old", f"i{t}", t) for t in range(1, 31)] + [("a", f"i{t}", t) for t in (31, 32)]
    events += [("a", "i33", 33), ("a", "i34", 34), ("b", "i35", 35), ("b", "i36", 36)]
    events += [("a", "i37", 37), ("a", "i38", 38), ("c", "i39", 39), ("c", "i40", 40)]
    items = [(f"i{t}", f"Film {t}") for t in range(1, 41)]
    times = group_by_split(
        make_dataset(tmp_path, events, items, protocol=Protocol(split="time")), "timestamp"
    )
    assert sorted(times.pop("train")) == list(range(1, 33))
    assert times == {
        "validation": [33, 36],
        "context": [34, 35, 39],
        "test": [37, 40],
        "later": [38],
    }


@pytest.fixture(scope="module")
def few_shot_dataset(tmp_path_factory):
    return make_dataset(
        tmp_path_factory.mktemp("few_shot_dataset"),
        *generate_planted_rows(),
        protocol=Protocol(cases=50),
    )


def test_few_shot_protocol_keeps_test_instances(few_shot_dataset, planted):
    users = group_by_split(few_shot_dataset, "user")
    assert (len(users["train"]), len(users["validation"])) == (45, 5)
    assert make_instances(few_shot_dataset) == make_instances(planted)
    assert len(make_instances(few_shot_dataset, "train", for_tuning=True)) == 45


@pytest.mark.parametrize("name", SCORERS)
def test_users_without_training_items_are_scored(few_shot_dataset, name):
    scores = score_instances(make_fitted_model(name, few_shot_dataset, epochs=1), few_shot_dataset)
    assert np.isfinite(scores).all(), MODEL_REGISTRY[name].title


def test_cold_start_items_are_untrained_and_fill_all_candidates(tmp_path):
    dataset = make_dataset(tmp_path, *generate_planted_rows(), protocol=Protocol(new_items=0.25))
    items = group_by_split(dataset, "item")
    warm_items = {*items["train"], *items["validation"]}
    candidates = to_matrix(make_instances(dataset, negatives="new")["candidates"])
    assert len(warm_items) == 150
    assert set(candidates.flat) == set(range(200)) - warm_items
    assert all(len(set(row)) == 20 for row in candidates)


def test_popular_negatives_are_unseen_and_as_popular_as_targets(tmp_path):
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(20, 420)
    histories = [rng.choice(400, 6, False, weights / weights.sum()) for _ in range(1500)]
    events = [
        (f"u{user}", f"i{item}", time)
        for user, history in enumerate(histories)
        for time, item in enumerate(history)
    ]
    dataset = make_dataset(tmp_path, events, [(f"i{i}", f"Film {i}") for i in range(400)])
    model = make_fitted_model("popularity", dataset)
    seen = {(row["user"], row["item"]) for row in dataset.interactions.to_pylist()}
    hit_ratios = {}
    for negatives in ("uniform", "popular"):
        instances = make_instances(dataset, candidates=2, negatives=negatives)
        assert make_instances(dataset, "test", 2, 9, negatives=negatives) == instances[:9]
        rows = instances.to_pylist()
        assert all(
            sum((row["user"], item) in seen for item in row["candidates"]) == 1 for row in rows
        )
        predicted = model.counts[to_matrix(instances["candidates"])].argmax(1).numpy()
        hit_ratios[negatives] = np.mean(predicted == instances["target_position"].to_numpy())
    assert hit_ratios["uniform"] > 0.65
    assert hit_ratios["popular"] == pytest.approx(0.5, abs=0.04)


def test_latest_training_mask_excludes_first_two_items(planted):
    positions = planted.interactions["position"].to_numpy()
    assert set(positions[mask_latest_training(planted.interactions, 2)]) == {10, 11}
    assert set(positions[mask_latest_training(planted.interactions, 50)]) == set(range(2, 12))


def test_time_split_with_constant_timestamps_is_rejected(tmp_path):
    events, items, _ = generate_planted_rows()
    with pytest.raises(UserError, match="no validation instance"):
        make_dataset(
            tmp_path,
            [(user, item, 5) for user, item, _ in events],
            items,
            protocol=Protocol(split="time"),
        )
