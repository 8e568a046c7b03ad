"""The LLM jobs on a short context, after an interruption, and on a base model."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from pidlr.llm import hub
from pidlr.llm.ranking import YesNoScorer
from pidlr.pipeline.stages import _llm, verdicts
from tests.pipeline.project import Project


@pytest.fixture
def project(tmp_path, backbone):
    project = Project(tmp_path, shutil.copytree(backbone, tmp_path / "backbone"))
    project.config["tasks"] = ["pairwise"]
    return project


def find_artifact(project, stage, changes):
    artifacts = project.create_planner(changes).artifacts.values()
    return [artifact for artifact in artifacts if artifact.stage == stage][-1]


def test_base_model_with_a_short_context_runs_without_a_token_cap(project):
    directory = project.directory / "backbone"
    (directory / "chat_template.jinja").unlink()
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 200}))
    llm = "{template: null, max_prompt_tokens: null, max_new_tokens: 64}"
    project.build(changes=f"models: [pidlr]\nllm: {llm}")
    assert project.read_csv("table2")[0]["hit_ratio"]
    paths = list(project.directory.glob("results/artifacts/prompts/*/prompts.parquet"))
    rows = [*pq.read_table(path).to_pylist() for path in paths]
    assert any(row["hints_dropped"] for row in rows)
    assert 190 < max(row["tokens"] + len(row["answer_ids"]) for row in rows) <= 200


def test_context_length_of_a_composite_config_is_that_of_its_text_model(tmp_path):
    (tmp_path / "config.json").write_text('{"text_config": {"max_position_embeddings": 77}}')
    assert hub.read_context_length(tmp_path) == 77


@pytest.mark.parametrize(
    ("stage", "model", "owner", "function_name"),
    [
        ("answers", "zero_shot", _llm, "generate"),
        ("verdicts", "pidlr_plus_llm", YesNoScorer, "compute_scores"),
    ],
)
def test_interrupted_inference_computes_only_the_remaining_chunks(
    project, monkeypatch, stage, model, owner, function_name
):
    project.config["model_settings"] = {"evidence": {"max_epochs": 1}}
    changes = f"models: [{model}]\ncompute: {{checkpoint_seconds: 0, micro_batch_tokens: 24}}"
    artifact = find_artifact(project, stage, changes)
    project.build(*artifact.dependencies, changes=changes)
    monkeypatch.setattr(verdicts, "MICRO_BATCHES_PER_CHUNK", 16)
    compute = getattr(owner, function_name)
    calls = []

    def count_chunks(interrupted_call=None):
        def compute_or_interrupt(*arguments):
            calls.append(arguments)
            if len(calls) == interrupted_call:
                raise InterruptedError
            return compute(*arguments)

        calls.clear()
        monkeypatch.setattr(owner, function_name, compute_or_interrupt)
        project.build(artifact.ref, changes=changes)
        return len(calls)

    path = project.directory / artifact.output_paths[0]
    chunk_count = count_chunks()
    expected = pq.read_table(path)
    path.unlink()
    with pytest.raises(InterruptedError):
        count_chunks(interrupted_call=3)
    (checkpoint_path,) = path.parent.glob("checkpoint-*")
    checkpoint = json.loads(checkpoint_path.read_text())
    assert count_chunks() == chunk_count - 2
    assert pq.read_table(path) == expected
    assert not checkpoint_path.exists()

    path.unlink()
    checkpoint_path.write_text(json.dumps(checkpoint | {"inputs": ["of an earlier adapter"]}))
    assert count_chunks() == chunk_count


@pytest.mark.parametrize("weight", [0, 1000])
def test_test_instances_are_scored_only_if_the_llm_has_a_weight(project, monkeypatch, weight):
    project.config["model_settings"] = {"evidence": {"max_epochs": 1}}
    changes = "models: [pidlr_plus]\nplus: {weight_instances: 4}"
    monkeypatch.setattr("pidlr.pipeline.stages.blend.fit_blend", lambda *_: {"weight": weight})
    rerank = find_artifact(project, "rerank", changes)
    project.build(rerank.ref, changes=changes)

    def read_column(ref, table, column):
        path = project.directory / ref.directory / f"{table}.parquet"
        return np.array(pq.read_table(path)[column].to_pylist())

    expected = read_column(rerank.spec.branches, "branches", "evidence")
    (shard,) = rerank.spec.verdicts
    llm_scores = read_column(shard, "verdicts", "scores")
    assert len(llm_scores) == (len(expected) if weight else 0)
    if weight:
        expected += weight * llm_scores
    np.testing.assert_allclose(read_column(rerank.ref, "predictions", "scores"), expected, 1e-5)


def test_weights_come_from_the_commit_of_the_tokenizer(project, monkeypatch, backbone):
    branch_commits = iter(["commit1", "commit2"])  # the branch moves between the two jobs

    def download_snapshot(name, revision, **options):
        commit = next(branch_commits) if revision == "main" else revision
        return shutil.copytree(backbone, project.directory / commit, dirs_exist_ok=True)

    monkeypatch.setattr(hub, "snapshot_download", download_snapshot)
    changes = "models: [zero_shot]\nllm: {backbone: some/model}"
    project.build(find_artifact(project, "weights", changes).ref, changes=changes)
    paths = project.directory.glob("results/artifacts/*/*/location.json")
    assert [json.loads(path.read_text())["commit"] for path in paths] == ["commit1"] * 2


def test_plan_counts_the_profile_and_title_jobs_without_the_weights(project):
    project.build("plan", changes="models: [morec, colakg]")
    rows = {row["stage"]: row for row in project.read_csv("plan")}
    assert rows.keys() == {"title_vectors", "profiles"}
    item_count = len(pq.read_table(project.find_path("items")))
    assert [int(row["instances"]) for row in rows.values()] == [item_count, 3]
    assert all(float(row["hours_a100"]) > 0 for row in rows.values())
    assert not (project.directory / "results" / "artifacts" / "weights").exists()
