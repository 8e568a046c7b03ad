"""Exactly which jobs a change runs again, by dry runs on a finished project."""

import json
import os
import shutil
import time

import pytest

from pidlr.runtime.files import REPOSITORY_ROOT
from tests.pipeline.project import Project

TASKS = ["pairwise", "listwise"]
# All instances, those that the LLM answers, and those that it is fine-tuned on.
INSTANCE_USES = ["scoring", "scoring", "tuning"]
TABLES = ["artifacts", "table2"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, backbone):
    directory = tmp_path_factory.mktemp("finished")
    project = Project(directory, shutil.copytree(backbone, directory / "backbone").name)
    shutil.copy(
        REPOSITORY_ROOT / "resources/prompts/head_centric.jinja", directory / "prompt.jinja"
    )
    project.config["llm"] |= {"template": "prompt.jinja", "train_instances": 4, "eval_instances": 2}
    project.config["model_settings"]["gru4rec"]["max_epochs"] = 1
    project.build()
    return project


@pytest.fixture
def project(finished, tmp_path):
    """A copy with new times and without Snakemake's state, as if fetched from a cluster."""
    copy = Project.__new__(Project)
    copy.directory = tmp_path / "copy"
    copy.config = finished.config
    ignored = shutil.ignore_patterns(".snakemake")
    shutil.copytree(finished.directory, copy.directory, copy_function=shutil.copy, ignore=ignored)
    return copy


def list_titles(stages, models, tasks=TASKS):
    return [
        f"{stage} shop {task} {model}"
        for stage in stages.split()
        for task in tasks
        for model in models.split()
    ]


def list_inference_titles(models, tasks=TASKS):
    return list_titles("answers parse metrics", models, tasks)


def list_hinted_titles(tasks, stages):
    """The jobs for the instances that `pidlr` is fine-tuned on, and shares with `zero_shot`."""
    return [
        f"{stage} shop {task} {labels}"
        for stage in stages.split()
        for task in tasks
        for labels in ("pidlr tuning", "scoring")
    ]


def copy_repository(project, destination):
    """Make `project` run a copy of the code, and return the copied package's directory."""
    project.repository = destination
    for name in ("pidlr", "workflow", "config", "resources/prompts"):
        shutil.copytree(REPOSITORY_ROOT / name, destination / name)
    return destination / "pidlr"


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


def test_change_that_cannot_affect_a_result_reruns_nothing(project):
    future = time.time() + 1000
    for path in [
        *project.directory.glob("*.*"),
        *project.directory.glob("results/artifacts/dataset/*/*"),
    ]:
        os.utime(path, (future, future))
    changes = """
        compute: {threads: 2, processes: 2}  # a comment
        cluster: {partition: other}
        hints: {listwise: {alpha_v: "0.30"}}
    """
    assert project.list_pending_jobs(changes=changes) == []


def test_hint_ratio_reruns_the_hinted_models_of_its_task(project):
    task = ["listwise"]
    expected = [
        "hint_model shop listwise",
        *list_hinted_titles(task, "collaborators hints prompts"),
    ]
    expected += (
        list_titles("adapter", "pidlr", task)
        + list_inference_titles("zero_shot pidlr", task)
        + TABLES
    )
    assert project.list_pending_jobs(changes="hints: {listwise: {alpha_v: 0.5}}") == sorted(
        expected
    )


def test_learning_rate_reruns_adapters_and_their_inference(project):
    expected = (
        list_titles("adapter", "tallrec pidlr") + list_inference_titles("tallrec pidlr") + TABLES
    )
    assert project.list_pending_jobs(changes="llm: {learning_rate: 0.1}") == sorted(expected)


def test_model_change_reruns_that_model_and_reverting_reruns_only_tables(project):
    changes = """
        model_settings: {gru4rec: {dropout: 0.4}}
        models: [popularity, gru4rec, zero_shot, tallrec, pidlr, ease]
    """
    expected = ["fit shop gru4rec", "fit shop ease", *list_titles("score metrics", "gru4rec ease")]
    assert project.list_pending_jobs(changes=changes) == sorted(expected + TABLES)
    project.build(changes=changes)
    assert project.list_pending_jobs() == TABLES


