"""Timestamps, incomplete rows, event types and their weights."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from pidlr.data.dataset import DatasetSettings, build_dataset
from pidlr.data.feedback import infer_event_weight
from pidlr.data.sequences import Sequences
from pidlr.errors import UserError
from pidlr.models.ease import compute_gram_matrix
from tests.data.reading import EVENTS, read_files


def read_events(directory, text, **options):
    return read_files(directory, {"interactions.csv": text}, **options)


def format_times(values, header="timestamp"):
    lines = (f"u;{index:03};{value}" for index, value in enumerate(values))
    return "\n".join([f"user_id;item_id;{header}", *lines])


@pytest.mark.parametrize(
    ("pattern", "header"),
    [
        ("%m/%d/%y %I:%M %p", "timestamp"),
        ("%d.%m.%y %H:%M", "Bestellt"),
        ("%y/%m/%d %H:%M", "timestamp"),
        ("%A, %B %d, %Y at %I:%M%p", "purchased_at"),
        ("%d%b%Y %H:%M", "timestamp"),
        ("%a %b %d %H:%M:%S +0000 %Y", "timestamp"),
        ("%Y-%m-%d %I:%M:%S %p", "timestamp"),
        ("%d/%m/%Y;%H:%M", "Order Date;Order Time"),
        ("%Y%m%d%H%M%S", "timestamp"),
        ("%m%d%Y", "timestamp"),
        ("%Y%m%d", "t_dat"),
    ],
)
def test_random_times_are_parsed_from_each_format(tmp_path, pattern, header):
    rng = random.Random(0)
    step = timedelta(minutes=1) if "%M" in pattern else timedelta(days=1)
    start = datetime(2023, 1, 1, tzinfo=UTC)
    times = [start + step * rng.randrange(timedelta(days=700) // step) for _ in range(200)]
    rows = read_events(tmp_path, format_times([f"{time:{pattern}}" for time in times], header))
    assert rows.list_events("timestamp") == [(time.timestamp(),) for time in times]


def test_spreadsheet_day_numbers_are_dates(tmp_path):
    expected = datetime(2024, 1, 31, 18, tzinfo=UTC).timestamp()
    assert read_events(tmp_path, format_times(["45322,75"])).events[0]["timestamp"] == expected


def test_zone_offsets_are_subtracted(tmp_path):
    rows = read_events(
        tmp_path, format_times(["1 Jan 1970 03:00 +0130", "1 Jan 1970 00:00 -02:00"])
    )
    assert rows.list_events("timestamp") == [(5400,), (7200,)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_times(["01022024", "03042024"]), "data row 1: in '01022024'.*`time_format`"),
        (format_times(["1/13/2024", "2/14/2024", "13/1/2024"]), "row 3: the timestamp '13/1/2024'"),
        (format_times(["1.70001E+09"]), "a spreadsheet has rounded the timestamp"),
        (format_times(["2024-01-01;2024-01-02"], "paid;shipped"), "could be paid or shipped"),
        (format_times([1, "", ""]), "timestamp is empty in 2 rows"),
        ("user_id,item_id\nu,9.78031E+12\n", "a spreadsheet has rounded the item_id"),
    ],
)
def test_ambiguous_events_are_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_events(tmp_path, text)


def test_time_format_resolves_an_ambiguous_date(tmp_path):
    rows = read_events(tmp_path, format_times(["02/01/70"]), time_format="%d/%m/%y")
    assert rows.list_events("timestamp") == [(86400,)]


def test_incomplete_rows_are_dropped_and_counted(tmp_path):
    rows = read_events(tmp_path, EVENTS + ",a,4\nGuest,a,5\n\\N,a,6\nu,NULL,7\nu,d,\nu,e,N/A\n")
    assert rows.list_events("item_id") == [("a",), ("b",), ("c",)]
    assert +rows.report.dropped == {
        "rows without a user_id": 3,
        "rows without an item_id": 1,
        "rows without a timestamp": 2,
    }


def test_row_order_continues_across_files(tmp_path):
    files = {}
    for number, item in enumerate("kjihgfedcba", 1):
        path = files["interactions" if number == 1 else f"interactions {number}"] = tmp_path / item
        path.write_text(f"user_id,item_id\nu,{item}2\nu,{item}1\n")
    dataset = build_dataset(files, DatasetSettings(format="tables", order="rows"))
    expected = [f"{item}{number}" for item in "kjihgfedcba" for number in (2, 1)]
    assert dataset.interactions["item_id"].to_pylist() == expected


def test_negative_events_reject_an_item_unless_the_user_returns_to_it(tmp_path):
    text = """user_id,item_id,timestamp,action,qty
        u,returned,1,purchase,1
        u,returned,2,return,-1
        u,partly returned,1,purchase,12
        u,partly returned,2,return,-1
        u,cancelled,1,purchase,2
        u,cancelled,2,purchase,-2
        u,disliked,1,view,
        u,disliked,2,dislike,
        u,bought later,1,removeFromCart,1
        u,bought later,2,purchase,1
        u,shown,1,impression,
        v,returned,1,view,
    """
    rows = read_events(tmp_path, text)
    assert rows.list_events("user_id", "item_id", "weight") == [
        ("u", "bought later", 3),
        ("u", "partly returned", 3),
        ("v", "returned", 1),
    ]
    assert rows.rejections == {("u", "returned"), ("u", "cancelled"), ("u", "disliked")}
    assert rows.report.dropped.total() == 9


def test_configured_weights_replace_the_defaults_and_must_cover_every_type(tmp_path):
    text = "user_id,item_id,kind\nu,a,Return\nu,b,view\nu,c,4\n"
    options = {"columns": {"event_type": "kind"}}
    rows = read_events(tmp_path, text, event_weights={"return": 2, "view": 0, 4: -1}, **options)
    assert rows.list_events("item_id", "weight") == [("a", 2)]
    assert rows.rejections == {("u", "c")}
    with pytest.raises(UserError, match=r"types \['4', 'Return'\], which `event_weights` lacks"):
        read_events(tmp_path, text, event_weights={"view": 1}, **options)


def test_default_weights_follow_the_type_name():
    expected = {"unlike": -1, "Order Cancelled": -1, "like": 2, "addtocart": 2, "transaction": 3}
    expected |= {"returning": 1, "not_purchased": 0, "not interested": -1}
    assert {name: infer_event_weight(name) for name in expected} == expected


def test_only_a_binary_label_drops_events(tmp_path):
    assert len(read_events(tmp_path, "user,item,label\nu,a,1\nu,b,0.0\nu,c,false\n").events) == 1
    assert len(read_events(tmp_path, "user,item,label\nu,a,EMI\nu,b,0\n").events) == 2


def test_most_frequent_rating_of_zero_means_unrated(tmp_path):
    rows = read_events(tmp_path, "user,item,rating\nu,a,0\nu,b,0\nu,c,9\nu,d,NA\n")
    assert rows.list_events("rating") == [(None,), (None,), (9,), (None,)]


def test_weights_scale_the_cooccurrence_counts():
    columns = {"user": [0, 0, 0, 1], "item": [0, 1, 1, 1], "weight": [1.0, 1.0, 4.0, 1.0]}
    train = Sequences.from_interactions(pa.table(columns), 2)
    # The pairs' highest weights are 1, 4 and 1, with a mean of 2.
    assert compute_gram_matrix(train, np.arange(2)).tolist() == [[0.25, 1], [1, 4.25]]
