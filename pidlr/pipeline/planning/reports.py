"""The analyses of hints and prompts, the case studies, and the report."""

from dataclasses import replace

from pidlr.config import Config, Task, TokenLimits
from pidlr.config.key_settings import JsonObject
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.budgets import get_eval_limit, list_evaluated_models
from pidlr.pipeline.planning.data import list_task_scopes, plan_dataset, plan_evaluation_instances
from pidlr.pipeline.planning.evaluation import plan_evaluations, plan_seed_evaluation
from pidlr.pipeline.planning.footnotes import build_config_notes
from pidlr.pipeline.planning.generation import plan_prompts
from pidlr.pipeline.planning.hints import plan_attention_hints
from pidlr.pipeline.planning.pretrained import TEMPLATE_DIRECTORY, plan_tokenizer
from pidlr.pipeline.planning.reranking import EVIDENCE_MODEL, plan_reasons
from pidlr.pipeline.planning.search import apply_tuned_settings
from pidlr.pipeline.planning.sources import has_public_data, is_own_data
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._cases import CaseSample
from pidlr.pipeline.stages.figure5 import Figure5Spec
from pidlr.pipeline.stages.hint_quality import HintQualitySpec, TaskQuality
from pidlr.pipeline.stages.hints import HintsSpec
from pidlr.pipeline.stages.html_report import HtmlReportSpec
from pidlr.pipeline.stages.parse import ParseSpec
from pidlr.pipeline.stages.prompt_lengths import PromptLengthsSpec, PromptPair
from pidlr.pipeline.stages.prompts import PromptsSpec
from pidlr.pipeline.stages.quality import QualitySpec
from pidlr.pipeline.stages.rerank import RerankSpec
from pidlr.runtime.files import REPOSITORY_ROOT, RESOURCE_ROOT

PAPER_MODEL = "pidlr"
PAPER_TABLE_PATH = RESOURCE_ROOT / "resources" / "paper_table2.csv"
# Instances of each data set and task.
MAX_ANALYSED_INSTANCES = 200
MAX_REPORT_INSTANCES = 40


def plan_hint_quality(plan: PlanBuilder, config: Config) -> None:
    """Add `results/hint_quality.csv` of `config` to `plan`."""
    tasks = []
    for task_scope in list_task_scopes(config):
        scope = replace(task_scope, purpose="scoring")
        instances = plan_evaluation_instances(plan, config, scope, config.evaluation.hint_instances)
        spec = QualitySpec(
            instances=instances,
            hints=plan_attention_hints(plan, config, replace(scope, model=PAPER_MODEL), instances),
            reasons=plan_reasons(plan, config, replace(scope, model=EVIDENCE_MODEL), instances),
            tokenizer=plan_tokenizer(plan, config),
            seed=config.data_seed,
        )
        quality = plan.add(spec, scope)
        tasks.append(TaskQuality(dataset=scope.dataset, task=scope.get_task(), quality=quality))
    plan.add_named_result("hint_quality", HintQualitySpec(tasks=tasks))


def plan_prompt_lengths(plan: PlanBuilder, config: Config) -> None:
    """Add `results/prompt_lengths.csv` of `config` to `plan`."""
    uncapped_llm = config.llm.model_copy(
        update={"max_prompt_tokens": TokenLimits(), "template": None}
    )
    triples_llm = uncapped_llm.model_copy(update={"template": TEMPLATE_DIRECTORY / "triples.jinja"})
    head_centric_config = config.model_copy(update={"llm": uncapped_llm})
    triples_config = config.model_copy(update={"llm": triples_llm})
    tasks = []
    for task_scope in list_task_scopes(config):
        scope = replace(task_scope, model=PAPER_MODEL, purpose="scoring")
        instances = plan_evaluation_instances(plan, config, scope, MAX_ANALYSED_INSTANCES)
        pair = PromptPair(
            dataset=scope.dataset,
            task=scope.get_task(),
            head_centric=plan_prompts(plan, head_centric_config, scope, instances),
            triples=plan_prompts(plan, triples_config, scope, instances),
        )
        tasks.append(pair)
    plan.add_named_result("prompt_lengths", PromptLengthsSpec(tasks=tasks))


