"""Estimates the wall time of cells that have not run."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from statistics import fmean
from typing import Any

from augreg.models.hardware import get_cpu_count
from augreg.pipeline.planning.workload import Extraction, WorkloadModel
from augreg.schemas.base import compute_digest
from augreg.schemas.records.cell import Cell
from augreg.schemas.study.linear_probe import get_extractions

__all__ = ["Estimator", "WorkloadModel", "estimate_study_seconds", "list_extractions"]

# CPU time on one recent x86 core. Finished trainings in the workspace calibrate the estimates.
_STARTUP_SECONDS = 17.0  # imports and the report
_DATA_NODE_SECONDS = 8.0  # to build and trace Transform, beside which StatisticsGen runs
_SECONDS_PER_STORED_BYTE = 3e-8
_BACKBONE_SECONDS = 5.0  # to load and trace a frozen backbone
_EXTRACTOR_SECONDS = 1.0  # even if all features are cached
_EXTRACTION_GRAPH_SECONDS = 2.5
_SECONDS_PER_CELL = 0.3  # ML Metadata, TFMA and the cell's page
_SECONDS_PER_SAVED_WEIGHT = 6e-8  # to save, export and load it
_PRETRAINED_BUILD_SECONDS = 2.5  # for each fine-tuning
# A worker pays each of these once: for a configuration, for an augmentation, and for a network.
_TRACE_SECONDS, _PRETRAINED_TRACE_SECONDS, _PROBE_TRACE_SECONDS = 3.0, 4.5, 0.8
_AUGMENTATION_COMPILE_SECONDS = 3.0
_EXPORT_GRAPH_SECONDS = 6.5
# The capacity of a CPU worker's learner cache. Beyond it, every cell is traced again.
_MAX_CACHED_WEIGHTS = 20e6


class Estimator:
    """Estimates wall times for a study, calibrated by the workspace's finished trainings.

    Args:
        workload: The uncalibrated model of the study's data.
        timed_cells: Cells trained on this data, each with the properties of its model.
        gpu_count: The number of GPUs that will train. It is ignored without `timed_cells`.
    """

    def __init__(
        self,
        workload: WorkloadModel,
        timed_cells: Iterable[tuple[Cell, Mapping[str, Any]]],
        gpu_count: int,
    ) -> None:
        self.workload = workload
        # Measured and expected device-seconds by network. The key None sums all networks.
        self._totals: dict[str | None, list[float]] = {}
        end_to_end_cells = []
        for cell, properties in timed_cells:
            if cell.training.is_head_only:
                continue
            end_to_end_cells.append(cell)
            full_work = workload.estimate_training_work(cell)
            expected = full_work * properties["epochs"] / cell.training.recipe.epochs
            thread_count = properties["threads"] if properties["device"] == "CPU" else 1
            for key in (None, cell.network):
                totals = self._totals.setdefault(key, [0.0, 0.0])
                totals[0] += properties["train_seconds"] * thread_count
                totals[1] += expected
        self.is_calibrated = any(expected for _, expected in self._totals.values())
        self._parallelism = gpu_count if gpu_count and self.is_calibrated else get_cpu_count()
        # A training's measured time includes the tracing in its first step.
        for key, totals in self._totals.items():
            cells = [cell for cell in end_to_end_cells if key in (None, cell.network)]
            totals[1] += self._estimate_tracing_work(cells)

    def estimate_cell_seconds(self, cell: Cell, *, is_trained: bool = False) -> float:
        """Estimate the wall time that `cell` adds to a run that uses every core or GPU."""
        training = cell.training
        training_count = 0 if is_trained else 1 + getattr(training.search, "trials", 0)
        work = training_count * self.workload.estimate_training_work(cell)
        work += self.workload.estimate_evaluation_work(cell)
        overhead = _SECONDS_PER_CELL
        if not cell.is_scored_on_features:
            measured, expected = self._totals.get(cell.network) or self._totals.get(None) or [0, 0]
            work *= measured / expected if expected else 1
            overhead += cell.cost.weights * _SECONDS_PER_SAVED_WEIGHT
            overhead += training_count * _PRETRAINED_BUILD_SECONDS * bool(training.network.weights)
        return (work + overhead) / self._parallelism

    def estimate_feature_seconds(self, extractions: Iterable[Extraction]) -> float:
        """Estimate the wall time of `extractions`, each of which uses every core."""
        works = list(map(self.workload.estimate_extraction_work, extractions))
        seconds = sum(work / get_cpu_count() + _EXTRACTION_GRAPH_SECONDS for work in works if work)
        return seconds + len(works) * _EXTRACTOR_SECONDS + _BACKBONE_SECONDS * any(works)

    def estimate_fixed_seconds(
        self, cells: list[Cell], *, needs_ingestion: bool, needs_grouping: bool
    ) -> float:
        """Estimate the wall time of the work that `cells` share, except feature extraction."""
        if not cells:
            return 0.0
        seconds, worker_count = _STARTUP_SECONDS, min(self._parallelism, len(cells))
        if needs_ingestion:
            seconds += _DATA_NODE_SECONDS + self.workload.data_bytes * _SECONDS_PER_STORED_BYTE
        if needs_grouping:
            seconds += self.workload.estimate_grouping_work()
        networks = [
            (cell.network, cell.batch_norm, cell.image_size)
            for cell in cells
            if not cell.is_scored_on_features
        ]
        work = self._count_first_uses(networks) * _EXPORT_GRAPH_SECONDS
        work += self._estimate_tracing_work(cells) + self.workload.estimate_projection_work(cells)
        return seconds + work / worker_count

    def _estimate_tracing_work(self, cells: list[Cell]) -> float:
        """Estimate the core-seconds to trace the training steps and compile the augmentations."""
        traced_cells = [cell for cell in cells if not cell.training.head]
        if not traced_cells:
            return 0.0
        configurations = {cell.configuration: cell for cell in traced_cells}.values()
        end_to_end_cells = [cell for cell in configurations if not cell.training.is_head_only]
        weight_count = sum(cell.cost.weights for cell in end_to_end_cells)
        trace_count = max(len(configurations), min(self._parallelism, len(traced_cells)))
        if weight_count > _MAX_CACHED_WEIGHTS * min(self._parallelism, len(end_to_end_cells)):
            trace_count = len(traced_cells)
        augmentations = [
            cell.augmentation for cell in end_to_end_cells if cell.training.augmentation
        ]
        compile_work = self._count_first_uses(augmentations) * _AUGMENTATION_COMPILE_SECONDS
        return trace_count * fmean(map(_get_trace_seconds, configurations)) + compile_work

    def _count_first_uses(self, keys: Iterable[Hashable]) -> int:
        """Count the distinct pairs of worker and key, if equal keys go to different workers."""
        return sum(min(count, self._parallelism) for count in Counter(keys).values())


def _get_trace_seconds(cell: Cell) -> float:
    if cell.training.is_head_only:
        return _PROBE_TRACE_SECONDS
    return _PRETRAINED_TRACE_SECONDS if cell.training.network.weights else _TRACE_SECONDS


def estimate_study_seconds(cells: list[Cell], workload: WorkloadModel) -> float:
    """Estimate the wall time of running `cells` on the CPU in an empty workspace."""
    estimator = Estimator(workload, (), 0)
    needs_grouping = any(cell.training.network.weights for cell in cells)
    return (
        estimator.estimate_fixed_seconds(cells, needs_ingestion=True, needs_grouping=needs_grouping)
        + estimator.estimate_feature_seconds(list_extractions(cells))
        + sum(map(estimator.estimate_cell_seconds, cells))
    )


def list_extractions(cells: Iterable[Cell]) -> list[Extraction]:
    """List the distinct feature extractions of `cells`."""
    extractions = {
        compute_digest(extraction): Extraction(cell, extraction.views)
        for cell in cells
        for extraction in get_extractions(cell).values()
    }
    return list(extractions.values())
