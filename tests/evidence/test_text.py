"""Title words and sentence embeddings in the evidence model."""

import math

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.sparse import random_array

from pidlr.config import Protocol
from pidlr.evidence.model import Evidence
from pidlr.evidence.similarities import compute_sparse_similarities
from pidlr.evidence.text import ItemText
from pidlr.models.training import build_model, fit_model
from tests.models.helpers import score_instances
from tests.synthetic import generate_planted_rows, make_dataset, make_instances, make_training_data


def test_sparse_similarities_equal_dense_products():
    rng = np.random.default_rng(0)
    vectors = random_array((30, 12), density=0.2, format="csr", rng=rng)
    history = rng.integers(30, size=(5, 4))
    candidates = rng.integers(30, size=(5, 7))
    dense = vectors.toarray()
    expected = np.einsum("icd,ihd->ich", dense[candidates], dense[history])
    assert compute_sparse_similarities(vectors, history, candidates) == pytest.approx(expected)


def test_title_words_are_weighted_by_idf_and_added_items_leave_the_original_unchanged(planted):
    data = make_training_data(planted)
    titles = ["Café, the CUP", "the cup cup", *(f"the {index}" for index in range(198))]
    data.items = pa.table({"title": titles})
    text = ItemText(data, 8, 4)
    rare, shared = math.log(201), math.log(201 / 2)  # "the" is in every title
    assert (text.words @ text.words.T)[0, 1] == pytest.approx(shared / math.hypot(rare, shared))

    extended = text.with_items(["cafe\N{COMBINING ACUTE ACCENT} unheard"], data.texts["items"][:1])
    cosine = (extended.words @ extended.items_by_word)[200, 0]
    assert cosine == pytest.approx(rare / math.hypot(rare, shared))
    torch.testing.assert_close(extended.vectors[200], text.vectors[0])
    assert not extended.vectors[201].any()
    assert len(text.vectors) == text.words.shape[0] == 201


def test_query_cosines_are_those_of_the_centred_embeddings(planted):
    data = make_training_data(planted)
    torch.manual_seed(0)
    embeddings = torch.randn(202, 6) * torch.tensor([9, 5, 2, 1, 1, 0.3]) + 4
    data.texts = {"items": embeddings[:200]}
    centred = embeddings - embeddings[:200].mean(0)
    expected = torch.cosine_similarity(centred[200:, None], centred[:200], dim=2)
    torch.testing.assert_close(
        ItemText(data, 8, 4).compute_query_cosines(embeddings[200:]), expected
    )


def test_cold_start_and_added_items_borrow_the_embedding_of_items_with_the_same_text(planted):
    data = make_training_data(planted)
    data.train.counts[:2] = 0
    data.texts = {"items": torch.eye(4)[torch.arange(200) % 4]}
    text = ItemText(data, 8, 4).with_items(["added"], torch.eye(4)[3:])
    embeddings = (torch.arange(202.0) % 4 + 1)[:, None] * torch.ones(2)
    embeddings[[0, 1, 200, 201]] = 10
    text.impute_cold_items(embeddings)
    expected = [0.3 * 10 + 0.7 * 1, 0.3 * 10 + 0.7 * 2, 3, 0.3 * 10 + 0.7 * 4, 10]
    assert embeddings[[0, 1, 2, 200, 201], 0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("source", ["embeddings", "words", "neither"])
def test_cold_start_items_without_attributes_are_ranked_by_their_text(source, tmp_path):
    events, items, _ = generate_planted_rows(users=600)
    if source == "words":
        items = [(item_id, f"{title} kind{int(item_id[1:]) % 8}") for item_id, title in items]
    dataset = make_dataset(tmp_path, events, items, protocol=Protocol(new_items=0.4))
    data = make_training_data(dataset)
    tastes = torch.tensor(
        [int(item_id[1:]) % 8 for item_id in dataset.items["item_id"].to_pylist()]
    )
    data.texts = {"items": torch.eye(8)[tastes]} if source == "embeddings" else {}
    settings = Evidence.Config(dimensions=16, max_epochs=1)
    model = build_model(Evidence, settings, data, 0)
    fit_model(model, settings, 0)

    instances = make_instances(dataset, negatives="new")
    candidates = np.array(instances["candidates"].to_pylist())
    users, positions = (instances[name].to_numpy() for name in ("user", "position"))
    scores = model.predict(data.known, users, positions, candidates)
    hit_ratio = np.mean(scores.argmax(1) == instances["target_position"].to_numpy())
    assert hit_ratio < 0.12 if source == "neither" else hit_ratio > 0.25  # chance is 0.05


def test_state_dict_restores_the_embeddings_without_the_text_encoder(planted):
    settings = Evidence.Config(dimensions=16, max_epochs=1)
    data = make_training_data(planted)
    model = build_model(Evidence, settings, data, 0)
    fit_model(model, settings, 0)
    data.texts = {}
    loaded = build_model(Evidence, settings, data, 1)
    assert not loaded.text.has_embeddings
    loaded.load_state_dict(model.state_dict())
    assert loaded.text.has_embeddings
    assert (score_instances(loaded, planted) == score_instances(model, planted)).all()
