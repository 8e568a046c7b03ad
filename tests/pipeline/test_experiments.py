"""Experiments: what their points share with the main run, and what they report."""

import json
import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest

from pidlr.errors import UserError
from tests.pipeline.project import Project


@pytest.fixture
def project(tmp_path, backbone, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, shutil.copytree(backbone, tmp_path / "backbone"))
    project.config |= {"tasks": ["pairwise"]}
    project.config["llm"] |= {"train_instances": 4, "eval_instances": 4, "template": None}
    return project


def list_added_artifacts(project, experiment, changes=""):
    planner = project.create_planner(changes)
    main_refs = set(planner.artifacts)
    planner.plan_target(experiment)
    return [artifact for ref, artifact in planner.artifacts.items() if ref not in main_refs]


def count_added_stages(project, experiment, changes=""):
    return Counter(
        artifact.stage for artifact in list_added_artifacts(project, experiment, changes)
    )


def test_points_share_artifacts_with_the_main_run(project):
    counts = count_added_stages(project, "figure4", "llm: {max_prompt_tokens: null}")
    assert counts["dataset"] == counts["instances"] == 0
    assert counts["hint_model"] == counts["adapter"] == 3  # one for each variant of the hints
    # Three of the sweeps' 16 points have the main run's settings, scored on validation.
    counts = count_added_stages(project, "figure6_hint_model")
    assert (counts["hint_model"], counts["score"], counts["adapter"]) == (13, 14, 0)


def test_variants_of_the_hints_have_no_token_cap(project):
    artifacts = list_added_artifacts(project, "figure4")
    caps = {artifact.spec.max_tokens for artifact in artifacts if artifact.stage == "prompts"}
    assert caps == {None}


def test_few_shot_point_reads_nothing_built_from_the_full_data(project):
    changes = "experiments: {figure7: {sweep: {protocol.cases: [50]}}}"
    artifacts = list_added_artifacts(project, "figure7", changes)
    shared = {*artifact.dependencies for artifact in artifacts}
    shared -= {artifact.ref for artifact in artifacts}
    assert {ref.directory.parent.name for ref in shared} == {"tokenizer", "weights"}


def test_variant_can_change_custom_models(project):
    (project.directory / "first.py").write_text("from pidlr.models.popularity import Popularity\n")
    (project.directory / "second.py").write_text("from pidlr.models.ease import Ease\n")
    changes = """
        custom_models: {mine: "first.py:Popularity"}
        experiments:
          custom:
            models: [mine]
            variants:
              first: {}
              second: {custom_models: {mine: "second.py:Ease"}}
              third: {custom_models: {new: "second.py:Ease"}, models: [new]}
    """
    project.build("custom", changes=changes)
    popularity, ease, renamed_ease = (float(row["hit_ratio"]) for row in project.read_csv("custom"))
    assert popularity < ease == renamed_ease


def test_sweep_is_scored_on_validation_and_names_a_bad_key(project):
    sweep = "experiments: {mine: {models: [gru4rec], sweep: {model_settings.gru4rec.%s: [1, 4]}}}"
    evaluation = "\nevaluation: {seeds: 2, catalogue: true}"
    project.build("mine", changes=sweep % "max_epochs" + evaluation)
    one_epoch, four_epochs = project.read_csv("mine")
    assert (one_epoch["value"], one_epoch["split"], one_epoch["seeds"]) == ("1", "validation", "2")
    assert float(one_epoch["hit_ratio_sd"]) > 0
    assert float(four_epochs["mrr"]) > float(one_epoch["mrr"])
    assert (project.directory / "results/mine.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(UserError, match=r"gru4rec\.epochs: unknown key"):
        list_added_artifacts(project, "mine", sweep % "epochs")


def test_figure7_models_run_under_every_protocol(project):
    small_model = {"max_epochs": 1, "dimensions": 16}
    project.config["model_settings"] = dict.fromkeys(["kgat", "sasrec", "evidence"], small_model)
    project.config["plus"] = {"weight_instances": 2}
    sweep = "{protocol.cases: [60], protocol.split: [time], protocol.new_items: [0.3]}"
    project.build("figure7", changes=f"experiments: {{figure7: {{sweep: {sweep}}}}}")
    rows = project.read_csv("figure7")
    assert [(row["status"], row["split"]) for row in rows] == [("run", "test")] * 15
    assert all(0 < int(row["train_instances"]) < 60 for row in rows[:5])


def test_variant_over_the_context_length_is_reported_as_not_run(project):
    config = project.directory / "backbone" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 330}))
    changes = "experiments: {figure4: {variants: {without IPD: null, without CIE: null}}}"
    *artifacts, figure = list_added_artifacts(project, "figure4", changes)
    runnable = [row.evaluation.seeds[0] for row in figure.spec.rows[:2]]
    prompts = [artifact.ref for artifact in artifacts if artifact.stage == "prompts"]
    graph = project.build(
        *(seed.metrics for seed in runnable), *prompts, changes=changes, planned=["figure4"]
    )
    project.run("results/figure4.csv", changes=changes)
    learned, random, all_attributes = project.read_csv("figure4")
    assert learned["status"] == random["status"] == "run"
    assert all_attributes["hit_ratio"] == ""
    assert all_attributes["status"].startswith("not run: ")
    assert all_attributes["status"].endswith("exceed the backbone's 330 tokens")
    assert len(list(project.directory.glob("results/artifacts/adapter/*"))) == 2
    assert "Nothing to be done" in project.run("results/figure4.csv", changes=changes)
    # With two more variants, the figure is out of date before their prompts are measured.
    assert project.count_pending_jobs("results/figure4.csv")["experiment"] == 1

    learned_prompts, random_prompts = (
        pq.read_table(graph[seed.predictions].spec.prompts.directory / "prompts.parquet")
        for seed in runnable
    )
    assert learned_prompts["prompt"] != random_prompts["prompt"]
    assert learned_prompts["alpha_v"] == random_prompts["alpha_v"]
