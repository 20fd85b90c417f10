"""The CPU and memory limits of the process, from control group files written here."""

import os
from pathlib import Path

import joblib.externals.loky.backend.context as loky
import psutil
import pytest

from augreg.models import hardware

GIB = 2**30


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": GIB}),  # a container
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": GIB, "slurm/memory.max": "max"}),
        ("3:cpu:/\n4:memory:/slurm/job_7", {"memory/slurm/job_7/memory.limit_in_bytes": GIB}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": GIB}),
    ],
)
def test_get_memory_limit_cgroup_limit_is_found(tmp_path, monkeypatch, membership, limits):
    for name, content in ({"cgroup": membership} | limits).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(hardware, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)
    assert hardware.get_memory_limit() == GIB


def test_get_memory_limit_without_cgroups_is_the_physical_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "_CGROUP_MEMBERSHIP", tmp_path / "missing")
    assert hardware.get_memory_limit() == psutil.virtual_memory().total


def test_get_cpu_count_cpu_quota_limits_a_large_host(tmp_path, monkeypatch):
    quota_file, exists = "/sys/fs/cgroup/cpu.max", os.path.exists
    (tmp_path / "cpu.max").write_text("200000 100000\n")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota_file or exists(path))
    monkeypatch.setattr(loky, "open", lambda path: (tmp_path / Path(path).name).open(), False)
    assert hardware.get_cpu_count() == 2
