"""Variable-size sets of attributes or neighbours, with the operations that attention needs.

The sets differ widely in size, so they are stored as the rows of a sparse matrix, without padding.
Torch's own sparse gradients sort their indices at every step; these do not.
"""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional


class Bags:
    """The rows of the CSR `matrix` as sets of column indices (members), on `device`.

    A per-entry tensor has one value for each element of `members`, in the same order.
    """

    def __init__(self, matrix: csr_array, device: torch.device | str = "cpu") -> None:
        self.matrix = matrix
        self.offsets = torch.from_numpy(matrix.indptr).to(device, torch.long)
        self.members = torch.from_numpy(matrix.indices).to(device, torch.long)
        self.sizes = self.offsets.diff()

    @cached_property
    def rows(self) -> Tensor:
        """The row index of each entry."""
        return torch.repeat_interleave(self.sizes)

    def weighted_sum(self, weights: Tensor, table: Tensor) -> Tensor:
        """Sum the members' rows of `table` for each set, with the per-entry `weights`."""
        return _WeightedSum.apply(weights, table, self)

    def mean(self, table: Tensor) -> Tensor:
        """Average the members' rows of `table` for each set. An empty set gives zeros."""
        ones = table.new_ones(len(self.members))
        return self.weighted_sum(ones, table) / self.sizes.clamp(min=1)[:, None]

    def dot(self, queries: Tensor, table: Tensor) -> Tensor:
        """Return per entry the dot product of its set's row of `queries` and its row of `table`."""
        return _Dot.apply(queries, table, self)

    def softmax(self, scores: Tensor) -> Tensor:
        """Return the softmax of the per-entry `scores` within each set."""

        def reduce_rows(values: Tensor, reduce: str) -> Tensor:
            reduced = torch.segment_reduce(values, reduce, offsets=self.offsets, unsafe=True)
            return reduced.index_select(0, self.rows)

        weights = (scores - reduce_rows(scores.detach(), "max")).exp()
        return weights / reduce_rows(weights, "sum")

    def rank_within_rows(self, probabilities: Tensor) -> Tensor:
        """Return each entry's rank in its set, from 0 for the largest of `probabilities`."""
        # Probabilities are bounded, so row and value fit in one sort key: this is faster than the
        # two-key sort of `pidlr.arrays.sparse.rank_within_rows`. The logarithm keeps small
        # probabilities distinct.
        negative_logs = -probabilities.detach().double().log().clamp(min=-1000)
        order = torch.from_numpy(
            np.argsort((self.rows * 1024 + negative_logs).numpy(), kind="stable")
        )
        ranks = torch.arange(len(order)) - self.offsets[self.rows]
        return torch.empty_like(order).scatter_(0, order, ranks)

    def _sum_members(self, weights: Tensor, table: Tensor) -> Tensor:
        table = table.detach().contiguous()
        starts = self.offsets[:-1]
        return functional.embedding_bag(
            self.members, table, starts, mode="sum", per_sample_weights=weights.detach()
        )

    def _dot_members(self, queries: Tensor, table: Tensor) -> Tensor:
        zeros = table.new_zeros(len(self.members))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR is in beta"
            pattern = torch.sparse_csr_tensor(self.offsets, self.members, zeros, self.matrix.shape)
        return torch.sparse.sampled_addmm(pattern, queries.contiguous(), table.T).values()

    @cached_property
    def _transposed(self) -> tuple[Bags, Tensor]:
        """The transposed matrix as `Bags`, and the index in `members` of each of its entries."""
        components = (np.arange(len(self.members)), self.matrix.indices, self.matrix.indptr)
        matrix = csr_array(components, shape=self.matrix.shape).T.tocsr()
        device = self.members.device
        return Bags(matrix, device), torch.from_numpy(matrix.data).to(device)

    def _sum_by_member(self, weights: Tensor, vectors: Tensor) -> Tensor:
        """For each member, sum the `vectors` of the sets that contain it, with `weights`."""
        transposed, entries = self._transposed
        return transposed._sum_members(weights.index_select(0, entries), vectors)


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, table: Tensor, bags: Bags) -> Tensor:
        ctx.bags = bags
        ctx.save_for_backward(weights, table)
        return bags._sum_members(weights, table)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor, None]:
        weights, table = ctx.saved_tensors
        weight_grad = ctx.bags._dot_members(grads[0], table) if ctx.needs_input_grad[0] else None
        return weight_grad, ctx.bags._sum_by_member(weights, grads[0]), None


class _Dot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, bags: Bags) -> Tensor:
        ctx.bags = bags
        ctx.save_for_backward(queries, table)
        return bags._dot_members(queries, table).clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, table = ctx.saved_tensors
        grad = grads[0].contiguous()
        return ctx.bags._sum_members(grad, table), ctx.bags._sum_by_member(grad, queries), None
