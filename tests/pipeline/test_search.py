"""Grid and random searches, and the main table with the settings that they choose."""

import json
import re

import pytest
import yaml

from pidlr.config.search import Range
from pidlr.errors import UserError
from pidlr.pipeline.planning.search import list_trials
from pidlr.pipeline.spec import ArtifactRef
from pidlr.runtime.files import REPOSITORY_ROOT
from tests.pipeline.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, "some/model")
    project.config |= {"tasks": ["listwise"], "models": ["ease"], "model_settings": {}}
    return project


def test_grid_has_every_combination():
    expected = [{"a": 1, "b": "x"}, {"a": 1, "b": "y"}, {"a": 2, "b": "x"}, {"a": 2, "b": "y"}]
    space = {"a": [1, 2], "b": ["x", "y"]}
    assert list_trials(space, None, 0) == list_trials(space, 9, 0) == expected


@pytest.mark.parametrize("seed", range(3))
def test_random_trials_are_distinct_seeded_and_extend_a_smaller_search(seed):
    space = {"rate": Range(low=1e-4, high=1, log=True), "size": Range(low=1, high=3, integer=True)}
    trials = list_trials(space, 400, seed)
    assert len({tuple(trial.values()) for trial in trials}) == 400
    assert trials[:5] == list_trials(space, 5, seed) != list_trials(space, 5, seed + 1)
    assert {trial["size"] for trial in trials} == {1, 2, 3}
    rates = sorted(trial["rate"] for trial in trials)
    assert 1e-4 <= rates[0] < 0.004 < rates[200] < 0.025 < rates[-1] <= 1
    assert len(list_trials({"size": space["size"]}, 10, seed)) == 3


def test_documented_search_chooses_on_validation_and_the_main_table_reuses_its_models(project):
    page = (REPOSITORY_ROOT / "docs" / "tuning.md").read_text()
    project.config |= yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    project.config["model_settings"] = {"gru4rec": {"max_epochs": 1, "dimensions": 8}}
    artifacts = project.build("tuned")
    rows = project.read_csv("search")
    assert [(row["model"], row["split"]) for row in rows] == [
        *[("ease", "validation")] * 4,
        *[("gru4rec", "validation")] * 4,
    ]
    assert "fit shop listwise gru4rec (search, gru4rec trial 3)" in {
        artifact.title for artifact in artifacts.values()
    }
    tuned_text = (project.directory / "results/tuned.yaml").read_text()
    for model, tuned in yaml.safe_load(tuned_text)["tuned"]["shop"].items():
        trials = [row for row in rows if row["model"] == model]
        best = max(trials, key=lambda row: float(row["hit_ratio"]))
        assert tuned == {"trials": 4, "settings": json.loads(best["settings"])}
    assert (project.directory / "results/search.tex").read_text().count(r"\textbf") == 2

    trained = set(project.directory.glob("results/artifacts/fit/*"))
    tuned_artifacts = project.build("table2", changes=tuned_text, planned=["tuned"])
    assert set(project.directory.glob("results/artifacts/fit/*")) == trained
    assert tuned_artifacts[ArtifactRef("tuned")].key == artifacts[ArtifactRef("tuned")].key
    assert "trials: EASE (4), GRU4Rec (4)." in (project.directory / "results/table2.md").read_text()


def test_tuned_settings_reach_only_their_model_and_yield_to_a_sweep(project):
    def list_history_lengths(planner, target):
        known = set(planner.artifacts) if target != "table2" else set()
        planner.plan_target(target)
        added = [artifact for ref, artifact in planner.artifacts.items() if ref not in known]
        return [artifact.spec.history_length for artifact in added if artifact.stage == "fit"]

    changes = """
        models: [popularity, ease]
        tuned:
          shop:
            ease: {trials: 2, settings: {history_length: 3}}
            evidence: {trials: 2, settings: {history_length: 4}}
        experiments: {mine: {models: [ease], sweep: {history_length: [6, 7]}}}
    """
    planner = project.create_planner(changes)
    assert list_history_lengths(planner, "table2") == [10, 3]
    assert list_history_lengths(planner, "mine") == [6, 7]
    assert list_history_lengths(planner, "recommender") == [4]


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ("search: {ease: {data_seed: [1, 2]}}", "only keys in model_settings"),
        ("search: {ease: {history_length: {low: 1, high: 5, integer: true}}}", "needs `trials`"),
        ("search: {ease: {history_length: {low: 5, high: 1}}}", r"history_length: .*less than"),
        ("search: {ease: {history_length: []}}", "at least 1 item"),
        ("search: {ease: {history_length: [0]}}", "at ease trial 1"),
        ("search: {eaze: {history_length: [1]}}", "Did you mean ease"),
        (
            "search: {ease: {history_length: [1]}}, changes: {evaluation: {split: test}}",
            "scored on validation",
        ),
        ("sweep: {history_length: [1]}", "no entry of `experiments` has a `search`"),
    ],
)
def test_invalid_search_is_refused(project, experiment, message):
    with pytest.raises(UserError, match=message):
        project.create_planner(f"experiments: {{mine: {{{experiment}}}}}").plan_target("tuned")
