"""Attributes, item text, id matching, graphs, and the RecBole and KGAT layouts."""

import pytest

from pidlr.config import KgatSource, RecboleSource
from pidlr.errors import UserError
from tests.data.reading import read_files, read_rows, write_files


def read_column(directory, header, cells, **options):
    """Return the rows of a catalogue with one column, whose first three items are a, b and c."""
    ids = ["a", "b", "c", *map(str, range(len(cells)))]
    lines = [f"{item}\t{cell}" for item, cell in zip(ids, cells, strict=False)]
    return read_files(directory, {"items.tsv": "\n".join([f"id\t{header}", *lines])}, **options)


def list_values(rows, item):
    return [name for item_id, _, name in rows.triples if item_id == item]


@pytest.mark.parametrize(
    "pattern",
    [
        "{}, {}",
        "{};{}",
        "['{}', '{}']",
        '[["{}"], ["{}"]]',
        "['{}' '{}']",
        "{{{},{}}}",
        "[{{'id': 1, 'name': '{}'}}, {{'name': '{}'}}]",
    ],
)
def test_list_cells_are_split(tmp_path, pattern):
    pairs = [("Film Noir", "War"), ("War", "Drama"), ("Drama", "Film Noir")]
    rows = read_column(tmp_path, "genre", [pattern.format(*pair) for pair in pairs])
    assert [list_values(rows, item) for item in "abc"] == list(map(sorted, pairs))


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("authors", ["Doe, Jane", "Roe, Ann", "Doe, Jane"], {}),
        ("brands", ["Acme, Inc.", "Birch", "Oak, Ltd"], {}),
        ("band", ["Oak, Ash", "Ash", "Oak"], {"list_separators": {"band": None}}),
    ],
)
def test_comma_within_a_value_is_kept(tmp_path, header, cells, options):
    assert [name for *_, name in read_column(tmp_path, header, cells, **options).triples] == cells


@pytest.mark.parametrize(
    ("grouping", "decimals"), [(",", ".50"), (".", ",50 €"), (".", ""), (",", ""), ("\u00a0", "")]
)
def test_numbers_with_thousands_separators_are_binned_in_order(tmp_path, grouping, decimals):
    cells = [f"{price:,}".replace(",", grouping) + decimals for price in range(1600, 0, -100)]
    rows = read_column(tmp_path, "price", [*cells, "N/A"])
    cents = ".50" if decimals else ""
    assert list_values(rows, "a") == [f"1500{cents} to 1600{cents}"]
    assert list_values(rows, "12") == [f"100{cents} to 200{cents}"]
    assert list_values(rows, "13") == []


@pytest.mark.parametrize(
    ("header", "pattern", "note"),
    [
        ("picture", "https://example.org/{0:.0f}.png", "it has URLs"),
        ("reference", "40063813{0:05.0f}", "it looks like an identifier"),
        ("size", "{1} kg", "write its numbers as 1234.5"),
        ("type_no", "{0:.0f}", "21 values"),
    ],
)
def test_urls_and_codes_are_not_binned(tmp_path, header, pattern, note):
    cells = [pattern.format(index / 1.5, index) for index in range(31)]
    assert any(note in line for line in read_column(tmp_path, header, cells).report.notes)


def test_dates_give_their_years_and_a_total_row_is_no_item(tmp_path):
    items = "id;released\na;1979-05-25\nb;25.05.1982\nc;May 25, 1997\nTotal;3\n"
    rows = read_files(tmp_path, {"items.csv": items})
    assert [name for *_, name in rows.triples] == ["1979", "1982", "1997"]


def test_null_spellings_are_missing_and_html_entities_are_decoded(tmp_path):
    cells = ["Oak &amp; Ash", "R&notes", r"\N", "N/A", "NULL", "nan"]
    rows = read_column(tmp_path, "maker", cells)
    assert rows.triples == [("a", "maker", "Oak & Ash"), ("b", "maker", "R&notes")]


def test_text_columns_are_joined_in_order(tmp_path):
    items = """{"id": "a", "features": ["Soft", "Blue"], "note": "<p>New</p>",
                "details": {"size": "S"}}"""
    rows = read_files(tmp_path, {"items.json": items}, text_columns=["features", "note"])
    assert rows.items[0]["text"] == "Soft Blue New"
    assert rows.triples == [("a", "details size", "S")]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (
            "id,book_id,title\n1,2,A\n2,70,B\n30,80,C\n",
            "1 are in the column book_id, and 3 are in id",
        ),
        ("book_id,title\n01,A\n02,B\n30,C\n", "has the item '01', and the interactions have '1'"),
    ],
)
def test_partly_matching_id_columns_are_refused(tmp_path, items, message):
    files = {"interactions.csv": "user,book_id\nu,1\nu,2\nu,30\n", "items.csv": items}
    with pytest.raises(UserError, match=message):
        read_files(tmp_path, files)


