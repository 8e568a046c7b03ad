"""Generative models, whose LLM answers with a candidate's title."""

from dataclasses import replace
from typing import cast

from pidlr.config import CANDIDATE_COUNTS, Config
from pidlr.models.registry import Generator
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.budgets import (
    get_eval_limit,
    get_finetuning_config,
    get_finetuning_limits,
    get_num_layers,
    get_token_budget,
    get_train_candidate_count,
)
from pidlr.pipeline.planning.data import (
    plan_dataset,
    plan_evaluation_instances,
    plan_instances,
)
from pidlr.pipeline.planning.hints import plan_hints
from pidlr.pipeline.planning.models import (
    get_edge_limit,
    get_model_entry,
    list_model_modules,
    resolve_hyperparameters,
    track_custom_code,
)
from pidlr.pipeline.planning.pretrained import plan_tokenizer, plan_weights, track_template
from pidlr.pipeline.planning.scoring import plan_fit
from pidlr.pipeline.planning.tasks import get_task_value
from pidlr.pipeline.spec import ArtifactRef, ExternalFile
from pidlr.pipeline.stages._llm import SoftPrompt
from pidlr.pipeline.stages.adapter import AdapterSpec
from pidlr.pipeline.stages.answers import AnswersSpec
from pidlr.pipeline.stages.parse import ParseSpec
from pidlr.pipeline.stages.paths import PathsSpec
from pidlr.pipeline.stages.phrases import PhrasesSpec
from pidlr.pipeline.stages.prompts import PromptsSpec


def _get_generator(config: Config, scope: Scope) -> Generator:
    entry = get_model_entry(config, scope.model)
    assert isinstance(entry, Generator)
    return entry


def _build_soft_prompt(plan: PlanBuilder, config: Config, scope: Scope) -> SoftPrompt | None:
    if not (source := _get_generator(config, scope).source):
        return None
    return SoftPrompt(source=source, settings=resolve_hyperparameters(plan, config, scope.model))


def _plan_item_embeddings(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef | None:
    """Add the SASRec fit whose item embeddings fill the prompt's slots, if it has any."""
    if _get_generator(config, scope).prompt_content != "slots":
        return None
    return plan_fit(plan, config, replace(scope, model="sasrec"))


def plan_paths(
    plan: PlanBuilder, config: Config, scope: Scope, instances: ArtifactRef
) -> ArtifactRef:
    """Add to `plan` the graph paths of `instances`, for the model of `scope` in `config`."""
    spec = PathsSpec(
        dataset=plan_dataset(plan, config, scope),
        instances=instances,
        path_count=cast(int, resolve_hyperparameters(plan, config, scope.model)["paths"]),
        edge_limit=get_edge_limit(scope.model),
    )
    return plan.add(spec, scope)


def plan_phrases(
    plan: PlanBuilder, config: Config, scope: Scope, instances: ArtifactRef
) -> ArtifactRef:
    """Add to `plan` the phrases of `instances`, by the custom LLM method of `scope` in `config`."""
    code = track_custom_code(plan, config, scope.model)
    assert code
    spec = PhrasesSpec(
        dataset=plan_dataset(plan, config, scope),
        instances=instances,
        code=code,
        class_name=config.llm_methods[scope.model].source.rpartition(":")[2],
        hyperparameters=resolve_hyperparameters(plan, config, scope.model),
        history_length=config.history_length,
        seed=config.seed,
    )
    return plan.add(spec, scope, list_model_modules(plan, config, scope.model))


def _track_prompt_template(plan: PlanBuilder, config: Config, model: str) -> ExternalFile:
    path, config_key = config.llm.template, "llm.template"
    if (method := config.llm_methods.get(model)) and method.template:
        path, config_key = method.template, f"llm_methods.{model}.template"
    return track_template(plan, path, "head_centric.jinja", config_key)


def plan_prompts(
    plan: PlanBuilder, config: Config, scope: Scope, instances: ArtifactRef
) -> ArtifactRef:
    """Add to `plan` the prompts of `instances`, for the model of `scope` in `config`."""
    content = _get_generator(config, scope).prompt_content
    is_finetuning = scope.purpose == "tuning"
    task_size = CANDIDATE_COUNTS[scope.get_task()]
    is_shortened = is_finetuning and get_train_candidate_count(config, scope.get_task()) < task_size
    spec = PromptsSpec(
        dataset=plan_dataset(plan, config, scope),
        instances=instances,
        hints=plan_hints(plan, config, scope, instances) if content == "hints" else None,
        paths=plan_paths(plan, config, scope, instances) if content == "paths" else None,
        phrases=plan_phrases(plan, config, scope, instances) if content == "phrases" else None,
        tokenizer=plan_tokenizer(plan, config),
        template=_track_prompt_template(plan, config, scope.model),
        max_tokens=get_task_value(config.llm.max_prompt_tokens, scope.get_task()),
        has_slots=content == "slots",
        train_tokens=get_token_budget(config, scope.get_task()) if is_finetuning else None,
        letter_count=task_size if is_shortened else None,
    )
    return plan.add(spec, scope)


def plan_adapter(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef:
    """Add to `plan` the fine-tuning of the model of `scope`, as `config` sets it up."""
    training_scope = replace(scope, purpose="tuning")
    limits = get_finetuning_limits(config, scope.get_task())
    candidates = get_train_candidate_count(config, scope.get_task())
    instances = plan_instances(plan, config, training_scope, limits, candidates)
    spec = AdapterSpec(
        prompts=plan_prompts(plan, config, training_scope, instances),
        weights=plan_weights(plan, config),
        item_embeddings=_plan_item_embeddings(plan, config, scope),
        soft_prompt=_build_soft_prompt(plan, config, scope),
        finetuning=get_finetuning_config(config, scope.get_task()),
        numerics=config.llm,
        num_layers=get_num_layers(config),
        seed=config.seed,
    )
    return plan.add(spec, scope, list_model_modules(plan, config, scope.model))


def plan_generation(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef:
    """Add to `plan` the answers and the predictions of the model of `scope` in `config`."""
    is_finetuned = _get_generator(config, scope).finetuned
    adapter = plan_adapter(plan, config, scope) if is_finetuned else None
    # Without fine-tuning, the first layers alone generate no text.
    num_layers = get_num_layers(config) if is_finetuned else None
    limit = get_eval_limit(config, scope.get_task())
    instances = plan_evaluation_instances(plan, config, scope, limit)
    prompts = plan_prompts(plan, config, replace(scope, purpose="scoring"), instances)
    tokenizer = plan_tokenizer(plan, config)
    weights = plan_weights(plan, config)
    answers = []
    for shard in range(config.compute.shards):
        shard_spec = AnswersSpec(
            prompts=prompts,
            adapter=adapter,
            tokenizer=tokenizer,
            weights=weights,
            item_embeddings=_plan_item_embeddings(plan, config, scope),
            soft_prompt=_build_soft_prompt(plan, config, scope),
            numerics=config.llm,
            num_layers=num_layers,
            max_new_tokens=config.llm.max_new_tokens,
            shard=shard,
            shards=config.compute.shards,
        )
        answers.append(plan.add(shard_spec, scope, list_model_modules(plan, config, scope.model)))
    spec = ParseSpec(
        answers=answers,
        dataset=plan_dataset(plan, config, scope),
        instances=instances,
        prompts=prompts,
        adapter=adapter,
        tokenizer=tokenizer,
        weights=weights,
        numerics=config.llm,
        max_new_tokens=config.llm.max_new_tokens,
    )
    return plan.add(spec, scope)
