"""The shipped profile, against a real slurmctld and slurmd."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from pidlr.runtime.files import REPOSITORY_ROOT
from tests.pipeline import slurm
from tests.pipeline.project import Project
from tests.pipeline.slurm import run_client

pytestmark = pytest.mark.skipif(
    not slurm.IS_AVAILABLE and "PIDLR_REQUIRE_ALL" not in os.environ,
    reason="needs root, and SLURM as .ci/run unpacks it",
)
TOKEN = "hf_thisisnotarealtoken"
CHANGES = """
tasks: [pairwise]
models: [popularity, tallrec]
llm: {train_instances: 24, batch_size: 2, epochs: 25}
compute: {checkpoint_seconds: 0, threads: 1}
cluster:
  partition: cpu
  account: lab
  sbatch_options: [--nice=7]
  max_minutes: 25
  gpu_partition: gpu
  gpu_account: gpu-lab
  gpu_constraint: fast
  gpu_max_minutes: 40
  gpu_model: nvidia_a100-sxm4-80gb
  require_gpu: false
"""
PURGING_SQUEUE = """#!/bin/sh
mkdir "$0.failed" 2>/dev/null && exit 1
exec {} "$@" --states=pending,running,completing
"""


@pytest.fixture(scope="module")
def environment():
    with (
        tempfile.TemporaryDirectory() as directory,
        slurm.start_cluster(Path(directory)) as environment,
    ):
        yield environment | {"HF_TOKEN": TOKEN}


def start_run(project, environment, *arguments, changes=CHANGES):
    polling = ["--seconds-between-status-checks=1"]
    profile = ["--profile", REPOSITORY_ROOT / "workflow/profiles/slurm", "--latency-wait=2"]
    command = project.build_command(*arguments, *profile, *polling, changes=changes, cores=None)
    with (project.directory / "output").open("w") as log:
        return subprocess.Popen(command, env=environment, stdout=log, stderr=log)


@pytest.fixture(scope="module")
def project(tmp_path_factory, backbone, environment):
    """Run with one retry, interrupt fine-tuning three times, and corrupt the config meanwhile."""
    project = Project(tmp_path_factory.mktemp("cluster"), backbone)
    with start_run(project, environment, "--retries=1", "--verbose") as run:

        def list_checkpoint_times():
            assert run.poll() is None, (project.directory / "output").read_text()[-5000:]
            files = project.directory.glob("results/artifacts/adapter/*/checkpoint-*")
            return [path.stat().st_mtime_ns for path in files]

        def list_gpu_jobs():
            return run_client(
                environment, "squeue", "-h", "-p", "gpu", "-t", "running,completing", "-o", "%i"
            ).split()

        slurm.wait_until(lambda: list_checkpoint_times() or run_client(environment, "squeue", "-h"))
        (project.directory / "config.yaml").write_text("models: [")
        checkpoint_times = []
        for interruption in ("preempt", "cancel", "cancel"):
            slurm.wait_until(
                lambda checkpoint_times=checkpoint_times: (
                    list_checkpoint_times() != checkpoint_times
                )
            )
            (job,) = list_gpu_jobs()
            if interruption == "preempt":
                options = ["--partition=urgent", "--exclusive", "--output=/dev/null"]
                run_client(environment, "sbatch", *options, "--wrap=true")
            else:
                run_client(environment, "scancel", job)
            slurm.wait_until(lambda job=job: job not in list_gpu_jobs())
            checkpoint_times = list_checkpoint_times()
    assert run.returncode == 0, (project.directory / "output").read_text()[-5000:]
    return project


def test_table2_and_adapter_equal_those_of_a_local_run(project, tmp_path, backbone):
    local = Project(tmp_path, backbone)
    local.build(changes=CHANGES)
    assert project.read_csv("table2") == local.read_csv("table2")
    assert (
        project.find_path("adapter_model").read_bytes()
        == local.find_path("adapter_model").read_bytes()
    )
    (log,) = project.directory.glob("results/logs/adapter/*.log")
    assert "resuming after step" in log.read_text()


def test_jobs_request_their_partition_gpu_memory_and_time(project, environment):
    requests = {}
    for line in run_client(environment, "scontrol", "show", "job", "--oneliner").splitlines():
        job = dict(re.findall(r"(\w+)=(\S+)", line))
        if job["Partition"] != "urgent":
            requests.setdefault(re.match(r"rule_(\w+?)_wildcards", job["Comment"])[1], []).append(
                job
            )
    assert requests.keys() == {"dataset", "fit", "score", "prompts", "adapter", "answers"}
    for rule, jobs in requests.items():
        expected = ("cpu", "lab", "(null)", None)
        if rule in ("adapter", "answers"):
            expected = ("gpu", "gpu-lab", "fast", f"gres:gpu:{slurm.GPU_MODEL}:1")
        names = ["Partition", "Account", "Features", "TresPerJob"]
        assert {tuple(map(job.get, names)) for job in jobs} == {expected}
        assert {(job["NumCPUs"], job["Nice"]) for job in jobs} == {("1", "7")}
    assert [job["TimeLimit"] for job in requests["fit"]] == ["00:25:00"]
    finetuning = sorted(requests["adapter"], key=lambda job: int(job["JobId"]))
    states = [job["JobState"] for job in finetuning]
    assert states == ["PREEMPTED", "CANCELLED", "CANCELLED", "COMPLETED"]
    # A preemption is no retry, so it raises no request.
    limits = [job["TimeLimit"] for job in finetuning]
    assert limits == ["00:16:00", "00:16:00", "00:31:00", "00:40:00"]
    memory = [int(job["MinMemoryNode"].removesuffix("M")) for job in finetuning]
    assert memory == pytest.approx([2500, 2500, 5000, 7500], rel=0.01)


def test_token_is_written_to_no_file(project):
    files = [path for path in project.directory.rglob("*") if path.is_file()]
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]


def test_purged_jobs_are_judged_by_their_outputs(project, environment, tmp_path):
    """`squeue` fails once and then lists no finished job, as if MinJobAge had passed each time."""
    (tmp_path / "squeue").write_text(PURGING_SQUEUE.format(slurm.SLURM_PREFIX / "bin" / "squeue"))
    (tmp_path / "squeue").chmod(0o755)
    environment = environment | {"PATH": f"{tmp_path}:{environment['PATH']}"}
    # As in a run that is started inside an allocation, where the plugin deletes SLURM_CONF.
    environment["SLURM_JOB_ID"] = "1"
    answers = project.find_path("answers")
    predictions = project.find_path("predictions", model="popularity")
    for path in (answers, predictions):
        path.unlink()
    targets = [path.relative_to(project.directory) for path in (answers, predictions)]
    changes = CHANGES.replace("require_gpu: false", "gres: gpu")
    exit_code = start_run(project, environment, *targets, "--retries=1", changes=changes).wait()

    output = (project.directory / "output").read_text()
    assert exit_code == 1
    assert "Job states are unknown until the next check" in output
    assert predictions.exists()
    assert (output.count("Submitted score"), output.count("Submitted answers")) == (1, 2)
    # No GPU is usable, so both attempts at the answers fail.
    (log,) = project.directory.glob("results/logs/answers/*.log")
    assert "This job was given 1 GPU, which torch" in log.read_text()
    last_job = re.findall(r"Submitted answers as SLURM job (\d+)", output)[-1]
    assert "TresPerNode=gres:gpu:1" in run_client(environment, "scontrol", "show", "job", last_job)