def test_ids_written_as_floats_match_integers(tmp_path):
    files = {"interactions.csv": "user,item\n7.0,10.0\n,2.0\n", "items.csv": "id,title\n10,A\n"}
    assert read_files(tmp_path, files).list_events("user_id", "item_id") == [("7", "10")]


def test_triples_without_a_header_are_read_and_unknown_heads_are_counted(tmp_path):
    columns = {"item_id": 1, "attribute": 2, "relation": 3}
    files = {"triples.txt": "a War genre\nz War genre\n"}
    rows = read_files(tmp_path, files, triple_columns=columns)
    assert rows.triples == [("a", "genre", "War")]
    assert +rows.report.dropped == {"triples whose head is not an item": 1}


def test_rdf_items_are_matched_within_one_namespace(tmp_path):
    graph = """
        <http://x.org/item/a> <http://x.org/genre> <http://x.org/Film_Noir> .
        <http://x.org/item/b> <http://x.org/terms#year> "1979"^^<http://x.org/int> .
        <http://x.org/person/c> <http://x.org/directed> <http://x.org/item/a> .
        <http://x.org/person/c> <http://www.w3.org/2000/01/rdf-schema#label> "Zo\\u00eb"@en .
    """
    assert read_files(tmp_path, {"triples.nt": graph}).triples == [
        ("a", "directed", "Zoë"),
        ("a", "genre", "Film Noir"),
        ("b", "year", "1979"),
    ]
    with pytest.raises(UserError, match="ends in an item id"):
        read_files(tmp_path, {"triples.nt": "<http://x.org/1> <http://x.org/p> _:b ."})


def test_recbole_parts_labels_and_readable_entities_are_read(tmp_path):
    header = "user_id:token,shop_id:token,label:float\n"
    files = {
        "x.train.inter": header + "u,a,1\nu,z,0\n",
        "x.valid.inter": header + "u,b,1\n",
        "x.test.inter": header + "u,c,1\n",
        "x.link": "shop_id:token\tentity_id:token\na\te1\n",
        "x.kg": "head_id:token\trelation_id:token\ttail_id:token\ne1\thttp://x.org/genre\tFilm_Noir\n",
    }
    write_files(tmp_path, files)
    source = RecboleSource(format="recbole", folder=tmp_path, columns={"item_id": "shop_id"})
    rows = read_rows(source)
    assert rows.list_events("item_id", "split") == [
        ("a", "train"),
        ("b", "validation"),
        ("c", "test"),
    ]
    assert rows.triples == [("a", "genre", "Film Noir")]
    write_files(tmp_path, {"x.link": "item_id:token\tentity_id:token\na\tq1\n"})
    with pytest.raises(UserError, match=r"such as 'q1'.*such as 'e1'"):
        read_rows(source)


def test_kgat_layout_is_read_and_its_lists_are_not_taken_for_pairs(tmp_path):
    files = {
        "train.txt": "0 0 1\n1 1\n",
        "test.txt": "1 0\n",
        "item_list.txt": "org_id remap_id freebase_id\nX0 0 m.0a\nX1 1 m.0b\n",
        "entity_list.txt": "org_id remap_id\nm.0a 0\nm.0b 1\nAnn Lee 2\n",
        "relation_list.txt": "org_id remap_id\nhttp://x.org/ns/book.work.author 0\n",
        "kg_final.txt": "1 0 2\n",
    }
    write_files(tmp_path, files)
    rows = read_rows(KgatSource(format="kgat", folder=tmp_path))
    assert rows.list_events("user_id", "item_id", "split") == [
        ("0", "0", "train"),
        ("0", "1", "train"),
        ("1", "0", "test"),
        ("1", "1", "train"),
    ]
    assert rows.get_titles() == {"0": "X0", "1": "X1"}
    assert rows.triples == [("1", "author", "Ann Lee")]
    with pytest.raises(UserError, match=r"set item_id to 2\+"):
        read_files(tmp_path, {"interactions.txt": "0 0 1\n"}, columns={"user_id": 1, "item_id": 2})
