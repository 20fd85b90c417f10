"""Decides whether a study has similarity groups, and which network embeds its images."""

from collections.abc import Sequence

from augreg.schemas.base import compute_digest
from augreg.schemas.feature_keys import PLAIN_FEATURES
from augreg.schemas.parts.pretrained import PUBLISHED_WEIGHTS, get_embedding_size
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.similarity import GroupingConfig, SimilarityConfig
from augreg.schemas.study.config import Grid, Study
from augreg.schemas.study.data_config import DataSettings
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study.linear_probe import get_training_extractions

MIN_IMAGE_SIZE = 48  # of the longer side, in pixels
_DEFAULT_NETWORK = "dinov2-small"
# The default network's input is the stored size, clipped to this range.
_MIN_INPUT_SIZE, _MAX_INPUT_SIZE = 112, 168


def is_grouping_requested(settings: DataSettings, cells: Sequence[Cell]) -> bool:
    """Return `data.similarity_groups`, or its default for a study that has `cells`."""
    if settings.similarity_groups is not None:
        return settings.similarity_groups
    return settings.group is None and any(cell.training.network.weights for cell in cells)


def has_small_images(data: DatasetSummary) -> bool:
    """Return whether the original or the stored images are below `MIN_IMAGE_SIZE`."""
    return min(max(data.original_size), max(data.preparation.shape[:2])) < MIN_IMAGE_SIZE


def select_embedding_cell(cells: Sequence[Cell], data: DatasetSummary) -> Cell:
    """Return the cell whose plain features are the embeddings, regardless of the order of `cells`.

    Returns:
        One of `cells` that has a frozen pretrained network, preferring DINOv2-small and then the
        largest input. Without any, a cell of frozen DINOv2-small that is not in the study.
    """

    def get_preference(cell: Cell) -> tuple[bool, int, str]:
        network = cell.training.network
        is_default = network.weights == PUBLISHED_WEIGHTS[_DEFAULT_NETWORK]
        return is_default, cell.training.image_size or 0, compute_digest(network)

    frozen_cells = [
        cell for cell in cells if cell.training.is_head_only and cell.training.network.weights
    ]
    if frozen_cells:
        return max(frozen_cells, key=get_preference)
    input_size = min(max(*data.preparation.shape[:2], _MIN_INPUT_SIZE), _MAX_INPUT_SIZE)
    grid = Grid(network=(_DEFAULT_NETWORK,), image_size=(input_size,))
    return expand_grid(Study(name=_DEFAULT_NETWORK, grid=(grid,)))[0]


def make_similarity_config(
    settings: DataSettings, cells: Sequence[Cell], data: DatasetSummary
) -> SimilarityConfig:
    """Return the settings of the similarity groups of a study that has `cells`."""
    training = select_embedding_cell(cells, data).training
    return SimilarityConfig(
        extraction=get_training_extractions(training)[PLAIN_FEATURES],
        grouping=GroupingConfig(
            column_count=get_embedding_size(training.network),
            test_percent=None if data.has_own_test or settings.folds else settings.test_percent,
            fold_count=settings.folds,
        ),
    )
