"""Writes a study's pages: one for each configuration, comparison and cell, and the lineage.

A page holds only its models' predictions. Its script draws the matrices and galleries from those
and from `images.js`, which all the pages share.
"""

import base64
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment
from numpy.typing import NDArray

from augreg.pipeline.analysis.comparisons import ComparisonResult
from augreg.pipeline.analysis.error_analysis import load_mean_predictions
from augreg.pipeline.analysis.grouping import Configuration
from augreg.pipeline.report import urls
from augreg.pipeline.report.chart_geometry import Line, assign_colors
from augreg.pipeline.report.charts import build_curve_section, compute_mean_curve
from augreg.pipeline.report.image_catalog import write_image_catalog
from augreg.pipeline.report.lineage_page import build_lineage_graph, iter_image_lists
from augreg.pipeline.report.thumbnails import Thumbnails
from augreg.pipeline.report.view_model import StudyViewModel
from augreg.pipeline.statistics.calibration import compute_calibration
from augreg.pipeline.statistics.jackknife import Integers
from augreg.pipeline.storage.predictions import TopPredictions, load_out_of_fold_array
from augreg.schemas import feature_keys
from augreg.schemas.records.results import VIEWS_FILE, Result
from augreg.schemas.study.paper_results import get_paper_result

_EVAL_MODES = (feature_keys.PLAIN, feature_keys.TTA)

_EncodedByMode = dict[str, dict[str, Any]]


def write_pages(environment: Environment, study: StudyViewModel) -> Thumbnails:
    """Render the pages of `study` into `study.directory`, and return the thumbnails they show."""
    writer = _PageWriter(environment, study)
    for configuration, rows in study.analysis.rows.items():
        writer.write_configuration(configuration)
        for row in rows:
            writer.write_cell(configuration, row)
    for comparison in study.comparisons:
        writer.write_comparison(comparison)
    if study.label_errors and len(study.label_errors[1]):
        consensus, indices = study.label_errors
        predictions = {study.results.view: _encode_predictions(consensus)}
        writer.write("labels.html", predictions=predictions, indices=indices.tolist())
    if study.similar_names:
        writer.write("similar.html")
    writer.write("lineage.html", graph=build_lineage_graph(study.results, study.publications))
    for filename, title, lists in iter_image_lists(study.results):
        writer.write("files.html", filename, title=title, lists=lists)
    return write_image_catalog(study, writer.error_counts)


class _PageWriter:
    """Writes single pages.

    Attributes:
        error_counts: For each tested image, the number of predictions so far that are wrong.
    """

    def __init__(self, environment: Environment, study: StudyViewModel) -> None:
        self._environment, self._study, self._analysis = environment, study, study.analysis
        self._labels = study.images.labels if study.images else np.zeros(0, np.int64)
        self._colors = assign_colors(item.augmentation for item in study.analysis.rows)
        self._mean_predictions: dict[tuple[Configuration, tuple[int, ...]], _EncodedByMode] = {}
        self.error_counts = np.zeros(len(self._labels), np.int64)

    def write(self, template: str, filename: str | None = None, **context: Any) -> None:
        """Render `template` into `filename`, which by default is the template's name."""
        page = self._environment.get_template(template).render(
            study=self._study, analysis=self._analysis, **context
        )
        (self._study.directory / (filename or template)).write_bytes(page.encode())

    def write_configuration(self, configuration: Configuration) -> None:
        """Write the page of `configuration`, with the mistakes of all its finished seeds."""
        seeds = tuple(self._analysis.get_rows_by_seed(configuration))
        self.write(
            "configuration.html",
            urls.get_configuration_filename(configuration),
            configuration=configuration,
            predictions=self._encode_mean_predictions(configuration, seeds),
        )

    def write_comparison(self, comparison: ComparisonResult) -> None:
        """Write the page of `comparison`, with the mistakes of its paired seeds."""
        treatment, control = (
            self._encode_mean_predictions(side, comparison.seeds)
            for side in (comparison.treatment, comparison.control)
        )
        self.write(
            "comparison.html",
            urls.get_comparison_filename(comparison),
            comparison=comparison,
            predictions={
                eval_mode: {"treatment": treatment[eval_mode], "control": control[eval_mode]}
                for eval_mode in treatment
            },
        )

    def write_cell(self, configuration: Configuration, row: Result) -> None:
        """Write the page of the cell of `row`."""
        planned = self._analysis.cells[row.cell]
        points = compute_mean_curve([self._study.histories.get(row.cell)])
        line = Line("", self._colors[row.augmentation], points)
        self.write(
            "cell.html",
            urls.get_cell_filename(row.cell),
            configuration=configuration,
            row=row,
            planned=planned,
            paper_norm=get_paper_result(planned.cell, self._study.record.data, "weight_norm"),
            curve=build_curve_section({"Training loss": [line]}),
            **self._write_evaluation(row) if row.evaluation_path else {"predictions": None},
        )

    def _write_evaluation(self, row: Result) -> dict[str, Any]:
        """Write the script with the TFMA output of a finished cell; return its template context."""
        study, indices = self._study, None
        if row.fold is not None:
            indices = np.searchsorted(study.dataset_indices, load_out_of_fold_array([row], "index"))
        # TFMA's output is large, and the browser can read it without conversion.
        script = urls.get_cell_filename(row.cell).removesuffix("html") + "js"
        evaluation = Path(str(row.evaluation_path), VIEWS_FILE).read_bytes()
        (study.directory / script).write_bytes(b"const evaluation = " + evaluation + b";\n")
        by_mode = {mode: load_mean_predictions([[row]], mode) for mode in _EVAL_MODES}
        predicted, confidence = by_mode[study.results.view]
        is_correct = predicted == load_out_of_fold_array([row], "labels")
        return {
            "predictions": self._encode_by_mode(by_mode, indices),
            "calibration": compute_calibration(confidence, is_correct),
            "script": script,
        }

    def _encode_mean_predictions(
        self, configuration: Configuration, seeds: tuple[int, ...]
    ) -> _EncodedByMode:
        """Encode the predictions of the mean probabilities over `seeds`; empty without seeds."""
        if seeds and (configuration, seeds) not in self._mean_predictions:
            replicates = [self._analysis.get_rows_by_seed(configuration)[seed] for seed in seeds]
            by_mode = {mode: load_mean_predictions(replicates, mode) for mode in _EVAL_MODES}
            self._mean_predictions[configuration, seeds] = self._encode_by_mode(by_mode)
        return self._mean_predictions.get((configuration, seeds), {})

    def _encode_by_mode(
        self, by_mode: dict[str, TopPredictions], indices: Integers | None = None
    ) -> _EncodedByMode:
        """Encode predictions of the images `indices`, by default all, and count their errors."""
        rows = slice(None) if indices is None else indices
        for predictions in by_mode.values():
            self.error_counts[rows] += predictions.predicted != self._labels[rows]
        extra = {} if indices is None else {"indices": indices.tolist()}
        return {mode: _encode_predictions(item) | extra for mode, item in by_mode.items()}


def _encode_predictions(predictions: TopPredictions) -> dict[str, Any]:
    """Encode `predictions` as base64 arrays, for `decodePredictions` in mistakes.js."""

    def encode_array(values: NDArray[Any], dtype: str) -> str:
        return base64.b64encode(values.astype(dtype).tobytes()).decode()

    return {
        "predicted": encode_array(predictions.predicted, "<u2"),
        "confidence": encode_array(predictions.confidence, "<f4"),
    }
