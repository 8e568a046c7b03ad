"""The resource limits of a local run, the Hub token, and the edge limits."""

import os
import subprocess
import sys
from itertools import accumulate

import pytest

from pidlr.errors import UserError
from pidlr.models.registry import MAX_EDGES
from pidlr.pipeline.hub_token import hide_token
from pidlr.pipeline.resources import count_usable_cores
from tests.pipeline.project import Project

# Instead of working, each job logs +1 when it starts and -1 when it ends.
JOB_STUB = """#!/bin/sh
echo "1 $3" >> {log}; sleep 0.4; echo "-1 $3" >> {log}
exit 1
"""


@pytest.mark.parametrize(
    ("has_gpu", "memory_mb", "max_concurrent"),
    [(False, 99999, 4), (True, 99999, 1), (False, 4000, 1)],
)
def test_llm_job_concurrency_is_limited(tmp_path, backbone, has_gpu, memory_mb, max_concurrent):
    project = Project(tmp_path, backbone)
    project.config |= {"tasks": ["pairwise"], "models": ["tallrec"]}
    project.config["llm"] |= {"train_instances": 2, "validation_instances": 1}
    project.config["compute"] = {"shards": 4, "threads": 1}
    artifacts = project.create_planner().artifacts.values()
    project.build(*next(job.dependencies for job in artifacts if job.stage == "answers"))

    stub_directory = tmp_path / "stubs"
    stub_directory.mkdir()
    log = tmp_path / "jobs.log"
    for name in ["job", "nvidia-smi"] if has_gpu else ["job"]:
        (stub_directory / name).write_text(JOB_STUB.format(log=log))
        (stub_directory / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{stub_directory}:{os.environ['PATH']}"}
    # Jobs run the `python` beside Snakemake's, so only a shell function can replace it.
    environment["BASH_FUNC_python%%"] = '() { job "$@"; }'
    command = project.build_command("--keep-going", "--resources", f"mem_mb={memory_mb}")
    subprocess.run(command, env=environment, capture_output=True)
    deltas = [int(line.split()[0]) for line in log.read_text().splitlines() if "answers/" in line]
    assert len(deltas) == 8
    assert max(accumulate(deltas)) == min(max_concurrent, count_usable_cores())


def test_token_leaves_the_environment_and_reaches_a_local_job(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"HF_TOKEN": "hf_secret\n"})
    hide_token()
    assert "hf_secret" not in str(os.environ)
    code = "from pidlr.pipeline.hub_token import read_token; print(read_token())"
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ) == b"hf_secret\n"


@pytest.mark.parametrize("model", MAX_EDGES)
def test_model_rejects_a_graph_over_its_edge_limit(tmp_path, backbone, monkeypatch, model):
    monkeypatch.setitem(MAX_EDGES, model, 1500)
    with pytest.raises(UserError, match=f"{model} takes at most 1,500 .* out of `models`"):
        Project(tmp_path, backbone).build(changes=f"models: [{model}]")
    assert not list(tmp_path.glob("results/artifacts/*/*/*.safetensors"))
