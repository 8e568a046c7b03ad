"""The paper's own form, from interactions to predictions: Eq. 6, head-centric prompts, titles."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from pidlr.arrays.conversion import to_rows
from pidlr.config import FinetuningConfig, Lora
from pidlr.evaluation.predictions import predict_from_answers
from pidlr.llm.chat import ChatTokenizer
from pidlr.llm.engine import Engine
from pidlr.llm.generation import GenerationRequest, generate
from pidlr.llm.training import Example, finetune
from pidlr.models.training import train_model
from pidlr.prompts.render import PromptHints, render_prompts
from pidlr.prompts.template import Template
from pidlr.runtime.files import REPOSITORY_ROOT
from tests.hints.helpers import apply_hint_model, train_hint_model
from tests.synthetic import CHATML_TEMPLATE, make_dataset, make_instances, make_tiny_model

TEMPLATE_PATH = REPOSITORY_ROOT / "resources" / "prompts" / "head_centric.jinja"
TASTE_COUNT = 6
FILM_COUNT = 24
USER_COUNT = 420


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Each user keeps to one taste, which is one of an item's 12 attributes.

    A test history is one "trailer" of the user's taste. No training history holds a trailer, so its
    title tells the fine-tuned model nothing, and only its hints can.
    """
    rng = np.random.default_rng(0)
    tastes = {f"film{index}": index % TASTE_COUNT for index in range(FILM_COUNT)}
    tastes |= {f"trailer{taste}": taste for taste in range(TASTE_COUNT)}
    triples = [(item, "tag", f"taste{taste}") for item, taste in tastes.items()]
    triples += [
        (item, "tag", f"noise{index}") for item in tastes for index in rng.choice(10_000, 11, False)
    ]
    events = []
    for user in range(USER_COUNT):
        taste = user % TASTE_COUNT
        films = [f"film{index}" for index in rng.permutation(range(taste, FILM_COUNT, TASTE_COUNT))]
        sequence = [*films[1:], f"trailer{taste}", films[0]]
        events += [(f"user{user}", item, time) for time, item in enumerate(sequence)]
    items = [(item, item) for item in tastes]
    return make_dataset(tmp_path_factory.mktemp("tastes"), events, items, triples)


def make_word_tokenizer(dataset):
    """One token for each word, so that a random backbone need not learn to spell."""
    core = Tokenizer(models.WordLevel(unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    words = [*dataset.items["label"].to_pylist(), *dataset.triples["attribute"].to_pylist()]
    special_tokens = ["<unk>", "<|im_end|>", "<|im_start|>"]
    trainer = trainers.WordLevelTrainer(special_tokens=special_tokens, show_progress=False)
    core.train_from_iterator([TEMPLATE_PATH.read_text(), *words], trainer)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", chat_template=CHATML_TEMPLATE
    )
    return ChatTokenizer(tokenizer)


def make_copying_backbone(vocabulary_size):
    """A tiny backbone that can repeat a word of its prompt, as any pretrained one can."""
    model = make_tiny_model(
        vocab_size=vocabulary_size,
        tie_word_embeddings=True,
        pad_token_id=None,
        num_key_value_heads=4,
        initializer_range=0.02,
    )
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.3)
    for layer in model.model.layers:
        torch.nn.init.eye_(layer.self_attn.v_proj.weight)
        torch.nn.init.eye_(layer.self_attn.o_proj.weight)
    return model


def measure_hit_ratio(dataset, random_hints):
    tokenizer = make_word_tokenizer(dataset)
    hint_model = train_hint_model(
        dataset,
        epochs=0,
        batch_size=32,
        dimensions=128,
        history_length=1,
        collaborators=0,
        alpha_u=0.08,
        alpha_v=0.08,
        learning_rate=0.001,
        start="matching",
        random=random_hints,
    )

    # No early stopping: the validation targets are the trailers, which are never trained on.
    train_model(
        hint_model, hint_model.settings.model_copy(update={"max_epochs": 4}), 0, None, None, 0
    )

    def build_prompts(split):
        instances = make_instances(
            dataset, split, candidates=2, history_length=1, for_tuning=split == "train"
        )
        hints = PromptHints.from_hints(apply_hint_model(hint_model, instances)[1], dataset.triples)
        template = Template(TEMPLATE_PATH)
        prompts = render_prompts(instances, dataset.items, hints, template, tokenizer, None)
        return instances, pa.concat_tables(prompts)

    _, prompts = build_prompts("train")
    examples = list(
        map(Example, to_rows(prompts["prompt_ids"]), to_rows(prompts["answer_ids"]), strict=True)
    )
    engine = Engine(make_copying_backbone(len(tokenizer.tokenizer)))
    settings = FinetuningConfig(
        learning_rate=0.003, epochs=4, batch_size=16, lora=Lora(rank=32, alpha=32)
    )
    engine.add_adapter(settings.lora)
    finetune(engine, examples, [], settings, 0, 1024)

    instances, prompts = build_prompts("test")
    requests = [GenerationRequest(prompt, 4) for prompt in to_rows(prompts["prompt_ids"])]
    answers = generate(engine, requests, tokenizer.stop_token_ids, 1024, 16384)
    texts = list(map(tokenizer.decode, answers))
    answer_table = pa.table({"instance": instances["instance"], "answer": texts})
    predictions = predict_from_answers(instances, dataset.items, answer_table)
    return pc.mean(predictions["hit"]).as_py()


def test_learned_hints_teach_the_planted_tastes(dataset):
    assert measure_hit_ratio(dataset, random_hints=False) > 0.75


def test_random_hints_do_not_teach_the_planted_tastes(dataset):
    # 5 of the 25 possible negatives are trailers, which a title gives away: chance is 0.6.
    assert measure_hit_ratio(dataset, random_hints=True) < 0.67
