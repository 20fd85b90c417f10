"""The values that the report's templates show for one study."""

import functools
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from augreg.pipeline.analysis.comparisons import ComparisonResult
from augreg.pipeline.analysis.data_efficiency import estimate_equivalent_data
from augreg.pipeline.analysis.error_analysis import (
    Mistake,
    TestedImages,
    find_suspected_label_errors,
)
from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.analysis.publications import (
    PushState,
    list_publications,
    select_current_publications,
)
from augreg.pipeline.analysis.selective_prediction import compute_selective_prediction
from augreg.pipeline.analysis.similarity import list_similarity_groups
from augreg.pipeline.formatting.verdict import compute_verdict
from augreg.pipeline.report.chart_geometry import Scale
from augreg.pipeline.report.charts import ChartBuilder
from augreg.pipeline.report.data_statistics import read_split_statistics
from augreg.pipeline.report.thumbnails import Thumbnails, load_samples_url
from augreg.pipeline.statistics.calibration import Calibration, compute_calibration
from augreg.pipeline.statistics.jackknife import Integers
from augreg.pipeline.storage.predictions import TopPredictions, load_out_of_fold_array
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.history import HISTORY_FILE, SAMPLES_FILE, History
from augreg.schemas.records.results import Result
from augreg.schemas.study.config import NONE

# Limits for the index page.
_MAX_IMAGE_COUNT = 16
_MAX_PAIR_COUNT = 8
_MAX_GROUP_COUNT = 8
_MAX_GROUP_IMAGE_COUNT = 4


class Excerpt(NamedTuple):
    """The first items of a list of mistakes, and the image indices of the whole list."""

    mistakes: list[Mistake]
    indices: Integers


