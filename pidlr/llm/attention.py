"""Attention over a pack, registered with Transformers' AttentionInterface."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface

from pidlr.arrays.conversion import lengths_to_offsets
from pidlr.llm.blocked_attention import compute_blocked_attention
from pidlr.llm.packing import NO_CONTEXT, Pack

IMPLEMENTATION_NAME = "pidlr_packed"
# Spans are padded into one batch only if none has more queries than this, as in a decoding step.
MAX_PADDED_QUERIES = 16
# The largest factor by which that padding may multiply the number of keys.
MAX_PADDING_RATIO = 3


@dataclass
class KVCache:
    """Each layer's keys and values, by slot. `capacity` is the number of slots to preallocate.

    `token_ids` has the id in each slot. `has_all_slots` is false after an unpacked forward pass,
    which stores no keys or values.
    """

    capacity: int = 0
    token_ids: np.ndarray = field(default_factory=NO_CONTEXT.copy)
    has_all_slots: bool = True
    layers: dict[nn.Module, Tensor] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of slots in use."""
        return len(self.token_ids)

    def extend(self, layer: nn.Module, key_values: Tensor) -> Tensor:
        """Write `key_values` after the first `size` slots of `layer`, and return its buffer."""
        end = self.size + len(key_values)
        buffer = self.layers.get(layer, key_values[:0])
        if len(buffer) < end:
            capacity = max(self.capacity, end + end // 8)
            resized = key_values.new_empty(capacity, *key_values.shape[1:])
            resized[: self.size] = buffer[: self.size]
            buffer = self.layers[layer] = resized
        buffer[self.size : end] = key_values
        return buffer


@dataclass
class PaddedSpans:
    """Indices that gather spans into a padded batch."""

    query_indices: Tensor  # [spans, queries]
    is_query: Tensor  # [spans, queries], false at padding
    slots: Tensor  # [spans, keys]
    distances: Tensor  # [spans, queries, keys], negative for future keys and for padding


class Spans:
    """The last `query_counts[i]` tokens of span i of `pack`, and the slots that they attend to.

    Spans without a query are omitted.
    """

    def __init__(self, pack: Pack, query_counts: list[int], device: torch.device) -> None:
        ends = np.cumsum([len(ids) for ids in pack.ids])
        rows = [np.arange(end - count, end) for end, count in zip(ends, query_counts, strict=True)]
        slots = [slots for slots, count in zip(pack.slots, query_counts, strict=True) if count]
        self.query_counts = [count for count in query_counts if count]
        self.key_counts = [len(span_slots) for span_slots in slots]
        self.rows = torch.from_numpy(np.concatenate(rows)).to(device)
        self.slots = torch.from_numpy(np.concatenate([NO_CONTEXT, *slots])).to(device)
        self.query_offsets = _compute_offsets(self.query_counts, device)
        self.key_offsets = _compute_offsets(self.key_counts, device)

    @property
    def is_paddable(self) -> bool:
        """Whether one padded batch is cheaper than one attention call per span."""
        if max(self.query_counts) > MAX_PADDED_QUERIES:
            return False
        return len(self.key_counts) * max(self.key_counts) <= MAX_PADDING_RATIO * len(self.slots)

    @cached_property
    def padded(self) -> PaddedSpans:
        """The spans as a left-padded batch. It is built once and used by every layer."""
        query_indices, is_query = _pad_left(self.query_offsets)
        key_indices, is_key = _pad_left(self.key_offsets)
        # Positions count from the end of the span, where its queries and keys are aligned.
        query_positions = query_indices - self.query_offsets[1:, None]
        key_positions = key_indices - self.key_offsets[1:, None]
        distances = query_positions[:, :, None] - key_positions[:, None]
        return PaddedSpans(
            query_indices, is_query, self.slots[key_indices], distances.where(is_key[:, None], -1)
        )


def _compute_offsets(lengths: list[int], device: torch.device) -> Tensor:
    return torch.tensor(lengths_to_offsets(np.array(lengths)), dtype=torch.int32, device=device)


def _pad_left(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return indices [spans, max length] from `offsets`, and a mask that is false at padding.

    Padding repeats the span's first index, so that a padding query still has a key to attend to.
    """
    indices = offsets[1:, None] + torch.arange(-int(offsets.diff().max()), 0, device=offsets.device)
    starts = offsets[:-1, None]
    return indices.maximum(starts), indices >= starts


@dataclass
class AttentionLayout:
    """What all layers share in one forward pass. Layer `last_layer` uses only `logit_spans`."""

    all_spans: Spans
    logit_spans: Spans
    last_layer: int
    cache: KVCache | None


def has_flash_attention(device: torch.device, dtype: torch.dtype, head_dim: int) -> bool:
    """Return whether FlashAttention runs on `device` in `dtype`, for heads of size `head_dim`."""
    if device.type != "cuda" or dtype == torch.float32 or head_dim % 8:
        return False
    capability = torch.cuda.get_device_capability(device)
    # Only data-centre GPUs (A100, H100, B200) have the shared memory to train the largest heads.
    has_large_shared_memory = capability == (8, 0) or capability[0] in (9, 10)
    return capability >= (8, 0) and head_dim <= (256 if has_large_shared_memory else 192)


def compute_packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    layout: AttentionLayout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: object,
) -> tuple[Tensor, None]:
    """Compute the attention of the layer `module` over the spans in `layout`.

    `query`, `key` and `value` are [1, heads, tokens, head_dim], and the output is
    [1, tokens, heads, head_dim]. `scaling` multiplies the scores, and `sliding_window` limits the
    number of keys per query. `attention_mask` is unused.
    """
    queries = query[0].transpose(0, 1)
    key_values = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], 1)
    if layout.cache:
        key_values = layout.cache.extend(module, key_values)
    use_flash = has_flash_attention(query.device, query.dtype, query.shape[-1])
    attend = _attend_with_flash if use_flash else _attend_without_flash
    scale = scaling or query.shape[-1] ** -0.5
    if module.layer_idx != layout.last_layer:
        return attend(queries, key_values, layout.all_spans, scale, sliding_window)[None], None
    # The last layer's output is needed only for the tokens that produce logits.
    spans = layout.logit_spans
    output = torch.zeros_like(queries)
    if len(spans.rows):
        output[spans.rows] = attend(queries[spans.rows], key_values, spans, scale, sliding_window)
    return output[None], None


def _attend_with_flash(
    queries: Tensor, key_values: Tensor, spans: Spans, scale: float, window: int | None
) -> Tensor:
    """Compute all spans in one FlashAttention call, which aligns last queries with last keys."""
    key_values = key_values.index_select(0, spans.slots)
    output = varlen_attn(
        queries.contiguous(),
        key_values[:, 0],
        key_values[:, 1],
        spans.query_offsets,
        spans.key_offsets,
        max(spans.query_counts),
        max(spans.key_counts),
        scale=scale,
        window_size=(window - 1 if window else -1, 0),
        enable_gqa=True,
    )
    return cast(Tensor, output)


def _attend_without_flash(
    queries: Tensor, key_values: Tensor, spans: Spans, scale: float, window: int | None
) -> Tensor:
    if spans.is_paddable:
        return _attend_padded(queries, key_values, spans.padded, scale, window)
    span_inputs = zip(
        queries.split(spans.query_counts),
        key_values.index_select(0, spans.slots).split(spans.key_counts),
        strict=True,
    )
    return torch.cat([compute_blocked_attention(*inputs, scale, window) for inputs in span_inputs])


def _attend_padded(
    queries: Tensor, key_values: Tensor, batch: PaddedSpans, scale: float, window: int | None
) -> Tensor:
    """Compute all spans in one call. Query heads that share a key head become extra queries."""
    gathered = key_values.index_select(0, batch.slots.flatten()).unflatten(0, batch.slots.shape)
    keys, values = gathered.permute(2, 0, 3, 1, 4)
    # [spans, key heads, queries, group size, head_dim]
    grouped = queries[batch.query_indices].unflatten(2, (keys.shape[1], -1)).transpose(1, 2)
    mask = batch.distances >= 0
    if window:
        mask &= batch.distances < window
    mask = mask.repeat_interleave(grouped.shape[3], 1)[:, None]
    output = nn.functional.scaled_dot_product_attention(
        grouped.flatten(2, 3), keys, values, mask, scale=scale
    )
    return output.view_as(grouped).transpose(1, 2)[batch.is_query].flatten(1, 2)


AttentionInterface.register(IMPLEMENTATION_NAME, compute_packed_attention)
