"""Snakemake's SLURM executor, with the `cluster` settings and with status checks that terminate.

It replaces three parts of the plugin's executor, whose version `pyproject.toml` pins:

- Submission. The plugin rejects GPU names with hyphens, and accounts if there is no accounting.
- The job step. Its `srun` loses `SLURM_CONF`, and a job on one node needs none.
- Status checks. The plugin waits for ever on a job that is preempted or has left `squeue`.
"""

import os
import shlex
import subprocess
import time
from collections.abc import AsyncIterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

from snakemake.iocontainers import ResourceList
from snakemake.jobs import Job
from snakemake_executor_plugin_slurm import Executor
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from pidlr.config import Cluster
from pidlr.pipeline.slurm import FAILED_STATES, list_sbatch_options, query_job_states


class SlurmExecutor(Executor):
    """Submits the jobs of `workflow` as `cluster` says, and logs to `logger`."""

    cluster: ClassVar[Cluster]  # set by the adapter, since Snakemake calls the constructor

    def __init__(self, workflow: Any, logger: Any) -> None:
        self._slurm_conf = os.environ.get("SLURM_CONF")
        super().__init__(workflow, logger)

    def __post_init__(self) -> None:
        if self._slurm_conf:  # inside an allocation, the plugin has deleted every SLURM_ variable
            os.environ["SLURM_CONF"] = self._slurm_conf
        super().__post_init__()

    def additional_general_args(self) -> str:
        """Return no `--executor`, so that the batch script itself runs the job."""
        return ""

    def run_jobs(self, jobs: list[Job]) -> None:
        """Submit each of `jobs` on its own, since job arrays need the plugin's job step."""
        for job in jobs:
            self.run_job(job)

    def run_job(self, job: Job) -> None:
        """Submit `job`, or report why sbatch refused it."""
        log_directory = self.slurm_logdir / f"rule_{job.name}"
        log_directory.mkdir(parents=True, exist_ok=True)
        result = subprocess.run(
            self._build_submit_command(job, log_directory / "%j.log"),
            input=f"#!/bin/sh\n{self.format_job_exec(job)}\n",
            capture_output=True,
            text=True,
        )
        if result.returncode:
            self.report_job_error(SubmittedJobInfo(job), msg=f"{result.stderr.strip()}. ")
            return
        # A site's wrapper may print lines before that of `--parsable`.
        job_id, _, cluster_name = result.stdout.split()[-1].partition(";")
        if cluster_name:
            self._submitted_job_clusters.add(cluster_name)
        log_path = log_directory / f"{job_id}.log"
        self.logger.info(f"Submitted {job.name} as SLURM job {job_id} (log: {log_path}).")
        self.report_job_submission(SubmittedJobInfo(job, job_id, {"log_path": log_path}))

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        """Yield those of `active_jobs` that may still be running, and report the others."""
        if not active_jobs:
            return
        try:
            states = query_job_states(self.run_uuid, self._submitted_job_clusters)
        except subprocess.SubprocessError as error:
            self.logger.warning(f"Job states are unknown until the next check: {error}")
            states = {info.external_jobid: "UNKNOWN" for info in active_jobs}
        for info in active_jobs:
            state = states.get(info.external_jobid) or self._infer_purged_state(info)
            if state == "COMPLETED":
                self.report_job_success(info)
                if not self.workflow.executor_settings.keep_successful_logs:
                    info.aux["log_path"].unlink(missing_ok=True)
            elif state == "PREEMPTED":  # the job is not at fault, so this is no retry
                self.logger.info(f"SLURM job {info.external_jobid} was preempted.")
                self.run_job(info.job)
            elif state in FAILED_STATES:
                message = f"SLURM job {info.external_jobid} ended as {state}. "
                self.report_job_error(info, msg=message, aux_logs=[str(info.aux["log_path"])])
            else:
                yield info

    def _infer_purged_state(self, info: SubmittedJobInfo) -> str:
        """Return the state of a job that `squeue` no longer lists, judging by its outputs."""
        if all(Path(path).exists() for path in info.job.output):  # its record is written last
            return "COMPLETED"
        seconds = time.monotonic() - info.aux.setdefault("purged_at", time.monotonic())
        return "UNKNOWN" if seconds < self.workflow.execution_settings.latency_wait else "FAILED"

    def _build_submit_command(self, job: Job, log_path: Path) -> list[str]:
        resources = dict(job.resources.items())
        # The plugin's options come later, so its resources and flags override `cluster`.
        options = list_sbatch_options(self.cluster, resources)
        handled_names = ["gpu", "gres", *([] if self.cluster.request_memory else ["mem_mb"])]
        remaining = {name: resources[name] for name in resources.keys() - handled_names}
        parameters = {
            "run_uuid": self.run_uuid,
            "slurm_logfile": log_path,
            "comment_str": "_".join(["rule", job.name, "wildcards", *job.wildcards]),
            "account": "",
            "partition": "",
            "workdir": self.workflow.workdir_init,
        }
        plugin_job = SimpleNamespace(
            resources=ResourceList(fromdict=remaining), threads=job.threads
        )
        command = get_submit_command(plugin_job, parameters, self.workflow.executor_settings)
        program, *plugin_options = shlex.split(command)
        return [program, *options, *plugin_options]
