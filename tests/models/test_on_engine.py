"""The models that are fine-tuned on the engine: their mechanisms, and a tiny end-to-end run."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.stats import binomtest

from pidlr.arrays.conversion import to_rows
from pidlr.config import FinetuningConfig, Lora
from pidlr.config.settings import Settings
from pidlr.evaluation.predictions import predict_from_answers
from pidlr.hints.model import HintConfig, HintModel
from pidlr.hints.selection import find_collaborators, select_hints
from pidlr.llm.chat import ChatTokenizer
from pidlr.llm.engine import Engine
from pidlr.llm.generation import GenerationRequest, generate
from pidlr.llm.placeholders import format_slot, format_span
from pidlr.llm.training import Example, finetune
from pidlr.models.glrec import GlRecConfig, Selector
from pidlr.models.llara import Projector
from pidlr.models.loading import load_model_class
from pidlr.models.registry import MODEL_REGISTRY, Generator
from pidlr.models.training import build_model
from pidlr.prompts.paths import find_paths
from pidlr.prompts.render import PromptHints, render_prompts
from pidlr.prompts.template import Template
from pidlr.runtime.checkpoint import seed_generators
from tests.synthetic import (
    make_dataset,
    make_instances,
    make_tiny_model,
    make_tiny_tokenizer,
    make_training_data,
)

FINETUNED_MODELS = [
    name
    for name, entry in MODEL_REGISTRY.items()
    if isinstance(entry, Generator) and entry.finetuned
]
LETTERS = "ABCDEF"


@pytest.fixture(scope="module")
def chat():
    return ChatTokenizer(make_tiny_tokenizer())


def test_llara_adds_a_slot_and_changes_no_token(chat):
    (plain, hybrid) = chat.encode_prompts(
        ["Film 1; Film 2", f"Film 1{format_slot(7)}; Film 2{format_slot(0)}"]
    )
    assert hybrid[hybrid >= 0].tolist() == plain.tolist()
    first, second = np.flatnonzero(hybrid < 0)
    assert hybrid[[first, second]].tolist() == [-8, -1]
    assert chat.decode(hybrid[first + 1 : second]) == "; Film 2"


@pytest.mark.parametrize("progress", [0, 0.3, 1])
def test_llara_follows_its_curriculum_and_freezes_item_embeddings(progress):
    projector = Projector(Settings(), torch.nn.Embedding(9, 6), torch.randn(3, 2))
    assert [tuple(w.shape) for w in projector.parameters()] == [(6, 2), (6,), (6, 6), (6,)]
    rng = np.random.default_rng(0)
    outputs = [
        projector.augment_prompt(np.array([5, -2, 6]), progress, rng).tolist() for _ in range(1000)
    ]
    assert outputs.count([5, -2, 6]) + outputs.count([5, 6]) == 1000
    assert outputs.count([5, -2, 6]) / 1000 == pytest.approx(progress, abs=0.04)


def encode_with_paths(chat, *paths):
    return chat.encode_prompts(["Paths: " + ", ".join(map(format_span, paths)) + "\nEnd"])[0]


def test_glrec_scales_each_path_by_its_softmax_weight(chat):
    tokens = torch.nn.Embedding(448, 4)
    selector = Selector(GlRecConfig(strength=2), tokens, None)
    assert list(selector.state_dict()) == ["judge.weight"]
    ids = np.concatenate(
        [encode_with_paths(chat, "a Film", "kind"), encode_with_paths(chat, "tag")]
    )
    paths = [
        tokens(torch.tensor(token_ids)) for token_ids in chat.encode([" a Film", " kind", " tag"])
    ]
    weights = torch.cat([selector.judge(path.mean(0)) for path in paths[:2]]).softmax(0)
    expected = [path * (1 + 2 * weight) for path, weight in zip(paths, [*weights, 1], strict=True)]
    torch.testing.assert_close(selector(torch.tensor(-1 - ids[ids < 0])), torch.cat(expected))


def test_glrec_shuffles_whole_paths(chat):
    selector = Selector(GlRecConfig(), torch.nn.Embedding(448, 4), None)
    rng = seed_generators(0)
    orders = [("a Film", "kind"), ("kind", "a Film")]
    prompt = encode_with_paths(chat, *orders[0])
    outputs = {tuple(selector.augment_prompt(prompt, 0.5, rng)) for _ in range(20)}
    assert outputs == {tuple(encode_with_paths(chat, *order)) for order in orders}


def make_letter_dataset(directory, has_signal):
    """Create a data set of six items. With `has_signal`, each user visits them in cyclic order."""
    rng = np.random.default_rng(0)
    walks = [np.arange(u, u + 4) % 6 if has_signal else rng.permutation(6)[:4] for u in range(200)]
    events = [(u, LETTERS[i], t) for u, walk in enumerate(walks) for t, i in enumerate(walk)]
    triples = [(letter, "tag", index // 2) for index, letter in enumerate(LETTERS)]
    return make_dataset(directory, events, [(letter, letter) for letter in LETTERS], triples)


class ModelHarness:
    """Runs the model `name` from instances to predictions, with one item of history."""

    def __init__(self, name, directory, chat, has_signal=True):
        self.entry = MODEL_REGISTRY[name]
        self.chat = chat
        self.dataset = make_letter_dataset(directory, has_signal)
        template = "{{ preferences | join(',') }}\n{% for c in candidates %}{{ c.title }}"
        # In lower case the history has tokens of its own, which a random backbone learns quickly.
        (directory / "short.jinja").write_text(template + "{% endfor %}/{{ history[0] | lower }}")
        self.template = Template(directory / "short.jinja")

    def make_prompts(self, split):
        data = self.dataset
        prompt_hints = None
        instances = make_instances(data, split, 2, history_length=1)
        if self.entry.prompt_content == "paths":
            paths = find_paths(instances, data.interactions, data.items, data.triples, 1)
            prompt_hints = PromptHints.from_paths(paths, instances, self.template)
        elif self.entry.prompt_content == "hints":
            settings = HintConfig(collaborators=1, alpha_u=0.5, alpha_v=1, candidates=2)
            model = build_model(HintModel, settings, make_training_data(data, 1), 0)
            arguments = model, model.data.known, instances
            hints = select_hints(*arguments, find_collaborators(*arguments))
            prompt_hints = PromptHints.from_hints(pa.concat_tables(hints), data.triples)
        arguments = instances, data.items, prompt_hints, self.template, self.chat, None
        return instances, pa.concat_tables(
            render_prompts(*arguments, self.entry.prompt_content == "slots")
        )

    def make_engine(self, seed=0):
        model = make_tiny_model()
        soft_prompts = None
        items = torch.randn(6, 8)
        seed_generators(seed)
        if self.entry.source:
            model_class = load_model_class(self.entry.source)
            soft_prompts = model_class(model_class.Config(), model.get_input_embeddings(), items)
        return Engine(model, soft_prompts)

    def finetune(self, epochs, seed=0, count=None):
        prompts = self.make_prompts("train")[1][:count]
        engine = self.make_engine(seed)
        examples = map(
            Example, to_rows(prompts["prompt_ids"]), to_rows(prompts["answer_ids"]), strict=True
        )
        engine.add_adapter(Lora())
        settings = FinetuningConfig(learning_rate=0.005, epochs=epochs, batch_size=10)
        finetune(engine, list(examples), [], settings, seed, 4096)
        return engine

    def predict(self, engine):
        instances, prompts = self.make_prompts("test")
        requests = [GenerationRequest(ids, 2) for ids in to_rows(prompts["prompt_ids"])]
        answers = map(
            self.chat.decode, generate(engine, requests, self.chat.stop_token_ids, 4096, 2**16)
        )
        table = pa.table({"instance": instances["instance"], "answer": list(answers)})
        return predict_from_answers(instances, self.dataset.items, table)


@pytest.mark.parametrize("name", FINETUNED_MODELS)
def test_model_learns_a_planted_order_and_predicts_the_same_after_loading(name, tmp_path, chat):
    harness = ModelHarness(name, tmp_path, chat)
    engine = harness.finetune(epochs=5)
    predictions = harness.predict(engine)
    assert predictions["hit"].to_numpy().mean() > 0.9

    engine.save_adapter(tmp_path)
    loaded = harness.make_engine(seed=1)
    loaded.load_adapter(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), engine.state_dict(), rtol=0, atol=0)
    assert harness.predict(loaded) == predictions


@pytest.mark.parametrize("name", FINETUNED_MODELS)
def test_model_is_at_chance_on_noise_and_deterministic_under_a_seed(name, tmp_path, chat):
    harness = ModelHarness(name, tmp_path, chat, has_signal=False)
    valid = harness.predict(harness.finetune(epochs=2)).filter(pa.compute.field("valid"))
    assert len(valid) > 30
    assert binomtest(valid["hit"].to_numpy().sum(), len(valid), 0.5).pvalue > 0.01

    first, repeated, other = (
        harness.finetune(1, seed, count=30).get_trainable_parameters() for seed in (0, 0, 1)
    )
    assert all(torch.equal(first[name], repeated[name]) for name in first)
    assert not any(torch.equal(first[name], other[name]) for name in first)
