"""The evaluation of each model: its predictions, and the metrics computed from them."""

from dataclasses import replace

from pidlr.config import CANDIDATE_COUNTS, Config
from pidlr.models.registry import Generator, HintScorer, Ranker, Scorer
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.budgets import list_evaluated_models
from pidlr.pipeline.planning.custom_metrics import plan_custom_metrics
from pidlr.pipeline.planning.data import list_task_scopes, plan_dataset
from pidlr.pipeline.planning.generation import plan_generation
from pidlr.pipeline.planning.hints import plan_hint_model
from pidlr.pipeline.planning.models import get_model_entry
from pidlr.pipeline.planning.reranking import plan_reranking
from pidlr.pipeline.planning.scoring import (
    plan_evaluated_fit,
    plan_profiles,
    plan_ranks,
    plan_score,
)
from pidlr.pipeline.planning.search import apply_tuned_settings
from pidlr.pipeline.planning.sources import is_own_data
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._results import ModelEvaluation, SeedEvaluation
from pidlr.pipeline.stages.metrics import MetricsSpec
from pidlr.pipeline.stages.parse import ParseSpec
from pidlr.pipeline.stages.rerank import RerankSpec

# The cost of ranking grows with instances times items, so `evaluation.catalogue: auto` has a limit.
AUTO_CATALOGUE_INSTANCES = 10_000


def _plan_metrics_inputs(plan: PlanBuilder, config: Config, scope: Scope) -> MetricsSpec:
    """Add the predictions of the model of `scope`, and return the spec that evaluates them."""
    candidates = CANDIDATE_COUNTS[scope.get_task()]
    match get_model_entry(config, scope.model):
        case Scorer(texts=texts):
            model = plan_evaluated_fit(plan, config, scope)
            return MetricsSpec(
                predictions=plan_score(plan, config, scope, model),
                candidates=candidates,
                model=model,
                profiles=plan_profiles(plan, config, scope) if texts == "profiles" else None,
            )
        case HintScorer():
            model = plan_hint_model(plan, config, scope)
            predictions = plan_score(plan, config, scope, model)
            return MetricsSpec(predictions=predictions, candidates=candidates, model=model)
        case Generator():
            predictions = plan_generation(plan, config, scope)
            parse = plan.artifacts.get_spec(predictions, ParseSpec)
            return MetricsSpec(
                predictions=predictions,
                candidates=candidates,
                model=parse.adapter,
                prompts=parse.prompts,
            )
        case Ranker(blended=is_blended):
            predictions = plan_reranking(plan, config, scope, is_blended)
            rerank = plan.artifacts.get_spec(predictions, RerankSpec)
            return MetricsSpec(
                predictions=predictions,
                candidates=candidates,
                model=rerank.adapter,
                prompts=rerank.branches,
                blend=rerank.blend,
            )


def _plan_catalogue_ranks(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef | None:
    """Add the catalogue ranks under the model of `scope`, if it has any and `config` uses them."""
    if not isinstance(get_model_entry(config, scope.model), Scorer):
        return None
    if config.evaluation.catalogue == "auto" and is_own_data(config, scope.dataset):
        return plan_ranks(plan, config, scope, AUTO_CATALOGUE_INSTANCES)
    return plan_ranks(plan, config, scope) if config.evaluation.catalogue is True else None


def plan_seed_evaluation(plan: PlanBuilder, config: Config, scope: Scope) -> SeedEvaluation:
    """Add to `plan` the evaluation of the model of `scope`, trained with `config.seed`."""
    config = apply_tuned_settings(config, scope.dataset, scope.model)
    spec = _plan_metrics_inputs(plan, config, scope)
    metrics = plan.add(spec, scope)
    ranks = _plan_catalogue_ranks(plan, config, scope)
    return SeedEvaluation(
        predictions=spec.predictions,
        metrics=metrics,
        blend=spec.blend,
        ranks=ranks,
        custom_metrics=plan_custom_metrics(plan, config, scope, spec.predictions, ranks),
    )


def plan_task_evaluations(plan: PlanBuilder, config: Config, scope: Scope) -> list[ModelEvaluation]:
    """Add to `plan` the evaluation of every model and seed of `config` on the task of `scope`."""
    is_given_split = config.protocol.split == "given"
    evaluations = []
    for model in list_evaluated_models(config, scope.get_task()):
        seeds = []
        for seed in range(config.seed, config.seed + config.evaluation.seeds):
            seed_config = config.model_copy(update={"seed": seed})
            seed_scope = replace(scope, model=model, seed=seed)
            seeds.append(plan_seed_evaluation(plan, seed_config, seed_scope))
        evaluations.append(
            ModelEvaluation(
                dataset=scope.dataset,
                task=scope.get_task(),
                model=model,
                seeds=seeds,
                catalogue=plan_dataset(plan, config, scope) if seeds[0].ranks else None,
                user_ids=plan_dataset(plan, config, scope) if is_given_split else None,
            )
        )
    return evaluations


def plan_evaluations(plan: PlanBuilder, config: Config) -> list[ModelEvaluation]:
    """Add to `plan` the evaluation of every data set, task, model and seed of `config`."""
    return [*plan_task_evaluations(plan, config, scope) for scope in list_task_scopes(config)]
