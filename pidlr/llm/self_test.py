"""Comparing the engine with stock Transformers and PEFT on this device, with random weights."""

import timeit
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor
from transformers import AutoModelForCausalLM, Qwen2Config

from pidlr.config import Compute, Lora, Numerics
from pidlr.llm.backbone import load_backbone
from pidlr.llm.engine import Engine
from pidlr.llm.generation import GenerationRequest, generate
from pidlr.llm.int8 import has_int8_kernel
from pidlr.llm.packing import Pack
from pidlr.llm.training import Example, compute_mean_loss
from pidlr.runtime.hardware import has_fast_bf16

VOCABULARY_SIZE = 1024
LAYER_COUNT = 3
HEAD_DIM = 64
# The hidden size, by device type: SmolLM2-135M's on a CPU, and one that saturates a GPU.
HIDDEN_SIZES = {"cpu": 576, "cuda": 3072}
PROMPT_LENGTHS = (150, 40, 21)  # the first exceeds the sliding window and an attention block
ANSWER_LENGTH = 4
# The largest relative error in fp32, and where activations are rounded to bf16 or int8.
FP32_TOLERANCE = 1e-3
ROUNDED_TOLERANCE = 0.1


@dataclass
class Comparison:
    """The engine's relative `errors` by quantity, their `tolerance`, and its tokens per second."""

    errors: dict[str, float]
    tolerance: float
    training_rate: float
    inference_rate: float

    @property
    def has_passed(self) -> bool:
        """Whether all errors are within the tolerance. NaN is not."""
        return all(error <= self.tolerance for error in self.errors.values())


def list_device_numerics(device: torch.device) -> list[Numerics]:
    """Return each precision and quantization that `device` and the installed packages support."""
    numerics = [Numerics(precision="fp32")]
    if has_fast_bf16(device):
        numerics.append(Numerics(precision="bf16"))
    if find_spec("bitsandbytes"):
        numerics += [entry.model_copy(update={"quantization": "nf4"}) for entry in numerics]
    if has_int8_kernel(device):
        numerics.append(Numerics(precision="fp32", quantization="int8"))
    return numerics


def save_test_model(directory: Path, device: torch.device) -> int:
    """Save a random model sized for `device` to `directory`, and return its parameter count."""
    hidden_size = HIDDEN_SIZES[device.type]
    config = Qwen2Config(
        vocab_size=VOCABULARY_SIZE,
        hidden_size=hidden_size,
        intermediate_size=hidden_size * 8 // 3,
        num_hidden_layers=LAYER_COUNT,
        num_attention_heads=hidden_size // HEAD_DIM,
        num_key_value_heads=hidden_size // HEAD_DIM // 3,
        initializer_range=0.5 * hidden_size**-0.5,
        use_sliding_window=True,
        sliding_window=32,
        max_window_layers=LAYER_COUNT - 1,
    )
    torch.manual_seed(0)
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(directory)
    return model.num_parameters()


def _make_examples(prompt_lengths: tuple[int, ...]) -> list[Example]:
    """Return random examples whose prompts have `prompt_lengths` and share a prefix."""
    rng = np.random.default_rng(0)
    prefix = rng.integers(VOCABULARY_SIZE, size=8)
    return [
        Example(
            np.append(prefix, rng.integers(VOCABULARY_SIZE, size=length - len(prefix))),
            rng.integers(VOCABULARY_SIZE, size=ANSWER_LENGTH),
        )
        for length in prompt_lengths
    ]


def _compute_stock_logits(model: Any, prompt: np.ndarray, suffix: np.ndarray) -> Tensor:
    """Return the logits that predict each token of `suffix` after `prompt`, and the next one."""
    ids = torch.from_numpy(np.append(prompt, suffix)).to(model.device)[None]
    return model(input_ids=ids, use_cache=False).logits[0, len(prompt) - 1 :].float()


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return ((actual - expected).norm() / expected.norm()).item()


def _flatten_gradients(model: Any) -> Tensor:
    return torch.cat(
        [weight.grad.flatten() for weight in model.parameters() if weight.requires_grad]
    )


