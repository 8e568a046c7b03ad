"""Models that score candidates directly, and the text embeddings that some of them read."""

from dataclasses import replace

from pidlr.config import Config, TablesSource
from pidlr.models.registry import Scorer
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.data import plan_dataset, plan_evaluation_instances
from pidlr.pipeline.planning.models import (
    get_edge_limit,
    get_model_entry,
    list_model_modules,
    list_retrained_models,
    resolve_hyperparameters,
    track_custom_code,
)
from pidlr.pipeline.planning.pretrained import (
    plan_item_encoder,
    plan_profile_encoder,
    plan_tokenizer,
    plan_weights,
)
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages.fit import FitSpec
from pidlr.pipeline.stages.profile_vectors import ProfileVectorsSpec
from pidlr.pipeline.stages.profiles import ProfilesSpec
from pidlr.pipeline.stages.ranks import RanksSpec
from pidlr.pipeline.stages.retrain import RetrainSpec
from pidlr.pipeline.stages.score import ScoreSpec
from pidlr.pipeline.stages.text_encoder import TextEncoderSpec
from pidlr.pipeline.stages.title_vectors import TitleVectorsSpec
from pidlr.pipeline.stages.tokenizer import TokenizerSpec
from pidlr.pipeline.stages.weights import WeightsSpec


def plan_title_vectors(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef:
    """Add to `plan` the embeddings of the titles of `scope`, by the backbone in `config`."""
    spec = TitleVectorsSpec(
        dataset=plan_dataset(plan, config, scope),
        tokenizer=plan_tokenizer(plan, config),
        weights=plan_weights(plan, config),
        numerics=config.llm,
    )
    return plan.add(spec, scope)


def plan_profiles(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef:
    """Add to `plan` the profiles that `config` asks for, of the items and users of `scope`."""
    spec = ProfilesSpec(
        dataset=plan_dataset(plan, config, scope),
        tokenizer=plan_tokenizer(plan, config),
        weights=plan_weights(plan, config),
        numerics=config.llm,
        max_generated=config.profiles.generated,
        max_facts=config.profiles.facts,
        max_new_tokens=config.profiles.max_new_tokens,
        history_length=config.history_length,
        seed=config.data_seed,
        edge_limit=get_edge_limit(scope.model),
    )
    return plan.add(spec, scope)


def plan_profile_vectors(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef:
    """Add to `plan` the embeddings of the profiles of `scope`, by the encoder in `config`."""
    spec = ProfileVectorsSpec(
        profiles=plan_profiles(plan, config, scope),
        tokenizer=plan_profile_encoder(plan, config, TokenizerSpec),
        weights=plan_profile_encoder(plan, config, WeightsSpec),
        encoder_tokens=config.profiles.encoder_tokens,
    )
    return plan.add(spec, scope)


def plan_text_encoder(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef | None:
    """Add to `plan` the embeddings of the items of `scope`, by `config.text_encoder`.

    Return None if the encoder is off, or the source has no catalogue to take titles from.
    """
    source = config.sources[scope.dataset]
    if not config.text_encoder.model or (isinstance(source, TablesSource) and not source.items):
        return None
    spec = TextEncoderSpec(
        dataset=plan_dataset(plan, config, scope),
        tokenizer=plan_item_encoder(plan, config, TokenizerSpec),
        weights=plan_item_encoder(plan, config, WeightsSpec),
        max_tokens=config.text_encoder.max_tokens,
    )
    return plan.add(spec, Scope(scope.dataset, seed=scope.seed))


def plan_fit(plan: PlanBuilder, config: Config, scope: Scope, held_out: int = 0) -> ArtifactRef:
    """Add to `plan` the training of the model of `scope`, as `config` sets it up.

    `held_out` is how many of each user's latest training items are hidden from the model.
    """
    entry = get_model_entry(config, scope.model)
    assert isinstance(entry, Scorer)
    scope = replace(scope, purpose="tuning" if held_out else None)
    dataset = plan_dataset(plan, config, scope)
    text_embeddings = None
    if entry.texts == "titles":
        text_embeddings = plan_title_vectors(plan, config, scope)
    elif entry.texts == "profiles":
        text_embeddings = plan_profile_vectors(plan, config, scope)
    elif entry.texts == "items":
        text_embeddings = plan_text_encoder(plan, config, scope)
    code = track_custom_code(plan, config, scope.model)
    spec = FitSpec(
        dataset=dataset,
        text_embeddings=text_embeddings,
        code=code,
        source=entry.source.removeprefix(str(code.path)) if code else entry.source,
        hyperparameters=resolve_hyperparameters(plan, config, scope.model),
        history_length=config.history_length,
        seed=config.seed,
        held_out=held_out,
        edge_limit=get_edge_limit(scope.model),
    )
    return plan.add(spec, scope, list_model_modules(plan, config, scope.model))


def plan_evaluated_fit(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef:
    """Add to `plan` the trained model of `scope` that `config` evaluates."""
    fit = plan_fit(plan, config, scope)
    if scope.model not in list_retrained_models(config):
        return fit
    spec = RetrainSpec(**dict(plan.artifacts.get_spec(fit, FitSpec)), fit=fit)
    return plan.add(spec, scope, list_model_modules(plan, config, scope.model))


def plan_score(plan: PlanBuilder, config: Config, scope: Scope, model: ArtifactRef) -> ArtifactRef:
    """Add to `plan` the predictions of the trained `model` for `scope` in `config`."""
    spec = ScoreSpec(
        model=model,
        dataset=plan_dataset(plan, config, scope),
        instances=plan_evaluation_instances(plan, config, scope),
    )
    return plan.add(spec, scope)


def plan_ranks(
    plan: PlanBuilder, config: Config, scope: Scope, limit: int | None = None
) -> ArtifactRef:
    """Add to `plan` the ranks of `limit` targets, under the model of `scope` in `config`."""
    spec = RanksSpec(
        # Both tasks have the same targets.
        instances=plan_evaluation_instances(plan, config, replace(scope, task="pairwise"), limit),
        model=plan_evaluated_fit(plan, config, scope),
        dataset=plan_dataset(plan, config, scope),
    )
    return plan.add(spec, scope)
