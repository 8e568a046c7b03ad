import gzip
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pidlr.config import KgglmSource, RecboleSource
from pidlr.data.dataset import DatasetSettings, build_dataset
from pidlr.data.sources import get_source_files
from pidlr.errors import UserError

EVENTS = "user_id,item_id,timestamp\nu,b,100\nu,a,200\nu,c,300\n"
ITEMS = "item_id,title,director\na,Alien,Ridley Scott\nb,Brazil,\nc,Cube,Ridley Scott\n"
EXPECTED_TRIPLES = [("a", "director", "Ridley Scott"), ("c", "director", "Ridley Scott")]


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        data = text if isinstance(text, bytes) else text.encode()
        (directory / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


def read_tables(directory, events=EVENTS, items=ITEMS, triples=None):
    texts = {"interactions": events, "items": items} | ({"triples": triples} if triples else {})
    write_files(directory, {f"{role}.csv": text for role, text in texts.items()})
    files = {role: directory / f"{role}.csv" for role in texts}
    return build_dataset(files, DatasetSettings(format="tables"))


def read_directory(source_class, format_name, directory, files):
    write_files(directory, files)
    source = source_class(format=format_name, folder=directory)
    return build_dataset(get_source_files(source, directory), DatasetSettings(format=format_name))


def select_rows(table, *columns):
    return list(zip(*table.select(columns).to_pydict().values(), strict=True))


def list_triples(dataset):
    return sorted(select_rows(dataset.triples, "item_id", "relation", "attribute"))


def assert_matches_example(dataset):
    assert select_rows(dataset.interactions, "user_id", "item_id", "split") == [
        ("u", "b", "train"),
        ("u", "a", "validation"),
        ("u", "c", "test"),
    ]
    assert select_rows(dataset.items, "item_id", "title") == [
        ("a", "Alien"),
        ("b", "Brazil"),
        ("c", "Cube"),
    ]
    assert list_triples(dataset) == EXPECTED_TRIPLES


RECBOLE = {
    "x.inter": "user_id:token\titem_id:token\ttimestamp:float\nu\tb\t1\nu\ta\t2\nu\tc\t3\n",
    "x.item": "item_id:token\tmovie_title:token_seq\tdirector:token\n"
    "a\tAlien\tRidley Scott\nb\tBrazil\t\nc\tCube\tRidley Scott\n",
}
KGGLM = {
    "mapping/train.txt.gz": "0\t1\t1\t100\n",
    "mapping/valid.txt.gz": "0\t0\t1\t200\n",
    "mapping/test.txt.gz": "0\t2\t1\t300\n",
    "mapping/user.txt": "new_id\trating_id\n0\tu\n",
    "mapping/product.txt": "new_id\trating_id\n0\ta\n1\tb\n2\tc\n",
    "products.txt": "pid\tname\tgenre\na\tAlien\t1\nb\tBrazil\t2\nc\tCube\t3\n",
    "i2kg_map.txt": "eid\tpid\n2\ta\n1\tb\n0\tc\n",
    "kg_final.txt": "entity_head\trelation\tentity_tail\n2\t0\t7\n0\t0\t7\n0\t0\t7\n",
    "e_map.txt": "eid\tname\n7\tRidley_Scott\n",
    "r_map.txt": "id\tname\n0\tdirected_by_director\n",
}


def test_all_formats_give_the_same_tables(tmp_path):
    assert_matches_example(read_tables(tmp_path))
    assert_matches_example(read_directory(RecboleSource, "recbole", tmp_path, RECBOLE))
    assert_matches_example(read_directory(KgglmSource, "kgglm", tmp_path, KGGLM))


def test_parquet_with_typed_columns_is_read(tmp_path):
    times = pa.array([1, 2, 3], pa.timestamp("s"))
    events = {"user_id": ["u"] * 3, "item_id": ["b", "a", "c"], "timestamp": times}
    items = {
        "item_id": ["a", "b", "c"],
        "title": ["Alien", "Brazil", "Cube"],
        "director": [["Ridley Scott"], [], ["Ridley Scott"]],
    }
    files = {"interactions": tmp_path / "e[1].parquet", "items": tmp_path / "it's.parquet"}
    pq.write_table(pa.table(events), files["interactions"])
    pq.write_table(pa.table(items), files["items"])
    assert_matches_example(build_dataset(files, DatasetSettings(format="tables")))


@pytest.mark.parametrize(
    "events",
    [
        EVENTS.replace(",", "\t"),
        EVENTS.replace(",", ";"),
        EVENTS.replace(",", ", "),
        "\ufeff" + EVENTS.replace("\n", "\r\n"),
        EVENTS.replace("user_id,item_id,timestamp", "User ID,itemId,TIMESTAMP"),
        EVENTS.replace("u,a", ",,\n\nu,a") + ",,\n",
        EVENTS.replace("u,a", "  \nu,a") + " \n",
        EVENTS.replace("\n", ",\n"),
        "Export of May\n\n" + EVENTS,
        "Export of May,,\n,,\n" + EVENTS,
        "user_id,item_id,timestamp\nu,c,2024-03-01\nu,b,2023-12-31T10:00:00Z\nu,a,2024/01/02\n",
        "user_id,item_id,timestamp\nu,c,01/03/2024\nu,b,31/12/2023\nu,a,02/01/2024 09:00\n",
        "user_id,item_id,timestamp\nu,c,3/1/2024\nu,b,12/31/2023\nu,a,1/2/2024 9:00 PM\n",
    ],
)
def test_csv_dialects_and_date_formats_are_parsed(tmp_path, events):
    assert_matches_example(read_tables(tmp_path, events))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"events": "who,item_id\nu,a\n"}, "interactions.csv has no column user_id"),
        ({"events": "user_id,item_id\n"}, "interactions.csv has no rows"),
        ({"items": ITEMS + "d,Fly, The,Kurt\n"}, "line 5 has more cells than the 3 columns"),
        ({"events": EVENTS + "u,a,soon\n"}, "the timestamp 'soon' cannot be read"),
        ({"events": "user_id,item_id,timestamp\nu,a,01/02/2024\n"}, "the day or the month"),
        ({"events": "user_id,item_id,timestamp\nu,a,01/02/03\n"}, "in '01/02/03', the day or"),
        ({"events": "user_id,item_id,rating\nu,a,good\n"}, "the rating 'good' is not a number"),
        ({"events": "user_id,item_id\nu,a\nv,b\n"}, "no user has three different items"),
        ({"items": ITEMS + "a,Aliens,\n"}, "items.csv gives the item 'a' more than one title"),
        ({"items": "item_id,title\na,Amélie\n".encode("latin-1")}, "items.csv cannot be read"),
        ({"items": "item_id,title\n1,Alien\n"}, "ids like '1', and they have ids like 'a'"),
        ({"triples": "item_id,relation,attribute\nQ1,r,x\n"}, "triples.csv occurs in the inter"),
    ],
)
def test_invalid_input_error_names_file_and_cause(tmp_path, files, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read_tables(tmp_path, **files)


def test_ids_and_titles_are_kept_verbatim(tmp_path):
    events = "user_id,item_id,timestamp\n7,007,1\n7,7,2\n7,#8,3\n"
    items = "item_id,title\n007,NA\n7,None\n#8,1984\n"
    dataset = read_tables(tmp_path, events, items, "item_id,relation,attribute\n7,size,7\n")
    assert select_rows(dataset.items, "item_id", "title") == [
        ("#8", "1984"),
        ("007", "NA"),
        ("7", "None"),
    ]
    assert dataset.interactions["item"].to_pylist() == [1, 2, 0]
    assert list_triples(dataset) == [("7", "size", "7")]


def test_kgglm_names_are_normalized(tmp_path):
    graph = {
        "kg_final.txt": "entity_head\trelation\tentity_tail\n2\t0\t7\n2\t1\t8\n2\t1\t9\n",
        "e_map.txt": "eid\tname\n7\tCategory:American_films\n8\t%22Al%22_Roe\n9\tm.0abc\n",
        "r_map.txt": "id\tname\n0\tbelong_to_category\n1\twrote_by_writter\n",
    }
    dataset = read_directory(KgglmSource, "kgglm", tmp_path, KGGLM | graph)
    assert list_triples(dataset) == [
        ("a", "category", "American films"),
        ("a", "writer", '"Al" Roe'),
    ]


def test_entity_has_same_index_in_all_relations(tmp_path):
    graph = "item_id,relation,attribute\na,writer,Ridley Scott\nb,writer,Terry Gilliam\n"
    entities = select_rows(read_tables(tmp_path, triples=graph).triples, "attribute", "entity")
    assert sorted(entities) == [*[("Ridley Scott", 0)] * 3, ("Terry Gilliam", 1)]


def test_unnamed_entities_are_described_by_the_graph(tmp_path):
    edges = [
        ("m.a", "film.film.directed_by", "m.scott"),
        ("m.scott", "film.director.film", "m.a"),  # the inverse of the previous edge
        ("m.c", "film.film.directed_by", "m.scott"),
        ("m.b", "film.film.directed_by", "m.gilliam"),  # linked to only one item
        ("m.a", "film.film.sequel", "m.c"),  # named by the item's title
        ("m.x", "film.actor.film", "m.b"),
        ("m.x", "film.actor.film", "m.c"),
        ("m.b", "film.film.actor", "m.y"),
        ("m.c", "film.film.actor", "m.y"),
    ]
    files = RECBOLE | {
        "x.item": "item_id:token\ttitle:token_seq\tclass:token_seq\trelease_year:token\n"
        "a\tAlien\tHorror Sci-Fi\t1979\nb\tBrazil\t\tV\nc\tCube\t\t\n",
        "x.link": "item_id:token\tentity_id:token\na\tm.a\nb\tm.b\nc\tm.c\n",
        "x.kg": "head_id:token\trelation_id:token\ttail_id:token\n"
        + "".join("\t".join(edge) + "\n" for edge in edges),
    }
    assert list_triples(read_directory(RecboleSource, "recbole", tmp_path, files)) == [
        ("a", "class", "Horror"),
        ("a", "class", "Sci-Fi"),
        ("a", "directed by", "same as Cube"),
        ("a", "release year", "1979"),
        ("a", "sequel", "Cube"),
        ("b", "actor", "same as Brazil"),
        ("b", "actor", "same as Brazil (2)"),
        ("c", "actor", "same as Brazil"),
        ("c", "actor", "same as Brazil (2)"),
        ("c", "directed by", "same as Cube"),
    ]
