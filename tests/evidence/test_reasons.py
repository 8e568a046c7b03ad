"""Every reason of the evidence model, checked against the event log that it was trained on."""

import re
from collections import Counter, defaultdict
from statistics import median

import numpy as np
import pyarrow as pa
import pytest
import torch

from pidlr.evidence import CLAIM_TEMPLATES
from pidlr.evidence.formatting import (
    filter_explainable_terms,
    format_attribute_tuples,
    format_reasons,
)
from pidlr.evidence.model import Evidence
from pidlr.evidence.reasons import explain_scores
from pidlr.models.training import build_model, fit_model
from tests.synthetic import generate_planted_rows, make_dataset, make_training_data


@pytest.mark.parametrize(("seed", "user_count", "has_repeats"), [(0, 30, False), (1, 240, True)])
def test_each_reason_is_true_of_the_log(seed, user_count, has_repeats, tmp_path):
    events, items, triples = generate_planted_rows(users=user_count, length=9, seed=seed)
    if has_repeats:
        events += [(user, item, time + 1.5) for user, item, time in events[::3]]
    items = [(item_id, f"{title} word{int(item_id[1:]) % 40}") for item_id, title in items]
    dataset = make_dataset(tmp_path, events, items, triples, repeats="keep")
    data = make_training_data(dataset)
    is_described = np.arange(len(data.items)) % 2 == 0
    data.items = data.items.append_column("text", [np.where(is_described, "text", None)])
    settings = Evidence.Config(dimensions=16, max_epochs=2)
    model = build_model(Evidence, settings, data, seed)
    fit_model(model, settings, seed)

    users = np.arange(20)
    (batch,) = model.iter_batches(data.known, users, data.known.lengths[users], users[:, None])
    candidates = np.tile(np.arange(data.item_count), (len(users), 1))
    with torch.no_grad():
        features = model.double().eval().extract_features(batch)
        terms = explain_scores(features, candidates, users)
        scores = model.score_candidates(features, candidates)
    pairs = terms["instance"].to_numpy() * data.item_count + terms["side"].to_numpy() - 1
    values = terms["value"].to_numpy()
    assert np.bincount(pairs, values) == pytest.approx(scores.ravel())
    assert (np.diff(values)[np.diff(pairs) == 0] <= 0).all()  # the largest terms come first

    labels = dataset.items["label"].to_numpy()
    indices = {label: index for index, label in enumerate(labels)}
    choosers = defaultdict(set)
    histories = defaultdict(set)
    for row in dataset.interactions.to_pylist():
        if row["split"] == "train":
            choosers[row["item"]].add(row["user"])
        if row["split"] != "test":
            histories[row["user"]].add(row["item"])
    median_count = median(len(choosers[item]) for item in range(len(labels)))
    attributes = {
        (row["item"], f"{row['relation']}: {row['attribute']}")
        for row in dataset.triples.to_pylist()
    }
    reasons = filter_explainable_terms(terms)
    texts = format_reasons(reasons, labels, format_attribute_tuples(dataset.triples))
    for reason, text in zip(reasons.to_pylist(), texts, strict=True):
        user = reason["instance"]
        item = reason["side"] - 1
        named = re.search(r"Film \d+ word\d+", text)
        origin = named and indices[named[0]]
        number = re.search(r"(\d+) (similar )?users", text)
        assert not named or (origin in histories[user] and origin != item), text
        assert not number or int(number[1]) >= 3, text
        if text.startswith("often chosen with"):
            assert int(number[1]) == len(choosers[item] & choosers[origin])
        elif text.startswith("popular"):
            assert int(number[1]) == len(choosers[item]) > median_count
        elif text.endswith("similar users"):
            similar = {other for other in choosers[item] if histories[other] & histories[user]}
            assert int(number[1]) <= len(similar - {user})
            assert reason["origin_user"] in similar - {user}
        elif text.startswith("similar description"):
            assert is_described[[item, origin]].all()
        elif text.startswith("similar title"):
            shares_word = labels[item].split()[-1] == labels[origin].split()[-1]
            assert shares_word or not is_described[[item, origin]].any()
        elif text == "chosen before":
            assert item in histories[user]
        elif not text.startswith("similar taste profile"):
            phrase = text.removesuffix(f", like {labels[origin]}")
            assert {(item, phrase), (origin, phrase)} <= attributes
    if has_repeats:
        assert Counter(reasons["claim"].to_pylist()).keys() == CLAIM_TEMPLATES.keys()


def test_braces_in_titles_and_attributes_stay_text():
    reasons = pa.table(
        {
            "claim": ["shared_attribute", "chosen_together"],
            "tuple": [0, None],
            "origin_item": [0, 0],
            "user_count": [None, 12],
        }
    )
    texts = format_reasons(
        reasons, np.array(["{user_count}"], object), np.array(["a: {0}"], object)
    )
    assert [*texts] == ["a: {0}, like {user_count}", "often chosen with {user_count} (12 users)"]
