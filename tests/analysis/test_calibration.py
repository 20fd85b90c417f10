"""Reliability bins and the expected calibration error."""

import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from augreg.pipeline.statistics.calibration import compute_calibration


def test_compute_calibration_overconfident_model_matches_scikit_learn():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.3, 1, 5000)
    is_correct = rng.random(5000) < confidence - 0.1
    calibration = compute_calibration(confidence, is_correct)
    np.testing.assert_allclose(
        [(item.accuracy, item.confidence) for item in calibration.bins],
        np.transpose(calibration_curve(is_correct, confidence, n_bins=10)),
    )
    assert calibration.error == pytest.approx(0.1, abs=0.015)
