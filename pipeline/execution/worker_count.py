"""Chooses the default number of workers, and how much memory each may accumulate."""

import math
import os

from augreg.models.hardware import get_cpu_count, get_memory_limit, list_visible_gpus
from augreg.schemas.feature_keys import EXTRACTION_BATCH_SIZE
from augreg.schemas.records.cell import Cell
from augreg.schemas.study.study_record import StudyRecord

# TensorFlow retains memory for every graph that it has traced, so workers are restarted.
_ALLOWED_GROWTH_BYTES = 768 * 2**20
MAX_CPU_WORKERS = 16
_IDLE_WORKER_BYTES = 1.3e9
_MAX_IN_MEMORY_IMAGE_BYTES = 1.6e9  # larger datasets are read from disk
# An allowance for the host memory of a GPU worker: its images, CUDA's libraries and XLA's compiler.
_GPU_WORKER_BYTES = 5e9
# The activations and gradients of a step, per multiply-accumulate. Wide networks need less.
_BYTES_PER_MAC = 1 / 30
_USABLE_MEMORY_FRACTION = 0.75


def get_default_worker_count(record: StudyRecord, cores: int | None = None) -> int:
    """Return one worker per GPU, or else one per core, as far as the memory limit allows.

    Parallel cells use the cores better than one multithreaded cell. The result depends neither on
    progress nor on free memory, so a resumed run keeps its thread count and thus its numbers.

    Args:
        record: The resolved study.
        cores: The number of cores to use. The default is all that this process may use.
    """
    usable_bytes = _USABLE_MEMORY_FRACTION * get_memory_limit()
    if gpus := list_visible_gpus():
        return max(1, min(len(gpus), int(usable_bytes / _GPU_WORKER_BYTES)))
    thread_count = int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0)) or 1
    slot_count = (cores or get_cpu_count()) // thread_count
    worker_bytes = max(
        _estimate_worker_bytes(cell_nodes.cell, record) for cell_nodes in record.cells
    )
    limits = slot_count, int(usable_bytes / worker_bytes), len(record.cells), MAX_CPU_WORKERS
    candidates = range(1, max(1, min(limits)) + 1)
    # Workers have equal thread counts, so five of them on eight cores would leave three idle.
    return max(candidates, key=lambda count: (max(1, slot_count // count) * count, count))


def get_allowed_growth(worker_count: int) -> int:
    """Return the bytes by which a worker may grow after its first cell, before it is replaced.

    A replaced GPU worker has to compile every configuration again, so it may use its full fraction
    of the memory limit first.
    """
    if not list_visible_gpus():
        return _ALLOWED_GROWTH_BYTES
    spare_bytes = _USABLE_MEMORY_FRACTION * get_memory_limit() / worker_count - _GPU_WORKER_BYTES
    return max(_ALLOWED_GROWTH_BYTES, int(spare_bytes))


def _estimate_worker_bytes(cell: Cell, record: StudyRecord) -> float:
    data, training = record.data, cell.training
    image_bytes = (data.train_examples + data.test_examples) * math.prod(data.preparation.shape)
    batch_size = EXTRACTION_BATCH_SIZE if training.is_head_only else training.recipe.batch_size
    pixel_count = batch_size * math.prod(training.get_input_size(*data.preparation.shape[:2]))
    macs = pixel_count * cell.cost.products_per_pixel
    return float(
        _IDLE_WORKER_BYTES
        + _ALLOWED_GROWTH_BYTES
        + min(2 * image_bytes, _MAX_IN_MEMORY_IMAGE_BYTES)
        + macs * _BYTES_PER_MAC
    )
