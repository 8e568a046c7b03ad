"""Which backbones the engine accepts, and up to which length it may pack their sequences."""

import json
import math
import re
from pathlib import Path
from typing import Any

lazy from torch import nn
lazy from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from pidlr.errors import UserError

# Text model types whose tokens interact only through the arguments of Transformers' attention
# interface. The tests compare each with stock Transformers. Any other type runs unpacked.
PACKED_MODEL_TYPES = frozenset(
    {
        *("llama", "smollm3", "granite", "olmo2", "olmo3"),
        *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
        *("gemma", "gemma3_text", "gemma4_text", "gemma4_unified_text"),
        *("phi", "phi3", "phimoe"),
        *("mistral", "ministral", "ministral3", "mixtral"),
    }
)
# These apply their sliding window only through the attention mask, which a pack does not use.
MASKED_WINDOW_MODEL_TYPES = frozenset({"qwen2_moe", "phimoe"})


def validate_backbone(directory: Path) -> None:
    """Raise UserError if the engine cannot run the model whose config is in `directory`."""
    try:
        values = json.loads((directory / "config.json").read_bytes())
    except ValueError as error:
        raise UserError(f"llm.backbone: {directory / 'config.json'}: {error}") from None
    # A plain config of a tested type is accepted without the slow import of Transformers.
    has_special_keys = values.keys() & {
        "use_bidirectional_attention",
        "is_causal",
        "quantization_config",
    }
    if values.get("model_type") not in PACKED_MODEL_TYPES or has_special_keys:
        load_model_config(directory)


def load_model_config(directory: Path) -> Any:
    """Load the Transformers config in `directory`, or raise UserError if it is not supported."""
    try:
        config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
    except ValueError as error:
        first_line = str(error).strip().splitlines()[0]
        raise UserError(f"llm.backbone: {directory / 'config.json'}: {first_line}") from None
    if cause := _find_unsupported_feature(config):
        raise UserError(f"llm.backbone: this {config.model_type} model is not supported: {cause}")
    return config


def _find_unsupported_feature(config: Any) -> str | None:
    text_config = config.get_text_config()
    if config.is_encoder_decoder or get_auto_class(config) is None:
        return "it is not a decoder-only language model"
    is_bidirectional = getattr(text_config, "use_bidirectional_attention", None) in (True, "all")
    is_encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(
        config, "is_decoder", False
    )
    if is_bidirectional or is_encoder or not getattr(text_config, "is_causal", True):
        return "its attention is not causal"
    if not hasattr(text_config, "num_attention_heads"):
        return "it has no attention layers"
    quantization = getattr(config, "quantization_config", None) or {}
    if (method := quantization.get("quant_method", "bitsandbytes")) != "bitsandbytes":
        return f"its weights are quantized with {method}. Use its unquantized release."
    return None


def get_auto_class(config: Any) -> Any:
    """Return the Transformers class that loads `config` with an LM head, or None."""
    if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    return None


def get_rope_switch_length(text_config: Any) -> float:
    """Return the length above which LongRoPE in `text_config` changes all tokens' embeddings."""
    rope = getattr(text_config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" or "long_mscale" in rope:
        return rope["original_max_position_embeddings"]
    return math.inf


def get_max_packed_length(config: Any) -> float:
    """Return the longest sequence for which a pack gives stock's result with `config`, or 0."""
    text_config = config.get_text_config()
    is_multimodal_rope = "mrope_section" in (getattr(text_config, "rope_parameters", None) or {})
    has_extra_terms = any(
        getattr(text_config, name, None) for name in ("attn_logit_softcapping", "attention_dropout")
    )
    if text_config.model_type not in PACKED_MODEL_TYPES or is_multimodal_rope or has_extra_terms:
        return 0
    max_length = get_rope_switch_length(text_config)
    if text_config.model_type in MASKED_WINDOW_MODEL_TYPES and text_config.sliding_window:
        return min(max_length, text_config.sliding_window)
    return max_length


def build_lora_exclusion_pattern(model: Any) -> str | None:
    """Return a regex for the linear layers of `model` that get no LoRA update, if there are any.

    These are the layers of a vision or audio encoder, and the routers of a mixture of experts.
    """
    text_modules = {*model.get_decoder().modules(), model.get_output_embeddings()}
    names = {
        r"\d+".join(map(re.escape, re.split(r"(?<=\.)\d+(?=\.)", name)))
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
        and (module not in text_modules or type(module).__name__.endswith("Router"))
    }
    return "|".join(sorted(names)) or None
