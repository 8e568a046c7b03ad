"""Custom metrics, and the files that custom code imports."""

import math
import re
from collections import Counter

import pyarrow.parquet as pq
import pytest
import yaml

from pidlr.errors import UserError
from pidlr.runtime.files import REPOSITORY_ROOT
from tests.pipeline.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, "some/model")
    project.config |= {"tasks": ["listwise"], "models": ["popularity"], "model_settings": {}}
    return project


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_documented_metric_becomes_a_column(project):
    page = (REPOSITORY_ROOT / "docs" / "custom_metrics.md").read_text()
    code, config = re.findall(r"```(?:python|yaml)\n(.*?)```", page, re.DOTALL)
    write_files(project.directory, {"novelty.py": code})
    project.build("table2", changes=config)
    interactions = pq.read_table(project.find_path("interactions")).to_pylist()
    counts = Counter(row["item"] for row in interactions if row["split"] == "train")
    chosen = pq.read_table(project.find_path("predictions"))["item"].to_pylist()
    total = counts.total() + 200
    expected = sum(math.log2(total / (counts[item] + 1)) for item in chosen) / len(chosen)
    assert float(project.read_csv("table2")[0]["novelty"]) == pytest.approx(expected)
    assert f"| {expected:.4g}" in (project.directory / "results/table2.md").read_text()


@pytest.mark.parametrize(
    ("entry", "code", "message"),
    [
        ("mrr: 'metric.py:compute'", "", "a built-in column has that name"),
        ("mine: 'missing.py:compute'", "", "there is no file"),
        ("mine: 'metric.py:compute'", "\ndef compute(:", "metric.py, line 2"),
        ("mine: 'metric.py:compute'", "", "has no function compute"),
        ("mine: 'metric.py:compute'", "compute = lambda output: [1]", "returned the list"),
    ],
)
def test_invalid_metric_is_refused(project, entry, code, message):
    write_files(project.directory, {"metric.py": code})
    with pytest.raises(UserError, match=message):
        project.build("table2", changes=f"custom_metrics: {{{entry}}}")


@pytest.mark.parametrize(
    "changes",
    [
        {"custom_models": {"mine": "code/main.py:Mine"}, "models": ["mine"]},
        {"hints": {"selector": "code/main.py:Mine"}, "models": ["pidlr"]},
        {"custom_metrics": {"mine": "code/main.py:Mine"}},
    ],
)
def test_imported_files_count_in_the_key(project, changes):
    imported = {
        "code/parts/__init__.py": "",
        "code/parts/first.py": "from . import second\n",
        "code/parts/second.py": "def load():\n    import sibling\n",
        "code/sibling.py": "import parts.first\n",
    }
    main = "from parts import first\nfrom pidlr.models.popularity import Popularity as Mine\n"
    write_files(project.directory, imported | {"code/main.py": main, "code/unused.py": ""})

    def collect_refs():
        return set(project.create_planner(yaml.dump(changes)).artifacts)

    refs = collect_refs()
    for name in [*imported, "code/unused.py"]:
        with (project.directory / name).open("a") as file:
            file.write("CHANGED = True\n")
        previous_refs = refs
        refs = collect_refs()
        assert (refs != previous_refs) == (name in imported), name


def test_models_in_two_directories_import_their_own_modules(project):
    for name, model in {
        "first": "popularity import Popularity",
        "second": "ease import Ease",
    }.items():
        files = {
            "main.py": "from base import Mine\n",
            "base.py": f"from pidlr.models.{model} as Mine",
        }
        write_files(project.directory / name, files)
    models = "{first: 'first/main.py:Mine', second: 'second/main.py:Mine'}"
    project.build("table2", changes=f"custom_models: {models}\nmodels: [first, second]")
    popularity, ease = (float(row["hit_ratio"]) for row in project.read_csv("table2"))
    assert popularity < 0.2 < ease
