import math

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from pidlr.hints.attention import AttentionSelection, HardAttention, compute_quota
from pidlr.models.bags import Bags


def test_quotas_round_up_within_floating_point_tolerance():
    assert compute_quota(0.1, torch.tensor([0, 1, 10, 11, 30])).tolist() == [0, 1, 1, 2, 3]
    assert compute_quota(0.07, torch.tensor([100])).tolist() == [7]
    assert compute_quota(0, torch.tensor([5])).tolist() == [0]


@pytest.mark.parametrize("seed", range(5))
def test_pooled_hints_and_gradients_equal_the_equations_for_each_row(seed):
    torch.manual_seed(seed)
    members = np.random.default_rng(seed).random((6, 15)) < 0.5
    members[2] = False
    attention = HardAttention(5, 4, alpha=0.25).double()
    table = torch.randn(15, 4, dtype=torch.float64, requires_grad=True)
    contexts = torch.randn(6, 5, dtype=torch.float64)
    selection = attention(
        attention.project_queries(contexts), Bags(csr_array(members.astype(float))), table
    )

    pooled = []
    for context, row in zip(contexts, members, strict=True):
        vectors = table[row]
        count = math.ceil(0.25 * row.sum())
        p = (attention.key(vectors) @ attention.query(context)).softmax(0)
        hard = vectors[p.topk(count).indices].sum(0) / max(count, 1)
        pooled.append(hard + (p - p.detach()) @ vectors.detach())
    expected = torch.stack(pooled)

    assert set(selection.compute_softmax_gates().tolist()) == {0, 1}
    torch.testing.assert_close(selection.pool_hints(table), expected)
    weights = [table, *attention.parameters()]
    gradients, expected_gradients = (
        torch.autograd.grad(y.sin().sum(), weights) for y in (selection.pool_hints(table), expected)
    )
    torch.testing.assert_close(gradients, expected_gradients)


def test_threshold_gates_have_the_gradient_of_a_sigmoid_around_the_last_hint():
    scores = torch.tensor([3.0, 1.0, 0.0, 2.0], requires_grad=True)
    gates = AttentionSelection(
        Bags(csr_array(np.ones((1, 4)))), scores, 0.5
    ).compute_threshold_gates()
    assert gates.tolist() == [1, 0, 0, 1]
    gates[1].backward()
    slope = math.e / (1 + math.e) ** 2  # of the sigmoid at 1 - 2
    assert scores.grad.tolist() == pytest.approx([0, slope, 0, -slope])
