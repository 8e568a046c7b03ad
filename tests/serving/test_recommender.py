import json
import shutil
from contextlib import chdir
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

from pidlr import Recommender
from pidlr.arrays.conversion import to_matrix
from pidlr.artifacts.schemas import get_arrow_schema
from pidlr.errors import UnknownNameWarning, UserError
from pidlr.models.base import Model
from pidlr.pipeline.job import Job
from pidlr.pipeline.stages._models import load_trained_model
from pidlr.serving.histories import Histories


def get_clusters(items):
    return {int(item.item_id[1:]) % 8 for item in items}


def test_export_has_all_interactions_and_validated_weights(exported, export_directory, recommender):
    assert {path.suffix for path in export_directory.glob("[!.]*")} == {
        ".safetensors",
        ".parquet",
        ".json",
        ".jinja",
    }
    assert recommender.model.graph.counts.sum() == 120 * 14
    validated_weights = load_file(exported.find_path("model", model="evidence", purpose=""))
    assert torch.equal(
        recommender.model.weights.attributes.float(), validated_weights["weights.attributes"]
    )


def test_unknown_user_gets_unseen_items_of_their_cluster_with_reasons(recommender):
    history = ["Film 3", "i11", "film 19"]
    with pytest.warns(UnknownNameWarning, match="stranger"):
        items = recommender.recommend(history, user="stranger", top=8, rerank=False)
    assert get_clusters(items) == {3}
    assert not {"i3", "i11", "i19"} & {item.item_id for item in items}
    assert [item.score for item in items] == sorted((item.score for item in items), reverse=True)
    for item in items:
        assert sum(item.parts.values()) == pytest.approx(item.score)
        assert item.reasons[0].part == max(item.parts, key=item.parts.get)
        assert {reason.origin_item_id for reason in item.reasons} <= {None, "i3", "i11", "i19"}


def test_loaded_export_matches_refitted_model(exported, recommender):
    (path,) = exported.directory.glob("results/artifacts/refit/*/model.safetensors")
    expected = load_file(path)
    actual = recommender.model.state_dict()
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert torch.equal(actual[name], tensor), name


def test_serving_scores_match_pipeline_predictions(exported, export_directory):
    """The export is refitted on the test targets, so the evaluated model is substituted for it.

    `test_loaded_export_matches_refitted_model` covers the exported weights.
    """
    recommender = Recommender.load(export_directory)
    (score,) = [one for one in exported.artifacts.values() if one.stage == "score"]
    with chdir(exported.directory):
        model = load_trained_model(Job(score, exported.artifacts, None), score.spec.model, Model)
    histories = Histories(
        model.data.known, recommender.user_ids, get_arrow_schema("dismissed").empty_table()
    )
    model.eval().requires_grad_(False)
    recommender.snapshot = replace(recommender.snapshot, model=model, histories=histories)
    instances = pq.read_table(
        exported.find_path("instances", model="pidlr_plus", purpose="scoring")
    )
    assert len(instances) == exported.config["llm"]["eval_instances"] > 0
    ids = model.data.items["item_id"].to_numpy()
    for name, rerank in (("evidence", False), ("pidlr_plus", True)):
        scores = to_matrix(pq.read_table(exported.find_path("predictions", model=name))["scores"])
        # `evidence` is scored on all test instances, of which the LLM's are a prefix.
        for instance, expected in zip(instances.to_pylist(), scores[: len(instances)], strict=True):
            user = recommender.user_ids[instance["user"]]
            candidates = ids[instance["candidates"]]
            items = recommender.recommend(user=user, candidates=candidates, top=20, rerank=rerank)
            actual = {item.item_id: item.score for item in items}
            assert [actual[item_id] for item_id in candidates] == pytest.approx(expected, abs=1e-5)


def test_reranked_score_is_independent_of_other_candidates(recommender):
    history = ["i3", "i11"]
    candidates = ["i19", "i20", "i27", "i5"]

    def get_scores(candidate_ids):
        items = recommender.recommend(history, candidates=candidate_ids)
        return {item.item_id: item.score for item in items}

    expected = get_scores(candidates)
    assert expected.keys() == set(candidates)
    assert all(item.parts["llm"] for item in recommender.recommend(history))
    assert get_scores(candidates[::-1]) == pytest.approx(expected, abs=1e-5)
    individual_scores = {item_id: get_scores([item_id])[item_id] for item_id in candidates}
    assert individual_scores == pytest.approx(expected, abs=1e-5)


