"""The hardware, library versions and peak memory that a job records."""

import platform
import re
import resource
import sys
from importlib.metadata import version
from pathlib import Path

LIBRARIES = ["torch", "transformers", "peft", "duckdb", "numpy"]


def _get_gpu_usage() -> tuple[str, int] | None:
    """Return the GPU's name and peak allocated bytes, or None if CUDA is not initialized."""
    torch = sys.modules.get("torch")
    if not torch or not torch.cuda.is_initialized():
        return None
    return torch.cuda.get_device_name(), torch.cuda.max_memory_allocated()


def get_peak_megabytes() -> int:
    """Return this process's peak resident memory plus its peak GPU memory, in MiB."""
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**10
    if gpu_usage := _get_gpu_usage():
        megabytes += gpu_usage[1] // 2**20
    return megabytes


def describe_machine() -> dict[str, str]:
    """Return the CPU and GPU names, and the versions of Python and the imported libraries."""
    cpu_match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    details = {
        "cpu": cpu_match[1] if cpu_match else platform.machine(),
        "python": platform.python_version(),
    }
    if gpu_usage := _get_gpu_usage():
        details["gpu"] = gpu_usage[0]
    return details | {name: version(name) for name in ["pidlr", *LIBRARIES] if name in sys.modules}
