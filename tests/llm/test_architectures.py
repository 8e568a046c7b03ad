import json

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoConfig

from pidlr.config import Compute, Numerics
from pidlr.errors import UserError
from pidlr.llm import attention
from pidlr.llm.architectures import PACKED_MODEL_TYPES, get_auto_class, validate_backbone
from pidlr.llm.backbone import load_backbone, load_backbone_config
from pidlr.llm.cost import ModelDimensions
from pidlr.llm.engine import Engine
from pidlr.llm.generation import GenerationRequest, generate
from pidlr.llm.packing import Pack
from pidlr.llm.training import Example, compute_mean_loss
from tests.llm.reference import compute_reference_loss, get_gradients, make_adapted_engine

TEXT = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}
WINDOW = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
SHARED_EXPERT = QWEN_EXPERTS | {"shared_expert_intermediate_size": 16}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 12,
}
PER_LAYER_INPUTS = {"vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 8}
SHARED_KEYS = WINDOW | {
    "num_hidden_layers": 4,
    "layer_types": WINDOW["layer_types"] * 2,
    "num_kv_shared_layers": 2,
}
GEMMA4 = SHARED_KEYS | PER_LAYER_INPUTS | {"global_head_dim": 16, "final_logit_softcapping": 3.0}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 16,
    "patch_size": 8,
}
# The model type and config options, by test id. A sequence of `make_examples` has 9 to 18 tokens.
CASES = {name: (name, {}) for name in PACKED_MODEL_TYPES} | {
    "olmo3": ("olmo3", WINDOW),
    "granite": ("granite", {"logits_scaling": 2.0, "attention_multiplier": 0.3}),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0]}),
    "llama_attention_dropout": ("llama", {"attention_dropout": 1e-12}),
    "llama4": ("llama4_text", EXPERTS | {"attention_chunk_size": 4, "intermediate_size_mlp": 8}),
    "qwen2": ("qwen2", WINDOW | {"use_sliding_window": True}),
    "qwen2_moe": ("qwen2_moe", SHARED_EXPERT),
    "qwen2_moe_window": ("qwen2_moe", SHARED_EXPERT | WINDOW | {"use_sliding_window": True}),
    "qwen3_moe": ("qwen3_moe", QWEN_EXPERTS | {"use_sliding_window": True, "sliding_window": 5}),
    "qwen3_5": ("qwen3_5_text", LINEAR_ATTENTION),
    "qwen3_5_moe": ("qwen3_5_moe_text", LINEAR_ATTENTION | SHARED_EXPERT),
    "gemma2": ("gemma2", WINDOW | {"attn_logit_softcapping": 0.5}),
    "gemma3_text": ("gemma3_text", WINDOW),
    "gemma3": ("gemma3", {"text_config": TEXT | WINDOW, "vision_config": VISION}),
    "gemma3n": (
        "gemma3n_text",
        SHARED_KEYS | PER_LAYER_INPUTS | {"activation_sparsity_pattern": [0.0] * 4},
    ),
    "gemma4_text": (
        "gemma4_text",
        GEMMA4 | QWEN_EXPERTS | {"enable_moe_block": True, "top_k_experts": 2},
    ),
    "gemma4": (
        "gemma4",
        {
            "text_config": TEXT | GEMMA4,
            "image_token_id": 2,
            "audio_token_id": 3,
            "video_token_id": 4,
        },
    ),
    "gemma4_unified_text": ("gemma4_unified_text", WINDOW | {"attention_k_eq_v": True}),
    "phi3": ("phi3", {"sliding_window": 5}),
    "phi3_longrope": (
        "phi3",
        {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 12},
    ),
    "phimoe": ("phimoe", EXPERTS),
    "phimoe_window": ("phimoe", EXPERTS | {"sliding_window": 13}),
    "mistral": ("mistral", {"sliding_window": 5}),
    "ministral": ("ministral", WINDOW),
    "mixtral": ("mixtral", EXPERTS | {"sliding_window": 5}),
    "mistral3": (
        "mistral3",
        {
            "text_config": TEXT | {"model_type": "ministral3"},
            "vision_config": VISION | {"model_type": "pixtral"},
        },
    ),
    "gpt_oss": ("gpt_oss", EXPERTS | WINDOW),
    "gpt2": ("gpt2", {}),
}


def save_tiny_model(case, directory):
    model_type, options = CASES[case]
    options = options if "text_config" in options else TEXT | options
    config = AutoConfig.for_model(model_type, **json.loads(json.dumps(options)))
    torch.manual_seed(0)
    get_auto_class(config).from_config(config).save_pretrained(directory)


def load_model(directory):
    return load_backbone(directory, Numerics(precision="fp32"), Compute(), 20).model


