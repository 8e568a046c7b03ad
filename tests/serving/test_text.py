"""Queries, and the text of added items. The tiny encoder matches only equal or overlapping text."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from pidlr import Recommender
from pidlr.errors import UserError
from pidlr.serving.cold_start import compute_borrowed_scores
from pidlr.serving.export_format import Export
from tests.serving.helpers import change_export, get_ids


@pytest.mark.parametrize("history", [[], ["i3", "i11"]])
def test_query_finds_its_title_and_adds_a_part_with_a_reason(recommender, history):
    request = {"history": history, "rerank": False}
    items = recommender.recommend(**request, query="Film 131", top=5)
    assert items[0].item_id == "i131"
    assert items[0].reasons[0].text == "matches the query (similarity 1.00)"
    assert [item.score for item in items] == sorted((item.score for item in items), reverse=True)
    for item in items:
        assert sum(item.parts.values()) == pytest.approx(item.score)
        (plain,) = recommender.recommend(**request, candidates=[item.item_id])
        expected = plain.score if history else 0
        assert item.score - item.parts["query"] == pytest.approx(expected, abs=1e-4)
    assert "i131" not in get_ids(recommender.recommend(**request, query="Film 131", exclude="i131"))


def test_added_item_is_placed_by_its_text(recommender):
    recommender.add_item("twin", "Film 131")
    recommender.add_item("other", "Zebra")
    twin, other = recommender.recommend(["i131"], candidates=["twin", "other"], rerank=False)
    assert twin.item_id == "twin"
    assert twin.parts["text"] > other.parts["text"]
    assert recommender.recommend(query="Zebra")[0].item_id == "other"
    nearest = recommender.find_similar_items("twin")[0]
    assert (nearest.item_id, nearest.parts["text"]) == ("i131", pytest.approx(1, abs=1e-4))
    assert nearest.reasons[0].text == "similar title to Film 131"


def test_added_item_borrows_the_score_of_the_item_with_its_title(recommender):
    best = recommender.recommend(["i3", "i11"], rerank=False)[0]
    model = recommender.model
    recommender.add_item("twin", best.title)
    scores = np.zeros((2, 201), np.float32)
    scores[0, :200] = 5
    scores[1, 200] = 1
    borrowed = compute_borrowed_scores(recommender.model, scores)
    assert borrowed[:, 200] == pytest.approx([5, 0])
    assert not borrowed[:, :200].any()
    assert not compute_borrowed_scores(model, scores[:, :200]).any()
    items = recommender.recommend(["i3", "i11"], rerank=False, top=201)
    assert [item.score for item in items] == sorted((item.score for item in items), reverse=True)
    assert get_ids(items).index("twin") < 30  # the history's cluster has 23 other items


def test_encoder_is_needed_only_for_new_text(export_directory, backbone, tmp_path):
    export = Export.read_directory(export_directory)
    moved = shutil.copytree(backbone, tmp_path / "encoder")
    settings = export.manifest.text_encoder.model_copy(update={"model": str(moved)})
    change_export(export, text_encoder=settings).write_directory(export_directory)
    Recommender.load(export_directory, autosave=True).add_item("new", "Zebra")
    shutil.rmtree(moved)
    overridden = Recommender.load(export_directory, text_encoder=backbone)
    assert overridden.recommend(query="Zebra")[0].item_id == "new"

    recommender = Recommender.load(export_directory)
    assert recommender.recommend(["new"], rerank=False) == overridden.recommend(
        ["new"], rerank=False
    )
    with pytest.raises(UserError, match="--text-encoder"):
        recommender.recommend(query="Zebra")


def test_export_without_an_encoder_refuses_a_query_and_accepts_items():
    recommender = Recommender.load(Path(__file__).with_name("format_1"))
    with pytest.raises(UserError, match="needs a text encoder"):
        recommender.recommend(query="Film")
    recommender.add_item("new", "New", {"taste": "kind 3"})
    assert int(recommender.find_similar_items("new")[0].item_id[1:]) % 8 == 3
