from unittest.mock import create_autospec

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import scaled_dot_product_attention

from pidlr.config import Lora
from pidlr.errors import UserError
from pidlr.llm import attention
from pidlr.llm.engine import Engine
from pidlr.llm.packing import Pack
from pidlr.llm.training import compute_mean_loss
from tests.llm.reference import (
    compute_reference_loss,
    get_gradients,
    load_reference_model,
    make_adapted_engine,
    make_examples,
)
from tests.synthetic import ARCHITECTURES, make_tiny_model


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_loss_and_gradients_match_reference(architecture, checkpointing, tmp_path):
    model = make_tiny_model(architecture)
    if checkpointing:
        model.activation_checkpointing_enable()
    engine = make_adapted_engine(model)
    reference = load_reference_model(engine, tmp_path, architecture)
    examples = make_examples(7, max_length=300)
    expected = compute_reference_loss(reference, examples)
    expected.backward()
    torch.testing.assert_close(compute_mean_loss(engine.train(), examples, 400), expected.detach())
    torch.testing.assert_close(get_gradients(engine.model), get_gradients(reference))


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
def test_bf16_gradient_error_is_comparable_to_reference(architecture, tmp_path):
    engine = make_adapted_engine(make_tiny_model(architecture).bfloat16())
    examples = make_examples(4, max_length=300)
    fp32_reference, bf16_reference = (
        load_reference_model(engine, tmp_path, architecture) for _ in range(2)
    )
    for weight in bf16_reference.parameters():
        weight.data = weight.data if weight.requires_grad else weight.data.bfloat16()
    for model in (fp32_reference, bf16_reference):
        compute_reference_loss(model, examples).backward()
    compute_mean_loss(engine.train(), examples, 400)
    expected, reference, actual = (
        torch.cat([grad.flatten() for grad in get_gradients(model).values()])
        for model in (fp32_reference, bf16_reference, engine.model)
    )
    assert (actual - expected).norm() < 1.5 * (reference - expected).norm() < 0.1 * expected.norm()


def compute_branch_logits(engine, prefix, branches, cached=False):
    pack = Pack()
    cache = attention.KVCache() if cached else None
    context = pack.add(prefix)
    if cached:
        engine(pack, cache)
        pack = Pack(cache.size)
    for branch in branches:
        pack.add(branch, context, logit_count=1)
    return engine(pack, cache)


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "mistral"])
@torch.no_grad()
def test_branch_logits_match_separate_sequences(architecture, cached):
    prefix = np.arange(10, 30)
    branches = [np.arange(40, 43), np.array([7]), np.arange(50, 70)]
    reference = make_tiny_model(architecture)
    expected = [reference(torch.tensor([[*prefix, *branch]])).logits[0, -1] for branch in branches]
    actual = compute_branch_logits(Engine(make_tiny_model(architecture)), prefix, branches, cached)
    torch.testing.assert_close(actual, torch.stack(expected))


def test_soft_prompt_vectors_replace_tokens_and_are_trained_and_saved(tmp_path):
    engine = make_adapted_engine(vectors=torch.nn.Embedding(3, 64))
    reference = load_reference_model(engine, tmp_path)
    pack = Pack()
    pack.add(np.array([10, -3, 11, -1]), logit_count=1)
    table = reference.get_input_embeddings().weight
    vectors = engine.vectors.weight
    embeddings = torch.stack([table[10], vectors[2], table[11], vectors[0]])
    expected = reference(inputs_embeds=embeddings[None]).logits[0, -1:]
    actual_grad, expected_grad = (
        torch.autograd.grad(logits.sin().sum(), vectors) for logits in (engine(pack), expected)
    )
    torch.testing.assert_close(actual_grad, expected_grad, atol=1e-4, rtol=1e-4)
    assert "vectors.weight" in engine.get_trainable_parameters()

    loaded = Engine(make_tiny_model(), torch.nn.Embedding(3, 64))
    loaded.load_adapter(tmp_path)
    torch.testing.assert_close(loaded(pack), engine(pack))


