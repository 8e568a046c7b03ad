import random
from collections import Counter

import numpy as np

from pidlr.config import Sample
from pidlr.data.statistics import compute_statistics
from tests.synthetic import generate_planted_rows, make_dataset

ITEMS = [(name, name.upper()) for name in "abc"]


def test_dataset_is_independent_of_input_row_order(tmp_path):
    events, items, triples = generate_planted_rows(users=40)
    rows = [[(user, item, time // 5) for user, item, time in events], items, triples]
    sample = Sample(users=0.5, items=0.8)
    expected = make_dataset(tmp_path, *rows, sample=sample)
    for table in rows:
        random.Random(0).shuffle(table)
    assert make_dataset(tmp_path, *rows, sample=sample) == expected
    assert (compute_statistics(expected)["users"], compute_statistics(expected)["items"]) == (
        20,
        160,
    )


def test_timestamp_ties_are_broken_by_seeded_hash(tmp_path):
    events = [(user, item, 1) for user in range(600) for item in "abc"]
    last_items = [
        make_dataset(tmp_path, events, ITEMS, seed=seed).interactions["item"].to_numpy()[2::3]
        for seed in (0, 1)
    ]
    assert np.abs(np.bincount(last_items[0]) - 200).max() < 40
    assert 0.25 < (last_items[0] == last_items[1]).mean() < 0.42


def test_untitled_items_keep_their_events_and_dropped_rows_are_counted(tmp_path):
    events = [("u", item, time) for time, item in enumerate("abazcx")] + [("v", "a", 0)]
    dataset = make_dataset(tmp_path, events, [*ITEMS, ("x", ""), ("y", "")], repeats="first")
    assert dataset.interactions["item_id"].to_pylist() == ["a", "b", "z", "c", "x", "a"]
    assert dataset.items["title"].to_pylist()[-2:] == ["x", "z"]
    assert +Counter(dataset.dropped) == {
        "items with neither a title nor an event": 1,
        "repeated interactions": 1,
    }


def test_duplicate_titles_get_unique_labels(tmp_path):
    items = [("a", "Intro"), ("b", "intro"), ("c", "Intro #2"), ("d", "Two\nlines")]
    dataset = make_dataset(tmp_path, [("u", item, 0) for item in "abc"], items)
    assert dataset.items["label"].to_pylist() == ["Intro", "intro #2 #2", "Intro #2", "Two lines"]
    assert dataset.items["title"].to_pylist() == [title for _, title in items]


def test_label_moves_trailing_article_to_front(tmp_path):
    items = [("a", "Relic, The"), ("b", "Postino, Il (1994)"), ("c", "Girl, Another Time")]
    dataset = make_dataset(tmp_path, [("u", item, 0) for item in "abc"], items)
    assert dataset.items["label"].to_pylist() == ["The Relic", "Il Postino (1994)", items[2][1]]


def test_statistics_match_expected_counts(tmp_path):
    events = [("u", item, 0) for item in "abc"] + [("v", "a", 0)]
    triples = [("a", "actor", "X"), ("a", "writer", "X"), ("b", "actor", "Y")]
    assert compute_statistics(make_dataset(tmp_path, events, ITEMS, triples)) == {
        "users": 2,
        "items": 3,
        "interactions": 4,
        "density": 0.6667,
        "entities": 5,
        "relations": 2,
        "triples": 3,
        "mean_degree": 1.2,
        "mean_item_degree": 1,
        "test_cases": 1,
    }
