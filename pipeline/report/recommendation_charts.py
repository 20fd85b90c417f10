"""The charts about the recommended model: its learning curve, and its accuracy by coverage."""

from collections.abc import Sequence

from augreg.pipeline.analysis.selective_prediction import SelectivePrediction
from augreg.pipeline.report.chart_geometry import Line, Scale, Section
from augreg.schemas.records.next_step import CurvePoint

_COLOR = "#2a6fb0"


def build_learning_curve_section(curve: Sequence[CurvePoint], metric_name: str) -> Section:
    """Return the chart of the held-out score by the number of training images."""
    points = [(point.image_count, 100 * point.score) for point in curve]
    return Section(
        "Would more images help?",
        "A simple head on the recommended network's features, trained on parts of the images. If "
        "the curve still rises at its end, more labels should raise the score.",
        f"{metric_name}, %",
        lines={"": [Line("", _COLOR, points)]},
        x_scale=Scale.from_values([0, *(point.image_count for point in curve)]),
        x_unit="training images",
    )


def build_coverage_section(selective: SelectivePrediction) -> Section:
    """Return the chart of the accuracy by the fraction of images that get an answer."""
    points = [(100 * point.coverage, 100 * point.accuracy) for point in selective.points]
    return Section(
        "Answering only when sure",
        "The recommended configuration is right more often if it leaves its least confident "
        "images unanswered. Probabilities are calibrated, as a final model's are.",
        "accuracy of the answers, %",
        lines={"": [Line("", _COLOR, points)]},
        x_scale=Scale.from_values([100, *(coverage for coverage, _ in points)]),
        x_unit="images answered, %",
    )
