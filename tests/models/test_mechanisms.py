"""Each model's defining mechanism, against independently computed values."""

from itertools import islice

import numpy as np
import pytest
import torch
from torch.nn import functional

from pidlr.models import next_item
from pidlr.models.base import Batch
from pidlr.models.softmax import SoftmaxConfig, compute_softmax_loss
from tests.models.helpers import TRAINED, make_fitted_model, make_untrained_model, score_instances
from tests.synthetic import make_dataset


def test_popularity_counts_training_items_only(planted):
    rows = planted.interactions.to_pylist()
    items = [row["item"] for row in rows if row["split"] == "train"]
    assert make_fitted_model("popularity", planted).counts.tolist() == [
        items.count(i) for i in range(200)
    ]


def test_attribute_knn_is_a_cosine_of_idf_weighted_attributes(tmp_path):
    triples = [("a", "tag", "x"), ("a", "tag", "y"), ("b", "tag", "x"), ("c", "tag", "z")]
    events = [("u", item, time) for time, item in enumerate("abc")]
    model = make_fitted_model(
        "attribute_knn", make_dataset(tmp_path, events, [(i, i) for i in "abcd"], triples)
    )
    scores = model.predict(model.data.known, np.array([0]), np.array([1]), np.array([[1, 2, 3]]))
    # The IDF of x is ln(4/2) and of y ln(4/1), so the cosine of a and b is 1 / sqrt(1 + 2^2).
    assert scores[0] == pytest.approx([5**-0.5, 0, 0])


def test_ease_regresses_each_item_on_the_others(planted):
    weights = make_fitted_model("ease", planted, penalties=[7]).weights.numpy()
    seen = np.zeros((300, 200))
    np.put_along_axis(seen, planted.interactions["item"].to_numpy().reshape(300, 14)[:, :12], 1, 1)
    order = np.argsort(-seen.sum(0), kind="stable")
    others = seen[:, order[1:]]
    item = seen[:, order[0]]
    ridge = np.linalg.solve(others.T @ others + 7 * np.eye(199), others.T @ item)
    assert weights[:200, 0] == pytest.approx([0, *ridge], abs=1e-5)
    assert make_fitted_model("ease", planted, max_items=50).weights.shape == (51, 51)


@pytest.mark.parametrize("name", ["gru4rec", "sasrec"])
def test_states_do_not_depend_on_later_items(name, planted):
    model = make_untrained_model(name, planted)[0].eval()
    history = torch.arange(10).repeat(2, 1)
    history[1, 6:] = 99
    first, second = model.encode(model.get_item_embeddings()[history])
    assert torch.allclose(first[:6], second[:6])
    assert not torch.allclose(first[6], second[6])


@pytest.mark.parametrize("name", ["gru4rec", "sasrec"])
def test_short_history_is_scored_from_the_state_of_its_last_item(name, planted):
    model = make_untrained_model(name, planted)[0].eval()
    table = model.get_item_embeddings()
    state = model.encode(table[torch.arange(10)][None])[0, 2]
    scores = model.score(make_batch(0, [200] * 7 + [0, 1, 2], [5, 6]))
    torch.testing.assert_close(scores[0], table[5:7] @ state + model.bias[5:7])


@pytest.mark.parametrize("length", [1, 4, 10, 50])
def test_epoch_uses_every_training_instance_once(planted, length, monkeypatch):
    model, _ = make_untrained_model("gru4rec", planted, history_length=length)
    model.get_item_embeddings = lambda: torch.arange(201)[:, None]
    model.encode = lambda items: items
    monkeypatch.setattr(
        next_item,
        "compute_softmax_loss",
        lambda states, targets, *_: torch.column_stack([states, targets]).tolist(),
    )
    pairs = [pair for batch in model.losses(np.random.default_rng(0)) for pair in batch]
    sequences = planted.interactions["item"].to_numpy().reshape(300, 14)[:, :12]
    expected = np.stack([sequences[:, :-1], sequences[:, 1:]], 2).reshape(-1, 2)
    assert sorted(pairs) == sorted(expected.tolist())


def test_sampled_softmax_estimates_the_full_softmax():
    torch.manual_seed(0)
    uniform_arguments = (
        torch.zeros(50, 32),
        torch.arange(50),
        torch.randn(200, 32),
        torch.zeros(200),
    )
    sampled_settings = SoftmaxConfig(full_softmax_items=100, negatives=100)
    assert compute_softmax_loss(*uniform_arguments, sampled_settings).item() == pytest.approx(
        np.log(200), abs=0.02
    )

    states = torch.randn(50, 32) / 6
    table = torch.randn(200, 32)
    bias = torch.randn(200)
    logits = states @ table.T + bias
    expected = (logits.logsumexp(1) - logits.diagonal()).mean().item()
    arguments = states, torch.arange(50), table, bias
    assert compute_softmax_loss(*arguments, SoftmaxConfig()).item() == pytest.approx(expected)
    sampled = compute_softmax_loss(
        *arguments, SoftmaxConfig(full_softmax_items=199, negatives=20_000)
    ).item()
    assert 0 < abs(sampled - expected) < 0.03


