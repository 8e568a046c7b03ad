"""Estimates of a backbone's memory use and FLOPs, computed without loading its weights."""

import copy
import time
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from pidlr.errors import UserError
from pidlr.llm.architectures import get_auto_class
from pidlr.runtime.memory import get_free_host_bytes

GIB = 2**30
NF4_BYTES = 0.5 + 4 / 64  # four bits per weight, and an fp32 scale for each block of 64
# Safety factor for allocator fragmentation and library workspaces.
HEADROOM = 1.15


def _get_first_attribute(config: Any, *names: str) -> Any:
    return next(filter(None, (getattr(config, name, None) for name in names)), None)


def _get_intermediate_size(config: Any) -> int:
    size = _get_first_attribute(config, "intermediate_size", "moe_intermediate_size")
    return int(np.max(size or 4 * config.hidden_size))  # Gemma 3n lists one for each layer


def _get_attention_sizes(config: Any) -> tuple[int, int]:
    """Return the size of a token's queries, and of its keys and values, in one layer."""
    head_count = config.num_attention_heads
    head_dim = _get_first_attribute(config, "head_dim") or config.hidden_size // head_count
    key_head_count = _get_first_attribute(config, "num_key_value_heads") or head_count
    return head_count * head_dim, 2 * key_head_count * head_dim


@dataclass(frozen=True)
class ModelDimensions:
    """The sizes of a model that determine its memory use and FLOPs."""

    layer_count: int
    hidden_size: int
    intermediate_size: int
    query_size: int  # heads * head_dim
    key_value_size: int  # 2 * key heads * head_dim
    vocabulary_size: int
    parameter_count: int
    linear_parameter_count: int  # what nf4 quantizes: not embeddings or stacked experts
    active_parameter_count: int  # what the decoder layers multiply a token with

    @classmethod
    def from_config(cls, config: Any) -> Self:
        """Read the dimensions from the Transformers model `config`, which may be multimodal."""
        with torch.device("meta"):
            model = get_auto_class(config).from_config(copy.deepcopy(config))
        text_config = config.get_text_config()
        layer_configs = list(text_config.per_layer_config)
        decoder = model.get_decoder()
        matrices = [
            module.weight
            for module in decoder.modules()
            if isinstance(module, nn.Linear | Conv1D)
            and module is not model.get_output_embeddings()
        ]
        linear_parameter_count = sum(weight.numel() for weight in matrices)
        # Experts are stacked as [experts, outputs, inputs], and a token uses `top_k` of them.
        top_k = _get_first_attribute(text_config, "num_experts_per_tok", "top_k_experts") or 0
        expert_parameter_count = top_k * sum(
            weight[0].numel()
            for name, weight in decoder.named_parameters()
            if ".experts." in name and weight.ndim == 3
        )
        layer_count = len(layer_configs)
        hidden_size = text_config.hidden_size
        expert_size = expert_parameter_count // (3 * hidden_size * layer_count)
        query_sizes, key_value_sizes = zip(*map(_get_attention_sizes, layer_configs), strict=True)
        return cls(
            layer_count,
            hidden_size,
            max(expert_size, *map(_get_intermediate_size, layer_configs)),
            sum(query_sizes) // layer_count,
            sum(key_value_sizes) // layer_count,
            text_config.vocab_size,
            model.num_parameters(),
            linear_parameter_count,
            linear_parameter_count + expert_parameter_count,
        )

    def estimate_weight_bytes(self, itemsize: int, nf4: bool) -> float:
        """Estimate weight memory at `itemsize` bytes per value. `nf4` quantizes linear layers."""
        quantized_count = self.linear_parameter_count if nf4 else 0
        return quantized_count * NF4_BYTES + (self.parameter_count - quantized_count) * itemsize

    def estimate_activation_bytes(
        self, token_count: int, itemsize: int, checkpointing: bool
    ) -> int:
        """Estimate the activation memory of training on `token_count` tokens at once.

        It covers the tensors saved for the backward pass, at `itemsize` bytes per value, and the
        temporaries of two layers. With `checkpointing`, only each layer's input is saved, and one
        more layer is recomputed.
        """
        attention_size = 2 * self.query_size + self.key_value_size
        value_count = 2 * self.hidden_size + attention_size + 4 * self.intermediate_size
        layer_bytes = value_count * itemsize + 2 * self.hidden_size * 4  # the norms use fp32
        if checkpointing:
            return token_count * (self.layer_count * self.hidden_size * itemsize + 3 * layer_bytes)
        return token_count * (self.layer_count + 2) * layer_bytes

    def estimate_flops(self, lengths: np.ndarray, answer_tokens: int, training: bool) -> float:
        """Estimate the FLOPs for sequences of `lengths` tokens, without prefix sharing.

        `answer_tokens` is the total number of tokens that produce logits. `training` adds the
        backward pass, which computes no gradients for the frozen weights.
        """
        lengths = lengths.astype(float)
        multiply_adds = self.active_parameter_count * lengths.sum()
        multiply_adds += self.vocabulary_size * self.hidden_size * answer_tokens
        attention_flops = 2 * self.layer_count * self.query_size * (lengths**2).sum()
        if training:
            return 4 * multiply_adds + 3 * attention_flops
        return 2 * multiply_adds + attention_flops


def get_free_bytes(device: torch.device) -> int:
    """Return the available memory of `device`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return get_free_host_bytes()


def needs_checkpointing(
    dimensions: ModelDimensions, token_count: int, itemsize: int, nf4: bool, free_bytes: float
) -> bool:
    """Return whether training on `token_count` tokens needs checkpointing to fit `free_bytes`.

    `itemsize` is the bytes per value, and `nf4` quantizes the layers. Raise a UserError if training
    does not fit even with gradient checkpointing.
    """
    weight_bytes = dimensions.estimate_weight_bytes(itemsize, nf4)

    def estimate_total_bytes(checkpointing: bool) -> float:
        activations = dimensions.estimate_activation_bytes(token_count, itemsize, checkpointing)
        return HEADROOM * (weight_bytes + activations)

    min_bytes = estimate_total_bytes(checkpointing=True)
    if min_bytes > free_bytes:
        advice = "Lower" if nf4 else "Set llm.quantization to nf4, or lower"
        raise UserError(
            f"llm.backbone needs about {min_bytes / GIB:.1f} GiB ({weight_bytes / GIB:.1f} for its "
            f"weights, the rest for a micro-batch of {token_count} tokens), but only "
            f"{free_bytes / GIB:.1f} GiB is free. {advice} llm.max_prompt_tokens or "
            "compute.micro_batch_tokens, or use a smaller model."
        )
    return estimate_total_bytes(checkpointing=False) > free_bytes


def measure_matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Return the peak FLOP/s of a few large matrix multiplications in `dtype` on `device`."""
    size = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(size, size, device=device).to(dtype)
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        torch.nn.functional.linear(matrix, matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)
