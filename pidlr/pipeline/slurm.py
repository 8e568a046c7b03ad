"""SLURM's command-line clients: the options of `sbatch`, and the states that `squeue` prints."""

import os
import subprocess
from collections.abc import Collection, Mapping

from pidlr.config import Cluster

# The final states in squeue(1), other than COMPLETED and PREEMPTED.
FAILED_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "TIMEOUT",
}
SQUEUE_TIMEOUT_SECONDS = 60


def list_sbatch_options(cluster: Cluster, resources: Mapping[str, object]) -> list[str]:
    """Return the sbatch options that `cluster` gives a job with Snakemake's `resources`.

    The resources `slurm_account`, `slurm_partition`, `gpu_model` and `gres` override `cluster`.
    """
    gpu_count = resources.get("gpu")
    values = {
        name: resources.get(f"slurm_{name}")
        or (gpu_count and getattr(cluster, f"gpu_{name}"))
        or getattr(cluster, name)
        for name in ("account", "partition", "qos", "constraint")
    }
    values["gres"] = resources.get("gres")
    if gpu_count:
        if cluster.gres and not values["gres"]:
            values["gres"] = ",".join(
                f"{entry}:{gpu_count}" if entry.split(":")[0] == "gpu" else entry
                for entry in cluster.gres.split(",")
            )
        if not any(entry.split(":")[0] == "gpu" for entry in str(values["gres"]).split(",")):
            gpu_model = resources.get("gpu_model", cluster.gpu_model)
            values["gpus"] = f"{gpu_model}:{gpu_count}" if gpu_model else gpu_count
    options = [f"--{name}={value}" for name, value in values.items() if value]
    return [*options, *cluster.sbatch_options, *(cluster.gpu_sbatch_options if gpu_count else [])]


def query_job_states(job_name: str, cluster_names: Collection[str] = ()) -> dict[str, str]:
    """Return the state of each job called `job_name` that the controller still has, by job id.

    `cluster_names` are queried in place of the local cluster. Raises `SubprocessError` if `squeue`
    fails, so a job is absent from the result only if it has been purged.
    """
    command = ["squeue", "--all", "--states=all", "--noheader", "--format=%i|%T"]
    command += [f"--name={job_name}"]
    if cluster_names:
        command.append(f"--clusters={','.join(cluster_names)}")
    # A user's SQUEUE_PARTITION and the like would hide running jobs.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    output = subprocess.check_output(
        command, env=environment, text=True, timeout=SQUEUE_TIMEOUT_SECONDS
    )
    return dict(line.strip().split("|") for line in output.splitlines() if "|" in line)
