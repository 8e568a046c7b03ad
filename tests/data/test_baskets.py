"""Events with one timestamp, repeated items, and a source's own split."""

import numpy as np
import pytest

from pidlr.config import Protocol
from pidlr.data import readers
from pidlr.data.sequences import Sequences
from pidlr.errors import UserError
from tests.synthetic import make_dataset, make_instances

ITEMS = [(f"i{item}", f"Film {item}") for item in range(60)]


def generate_basket_events(seed, has_repeats):
    """Return 40 users' events, in 1 to 6 baskets of 1 to 4 items, with dates as timestamps."""
    rng = np.random.default_rng(seed)
    events = []
    for user in range(40):
        days = rng.choice(np.arange(1, 29), rng.integers(1, 7), False)
        days = np.repeat(days, rng.integers(1, 5, len(days)))
        items = rng.choice(12 if has_repeats else 60, len(days), has_repeats)
        events += [
            (f"u{user}", f"i{item}", f"2024-02-{day:02}")
            for item, day in zip(items, days, strict=True)
        ]
    return events


@pytest.mark.parametrize("has_repeats", [False, True])
@pytest.mark.parametrize("split", ["user", "time"])
def test_history_and_training_precede_the_target_timestamp(tmp_path, split, has_repeats):
    events = generate_basket_events(0, has_repeats)
    dataset = make_dataset(tmp_path, events, ITEMS, protocol=Protocol(split=split))
    rows = dataset.interactions.to_pylist()
    assert len(rows) == len(set(events))
    for part in ("validation", "test"):
        instances = make_instances(dataset, part, history_length=50).to_pylist()
        assert len(instances) >= 5
        for instance in instances:
            own = [row for row in rows if row["user"] == instance["user"]]
            timestamp = rows[instance["instance"]]["timestamp"]
            assert instance["history"]
            assert instance["history"] == [
                row["item"] for row in own if row["timestamp"] < timestamp
            ]
            assert all(row["timestamp"] < timestamp for row in own if row["split"] == "train")
            assert len(set(instance["candidates"])) == 20
            assert {row["item"] for row in own} & {*instance["candidates"]} == {instance["target"]}


@pytest.mark.parametrize(
    ("ties", "expected"),
    [
        ("group", "train train validation context test later train train train"),
        ("shuffle", "train train train train validation test train validation test"),
    ],
)
def test_ties_are_held_out_together_or_shuffled(tmp_path, ties, expected):
    events = [("u", f"i{item}", item // 2) for item in range(6)]
    events += [("v", f"i{item}", item // 2) for item in range(3)]
    dataset = make_dataset(tmp_path, events, ITEMS, protocol=Protocol(ties=ties))
    assert dataset.interactions["split"].to_pylist() == expected.split()


def test_log_with_one_basket_for_each_user_is_rejected(tmp_path):
    events = [(f"u{user}", f"i{item}", user) for user in range(3) for item in range(5)]
    with pytest.raises(UserError, match="three different timestamps"):
        make_dataset(tmp_path, events, ITEMS)


@pytest.mark.parametrize(
    ("repeats", "length", "is_kept"),
    [("auto", 10, True), ("auto", 30, False), ("keep", 30, True), ("first", 10, False)],
)
def test_repeats_are_kept_and_identical_rows_count_once(tmp_path, repeats, length, is_kept):
    events = [("u", f"i{item}", item) for item in range(length)] + [("u", "i0", length)] * 3
    dataset = make_dataset(tmp_path, events, ITEMS, repeats=repeats)
    expected = [f"i{item}" for item in range(length)] + ["i0"] * is_kept
    assert dataset.interactions["item_id"].to_pylist() == expected
    assert dataset.dropped["repeated interactions"] == 3 - is_kept


def test_sequences_with_repeats_match_sets():
    rng = np.random.default_rng(0)
    histories = [rng.integers(9, size=length) for length in rng.integers(12, size=50)]
    items = np.concatenate(histories)
    sequences = Sequences(np.cumsum([0, *map(len, histories)]), items, 10, items.astype(float))
    assert sequences.has_repeats
    assert not sequences.distinct.has_repeats
    matrix = sequences.to_matrix().toarray()
    for user, history in enumerate(histories):
        unseen = sorted(set(range(10)) - set(history))
        users = np.array([user])
        assert sequences.count_unseen(users) == len(unseen)
        assert sequences.get_unseen_items(users, np.arange(len(unseen))[None]).tolist() == [unseen]
        assert matrix[user].tolist() == [item in history for item in range(10)]


def make_given_dataset(directory, monkeypatch, parts):
    """Build a data set in which `parts` has the source's own split of each user's items."""
    read_tables = readers.READERS["tables"]

    def read_with_split(db, *arguments):
        result = read_tables(db, *arguments)
        db.execute("ALTER TABLE raw_interactions ADD COLUMN IF NOT EXISTS split VARCHAR")
        db.execute("UPDATE raw_interactions SET split = ?[item_id[2:]::INT + 1]", [parts])
        return result

    monkeypatch.setitem(readers.READERS, "tables", read_with_split)
    events = [("u", f"i{item}", item) for item in range(len(parts))]
    return make_dataset(directory, events, ITEMS, protocol=Protocol(split="given"))


@pytest.mark.parametrize(
    "parts",
    [
        "test train train validation test",
        "test train train train test",  # the last training item becomes the validation target
    ],
)
def test_given_test_targets_are_in_no_history(tmp_path, monkeypatch, parts):
    dataset = make_given_dataset(tmp_path, monkeypatch, parts.split())
    item_ids = dataset.items["item_id"].to_numpy()
    for split, expected in {
        "train": {"i2": ["i1"]},
        "validation": {"i3": ["i1", "i2"]},
        "test": {"i0": ["i1", "i2", "i3"], "i4": ["i1", "i2", "i3"]},
    }.items():
        rows = make_instances(dataset, split).to_pylist()
        assert {item_ids[row["target"]]: [*item_ids[row["history"]]] for row in rows} == expected


def test_given_split_needs_a_source_with_parts(tmp_path):
    events = [("u", f"i{item}", item) for item in range(5)]
    with pytest.raises(UserError, match="own train and test parts"):
        make_dataset(tmp_path, events, ITEMS, protocol=Protocol(split="given"))
