"""User-supplied tables: column aliases, encodings, attributes, filters and size limits."""

import gzip

import pyarrow as pa
import pytest

from pidlr.data.dataset import DatasetSettings, build_dataset
from pidlr.errors import UserError

ROWS = [
    (f"u{user}", f"p{(user + step) % 20}", 1_700_000_000 + 60 * step, 1 + step)
    for user in range(20)
    for step in range(5)
]
ITEMS = "item_id,title\n" + "".join(f"p{i},Thing {i}\n" for i in range(20))


def format_events(header="user_id,item_id,timestamp,rating", rows=ROWS):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]).lstrip()


def read_dataset(directory, events=None, items=ITEMS, name="events.csv", **settings):
    files = {"interactions": directory / name, "items": directory / "items.csv"}
    for path, text in zip(files.values(), (events or format_events(), items), strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return build_dataset(files, DatasetSettings(format="tables", **settings))


@pytest.mark.parametrize(
    "overrides",
    [
        {
            "events": format_events("userId,movieId,timestamp,rating"),
            "items": ITEMS.replace("item_id", "movieId"),
        },
        {
            "events": format_events("CustomerID,SKU,Order Date,Stars"),
            "items": ITEMS.replace("item_id,title", "id,Product Name"),
        },
        {
            "events": format_events("who,what,when,rating"),
            "columns": {"user_id": "Who", "item_id": "what", "timestamp": "when"},
        },
        {
            "events": format_events(""),
            "columns": {"user_id": 1, "item_id": 2, "timestamp": 3, "rating": 4},
        },
        {
            "events": format_events(
                rows=[(user, item, time * 1000, rating) for user, item, time, rating in ROWS]
            )
        },
        {"events": gzip.compress(format_events().encode()), "name": "events.csv.gz"},
        {
            "events": pa.compress(format_events().encode(), "zstd", asbytes=True),
            "name": "events.csv.zst",
        },
        {
            "events": format_events().encode("utf-16"),
            "items": ITEMS.encode("utf-16"),
            "encoding": "utf-16",
        },
        {"items": ITEMS.replace("title", "words"), "item_columns": {"title": "words"}},
    ],
)
def test_equivalent_file_layouts_give_same_tables(tmp_path, overrides):
    expected = read_dataset(tmp_path)
    actual = read_dataset(tmp_path, **overrides)
    assert actual.interactions == expected.interactions
    assert actual.items == expected.items


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"events": format_events("user_id,item_id,date,time")}, "timestamp could be date or time"),
        (
            {"events": format_events("buyer,item_id,timestamp,rating")},
            "has no column user_id.*buyer.*`columns`",
        ),
        ({"columns": {"timestamp": "moment"}}, "has no column moment"),
        (
            {"events": format_events(rows=[*ROWS, ("u", "p1", 1_700_000_000_000, 1)])},
            "mixes seconds",
        ),
        (
            {"events": format_events("user_id,item_id,timestamp,x"), "min_rating": 3},
            "has no rating",
        ),
        ({"k_core": 6}, "leave no interaction"),
        ({"attributes": ["colour"]}, "items.csv has no column colour"),
        ({"items": ITEMS.replace("Thing", "Café").encode("cp1252")}, "items.csv.*`encoding`"),
    ],
)
def test_ambiguous_or_invalid_input_raises_specific_error(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path, **overrides)


def test_cp1252_file_is_decoded(tmp_path):
    items = ITEMS.replace("Thing", "€ Café").encode("cp1252")
    assert (
        read_dataset(tmp_path, items=items, encoding="cp1252").items["title"][0].as_py()
        == "€ Café 0"
    )


def test_identifier_text_and_empty_columns_are_not_attributes(tmp_path):
    lines = [
        f"p{i};Thing {i};a|b{i % 2};{i},5;{90001 + i};http://x/{i};{i % 3};"
        f"one two three four five six {i};"
        for i in range(20)
    ]
    items = "\n".join(["item_id;title;tags;price;barcode;url;brand_id;about;unused", *lines])
    dataset = read_dataset(tmp_path, items=items)
    attributes = [
        (row["relation"], row["attribute"])
        for row in dataset.triples.to_pylist()
        if row["item_id"] == "p4"
    ]
    assert attributes == [("brand id", "1"), ("price", "3.5 to 4.5"), ("tags", "a"), ("tags", "b0")]
    assert [note for note in dataset.notes if note.startswith("left out")] == [
        "left out the column barcode: it looks like an identifier",
        "left out the column url: it has URLs or file names",
        "left out the column unused: it is empty",
    ]
    assert dataset.items["text"][0].as_py() == "one two three four five six 0"
    assert set(
        read_dataset(tmp_path, items=items, attributes=["URL"]).triples["relation"].to_pylist()
    ) == {"url"}


def test_filters_report_dropped_row_counts(tmp_path):
    # The 3-core drops p20, which has two users, and then user "x", who has two items left.
    rows = [*ROWS, *(("x", item, 1_700_000_000, 5) for item in ("p0", "p1", "p20"))]
    rows += [("u0", "p20", 1_700_000_000, 5)]
    dataset = read_dataset(
        tmp_path, format_events(rows=rows), ITEMS + "p20,Rare\n", min_rating=2, k_core=3
    )
    assert (len(dataset.interactions), len(dataset.items), len(dataset.dismissed)) == (80, 20, 20)
    assert dataset.format_report()[-3:] == [
        "left out 20 interactions below min_rating",
        "left out 4 interactions outside the k-core",
        "left out 1 items outside the k-core",
    ]


def test_input_above_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("pidlr.data.limits.MAX_ROWS", 100)
    monkeypatch.setattr("pidlr.data.dataset.MAX_ITEMS", 20)
    assert len(read_dataset(tmp_path).interactions) == 100
    with pytest.raises(UserError, match=r"events\.csv has more than the 100 rows"):
        read_dataset(tmp_path, format_events(rows=ROWS + ROWS[:1]))
    with pytest.raises(UserError, match=r"items\.csv has 21 items.* `sample`"):
        read_dataset(tmp_path, items=ITEMS + "p20,One more\n")
    assert read_dataset(tmp_path, items=ITEMS + "p20,One more\n", k_core=2).items.num_rows == 20

    files = dict.fromkeys(["interactions", "interactions 2"], tmp_path / "events.csv")
    with pytest.raises(UserError, match="the interactions have more than the 100 rows"):
        build_dataset(files, DatasetSettings(format="tables"))
