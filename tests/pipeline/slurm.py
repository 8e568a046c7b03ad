"""A real SLURM on this machine: on loopback, without accounting, and with a fake A100."""

import os
import shutil
import socket
import stat
import subprocess
import time
from contextlib import ExitStack, contextmanager

from pidlr.runtime.files import REPOSITORY_ROOT

# `.ci/run` unpacks Debian's packages here. On PATH, the clients would slow every Snakemake call.
SLURM_PREFIX = REPOSITORY_ROOT / ".venv" / "slurm" / "usr"
IS_AVAILABLE = (
    (SLURM_PREFIX / "bin" / "sbatch").exists() and shutil.which("munged") and not os.geteuid()
)
GPU_MODEL = "nvidia_a100-sxm4-80gb"
SLURM_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={directory}/munge
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/controller.pid
SlurmdPidFile={directory}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MinJobAge=3600
KillWait=1
ReturnToService=2
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:{gpu_model}:1 Features=fast
PartitionName=cpu Nodes=ALL Default=YES State=UP
PartitionName=gpu Nodes=ALL State=UP
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
"""


def wait_until(condition, timeout=300):
    """Poll `condition` for up to `timeout` seconds, and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_client(environment, *command):
    """Run `command` in `environment`, and return its standard output."""
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


@contextmanager
def start_cluster(directory):
    """Start the daemons in `directory`, and yield the environment for SLURM's clients."""
    host = socket.gethostname().split(".")[0]
    ports = [_find_free_port(), _find_free_port()]
    config = directory / "slurm.conf"
    config.write_text(
        SLURM_CONFIG.format(host=host, ports=ports, directory=directory, gpu_model=GPU_MODEL)
    )
    os.mknod(directory / "gpu0", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    (directory / "gres.conf").write_text(f"Name=gpu Type={GPU_MODEL} File={directory}/gpu0\n")
    (directory / "key").write_bytes(os.urandom(128))
    (directory / "key").chmod(0o400)
    path = f"{SLURM_PREFIX / 'bin'}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "SLURM_CONF": str(config)}

    # A daemon knows its role by its name, and under Debian's it would ignore the GPU.
    for name in ("slurmctld", "slurmd", "slurmstepd"):
        (directory / name).symlink_to(SLURM_PREFIX / "sbin" / f"{name}-wlm")
    files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
    daemons = [
        [
            "munged",
            "--foreground",
            "--force",
            *(f"--{k}={directory / v}" for k, v in files.items()),
        ],
        [directory / "slurmctld", "-D", "-f", config],
        [directory / "slurmd", "-D", "-f", config, "-d", directory / "slurmstepd"],
    ]
    with ExitStack() as stack, (directory / "log").open("w") as log:
        for command in daemons:
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            wait_until((directory / "munge").exists, 20)
        stack.callback(subprocess.run, ["scancel", "--me"], env=environment)
        wait_until(lambda: "idle" in run_client(environment, "sinfo"), 60)
        yield environment
