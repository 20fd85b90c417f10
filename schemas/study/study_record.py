"""The record that a workspace stores for each version of a study."""

from typing import Any

from augreg.schemas.base import FrozenModel
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.results import CellNodeIds, DataNodeIds
from augreg.schemas.records.similarity import SimilarityConfig, SkipReason
from augreg.schemas.records.training_config import Metric
from augreg.schemas.study.config import Study


class StudyRecord(FrozenModel):
    """A resolved study: its data, its code versions and the id of every node."""

    # `name@hash`. Any edit that changes a cell or the verdict makes a new version.
    version: str
    study: Study
    data: DatasetSummary
    manifest: str  # relative to the workspace
    metric: Metric
    code: dict[str, str]  # revisions by frozen id, and hashes of unreleased code by module
    nodes: DataNodeIds
    cells: tuple[CellNodeIds, ...]
    # The final models: each configuration on all the images. Only `push best` trains one.
    finals: tuple[CellNodeIds, ...] = ()
    extra_rounds: int = 0  # seeds that a time budget added to the study's own
    arguments: tuple[str, ...] = ()  # unused, but the records of earlier releases have it
    # By FeatureExtractor node id: a key that is equal for all data sets of one image shape.
    feature_cache_keys: dict[str, str] = {}
    similarity: SimilarityConfig | None = None  # None if the study has no similarity groups
    similarity_skip_reason: SkipReason | None = None  # set if it asked for them nevertheless

    def find_final_model(self, cell: Cell) -> CellNodeIds | None:
        """Return the final model that has the configuration of `cell`, if there is one."""
        axes = _get_final_model_axes(cell)
        matches = (final for final in self.finals if _get_final_model_axes(final.cell) == axes)
        return next(matches, None)

    @property
    def node_ids(self) -> list[str]:
        """The ids of all nodes. A node that several cells share appears once for each."""
        cells = *self.cells, *self.finals
        return self.nodes.in_order + [node_id for cell in cells for node_id in cell.all_ids]

    @property
    def tested_counts(self) -> tuple[int, ...]:
        """The number of images per class on which one seed of a configuration is tested."""
        data = self.data
        if not self.study.data.folds:
            return data.test_counts
        if data.has_own_test:
            return data.train_counts
        counts = zip(data.train_counts, data.test_counts, strict=True)
        return tuple(train_count + test_count for train_count, test_count in counts)


def _get_final_model_axes(cell: Cell) -> dict[str, Any]:
    """Return the axes of `cell` that distinguish final models."""
    train_percent = cell.train_percent if cell.subset.keep_unlabelled else None
    return cell.axes | {"seed": None, "fold": None, "train_percent": train_percent}
