"""Causal attention as matrix multiplications, one block of queries at a time.

PyTorch's fused CPU kernel skips little of a causal mask and nothing of any other mask, and is no
faster in bf16. Here a block is multiplied only with its unmasked keys, and the query heads that
share a key head use one multiplication. The backward pass recomputes the scores, so memory is
linear in the sequence length.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

BLOCK_SIZE = 128


def compute_blocked_attention(
    queries: Tensor, key_values: Tensor, scale: float, window: int | None
) -> Tensor:
    """Compute causal attention for the last n of m tokens.

    `queries` and the output are [n, heads, head_dim], and `key_values` is
    [m, 2, key heads, head_dim]. `scale` multiplies the scores. `window` is the size of the sliding
    window, if any.
    """
    key_head_count = key_values.shape[2]
    grouped = (queries * scale).unflatten(1, (key_head_count, -1)).transpose(0, 1).contiguous()
    keys, values = key_values.permute(1, 2, 0, 3).contiguous()
    output = _BlockedAttention.apply(grouped, keys, values, window)
    return output.transpose(0, 1).reshape(queries.shape)


@lru_cache(maxsize=4)
def _build_causal_mask(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((size, size), -torch.inf, dtype=dtype, device=device).triu(1)


def _iter_blocks(
    queries: Tensor, keys: Tensor, window: int | None
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield each block's query slice, key slice and weights [key heads, queries * group, keys]."""
    query_count = queries.shape[1]
    context_length = keys.shape[1] - query_count
    causal_mask = _build_causal_mask(BLOCK_SIZE, queries.dtype, queries.device)
    for start in range(0, query_count, BLOCK_SIZE):
        size = min(BLOCK_SIZE, query_count - start)
        window_start = context_length + start - window + 1 if window else -BLOCK_SIZE
        query_slice = slice(start, start + size)
        key_slice = slice(max(window_start, 0), context_length + start + size)
        scores = queries[:, query_slice].flatten(1, 2) @ keys[:, key_slice].mT
        scores_by_query = scores.unflatten(1, (size, -1))
        scores_by_query[..., -size:] += causal_mask[:size, None, :size]
        if window_start + size > 0:  # some keys are outside the window of the later queries
            window_mask = causal_mask.T[:size, None, max(-window_start, 0) : size]
            scores_by_query[..., : window_mask.shape[2]] += window_mask
        yield query_slice, key_slice, torch.softmax(scores, 2, out=scores)


class _BlockedAttention(torch.autograd.Function):
    """Queries are [key heads, n, group, head_dim]; keys and values are [key heads, m, head_dim]."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, window: int | None
    ) -> Tensor:
        ctx.window = window
        ctx.save_for_backward(queries, keys, values)
        outputs = [
            weights @ values[:, key_slice]
            for _, key_slice, weights in _iter_blocks(queries, keys, window)
        ]
        return torch.cat(outputs, 1).view_as(queries)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        queries, keys, values = ctx.saved_tensors
        query_grads = []
        key_grad, value_grad = keys.new_zeros(2, *keys.shape, dtype=torch.float32)
        for query_slice, key_slice, weights in _iter_blocks(queries, keys, ctx.window):
            output_grad = grads[0][:, query_slice].flatten(1, 2)
            value_grad[:, key_slice] += weights.mT @ output_grad
            # The softmax's backward pass, in place: w * g - w * sum(w * g).
            score_grad = (output_grad @ values[:, key_slice].mT).mul_(weights)
            score_grad.addcmul_(weights, score_grad.sum(2, keepdim=True), value=-1)
            query_grads.append(score_grad @ keys[:, key_slice])
            key_grad[:, key_slice] += score_grad.mT @ queries[:, query_slice].flatten(1, 2)
        return torch.cat(query_grads, 1).view_as(queries), key_grad, value_grad, None
