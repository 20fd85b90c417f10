"""Measures the matrix multiplication throughput of one core, which varies 4x between CPUs."""

import functools
import os
import subprocess
import sys
import time

import numpy as np


@functools.cache
def measure_macs_per_core_second() -> float:
    """Measure one core's float32 multiply-accumulates per second.

    The benchmark runs in a subprocess, since BLAS reads its settings only when it is loaded.
    """
    extensions = np.show_config("dicts")["SIMD Extensions"].get("found", ())
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "VECLIB_MAXIMUM_THREADS": "1"}
    if {"X86_V4", "AVX512_SKX"} & set(extensions):
        # Unlike TensorFlow, OpenBLAS does not use AVX-512 on a virtual CPU that it cannot identify.
        environment["OPENBLAS_CORETYPE"] = "SkylakeX"
    return float(subprocess.check_output([sys.executable, "-P", __file__], env=environment))


def _run_benchmark() -> float:
    """Return the best MACs per second of ten products, in CPU time to exclude other load."""
    matrix, durations = np.ones((384, 384), np.float32), []
    for _ in range(10):
        start_time = time.process_time()
        matrix @ matrix
        durations.append(time.process_time() - start_time)
    return len(matrix) ** 3 / max(min(durations), 1e-4)


if __name__ == "__main__":
    print(_run_benchmark())
