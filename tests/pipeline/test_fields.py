"""Every field of the config, changed in turn. A job sees only what is in its key."""

import shutil
from typing import Literal, get_args, get_origin

import pytest
from pydantic import BaseModel

from pidlr.config import Config, TablesSource
from pidlr.config.settings import merge_configs
from pidlr.models.loading import load_model_class
from pidlr.models.registry import MODEL_REGISTRY
from pidlr.pipeline.planning.targets import Planner
from pidlr.pipeline.stages._shards import ShardSpec
from tests.pipeline.project import Project

DIFFERENT_VALUES = {
    "datasets": ["ml100k"],
    "tasks": ["pairwise"],
    "models": ["ease"],
    "custom_models": {"mine": "other.py:Mine"},
    "llm_methods": {"method": {"source": "other.py:Mine"}},
    "custom_metrics": {"mine": "other.py:compute"},
    "tuned": {"shop": {"ease": {"trials": 2, "settings": {"history_length": 3}}}},
    "experiments": {"graph": {"title": "Another"}},
    "evaluation.train_on_validation": ["ease"],
    "hints.selector": "evidence",
    "llm.num_layers": 3,
    "protocol.ties": "shuffle",  # `auto` is `group` on these data
    "llm.backbone": "other/model",
    "llm.template": "other.py",
    "llm.lora.targets": ["q_proj"],
    "plus.template": "other.py",
    "sources.shop.interactions": "other.py",
    "sources.shop.items": "other.py",
    "sources.shop.triples": "other.py",
    "sources.shop.columns": {"user_id": "buyer"},
    "sources.shop.item_columns": {"title": "label"},
    "sources.shop.attributes": [],
    "sources.shop.encoding": "cp1252",
    "sources.shop.text_columns": [],
    "sources.shop.triple_columns": {"relation": "kind"},
    "sources.shop.list_separators": {"tags": None},
    "sources.shop.quoting": "none",
    "sources.shop.validation": "other.py",
    "sources.shop.test": "other.py",
    "sources.shop.event_weights": {"view": 1},
    "compute.gradient_checkpointing": True,
    "cluster.sbatch_options": ["--exclusive"],
    "cluster.gpu_sbatch_options": ["--exclusive"],
}
UNKEYED_PREFIXES = ("compute.", "cluster.", "downloads", "recommender.export")
CUSTOM_MODEL_SOURCE = "from pidlr.models.popularity import Popularity as Mine\n"


def iter_leaf_fields(settings, prefix=""):
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, BaseModel):
            yield from iter_leaf_fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, field.annotation, value


def get_different_value(path, annotation, value):
    if path in DIFFERENT_VALUES:
        return DIFFERENT_VALUES[path]
    if get_origin(annotation) is Literal:
        return next(option for option in get_args(annotation) if option != value)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value * 2 or 1
    if isinstance(value, float):
        return value / 2 or 0.5
    return value[:-1] if isinstance(value, list) else 7 if value is None else f"{value}2"


def test_each_field_changes_a_key_unless_it_cannot_change_a_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, "some/model")
    (tmp_path / "mine.py").write_text(CUSTOM_MODEL_SOURCE)
    shutil.copy("mine.py", "other.py")
    with (tmp_path / "other.py").open("a") as file:
        file.write("A = 1\n")
    values = project.merge_config() | {
        "models": [*MODEL_REGISTRY, "mine", "method"],
        "llm_methods": {"method": {"source": "mine.py:Mine"}},
        "custom_models": {"mine": "mine.py:Mine"},
    }

    def collect_keys(changes):
        planner = Planner(merge_configs(values, changes))
        for name in ("hint_quality", "recommendations", "graph"):
            planner.plan_target(name)
        return {
            artifact.key
            for artifact in planner.artifacts.values()
            # The index and the estimate list the shards.
            if artifact.stage not in ("index", "estimate")
            and not isinstance(artifact.spec, ShardSpec)
        }

    config = Config(**values)
    fields = [
        leaf for leaf in iter_leaf_fields(config) if leaf[0] not in ("sources", "model_settings")
    ]
    assert isinstance(config.sources["shop"], TablesSource)
    fields += [
        leaf
        for leaf in iter_leaf_fields(config.sources["shop"], "sources.shop.")
        if leaf[2] != "tables"
    ]
    for name, entry in MODEL_REGISTRY.items():
        if getattr(entry, "source", ""):
            model_settings = load_model_class(entry.source).Config(
                **values["model_settings"].get(name, {})
            )
            fields += iter_leaf_fields(model_settings, f"model_settings.{name}.")
    assert len(fields) > 200
    values["tasks"] = ["listwise"]
    base_keys = {}
    for path, annotation, value in fields:
        changes = get_different_value(path, annotation, value)
        for part in reversed(path.split(".")):
            changes = {part: changes}
        selection = {"models": [path.split(".")[1]]} if path.startswith("model_settings") else {}
        selection |= {"tasks": ["pairwise"]} if "pairwise" in path else {}
        if path == "plus.train_instances":  # which applies only under a token budget
            selection = {"llm": {"train_instances": {"tokens": 1000}}}
        if str(selection) not in base_keys:
            base_keys[str(selection)] = collect_keys(selection)
        if (collect_keys(selection | changes) == base_keys[str(selection)]) != path.startswith(
            UNKEYED_PREFIXES
        ):
            pytest.fail(
                f"{path} is {'in a key' if path.startswith(UNKEYED_PREFIXES) else 'in no key'}"
            )
