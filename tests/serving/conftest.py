import shutil

import pytest

from pidlr import Recommender
from tests.pipeline.project import Project


@pytest.fixture(scope="package")
def exported(tmp_path_factory, backbone):
    """A built project. The reranker's weight is patched to 0.5: a random backbone would get 0."""
    project = Project(tmp_path_factory.mktemp("exported"), backbone)
    project.config |= {"tasks": ["listwise"], "models": ["evidence", "pidlr_plus"]}
    project.config |= {"compute": {"shards": 2}, "recommender": {"top": 3, "reranked": 5}}
    project.config["model_settings"] = {"evidence": {"dimensions": 16, "max_epochs": 3}}
    project.config["plus"] = {"weight_instances": 4}
    project.config["llm"]["num_layers"] = 1  # of two, which the export must record
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pidlr.pipeline.stages.blend.fit_blend", lambda *_: {"weight": 0.5})
        project.artifacts = project.build("table2", "recommender", "recommendations")
    return project


@pytest.fixture
def export_directory(exported, tmp_path):
    """A copy of the project's export, which a test may change."""
    return shutil.copytree(exported.directory / "results/recommender", tmp_path / "recommender")


@pytest.fixture
def recommender(export_directory):
    return Recommender.load(export_directory)
