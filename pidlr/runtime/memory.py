"""The host memory that this process may still allocate."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

# By the controllers field of /proc/self/cgroup, which is empty for v2: the hierarchy's directory,
# the files with the limit and the usage, and the prefix of hierarchical entries in memory.stat.
CGROUP_LAYOUTS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _iter_cgroup_free_bytes(root: Path) -> Iterator[int]:
    """Yield the bytes left under each memory limit of this process's cgroup and its ancestors."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers not in CGROUP_LAYOUTS:
            continue
        hierarchy, limit_name, usage_name, prefix = CGROUP_LAYOUTS[controllers]
        cgroup = PurePosixPath(name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            directory = root / hierarchy / ancestor
            limit_path = directory / limit_name
            if not limit_path.exists() or (limit := limit_path.read_text().strip()) == "max":
                continue
            counters = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
            # The usage includes the page cache, which the kernel reclaims before it kills.
            cache = sum(int(counters[f"{prefix}{lru}_file"]) for lru in ("active", "inactive"))
            yield max(int(limit) - int((directory / usage_name).read_text()) + cache, 0)


def get_free_host_bytes(root: Path = Path("/")) -> int:
    """Return the available memory, within any cgroup limit such as SLURM's or a container's.

    `root` is the directory that holds `proc` and `sys`.
    """
    return min([psutil.virtual_memory().available, *_iter_cgroup_free_bytes(root)])
