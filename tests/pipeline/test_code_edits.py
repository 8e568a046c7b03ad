"""Which stages an edit to the package makes out of date, with every model and result planned."""

import shutil
from contextlib import chdir

import pytest

from pidlr.artifacts import keys
from pidlr.models.registry import MODEL_REGISTRY
from pidlr.pipeline.planning.targets import TARGET_PLANNERS, TUNED_TARGET
from pidlr.pipeline.records import Records
from pidlr.runtime.files import REPOSITORY_ROOT
from tests.pipeline.project import Project

TRAINING_STAGES = {"fit", "hint_model", "adapter", "refit"}


def compute_lineages(project):
    with chdir(project.directory):
        planner = project.create_planner()
        for name in [*sorted(TARGET_PLANNERS.keys() - {TUNED_TARGET}), "graph", "report"]:
            planner.plan_target(name)
    records = Records(planner.artifacts)
    return {
        (artifact.title, artifact.key): records.compute_lineage(ref)
        for ref, artifact in planner.artifacts.items()
    }


@pytest.fixture(scope="module")
def find_outdated(tmp_path_factory):
    """Return a function that edits a copy of the package and returns the outdated jobs' titles."""
    project = Project(tmp_path_factory.mktemp("edits"), "some/model")
    project.config |= {"models": list(MODEL_REGISTRY), "tasks": ["pairwise"]}
    package = project.directory / "pidlr"
    shutil.copytree(REPOSITORY_ROOT / "pidlr", package, ignore=shutil.ignore_patterns("*.pyc"))

    def find(file, addition, anchor=None):
        """Insert `addition` after the first `anchor` in `file`, or at its end."""
        path = package / file
        original = path.read_text()
        assert anchor is None or anchor in original
        path.write_text(
            original.replace(anchor, anchor + addition, 1) if anchor else original + addition
        )
        try:
            edited = compute_lineages(project)
        finally:
            path.write_text(original)
        return {title for title, key in edited if edited[title, key] != lineages[title, key]}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keys, "REPOSITORY_ROOT", project.directory)
        lineages = compute_lineages(project)
        yield find


def get_stages(titles):
    return {title.split()[0] for title in titles}


def test_new_model_outdates_only_tables_and_figures(find_outdated):
    outdated = find_outdated("models/registry.py", 'MODEL_REGISTRY["new"] = None\n')
    assert "table2" in outdated
    assert outdated <= {"table2", "breakdown", "report", "figure5", "graph"}


@pytest.mark.parametrize(
    ("file", "addition", "anchor"),
    [
        ("artifacts/schemas.py", '\n    "new": _make_schema(),', "DataFrameSchema] = {"),
        ("pipeline/planning/generation.py", "def plan_new_stage(): ...\n", None),
        ("pipeline/job.py", "NEW = 1\n", None),
        ("__init__.py", "lazy from pidlr.serving import results\n", None),
        ("config/llm.py", "\n    new: int = 1", "class Lora(Settings):"),
        ("llm/hub.py", '"Reworded. " ', "raise UserError("),
    ],
)
def test_extension_outdates_nothing(find_outdated, file, addition, anchor):
    assert find_outdated(file, addition, anchor) == set()


def test_schema_edit_outdates_its_writer_and_what_follows(find_outdated):
    stages = get_stages(
        find_outdated("artifacts/schemas.py", "new=None, ", '"answers": _make_schema(')
    )
    assert {"answers", "parse", "metrics", "table2"} <= stages
    assert stages.isdisjoint({"prompts", *TRAINING_STAGES})


def test_package_init_edit_outdates_its_users(find_outdated):
    outdated = find_outdated("evidence/__init__.py", "SCORE_PARTS.reverse()\n")
    assert {"fit shop evidence", "adapter shop pidlr_plus"} <= outdated
    assert outdated.isdisjoint({"fit shop pairwise gru4rec", "hint_model shop pairwise"})


def test_edit_of_an_init_that_is_imported_implicitly_outdates_its_users(find_outdated):
    outdated = find_outdated("llm/__init__.py", "import torch\ntorch.set_default_dtype(None)\n")
    assert "adapter shop pairwise tallrec" in outdated
    assert "dataset shop" not in outdated


def test_config_method_edit_outdates_its_users(find_outdated):
    outdated = find_outdated("config/training.py", "\n        return 1", "cases: int) -> int:")
    assert {"fit shop pairwise gru4rec", "hint_model shop pairwise"} <= outdated
    assert outdated.isdisjoint({"dataset shop", "adapter shop pairwise tallrec"})