class StudyViewModel:
    """Loads and computes everything that the pages of a study show.

    Args:
        results: The study.
        directory: The directory of the study's pages.
        thumbnails: Whether to show the user's images.

    Attributes:
        thumbnails: Empty until the pages are written, since those decide which images are needed.
    """

    def __init__(self, results: StudyResults, directory: Path, *, thumbnails: bool) -> None:
        self.results, self.record, self.directory = results, results.record, directory
        self.analysis = analysis = StudyAnalysis(results)
        self.verdict = compute_verdict(analysis)
        self.status_counts = Counter(row.status for row in results.rows)
        self._run_directories = {
            planned.cell.id: results.finished[planned.trainer]["model_run"].path
            for planned in self.record.cells
            if planned.trainer in results.finished
        }
        self.histories = {
            cell: History.model_validate_json((run_directory / HISTORY_FILE).read_bytes())
            for cell, run_directory in self._run_directories.items()
        }
        self.sections = ChartBuilder(analysis, self.histories).build_sections()
        self.equivalent_data = dict(estimate_equivalent_data(analysis))
        self.ensemble_scores = {
            configuration: analysis.compute_ensemble_score(configuration)
            for configuration in analysis.rows
        }
        self.calibrations = {
            configuration: self._compute_calibration(configuration)
            for configuration in analysis.rows
        }
        self.splits = read_split_statistics(results)

        # Until a seed has all its folds, the finished cells have tested only some of the images.
        done_rows = [row for row in results.rows if row.status == "done"]
        self._image_rows = rows = analysis.reference_rows or done_rows
        self.images = TestedImages.from_cells(results, rows) if rows else None
        self.label_errors = find_suspected_label_errors(analysis)
        self.label_errors_excerpt = self.label_errors and self._build_excerpt(*self.label_errors)
        self.mistakes_excerpt = None
        if self.verdict.recommended and self.images:
            predictions = analysis.load_mean_predictions(self.verdict.recommended.configuration)
            error_indices = self.images.find_errors(predictions)
            self.mistakes_excerpt = self._build_excerpt(predictions, error_indices)
        self.groups = [group.names for group in list_similarity_groups(results)]
        self.groups_excerpt = _select_group_excerpt(self.groups)
        # The pairs were found before the grouping, which may have joined them.
        pairs = () if results.similarity_summary else self.record.data.closest_pairs
        self.closest_pairs = [(pair.test, pair.train) for pair in pairs[:_MAX_PAIR_COUNT]]
        self.similar_names = list(chain(*self.closest_pairs, *self.groups))
        self.selective_prediction = self.verdict.recommended and compute_selective_prediction(
            analysis, self.verdict.recommended.configuration
        )
        self.publications = list_publications(results)
        self.current_publications = select_current_publications(self.publications)
        self.shows_images, self.thumbnails = thumbnails, Thumbnails()
        self.sample_urls = self._load_sample_urls() if thumbnails else {}

    @property
    def failures(self) -> dict[tuple[str, str], list[str]]:
        """The ids of the cells that have a reason, by (status, reason)."""
        cell_ids = defaultdict(list)
        for row in self.results.rows:
            if row.reason:
                cell_ids[str(row.status), row.reason].append(row.cell)
        return cell_ids

    @property
    def comparisons(self) -> list[ComparisonResult]:
        """All comparisons that have a page."""
        return [*self.verdict.primary, *self.verdict.head_comparisons, *self.verdict.exploratory]

    @property
    def index_names(self) -> list[str]:
        """The names of the images that the index shows."""
        excerpts = filter(None, (self.mistakes_excerpt, self.label_errors_excerpt))
        mistakes = (mistake for excerpt in excerpts for mistake in excerpt.mistakes)
        return [
            *(mistake.file for mistake in mistakes),
            *chain(*self.closest_pairs, *self.groups_excerpt),
        ]

    @property
    def served_cells(self) -> list[Cell]:
        """The cells and final models that a directory serves."""
        served = (item for item in self.publications if item.state is PushState.SERVED)
        return [item.planned.cell for item in served if item.planned]

    @functools.cached_property
    def dataset_indices(self) -> Integers:
        """With folds, the index in the dataset of each of `images`, in ascending order."""
        return load_out_of_fold_array(self._image_rows, "index")

    def list_axes(self, rows: list[Result]) -> list[dict[str, Any]]:
        """List the axis values of the cell of each of `rows`."""
        return [self.analysis.cells[row.cell].cell.axes for row in rows]

    def compute_scale(self, comparisons: list[ComparisonResult]) -> Scale:
        """Return a scale in points that contains the margin and the intervals of `comparisons`."""
        bounds = [bound for item in comparisons if item.estimate for bound in item.interval]
        margin = self.analysis.margin
        return Scale.from_values(100 * value for value in (-margin, margin, *bounds))

    def _compute_calibration(self, configuration: Configuration) -> Calibration | None:
        """Return the calibration over the predictions of all finished seeds, if there are any."""
        seeds = self.analysis.get_rows_by_seed(configuration)
        if not (models := [self.analysis.load_predictions(configuration, seed) for seed in seeds]):
            return None
        return compute_calibration(
            np.concatenate([model.confidence for model in models]),
            np.concatenate([model.predicted == self.analysis.scorer.labels for model in models]),
        )

    def _build_excerpt(self, predictions: TopPredictions, indices: Integers) -> Excerpt:
        assert self.images
        mistakes = self.images.build_mistakes(predictions, indices[:_MAX_IMAGE_COUNT])
        return Excerpt(mistakes, indices)

    def _load_sample_urls(self) -> dict[str, str]:
        """Return a grid of training samples for each augmentation, by caption.

        The grids of format 1 have no originals, so there the grid of `none` is included.
        """
        paths: dict[str, Path] = {}
        for cell, run_directory in self._run_directories.items():
            planned = self.analysis.cells[cell]
            name, has_originals = planned.cell.augmentation, planned.exporter != planned.trainer
            if name != NONE or not has_originals:
                caption = f"{name}: originals above, augmented below" if has_originals else name
                paths.setdefault(caption, run_directory / SAMPLES_FILE)
        return {caption: load_samples_url(path) for caption, path in paths.items()}


def _select_group_excerpt(groups: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Return a few images of a few `groups`, evenly spaced from the largest to the smallest."""
    indices = np.linspace(0, len(groups) - 1, min(len(groups), _MAX_GROUP_COUNT)).astype(int)
    return [groups[index][:_MAX_GROUP_IMAGE_COUNT] for index in indices]
