"""The results that every run plans: Tables 1 and 2, the breakdown, the cost estimate, the index."""

from pidlr.config import Config
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.data import list_task_scopes, plan_dataset, plan_evaluation_instances
from pidlr.pipeline.planning.evaluation import plan_evaluations
from pidlr.pipeline.planning.footnotes import build_config_notes
from pidlr.pipeline.planning.pretrained import plan_tokenizer
from pidlr.pipeline.planning.published import select_published_results
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._results import ModelEvaluation
from pidlr.pipeline.stages.adapter import AdapterSpec
from pidlr.pipeline.stages.answers import AnswersSpec
from pidlr.pipeline.stages.breakdown import BreakdownSpec, TaskEvaluations
from pidlr.pipeline.stages.estimate import EstimateSpec, LlmWorkload
from pidlr.pipeline.stages.index import IndexEntry, IndexSpec
from pidlr.pipeline.stages.profiles import ProfilesSpec
from pidlr.pipeline.stages.table1 import Table1Spec
from pidlr.pipeline.stages.table2 import Table2Spec
from pidlr.pipeline.stages.title_vectors import TitleVectorsSpec
from pidlr.pipeline.stages.verdicts import VerdictsSpec


def plan_main_tables(plan: PlanBuilder, config: Config) -> None:
    """Add the main tables of `config` to `plan`, which must be empty: the index lists all of it."""
    evaluations = plan_evaluations(plan, config)
    table2_spec = Table2Spec(
        evaluations=evaluations,
        split=config.evaluation.split,
        config_notes=build_config_notes(config),
        published=select_published_results(config),
    )
    plan.add_named_result("table2", table2_spec)
    _plan_table1(plan, config)
    _plan_breakdown(plan, config, evaluations)
    _plan_cost_estimate(plan, config)
    _plan_index(plan)


def _plan_table1(plan: PlanBuilder, config: Config) -> None:
    datasets = [
        (name, plan_dataset(plan, config, Scope(name, seed=config.seed)))
        for name in config.datasets
    ]
    plan.add_named_result("table1", Table1Spec(datasets=datasets))


def _plan_breakdown(plan: PlanBuilder, config: Config, evaluations: list[ModelEvaluation]) -> None:
    tasks = [
        TaskEvaluations(
            dataset=plan_dataset(plan, config, scope),
            instances=plan_evaluation_instances(plan, config, scope),
            evaluations=[
                evaluation
                for evaluation in evaluations
                if evaluation.dataset == scope.dataset and evaluation.task == scope.task
            ],
        )
        for scope in list_task_scopes(config)
    ]
    plan.add_named_result("breakdown", BreakdownSpec(tasks=tasks))


def _plan_cost_estimate(plan: PlanBuilder, config: Config) -> None:
    """Add `plan.csv`, which needs the prompts of the planned LLM jobs but no weights."""
    workloads: dict[ArtifactRef, LlmWorkload] = {}
    for scope, ref in plan.uses:
        spec = plan.artifacts[ref].spec
        if ref in workloads:
            continue
        if isinstance(spec, ProfilesSpec | TitleVectorsSpec):
            workloads[ref] = LlmWorkload(
                scope=scope, stage=spec.get_stage(), name=ref.name, prompts=spec.dataset
            )
        elif isinstance(spec, AdapterSpec | AnswersSpec | VerdictsSpec):
            workloads[ref] = LlmWorkload(
                scope=scope,
                stage=spec.get_stage(),
                name=ref.name,
                prompts=spec.prompts,
                num_layers=spec.num_layers,
                finetuning=spec.finetuning if isinstance(spec, AdapterSpec) else None,
                shard=0 if isinstance(spec, AdapterSpec) else spec.shard,
                shards=1 if isinstance(spec, AdapterSpec) else spec.shards,
            )
    estimate_spec = EstimateSpec(
        workloads=list(workloads.values()),
        tokenizer=plan_tokenizer(plan, config) if workloads else None,
        numerics=config.llm,
    )
    plan.add_named_result("plan", estimate_spec)


def _plan_index(plan: PlanBuilder) -> None:
    uses = [(scope, plan.artifacts[ref]) for scope, ref in plan.uses]
    entries = [
        IndexEntry(scope=scope, stage=artifact.stage, paths=artifact.output_paths)
        for scope, artifact in uses
    ]
    plan.add_named_result("artifacts", IndexSpec(entries=entries))
