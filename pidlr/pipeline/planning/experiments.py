"""Experiments. Each point is the main config with overrides, and shares artifacts where it can."""

import json
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import JsonValue

from pidlr.config import Config, Experiment, TokenLimits
from pidlr.config.settings import merge_configs, validate_settings
from pidlr.errors import UserError
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.evaluation import plan_evaluations
from pidlr.pipeline.planning.models import validate_names
from pidlr.pipeline.planning.search import list_trials, nest_settings
from pidlr.pipeline.spec import ArtifactRef, iter_references
from pidlr.pipeline.stages.adapter import AdapterSpec
from pidlr.pipeline.stages.experiment import ExperimentRow, ExperimentSpec
from pidlr.pipeline.stages.lengths import LengthsSpec, UncappedPrompts
from pidlr.pipeline.stages.parse import ParseSpec
from pidlr.pipeline.stages.prompts import PromptsSpec
from pidlr.pipeline.stages.tuned import TunedSpec

# With this suffix, an experiment evaluates the hint model instead of PIDLR.
HINT_MODEL_SUFFIX = "_hint_model"
# In the key of a sweep or a search, it stands for every task.
TASK_PLACEHOLDER = "TASK"


class _Point(NamedTuple):
    parameter: str  # empty for a variant
    value: JsonValue
    overrides: dict[str, Any]
    settings: str | None = None  # of a search's trial, as JSON

    def __str__(self) -> str:
        return f"{self.parameter} {self.value}".strip()


def _expand_tasks(settings: dict[str, Any], tasks: list[str]) -> dict[str, Any]:
    """Return `settings` with each of `tasks` in place of `TASK_PLACEHOLDER` in its keys."""
    return {
        key.replace(TASK_PLACEHOLDER, task): value
        for key, value in settings.items()
        for task in tasks
    }


def _iter_points(name: str, experiment: Experiment, tasks: list[str]) -> Iterator[_Point]:
    validation = {"evaluation": {"split": "validation"}}
    for variant, overrides in experiment.variants.items():
        if overrides is not None:
            yield _Point("", variant, overrides)
    for key, values in experiment.sweep.items():
        for value in values:
            overrides = nest_settings(_expand_tasks({key: value}, tasks))
            label = json.dumps(value) if isinstance(value, dict | list | None) else value
            yield _Point(key, label, merge_configs(validation, overrides))
    for model, space in experiment.search.items():
        try:
            trials = list_trials(space, experiment.trials, experiment.search_seed)
        except UserError as error:
            raise UserError(f"experiments.{name}.search.{model}: {error}") from None
        for number, trial in enumerate(trials, 1):
            settings = _expand_tasks(trial, tasks)
            overrides = nest_settings(settings) | validation | {"models": [model]}
            yield _Point(f"{model} trial", number, overrides, json.dumps(settings))


def _has_key(overrides: object, dotted_key: str) -> bool:
    """Return whether the nested `overrides` set `dotted_key`."""
    for part in dotted_key.split("."):
        if not isinstance(overrides, dict):
            break
        if part not in overrides:
            return False
        overrides = overrides[part]
    return True


