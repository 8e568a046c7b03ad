"""`pidlr clean --delete` in a project that has built no table."""

from argparse import Namespace

import pytest

from pidlr.commands import clean
from pidlr.errors import UserError
from tests.pipeline.project import Project


def test_clean_deletes_when_only_the_recommender_was_built(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, "some/model")
    project.config |= {"tasks": ["pairwise"], "models": ["ease"], "text_encoder": {"model": None}}
    project.config["model_settings"] = {"evidence": {"dimensions": 8, "max_epochs": 1}}
    unused = tmp_path / "results/artifacts/fit/0123456789ab"
    unused.mkdir(parents=True)

    def delete_unused(changes=""):
        project.write_config(changes)
        clean.main(Namespace(directory=tmp_path, config=[], configfile=[], delete=True))

    with pytest.raises(UserError, match="No result here"):
        delete_unused()
    project.build("recommender")
    with pytest.raises(UserError, match=r"results/recommender\S* was not made with this config"):
        delete_unused("seed: 1")
    directories = set(tmp_path.glob("results/artifacts/*/*"))
    assert unused in directories
    delete_unused()
    assert set(tmp_path.glob("results/artifacts/*/*")) == directories - {unused}
