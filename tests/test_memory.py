"""The room under each kind of limit, from mocked files of the kernel."""

import resource
from types import SimpleNamespace

import psutil
import pytest

from mcmc_mpi import memory
from mcmc_mpi.bayesnet import TooLarge
from mcmc_mpi.bayesnet.memory import require

GB = 10**9
FREE = 64 * GB
NO_LIMIT_V1 = 9223372036854771712


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """Takes the lines of /proc/self/cgroup, the mounts, and each group's files."""
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=FREE))
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (resource.RLIM_INFINITY,) * 2)

    def write(membership, mounts, groups):
        (tmp_path / "cgroup").write_text("".join(f"{line}\n" for line in membership))
        lines = (
            f"40 36 0:36 {top} {tmp_path}/{place} rw shared:9 - {system} none {options}\n"
            for top, place, system, options in mounts
        )
        (tmp_path / "mountinfo").write_text("".join(lines))
        for folder, files in groups.items():
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (tmp_path / folder / f"memory.{name}").write_text(f"{content}\n")

    return write


def v2(limit, used, cache=0, high="max"):
    stat = f"file {used}\nactive_file {cache // 2}\ninactive_file {cache // 2}"
    return {"max": limit, "high": high, "current": used, "stat": stat}


def v1(limit, used, cache=0, above=NO_LIMIT_V1):
    stat = (
        f"total_cache {used}\ninactive_file 0\nhierarchical_memory_limit {min(limit, above)}\n"
        f"total_active_file {cache // 2}\ntotal_inactive_file {cache // 2}"
    )
    return {"limit_in_bytes": limit, "usage_in_bytes": used, "stat": stat}


def test_without_cgroups_it_is_the_free_memory(kernel):
    assert memory.available() == FREE


@pytest.mark.parametrize(
    ("step", "room"),
    [(v2("max", GB), 3), (v2(2 * GB, GB), 1), (v2("max", GB, high=3 * GB), 2), (v2(GB, 2 * GB), 0)],
)
def test_a_slurm_job_under_v2(kernel, step, room):
    groups = {"v2/job": v2(8 * GB, 7 * GB, cache=2 * GB), "v2/job/step": step, "v2/job/step/t": {}}
    kernel(["0::/job/step/t"], [("/", "v2", "cgroup2", "rw")], groups)
    assert memory.available() == room * GB


def test_a_slurm_job_under_v1_beside_an_empty_v2(kernel):
    kernel(
        ["5:cpuset:/other", "4:cpu,memory:/job/step", "0::/"],
        [
            ("/", "cpuset", "cgroup", "rw,cpuset"),
            ("/", r"my\040v1", "cgroup", "rw,cpu,memory"),
            ("/", "unified", "cgroup2", "rw"),
        ],
        {
            "my v1": v1(NO_LIMIT_V1, 20 * GB),
            "my v1/job": v1(8 * GB, 7 * GB, cache=2 * GB),
            "my v1/job/step": v1(NO_LIMIT_V1, GB, above=8 * GB),
            "my v1/other": v1(GB, GB),
        },
    )
    assert memory.available() == 3 * GB
    require(1.4 * GB)
    with pytest.raises(TooLarge, match=r"the limit is 1\.5 GB"):
        require(1.6 * GB)


@pytest.mark.parametrize(
    ("membership", "mount", "files"),
    [
        ("4:memory:/docker/a", ("/docker/a", "own", "cgroup", "rw,memory"), v1(3 * GB, GB)),
        ("4:memory:/", ("/", "own", "cgroup", "rw,memory"), v1(NO_LIMIT_V1, GB, above=3 * GB)),
        ("0::/", ("/", "own", "cgroup2", "rw"), v2(3 * GB, GB)),
    ],
)
def test_a_container_sees_its_own_group_at_the_top(kernel, membership, mount, files):
    kernel([membership], [mount], {"own": files})
    assert memory.available() == 2 * GB


@pytest.mark.parametrize(("group", "top"), [("/../other", "/"), ("/mine", "/theirs")])
def test_the_limit_of_another_group_does_not_count(kernel, group, top):
    kernel([f"0::{group}"], [(top, "v2", "cgroup2", "rw")], {"v2": v2(GB, 0)})
    assert memory.available() == FREE


@pytest.mark.parametrize(
    ("kind", "field"), [(resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")]
)
def test_a_ulimit_less_what_is_taken(kernel, monkeypatch, kind, field):
    limit = getattr(psutil.Process().memory_info(), field) + GB
    unlimited = resource.RLIM_INFINITY
    monkeypatch.setattr(
        resource, "getrlimit", lambda asked: (limit if asked == kind else unlimited, unlimited)
    )
    assert memory.available() == pytest.approx(GB, rel=0.02)
