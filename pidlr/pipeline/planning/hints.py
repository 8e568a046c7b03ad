"""The hint model, and the collaborators and hints that it selects."""

from dataclasses import replace

from pidlr.config import CANDIDATE_COUNTS, Config
from pidlr.config.key_settings import dump_key_settings
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.data import plan_dataset
from pidlr.pipeline.planning.models import CUSTOM_SELECTOR, HINT_MODEL_SOURCES, list_model_modules
from pidlr.pipeline.planning.scoring import plan_fit
from pidlr.pipeline.planning.tasks import get_task_value
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages.collaborators import CollaboratorsSpec
from pidlr.pipeline.stages.hint_model import HintModelSpec
from pidlr.pipeline.stages.hints import HintRatios, HintsSpec


def plan_hint_model(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef:
    """Add to `plan` the training of the hint model of `config`, for the task of `scope`."""
    scope = replace(scope, purpose=None)
    task = scope.get_task()
    selection = get_task_value(config.hints, task)
    hyperparameters = dump_key_settings(config.hints.model) | dump_key_settings(selection)
    hyperparameters["candidates"] = CANDIDATE_COUNTS[task]
    if config.hints.selection == "random":
        hyperparameters["random"] = True
    spec = HintModelSpec(
        dataset=plan_dataset(plan, config, scope),
        source=HINT_MODEL_SOURCES[config.hints.objective],
        hyperparameters=hyperparameters,
        history_length=config.history_length,
        seed=config.seed,
    )
    return plan.add(spec, scope, list_model_modules(plan, config, "hint_model"))


def plan_attention_hints(
    plan: PlanBuilder, config: Config, scope: Scope, instances: ArtifactRef
) -> ArtifactRef:
    """Add to `plan` the collaborators and hints of `instances`, for `scope` in `config`."""
    dataset = plan_dataset(plan, config, scope)
    model = plan_hint_model(plan, config, scope)
    collaborators_spec = CollaboratorsSpec(dataset=dataset, instances=instances, model=model)
    collaborators = plan.add(collaborators_spec, scope)
    spec = HintsSpec(dataset=dataset, instances=instances, model=model, collaborators=collaborators)
    return plan.add(spec, scope)


def plan_hints(
    plan: PlanBuilder, config: Config, scope: Scope, instances: ArtifactRef
) -> ArtifactRef:
    """Add to `plan` the hints of `instances` for `scope`, chosen by `config.hints.selector`."""
    selector = config.hints.selector
    if selector == "attention" or config.hints.selection == "random":
        return plan_attention_hints(plan, config, scope, instances)
    model = selector if selector == "evidence" else CUSTOM_SELECTOR
    selection = get_task_value(config.hints, scope.get_task())
    spec = HintsSpec(
        dataset=plan_dataset(plan, config, scope),
        instances=instances,
        model=plan_fit(plan, config, replace(scope, model=model)),
        ratios=HintRatios(alpha_u=selection.alpha_u, alpha_v=selection.alpha_v),
    )
    return plan.add(spec, scope)