def _compare_training(engine: Engine, stock: Any, examples: list[Example]) -> dict[str, float]:
    loss = compute_mean_loss(engine.train(), examples, sum(PROMPT_LENGTHS) * 2)
    logits = [_compute_stock_logits(stock, entry.prompt, entry.answer)[:-1] for entry in examples]
    targets = torch.from_numpy(np.concatenate([example.answer for example in examples]))
    expected = torch.nn.functional.cross_entropy(torch.cat(logits), targets.to(stock.device))
    expected.backward()
    return {
        "loss": _compute_relative_error(loss, expected),
        "gradients": _compute_relative_error(*map(_flatten_gradients, (engine, stock))),
    }


@torch.no_grad()
def _compare_inference(engine: Engine, stock: Any, examples: list[Example]) -> dict[str, float]:
    """An answer's error is how far stock's logit for its token is below stock's best logit.

    It is 0 for an identical answer, and small where rounding breaks a near tie differently.
    """
    requests = [GenerationRequest(entry.prompt, ANSWER_LENGTH) for entry in examples]
    answers = generate(engine, requests, [], max(PROMPT_LENGTHS), sum(PROMPT_LENGTHS) * 2)
    gaps = []
    for example, answer in zip(examples, answers, strict=True):
        logits = _compute_stock_logits(stock, example.prompt, np.array(answer))[:-1]
        best_logits = logits.amax(1)
        gaps.append((best_logits - logits[range(len(answer)), answer]) / best_logits.abs())
    prompt = examples[-1].prompt
    pack = Pack()
    prompt_slots = pack.add(prompt)
    for example in examples:
        pack.add(example.answer, prompt_slots, logit_count=1)
    token_ids = list(range(64))
    expected = [_compute_stock_logits(stock, prompt, entry.answer)[-1] for entry in examples]
    return {
        "answers": torch.cat(gaps).max().item(),
        "branch scores": _compute_relative_error(
            engine(pack, output_token_ids=token_ids), torch.stack(expected)[:, token_ids]
        ),
    }


def _measure_token_rate(engine: Engine, token_count: int) -> float:
    """Return the tokens per second of `engine`, in its current mode, on one micro-batch."""
    examples = _make_examples((token_count // 4 - ANSWER_LENGTH,) * 4)

    def run_micro_batch() -> float:
        return compute_mean_loss(engine, examples, token_count).item()  # `item` waits for a GPU

    return token_count / min(timeit.repeat(run_micro_batch, repeat=2, number=1))


def compare_with_stock(directory: Path, numerics: Numerics) -> Comparison:
    """Compare the engine with stock on the test model in `directory`, loaded in `numerics`.

    Stock has no int8 equivalent, so it then runs in fp32.
    """
    backbones = [load_backbone(directory, numerics, Compute(), 1) for _ in range(3)]
    trained, loaded = (Engine(entry.model, use_int8=entry.use_int8) for entry in backbones[:2])
    torch.manual_seed(0)
    trained.add_adapter(Lora())
    for weight in trained.get_trainable_parameters().values():
        torch.nn.init.normal_(weight, std=0.01)
    adapter_directory = directory.with_name("adapter")
    adapter_directory.mkdir(exist_ok=True)
    trained.save_adapter(adapter_directory)
    loaded.load_adapter(adapter_directory)
    stock = PeftModel.from_pretrained(backbones[2].model, adapter_directory, is_trainable=True)
    examples = _make_examples(PROMPT_LENGTHS)
    errors = _compare_training(trained, stock, examples)
    errors |= _compare_inference(loaded, stock, examples)
    is_rounded = numerics.precision == "bf16" or numerics.quantization == "int8"
    token_count = backbones[0].micro_batch_tokens
    return Comparison(
        errors,
        ROUNDED_TOLERANCE if is_rounded else FP32_TOLERANCE,
        _measure_token_rate(trained, token_count),
        _measure_token_rate(loaded, token_count),
    )
