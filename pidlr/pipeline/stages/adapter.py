"""Fine-tune a LoRA adapter (Eq. 12)."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

from pydantic import Field
lazy import numpy as np
lazy import pyarrow.compute as pc

from pidlr.config import FinetuningConfig
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._llm import SoftPromptLlmSpec, build_engine, load_job_backbone
from pidlr.pipeline.stages._pretrained import PretrainedSpec, locate_pretrained
from pidlr.pipeline.stages.branches import BranchesSpec
from pidlr.pipeline.stages.prompts import PromptsSpec
lazy from pidlr.arrays.conversion import to_rows
lazy from pidlr.llm.chat import ChatTokenizer
lazy from pidlr.llm.ranking import BranchedPrompt, YesNoScorer
lazy from pidlr.llm.training import (
    Example,
    Objective,
    finetune,
    get_distributed_state,
    iter_answer_losses,
)
lazy from pidlr.prompts.answers import parse_option_letter


class AdapterSpec(SoftPromptLlmSpec):
    """`prompts` is a `prompts` artifact, or for a reranker a `branches` one with `tokenizer`."""

    outputs = ("adapter_model.safetensors", "adapter_config.json", "training.json")

    prompts: ArtifactRef
    tokenizer: ArtifactRef | None = None
    finetuning: Annotated[FinetuningConfig, Field(serialization_alias="tuning")]
    seed: int


def run(spec: AdapterSpec, job: Job) -> None:
    """Fine-tune on `spec.prompts`, and write the adapter and a summary as the outputs of `job`."""
    distributed = get_distributed_state()
    examples: Sequence[Example | BranchedPrompt]
    objective: Objective
    if job.artifacts[spec.prompts].stage == "branches":
        assert spec.tokenizer
        prompts = job.read_table(spec.prompts, "branches")
        prompts = prompts.filter(prompts["target_position"].is_valid())
        # Top-scored candidates are chosen without regard to the target, so offsets are unbiased.
        use_offsets = job.artifacts.get_spec(spec.prompts, BranchesSpec).hard_negatives is None
        examples = BranchedPrompt.list_from_table(prompts, use_offsets)
        tokenizer = ChatTokenizer.load(locate_pretrained(job, spec.tokenizer))
        objective = YesNoScorer(tokenizer).iter_losses
        answer_letters = None
    else:
        columns = ["split", "answer", "prompt_ids", "answer_ids"]
        prompts = job.read_table(spec.prompts, "prompts", columns)
        prompt_ids = to_rows(prompts["prompt_ids"])
        examples = list(map(Example, prompt_ids, to_rows(prompts["answer_ids"]), strict=True))
        objective = iter_answer_losses
        answers = prompts["answer"].filter(pc.equal(prompts["split"], "train")).to_pylist()
        if (
            not job.artifacts.get_spec(spec.prompts, PromptsSpec)
            .load_template()
            .answers_with_letter
        ):
            answers = list(map(parse_option_letter, answers))
        answer_letters = np.array(answers)
    train_count = pc.sum(pc.equal(prompts["split"], "train")).as_py()
    train_examples = examples[:train_count]

    backbone = load_job_backbone(spec, job, max(map(len, examples)))
    engine = build_engine(spec, backbone, spec.seed)
    engine.add_adapter(spec.finetuning.lora)
    progress = finetune(
        engine,
        train_examples,
        examples[train_count:],
        spec.finetuning,
        spec.seed,
        backbone.micro_batch_tokens,
        job.checkpoint_path,
        job.compute.checkpoint_seconds,
        objective,
        answer_letters,
    )
    if distributed.is_main_process:
        base_model = job.artifacts.get_spec(spec.weights, PretrainedSpec).name_or_path
        engine.save_adapter(job.output_directory, base_model)
        # This is below `finetuning.epochs` after early stopping.
        epochs = progress.step / math.ceil(train_count / spec.finetuning.batch_size)
        summary = {
            "train_instances": train_count,
            "train_tokens": round(epochs * sum(map(len, train_examples))),
            "num_layers": backbone.model.config.num_hidden_layers,
            "device": engine.device.type,
            "processes": distributed.num_processes,
            "dtype": str(backbone.model.dtype),
        }
        job.write_json("training", summary | asdict(progress))
    distributed.destroy_process_group()
