"""The workloads that augreg and its peers run. It imports only NumPy, which .venv-bench has too."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

BATCH_SIZE = 128
FINETUNING_BATCH_SIZE = 32
TTA_VIEW_COUNT = 10
CLASS_COUNT = 10


@dataclass(frozen=True)
class Workload:
    """The task, network and input of one throughput measurement."""

    task: str  # train, evaluate or augment
    network: str = "allcnn"
    width: float = 1.0
    image_size: int = 32
    call_count: int = 5  # the number of timed calls
    batch: int = BATCH_SIZE
    augmentation: str = "heavier"
    precision: str = "float32"
    steps: int = 1  # the batches in one timed call, which ends when the device has finished them

    @property
    def dtype_policy(self) -> str:
        return "float32" if self.precision == "tensorfloat32" else self.precision

    def make_images(self, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` random images and their labels, by default one batch."""
        rng, count = np.random.default_rng(0), count or self.batch
        pixels = rng.integers(0, 256, (count, self.image_size, self.image_size, 3), np.uint8)
        return pixels, np.arange(count) % CLASS_COUNT

    def list_allcnn_layers(self) -> list[tuple[int, int, int]]:
        """Return (filters, kernel size, stride) for each layer."""
        layers = [(filters, 3, stride) for filters in (96, 192) for stride in (1, 1, 2)]
        layers += [(192, 3, 1), (192, 1, 1)]
        scaled_layers = [(round(filters * self.width), *rest) for filters, *rest in layers]
        return [*scaled_layers, (CLASS_COUNT, 1, 1)]

    def list_wrn_blocks(self) -> list[tuple[int, int]]:
        """Return (filters, stride) for each block."""
        groups = ((160, 1), (320, 2), (640, 2))
        return [
            (round(filters * self.width), stride if block_index == 0 else 1)
            for filters, stride in groups
            for block_index in range(4)
        ]

    def to_json(self) -> str:
        return json.dumps(asdict(self))


GPU_WORKLOADS = {
    "gpu-allcnn": Workload("train", steps=32),
    "gpu-wrn": Workload("train", "wrn", steps=32),
    "gpu-resnet50": Workload(
        "train", "resnet50", image_size=224, batch=32, augmentation="light", steps=32
    ),
    "gpu-evaluate": Workload("evaluate", batch=1024, steps=2),
    "gpu-evaluate-wrn": Workload("evaluate", "wrn", batch=1024),
}


def measure_throughput(
    run_step: Callable[[], object], call_count: int, images_per_call: int = BATCH_SIZE
) -> float:
    """Return images per second, from the median time of `run_step` after one warm-up call."""
    run_step()
    durations = []
    for _ in range(call_count):
        start_time = time.perf_counter()
        run_step()
        durations.append(time.perf_counter() - start_time)
    return images_per_call / float(np.median(durations))


def run_benchmarks(implementations: dict[str, Callable[[Workload], Callable[[], object]]]) -> None:
    """Print the throughput of implementations as JSON.

    The first command-line argument is the workload, and the others are keys of `implementations`.
    """
    workload = Workload(**json.loads(sys.argv[1]))
    rates = {
        name: measure_throughput(
            implementations[name](workload), workload.call_count, workload.batch * workload.steps
        )
        for name in sys.argv[2:]
    }
    print(json.dumps(rates))


def write_arrays(workload: Workload, path: Path, train_count: int, test_count: int) -> Path:
    """Write a dataset of random images to `path` as .npz, and return `path`."""
    pixels, labels = workload.make_images(train_count + test_count)
    np.savez(
        path,
        x_train=pixels[:train_count],
        y_train=labels[:train_count],
        x_test=pixels[train_count:],
        y_test=labels[train_count:],
    )
    return path
