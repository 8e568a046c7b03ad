"""Which keys a change of the config affects, and which configs are rejected."""

import json
import re
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest
import yaml

from pidlr.errors import UserError
from pidlr.pipeline.planning.targets import Planner
from pidlr.runtime.files import REPOSITORY_ROOT
from tests.pipeline.project import Project


@pytest.fixture
def project(tmp_path, backbone, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, shutil.copytree(backbone, tmp_path / "backbone"))


def plan_keyed_artifacts(project, changes=""):
    artifacts = Planner(project.merge_config(changes)).artifacts
    return {ref: artifact for ref, artifact in artifacts.items() if not ref.is_named_result}


def find_new_stages(before, after):
    return {artifact.stage for name, artifact in after.items() if name not in before}


INFERENCE_STAGES = {"answers", "parse", "metrics"}
PROMPT_STAGES = {"prompts", "adapter"} | INFERENCE_STAGES


@pytest.mark.parametrize(
    ("changes", "stages"),
    [
        ("hints: {listwise: {alpha_v: '0.30'}}", set()),
        ("compute: {threads: 3, micro_batch_tokens: 77, processes: 2}", set()),
        ("model_settings: {gru4rec: {dimensions: 64}}", set()),
        ("compute: {shards: 3}", {"answers"}),
        ("llm: {learning_rate: 0.1}", {"adapter"} | INFERENCE_STAGES),
        ("llm: {max_new_tokens: 9}", INFERENCE_STAGES),
        ("llm: {max_prompt_tokens: 401}", PROMPT_STAGES),
        (
            "hints: {listwise: {alpha_v: 0.5}}",
            {"hint_model", "collaborators", "hints"} | PROMPT_STAGES,
        ),
        ("model_settings: {gru4rec: {dropout: 0.4}}", {"fit", "score", "metrics"}),
        (
            "llm: {eval_instances: 9}",
            {"instances", "collaborators", "hints", "prompts"} | INFERENCE_STAGES,
        ),
    ],
)
def test_setting_changes_the_keys_of_its_dependants(project, changes, stages):
    assert (
        find_new_stages(plan_keyed_artifacts(project), plan_keyed_artifacts(project, changes))
        == stages
    )


def test_file_is_keyed_by_its_content(project):
    before = plan_keyed_artifacts(project)
    shutil.copy("events.csv", "moved.csv")
    assert not find_new_stages(
        before, plan_keyed_artifacts(project, "sources: {shop: {interactions: moved.csv}}")
    )
    with (project.directory / "backbone" / "model.safetensors").open("ab") as file:
        file.write(b" ")
    assert (
        find_new_stages(before, plan_keyed_artifacts(project))
        == {"weights", "adapter"} | INFERENCE_STAGES
    )
    items = project.directory / "items.csv"
    items.write_text(items.read_text().replace("Film 7", "Film X"))
    assert "dataset" in find_new_stages(before, plan_keyed_artifacts(project))


def test_models_share_instances_and_tasks_share_fits(project):
    stages = [artifact.stage for artifact in plan_keyed_artifacts(project).values()]
    # Each task has three sets of instances: all, those for LLM inference, those for fine-tuning.
    assert [stages.count(stage) for stage in ("fit", "instances", "hint_model")] == [2, 6, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("llm: {learning_rat: 0.1}", "llm.learning_rat: unknown key"),
        ("alpha_u: 0.1", "alpha_u: unknown key"),
        ("llm: {epoch: 1, warmp: 0}", "epochs?\n  llm.warmp: unknown key. Did you mean warmup?"),
        ("hints: {pairwise: {alpha_u: 2}}", "hints.pairwise.alpha_u: Input should be less than"),
        ("sources: {shop: {item: x}}", "sources.shop.item: unknown key"),
        ("sources: {shop: {items: lost.csv}}", "sources.shop: there is no file"),
        ("models: [sasrek]", "Did you mean sasrec?"),
        ("datasets: [shoop]", "Did you mean shop?"),
        ("datasets: ['=cmd()']", "datasets.0: String should match"),
        ("model_settings: {sasrec: {droput: 0.1}}", "model_settings.sasrec.droput: unknown key"),
        ("model_settings: {glrec: {paths: 0}}", "model_settings.glrec.paths: Input should be"),
        ("custom_models: {mine: 'lost.py:Mine'}", "custom_models.mine: there is no file"),
        ("custom_models: {mine: mine}", "custom_models.mine: String should match"),
        ("custom_models: {ease: 'a.py:Ease'}", "custom_models.ease: a shipped model has that name"),
        ("llm: {template: lost.jinja}", "llm.template: there is no file"),
    ],
)
def test_bad_config_is_rejected_with_the_path_of_the_key(project, changes, message):
    with pytest.raises(UserError, match=re.escape(message)):
        plan_keyed_artifacts(project, changes)


@pytest.mark.parametrize("overlay", [None, "cpu", "one_gpu"])
def test_paper_config_plans_without_data_or_network(tmp_path, backbone, overlay):
    project = Project(tmp_path, backbone)
    project.config = yaml.safe_load((REPOSITORY_ROOT / "config" / "paper.yaml").read_text())
    changes = (REPOSITORY_ROOT / "config" / f"{overlay}.yaml").read_text() if overlay else ""
    counts = project.count_pending_jobs(changes=changes)
    datasets = tasks = 2
    assert counts["download"] == datasets
    # Twelve baselines, MoRec, CoLaKG, and the evidence model with and without held-out items.
    assert counts["fit"] == datasets * (12 + 2 + 2)
    # TALLRec, LLaRA, GLRec and PIDLR are fine-tuned for each task, and PIDLR+ once.
    # cpu.yaml leaves out the list-wise cells of those five and of the zero-shot model.
    left_out_tasks = 1 if overlay == "cpu" else 0
    assert counts["adapter"] == datasets * (4 * (tasks - left_out_tasks) + 1)
    model_count = len(project.merge_config(changes)["models"])
    assert counts["metrics"] == datasets * (tasks * model_count - left_out_tasks * 6)


def test_rule_graph_follows_the_method_and_needs_no_cores(project):
    graph = subprocess.check_output(project.build_command("--rulegraph", cores=None), text=True)
    rules = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {
        (rules[source], rules[target]) for source, target in re.findall(r"(\d+) -> (\d+)", graph)
    }
    method = "dataset hint_model collaborators hints prompts adapter answers parse metrics table2"
    assert set(pairwise(method.split())) <= edges


def test_planning_with_a_warm_cache_imports_no_heavy_library(project):
    project.create_planner()
    code = (
        "import json, sys, pidlr.cli, pidlr.pipeline.resources;"
        "from pidlr.pipeline.planning.targets import Planner;"
        "Planner(json.load(sys.stdin)).get_plan().to_json();"
        "heavy = {'torch', 'huggingface_hub', 'pyarrow', 'pandera', 'duckdb', 'matplotlib'};"
        "print(sorted(heavy & set(sys.modules)))"
    )
    config = json.dumps(project.merge_config())
    assert subprocess.check_output([sys.executable, "-c", code], input=config, text=True) == "[]\n"
