"""Times augreg and each peer on the same workload, one at a time, and prints the ratios."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from augreg.pipeline.environment import hide_gpus
from benchmarks import photo_study, rates, release, whole_runs
from benchmarks.finetuning import compare_finetuning
from benchmarks.work import GPU_WORKLOADS


def run_in_temporary_directory(benchmark: Callable[..., None], *arguments: object) -> None:
    with tempfile.TemporaryDirectory() as directory:
        benchmark(Path(directory), *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="as named in docs/benchmarks.md; by default all")
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--cifar", type=Path, help="CIFAR-10's binary directory")
    parser.add_argument("--photos", type=Path, help="class directories, such as TrashNet's")
    parser.add_argument("--new-photos", type=Path, help="the same classes, of other objects")
    arguments = parser.parse_args()
    peer_python = arguments.peer_python
    rows = {
        name: partial(rates.compare_on_cpu, name, workload, peer_python)
        for name, workload in rates.CPU_WORKLOADS.items()
    }
    rows["cell"] = partial(run_in_temporary_directory, release.compare_cell)
    rows["photos"] = partial(run_in_temporary_directory, release.compare_photos)
    rows["demo"] = partial(run_in_temporary_directory, whole_runs.time_demo)
    if cifar := arguments.cifar:
        rows["overhead"] = partial(
            run_in_temporary_directory, whole_runs.compare_overhead, cifar.resolve()
        )
        rows["memory"] = partial(
            run_in_temporary_directory, whole_runs.measure_memory, cifar.resolve()
        )
    if arguments.photos:
        photos = arguments.photos.resolve()
        rows["first-answer"] = partial(
            run_in_temporary_directory, photo_study.compare_first_answer, photos
        )
        rows["study"] = partial(
            run_in_temporary_directory, photo_study.measure_study, photos, peer_python
        )
        rows["plan"] = partial(run_in_temporary_directory, whole_runs.check_estimates, photos)
        if new_photos := arguments.new_photos:
            rows["held-out"] = partial(
                run_in_temporary_directory,
                photo_study.compare_held_out,
                *(photos, new_photos.resolve(), peer_python),
            )
        rows["finetune"] = partial(compare_finetuning, arguments.photos, peer_python)
        command = [sys.executable, "-m", "benchmarks.backbones", peer_python]
        rows["backbones"] = partial(subprocess.run, command, check=True)
    gpu_rows = {name: partial(rates.compare_on_gpu, name, peer_python) for name in GPU_WORKLOADS}
    if unknown := set(arguments.rows) - rows.keys() - gpu_rows.keys():
        parser.error(f"{', '.join(sorted(unknown))}: unknown, or needs a data directory")
    requested = arguments.rows or [*gpu_rows, *rows]
    for name in filter(gpu_rows.get, requested):
        gpu_rows[name]()
    hide_gpus()  # the other rows compare CPU code
    for name in filter(rows.get, requested):
        rows[name]()


if __name__ == "__main__":
    main()
