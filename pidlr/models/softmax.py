"""Cross-entropy of a full or sampled softmax over the catalogue."""

import math
from collections.abc import Callable
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from pidlr.config import Training
from pidlr.config.settings import Limit

ROW_CHUNK_SIZE = 256
MASKED_LOGIT = -1e9


class SoftmaxConfig(Training):
    """Above `full_softmax_items` items, the softmax is estimated from `negatives` samples."""

    full_softmax_items: Limit = 5_000
    negatives: PositiveInt = 1024


def compute_softmax_loss(
    states: Tensor, targets: Tensor, table: Tensor, bias: Tensor, settings: SoftmaxConfig
) -> Tensor:
    """Return the mean cross-entropy of `targets` under the logits `states @ table.T + bias`.

    `bias` has one entry per item, and further rows of `table` are ignored. `settings` chooses
    between the full and the sampled softmax.
    """
    item_count = len(bias)
    target_logits = (states * table.index_select(0, targets)).sum(1) + bias.index_select(0, targets)
    if item_count <= (settings.full_softmax_items or item_count):
        return (compute_log_sum_exp(states, table[:item_count], bias) - target_logits).mean()

    negatives = torch.randint(item_count, (settings.negatives,), device=table.device)
    target_is_sampled = torch.isin(targets, negatives)

    def mask_targets(logits: Tensor, chunk: slice) -> None:
        (rows,) = target_is_sampled[chunk].nonzero(as_tuple=True)
        is_target = targets[chunk][rows, None] == negatives
        logits[rows] = logits[rows].masked_fill(is_target, MASKED_LOGIT)

    # The log-Q correction: each negative represents item_count / len(negatives) items.
    negative_bias = bias.index_select(0, negatives) + math.log(item_count / len(negatives))
    log_sum = compute_log_sum_exp(
        states, table.index_select(0, negatives), negative_bias, mask_targets
    )
    return functional.softplus(log_sum - target_logits).mean()


def compute_log_sum_exp(
    states: Tensor,
    table: Tensor,
    bias: Tensor,
    mask_logits: Callable[[Tensor, slice], None] | None = None,
) -> Tensor:
    """Return the log-sum-exp of each row of the logits `states @ table.T + bias`.

    `mask_logits(logits, chunk)` may exclude columns for the rows `chunk` of `states`, by setting
    their logits to `MASKED_LOGIT` in place.
    """
    return _LinearLogSumExp.apply(states, table, bias, mask_logits)


class _LinearLogSumExp(torch.autograd.Function):
    """Exponentiates the logits in place, in chunks of rows that fit the CPU cache.

    Autograd would allocate and traverse several tensors of the size of the logits.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        table: Tensor,
        bias: Tensor,
        mask_logits: Callable[[Tensor, slice], None] | None,
    ) -> Tensor:
        chunk_size = ROW_CHUNK_SIZE if states.is_cpu else len(states)
        maxima, sums = states.new_empty(2, len(states))
        to_base_2 = math.log2(math.e)  # on a CPU, exp2 is about twice as fast as exp
        scaled_states = states * to_base_2
        scaled_bias = bias * to_base_2
        ctx.exponentials = []
        for start in range(0, len(states), chunk_size):
            chunk = slice(start, start + chunk_size)
            logits = torch.addmm(scaled_bias, scaled_states[chunk], table.T)
            if mask_logits:
                mask_logits(logits, chunk)
            maxima[chunk] = logits.amax(1)
            sums[chunk] = logits.sub_(maxima[chunk, None]).exp2_().sum(1)
            ctx.exponentials.append((chunk, logits))
        ctx.save_for_backward(states, table, sums)
        return maxima / to_base_2 + sums.log()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        states, table, sums = ctx.saved_tensors
        scales = grads[0] / sums
        scaled_states = states * scales[:, None]
        state_grad = states.new_empty(states.shape)
        table_grad = table.new_zeros(table.shape)
        bias_grad = table.new_zeros(len(table))
        for chunk, exponentials in ctx.exponentials:
            torch.mm(exponentials, table, out=state_grad[chunk])
            table_grad.addmm_(exponentials.T, scaled_states[chunk])
            bias_grad.addmv_(exponentials.T, scales[chunk])
        return state_grad.mul_(scales[:, None]), table_grad, bias_grad, None
