"""Synthetic data, and tiny backbones with random weights."""

import csv
from pathlib import Path

import numpy as np
lazy import torch
lazy from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
lazy from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from pidlr.data.dataset import DatasetSettings, build_dataset
from pidlr.data.instances import InstanceSettings, build_instances
from pidlr.models.base import TrainingData

CHATML_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA3_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|head|>{{ m.role }}<|body|>{{ m.content }}<|eot_id|>"
    "{% endfor %}{% if add_generation_prompt %}<|head|>assistant<|body|>{% endif %}"
)


def write_csv(path, header, rows):
    """Write `header` and `rows` to the CSV file `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_source(directory, events, items, triples=None):
    """Write `events`, `items` and `triples` as CSV in `directory`, and return the paths by role."""
    files = {
        "interactions": write_csv(
            directory / "events.csv", ["user_id", "item_id", "timestamp"], events
        ),
        "items": write_csv(directory / "items.csv", ["item_id", "title"], items),
    }
    if triples is not None:
        header = ["item_id", "relation", "attribute"]
        files["triples"] = write_csv(directory / "triples.csv", header, triples)
    return files


def generate_planted_rows(users=300, items=200, tastes=8, length=14, signal=True, seed=0):
    """Return events, items and triples with a planted cluster structure.

    `users`, `items` and `tastes` are counts. Each item has one `taste` attribute, its cluster, and
    nine noise attributes. Each user has `length` items: from one cluster if `signal` is true, and
    otherwise uniform.
    """
    rng = np.random.default_rng(seed)
    catalogue = [(f"i{item}", f"Film {item}") for item in range(items)]
    triples = [(f"i{item}", "taste", f"kind {item % tastes}") for item in range(items)]
    for item in range(items):
        triples += [(f"i{item}", "noise", f"tag {tag}") for tag in rng.choice(40, 9, False)]
    events = []
    for user in range(users):
        pool = np.arange(user % tastes, items, tastes) if signal else np.arange(items)
        events += [(f"u{user}", f"i{i}", t) for t, i in enumerate(rng.choice(pool, length, False))]
    return events, catalogue, triples


def make_dataset(directory, *rows, **settings):
    """Write `rows` as a source in `directory`, and build its data set with `settings`."""
    return build_dataset(
        write_source(directory, *rows), DatasetSettings(format="tables", **settings)
    )


def make_training_data(dataset, history_length=10):
    """Return `dataset`'s training data, for histories of `history_length` items.

    An item's text embedding is its attribute indicator, and a user's is the mean over their
    training items.
    """
    data = TrainingData.from_tables(
        dataset.interactions, dataset.items, dataset.triples, history_length
    )
    items = torch.from_numpy(data.attributes[:-1].toarray())
    train = data.train
    users = torch.segment_reduce(items[train.items], "mean", lengths=torch.tensor(train.lengths))
    data.texts = {"items": items, "users": users.nan_to_num()}
    return data


def make_instances(dataset, split="test", candidates=20, limit=None, **settings):
    """Return up to `limit` instances of `dataset`'s `split`, with `candidates` items each."""
    settings = InstanceSettings(limits={split: limit}, candidates=candidates, **settings)
    return build_instances(dataset.interactions, len(dataset.items), settings)


def make_tiny_tokenizer(style="chatml"):
    """Train a byte-level BPE tokenizer, with a ChatML or Llama 3 template according to `style`.

    With ChatML the pad token is the end token, as in SmolLM2.
    """
    special_tokens = ["<|im_start|>", "<|im_end|>", "<|begin|>", "<|end|>", "<|head|>", "<|body|>"]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    template = Path(__file__).parents[1] / "resources" / "prompts" / "head_centric.jinja"
    corpus = [template.read_text(), "Film noise: tag taste: kind user assistant " * 9]
    trainer = trainers.BpeTrainer(
        vocab_size=448,
        special_tokens=[*special_tokens, "<|eot_id|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    if style == "chatml":
        options = {
            "eos_token": "<|im_end|>",
            "pad_token": "<|im_end|>",
            "chat_template": CHATML_TEMPLATE,
        }
    else:
        tokenizer.post_processor = processors.TemplateProcessing(
            "<|begin|> $A", special_tokens=[("<|begin|>", 2)]
        )
        options = {
            "bos_token": "<|begin|>",
            "eos_token": "<|end|>",
            "chat_template": LLAMA3_TEMPLATE,
        }
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **options)


ARCHITECTURES = {
    "llama": ("llama", {}),
    "smollm": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 1}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 8}),
    "mistral": ("mistral", {"sliding_window": 12}),
}


def make_tiny_model(architecture="llama", **overrides):
    """Return a seeded two-layer causal LM of `architecture`, with `overrides` to its config."""
    model_type, architecture_options = ARCHITECTURES.get(architecture, (architecture, {}))
    default_options = {
        "vocab_size": 448,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "initializer_range": 0.1,
        "eos_token_id": 1,
        "pad_token_id": 1,
    }
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **default_options | architecture_options | overrides)
    return AutoModelForCausalLM.from_config(config).eval()


def save_backbone(directory):
    """Save a tiny model and its tokenizer in `directory`, and return `directory`."""
    make_tiny_model().save_pretrained(directory)
    make_tiny_tokenizer().save_pretrained(directory)
    return directory
