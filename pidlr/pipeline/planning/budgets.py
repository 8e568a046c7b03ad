"""What the config gives the LLM: its layers, hyperparameters, and training and test instances."""

import math

from pidlr.config import CANDIDATE_COUNTS, Config, FinetuningConfig, Task, TokenBudget
from pidlr.models.registry import Generator, Ranker
from pidlr.pipeline.planning.models import get_model_entry
from pidlr.pipeline.planning.tasks import get_task_value
from pidlr.pipeline.stages.instances import SplitLimits

# `llm.num_layers: auto`, for the backbones on which fewer layers have been validated.
AUTO_LAYER_COUNTS = {"HuggingFaceTB/SmolLM2-135M-Instruct": 8}
# A lower bound on a prompt's length, from which follows how many instances fill a token budget.
MIN_TOKENS_PER_CANDIDATE = 8


def get_num_layers(config: Config) -> int | None:
    """Return how many of the backbone's layers `config` fine-tunes, or None for all."""
    if config.llm.num_layers == "auto":
        return AUTO_LAYER_COUNTS.get(config.llm.backbone)
    return config.llm.num_layers


def get_token_budget(config: Config, task: Task) -> int | None:
    """Return the tokens that `config` fine-tunes on for `task`, if it sets a token budget."""
    limit = config.llm.train_instances
    if not isinstance(limit, TokenBudget):
        return None
    return get_task_value(limit.tokens, task)


def get_finetuning_config(config: Config, task: Task) -> FinetuningConfig:
    """Return the hyperparameters with which `config` fine-tunes an adapter for `task`."""
    values = {name: getattr(config.llm, name) for name in FinetuningConfig.model_fields}
    values["learning_rate"] = get_task_value(config.llm.learning_rate, task)
    return FinetuningConfig(**values)


def get_train_candidate_count(config: Config, task: Task) -> int:
    """Return the number of candidates in each instance that `config` fine-tunes on for `task`."""
    return min(config.llm.train_candidates or CANDIDATE_COUNTS[task], CANDIDATE_COUNTS[task])


def get_finetuning_limits(config: Config, task: Task | None) -> SplitLimits:
    """Return how many instances `config` draws to fine-tune on `task`, or the reranker if None."""
    limit = config.llm.train_instances
    if not isinstance(limit, TokenBudget):
        count = limit
    elif task is None:
        count = config.plus.train_instances
    else:
        tokens = get_token_budget(config, task)
        min_length = MIN_TOKENS_PER_CANDIDATE * get_train_candidate_count(config, task)
        count = tokens and math.ceil(tokens / min_length)
    return {"train": count, "validation": config.llm.validation_instances}


def get_eval_limit(config: Config, task: Task) -> int | None:
    """Return on how many instances of `task` the LLM of `config` is scored: None is all.

    A limit of 0 is replaced with the other task's, unless that task runs too.
    """
    limits = config.llm.eval_instances
    limit = get_task_value(limits, task)
    if limit == 0 and config.tasks == [task]:
        return limits.listwise if task == "pairwise" else limits.pairwise
    return limit


def list_evaluated_models(config: Config, task: Task) -> list[str]:
    """Return the models of `config` that have a cell for `task`."""
    if get_eval_limit(config, task) != 0:
        return config.models
    return [
        model
        for model in config.models
        if not isinstance(get_model_entry(config, model), Generator | Ranker)
    ]
