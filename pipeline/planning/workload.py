"""Estimates the work and the storage of cells from the size of their data set."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from augreg.pipeline.planning import head_cost
from augreg.pipeline.planning.cpu_benchmark import measure_macs_per_core_second
from augreg.schemas.records.cell import Cell

# Relative to a dense matrix product. Winograd convolution saves more than the other layers cost.
_TRAINING_THROUGHPUT = 1.1
_EXTRACTION_THROUGHPUT = 0.8
# A narrower network is bound by memory: its time is proportional to its width, not to its MACs.
_COMPUTE_BOUND_MACS_PER_PIXEL = 36e3
_FEATURE_COUNT = 1024  # approximate, for the last layer of a backbone
# CPU time on one recent x86 core. Finished trainings in the workspace calibrate the estimates.
_SECONDS_PER_AUGMENTED_PIXEL = 1e-7
_SECONDS_PER_STEP = 0.004
_SECONDS_PER_PROBE_STEP = 0.001
_SECONDS_PER_UPDATED_WEIGHT = 1e-8


class Extraction(NamedTuple):
    """A FeatureExtractor that has to run."""

    cell: Cell  # any cell with its network and input size
    view_count: int
    cached_count: int = 0  # the images whose features are in the cache


@dataclass(frozen=True)
class WorkloadModel:
    """Estimates a cell's work in core-seconds, and its storage in bytes, from the dataset's size.

    Attributes:
        train_count: The number of training images.
        test_count: The number of test images.
        shape: The height, width and channels of a stored image.
    """

    train_count: int
    test_count: int
    shape: tuple[int, int, int]

    @property
    def image_count(self) -> int:
        """The number of images in all splits."""
        return self.train_count + self.test_count

    @property
    def data_bytes(self) -> int:
        """The size of the ingested and the transformed examples together."""
        return 2 * self.image_count * (math.prod(self.shape) + 250)

    def estimate_training_work(self, cell: Cell) -> float:
        """Estimate the core-seconds of one training. A step costs three forward passes."""
        recipe, image_count = cell.training.recipe, self._count_training_images(cell)
        if cell.training.head:
            macs_per_second = measure_macs_per_core_second()
            return head_cost.estimate_head_work(cell.training, image_count, macs_per_second)
        step_count = recipe.epochs * math.ceil(image_count / recipe.batch_size)
        if cell.training.is_head_only:
            return step_count * _SECONDS_PER_PROBE_STEP
        compute_seconds = 3 * recipe.epochs * image_count * self._estimate_forward_seconds(cell)
        step_seconds = _SECONDS_PER_STEP + cell.cost.weights * _SECONDS_PER_UPDATED_WEIGHT
        return compute_seconds + step_count * step_seconds

    def estimate_projection_work(self, cells: Iterable[Cell]) -> float:
        """Estimate the core-seconds of the projections that heads on one subset share."""
        cells_by_subset = defaultdict(list)
        for cell in (cell for cell in cells if cell.training.head):
            cells_by_subset[cell.subset, cell.network, cell.image_size].append(cell)
        work = 0.0
        for subset_cells in cells_by_subset.values():
            view_counts = {
                cell.augmentation: cell.training.views
                for cell in subset_cells
                if cell.training.augmentation
            }
            macs = head_cost.estimate_projection_macs(
                self._count_training_images(subset_cells[0]), 1 + sum(view_counts.values())
            )
            work += macs / measure_macs_per_core_second()
        return work

    def estimate_grouping_work(self) -> float:
        """Estimate the core-seconds of the similarity groups, which compare all pairs of images."""
        return self.image_count**2 * _FEATURE_COUNT / measure_macs_per_core_second()

    def estimate_extraction_work(self, extraction: Extraction) -> float:
        """Estimate the core-seconds to extract the features that are not cached."""
        forward_seconds = self._estimate_forward_seconds(extraction.cell)
        view_seconds = forward_seconds * _TRAINING_THROUGHPUT / _EXTRACTION_THROUGHPUT
        view_seconds += math.prod(self.shape[:2]) * _SECONDS_PER_AUGMENTED_PIXEL
        missing_count = max(0, self.image_count - extraction.cached_count)
        return missing_count * extraction.view_count * view_seconds

    def estimate_feature_bytes(self, extraction: Extraction) -> int:
        """Estimate the size of the artifact of `extraction`, which includes the cached images."""
        feature_count = head_cost.FEATURE_COUNT if extraction.cell.training.head else _FEATURE_COUNT
        return self.image_count * extraction.view_count * feature_count * 4

    def estimate_evaluation_work(self, cell: Cell) -> float:
        """Estimate the core-seconds to predict the test images, with and without TTA."""
        if cell.is_scored_on_features:
            return 0.0
        pass_count = self._count_test_images(cell) * (1 + cell.evaluation.tta_views)
        return pass_count * self._estimate_forward_seconds(cell)

    def estimate_cell_bytes(self, cell: Cell, *, is_trained: bool) -> int:
        """Estimate the size of the artifacts that `cell` has yet to write."""
        weight_count = 0 if cell.is_scored_on_features else cell.cost.weights
        # The float32 weights are stored twice: by the Trainer, and in the SavedModel.
        head_bytes = head_cost.estimate_head_bytes(cell.training, self._count_training_images(cell))
        model_bytes = 0 if is_trained else 8 * weight_count + head_bytes + 1e6
        return round(model_bytes + 100 * self._count_test_images(cell))

    def _count_pooled_images(self, cell: Cell) -> int:
        return self.train_count + (self.test_count if cell.subset.pools_test_split else 0)

    def _count_training_images(self, cell: Cell) -> float:
        held_out_count = self._count_test_images(cell) if cell.subset.fold else 0
        return (self._count_pooled_images(cell) - held_out_count) * cell.train_percent / 100

    def _count_test_images(self, cell: Cell) -> float:
        fold = cell.subset.fold
        return self._count_pooled_images(cell) / fold.count if fold else self.test_count

    def _estimate_forward_seconds(self, cell: Cell) -> float:
        pixel_count = math.prod(cell.training.get_input_size(*self.shape[:2]))
        macs_per_pixel = cell.cost.products_per_pixel
        memory_bound = math.sqrt(macs_per_pixel * _COMPUTE_BOUND_MACS_PER_PIXEL)
        macs = pixel_count * max(macs_per_pixel, memory_bound)
        return macs / (_TRAINING_THROUGHPUT * measure_macs_per_core_second())
