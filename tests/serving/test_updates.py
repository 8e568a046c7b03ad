"""Updates: their effect, their atomicity, and how they are saved."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pidlr import Recommender
from pidlr.errors import UnknownNameWarning, UserError
from pidlr.serving.arguments import Event
from pidlr.serving.export_format import Export
from pidlr.serving.histories import History, ItemEvent
from tests.serving.helpers import change_export, get_ids, remove_reranker


@pytest.fixture
def recommender(export_directory):
    remove_reranker(Export.read_directory(export_directory)).write_directory(export_directory)
    return Recommender.load(export_directory)


def apply_updates(recommender):
    recommender.add_item("new", "New Film", {"taste": "kind 3"})
    recommender.add_events([("visitor", "i3"), ("visitor", "new")])
    recommender.remove_item("Film 11")


def rank_all(recommender):
    return recommender.recommend(user="visitor" if recommender.knows("visitor") else None, top=300)


def test_events_count_from_the_next_request(recommender):
    expected_new = recommender.recommend(["i3", "i11"])
    expected_known = recommender.recommend(["i5"], user="u1")
    with pytest.warns(UnknownNameWarning):
        unknown = recommender.add_events([("new", "i3"), {"user_id": "new", "item_id": "gone"}])
    recommender.add_events(pa.table({"user_id": ["new", "u1"], "item_id": ["Film 11", "i5"]}))
    assert unknown.items == ["gone"]
    assert recommender.recommend(user="new") == expected_new
    assert recommender.recommend(user="u1") == expected_known
    assert pa.concat_tables(recommender.recommend_users(top=1))["user_id"][-1].as_py() == "new"


def test_event_type_has_its_default_weight_if_the_source_sets_none(recommender):
    recommender.add_events([("a", "i3", 1, None, "purchase"), ("a", "i11", 2, None, "return")])
    assert recommender.recommend(user="a") == recommender.recommend(["i3"], exclude=["i11"])


def test_event_types_and_ratings_follow_the_source(recommender, export_directory):
    weights = {"buy": 3, "hover": 0, "return": -1}
    export = change_export(
        Export.read_directory(export_directory), event_weights=weights, min_rating=3
    )
    export.write_directory(export_directory)
    assert recommender.reload()
    types = {"i3": "Buy", "i4": "hover", "i11": "buy"}
    events = [{"user": "a", "item": item, "event_type": name} for item, name in types.items()]
    recommender.add_events(events)
    recommender.add_events([("a", "i11", None, None, "return"), ("a", "i19", None, 1)])
    expected = recommender.recommend(["i3"], exclude=["i11", "i19"], top=300)
    assert recommender.recommend(user="a", top=300) == expected
    with pytest.raises(UserError, match=r"'like' is not in .*: buy, hover, return"):
        recommender.add_events([{"user": "a", "item": "i1", "event_type": "like"}])


@pytest.mark.parametrize(
    ("has_repeats", "expected"), [(False, [1, 4, 2, 3]), (True, [1, 4, 2, 3, 1, 1])]
)
def test_history_orders_events_by_time_and_counts_identical_ones_once(has_repeats, expected):
    history = History(0, np.array([1, 2, 3]), np.array([10.0, 20, 30]), np.zeros(0, int))
    events = [ItemEvent(2, 20), ItemEvent(1), ItemEvent(4, 15), ItemEvent(1)]
    assert history.with_events(events, has_repeats).items.tolist() == expected


@pytest.mark.parametrize("timestamp", ["2024-01-01", "2024-01-01T01:00+01:00", 1704067200000])
def test_timestamp_is_converted_to_seconds(timestamp):
    assert Event(user_id="a", item_id="b", timestamp=timestamp).timestamp == 1704067200


def test_removed_item_is_not_returned_until_it_is_restored(recommender):
    before = recommender.recommend(["i3"])
    removed = before[0].item_id
    recommender.remove_item(removed)
    assert removed not in get_ids(recommender.recommend(["i3"], top=300))
    assert removed not in get_ids(recommender.find_similar_items("i3", top=300))
    assert recommender.recommend(candidates=[removed]) == []
    assert not recommender.recommend([removed]).unknown
    recommender.add_item(removed, before[0].title)
    assert recommender.recommend(["i3"]) == before


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("add_item", ("x", None, {})),
        ("add_item", ("x", 1984, {})),
        ("add_item", (None, "X", {})),
        ("add_item", ("x", "X", {"colour": "red"})),
        ("add_item", ("i1", "X", {})),
        ("add_events", ([("visitor", "i1"), ("visitor", "i2", "soon")],)),
        ("add_events", ([("visitor", "i1", 1, 5, None, "extra")],)),
        ("remove_item", ("gone",)),
    ],
)
def test_refused_update_changes_nothing(recommender, method, arguments):
    before = rank_all(recommender)
    with pytest.raises(UserError):
        getattr(recommender, method)(*arguments)
    assert rank_all(recommender) == before
    recommender.add_item("x", "X")
    assert len(rank_all(recommender)) == 201


def test_concurrent_writers_and_readers_lose_nothing(recommender):
    def run_task(index):
        if index % 2:
            return len(recommender.recommend(["i3"], top=300))
        recommender.add_item(f"new{index}", f"New {index}", {"taste": f"kind {index % 8}"})
        recommender.add_events([("visitor", f"new{index}")])
        return 199

    with ThreadPoolExecutor(6) as pool:
        assert all(199 <= length <= 219 for length in pool.map(run_task, range(40)))
    assert len(rank_all(recommender)) == 200  # the visitor has seen all added items
    kind_2 = get_ids(recommender.recommend(where={"taste": "kind 2"}, top=300))
    assert {item for item in kind_2 if "new" in item} == {f"new{i}" for i in range(2, 40, 8)}


@pytest.mark.parametrize("name", ["recommender", "other"])
def test_saved_updates_are_loaded(recommender, tmp_path, name):
    apply_updates(recommender)
    recommender.save(tmp_path / name)
    recommender.add_events([("visitor", "i19")])
    recommender.save(tmp_path / name)
    assert len(rank_all(recommender)) == 197
    assert rank_all(Recommender.load(tmp_path / name)) == rank_all(recommender)


def test_save_does_not_overwrite_unrelated_files(recommender, tmp_path):
    (tmp_path / "items.parquet").write_text("mine")
    with pytest.raises(UserError, match="would be overwritten"):
        recommender.save(tmp_path)
    assert (tmp_path / "items.parquet").read_text() == "mine"


def test_interrupted_append_is_ignored_and_repaired(recommender, export_directory):
    before = rank_all(recommender)
    apply_updates(recommender)
    recommender.save()
    log_path = export_directory / "updates.jsonl"
    log_path.write_bytes(log_path.read_bytes()[:-9])
    restarted = Recommender.load(export_directory, autosave=True)
    assert rank_all(restarted) == before
    apply_updates(restarted)
    assert rank_all(Recommender.load(export_directory)) == rank_all(recommender)


def test_export_is_old_or_new_after_a_kill_at_every_rename(export_directory, monkeypatch):
    old = Export.read_directory(export_directory)
    new = change_export(remove_reranker(old), {"items.parquet": b"a", "triples.parquet": b"b"})
    (export_directory / "notes.txt").write_text("mine")
    outcomes = []
    for allowed_count in range(2 * len(new.files) + 1):
        rename_counter = count()

        def rename_until_limit(source, target, counter=rename_counter, limit=allowed_count):
            if next(counter) == limit:
                raise KeyboardInterrupt
            os.replace(source, target)  # noqa: PTH105

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", rename_until_limit)
            with pytest.raises(KeyboardInterrupt):
                new.write_directory(export_directory)
        outcomes.append(Export.read_directory(export_directory))
        old.write_directory(export_directory)
    assert outcomes == [old] * (len(new.files) + 1) + [new] * len(new.files)
    new.write_directory(export_directory)
    names = {path.name for path in export_directory.iterdir()} - {".lock"}
    assert names == {*new.files, "recommender.json", "notes.txt"}


def test_export_is_readable_while_it_is_replaced(export_directory):
    old = Export.read_directory(export_directory)
    new = change_export(old, {"items.parquet": b"a", "triples.parquet": b"b"})
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(
            lambda: [export.write_directory(export_directory) for export in [new, old] * 10]
        )
        while not writer.done():
            assert Export.read_directory(export_directory) in (old, new)
        writer.result()


def test_updates_are_replayed_on_a_new_export(recommender, export_directory):
    apply_updates(recommender)
    recommender.save()
    recommender.remove_item("i19")  # not saved
    export = Export.read_directory(export_directory)
    items = export.read_table("items").to_pylist()
    items[-1] |= {"item_id": "new", "title": "Exported"}
    pq.write_table(pa.Table.from_pylist(items), buffer := io.BytesIO())
    change_export(export, {"items.parquet": buffer.getvalue()}).write_directory(export_directory)
    assert recommender.reload()
    assert not recommender.reload()
    assert recommender.title("new") == "Exported"
    item_ids = get_ids(rank_all(recommender))
    assert {item["item_id"] for item in items} - set(item_ids) == {"i3", "new", "i11", "i19"}
    assert len(item_ids) == 196