def test_sampled_softmax_matches_weighted_cross_entropy(monkeypatch):
    monkeypatch.setattr("pidlr.models.softmax.ROW_CHUNK_SIZE", 16)
    torch.manual_seed(0)
    arguments = [torch.randn(shape, requires_grad=True) for shape in ((50, 8), (31, 8), (30,))]
    states, table, bias = arguments
    targets = torch.randint(30, (50,))
    settings = SoftmaxConfig(full_softmax_items=1, negatives=20)
    torch.manual_seed(1)
    actual = compute_softmax_loss(states, targets, table, bias, settings)
    torch.manual_seed(1)
    counts = torch.randint(30, (20,)).bincount(minlength=30) * 30 / 20
    counts = counts.expand(50, -1).scatter(1, targets[:, None], 1)
    expected = torch.nn.functional.cross_entropy(
        states @ table[:30].T + bias + counts.log(), targets
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, arguments) for loss in (actual, expected))
    )


@pytest.mark.parametrize("name", TRAINED)
def test_batch_size_grows_to_respect_max_steps(name, planted):
    def count_steps(**overrides):
        model = make_untrained_model(name, planted, batch_size=8, **overrides)[0]
        return sum(1 for _ in islice(model.losses(np.random.default_rng(0)), 20))

    # KGAT and KGCL take additional steps on the triples.
    assert count_steps(max_steps=3) <= 7
    assert count_steps(max_steps=100) == 20


def test_sasrec_uses_only_history_length_items(planted):
    for length, expected in ((10, False), (13, True)):
        model = make_untrained_model("sasrec", planted, history_length=length)[0]
        before = score_instances(model, planted)[0]
        model.data.known.items[model.data.known.offsets[:-1]] = 0  # 13 items before the target
        assert (not np.array_equal(score_instances(model, planted)[0], before)) == expected


def test_caser_features_match_conv2d(planted):
    model = make_untrained_model("caser", planted, history_length=4)[0]
    image = torch.randn(5, 1, 4, 32, requires_grad=True)
    expected = [
        functional.conv2d(image, layer.weight.view(16, 1, -1, 32), layer.bias).relu().amax((2, 3))
        for layer in model.horizontal
    ]
    vertical = functional.conv2d(image, model.vertical.weight.view(4, 1, 4, 1), model.vertical.bias)
    expected.append(vertical[:, :, 0].mT.flatten(1))
    actual = model.compute_features(image[:, 0])
    expected = torch.cat(expected, 1)
    torch.testing.assert_close(actual, expected)
    inputs = [image, *model.horizontal.parameters(), *model.vertical.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), inputs) for y in (actual, expected))
    )


def make_batch(user, history, candidates):
    return Batch(torch.tensor([user]), torch.tensor([history]), torch.tensor([candidates]))


@torch.no_grad()
def test_neumf_adds_a_weighted_product_to_a_tower(planted):
    model = make_untrained_model("neumf", planted, dimensions=2, tower=[2, 1])[0]
    model.user_factors.weight[0], model.item_factors.weight[7] = torch.tensor([[1, 2], [3, 4]])
    model.user_inputs.weight[0] = 5
    model.item_inputs.weight[7] = 6
    model.product_weights[:] = torch.tensor([10, 100])
    for layer in (model.tower[0], model.output):
        layer.weight[:] = 2
        layer.bias[:] = 1
    tower = 2 * (2 * 5 + 2 * 6 + 1) + 1
    assert model.score(make_batch(0, [1], [7])).item() == 10 * 1 * 3 + 100 * 2 * 4 + tower


@torch.no_grad()
def test_simplex_mixes_id_and_history_and_penalizes_negatives_above_the_margin(planted):
    settings = {"id_share": 0.75, "margin": 0.7, "negative_weight": 9}
    model = make_untrained_model("simplex", planted, dimensions=2, **settings)[0].eval()
    model.projection.weight[:] = torch.eye(2)
    model.users.weight[0] = torch.tensor([4, 0])
    model.items.weight[:5] = torch.tensor([[0, 30], [0, 2], [4, 3], [0, 5], [1, 0]])
    # The user is 0.75 (4, 0) + 0.25 (0, 16) = (3, 4).
    batch = make_batch(0, [200, 0, 1], [2, 3, 4])
    assert model.score(batch)[0].tolist() == pytest.approx([0.96, 0.8, 0.6])
    loss = model.compute_contrastive_loss(batch, torch.tensor([2, 3, 4]))
    assert loss.item() == pytest.approx((1 - 0.96) + 9 * (0.8 - 0.7) / 3)


def test_morec_represents_items_by_text_only(planted):
    model, settings = make_untrained_model("morec", planted)
    model.data.texts["items"][1] = model.data.texts["items"][0]
    model = type(model)(settings, model.data)
    assert all(len(weight) not in (200, 201) for weight in model.parameters())
    original, duplicate, other = model.eval().score(make_batch(0, [5] * 10, [0, 1, 2]))[0].tolist()
    assert original == pytest.approx(duplicate) != other
