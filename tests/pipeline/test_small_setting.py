"""The default config's small setting: what it plans, what it prints, and what it must not reach."""

import json
import re
import shlex

import pyarrow.parquet as pq
import pytest
import yaml

from pidlr.config.settings import merge_configs
from pidlr.errors import UserError
from pidlr.pipeline.planning.targets import Planner
from pidlr.runtime.files import REPOSITORY_ROOT
from tests.pipeline.project import Project

PROMPT_MODELS = {"zero_shot", "tallrec", "llara", "glrec", "pidlr", "pidlr_plus"}
LEFT_OUT_CONFIG = """
models: [popularity, tallrec, pidlr]
llm:
  num_layers: 1
  max_prompt_tokens: null
  train_instances: {tokens: 3000}
  eval_instances: {pairwise: 10, listwise: 0}
"""


@pytest.fixture
def plan_config(tmp_path, monkeypatch):
    """Plan the default config under the shipped `overlays` and the YAML in `changes`."""
    monkeypatch.chdir(tmp_path)

    def create_planner(*overlays, changes="{}"):
        paths = [REPOSITORY_ROOT / "config" / f"{name}.yaml" for name in ("config", *overlays)]
        layers = [yaml.safe_load(path.read_text()) for path in paths]
        return Planner(merge_configs(*layers, yaml.safe_load(changes)))

    return create_planner


def list_specs(planner, stage):
    return [artifact.spec for artifact in planner.artifacts.values() if artifact.stage == stage]


def list_models(planner, task):
    (table,) = list_specs(planner, "table2")
    return {evaluation.model for evaluation in table.evaluations if evaluation.task == task}


def test_default_table_leaves_out_only_listwise_cells_that_need_a_prompt(plan_config):
    planner = plan_config()
    assert list_models(planner, "pairwise") == set(planner.config.models) > PROMPT_MODELS
    assert list_models(planner, "listwise") == set(planner.config.models) - PROMPT_MODELS
    limits = [
        spec.limits["test"] for spec in list_specs(planner, "instances") if not spec.for_tuning
    ]
    assert min(filter(None, limits)) >= 400


@pytest.mark.parametrize("changes", ["tasks: [listwise]", "llm: {eval_instances: 50}"])
def test_config_that_asks_for_listwise_cells_gets_them(plan_config, changes):
    assert list_models(plan_config(changes=changes), "listwise") > PROMPT_MODELS


def test_only_finetuned_models_lose_layers(plan_config):
    planner = plan_config()
    assert {spec.num_layers for spec in list_specs(planner, "adapter")} == {8}
    answers = list_specs(planner, "answers")
    assert {(bool(spec.adapter), spec.num_layers) for spec in answers} == {(True, 8), (False, None)}
    for stage in ("title_vectors", "profiles"):
        assert [spec.num_layers for spec in list_specs(planner, stage)] == [None]


def test_another_backbone_keeps_all_of_its_layers(plan_config):
    planner = plan_config(changes="llm: {backbone: HuggingFaceTB/SmolLM2-360M-Instruct}")
    assert {spec.num_layers for spec in list_specs(planner, "adapter")} == {None}


def test_instance_count_replaces_the_token_budget(plan_config):
    planner = plan_config(changes="llm: {train_instances: 5000}")
    assert {spec.train_tokens for spec in list_specs(planner, "prompts")} == {None}
    assert {spec.limits.get("train") for spec in list_specs(planner, "instances")} == {None, 5000}


def test_listwise_finetuning_has_short_lists_and_scoring_has_long_ones(plan_config):
    planner = plan_config(changes="{models: [tallrec], llm: {eval_instances: 10}}")
    shapes = {
        (artifact.scope.task, artifact.scope.purpose): (
            planner.artifacts[artifact.spec.instances].spec.candidates,
            artifact.spec.letter_count,
        )
        for artifact in planner.artifacts.values()
        if artifact.stage == "prompts"
    }
    assert shapes == {
        ("pairwise", "tuning"): (2, None),
        ("pairwise", "scoring"): (2, None),
        ("listwise", "tuning"): (3, 20),
        ("listwise", "scoring"): (20, None),
    }


@pytest.mark.parametrize(
    ("changes", "expected"), [("", [0.001, 0.002]), ("learning_rate: 0.0003", [0.0003, 0.0003])]
)
def test_one_learning_rate_replaces_those_of_both_tasks(plan_config, changes, expected):
    planner = plan_config(changes=f"{{models: [tallrec], llm: {{eval_instances: 9, {changes}}}}}")
    assert [spec.finetuning.learning_rate for spec in list_specs(planner, "adapter")] == expected


