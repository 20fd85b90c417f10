"""Sets the environment variables of this process and of its workers.

Libraries read these variables when they load or connect, so call each function before that.
`augreg.models.hardware` is imported on demand, since every command imports this module.
"""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

_THREAD_COUNT_VARIABLE = "TF_NUM_INTRAOP_THREADS"
# Page faults on large temporaries cost a fifth of a CPU training step, so glibc keeps freed memory.
_ALLOCATOR_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**36),
    "MALLOC_ARENA_MAX": "1",
}
# Running one op at a time fixes the order of floating-point sums, so results are reproducible.
DETERMINISTIC_ENVIRONMENT = {"TF_NUM_INTEROP_THREADS": "1"}


def silence_metadata_logging() -> None:
    """Stop ML Metadata from logging every connection, unless the user set a log level."""
    _set_defaults({"GLOG_minloglevel": "3"})


def set_default_postgresql_timeout() -> None:
    """Limit each attempt to connect to PostgreSQL to 10 seconds, unless the user set a timeout."""
    _set_defaults({"PGCONNECT_TIMEOUT": "10"})


def set_deterministic_defaults() -> None:
    """Set each variable of `DETERMINISTIC_ENVIRONMENT` that the user has not set."""
    _set_defaults(DETERMINISTIC_ENVIRONMENT)


def set_default_thread_count(thread_count: int) -> None:
    """Set TensorFlow's threads per op, here and in later workers, unless the user set them."""
    _set_defaults({_THREAD_COUNT_VARIABLE: str(thread_count)})


def set_download_directory(directory: Path) -> None:
    """Cache downloaded datasets and pretrained weights under `directory`."""
    os.environ["XDG_CACHE_HOME"] = str(directory)
    os.environ["HF_HOME"] = str(directory / "huggingface")


def hide_gpus() -> None:
    """Hide all GPUs from this process and from later workers."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def build_worker_environments(worker_count: int) -> list[dict[str, str]]:
    """Build one environment per worker, with equal thread counts and GPUs assigned round-robin."""
    from augreg.models.hardware import get_cpu_count, list_visible_gpus

    gpus = list_visible_gpus()
    thread_count = os.environ.get(_THREAD_COUNT_VARIABLE, max(1, get_cpu_count() // worker_count))
    defaults = {
        _THREAD_COUNT_VARIABLE: str(thread_count),
        # NumPy would otherwise start a thread per core, and those spin on the other workers' cores.
        "OPENBLAS_NUM_THREADS": str(thread_count),
        **DETERMINISTIC_ENVIRONMENT,
        **_ALLOCATOR_ENVIRONMENT,
    }
    paths = [os.environ.get("PYTHONPATH"), str(Path(__file__).parent / "beam_startup")]
    overrides = {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    environment = defaults | os.environ | overrides
    return [
        environment | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
        for index in range(worker_count)
    ]


@contextlib.contextmanager
def redirect_native_stderr(log_path: Path) -> Iterator[None]:
    """Prepare this process to import TensorFlow, and redirect standard error to `log_path`.

    File descriptor 2 itself is redirected, since TensorFlow's C++ code bypasses `sys.stderr`.
    """
    from augreg.models.hardware import get_cpu_count, prepare_for_tensorflow

    set_default_thread_count(get_cpu_count())
    prepare_for_tensorflow()
    sys.stderr.flush()
    original_descriptor = os.dup(2)
    try:
        with _open_log(log_path) as file:
            os.dup2(file.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)


def _set_defaults(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def _open_log(path: Path) -> BinaryIO:
    try:
        path.parent.mkdir(exist_ok=True)
        return path.open("wb")
    except OSError:  # the workspace may be read-only
        return Path(os.devnull).open("wb")
