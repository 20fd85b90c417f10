"""Detects GPUs, CUDA libraries, CPU cores and memory limits without importing TensorFlow."""

import contextlib
import ctypes
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import psutil

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR_ID, _DISPLAY_CONTROLLER_CLASS = "0x10de", "0x03"
_DRIVER_LIBRARY = "libcuda.so.1"
# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
_COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)
_MIN_BFLOAT16_CAPABILITY = (8, 0)


class Gpu(NamedTuple):
    name: str
    compute_capability: tuple[int, int]
    memory_bytes: int

    @property
    def has_bfloat16(self) -> bool:
        return self.compute_capability >= _MIN_BFLOAT16_CAPABILITY


def prepare_for_tensorflow() -> None:
    """Enable GPU memory growth, and preload the cuSOLVER library that pip installed.

    Call this before TensorFlow first lists its devices. TensorFlow may already be imported.
    """
    # Otherwise the first op allocates nearly all the memory of every GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # TensorFlow searches the directory of every NVIDIA wheel except cuSOLVER's, and skips all GPUs
    # if that library is missing. It does find a library that is already loaded.
    for library in _find_cusolver_libraries():
        with contextlib.suppress(OSError):  # `describe_gpu_failure` reports the error
            ctypes.CDLL(str(library))


def list_visible_gpus() -> list[str]:
    """Return the ids that CUDA_VISIBLE_DEVICES lists, or else the UUID of each GPU or MIG slice."""
    if not shutil.which("nvidia-smi"):
        return []
    if (selected_ids := _parse_cuda_visible_devices()) is not None:
        return selected_ids
    listing = _run_nvidia_smi()
    if listing.returncode:
        return []
    # A partitioned GPU's line is followed by an indented line for each of its slices.
    entries = re.split(r"\n(?=GPU )", listing.stdout)
    uuids = [re.findall(r"\(UUID: (.+?)\)", entry) for entry in entries]
    return [uuid for gpu_and_slices in uuids for uuid in gpu_and_slices[1:] or gpu_and_slices]


@functools.cache
def query_gpus() -> list[Gpu]:
    """Return the GPUs in CUDA's order, as the driver shows them to this process.

    It creates no CUDA context, so it takes no GPU memory. Without a working driver it is empty.
    """
    try:
        driver = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return []
    gpu_count, gpus = ctypes.c_int(), []
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(gpu_count)):
        return []
    for index in range(gpu_count.value):
        handle, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
        driver.cuDeviceGet(ctypes.byref(handle), index)
        driver.cuDeviceGetName(name, len(name), handle)
        driver.cuDeviceTotalMem_v2(ctypes.byref(memory), handle)
        for value, attribute in zip((major, minor), _COMPUTE_CAPABILITY_ATTRIBUTES, strict=True):
            driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, handle)
        gpus.append(Gpu(name.value.decode(), (major.value, minor.value), memory.value))
    return gpus


def is_gpu_expected() -> bool:
    """Return whether an NVIDIA GPU is present, even without a driver, and is not disabled."""
    if _parse_cuda_visible_devices() == []:
        return False
    return bool(list_visible_gpus()) or any(
        (device / "vendor").read_text().strip() == _NVIDIA_VENDOR_ID
        and (device / "class").read_text().startswith(_DISPLAY_CONTROLLER_CLASS)
        for device in _PCI_DEVICES.glob("*")
    )


def describe_gpu_failure() -> str:
    """Return the first detected reason why TensorFlow lists no GPU."""
    if not shutil.which("nvidia-smi"):
        return "NVIDIA's driver is not installed, or this container has no access to the GPU"
    if (listing := _run_nvidia_smi()).returncode:
        return f"nvidia-smi failed: {' '.join((listing.stdout + listing.stderr).split())}"
    if not _find_cusolver_libraries():
        return "the CUDA libraries are not installed (install augreg with its [gpu] extra)"
    for library in (_DRIVER_LIBRARY, *map(str, _find_cusolver_libraries())):
        try:
            ctypes.CDLL(library)
        except OSError as error:
            subject = "NVIDIA's driver" if library == _DRIVER_LIBRARY else "a CUDA library"
            return f"{subject} does not load ({error})"
    return (
        "the driver may be too old for CUDA 12, or CUDA_VISIBLE_DEVICES may match no GPU "
        "(TensorFlow's own message is in the log)"
    )


def _parse_cuda_visible_devices() -> list[str] | None:
    """Return the GPU ids in CUDA_VISIBLE_DEVICES, or None if it is unset."""
    text = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if text is None else [gpu for gpu in text.split(",") if gpu and gpu[0] != "-"]


def _run_nvidia_smi() -> subprocess.CompletedProcess[str]:
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)


def _find_cusolver_libraries() -> list[Path]:
    package = find_spec("nvidia")
    directories = map(Path, package.submodule_search_locations or ()) if package else ()
    return [
        file
        for directory in directories
        for file in directory.glob("cusolver/lib/libcusolver.so.*")
    ]


def get_cpu_count() -> int:
    """Return the number of cores that the affinity mask and the container's CPU quota allow."""
    import joblib  # deferred: it would slow down the commands that only read a workspace

    return int(joblib.cpu_count())


def get_memory_limit() -> int:
    """Return the bytes of memory that the machine has, or less if a control group limits them."""
    limits = [file.read_text().strip() for file in _iter_memory_limit_files() if file.exists()]
    return min([int(psutil.virtual_memory().total), *map(int, filter(str.isdigit, limits))])


def _iter_memory_limit_files() -> Iterator[Path]:
    """Yield the limit file of this process's cgroup and of each ancestor, for cgroup v1 and v2.

    A container sees its own cgroup as the root. Slurm and systemd set the limit further down.
    """
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        cgroup = Path(name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            if not controllers:
                yield _CGROUP_ROOT / ancestor / "memory.max"
            elif "memory" in controllers.split(","):
                yield _CGROUP_ROOT / "memory" / ancestor / "memory.limit_in_bytes"
