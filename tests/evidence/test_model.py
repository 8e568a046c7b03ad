"""The evidence model's features and reasons, against reference loops, and leakage checks."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import binomtest, ttest_1samp

from pidlr.arrays.conversion import to_matrix
from pidlr.config import Protocol
from pidlr.data.sequences import Sequences
from pidlr.data.splits import hold_out_latest
from pidlr.evidence.counts import ItemNeighbours
from pidlr.evidence.reasons import explain_scores
from pidlr.evidence.weights import DEFAULT_WEIGHTS, fit_weights
from pidlr.prompts.branches import sum_reason_scores
from tests.models.helpers import make_fitted_model, score_instances
from tests.synthetic import generate_planted_rows, make_dataset, make_instances


@pytest.fixture(scope="module")
def model(planted):
    return make_fitted_model("evidence", planted, epochs=4).double().eval()


def extract_features(model, instances):
    users = instances["user"].to_numpy()
    positions = instances["position"].to_numpy()
    candidates = to_matrix(instances["candidates"])
    (batch,) = model.iter_batches(model.data.known, users, positions, candidates, len(users))
    return batch, model.extract_features(batch), candidates


@torch.no_grad()
def compute_reasons(model, instances):
    _, features, candidates = extract_features(model, instances)
    return explain_scores(features, candidates, instances["instance"].to_numpy())


def compute_hits(model, dataset, **settings):
    instances = make_instances(dataset, **settings)
    with torch.no_grad():
        scores = model.eval().score(extract_features(model, instances)[0]).numpy()
    return scores.argmax(1) == instances["target_position"].to_numpy()


@torch.no_grad()
def test_reason_sums_and_catalogue_scores_equal_candidate_scores(model, planted):
    instances = make_instances(planted)
    scores = score_instances(model, planted)
    assert sum_reason_scores(compute_reasons(model, instances), instances) == pytest.approx(
        scores, abs=1e-12
    )
    batch, features, _ = extract_features(model, instances)
    catalogue_scores = model.score_catalogue(batch).numpy()
    top = np.where(model.mask_seen_items(features), -np.inf, catalogue_scores).argsort(1)[:, -50:]
    assert model.network
    assert np.take_along_axis(catalogue_scores, top, 1) == pytest.approx(
        model.score_candidates(features, top), abs=1e-9
    )


@torch.no_grad()
def test_items_outside_the_shortlist_rank_below_it_in_linear_order(model, planted):
    _, features, candidates = extract_features(model, make_instances(planted, limit=10))
    linear = features.compute_linear_scores()
    expected = model.combine_linearly(features.compute_signals(candidates))
    assert np.take_along_axis(linear, candidates, 1) == pytest.approx(expected, abs=1e-9)
    excluded = np.arange(200) < np.arange(10)[:, None] * 5
    scores = model.score_items(features, excluded)
    order, linear_order = (
        np.where(excluded, np.inf, -values).argsort(1) for values in (scores, linear)
    )
    assert (order[:, :100] != linear_order[:, :100]).any()
    assert (order[:, 100:150] == linear_order[:, 100:150]).all()


@torch.no_grad()
def test_attribute_features_match_a_reference_loop(model, planted):
    instances = make_instances(planted, limit=3)
    _, features, candidates = extract_features(model, instances)
    triples = planted.triples.to_pylist()
    rows = planted.interactions.to_pylist()
    item_attributes = {(t["item"], t["relation"], t["attribute"]) for t in triples}
    train = [row["item"] for row in rows if row["split"] == "train"]
    values = features.compute_signals(candidates).features["attributes"].reshape(3, 20, 2, 2)
    assert len(instances) == 3
    assert values[:, 0].any()
    for index, instance in enumerate(instances.to_pylist()):
        history = [r["item"] for r in rows if r["user"] == instance["user"]][:-1][::-1]
        for column, decay in enumerate([0.7, 1]):
            weights = decay ** np.arange(len(history))
            expected = {"noise": 0, "taste": 0}
            for _, relation, name in [
                triple for triple in item_attributes if triple[0] == candidates[index, 0]
            ]:
                history_rate = (
                    weights
                    @ [(item, relation, name) in item_attributes for item in history]
                    / weights.sum()
                )
                items = [item for item in range(200) if (item, relation, name) in item_attributes]
                overall_rate = sum(train.count(item) + 1 for item in items) / (len(train) + 200)
                expected[relation] += math.log1p(history_rate / overall_rate) / (
                    3 if relation == "noise" else 1
                )
            assert values[index, 0, :, column] == pytest.approx([*expected.values()])


def test_window_cooccurrence_weights_items_by_distance():
    neighbours = ItemNeighbours(4, 2)
    neighbours.fit_window_cooccurrence(
        Sequences(np.array([0, 3, 5]), np.array([0, 1, 2, 3, 1]), 4, np.zeros(5))
    )
    distance_2_weight = 2**-0.7
    expected = [
        np.array([0, 1, distance_2_weight, 0]) / (2 + distance_2_weight),
        np.array([0.6, 0, 1, 0]) / 3.2,  # its third link, to item 3, is beyond the limit of 2
        np.array([0.6 * distance_2_weight, 0.6, 0, 0]) / (1.6 + 0.6 * distance_2_weight),
        np.array([0, 1, 0, 0]) / 2,
    ]
    assert neighbours.matrix.toarray() == pytest.approx(np.array(expected))


@torch.no_grad()
def test_no_feature_leaks_held_out_training_targets(noise):
    instances = make_instances(noise, "train", for_tuning=True, latest=1)

    def compute_p_values(dataset):
        with torch.enable_grad():
            model = make_fitted_model("evidence", dataset)
        _, features, candidates = extract_features(model.eval(), instances)
        values = np.concatenate(list(features.compute_signals(candidates).features.values()), 2)
        targets = values[np.arange(len(values)), instances["target_position"].to_numpy()]
        differences = targets - values.mean(1)
        return ttest_1samp(differences[:, differences.any(0)], 0).pvalue

    assert (
        compute_p_values(noise).min() < 1e-20
    )  # control: a fit that includes the targets leaks them
    held_out = type(noise)(hold_out_latest(noise.interactions, 1), noise.items, noise.triples, {})
    assert compute_p_values(held_out).min() > 0.001


def test_cold_start_items_are_ranked_by_real_but_not_by_scrambled_attributes(tmp_path):
    def compute_hit_ratio(graph):
        protocol = Protocol(new_items=0.4, graph=graph)
        dataset = make_dataset(tmp_path, *generate_planted_rows(users=600), protocol=protocol)
        hits = compute_hits(make_fitted_model("evidence", dataset), dataset, negatives="new")
        return hits.mean(), binomtest(hits.sum(), len(hits), 0.05).pvalue

    assert compute_hit_ratio("real")[0] > 0.5
    assert compute_hit_ratio("scrambled")[1] > 0.01


def test_model_trains_without_a_knowledge_graph(tmp_path):
    dataset = make_dataset(tmp_path, *generate_planted_rows()[:2])
    model = make_fitted_model("evidence", dataset).double()
    assert compute_hits(model, dataset).mean() > 0.4
    assert (
        compute_reasons(model, make_instances(dataset, limit=2))["tuple"].null_count == 2 * 20 * 7
    )


def test_item_whose_attributes_are_all_unique_gets_finite_scores(tmp_path):
    events, items, triples = generate_planted_rows(users=60)
    triples = [triple for triple in triples if triple[0] != "i0"] + [("i0", "taste", "its own")]
    dataset = make_dataset(tmp_path, events, items, triples)
    assert np.isfinite(score_instances(make_fitted_model("evidence", dataset), dataset)).all()


def test_repeats_that_are_no_likelier_than_other_items_get_a_small_weight(tmp_path):
    items = generate_planted_rows()[1][:40]
    choices = np.random.default_rng(0).integers(40, size=(400, 14))
    events = [(f"u{user}", f"i{item}", time) for (user, time), item in np.ndenumerate(choices)]
    model = make_fitted_model("evidence", make_dataset(tmp_path, events, items, repeats="keep"))
    assert model.scores_repeats
    assert model.get_weight_arrays()["repeats"].sum() < 1


def test_fit_weights_recovers_the_generating_weights():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(5000, 10, 3))
    chosen = (values @ [1.5, -1, -0.5] + rng.gumbel(size=(5000, 10))).argmax(1)
    values = np.take_along_axis(values, (chosen[:, None, None] + np.arange(10)[:, None]) % 10, 1)
    weights = fit_weights({"sequence": values[..., :1], "popularity": values[..., 1:]})
    assert np.concatenate([*weights.values()]) == pytest.approx([1.5, -1, -0.5], abs=0.06)
    assert fit_weights({"sequence": -values[:2, :, :1]})["sequence"] == DEFAULT_WEIGHTS["sequence"]
    assert 0 < fit_weights({"nearby": values[..., 1:2]})["nearby"] < 0.02
