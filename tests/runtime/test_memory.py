"""Free memory under the limits of cgroups v1 and v2."""

from types import SimpleNamespace

import psutil
import pytest

from pidlr.runtime.memory import get_free_host_bytes

V2_STATISTICS = "anon 1\nactive_file 30\ninactive_file 20\n"
V1_STATISTICS = "active_file 1\ninactive_file 1\ntotal_active_file 30\ntotal_inactive_file 20\n"
CASES = {
    "v2, with the limit on the job and none on its step": (
        "0::/job/step\n",
        {
            "job/step/memory.max": "max\n",
            "job/memory.max": "1000\n",
            "job/memory.current": "400\n",
            "job/memory.stat": V2_STATISTICS,
        },
        650,
    ),
    "v1, in a container that mounts its own cgroup as the root": (
        "5:cpu,cpuacct:/\n4:memory:/docker/abc\n0::/\n",
        {
            "memory/memory.limit_in_bytes": "2000\n",
            "memory/memory.usage_in_bytes": "500\n",
            "memory/memory.stat": V1_STATISTICS,
        },
        1550,
    ),
    "a limit above the host's available memory": (
        "0::/\n",
        {"memory.max": "99999\n", "memory.current": "1\n", "memory.stat": V2_STATISTICS},
        5000,
    ),
    "no limit": ("0::/user.slice\n", {}, 5000),
}


@pytest.mark.parametrize("case", CASES)
def test_free_memory_is_within_the_cgroup_limit(tmp_path, monkeypatch, case):
    membership, files, expected = CASES[case]
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=5000))
    assert get_free_host_bytes(tmp_path) == expected
