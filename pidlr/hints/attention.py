"""Hard attention: one half of the dual attention of Eq. 4-5."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from pidlr.models.bags import Bags


def apply_straight_through(hard: Tensor, soft: Tensor) -> Tensor:
    """Return the values of `hard` with the gradient of `soft`: a straight-through estimator."""
    return hard + (soft - soft.detach())


def compute_quota(alpha: float, sizes: Tensor) -> Tensor:
    """Return ceil(`alpha` * `sizes`), with a tolerance so that 0.1 * 30 gives 3."""
    return torch.ceil(alpha * sizes.double() - 1e-9).long()


def hash_to_uniform(salts: Tensor, bags: Bags) -> Tensor:
    """Hash each entry of `bags`, with its row's value in `salts`, to a number in [0, 1)."""
    hashes = salts[bags.rows] * 2**31 + bags.members
    for _ in range(3):
        hashes = (hashes ^ (hashes >> 29)) * 0x2545F4914F6CDD1D
    return ((hashes >> 20) % 2**24) / 2**24


@dataclass
class AttentionSelection:
    """The fraction `alpha` of each row of `bags` that has the highest `scores`."""

    bags: Bags
    scores: Tensor
    alpha: float

    @cached_property
    def credibility(self) -> Tensor:
        """The softmax of `scores` within each row."""
        return self.bags.softmax(self.scores)

    @cached_property
    def ranks(self) -> Tensor:
        """Each entry's rank in its row, from 0 for the most credible."""
        return self.bags.rank_within_rows(self.credibility)

    @cached_property
    def quotas(self) -> Tensor:
        """The number of hints of each row."""
        return compute_quota(self.alpha, self.bags.sizes)

    @cached_property
    def is_selected(self) -> Tensor:
        """Whether each entry is a hint."""
        return self.ranks < self.quotas[self.bags.rows]

    def compute_softmax_gates(self) -> Tensor:
        """Return `is_selected` as 0 or 1, with the gradient of soft attention over the row."""
        soft_gates = self.credibility * self.quotas[self.bags.rows]
        return apply_straight_through(self.is_selected, soft_gates)

    def compute_threshold_gates(self) -> Tensor:
        """Return `is_selected` as 0 or 1, with the gradient of a sigmoid around the row's cut-off.

        The gradient is largest for the entries that a small change would select or deselect. That
        of a softmax goes to the most credible entries, which are selected anyway.
        """
        rows = self.bags.rows
        is_last_hint = self.ranks == self.quotas[rows] - 1
        thresholds = self.scores.new_zeros(len(self.quotas))
        thresholds = thresholds.index_add(0, rows, self.scores * is_last_hint)
        margins = self.scores - thresholds.index_select(0, rows)
        return apply_straight_through(self.is_selected, margins.sigmoid())

    def pool_hints(self, embeddings: Tensor) -> Tensor:
        """Return the mean of `embeddings` over each row's hints."""
        totals = self.bags.weighted_sum(self.compute_softmax_gates(), embeddings)
        return totals / self.quotas.clamp(min=1)[:, None]


class HardAttention(nn.Module):
    """Selects the fraction `alpha` of a set of attributes, given a context vector."""

    def __init__(self, context_width: int, width: int, alpha: float) -> None:
        super().__init__()
        self.alpha = alpha
        # The bias lets a tuple be credible in any context. Without it, the candidates' side does
        # little better than chance at finding planted tastes.
        self.query = nn.Linear(context_width, width)  # W
        nn.init.normal_(self.query.bias)
        self.key = nn.Linear(width, width, bias=False)  # W'

    def project_queries(self, context: Tensor) -> Tensor:
        """Return W'^T (W `context`). As q . (W' e) = (W'^T q) . e, no tuple needs projecting."""
        return self.query(context) @ self.key.weight

    def forward(
        self, queries: Tensor, bags: Bags, embeddings: Tensor, salts: Tensor | None = None
    ) -> AttentionSelection:
        """Score each row of `bags` against its query, or at random if `salts` is given."""
        if salts is None:
            scores = bags.dot(queries, embeddings)
        else:
            scores = hash_to_uniform(salts, bags).to(embeddings)
        return AttentionSelection(bags, scores, self.alpha)
