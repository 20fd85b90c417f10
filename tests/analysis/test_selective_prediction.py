"""Accuracy against coverage, and the verdict's accuracies by class."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.analysis.selective_prediction import compute_selective_prediction
from augreg.pipeline.storage.predictions import load_prediction_array
from tests.fake_results import add_outcomes, make_pending_results, make_verdict
from tests.models.test_temperature import sample_predictions


@pytest.fixture(scope="module")
def pending_results(tmp_path_factory):
    grid = {"augmentation": "none", "regularization": "none", "seed": 0}
    return make_pending_results(tmp_path_factory.mktemp("study"), grid)


def compute_curve(pending_results, probabilities, labels, groups=None):
    results = add_outcomes(pending_results, lambda _: 0.9, labels=labels, groups=groups)
    path = Path(results.rows[0].evaluation_path, "predictions.npz")
    np.savez(path, **dict(np.load(path)) | {"plain": probabilities})
    analysis = StudyAnalysis(results)
    return compute_selective_prediction(analysis, *analysis.rows)


def test_selective_prediction_overconfident_model_meets_each_threshold(pending_results):
    probabilities, labels = sample_predictions(5_000, 10, 3.0)
    curve = compute_curve(pending_results, probabilities, labels)
    assert curve.points[0] == (0, 1, np.mean(probabilities.argmax(1) == labels))
    assert all(point.accuracy > point.threshold for point in curve.points if point.coverage > 0.05)
    assert curve.calibration.error < 0.03 < 0.2 < curve.uncalibrated.error


def test_selective_prediction_temperature_is_fitted_without_own_group(pending_results):
    """One group is all correct and the other at chance, so a joint fit would hide the error."""
    labels, groups = np.arange(400) % 10, np.arange(400) // 200
    predicted = np.where(groups == 0, labels, np.arange(400) // 10 % 10)
    probabilities = np.where(np.eye(10)[predicted], 0.55, 0.05).astype(np.float32)
    curve = compute_curve(pending_results, probabilities, labels, groups)
    assert curve.uncalibrated.error == pytest.approx(0, abs=1e-4)
    assert curve.calibration.error > 0.5


def test_verdict_large_class_with_low_recall_is_reported(pending_results):
    labels = np.maximum(np.arange(2_000) % 20 - 10, 0)
    accuracy = np.where(labels == 0, 0.5, 0.98)
    verdict = make_verdict(pending_results, lambda _: accuracy, labels=labels)
    predicted = load_prediction_array(verdict.recommended.cells[0], "plain").argmax(1)
    fields = verdict.as_json()["recommended"]
    assert fields["accuracy"] == pytest.approx(accuracy_score(labels, predicted))
    assert fields["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert [item["name"] for item in fields["weak_classes"]] == ["0"]
    for name in ("accuracy", "balanced_accuracy"):
        assert f"{100 * fields[name]:.1f}" in verdict.headlines[0]
