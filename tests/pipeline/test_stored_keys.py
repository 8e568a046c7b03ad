"""The keys of the paper's artifacts, as version 0.1.0 computed them.

A stored adapter is found only under its key. If a new setting fails these tests, do not update the
expected values: annotate the setting with `OmitFromKeyIf`.
"""

from functools import cache
from pathlib import Path

import pytest
import yaml

from pidlr.artifacts.keys import hash_value
from pidlr.config.settings import merge_configs
from pidlr.pipeline.planning.targets import Planner
from pidlr.runtime.files import REPOSITORY_ROOT


@pytest.fixture
def planner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [REPOSITORY_ROOT / "config" / name for name in ("config.yaml", "paper.yaml")]
    return Planner(merge_configs(*(yaml.safe_load(path.read_text()) for path in paths)))


def list_keyed_names(planner):
    """List the artifacts, except those of the evidence model, whose defaults have changed since."""

    @cache
    def uses_evidence(ref):
        artifact = planner.artifacts[ref]
        is_evidence = "evidence" in getattr(artifact.spec, "source", "")
        is_encoder = artifact.stage == "text_encoder"
        return is_evidence or is_encoder or any(map(uses_evidence, artifact.dependencies))

    refs = [ref for ref in planner.artifacts if not ref.is_named_result]
    return sorted(ref.name for ref in refs if not uses_evidence(ref))


def test_table2_artifacts_keep_their_keys(planner):
    expected = Path(__file__).with_name("paper_artifacts.txt").read_text().split()
    assert any(name.startswith("adapter/") for name in expected)
    assert list_keyed_names(planner) == expected


def test_artifacts_of_experiments_reports_and_the_export_keep_their_keys(planner):
    planner.plan_all_targets()
    for figure in ("figure4", "figure6", "figure7"):
        planner.plan_target(f"{figure}_hint_model")
    assert hash_value(list_keyed_names(planner)) == "7127346c468c"