def make_examples():
    rng = np.random.default_rng(0)
    prompts = [np.append([5, 6, 7], rng.integers(8, 64, length)) for length in (3, 8, 12)]
    return [Example(prompt, rng.integers(8, 64, 3)) for prompt in prompts]


@torch.no_grad()
def generate_without_cache(model, prompt, token_count):
    ids = prompt.tolist()
    for _ in range(token_count):
        ids.append(
            int(model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1].argmax())
        )
    return ids[len(prompt) :]


@pytest.mark.parametrize("case", sorted(CASES))
def test_loss_gradients_and_answers_match_stock(case, tmp_path):
    backbone = tmp_path / "backbone"
    save_tiny_model(case, backbone)
    engine = make_adapted_engine(load_model(backbone))
    engine.save_adapter(tmp_path)
    reference = PeftModel.from_pretrained(load_model(backbone), tmp_path, is_trainable=True).eval()
    examples = make_examples()
    expected = sum(compute_reference_loss(reference, [example]) for example in examples) / 3
    expected.backward()
    engine.training = True  # not its submodules, some of which add noise in training
    torch.testing.assert_close(compute_mean_loss(engine, examples, 99), expected.detach())
    expected_grads = {
        name: torch.zeros_like(reference.get_parameter(name)) if grad is None else grad
        for name, grad in get_gradients(reference).items()
    }
    torch.testing.assert_close(get_gradients(engine.model), expected_grads, atol=1e-4, rtol=1e-3)
    assert not [name for name in expected_grads if "vision" in name]

    answers = [generate_without_cache(reference, example.prompt, 5) for example in examples]
    requests = [
        GenerationRequest(example.prompt, 5, [np.array(answer)])
        for example, answer in zip(examples, answers, strict=True)
    ]
    loaded = Engine(load_model(backbone))
    loaded.load_adapter(tmp_path)
    assert generate(loaded, requests, [], 12, 99) == answers


@pytest.mark.parametrize("case", ["gemma4", "gemma3n", "qwen3_5"])
@torch.no_grad()
def test_soft_prompt_vector_that_equals_an_embedding_gives_the_logits_of_its_token(case, tmp_path):
    save_tiny_model(case, tmp_path)
    model = load_model(tmp_path)
    vectors = torch.nn.Embedding.from_pretrained(model.get_input_embeddings()(torch.tensor([0])))
    expected = model(input_ids=torch.tensor([[5, 0, 7]])).logits[0, -1:]
    pack = Pack()
    pack.add(np.array([5, -1, 7]), logit_count=1)
    torch.testing.assert_close(Engine(model, vectors)(pack), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "t5"}, "not a decoder-only"),
        ({"model_type": "bert"}, "not causal"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "not causal"),
        ({"model_type": "llama", "quantization_config": {"quant_method": "awq"}}, "with awq"),
        ({"model_type": "mamba"}, "no attention layers"),
        ({"model_type": "unreleased"}, "config.json.*unreleased"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "custom code"),
    ],
)
def test_unsupported_backbone_is_rejected_from_its_config_alone(config, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=f"llm.backbone: .*{message}"):
        validate_backbone(tmp_path)


def test_decoder_is_accepted_although_an_old_config_file_says_is_decoder_false(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma2", "is_decoder": False}))
    assert load_backbone_config(tmp_path).model_type == "gemma2"


def test_num_layers_cuts_the_text_model_of_a_multimodal_backbone_or_is_rejected(tmp_path):
    save_tiny_model("gemma3", tmp_path)
    assert ModelDimensions.from_config(load_backbone_config(tmp_path, 1)).layer_count == 1
    save_tiny_model("gemma4", tmp_path)
    with pytest.raises(UserError, match="num_layers must be null"):
        load_backbone_config(tmp_path, 2)


def test_dimensions_count_the_active_experts_and_leave_them_unquantized():
    dimensions = ModelDimensions.from_config(AutoConfig.for_model("mixtral"))
    # Mixtral 8x7B's published counts: 46.7 billion, of which 12.9 with the embeddings are active.
    assert round(dimensions.parameter_count / 1e9, 1) == 46.7
    assert round((dimensions.active_parameter_count + 2 * 32000 * 4096) / 1e9, 1) == 12.9
    assert dimensions.estimate_weight_bytes(2, nf4=True) > 2 * 45e9


@pytest.mark.parametrize(
    ("capability", "head_dim", "expected"),
    [((7, 5), 128, False), ((8, 0), 128, True), ((9, 0), 256, True), ((9, 0), 512, False)],
)
def test_flash_attention_needs_ampere_and_small_heads(capability, head_dim, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert attention.has_flash_attention(torch.device("cuda"), torch.bfloat16, head_dim) == expected
