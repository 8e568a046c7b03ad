"""The workloads of the `llm.py` benchmark."""

import gc
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from harness import PAPER_METHOD, WorkflowRun
from llm_peers import LORA, Workload
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from pidlr.arrays.conversion import to_rows
from pidlr.config import Numerics
from pidlr.config.settings import merge_configs
from pidlr.llm.chat import ChatTokenizer
from pidlr.llm.engine import Engine
from pidlr.llm.generation import GenerationRequest
from pidlr.llm.ranking import BranchedPrompt
from pidlr.llm.training import Example
from pidlr.pipeline.job import Job
from pidlr.pipeline.stages._pretrained import locate_pretrained
from pidlr.runtime.hardware import select_device

MAX_PROMPT_TOKENS = {"pairwise": 256, "listwise": 512}
MAX_LONG_PROMPT_TOKENS = {"pairwise": 1024, "listwise": None}
# Enough to teach the adapter to answer with a title.
FINETUNING = {"learning_rate": 0.0005, "batch_size": 2, "train_instances": 40, "eval_instances": 64}
LLAMA_PROMPT_TOKENS = {"pairwise": 1700, "listwise": 4000}
# A scoring prompt has one branch for each candidate that a served reranker rescores.
BRANCH_COUNT = 10
BRANCH_TOKENS = (20, 40)
SCORING_PROMPT_TOKENS = 128


def choose_example_count(token_count: int, max_length: int) -> int:
    """Return the largest power of two (at least 2) of `max_length` examples in `token_count`."""
    return max(2 ** int(np.log2(max(token_count / max_length, 1))), 2)


def prepare_answers_job(task: str, use_budget: bool) -> Job:
    """Return the inference job of `pidlr` on `task`, in the paper's form, with its prompts built.

    With `use_budget`, prompts are cut to MAX_PROMPT_TOKENS and the adapter is also built.
    Otherwise, they are cut to MAX_LONG_PROMPT_TOKENS.
    """
    limit = MAX_PROMPT_TOKENS if use_budget else MAX_LONG_PROMPT_TOKENS
    changes = {"tasks": [task], "models": ["pidlr"], "hints": {"model": {"max_epochs": 3}}}
    changes["llm"] = FINETUNING | {"max_prompt_tokens": limit}
    changes["compute"] = {"threads": torch.get_num_threads()}
    run = WorkflowRun(merge_configs(PAPER_METHOD, changes))
    if use_budget:
        return run.prepare_job("answers", "prompts", "weights", "adapter")
    return run.prepare_job("answers", "prompts")


def build_branched_prompts(examples: list[Example], prompt_tokens: int) -> list[BranchedPrompt]:
    """Return the first `prompt_tokens` tokens of each of `examples`, with branches cut from it."""
    rng = np.random.default_rng(0)

    def cut_branch(prompt: np.ndarray) -> np.ndarray:
        return prompt[rng.integers(len(prompt) - BRANCH_TOKENS[1]) :][
            : rng.integers(*BRANCH_TOKENS)
        ]

    return [
        BranchedPrompt(
            example.prompt[:prompt_tokens],
            [cut_branch(example.prompt) for _ in range(BRANCH_COUNT)],
        )
        for example in examples
    ]


def build_real_workloads(
    numerics: Numerics, token_count: int, task: str, lengths: list[str]
) -> Iterator[Workload]:
    """Yield a MovieLens-100K workload of `task` for each of `lengths`, "short" or "long".

    It runs in `numerics`, and has about `token_count` training tokens.
    """
    short_job = prepare_answers_job(task, use_budget=True)
    spec = short_job.artifact.spec
    chat = ChatTokenizer.load(locate_pretrained(short_job, spec.tokenizer))
    for length in lengths:
        is_short = length == "short"
        job = short_job if is_short else prepare_answers_job(task, use_budget=False)
        prompts = job.read_table(job.artifact.spec.prompts, "prompts")
        ids = to_rows(prompts["prompt_ids"])
        examples = list(map(Example, ids, to_rows(prompts["answer_ids"]), strict=True))
        options = map(chat.encode_answers, prompts["options"].to_pylist())
        requests = list(map(GenerationRequest, ids, repeat(spec.max_new_tokens), options))
        count = choose_example_count(token_count, int(np.mean(list(map(len, examples)))))
        scored_examples = examples[: max(count // 4, 1)] if is_short else []
        yield Workload(
            f"{task}, {length}",
            locate_pretrained(short_job, spec.weights),
            spec.adapter.directory,
            numerics,
            examples[:count],
            requests[: 2 * count if is_short else count],
            build_branched_prompts(scored_examples, SCORING_PROMPT_TOKENS),
            sorted(chat.stop_token_ids),
        )


def build_llama_config(layer_count: int = 32) -> LlamaConfig:
    """Return Llama-3-8B's config with `layer_count` layers."""
    return LlamaConfig(
        vocab_size=128256,
        intermediate_size=14336,
        num_hidden_layers=layer_count,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )


def build_llama_workload(
    numerics: Numerics, token_count: int, task: str, directory: Path, layer_count: int
) -> Workload:
    """Return a workload of `task` in `numerics`, of about `token_count` tokens, for Llama-3-8B.

    The model has random weights and `layer_count` layers, and is saved to `directory`. It generates
    no titles, so every answer has 8 tokens and there is no speculative decoding.
    """
    config = build_llama_config(layer_count)
    with select_device():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(directory)
    engine = Engine(model)
    engine.add_adapter(LORA)
    (adapter := directory / "adapter").mkdir()
    engine.save_adapter(adapter)
    del model, engine
    gc.collect()
    torch.cuda.empty_cache()
    word_tokenizer = Tokenizer(models.WordLevel({"<pad>": 0, "<s>": 1, "</s>": 2}, "<pad>"))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=word_tokenizer, pad_token="<pad>", eos_token="</s>"
    )
    tokenizer.save_pretrained(directory)

    rng = np.random.default_rng(0)
    instruction = rng.integers(3, config.vocab_size, 30)
    max_length = LLAMA_PROMPT_TOKENS[task]
    count = choose_example_count(token_count, max_length)
    lengths = [max_length, *rng.integers(0.7 * max_length, max_length, count - 1)]
    prompts = [np.append(instruction, rng.integers(3, 10**5, n - 30)) for n in lengths]
    examples = [Example(prompt, rng.integers(3, 10**5, 8)) for prompt in prompts]
    return Workload(
        task,
        directory,
        adapter,
        numerics,
        examples,
        [GenerationRequest(ids, 8) for ids in prompts],
        build_branched_prompts(examples[:2], max_length),
        [2],
    )
