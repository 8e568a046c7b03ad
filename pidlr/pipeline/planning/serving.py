"""The exported recommender, and its recommendations for all users."""

from pidlr.config import Config
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.budgets import get_num_layers
from pidlr.pipeline.planning.data import plan_dataset
from pidlr.pipeline.planning.pretrained import plan_item_encoder, plan_tokenizer, plan_weights
from pidlr.pipeline.planning.reranking import (
    EVIDENCE_MODEL,
    RERANKER_MODEL,
    plan_blend,
    plan_reranker_adapter,
    track_branch_template,
)
from pidlr.pipeline.planning.scoring import plan_fit, plan_text_encoder
from pidlr.pipeline.planning.search import apply_tuned_settings
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages.export import ExportSpec, RerankerSettings
from pidlr.pipeline.stages.recommendations import RecommendationsSpec
from pidlr.pipeline.stages.recommender import RecommenderSpec
from pidlr.pipeline.stages.refit import RefitSpec
from pidlr.pipeline.stages.top_items import TopItemsSpec
from pidlr.pipeline.stages.weights import WeightsSpec


def has_reranker(config: Config) -> bool:
    """Return whether the recommender of `config` reranks with the LLM."""
    return RERANKER_MODEL in config.models


def plan_export(plan: PlanBuilder, config: Config) -> ArtifactRef:
    """Add to `plan` the recommender of the first data set in `config`."""
    scope = Scope(config.datasets[0], model=EVIDENCE_MODEL, seed=config.seed)
    model = RERANKER_MODEL if has_reranker(config) else EVIDENCE_MODEL
    config = apply_tuned_settings(config, scope.dataset, model)
    dataset = plan_dataset(plan, config, scope)
    refit = plan.add(RefitSpec(dataset=dataset, model=plan_fit(plan, config, scope)), scope)
    has_encoder = plan_text_encoder(plan, config, scope) is not None
    text_weights = plan_item_encoder(plan, config, WeightsSpec) if has_encoder else None
    if not has_reranker(config):
        return plan.add(ExportSpec(dataset=dataset, refit=refit, text_weights=text_weights), scope)
    spec = ExportSpec(
        dataset=dataset,
        refit=refit,
        text_weights=text_weights,
        reranker=RerankerSettings(
            hints=config.plus.hints,
            depth=config.recommender.reranked,
            numerics=config.llm,
            num_layers=get_num_layers(config),
        ),
        adapter=plan_reranker_adapter(plan, config, scope),
        blend=plan_blend(plan, config, scope),
        tokenizer=plan_tokenizer(plan, config),
        weights=plan_weights(plan, config),
        template=track_branch_template(plan, config),
    )
    return plan.add(spec, scope)


def plan_recommender(plan: PlanBuilder, config: Config) -> None:
    """Add `results/recommender/` of `config` to `plan`."""
    plan.add_named_result("recommender", RecommenderSpec(export=plan_export(plan, config)))


def plan_recommendations(plan: PlanBuilder, config: Config) -> None:
    """Add `results/recommendations.parquet` of `config` to `plan`."""
    export = plan_export(plan, config)
    top_items = []
    for shard in range(config.compute.shards):
        shard_spec = TopItemsSpec(
            export=export,
            tokenizer=plan_tokenizer(plan, config) if has_reranker(config) else None,
            weights=plan_weights(plan, config) if has_reranker(config) else None,
            top=config.recommender.top,
            shard=shard,
            shards=config.compute.shards,
        )
        top_items.append(plan.add(shard_spec, Scope(seed=config.seed)))
    spec = RecommendationsSpec(top_items=top_items, export=export, top=config.recommender.top)
    plan.add_named_result("recommendations", spec)
