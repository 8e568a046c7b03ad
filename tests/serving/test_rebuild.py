"""Rebuilding `results/recommender` through Snakemake."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from time import sleep

import pytest

from pidlr import Recommender
from pidlr.errors import UserError

TARGET = "results/recommender"


@pytest.fixture
def project(exported, tmp_path):
    project = copy(exported)
    project.directory = shutil.copytree(exported.directory, tmp_path / "project")
    return project


def test_damaged_export_is_repaired_in_place_by_the_command_in_its_error(project):
    directory = project.directory / TARGET
    Recommender.load(directory, autosave=True).add_events([("visitor", "i1")])
    (directory / "notes.txt").write_text("mine")
    (directory / "items.parquet").write_bytes(b"")
    with pytest.raises(UserError, match=f"`pidlr run {TARGET}`"):
        Recommender.load(directory)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(project.run, TARGET)
        while not run.done():
            assert (directory / "model.safetensors").exists()
            sleep(0.02)
        run.result()
    assert Recommender.load(directory).knows("visitor")
    assert (directory / "notes.txt").read_text() == "mine"


def test_grown_log_rebuilds_only_what_the_export_needs(project):
    with (project.directory / "events.csv").open("a") as file:
        file.write("u1,i2,99\n")
    jobs = project.count_pending_jobs(TARGET, changes="models: [popularity, gru4rec, evidence]")
    assert jobs == dict.fromkeys(
        ["dataset", "text_encoder", "fit", "refit", "export", "recommender"], 1
    )
