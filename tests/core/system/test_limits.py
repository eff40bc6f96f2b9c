import math

import psutil
import pytest
from process import WINDOWS

from nnkit._core.system.limits import available_bytes, cpu_quota

VERSION_1 = {
    "proc/self/cgroup": "4:memory:/job\n3:cpu,cpuacct:/job\n",
    "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "250000",
    "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "5000",
}
VERSION_2_ON_A_PARENT = {
    "proc/self/cgroup": "0::/pod/job\n",
    "sys/fs/cgroup/pod/cpu.max": "250000 100000",
    "sys/fs/cgroup/pod/memory.max": "5000",
    "sys/fs/cgroup/pod/job/cpu.max": "max 100000",
    "sys/fs/cgroup/pod/job/memory.max": "max",
}
VERSION_1_IN_USE = VERSION_1 | {
    "sys/fs/cgroup/memory/job/memory.usage_in_bytes": "4900",
    "sys/fs/cgroup/memory/job/memory.stat": "inactive_file 7\ntotal_inactive_file 300\nrss 4600\n",
}
VERSION_2_IN_USE = VERSION_2_ON_A_PARENT | {
    "sys/fs/cgroup/pod/memory.current": "4900",
    "sys/fs/cgroup/pod/memory.stat": "file 900\nshmem 400\nactive_file 200\ninactive_file 300\n",
}


@pytest.mark.skipif(WINDOWS, reason="it has no cgroups")
@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [
        (VERSION_1, 3, 5000),
        (VERSION_2_ON_A_PARENT, 3, 5000),
        (VERSION_1_IN_USE, 3, 400),
        (VERSION_2_IN_USE, 3, 600),
        ({}, math.inf, 8192),
    ],
)
def test_cgroup_limits(tmp_path, files, cores, memory):
    for name, text in {"proc/meminfo": "MemTotal: 99 kB\nMemAvailable: 8 kB\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(f"{tmp_path}/") == cores
    assert available_bytes(f"{tmp_path}/") == memory


def test_some_memory_is_available_and_no_more_than_there_is():
    assert 1e8 < available_bytes() <= psutil.virtual_memory().total
