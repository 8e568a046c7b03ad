"""Reference implementations in stock Transformers and PEFT, and inputs for the engine's tests."""

import numpy as np
import torch
from peft import PeftModel

from pidlr.config import Lora
from pidlr.llm.engine import Engine
from pidlr.llm.training import Example
from tests.synthetic import make_tiny_model

END_TOKEN_ID = 1


def make_examples(count, seed=0, max_length=30):
    """Return `count` examples: a shared instruction, then fewer than `max_length` random tokens."""
    rng = np.random.default_rng(seed)

    def sample_ids(low, high):
        return rng.integers(7, 400, rng.integers(low, high))

    instruction = sample_ids(6, 7)
    return [
        Example(
            np.append(instruction, sample_ids(1, max_length)),
            np.append(sample_ids(0, 5), END_TOKEN_ID),
        )
        for _ in range(count)
    ]


def make_adapted_engine(model=None, vectors=None, use_int8=False, **lora):
    """Return an engine for `model` and `vectors` with a random nonzero adapter set by `lora`."""
    engine = Engine(make_tiny_model() if model is None else model, vectors, use_int8)
    torch.manual_seed(1)
    engine.add_adapter(Lora(**lora))
    for weight in engine.get_trainable_parameters().values():
        torch.nn.init.normal_(weight, std=0.05)
    return engine


def load_reference_model(engine, directory, architecture="llama"):
    """Save the adapter of `engine` to `directory`, and load it into a stock `architecture`."""
    engine.save_adapter(directory)
    return PeftModel.from_pretrained(make_tiny_model(architecture), directory, is_trainable=True)


def compute_reference_loss(model, examples):
    """Return the loss of `model` on `examples` as one padded batch with full logits."""
    ids = torch.full((len(examples), max(map(len, examples))), END_TOKEN_ID)
    labels = torch.full_like(ids, -100)
    mask = torch.zeros_like(ids)
    for row, example in enumerate(examples):
        ids[row, : len(example)] = torch.tensor([*example.prompt, *example.answer])
        labels[row, len(example.prompt) : len(example)] = torch.tensor(example.answer)
        mask[row, : len(example)] = 1
    return model(input_ids=ids, attention_mask=mask, labels=labels).loss


def generate_reference_answer(model, prompt, stop_token_ids, max_new_tokens):
    """Return the greedy answer to `prompt` from the `generate` method of `model`."""
    ids = torch.tensor(prompt, dtype=torch.long)[None]
    options = {
        "max_new_tokens": max_new_tokens,
        "do_sample": False,
        "eos_token_id": list(stop_token_ids),
    }
    output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)
    return output[0, len(prompt) :].tolist()


def get_gradients(model):
    """Return the gradients of the trainable parameters of `model`, by name."""
    return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}
