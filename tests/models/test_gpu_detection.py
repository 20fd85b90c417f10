"""GPU detection, with stubs of NVIDIA's libraries and tools. No test here needs a GPU."""

import os
import shutil
import subprocess
import sys

import pytest

from augreg.models import hardware
from augreg.models.device import get_training_device
from augreg.schemas.errors import InputError

LIBRARIES = [
    *("cudart.so.12", "cublas.so.12", "cublasLt.so.12", "cufft.so.11"),
    *("cusparse.so.12", "cudnn.so.9"),
]
# The check that TensorFlow makes before it accepts any GPU. It returns a status, in which 1 is OK.
GPU_LIBRARY_CHECK_SCRIPT = """
import ctypes
from pathlib import Path

import tensorflow as tf


def check_gpu_libraries():
    library = ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_framework.so.2")))
    status = ctypes.c_uint64()
    library["_ZN3tsl8internal9DsoLoader26MaybeTryDlopenGPULibrariesEv"](ctypes.byref(status))
    return status.value == 1
"""


def build_library(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["g++", "-shared", "-xc", os.devnull, f"-Wl,-soname,{path.name}", "-o", path]
    subprocess.run(command, check=True)


@pytest.mark.slow
@pytest.mark.skipif(
    not shutil.which("g++") or os.uname()[::4] != ("Linux", "x86_64"),
    reason="needs g++ on x86 Linux",
)
def test_import_device_module_lets_tensorflow_find_cusolver(tmp_path):
    """TensorFlow finds the other libraries by itself, so their stubs are on its search path."""
    for name in LIBRARIES:
        build_library(tmp_path / f"other_libraries/lib{name}")
    build_library(tmp_path / "nvidia/cusolver/lib/libcusolver.so.11")
    (tmp_path / "nvidia/__init__.py").touch()
    script = (
        GPU_LIBRARY_CHECK_SCRIPT + "import sys; exec(sys.argv[1]); print(check_gpu_libraries())"
    )
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path),
        "LD_LIBRARY_PATH": str(tmp_path / "other_libraries"),
    }

    def run_check(code):
        command = [sys.executable, "-c", script, code]
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    assert (run_check(""), run_check("import augreg.models.device")) == ("False\n", "True\n")


@pytest.fixture
def install_nvidia_smi(tmp_path, monkeypatch):
    """Put an NVIDIA GPU on a fake PCI bus, and return a function that installs an nvidia-smi."""
    device = tmp_path / "devices/0000:01:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    monkeypatch.setattr(hardware, "_PCI_DEVICES", device.parent)
    monkeypatch.setattr(hardware, "_find_cusolver_libraries", list)
    get_training_device()  # initializes TensorFlow while CUDA_VISIBLE_DEVICES is still empty
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("PATH", str(tmp_path))

    def write_script(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return write_script


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo 'GPU 0: NVIDIA L4 (UUID: GPU-1)'", r"its \[gpu\] extra"),
        ("echo Driver/library version mismatch; exit 18", "version mismatch"),
        (None, "driver"),
    ],
)
def test_get_training_device_unusable_gpu_raises_unless_cpu_is_selected(
    install_nvidia_smi, monkeypatch, script, reason
):
    if script:
        install_nvidia_smi(script)
    with pytest.raises(InputError, match=reason):
        get_training_device()
    for choice in ("", "-1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", choice)
        assert get_training_device().name == "CPU"


def test_list_visible_gpus_partitioned_gpu_gives_its_slices(install_nvidia_smi):
    install_nvidia_smi(
        "echo 'GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-a)'\n"
        "echo '  MIG 3g.20gb     Device  0: (UUID: MIG-a0)'\n"
        "echo '  MIG 3g.20gb     Device  1: (UUID: MIG-a1)'\n"
        "echo 'GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-b)'"
    )
    assert hardware.list_visible_gpus() == ["MIG-a0", "MIG-a1", "GPU-b"]
