"""The example of docs/llm_methods.md, and the errors that a user's method can make."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pidlr.errors import UserError
from pidlr.prompts.methods import LlmMethod, PromptInput, collect_phrases
from pidlr.runtime.files import REPOSITORY_ROOT
from tests.pipeline.project import Project

PAGE = (REPOSITORY_ROOT / "docs" / "llm_methods.md").read_text()
(CODE,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
CONFIG, TEMPLATE_CONFIG = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def project(tmp_path, backbone):
    project = Project(tmp_path, backbone)
    project.config["tasks"] = ["pairwise"]
    (tmp_path / "neighbors.py").write_text(CODE)
    return project


def find_prompts(artifacts):
    return next(
        artifact
        for artifact in artifacts.values()
        if (artifact.stage, artifact.scope.purpose) == ("prompts", "scoring")
        and artifact.spec.phrases
    )


def test_documented_method_is_finetuned_and_scored(project):
    artifacts = project.build(changes=CONFIG)
    assert {row["model"] for row in project.read_csv("table2")} == {"tallrec", "neighbors"}
    assert project.find_path("adapter_model", model="neighbors").exists()
    path = project.directory / find_prompts(artifacts).output_paths[0]
    rows = pq.read_table(path).to_pylist()
    # Each user's items come from one cluster, so similar users picked the target.
    assert sum(f"\n{row['answer']}: picked this" in row["prompt"] for row in rows) >= 8
    assert sum(row["prompt"].count(": picked this") for row in rows) <= 12

    (project.directory / "neighbors.py").write_text(CODE.replace("picked this", "chose this"))
    edited = project.create_planner(CONFIG).artifacts
    changed = [artifact for ref, artifact in edited.items() if ref not in artifacts]
    assert {artifact.scope.model for artifact in changed} == {"neighbors"}
    assert {"phrases", "prompts", "adapter"} <= {artifact.stage for artifact in changed}


def test_template_that_prints_no_phrase_is_refused_unless_the_method_has_its_own(project):
    (project.directory / "neighbors.py").write_text(CODE.replace("user=[phrase], ", ""))
    prompts = find_prompts(project.create_planner(CONFIG).artifacts)
    with pytest.raises(UserError, match=r"matching\.jinja prints none of the method's phrases"):
        project.build(prompts.ref, changes=CONFIG)
    changes = TEMPLATE_CONFIG + "models: [neighbors]"
    prompts = find_prompts(project.create_planner(changes).artifacts)
    project.build(prompts.ref, changes=changes)
    texts = pq.read_table(project.directory / prompts.output_paths[0])["prompt"].to_pylist()
    assert "Attributes: {similar users: picked this}" in "".join(texts)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("llm_methods: {glrec: {source: 'neighbors.py:A'}}", "llm_methods.glrec: a shipped model"),
        ("llm_methods: {mine: {source: 'absent.py:A'}}", "llm_methods.mine: there is no file"),
        (CONFIG + "custom_models: {neighbors: 'neighbors.py:A'}", "has the same name"),
        (CONFIG.replace("users: 10", "user: 10"), "neighbors.user: unknown key"),
    ],
)
def test_invalid_config_is_refused_while_planning(project, changes, message):
    with pytest.raises(UserError, match=message):
        project.create_planner(changes)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (["a"], "must return a PromptInput, not list"),
        (PromptInput(user="abc"), "lists of non-empty strings, not 'abc'"),
        (PromptInput(candidates=[[1], []]), r"lists of non-empty strings, not \[1\]"),
        (PromptInput(candidates=[["a"]]), "phrases for 1 of 2 candidates"),
        (PromptInput(user=["\ue0007\ue001"]), "private-use"),
    ],
)
def test_invalid_phrases_are_refused(result, message):
    class Constant(LlmMethod):
        def describe_instance(self, user, history, candidates):
            return result

    instances = pa.table({"instance": [0], "user": [0], "history": [[1]], "candidates": [[2, 3]]})
    with pytest.raises(UserError, match=rf"Constant\.describe_instance .*{message}"):
        list(collect_phrases(Constant(None, None), instances))
