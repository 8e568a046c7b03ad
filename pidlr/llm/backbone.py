"""Loading a backbone in a precision that the hardware supports, after checking that it fits."""

import logging
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import BitsAndBytesConfig

from pidlr.config import Compute, Numerics
from pidlr.errors import UserError
from pidlr.llm.architectures import get_auto_class, get_max_packed_length, load_model_config
from pidlr.llm.cost import ModelDimensions, get_free_bytes, needs_checkpointing
from pidlr.llm.int8 import has_int8_kernel
from pidlr.runtime.hardware import has_fast_bf16, reuse_freed_memory, select_device
from pidlr.runtime.progress import logger

# A CPU is fastest while a layer's activations stay in its cache. A GPU needs more to saturate.
MICRO_BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}
MAX_CACHED_MICRO_BATCHES = 16


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype for `precision`. "auto" selects bf16 if `device` supports it natively."""
    use_bf16 = has_fast_bf16(device) if precision == "auto" else precision == "bf16"
    return torch.bfloat16 if use_bf16 else torch.float32


@dataclass
class Backbone:
    """A loaded `model`, with the token budgets of a micro-batch and of the KV cache.

    `use_int8` is the argument of `Engine`, which quantizes the model after adding an adapter.
    """

    model: Any
    micro_batch_tokens: int
    cache_tokens: int
    use_int8: bool


def load_backbone_config(directory: Path, num_layers: int | None = None) -> Any:
    """Load the model config in `directory`, cut to its first `num_layers` layers if given."""
    config = load_model_config(directory)
    text_config = config.get_text_config()
    if num_layers in (None, text_config.num_hidden_layers):
        return config
    if num_layers > text_config.num_hidden_layers:
        raise UserError(
            f"llm.num_layers is {num_layers}, but llm.backbone has only "
            f"{text_config.num_hidden_layers} layers"
        )
    if text_config.is_heterogeneous or getattr(text_config, "hidden_size_per_layer_input", 0):
        raise UserError(
            f"llm.num_layers must be null for a {config.model_type} backbone, which has per-layer "
            "embeddings or dimensions"
        )
    if getattr(text_config, "layer_types", None):
        text_config.layer_types = text_config.layer_types[:num_layers]
    text_config.num_hidden_layers = num_layers
    return config


def _hide_unused_weights_report(record: logging.LogRecord) -> bool:
    """Filter out Transformers' list of the weights that `num_layers` leaves unused."""
    message = record.getMessage()
    return "UNEXPECTED" not in message or "MISSING" in message


@dataclass
class MemoryPlan:
    """How a backbone is run within the free memory of a device."""

    dtype: torch.dtype
    micro_batch_tokens: int
    cache_tokens: int
    checkpointing: bool


def _validate_numerics(numerics: Numerics, device: torch.device) -> None:
    if numerics.quantization == "int8" and not has_int8_kernel(device):
        raise UserError(
            "llm.quantization: int8 runs only on an x86 CPU with AVX2. Set it to none, or on a "
            "machine with a GPU select the CPU with CUDA_VISIBLE_DEVICES=''."
        )
    if numerics.quantization == "nf4" and not find_spec("bitsandbytes"):
        raise UserError("llm.quantization: nf4 needs bitsandbytes. Run: pip install '.[qlora]'")


def plan_memory(
    config: Any, numerics: Numerics, compute: Compute, max_length: int, device: torch.device
) -> MemoryPlan:
    """Plan how the model `config` runs on `device` in `numerics`, for up to `max_length` tokens.

    The micro-batch size and gradient checkpointing follow from free memory, unless `compute` sets
    them. Raise UserError if the model does not fit.
    """
    _validate_numerics(numerics, device)
    context_length = getattr(config.get_text_config(), "max_position_embeddings", max_length)
    if max_length > context_length:
        raise UserError(
            f"A prompt and its answer have up to {max_length} tokens, but the context length of "
            f"llm.backbone is {context_length}. Set llm.max_prompt_tokens lower."
        )
    dtype = choose_dtype("fp32" if numerics.quantization == "int8" else numerics.precision, device)
    nf4 = numerics.quantization == "nf4"
    dimensions = ModelDimensions.from_config(config)
    free_bytes = get_free_bytes(device)
    tokens = compute.micro_batch_tokens or MICRO_BATCH_TOKENS[device.type]
    checkpointing = needs_checkpointing(
        dimensions, max(tokens, max_length), dtype.itemsize, nf4, free_bytes
    )
    # Smaller micro-batches cost less than gradient checkpointing, which runs every layer twice.
    reduced_tokens = max(tokens // 4, max_length)
    if checkpointing and compute.micro_batch_tokens is None and reduced_tokens < tokens:
        checkpointing = needs_checkpointing(
            dimensions, reduced_tokens, dtype.itemsize, nf4, free_bytes
        )
        tokens = tokens if checkpointing else reduced_tokens
    if compute.gradient_checkpointing is not None:
        checkpointing = compute.gradient_checkpointing
    # The KV cache gets a third of the remaining memory; activations, logits and resizing the rest.
    cache_bytes = (free_bytes - dimensions.estimate_weight_bytes(dtype.itemsize, nf4)) / 3
    token_bytes = dimensions.layer_count * dimensions.key_value_size * dtype.itemsize
    cache_tokens = min(int(cache_bytes / token_bytes), MAX_CACHED_MICRO_BATCHES * tokens)
    return MemoryPlan(dtype, tokens, cache_tokens, checkpointing)


def load_backbone(
    directory: Path,
    numerics: Numerics,
    compute: Compute,
    max_length: int,
    num_layers: int | None = None,
) -> Backbone:
    """Load the model in `directory` for sequences of up to `max_length` tokens.

    `num_layers` keeps only its first layers. `numerics` and `compute` are as in `plan_memory`.
    """
    reuse_freed_memory()
    device = select_device()
    config = load_backbone_config(directory, num_layers)
    plan = plan_memory(config, numerics, compute, max_length, device)
    if max_length > (max_packed_length := get_max_packed_length(config)):
        logger.warning(
            "This %s backbone runs %s unpacked, which is slower",
            config.model_type,
            f"sequences above {max_packed_length} tokens" if max_packed_length else "all sequences",
        )
    quantization = None
    if numerics.quantization == "nf4":
        quantization = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=plan.dtype
        )
    if num_layers:
        logging.getLogger("transformers.modeling_utils").addFilter(_hide_unused_weights_report)
    model = get_auto_class(config).from_pretrained(
        directory,
        config=config,
        dtype=plan.dtype,
        device_map={"": device},
        quantization_config=quantization,
        use_safetensors=True,
        use_kernels=False,  # by default, Transformers fetches GPU kernels from the Hub
    )
    if plan.checkpointing:
        model.activation_checkpointing_enable()
    use_int8 = numerics.quantization == "int8"
    return Backbone(model, plan.micro_batch_tokens, plan.cache_tokens, use_int8)