def test_template_edit_reruns_prompts_and_their_dependants(project):
    with (project.directory / "prompt.jinja").open("a") as file:
        file.write("Think.")
    expected = (
        list_hinted_titles(TASKS, "prompts") + list_titles("adapter", "tallrec pidlr") + TABLES
    )
    expected += [
        f"{job} {use}" for job in list_titles("prompts", "tallrec") for use in ("tuning", "scoring")
    ]
    assert project.list_pending_jobs() == sorted(
        expected + list_inference_titles("zero_shot tallrec pidlr")
    )


def test_new_weights_rerun_the_llm_but_not_the_prompts(project):
    with (project.directory / "backbone" / "model.safetensors").open("ab") as file:
        file.write(b" ")
    expected = [
        "weights",
        *list_titles("adapter", "tallrec pidlr"),
        *list_inference_titles("zero_shot tallrec pidlr"),
    ]
    assert project.list_pending_jobs() == sorted(expected + TABLES)


def test_data_edit_reruns_everything_but_the_backbone(project):
    with (project.directory / "events.csv").open("a") as file:
        file.write("u0,i1,99\n")
    expected = ["dataset shop", "table1", *TABLES, "fit shop popularity", "fit shop gru4rec"]
    expected += [f"hint_model shop {task}" for task in TASKS]
    expected += [f"instances shop {task} {use}" for task in TASKS for use in INSTANCE_USES]
    expected += list_hinted_titles(TASKS, "collaborators hints prompts")
    expected += [f"prompts shop {t} tallrec {use}" for t in TASKS for use in ("tuning", "scoring")]
    expected += list_titles("score metrics", "popularity gru4rec")
    expected += list_titles("adapter", "tallrec pidlr")
    expected += list_inference_titles("zero_shot tallrec pidlr")
    assert project.list_pending_jobs() == sorted(expected)


def test_code_edit_reruns_its_stage_and_the_dry_run_says_why(project, tmp_path):
    package = copy_repository(project, tmp_path / "code")
    append_text(package / "data/dataset.py", "# A comment.\n")
    append_text(package / "models/gru4rec.py", "A = 1\n")
    expected = {"fit shop gru4rec": "the code that produces it changed"}
    expected |= dict.fromkeys(list_titles("score", "gru4rec"), "its input from fit is out of date")
    reasons = dict(project.explain_pending_jobs())
    assert expected.items() <= reasons.items()
    assert reasons.keys() - expected.keys() == {*list_titles("metrics", "gru4rec"), "table2"}
    assert project.list_pending_jobs("--rerun-triggers", "mtime") == []


def test_new_model_takes_two_files_and_retrains_nothing(project, tmp_path):
    package = copy_repository(project, tmp_path / "code")
    shutil.copy(package / "models/popularity.py", package / "models/new.py")
    entry = 'MODEL_REGISTRY["new"] = Scorer("New", "Simple", "pidlr.models.new:Popularity")\n'
    append_text(package / "models/registry.py", entry)
    changes = f"models: {[*project.config['models'], 'new']}"
    expected = ["fit shop new", *list_titles("score metrics", "new"), *TABLES]
    assert project.list_pending_jobs(changes=changes) == sorted(expected)


def test_stale_job_without_upstream_is_rerun(project):
    record = project.find_path("location", stage="tokenizer").with_name("settings.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"lineage": "other"}))
    assert project.list_pending_jobs(record.relative_to(project.directory)) == ["tokenizer"]


def test_forced_rule_reruns_its_dependants(project):
    expected = [*list_titles("parse metrics", "zero_shot tallrec pidlr"), "table2"]
    assert project.list_pending_jobs("--forcerun", "parse") == sorted(expected)