def test_batch_recommendations_match_single_requests(exported, recommender):
    rows = pq.read_table(exported.directory / "results/recommendations.parquet").to_pylist()
    assert [(row["user_id"], row["rank"]) for row in rows] == [
        (user, rank) for user in sorted(f"u{n}" for n in range(120)) for rank in (1, 2, 3)
    ]
    events = (exported.directory / "events.csv").read_text()
    assert not [row for row in rows if f"\n{row['user_id']},{row['item_id']}," in events]
    for row, item in zip(rows[-3:], recommender.recommend(user="u99", top=3), strict=True):
        assert (row["item_id"], row["score"]) == (item.item_id, pytest.approx(item.score, abs=1e-5))
        assert [reason["text"] for reason in row["reasons"]] == [
            reason.text for reason in item.reasons
        ]


def test_empty_history_is_ranked_by_popularity(exported, recommender):
    events = [line.split(",")[1] for line in (exported.directory / "events.csv").open()]
    items = recommender.recommend(top=5)
    counts = sorted(map(events.count, set(events)), reverse=True)
    assert [events.count(item.item_id) for item in items] == counts[:5]
    assert [(reason.text, reason.origin) for item in items for reason in item.reasons] == [
        (f"popular ({count} users)", "all users") for count in counts[:5]
    ]
    assert recommender.recommend(["i1"], candidates=["i1"]) == []


def test_added_item_is_ranked_by_attributes_and_changes_no_other_score(recommender):
    before = recommender.recommend(["i3", "i11"], rerank=False)
    recommender.add_item("like", "New Like", {"Taste": "kind 3", "noise": ["tag 1", "unheard of"]})
    recommender.add_item("unlike", "New Unlike", {"taste": "kind 4"})
    first, second = recommender.recommend(
        ["i3", "i11"], candidates=["unlike", "like"], rerank=False
    )
    assert (first.title, first.reasons[0].text) == ("New Like", "taste: kind 3, like Film 11")
    assert first.parts["co-occurrence"] == second.parts["attributes"] == 0
    after = recommender.recommend(
        ["i3", "i11"], candidates=[item.item_id for item in before], rerank=False
    )
    assert [item.score for item in after] == pytest.approx([item.score for item in before])
    assert get_clusters(recommender.recommend(["New Unlike"], top=3, rerank=False)) == {4}
    assert len(pa.concat_tables(recommender.recommend_users(["u1", "u2"], 4))) == 8
    with pytest.raises(UserError, match="'colour' is not one of the attributes: noise, taste"):
        recommender.add_item("x", "X", {"colour": "red"})
    with pytest.raises(UserError, match="already an item"):
        recommender.add_item("like", "Again", {})


def test_corrupt_or_newer_export_is_rejected(export_directory, tmp_path):
    copy = shutil.copytree(export_directory, tmp_path / "copy")
    (copy / "items.parquet").write_bytes(b"")
    with pytest.raises(UserError, match=r"items\.parquet is missing or damaged"):
        Recommender.load(copy)
    (copy / "recommender.json").write_text('{"format": 99, "pidlr": "9.0"}')
    with pytest.raises(UserError, match="Upgrade"):
        Recommender.load(copy)


def test_format_1_export_reproduces_stored_recommendations():
    stored = Path(__file__).with_name("format_1")
    expected = json.loads(stored.with_suffix(".json").read_text())
    items = list(map(asdict, Recommender.load(stored).recommend(["i1"], user="u3", top=3)))
    assert np.array([item["score"] for item in items]) == pytest.approx(
        [item["score"] for item in expected]
    )
    for item, stored_item in zip(items, expected, strict=True):
        assert item["item_id"] == stored_item["item_id"]
        assert item["parts"] == pytest.approx(item["parts"] | stored_item["parts"], abs=1e-5)
