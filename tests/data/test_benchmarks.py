import json
import zipfile

import numpy as np
import pytest

from pidlr.artifacts.tables import read_table, write_table
from pidlr.config import Protocol
from pidlr.data.dataset import DatasetSettings, build_dataset
from pidlr.data.instances import InstanceSettings, build_instances
from pidlr.errors import UserError
from tests.synthetic import make_training_data

AMAZON_ITEMS = """\
A title: soap amp; water; brand: l39;eau; categories: beauty, bath; description: mild; salesrank: 7
B description: size: 1 oz; brand: decoy;; categories: beauty; title: scent; brand: acme; price: 9.9
C brand: acme; description: blue; brand: decoy; title: comb
D title: na; brand: na; description: na; salesrank: beauty: 12
"""
NAMES = [":odd:", "Sixx:A.M. (live)", *(f"Artist {number}" for number in range(38))]


def build_benchmark(files, source_format, split="given"):
    return build_dataset(
        files, DatasetSettings(format=source_format, protocol=Protocol(split=split))
    )


@pytest.fixture
def amazon_files(tmp_path):
    files = {role: tmp_path / f"{role}.txt" for role in ("user_sequence", "item_plain_text")}
    files["user_sequence"].write_text("u1 D B A C\nu2 C A B\n")
    files["item_plain_text"].write_text(AMAZON_ITEMS)
    return files


@pytest.mark.parametrize("split", ["given", "user"])
def test_amazon_is_split_leave_one_out_in_file_order(amazon_files, split):
    events = build_benchmark(amazon_files, "amazon", split).interactions.to_pydict()
    assert "".join(events["item_id"]) == "DBACCAB"
    assert events["split"] == [
        "train",
        "train",
        "validation",
        "test",
        "train",
        "validation",
        "test",
    ]
    assert set(events["timestamp"]) == {None}


def test_amazon_fields_become_titles_text_and_attributes(amazon_files):
    dataset = build_benchmark(amazon_files, "amazon")
    assert dataset.items.select(["title", "text"]).to_pydict() == {
        "title": ["soap & water", "scent", "comb", "untitled"],
        "text": ["l'eau. bath. mild", "acme. beauty. size: 1 oz", "acme. blue", None],
    }
    triples = dataset.triples.to_pylist()
    assert {(row["item_id"], row["relation"], row["attribute"]) for row in triples} == {
        ("A", "brand", "l'eau"),
        ("A", "category", "beauty"),
        ("A", "category", "bath"),
        ("B", "brand", "acme"),
        ("B", "category", "beauty"),
        ("C", "brand", "acme"),
    }


def test_amazon_item_without_a_line_is_rejected(amazon_files):
    amazon_files["user_sequence"].write_text("u1 A B E\n")
    with pytest.raises(UserError, match="has the item 'E'"):
        build_benchmark(amazon_files, "amazon")


def test_items_table_is_stored_with_or_without_text(amazon_files, tmp_path):
    items = build_benchmark(amazon_files, "amazon").items
    for table in (items, items.drop_columns("text")):
        write_table(tmp_path / "items.parquet", table)
        assert read_table(tmp_path / "items.parquet").to_pydict() == table.to_pydict()


@pytest.fixture(scope="module")
def sdpo(tmp_path_factory):
    """The archive's files, with each part's user sequences and cases."""
    rng = np.random.default_rng(0)
    path = tmp_path_factory.mktemp("sdpo") / "cases.zip"
    sequences, cases = {}, {}
    with zipfile.ZipFile(path, "w") as archive:
        for part in ("train", "val", "test"):
            sequences[part] = [
                rng.permutation(NAMES[:15]).tolist()[:length] for length in (15, 4, 13)
            ]
            cases[part] = [
                (
                    sequence[max(end - 10, 0) : end],
                    rng.permutation([sequence[end], *rng.choice(NAMES[15:], 19, False)]).tolist(),
                    sequence[end],
                )
                for sequence in sequences[part]
                for end in range(3, len(sequence))
            ]
            records = [
                {"historyList": "::".join(history), "itemList": items, "trueSelection": target}
                for history, items, target in cases[part]
            ]
            archive.writestr(f"cases/lastfm-{part}.json", json.dumps(records))
    return {"archive": path}, sequences, cases


def test_sdpo_trains_on_the_rebuilt_training_sequences_only(sdpo):
    files, sequences, _ = sdpo
    dataset = build_benchmark(files, "sdpo")
    names = dataset.items["item_id"].to_numpy()
    train = make_training_data(dataset).train
    rebuilt = [names[items].tolist() for items in np.split(train.items, train.offsets[1:-1])]
    assert sorted(filter(None, rebuilt)) == sorted(sequences["train"])
    assert names.tolist() == sorted(NAMES)
    assert len(set(dataset.interactions["user_id"].to_pylist())) == 9


@pytest.mark.parametrize(("split", "part"), [("validation", "val"), ("test", "test")])
def test_sdpo_instances_are_the_published_cases(sdpo, split, part):
    files, _, cases = sdpo
    dataset = build_benchmark(files, "sdpo")
    names = dataset.items["item_id"].to_numpy()
    settings = InstanceSettings(limits={split: None}, candidates=20, history_length=200)
    instances = build_instances(dataset.interactions, len(names), settings, dataset.candidates)
    assert sorted(
        (
            names[row["history"]].tolist(),
            names[row["candidates"]].tolist(),
            names[row["candidates"][row["target_position"]]],
        )
        for row in instances.to_pylist()
    ) == sorted(cases[part])


def test_sdpo_cannot_be_split_again(sdpo):
    with pytest.raises(UserError, match=r"Set protocol\.split to given"):
        build_benchmark(sdpo[0], "sdpo", "user")
