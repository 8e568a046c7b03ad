"""Filters, diversity, similar items, and the validation of arguments."""

import csv
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from pidlr.errors import UnknownNameWarning, UserError
from tests.serving.helpers import get_ids


def read_groups(path, key_column, value_column):
    groups = defaultdict(set)
    with path.open() as file:
        for row in csv.DictReader(file):
            groups[row[key_column]].add(row[value_column])
    return groups


@pytest.mark.parametrize("seed", range(5))
def test_filters_apply_before_the_top_is_cut(exported, recommender, seed):
    attributes = read_groups(exported.directory / "triples.csv", "item_id", "attribute")
    seen = read_groups(exported.directory / "events.csv", "user_id", "item_id")[f"u{seed}"]
    rng = np.random.default_rng(seed)
    tastes = [f"kind {taste}" for taste in rng.choice(8, 3, replace=False)]
    tags = [f"tag {tag}" for tag in rng.choice(40, 2, replace=False)]
    matches = [i for i, values in attributes.items() if values & {*tastes} and values & {*tags}]
    allowed = [item for item in matches[3:] if item not in seen]
    request = {"user": f"u{seed}", "top": 8, "rerank": False}
    filters = {"exclude": matches[:3], "where": {"Taste": tastes, "noise": tags}}

    items = recommender.recommend(**request, **filters)
    assert len(items) == 8
    assert set(get_ids(items)) <= set(allowed)
    assert items == recommender.recommend(**request, candidates=allowed)
    (table,) = recommender.recommend_users([f"u{seed}"], 8, False, **filters)
    assert table["item_id"].to_pylist() == get_ids(items)


def test_exclude_removes_every_item_with_an_ambiguous_title(recommender):
    for item_id in ("a", "b"):
        recommender.add_item(item_id, "POSTAGE", {"taste": "kind 9"})
    where = {"taste": "KIND 9"}  # a value that only added items have
    assert sorted(get_ids(recommender.recommend(where=where))) == ["a", "b"]
    assert recommender.recommend(where=where, exclude="postage") == []


def test_unknown_names_are_reported_and_skipped(recommender):
    with pytest.warns(UnknownNameWarning, match="users: 'nobody'.*items: 'gone', '77'"):
        items = recommender.recommend(["i3", "gone", 77], user="nobody", rerank=False)
    assert (items.unknown.users, items.unknown.items) == (["nobody"], ["gone", "77"])
    assert items == recommender.recommend(["i3"], rerank=False)
    with pytest.warns(UnknownNameWarning, match="taste: kind 99"):
        assert recommender.recommend(where={"taste": "kind 99"}) == []
    with pytest.warns(UnknownNameWarning, match="nobody"):
        table = pa.concat_tables(recommender.recommend_users(["u1", "nobody", "u2"], 1, False))
    assert table["user_id"].to_pylist() == ["u1", "nobody", "u2"]
    assert table["item_id"][1].as_py() == recommender.recommend()[0].item_id


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"top": 0}, "'top' is invalid"),
        ({"top": 2.5}, "'top' is invalid"),
        ({"top": True}, "'top' is invalid"),
        ({"history": [None]}, "'history.0' is invalid: expected a string or an integer"),
        ({"history": ["\ud800"]}, "'history.0' is invalid"),
        ({"history": {"i1": 1}}, "'history' is invalid"),
        ({"user": ["u1"]}, "'user' is invalid"),
        ({"diversity": float("nan")}, "'diversity' is invalid"),
        ({"query": " "}, "'query' is invalid"),
        ({"where": "taste"}, "'where' is invalid"),
        ({"where": {"taste": None}}, "'where.taste' is invalid"),
        ({"where": {"colour": "red"}}, "'colour' is not one of the attributes: noise, taste"),
        ({"history": ["i1"], "top": 201}, "at most 200"),
    ],
)
def test_invalid_argument_is_named(recommender, arguments, message):
    with pytest.raises(UserError, match=message):
        recommender.recommend(**arguments)


def test_numpy_values_and_iterators_are_accepted(recommender):
    expected = recommender.recommend(["i3", "i11"], top=3, rerank=False)
    assert recommender.recommend(np.array(["i3", "i11"]), top=np.int64(3), rerank=False) == expected
    assert recommender.recommend(iter(["i3", "i11"]), top=3, rerank=False) == expected


@pytest.mark.parametrize("rerank", [False, True])
def test_diversity_keeps_the_best_item_and_adds_clusters(recommender, rerank):
    def recommend(diversity):
        return get_ids(recommender.recommend(["i3", "i11"], rerank=rerank, diversity=diversity))

    def count_clusters(item_ids):
        return len({int(item_id[1:]) % 8 for item_id in item_ids})

    assert count_clusters(recommend(0)) == 1
    assert count_clusters(recommend(0.9)) >= 4
    assert len(set(recommend(0.9))) == 10
    assert not {"i3", "i11"} & set(recommend(1))
    if not rerank:
        assert recommend(0.9)[0] == recommend(0)[0]
        assert recommend(1e-9) == recommend(0)
    assert recommender.recommend(["i3"], candidates=[], diversity=0.5, rerank=rerank) == []


def test_similar_items_share_the_cluster_and_have_true_reasons(exported, recommender):
    attributes = read_groups(exported.directory / "triples.csv", "item_id", "attribute")
    users = read_groups(exported.directory / "events.csv", "item_id", "user_id")
    items = recommender.find_similar_items("Film 3", top=5, exclude=["i11"])
    assert [int(item_id[1:]) % 8 for item_id in get_ids(items)] == [3] * 5
    assert not {"i3", "i11"} & set(get_ids(items))
    for item in items:
        assert sum(item.parts.values()) == pytest.approx(item.score)
        texts = defaultdict(set)
        for reason in item.reasons:
            texts[reason.part].add(reason.text)
        shared_count = len(users["i3"] & users[item.item_id])
        assert texts["co-occurrence"] == {f"often chosen with Film 3 ({shared_count} users)"}
        values = {
            text.partition(": ")[2].removesuffix(", like Film 3") for text in texts["attributes"]
        }
        assert values <= attributes["i3"] & attributes[item.item_id]
    with pytest.raises(UserError, match="No item has"):
        recommender.find_similar_items("gone")
