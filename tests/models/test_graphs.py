"""The graph models, against dense matrices and loops over the edges of a small graph."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from pidlr.models import colakg
from tests.models.helpers import make_fitted_model, make_untrained_model, score_instances
from tests.synthetic import generate_planted_rows, make_dataset

# Nodes: the users 0 and 1, the items a to f as 2 to 7, and the entities x and y as 8 and 9.
TRAINING = [(0, 2), (0, 3), (1, 3), (1, 4)]
TRIPLES = [(2, 1, 8), (3, 1, 8), (3, 2, 8), (3, 2, 9), (4, 2, 9)]
FORWARD = [(user, 0, item) for user, item in TRAINING] + TRIPLES
EDGES = [(head, 2 * relation, tail) for head, relation, tail in FORWARD] + [
    (tail, 2 * relation + 1, head) for head, relation, tail in FORWARD
]


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    users = {"u": "abde", "v": "bcef"}
    events = [(user, item, time) for user in users for time, item in enumerate(users[user])]
    triples = ["apx", "bpx", "bqx", "bqy", "cqy", "dqz"]  # only one item has z
    return make_dataset(
        tmp_path_factory.mktemp("small"), events, [(i, i) for i in "abcdef"], triples
    )


def make_random_model(name, dataset, **settings):
    model = make_untrained_model(name, dataset, dimensions=4, **settings)[0].eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.7)
    return model


def propagate_dense(vectors):
    """Return the mean of `vectors` after zero to three LightGCN layers."""
    adjacency = torch.zeros(8, 8)
    for user, item in TRAINING:
        adjacency[user, item] = adjacency[item, user] = 1
    scale = adjacency.sum(1).clamp(min=1) ** -0.5
    step = scale[:, None] * adjacency * scale
    return sum(step.matrix_power(power) @ vectors for power in range(4)) / 4


def attend_over_edges(node, score, message, edges=EDGES):
    node_edges = [edge for edge in edges if edge[0] == node]
    if not node_edges:
        return torch.zeros(4)
    weights = torch.stack([score(*edge) for edge in node_edges]).softmax(0)
    return weights @ torch.stack([message(*edge) for edge in node_edges])


def assert_same_with_gradients(actual, expected, weights):
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    grads = [torch.autograd.grad(y.sin().sum(), weights) for y in (actual, expected)]
    assert_close(*grads, atol=1e-3, rtol=1e-3)


def test_lightgcn_propagates_over_training_interactions(small_dataset):
    model = make_random_model("lightgcn", small_dataset, l2=0.5)
    ids = model.nodes.weight
    assert_same_with_gradients(model.propagate(), propagate_dense(ids), ids)
    user, seen, unseen = propagate_dense(ids)[[1, 4, 2]]
    bpr = (
        -torch.sigmoid(user @ seen - user @ unseen).log() + 0.5 * ids[[1, 4, 2]].square().sum() / 2
    )
    assert_close(model.compute_bpr_loss(torch.tensor([[1], [4], [2]])), bpr)


def test_kgat_attends_in_each_relations_space(small_dataset):
    model = make_random_model("kgat", small_dataset, layers=[3])
    ids = model.nodes.weight
    spaces = model.spaces
    translations = model.relations
    layer = model.layers[0]

    def score(head, relation, tail):
        return (ids[tail] @ spaces[relation]) @ torch.tanh(
            ids[head] @ spaces[relation] + translations.weight[relation]
        )

    aggregated = torch.stack(
        [
            attend_over_edges(node, score, lambda head, relation, tail: ids[tail])
            for node in range(10)
        ]
    )
    sums = layer.of_sum(ids + aggregated)
    products = layer.of_product(ids * aggregated)
    output = functional.normalize(functional.leaky_relu(sums) + functional.leaky_relu(products))
    assert_close(model.propagate(), torch.cat([ids, output], 1)[:8])

    positive, negative = (
        (ids[3] - ids[tail]) @ spaces[4] + translations.weight[4] for tail in (9, 0)
    )
    expected = -torch.sigmoid(negative @ negative - positive @ positive).log()
    assert_close(model.compute_transr_loss(*torch.tensor([[3], [4], [9], [0]])), expected)


def test_hgt_has_one_softmax_over_edges_of_all_types(small_dataset):
    model = make_random_model("hgt", small_dataset, layers=1)
    ids = model.nodes.weight
    layer = model.layers[0]
    node_types = [0] * 2 + [1] * 6 + [2] * 2

    def score(head, relation, tail):
        query = layer.query[node_types[head]](ids[head])
        key = layer.key[node_types[tail]](ids[tail])
        return query @ layer.for_attention[relation] @ key * layer.priors[relation, 0, 0] / 2

    def message(head, relation, tail):
        return layer.value[node_types[tail]](ids[tail]) @ layer.for_messages[relation]

    expected = []
    for node, node_type in enumerate(node_types):
        new = layer.output[node_type](functional.gelu(attend_over_edges(node, score, message)))
        gate = layer.gates[node_type].sigmoid()
        expected.append(gate * new + (1 - gate) * ids[node])
    assert_same_with_gradients(model.propagate(), torch.stack(expected), list(model.parameters()))


def test_kgcl_attends_over_an_items_entities(small_dataset):
    model = make_random_model("kgcl", small_dataset)
    ids = model.nodes.weight

    def score(item, relation, entity):
        query = model.relations.weight[relation - 1] @ model.attend.weight.T
        return functional.leaky_relu(query @ torch.cat([ids[entity], ids[item]]))

    def aggregate_entities(triples):
        aggregated = [
            attend_over_edges(node, score, lambda head, relation, tail: ids[tail], triples)
            for node in range(8)
        ]
        return ids[:8] + torch.stack(aggregated)

    assert_same_with_gradients(model.propagate(), propagate_dense(aggregate_entities(TRIPLES)), ids)
    assert_close(model.aggregate_entities(torch.arange(5) > 1), aggregate_entities(TRIPLES[2:]))


def test_kgcl_keeps_fewer_edges_of_items_whose_views_disagree(small_dataset):
    model = make_random_model("kgcl", small_dataset)
    rates = model.compute_keep_rates(torch.arange(5) >= 0, torch.arange(5) > 0)
    # Only item a lost a triple, so its stability is the minimum, 0.3, and the others' is 1.
    assert rates == pytest.approx(0.9 * np.array([0.3, 1, 1, 1]) / 0.825, rel=1e-3)
    views = torch.eye(3), torch.eye(3)
    loss = model.compute_info_nce_loss(*views, torch.tensor([0, 2]))
    assert loss.item() == pytest.approx(np.log1p(np.exp(-1 / 0.2)), rel=1e-3)


def test_colakg_mixes_ids_profiles_and_the_nearest_profiles(small_dataset, monkeypatch):
    monkeypatch.setattr(colakg, "ITEM_CHUNK_SIZE", 4)
    model, settings = make_untrained_model("colakg", small_dataset, dimensions=4, neighbours=2)
    angles = torch.tensor([0, 10, 30, 100, 110, 130]).deg2rad()
    texts = torch.stack([angles.cos(), angles.sin()], 1)
    model.data.texts = {"items": 3 * texts, "users": texts[:2]}
    model = type(model)(settings, model.data).eval()
    neighbours = [[1, 2], [0, 2], [1, 0], [4, 5], [3, 5], [4, 3]]
    assert model.neighbours.tolist() == neighbours

    users = (model.nodes.weight[:2] + model.of_users(texts[:2])) / 2
    items = (model.nodes.weight[2:] + model.of_items(texts)) / 2
    item_query, neighbour_query = model.attend.weight
    weights = [
        functional.leaky_relu(texts[i] @ item_query + texts[neighbours[i]] @ neighbour_query)
        for i in range(6)
    ]
    aggregated = torch.stack([weights[i].softmax(0) @ items[neighbours[i]] for i in range(6)])
    expected = propagate_dense(torch.cat([users, functional.elu((items + aggregated) / 2)]))
    assert_close(model.propagate(), expected)


@pytest.mark.parametrize("name", ["kgat", "hgt", "kgcl"])
def test_model_trains_without_a_knowledge_graph(name, tmp_path):
    dataset = make_dataset(tmp_path, *generate_planted_rows(users=40)[:2])
    assert score_instances(make_fitted_model(name, dataset), dataset).std() > 0


@pytest.mark.parametrize("name", ["lightgcn", "kgat", "hgt", "kgcl", "colakg"])
def test_training_allocates_no_user_by_user_matrix(name, tmp_path):
    dataset = make_dataset(tmp_path, *generate_planted_rows(users=2000, length=4))
    model, _ = make_untrained_model(name, dataset, batch_size=2000)
    with torch.profiler.profile(profile_memory=True) as profile:
        for loss in model.losses(np.random.default_rng(0)):
            loss.backward()
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 2000 * 2000
