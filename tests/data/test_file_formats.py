"""Containers, encodings, separators and quoting."""

import csv
import gzip
import io
import json
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pidlr.errors import UserError
from tests.data.reading import EVENTS, read_files

EXPECTED = [("u", "a", 1), ("u", "b", 2), ("u", "c", 3)]
RECORDS = [dict(zip(("user_id", "item_id", "timestamp"), row, strict=True)) for row in EXPECTED]
BODY = EVENTS.partition("\n")[2]
NUMBERS = {"columns": {"user_id": 1, "item_id": 2, "timestamp": 3}}


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def build_workbook(sheets):
    """Return a minimal xlsx file with the rows of each of `sheets`."""

    def format_cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    namespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    members = {
        f"xl/worksheets/{name}.xml": "<worksheet><sheetData>"
        + "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
        + "</sheetData></worksheet>"
        for name, rows in sheets.items()
    }
    entries = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    members["xl/workbook.xml"] = (
        f'<workbook xmlns:r="{namespace}"><sheets>{entries}</sheets></workbook>'
    )
    targets = "".join(
        f'<Relationship Id="{name}" Type="{namespace}/worksheet" Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    members["xl/_rels/workbook.xml.rels"] = f"<Relationships>{targets}</Relationships>"
    members["_rels/.rels"] = (
        f'<Relationships><Relationship Id="book" Type="{namespace}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>'
    )
    return build_zip(members)


@pytest.mark.parametrize(
    ("suffix", "content", "options"),
    [
        ("jsonl.gz", gzip.compress("\n".join(map(json.dumps, RECORDS)).encode()), {}),
        ("json", json.dumps(RECORDS, indent=2), {}),
        ("zip", build_zip({"log/events.csv": EVENTS, "__MACOSX/._events.csv": "x"}), {}),
        ("zip", build_zip({"log/events.csv": EVENTS, "README": "x"}), {"member": "events.csv"}),
        ("dat", BODY.replace(",", "::"), NUMBERS),
        ("txt", BODY.replace(",", "  "), NUMBERS),
        ("txt", EVENTS.replace(",", " "), {}),
        ("csv", EVENTS, NUMBERS),
        ("csv", EVENTS.replace(",", "~"), {"separator": "~"}),
        ("csv", EVENTS.replace("\n", "\r\n", 2).replace("2\n", "2\r"), {}),
        ("csv", EVENTS.encode("utf-16"), {}),
        ("csv", EVENTS.replace("u,b", "\ufeffuser_id,item_id,timestamp\nu,b"), {}),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_each_file_format_gives_the_same_events(tmp_path, suffix, content, options):
    rows = read_files(tmp_path, {f"interactions.{suffix}": content}, **options)
    assert rows.list_events("user_id", "item_id", "timestamp") == EXPECTED


def test_workbook_keeps_integer_ids_and_needs_a_sheet_name_if_it_has_several(tmp_path):
    sheets = {"Notes": [["x"]], "Log": [["Sales"], ["user", "item"], [7, 10], ["007", 2.5]]}
    rows = read_files(tmp_path, {"interactions.xlsx": build_workbook(sheets)})
    assert rows.list_events("user_id", "item_id") == [("007", "2.5"), ("7", "10")]
    files = {"interactions.xlsx": build_workbook(sheets | {"Old": [["user", "item"], [1, 2]]})}
    with pytest.raises(UserError, match=r"\['Log', 'Old'\].*`member`"):
        read_files(tmp_path, files)
    assert read_files(tmp_path, files, member="Old").list_events("item_id") == [("2",)]


def test_parquet_directory_is_read_with_its_partition_column(tmp_path):
    table = pa.Table.from_pylist(RECORDS).append_column("action", [["buy", "return", "buy"]])
    pq.write_to_dataset(table, tmp_path / "log", ["action"])
    (tmp_path / "log" / "_SUCCESS").touch()
    rows = read_files(tmp_path, {}, interactions=tmp_path / "log")
    assert rows.list_events("item_id") == [("a",), ("c",)]
    assert rows.rejections == {("u", "b")}


def test_each_file_has_its_own_encoding(tmp_path):
    files = {
        "interactions.csv": "user_id,item_id\nZoë,a\n".encode("cp1252"),
        "items.csv": "item_id,title\na,Amélie\n",
    }
    rows = read_files(tmp_path, files, encoding={"interactions": "cp1252"})
    assert rows.list_events("user_id") == [("Zoë",)]
    assert rows.get_titles() == {"a": "Amélie"}


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        ("\t", ['"Heroes', "B", 'Single 12"'], None),
        ("\t", ['"Heroes', 'Single 12"', "C"], None),
        ("\t", ['"Weird Al" Live', "One, Two, Three, Go", "C"], None),
        ("\t", ["A", "B", '"Never closed'], None),
        ("\t", ['"Two\nlines"', '"12"" mix"', "C"], ["Two\nlines", '12" mix', "C"]),
        (";", [r'"The \"B\" side"', "B", "C"], ['The "B" side', "B", "C"]),
    ],
)
def test_quotes_do_not_merge_or_change_rows(tmp_path, separator, cells, expected):
    lines = map(separator.join, [("item_id", "title"), *zip("abc", cells, strict=True)])
    rows = read_files(tmp_path, {"items.txt": "\n".join(lines)})
    assert list(rows.get_titles().values()) == (expected or cells)


@pytest.mark.parametrize("last_title", ['Single 12"', "C"])
def test_stray_quote_in_csv_is_refused_with_its_line_and_a_working_option(tmp_path, last_title):
    files = {"items.csv": f'item_id,title\nz,Z\na,"Heroes\nb,B\nc,{last_title}\n'}
    with pytest.raises(UserError, match=r"items\.csv, line 3 has a quote.*`quoting`"):
        read_files(tmp_path, files)
    assert read_files(tmp_path, files, quoting={"items": "none"}).get_titles()["a"] == '"Heroes'


def test_stray_quotes_around_short_and_empty_rows_are_refused(tmp_path):
    items = 'item_id,title,genre,year\na,"Heroes\n\nb,B,War\nc,Single 12"\n'
    with pytest.raises(UserError, match="line 2 has a quote"):
        read_files(tmp_path, {"items.csv": items})


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_random_titles_survive_a_standard_writer(tmp_path, separator):
    rng = random.Random(0)
    titles = {
        item: f"<{''.join(rng.choices('ab ,;|\t\n\\"é', k=12))}>"
        for item in ["a", *map(str, range(300))]
    }
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("item_id", "title"), *titles.items()])
    actual = read_files(tmp_path, {"items.csv": text.getvalue()}).get_titles()
    assert actual == titles | {"b": "b", "c": "c"}


def test_terminal_escapes_are_removed_from_cells_and_headers(tmp_path):
    items = "item_id,title,\x1b[31mtag\na,\x1b]0;x\x07Alien\x1b[2J,\x9b1\u202ered&#157;\n"
    rows = read_files(tmp_path, {"items.csv": items})
    assert rows.get_titles()["a"] == "Alien"
    assert rows.triples == [("a", "tag", "1red")]
    assert all(note.isprintable() for note in rows.report.notes)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("interactions.csv", "\x1b[2Jwho,item_id\nu,a\n", "has no column user_id"),
        ("interactions.csv", EVENTS + "u,d,4,\x1b[2J\n", "line 5 has more cells"),
        ("interactions.csv", BODY, "give its number if there is no header"),
        ("interactions.jsonl", '{"user_id": 1}\n{\x1b[2J\n', "is not valid JSON"),
        ("interactions.csv.gz", gzip.compress(EVENTS.encode())[:-12], "cannot be read"),
        ("interactions.zip", EVENTS, "cannot be read"),
        ("interactions.parquet", EVENTS, "cannot be read as a table"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_malformed_file_raises_a_printable_error(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}") as error:
        read_files(tmp_path, {name: content})
    assert str(error.value).isprintable()