def _remove_tuned_settings(values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the config `values` without the entries of `tuned` that would undo `overrides`."""
    values = deepcopy(values)
    for tuned in (*models.values() for models in values["tuned"].values()):
        tuned["settings"] = {
            key: value for key, value in tuned["settings"].items() if not _has_key(overrides, key)
        }
    return values


def _iter_point_configs(config: Config, name: str) -> Iterator[tuple[_Point, Config]]:
    experiment = config.experiments[name.removesuffix(HINT_MODEL_SUFFIX)]
    points = list(_iter_points(name, experiment, experiment.changes.get("tasks", config.tasks)))
    base = config.model_dump(mode="json", exclude={"experiments"})
    base["models"] = experiment.models or config.models
    if experiment.search:
        base["tuned"] = {}  # so that the search's own result does not change it
    elif any("hints" in point.overrides for point in points):
        # A token cap would truncate all variants of the hints to the same few.
        base["llm"]["max_prompt_tokens"] = TokenLimits().model_dump()
    for point in points:
        values = _remove_tuned_settings(base, merge_configs(experiment.changes, point.overrides))
        values = merge_configs(values, experiment.changes, point.overrides)
        if not point.parameter.startswith("evaluation."):  # `changes` may set a sweep's split
            values = merge_configs(values, {"evaluation": experiment.changes.get("evaluation", {})})
        if name.endswith(HINT_MODEL_SUFFIX):
            if "pidlr" not in values["models"]:
                continue
            values["models"] = ["hint_model"]
        try:
            point_config = validate_settings(Config, values)
        except UserError as error:
            raise UserError(f"experiments.{name}, at {point}: {error}") from None
        if experiment.search and point_config.evaluation.split != "validation":
            raise UserError(f"experiments.{name}.changes: a search is scored on validation")
        yield point, point_config


def _label_artifacts(
    plan: PlanBuilder, name: str, rows: list[ExperimentRow], shared: set[ArtifactRef]
) -> None:
    """Label each artifact outside `shared` that only one point in the `rows` of `name` uses."""
    users: dict[ArtifactRef, set[str]] = defaultdict(set)
    for row in rows:
        for ref in iter_references(row):
            users[ref].add(f"{name}, {_Point(row.parameter, row.value, {})}")
    for ref, artifact in reversed(plan.artifacts.items()):
        for dependency in artifact.dependencies:
            users[dependency] |= users[ref]
        if len(users[ref]) == 1 and ref not in shared:
            artifact.scope = replace(artifact.scope, point=min(users[ref]))


def _iter_prompts(
    plan: PlanBuilder, predictions: ArtifactRef
) -> Iterator[tuple[bool, ArtifactRef]]:
    """Yield whether a model is fine-tuned on them, and the prompts behind its `predictions`."""
    parse = plan.artifacts[predictions].spec
    if isinstance(parse, ParseSpec):
        yield False, parse.prompts
        adapter = parse.adapter and plan.artifacts.get_spec(parse.adapter, AdapterSpec)
        # A zero-shot model repeats its prompts, and the key of `lengths` includes that entry.
        yield True, adapter.prompts if adapter else parse.prompts


def _plan_lengths(
    plan: PlanBuilder, config: Config, rows: list[ExperimentRow]
) -> ArtifactRef | None:
    """Add the length check of the prompts of `rows` that have no token cap, if there are any."""
    entries = [
        UncappedPrompts(
            row_index=row_index, seed_index=seed_index, for_finetuning=is_training, prompts=prompts
        )
        for row_index, row in enumerate(rows)
        for seed_index, seed in enumerate(row.evaluation.seeds)
        for is_training, prompts in _iter_prompts(plan, seed.predictions)
        if not plan.artifacts.get_spec(prompts, PromptsSpec).max_tokens
    ]
    if not entries:
        return None
    spec = LengthsSpec(prompts=entries, max_new_tokens=config.llm.max_new_tokens)
    return plan.add(spec, Scope(seed=config.seed))


def plan_experiment(plan: PlanBuilder, config: Config, name: str) -> None:
    """Add to `plan` the experiment `name` of `config`, which may end in `HINT_MODEL_SUFFIX`."""
    earlier_refs = set(plan.artifacts)
    rows = []
    for point, point_config in _iter_point_configs(config, name):
        validate_names(plan, point_config)
        rows += [
            ExperimentRow(
                parameter=point.parameter,
                value=point.value,
                split=point_config.evaluation.split,
                evaluation=evaluation,
                settings=point.settings,
            )
            for evaluation in plan_evaluations(plan, point_config)
        ]
    if not rows:
        raise UserError(
            f"experiments.{name}: no point has the model pidlr for the hint model to replace"
        )
    _label_artifacts(plan, name, rows, earlier_refs)
    title = config.experiments[name.removesuffix(HINT_MODEL_SUFFIX)].title or name
    if name.endswith(HINT_MODEL_SUFFIX):
        title += ", scored by the hint model"
    spec = ExperimentSpec(title=title, rows=rows, lengths=_plan_lengths(plan, config, rows))
    plan.add_named_result(name, spec)


def plan_tuned_settings(plan: PlanBuilder, config: Config) -> None:
    """Add `results/tuned.yaml` to `plan`, with the searches of `config` that it lacks."""
    searches: dict[str, ArtifactRef] = {}
    for name, experiment in config.experiments.items():
        for model in experiment.search:
            if model in searches:
                raise UserError(
                    f"experiments.{name}.search: {searches[model].name} tunes {model} too, so "
                    "results/tuned.yaml cannot choose. Keep one search for each model."
                )
            searches[model] = ArtifactRef(name)
    if not searches:
        raise UserError("results/tuned.yaml: no entry of `experiments` has a `search`")
    refs = list(dict.fromkeys(searches.values()))
    for ref in refs:
        if ref not in plan.artifacts:
            plan_experiment(plan, config, ref.name)
    spec = TunedSpec(searches=refs, search_keys=[plan.artifacts[ref].key for ref in refs])
    plan.add_named_result("tuned", spec)
