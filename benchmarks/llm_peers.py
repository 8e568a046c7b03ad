"""The implementations that `llm.py` times. Each `time_*` function runs in its own process."""

import copy
import itertools
import math
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
lazy import datasets
lazy import trl

from pidlr.config import Compute, FinetuningConfig, Lora, Numerics
from pidlr.llm import generation, training
from pidlr.llm.backbone import Backbone, choose_dtype, load_backbone
from pidlr.llm.engine import Engine
from pidlr.llm.packing import split_by_token_budget
from pidlr.llm.ranking import BranchedPrompt, YesNoScorer
from pidlr.runtime.hardware import select_device

LORA = Lora()
LEARNING_RATE = 2e-4
WARM_UP_TOKENS = 256
YES_NO_TOKEN_IDS = [100, 101]  # any two tokens take the same time
CLOCK_VARIABLE = "PIDLR_BENCHMARK_CPU_TIME"


@dataclass
class Workload:
    """Training is one optimizer step on `examples`, generation answers `requests`.

    Scoring rates each branch of `branched_prompts`.
    """

    name: str
    backbone: Path
    adapter: Path
    numerics: Numerics
    examples: list[training.Example]
    requests: list[generation.GenerationRequest]
    branched_prompts: list[BranchedPrompt]
    stop_token_ids: list[int]

    @property
    def max_length(self) -> int:
        """The token count of the longest example."""
        return max(map(len, self.examples))

    @property
    def warm_up_request(self) -> generation.GenerationRequest:
        """A short request to run before timing."""
        return generation.GenerationRequest(self.requests[0].prompt[:WARM_UP_TOKENS], 2)


def read_clock() -> float:
    """Return the time in seconds, after pending GPU kernels have finished."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.process_time() if CLOCK_VARIABLE in os.environ else time.perf_counter()


def load_engine(workload: Workload) -> tuple[Engine, Backbone]:
    """Load the backbone of `workload` into the pidlr engine."""
    backbone = load_backbone(workload.backbone, workload.numerics, Compute(), workload.max_length)
    return Engine(backbone.model, use_int8=backbone.use_int8), backbone


def time_engine_training(workload: Workload) -> tuple[float, None]:
    """Return the seconds of the pidlr engine for the training step of `workload`, and no output."""
    engine, backbone = load_engine(workload)
    tokens = backbone.micro_batch_tokens
    engine.add_adapter(LORA)
    settings = FinetuningConfig(
        learning_rate=LEARNING_RATE, epochs=1, batch_size=len(workload.examples)
    )
    micro_batch = next(split_by_token_budget(list(map(len, workload.examples)), tokens))
    training.finetune(engine, workload.examples[micro_batch], [], settings, 0, tokens)  # warm-up
    start = read_clock()
    training.finetune(engine, workload.examples, [], settings, 0, tokens)
    return read_clock() - start, None


def time_engine_generation(workload: Workload) -> tuple[float, list[list[int]]]:
    """Return the seconds and the answers of the pidlr engine for the requests of `workload`."""
    engine, backbone = load_engine(workload)
    token_budgets = backbone.micro_batch_tokens, backbone.cache_tokens
    engine.load_adapter(workload.adapter)
    generation.generate(engine, [workload.warm_up_request], workload.stop_token_ids, *token_budgets)
    start = read_clock()
    answers = generation.generate(
        engine, workload.requests, workload.stop_token_ids, *token_budgets
    )
    return read_clock() - start, answers


def time_engine_scoring(workload: Workload) -> tuple[float, list[int]]:
    """Return the seconds of the pidlr engine for scoring `workload`, and each best branch."""
    engine, backbone = load_engine(workload)
    engine.load_adapter(workload.adapter)
    scorer = YesNoScorer(SimpleNamespace(encode=lambda _: np.array(YES_NO_TOKEN_IDS)[:, None]))
    generation.generate(engine, [workload.warm_up_request], [], WARM_UP_TOKENS, WARM_UP_TOKENS)
    start = read_clock()
    scores = scorer.compute_scores(engine, workload.branched_prompts, backbone.micro_batch_tokens)
    return read_clock() - start, scores.argmax(1).tolist()


def load_stock_model(workload: Workload, adapter: Path | None = None) -> torch.nn.Module:
    """Load the backbone of `workload` with an untrained adapter, or else with `adapter` merged."""
    device = select_device()
    dtype = choose_dtype(workload.numerics.precision, device)
    quantization = None
    if workload.numerics.quantization == "nf4":
        quantization = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        workload.backbone,
        dtype=dtype,
        device_map={"": device},
        quantization_config=quantization,
    )
    if adapter:
        return PeftModel.from_pretrained(model, adapter).merge_and_unload()
    config = LoraConfig(
        task_type="CAUSAL_LM", r=LORA.rank, lora_alpha=LORA.alpha, target_modules=LORA.targets
    )
    return get_peft_model(model, config)


def pad_rows(rows: list[list[int]], value: int, side: str) -> torch.Tensor:
    """Pad `rows` to equal length with `value`, on the "left" or "right" `side`."""
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(tensors, True, value, side)


def collate_rows(rows: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
    """Collate `rows` into one right-padded training batch."""
    return {
        "input_ids": pad_rows([row["input_ids"] for row in rows], 0, "right"),
        "attention_mask": pad_rows([[1] * len(row["input_ids"]) for row in rows], 0, "right"),
        "labels": pad_rows([row["labels"] for row in rows], -100, "right"),
    }


class StepTimer(transformers.TrainerCallback):
    """Times the last step, so that the Trainer's set-up is not counted."""

    def on_step_begin(self, *_: object, **__: object) -> None:
        """Record the start time."""
        self.start = read_clock()

    def on_step_end(self, *_: object, **__: object) -> None:
        """Record the duration of the step."""
        self.seconds = read_clock() - self.start