def test_adapter_with_missing_or_extra_weights_is_rejected(tmp_path):
    make_adapted_engine().save_adapter(tmp_path)
    weights = load_file(tmp_path / "adapter_model.safetensors")
    assert len(weights) == 2 * 7 * 2  # layers, projections, A and B
    with pytest.raises(UserError, match="does not match this backbone"):
        Engine(make_tiny_model(num_hidden_layers=1)).load_adapter(tmp_path)
    weights.popitem()
    save_file(weights, tmp_path / "adapter_model.safetensors")
    with pytest.raises(UserError, match="does not match this backbone"):
        Engine(make_tiny_model()).load_adapter(tmp_path)


def test_unknown_lora_target_is_rejected():
    with pytest.raises(UserError, match="has no w_proj"):
        Engine(make_tiny_model()).add_adapter(Lora(targets=["q_proj", "w_proj"]))


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_flash_attention_arguments_are_correct_for_an_emulated_kernel(architecture, monkeypatch):
    """The emulation follows the kernel's documentation, and the signature is the real one."""

    def emulate_kernel(
        queries, keys, values, query_offsets, key_offsets, max_queries, max_keys, **options
    ):
        assert max_queries == query_offsets.diff().max()
        assert max_keys == key_offsets.diff().max()
        assert query_offsets.dtype == key_offsets.dtype == torch.int32
        query_spans = torch.repeat_interleave(query_offsets.diff())
        key_spans = torch.repeat_interleave(key_offsets.diff())
        # FlashAttention aligns the last query of a sequence with its last key.
        query_positions = torch.arange(len(queries)) - query_offsets[query_spans + 1]
        key_positions = torch.arange(len(keys)) - key_offsets[key_spans + 1]
        distances = query_positions[:, None] - key_positions
        left, right = options.pop("window_size")
        mask = (query_spans[:, None] == key_spans) & (distances >= -right)
        if left >= 0:
            mask &= distances <= left
        inputs = (tensor.transpose(0, 1) for tensor in (queries, keys, values))
        return scaled_dot_product_attention(*inputs, mask, **options).transpose(0, 1)

    engine = Engine(make_tiny_model(architecture))
    examples = make_examples(5)
    kernel = create_autospec(attention.varlen_attn, side_effect=emulate_kernel)
    monkeypatch.setattr(attention, "varlen_attn", kernel)
    monkeypatch.setattr(attention, "_attend_without_flash", attention._attend_with_flash)
    expected = compute_reference_loss(make_tiny_model(architecture), examples).detach()
    torch.testing.assert_close(compute_mean_loss(engine, examples, 80), expected)
    kernel.assert_called()


@pytest.mark.parametrize(
    ("lengths", "query_count", "expected"),
    [([40, 60, 50], 1, True), ([40, 60, 50], 30, False), ([5000, *[40] * 20], 1, False)],
)
def test_spans_are_padded_only_with_few_queries_and_similar_lengths(lengths, query_count, expected):
    pack = Pack()
    for length in lengths:
        pack.add(np.arange(length))
    spans = attention.Spans(pack, [query_count] * len(lengths), torch.device("cpu"))
    assert spans.is_paddable == expected


def test_last_layer_computes_only_keys_and_values_for_tokens_without_logits():
    engine = make_adapted_engine()
    row_counts = {}
    for name, module in engine.model.get_decoder().layers[-1].named_modules():
        if name.endswith("_proj"):
            module.register_forward_hook(
                lambda _, inputs, __, name=name: row_counts.update({name: inputs[0].shape[1]})
            )
    pack = Pack()
    pack.add(np.arange(20), logit_count=2)
    engine(pack)
    assert row_counts.pop("self_attn.k_proj") == row_counts.pop("self_attn.v_proj") == 20
    assert list(row_counts.values()) == [2] * 5


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_bf16_gpu_gradients_match_cpu(architecture):
    examples = make_examples(7, max_length=300)
    grads = []
    reference = make_adapted_engine(make_tiny_model(architecture))
    gpu_engine = make_adapted_engine(make_tiny_model(architecture).to("cuda", torch.bfloat16))
    gpu_engine.load_state_dict(reference.state_dict())
    for engine in (reference, gpu_engine):
        compute_mean_loss(engine.train(), examples, 400)
        grads.append(torch.cat([grad.flatten().cpu() for grad in get_gradients(engine).values()]))
    assert (grads[1] - grads[0]).norm() < 0.1 * grads[0].norm()