def test_paper_config_has_none_of_the_small_setting(plan_config):
    planner = plan_config("paper")
    assert list_models(planner, "listwise") == set(planner.config.models)
    assert list_specs(planner, "table2")[0].config_notes == []
    assert {spec.num_layers for spec in list_specs(planner, "adapter")} == {None}
    prompts = list_specs(planner, "prompts")
    assert {(spec.template.path.stem, spec.train_tokens, spec.max_tokens) for spec in prompts} == {
        ("head_centric", None, None)
    }
    hint_models = list_specs(planner, "hint_model")
    assert {(spec.source, spec.hyperparameters["start"]) for spec in hint_models} == {
        ("pidlr.hints.model:HintModel", "random")
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("llm: {eval_instances: 0}", r"llm\.eval_instances: .*above 0"),
        ("llm: {train_instances: 0}", r"llm\.train_instances: .*greater than 0"),
        ("llm: {train_instances: {token: 9}}", r"llm\.train_instances\.token: .*mean tokens"),
        ("llm: {template: matchng}", r"llm\.template: there is no file"),
        ("hints: {selector: atention}", r"hints\.selector: .*attention, evidence"),
        ("hints: {selector: 'missing.py:Mine'}", r"hints\.selector: there is no file"),
    ],
)
def test_bad_value_is_refused_by_its_key(plan_config, changes, message):
    with pytest.raises(UserError, match=message):
        plan_config(changes=changes)


@pytest.fixture(scope="module")
def project(tmp_path_factory, backbone):
    project = Project(tmp_path_factory.mktemp("small"), backbone)
    project.config = merge_configs(project.config, yaml.safe_load(LEFT_OUT_CONFIG))
    project.build()
    return project


def test_every_model_is_finetuned_on_the_token_budget(project):
    for model in ("tallrec", "pidlr"):
        summary = json.loads(
            project.find_path("training", model=model, stage="adapter").read_text()
        )
        path = project.find_path("prompts", model=model, purpose="tuning")
        *_, last = (row for row in pq.read_table(path).to_pylist() if row["split"] == "train")
        assert 0 <= summary["train_tokens"] - 3000 < last["tokens"] + len(last["answer_ids"])
        assert summary["num_layers"] == 1


def test_footnotes_name_the_departures_and_a_command_that_fills_the_cells(project):
    table = (project.directory / "results" / "table2.md").read_text()
    assert re.search(r"PIDLR +\| [\d.]+.* \| - +\| - +\|", table)
    assert re.search("Departures from the paper: .*first 1 layers.*3,000 training tokens", table)
    _, target, _, _, *config_arguments = shlex.split(re.search("`(snakemake .*)`", table)[1])
    jobs = project.list_pending_jobs(target, *config_arguments)
    assert [job for job in jobs if job.startswith("adapter")] == [
        "adapter shop listwise pidlr",
        "adapter shop listwise tallrec",
    ]


def test_documented_selectors_give_different_hints(project):
    page = (REPOSITORY_ROOT / "docs" / "hint_selectors.md").read_text()
    code, config = re.findall(r"```(?:python|yaml)\n(.*?)```", page, re.DOTALL)
    (project.directory / "rarity.py").write_text(code)
    changes = config + "model_settings: {evidence: {max_epochs: 2}}"
    artifacts = project.build("selectors", changes=changes)
    assert [(row["value"], row["n"]) for row in project.read_csv("selectors")] == [
        ("attention", "10"),
        ("evidence", "10"),
        ("rarity", "10"),
    ]
    triples = pq.read_table(project.find_path("triples")).to_pylist()
    relations = {row["tuple"]: row["relation"] for row in triples}
    top_relations = {}
    for ref, artifact in artifacts.items():
        if artifact.stage == "hints" and artifact.scope.purpose == "scoring":
            hints = pq.read_table(project.directory / ref.directory / "hints.parquet").to_pylist()
            selector = artifacts[artifact.spec.model].scope.model
            top_relations[selector] = [
                relations[row["tuple"]] for row in hints if row["side"] == row["rank"] == 0
            ]
    # A taste is on 25 items, and a noise tag on about 45. Only tastes predict the next item.
    assert top_relations["hint_selector"] == ["taste"] * 10
    assert top_relations["evidence"] == ["taste"] * 10

    with (project.directory / "rarity.py").open("a") as file:
        file.write("CHANGED = True\n")
    jobs = project.count_pending_jobs("results/selectors.csv", changes=changes)
    assert (jobs["fit"], jobs["hints"]) == (1, 2)
