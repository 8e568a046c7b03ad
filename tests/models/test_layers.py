"""The fast CPU layers and the fused log-sum-exp, against torch's own values and gradients."""

import pytest
import torch
from scipy.stats import binomtest
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from pidlr.models import layers, softmax
from pidlr.models.layers import FastDropout, apply_causal_layer, apply_dropout, apply_gru


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def make_input(*shape):
    return torch.randn(shape, dtype=torch.double, requires_grad=True)


def assert_same_values_and_gradients(actual, expected, inputs):
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in (actual, expected)))


def make_encoder_layer(head_count, dropout):
    layer = nn.TransformerEncoderLayer(8, head_count, 8, dropout, batch_first=True, norm_first=True)
    for weight in layer.parameters():
        nn.init.normal_(weight, std=0.5)
    return layer.double()


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_zeroes_elements_independently_and_rescales_the_rest(rate):
    inputs = make_input(10_001, 5)
    outputs = FastDropout(rate)(inputs)
    kept = outputs != 0
    assert_close(outputs, inputs * kept / (1 - rate), rtol=2e-4, atol=0)
    assert_close(torch.autograd.grad(outputs.sum(), inputs)[0], (outputs / inputs).detach())
    # Four consecutive elements share a 64-bit draw.
    groups = kept.flatten()[:50_000].view(-1, 4)
    for count in groups.sum(0).tolist():
        assert binomtest(count, len(groups), 1 - rate).pvalue > 0.001
    assert_close(groups.T.float().corrcoef(), torch.eye(4), rtol=0, atol=0.04)


def test_dropout_follows_the_seed_and_is_the_identity_in_evaluation():
    dropout = FastDropout(0.5)
    inputs = torch.ones(99)
    torch.manual_seed(1)
    first = dropout(inputs)
    assert not torch.equal(dropout(inputs), first)
    torch.manual_seed(1)
    assert torch.equal(dropout(inputs), first)
    assert torch.equal(dropout.eval()(inputs), inputs)
    assert torch.equal(apply_dropout(inputs, 0, training=True), inputs)


@pytest.mark.parametrize("length", [1, 7])
def test_gru_matches_torch(length):
    gru = nn.GRU(5, 4, batch_first=True).double()
    inputs = make_input(3, length, 5)
    assert_same_values_and_gradients(
        apply_gru(gru, inputs), gru(inputs)[0], [inputs, *gru.parameters()]
    )


@pytest.mark.parametrize("head_count", [1, 2])
def test_causal_layer_matches_torch(head_count):
    layer = make_encoder_layer(head_count, dropout=0)
    inputs = make_input(3, 5, 8)
    mask = nn.Transformer.generate_square_subsequent_mask(5, dtype=torch.double)
    assert_same_values_and_gradients(
        apply_causal_layer(layer, inputs), layer(inputs, mask), [inputs, *layer.parameters()]
    )


def test_causal_layer_applies_dropout_where_torch_does(monkeypatch):
    def scale(inputs, p, training=True, inplace=False):
        return inputs * (1 + p)

    layer = make_encoder_layer(2, dropout=0.3)
    # With need_weights, torch's attention calls `functional.dropout` instead of a fused kernel.
    layer.self_attn.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"need_weights": True}), with_kwargs=True
    )
    monkeypatch.setattr(functional, "dropout", scale)
    monkeypatch.setattr(layers, "apply_dropout", scale)
    inputs = make_input(3, 5, 8)
    mask = nn.Transformer.generate_square_subsequent_mask(5, dtype=torch.double)
    assert_close(apply_causal_layer(layer, inputs), layer(inputs, mask))


def test_full_softmax_loss_matches_cross_entropy(monkeypatch):
    monkeypatch.setattr(softmax, "ROW_CHUNK_SIZE", 16)
    states, table, bias = inputs = [make_input(50, 8), make_input(31, 8), make_input(30)]
    targets = torch.randint(30, (50,))
    large_bias = bias + 1000  # overflows unless each row's maximum is subtracted
    assert_same_values_and_gradients(
        softmax.compute_softmax_loss(states, targets, table, large_bias, softmax.SoftmaxConfig()),
        functional.cross_entropy(states @ table[:30].T + bias, targets),
        inputs,
    )
