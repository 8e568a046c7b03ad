"""The models with stages of their own, and a custom model, through the workflow."""

import re

import pyarrow.parquet as pq
import pytest
import yaml

from pidlr.runtime.files import REPOSITORY_ROOT
from tests.pipeline.project import Project


@pytest.fixture(scope="module")
def project(tmp_path_factory, backbone):
    project = Project(tmp_path_factory.mktemp("models"), backbone)
    page = (REPOSITORY_ROOT / "docs" / "custom_models.md").read_text()
    code, config = re.findall(r"```(?:python|yaml)\n(.*?)```", page, re.DOTALL)
    (project.directory / "markov.py").write_text(code)
    project.config |= yaml.safe_load(config)
    project.config |= {
        "tasks": ["pairwise"],
        "models": ["markov", "morec", "llara", "colakg", "glrec"],
    }
    short_training = {name: {"max_epochs": 2} for name in ("sasrec", "morec", "colakg")}
    project.config["model_settings"] |= short_training
    project.build(changes="models: [morec, llara, glrec]")
    project.output = project.run()
    return project


def test_documented_custom_model_runs_and_reruns_when_its_file_changes(project):
    assert project.read_csv("table2")[0]["versus_chance"] == "above"
    assert re.search(r"Custom +\| markov", project.output)
    with (project.directory / "markov.py").open("a") as file:
        file.write("CHANGED = True\n")
    tables = {"index": 1, "table2": 1, "all": 1}
    assert project.count_pending_jobs() == {"fit": 1, "score": 1, "metrics": 1} | tables


def test_run_reports_how_many_profiles_were_generated(project):
    assert "generating 3 of 320" in project.output
    assert "The backbone wrote 0.9% of CoLaKG's profiles" in project.output


def test_finetuned_models_share_instances_and_save_their_soft_prompts(project):
    tables = []
    for model in ("llara", "glrec"):
        assert (
            project.find_path("adapter_model", model=model)
            .with_name("vectors.safetensors")
            .exists()
        )
        tables.append(pq.read_table(project.find_path("prompts", model=model, purpose="tuning")))
        assert all(min(ids) < 0 for ids in tables[-1]["prompt_ids"].to_pylist())
    assert tables[0].select(["instance", "options"]) == tables[1].select(["instance", "options"])