def time_peer_training(
    workload: Workload, batch_size: int, peer: str, checkpointing: bool = False
) -> tuple[float, None]:
    """Return the seconds of `peer` for the training step of `workload`, and no output.

    `peer` is "stock" for Transformers' Trainer, "liger" for it with Liger's kernels, or "trl" for
    TRL's SFTTrainer. `batch_size` is the size of a micro-batch, and `checkpointing` enables
    gradient checkpointing.
    """
    model = load_stock_model(workload)
    timer = StepTimer()
    rows = [
        {
            "input_ids": [*example.prompt.tolist(), *example.answer.tolist()],
            "labels": [-100] * len(example.prompt) + example.answer.tolist(),
        }
        for example in workload.examples
    ]
    for step_rows in (rows[:batch_size], rows):  # the first step is a warm-up
        with tempfile.TemporaryDirectory() as output_directory:
            options = {
                "output_dir": output_directory,
                "per_device_train_batch_size": batch_size,
                "gradient_accumulation_steps": math.ceil(len(step_rows) / batch_size),
                "max_steps": 1,
                "learning_rate": LEARNING_RATE,
                "bf16": model.get_input_embeddings().weight.dtype == torch.bfloat16,
                "use_cpu": not torch.cuda.is_available(),
                "activation_checkpointing": checkpointing,
                "save_strategy": "no",
                "logging_strategy": "no",
                "report_to": "none",
                "disable_tqdm": True,
            }
            if peer != "trl":
                arguments = transformers.TrainingArguments(
                    **options, use_liger_kernel=peer == "liger"
                )
                trainer = transformers.Trainer(model, arguments, collate_rows, step_rows)
            else:
                trainer = build_trl_trainer(workload, model, step_rows, options)
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.add_callback(timer)
            trainer.train()
    return timer.seconds, None


def build_trl_trainer(
    workload: Workload, model: PeftModel, rows: list[dict], options: dict
) -> transformers.Trainer:
    """Build an SFTTrainer for `model` on `rows`, with the training arguments in `options`."""
    datasets.disable_progress_bars()
    return trl.SFTTrainer(
        model,
        trl.SFTConfig(**options, max_length=None, train_sampling_strategy="group_by_length"),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=transformers.AutoTokenizer.from_pretrained(workload.backbone),
    )


def time_stock_generation(workload: Workload, batch_size: int) -> tuple[float, list[list[int]]]:
    """Return the seconds and the answers of stock `generate`, `batch_size` requests at a time."""
    model = load_stock_model(workload, workload.adapter).eval()

    def generate_batch(requests: list[generation.GenerationRequest]) -> list[list[int]]:
        prompts = [request.prompt.tolist() for request in requests]
        ids = pad_rows(prompts, 0, "left").to(model.device)
        output = model.generate(
            input_ids=ids,
            attention_mask=pad_rows([[1] * len(row) for row in prompts], 0, "left").to(
                model.device
            ),
            max_new_tokens=requests[0].max_new_tokens,
            do_sample=False,
            eos_token_id=workload.stop_token_ids,
            pad_token_id=0,
        )
        rows = output[:, ids.shape[1] :].tolist()
        ends = [np.flatnonzero(np.isin(row, workload.stop_token_ids)) for row in rows]
        return [row[: end[0] + 1] if len(end) else row for row, end in zip(rows, ends, strict=True)]

    generate_batch([workload.warm_up_request])
    answers = []
    start = read_clock()
    for offset in range(0, len(workload.requests), batch_size):
        answers += generate_batch(workload.requests[offset : offset + batch_size])
    return read_clock() - start, answers


@torch.no_grad()
def time_stock_scoring(
    workload: Workload, batch_size: int, cache_prompt: bool
) -> tuple[float, list[int]]:
    """Return the seconds of stock for scoring `workload`, and each prompt's best branch.

    A batch has `batch_size` branches. Each follows a copy of its prompt, or with `cache_prompt` a
    copy of the prompt's KV cache. Only the last token's logits are computed.
    """
    model = load_stock_model(workload, workload.adapter).eval()

    def score_batch(rows: list[list[int]], cache: transformers.Cache | None) -> torch.Tensor:
        cached_count = cache.get_seq_length() if cache else 0
        mask = pad_rows([[1] * len(row) for row in rows], 0, "left")
        mask = torch.nn.functional.pad(mask, (cached_count, 0), value=1).to(model.device)
        if cache:
            cache = copy.deepcopy(cache)
            cache.batch_repeat_interleave(len(rows))
        logits = model(
            input_ids=pad_rows(rows, 0, "left").to(model.device),
            attention_mask=mask,
            position_ids=(mask.cumsum(1) - 1).clamp(min=0)[:, cached_count:],
            cache=cache,
            use_cache=cache_prompt,
            logits_to_keep=1,
        ).logits[:, -1, YES_NO_TOKEN_IDS]
        return logits[:, 0] - logits[:, 1]

    score_batch([workload.warm_up_request.prompt.tolist()], None)
    best_branches = []
    start = read_clock()
    for example in workload.branched_prompts:
        prefix = example.prompt.tolist()
        cache = None
        if cache_prompt:
            cache = transformers.DynamicCache(config=model.config)
            model(torch.tensor([prefix], device=model.device), cache=cache, logits_to_keep=1)
            prefix = []
        rows = [prefix + branch.tolist() for branch in example.branches]
        batches = itertools.batched(rows, batch_size, strict=False)
        best_branches.append(
            int(torch.cat([score_batch(batch, cache) for batch in batches]).argmax())
        )
    return read_clock() - start, best_branches
