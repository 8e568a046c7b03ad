"""PIDLR+: the evidence model's reasons, and the LLM that reranks by them."""

from dataclasses import replace

from pidlr.config import CANDIDATE_COUNTS, Config
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.budgets import (
    get_eval_limit,
    get_finetuning_config,
    get_finetuning_limits,
    get_num_layers,
)
from pidlr.pipeline.planning.data import (
    plan_dataset,
    plan_evaluation_instances,
    plan_instances,
)
from pidlr.pipeline.planning.pretrained import plan_tokenizer, plan_weights, track_template
from pidlr.pipeline.planning.scoring import plan_fit
from pidlr.pipeline.spec import ArtifactRef, ExternalFile
from pidlr.pipeline.stages.adapter import AdapterSpec
from pidlr.pipeline.stages.blend import BlendSpec
from pidlr.pipeline.stages.branches import BranchesSpec
from pidlr.pipeline.stages.instances import SplitLimits
from pidlr.pipeline.stages.reasons import ReasonsSpec
from pidlr.pipeline.stages.rerank import RerankSpec
from pidlr.pipeline.stages.verdicts import VerdictsSpec

EVIDENCE_MODEL = "evidence"
RERANKER_MODEL = "pidlr_plus"


def track_branch_template(plan: PlanBuilder, config: Config) -> ExternalFile:
    """Have `plan` track the template that `config` renders branches with."""
    return track_template(plan, config.plus.template, "branches.jinja", "plus.template")


def plan_reasons(
    plan: PlanBuilder, config: Config, scope: Scope, instances: ArtifactRef, held_out: int = 0
) -> ArtifactRef:
    """Add to `plan` the evidence model's reasons for `instances`, for `scope` in `config`.

    That model is trained without each user's latest `held_out` training items.
    """
    spec = ReasonsSpec(
        model=plan_fit(plan, config, replace(scope, model=EVIDENCE_MODEL), held_out),
        dataset=plan_dataset(plan, config, scope),
        instances=instances,
    )
    return plan.add(spec, scope)


def plan_branches(
    plan: PlanBuilder, config: Config, scope: Scope, instances: ArtifactRef, is_blended: bool = True
) -> ArtifactRef:
    """Add to `plan` the branches of `instances`, as `config` defines them for `scope.purpose`.

    If `is_blended`, fine-tuning sees the evidence model's best candidates, as the blend does.
    """
    is_finetuning = scope.purpose == "tuning"
    held_out = config.plus.held_out if is_finetuning else 0
    spec = BranchesSpec(
        dataset=plan_dataset(plan, config, scope),
        instances=instances,
        reasons=plan_reasons(plan, config, scope, instances, held_out),
        tokenizer=plan_tokenizer(plan, config),
        template=track_branch_template(plan, config),
        max_reasons=config.plus.hints,
        candidates=None if scope.purpose == "scoring" else config.plus.candidates,
        hard_negatives=config.plus.hard_negatives if is_finetuning and not is_blended else None,
    )
    return plan.add(spec, scope)


def plan_reranker_adapter(
    plan: PlanBuilder, config: Config, scope: Scope, is_blended: bool = True
) -> ArtifactRef:
    """Add to `plan` the reranker's adapter for the data set of `scope` in `config`.

    It serves both tasks. Its reasons come from a fit that did not see its training targets.
    If `is_blended`, it learns only what the evidence model's score misses.
    """
    scope = Scope(scope.dataset, model=RERANKER_MODEL, purpose="tuning", seed=scope.seed)
    limits = get_finetuning_limits(config, None)
    candidates = CANDIDATE_COUNTS["listwise"]
    instances = plan_instances(plan, config, scope, limits, candidates, config.plus.held_out)
    spec = AdapterSpec(
        prompts=plan_branches(plan, config, scope, instances, is_blended),
        tokenizer=plan_tokenizer(plan, config),
        weights=plan_weights(plan, config),
        finetuning=get_finetuning_config(config, "pairwise"),
        numerics=config.llm,
        num_layers=get_num_layers(config),
        seed=config.seed,
    )
    return plan.add(spec, replace(scope, purpose=None))


def plan_verdicts(
    plan: PlanBuilder,
    config: Config,
    scope: Scope,
    branches: ArtifactRef,
    adapter: ArtifactRef,
    blend: ArtifactRef | None = None,
) -> list[ArtifactRef]:
    """Add to `plan` the scores of `adapter` for `branches` of `scope`, in shards as in `config`.

    They are computed only if `blend` is None, or gives them a weight.
    """
    specs = [
        VerdictsSpec(
            prompts=branches,
            adapter=adapter,
            tokenizer=plan_tokenizer(plan, config),
            weights=plan_weights(plan, config),
            numerics=config.llm,
            num_layers=get_num_layers(config),
            blend=blend,
            shard=shard,
            shards=config.compute.shards,
        )
        for shard in range(config.compute.shards)
    ]
    return [plan.add(spec, replace(scope, model=RERANKER_MODEL)) for spec in specs]


def plan_blend(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef:
    """Add to `plan` the weight of the LLM's score, for the data set of `scope` in `config`."""
    scope = Scope(scope.dataset, model=RERANKER_MODEL, purpose="weighting", seed=scope.seed)
    limits: SplitLimits = {"validation": config.plus.weight_instances}
    instances = plan_instances(plan, config, scope, limits, CANDIDATE_COUNTS["listwise"])
    branches = plan_branches(plan, config, scope, instances)
    adapter = plan_reranker_adapter(plan, config, scope)
    spec = BlendSpec(
        verdicts=plan_verdicts(plan, config, scope, branches, adapter),
        branches=branches,
        adapter=adapter,
        tokenizer=plan_tokenizer(plan, config),
        weights=plan_weights(plan, config),
        numerics=config.llm,
    )
    return plan.add(spec, scope)


def plan_reranking(
    plan: PlanBuilder, config: Config, scope: Scope, is_blended: bool
) -> ArtifactRef:
    """Add to `plan` the reranker's predictions for `scope` in `config`.

    Unless `is_blended`, they use the LLM's score alone.
    """
    limit = get_eval_limit(config, scope.get_task())
    instances = plan_evaluation_instances(plan, config, scope, limit)
    branches = plan_branches(plan, config, replace(scope, purpose="scoring"), instances)
    adapter = plan_reranker_adapter(plan, config, scope, is_blended)
    blend = plan_blend(plan, config, scope) if is_blended else None
    spec = RerankSpec(
        verdicts=plan_verdicts(plan, config, scope, branches, adapter, blend),
        branches=branches,
        adapter=adapter,
        tokenizer=plan_tokenizer(plan, config),
        weights=plan_weights(plan, config),
        numerics=config.llm,
        instances=instances,
        blend=blend,
    )
    return plan.add(spec, scope)
