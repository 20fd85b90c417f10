"""The throughput benchmarks, on a CPU and on a GPU: training, evaluation and augmentation."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from augreg.models.hardware import query_gpus
from augreg.models.progress import Progress
from augreg.pipeline.environment import build_worker_environments
from augreg.pipeline.execution import messages
from augreg.pipeline.execution.run import run
from augreg.schemas.study_file import load_study
from benchmarks import command
from benchmarks.work import BATCH_SIZE, GPU_WORKLOADS, Workload, write_arrays

CPU_WORKLOADS = {
    "allcnn": Workload("train"),
    "untuned": Workload("train", width=1.5, image_size=24),
    "wrn": Workload("train", "wrn", call_count=2),
    "evaluate": Workload("evaluate", call_count=2),
    "evaluate-wrn": Workload("evaluate", "wrn", call_count=1, batch=32),
    "heavier-32": Workload("augment", call_count=30),
    **{
        f"{name}-{image_size}": Workload(
            "augment", image_size=image_size, call_count=15, batch=32, augmentation=name
        )
        for name, image_sizes in {
            "heavier": [128],
            "crop": [128, 224],
            "trivialaugment": [128, 224],
        }.items()
        for image_size in image_sizes
    },
}


def measure_in_subprocess(
    workload: Workload,
    python: str,
    module: str,
    *names: str,
    environment: dict[str, str] | None = None,
) -> dict[str, float]:
    """Run `benchmarks.<module>` under `python`, and return images per second by name."""
    arguments = [python, "-m", f"benchmarks.{module}", workload.to_json(), *names]
    # Augmentation has one core in augreg's workers, as it has in each process of a data loader.
    pin_to_one_core = partial(os.sched_setaffinity, 0, [min(os.sched_getaffinity(0))])
    preexec_fn = pin_to_one_core if workload.task == "augment" else None
    process = subprocess.run(
        arguments, env=environment, preexec_fn=preexec_fn, capture_output=True, check=True
    )
    return dict(json.loads(process.stdout.splitlines()[-1]))


def measure_training_throughput(workload: Workload) -> float:
    """Return the pipeline's images per second, from the median time between progress events."""
    reports = []

    def record_progress(task: messages.Task, event: object) -> None:
        if isinstance(event, Progress) and event.state.startswith("epoch"):
            reports.append((time.perf_counter(), event.step))

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        data = write_arrays(
            workload, directory / "data.npz", BATCH_SIZE * (workload.call_count + 1), 10
        )
        command.write_study(
            directory,
            data={"source": str(data)},
            grid={"network": workload.network, "augmentation": "heavier"},
            training={"epochs": 1, "width": workload.width},
        )
        run(load_study(directory / "study.yaml"), directory / "workspace", listener=record_progress)
    seconds, steps = np.diff(reports, axis=0).T
    return BATCH_SIZE / float(np.median(seconds / steps))


def compare_on_cpu(name: str, workload: Workload, peer_python: str) -> None:
    """Print augreg's throughput relative to the fastest peer's."""
    if workload.task == "augment":
        peers = ["kornia", "torchvision"]
        if workload.augmentation != "trivialaugment":
            peers.append("albumentations")
        peer_rates = measure_in_subprocess(workload, peer_python, "augmentation_peers", *peers)
    else:
        onednn_environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}
        peer_rates = measure_in_subprocess(
            workload, sys.executable, "keras_peers", "Keras", environment=onednn_environment
        )
        peer_rates |= measure_in_subprocess(workload, peer_python, "torch_peers", "PyTorch")
    if workload.task == "train":
        augreg_rates = {"augreg": measure_training_throughput(workload)}
    else:
        environment = build_worker_environments(
            os.cpu_count() if workload.task == "augment" else 1
        )[0]
        augreg_rates = measure_in_subprocess(
            workload, sys.executable, "augreg_workloads", "augreg", environment=environment
        )
    summary = ", ".join(f"{peer} {rate:,.1f}" for peer, rate in (augreg_rates | peer_rates).items())
    print(
        f"{name}: {augreg_rates['augreg'] / max(peer_rates.values()):.2f}x ({summary} images/s)",
        flush=True,
    )


def compare_on_gpu(name: str, peer_python: str) -> None:
    """Print one line per precision, or the reason for skipping the row."""
    if not (gpus := query_gpus()):
        print(f"{name}: skipped, since NVIDIA's driver shows no GPU", flush=True)
        return
    mixed_precision = "mixed_bfloat16" if gpus[0].has_bfloat16 else "mixed_float16"
    for precision in ("tensorfloat32", mixed_precision):
        workload = replace(GPU_WORKLOADS[name], precision=precision)
        print(
            f"{name}, {precision}, {gpus[0].name}: {_measure_on_gpu(workload, peer_python)}",
            flush=True,
        )


def _measure_on_gpu(workload: Workload, peer_python: str) -> str:
    environment = build_worker_environments(1)[0]
    augreg_rates = measure_in_subprocess(
        workload, sys.executable, "augreg_workloads", "augreg", environment=environment
    )
    keras_names = ["Keras", "Keras fit"] if workload.task == "train" else ["Keras"]
    keras_rates = measure_in_subprocess(workload, sys.executable, "keras_peers", *keras_names)
    pytorch_rates = measure_in_subprocess(workload, peer_python, "torch_peers", "PyTorch")
    ratios = [
        augreg_rates["augreg"] / max(peer_rates.values())
        for peer_rates in (keras_rates, pytorch_rates)
    ]
    summary = ", ".join(
        f"{name} {rate:,.0f}" for name, rate in (augreg_rates | keras_rates | pytorch_rates).items()
    )
    return f"{ratios[0]:.2f}x Keras, {ratios[1]:.2f}x PyTorch ({summary} images/s)"
