"""The adapter job, in real processes."""

import subprocess
import time

import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.pipeline.project import Project


@pytest.fixture(scope="module")
def project(tmp_path_factory, backbone):
    project = Project(tmp_path_factory.mktemp("finetuning"), backbone)
    project.config |= {"tasks": ["pairwise"], "models": ["tallrec"]}
    # The last batch of an epoch has one instance, so one of two processes gets none.
    project.config["llm"] |= {"train_instances": 25, "batch_size": 6, "epochs": 8}
    project.build()
    project.adapter = project.find_path("adapter_model")
    project.target = project.adapter.relative_to(project.directory)
    project.expected = {name: weight.clone() for name, weight in load_file(project.adapter).items()}
    return project


def test_killed_run_resumes_and_produces_the_same_adapter(project):
    project.adapter.unlink()
    command = project.build_command(project.target, changes="compute: {checkpoint_seconds: 0}")
    with subprocess.Popen(command) as run:
        while not list(project.adapter.parent.glob("checkpoint-*")):
            assert run.poll() is None
            time.sleep(0.01)
        for process in [psutil.Process(run.pid), *psutil.Process(run.pid).children(True)]:
            process.kill()
    assert not project.adapter.exists()
    project.run("--unlock")
    assert "resuming after step" in project.run(project.target)
    torch.testing.assert_close(load_file(project.adapter), project.expected, rtol=0, atol=0)
    assert not list(project.adapter.parent.glob("checkpoint-*"))


def test_two_processes_make_the_same_updates_as_one(project):
    project.adapter.unlink(missing_ok=True)
    project.run(project.target, changes="compute: {processes: 2}")
    assert '"processes": 2' in project.adapter.with_name("training.json").read_text()
    torch.testing.assert_close(load_file(project.adapter), project.expected, rtol=0, atol=2e-5)