def _trace_predictions(plan: PlanBuilder, predictions: ArtifactRef) -> dict[str, ArtifactRef]:
    """Return `predictions` and the per-instance artifacts that led to them, by table."""
    tables = {"predictions": predictions}
    match plan.artifacts[predictions].spec:
        case RerankSpec(branches=branches):
            tables["branches"] = branches
        case ParseSpec(prompts=prompts):
            tables["prompts"] = prompts
            if hints := plan.artifacts.get_spec(prompts, PromptsSpec).hints:
                tables["hints"] = hints
                if collaborators := plan.artifacts.get_spec(hints, HintsSpec).collaborators:
                    tables["collaborators"] = collaborators
    return tables


def _plan_case_sample(
    plan: PlanBuilder, config: Config, scope: Scope, models: list[str], limit: int
) -> CaseSample:
    instances = plan_evaluation_instances(plan, config, scope, limit)
    model_outputs = {}
    for model in models:
        evaluation = plan_seed_evaluation(plan, config, replace(scope, model=model))
        model_outputs[model] = _trace_predictions(plan, evaluation.predictions)
        if model == EVIDENCE_MODEL:
            model_config = apply_tuned_settings(config, scope.dataset, model)
            reasons = plan_reasons(plan, model_config, replace(scope, purpose="scoring"), instances)
            model_outputs[model]["reasons"] = reasons
    return CaseSample(
        dataset_name=scope.dataset,
        task=scope.get_task(),
        dataset=plan_dataset(plan, config, scope),
        instances=instances,
        history_length=config.history_length,
        model_outputs=model_outputs,
        hide_user_ids=is_own_data(config, scope.dataset),
    )


def plan_figure5(plan: PlanBuilder, config: Config) -> None:
    """Add the case studies of `config` to `plan`. They are pair-wise if that task runs."""
    tasks = [task for task in config.tasks if get_eval_limit(config, task) != 0]
    task: Task = "pairwise" if "pairwise" in tasks else "listwise"
    limit = min(get_eval_limit(config, task) or MAX_ANALYSED_INSTANCES, MAX_ANALYSED_INSTANCES)
    samples = [
        _plan_case_sample(plan, config, scope, [PAPER_MODEL], limit)
        for scope in list_task_scopes(config)
        if scope.task == task
    ]
    plan.add_named_result("figure5", Figure5Spec(samples=samples))


def _dump_reported_config(config: Config, shown_results: list[ArtifactRef]) -> JsonObject:
    """Return `config` without what cannot change the main tables or `shown_results`."""
    values = config.model_dump(mode="json", exclude={"compute", "cluster"})
    values["sources"] = {
        name: config.sources[name].model_dump(mode="json", exclude={"download"})
        for name in config.datasets
    }
    values["experiments"] = {
        name: experiment
        for name, experiment in values["experiments"].items()
        if ArtifactRef(name) in shown_results
    }
    return values


def plan_report(plan: PlanBuilder, config: Config, optional_results: list[ArtifactRef]) -> None:
    """Add the report of `config` to `plan`, which must hold the `optional_results` to show."""
    table1, table2, breakdown = map(ArtifactRef, ["table1", "table2", "breakdown"])
    results = [table1, table2, breakdown, *optional_results]
    spec = HtmlReportSpec(
        table1=table1,
        table2=table2,
        breakdown=breakdown,
        optional_results=optional_results,
        result_keys=[plan.artifacts[result].key for result in results],
        evaluations=plan_evaluations(plan, config),
        split=config.evaluation.split,
        samples=[
            _plan_case_sample(
                plan,
                config,
                scope,
                list_evaluated_models(config, scope.get_task()),
                MAX_REPORT_INSTANCES,
            )
            for scope in list_task_scopes(config)
            if list_evaluated_models(config, scope.get_task())
        ],
        config_notes=build_config_notes(config, with_departures=has_public_data(config)),
        config=_dump_reported_config(config, optional_results),
        page_template=plan.track_file(REPOSITORY_ROOT / "pidlr" / "report" / "report.html.jinja"),
        paper_table=plan.track_file(PAPER_TABLE_PATH) if has_public_data(config) else None,
    )
    plan.add_named_result("report", spec)
