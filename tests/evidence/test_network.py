"""The network that combines the evidence model's signals, and its Shapley values."""

from itertools import permutations

import numpy as np
import pytest
import torch

from pidlr.evidence.network import CombinationNetwork
from pidlr.evidence.weights import RankingSample


def test_shapley_values_are_mean_marginal_contributions_over_all_orders():
    torch.manual_seed(0)
    network = CombinationNetwork([2, 1, 3, 1, 2], 5).double()
    for buffer in network.buffers():
        buffer.normal_()
    inputs = np.random.default_rng(0).normal(size=(3, 1, 9))
    inputs[..., 6] = 0  # a part that says nothing
    part_indices = np.repeat(np.arange(5), network.input_counts)
    expected = np.zeros((3, 1, 4))
    for order in permutations(range(4)):
        values = [network(inputs * np.isin(part_indices, [4, *order[:n]])) for n in range(5)]
        expected[..., order] += np.diff(np.stack(values, 2)) / 24
    actual = network.compute_shapley_values(inputs)
    assert actual == pytest.approx(expected)
    assert actual.sum(2) == pytest.approx(network(inputs))


def make_sample(count, interaction):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(count, 10, 3)).astype("f")
    inputs[..., 2] = 0
    utilities = interaction * inputs[..., 0] * inputs[..., 1] + rng.gumbel(size=(count, 10))
    inputs = np.take_along_axis(inputs, (-utilities).argsort(1)[..., None], 1)
    return RankingSample(np.arange(count), np.zeros((count, 10), "f"), inputs)


def test_network_learns_a_product_that_no_linear_model_can():
    network = CombinationNetwork([1, 1, 1], 16)
    sample = make_sample(3000, interaction=3)
    network.fit([sample])
    assert np.mean(network(sample.inputs).argmax(1) == 0) > 0.5  # chance is 0.1


def test_network_stays_zero_with_few_instances():
    network = CombinationNetwork([1, 1, 1], 16)
    network.fit([make_sample(100, interaction=3)])
    assert not network.output.any()
