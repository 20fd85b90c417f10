"""Temperature scaling."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from augreg.models.temperature import MIN_TEMPERATURE, apply_temperature, fit_temperature


def sample_predictions(image_count, class_count, temperature):
    """Return probabilities that `temperature` calibrates exactly, and labels."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (image_count, class_count))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return softmax(logits * temperature, axis=1).astype(np.float32), labels


@pytest.mark.parametrize("expected", [0.2, 1.0, 3.0])
def test_fit_temperature_miscalibrated_model_recovers_true_value(expected):
    probabilities, labels = sample_predictions(20_000, 5, expected)
    assert fit_temperature(probabilities, labels, len(labels)) == pytest.approx(expected, rel=0.03)


def test_fit_temperature_two_classes_matches_logistic_regression():
    probabilities, labels = sample_predictions(5_000, 2, 2.0)
    log_odds = np.diff(np.log(probabilities.astype(float)))
    model = LogisticRegression(C=1e9, fit_intercept=False, tol=1e-8).fit(log_odds, labels)
    actual = fit_temperature(probabilities, labels, group_count=10**9)
    assert actual == pytest.approx(1 / model.coef_.item(), rel=1e-3)


@pytest.mark.parametrize("confidence", [0.6, 0.999999, 1.0])
def test_fit_temperature_no_mistakes_gives_rule_of_succession(confidence):
    labels = np.arange(48) % 2
    probabilities = np.where(np.eye(2)[labels], confidence, 1 - confidence).astype(np.float32)
    temperature = fit_temperature(probabilities, labels, len(labels))
    assert temperature > 2 * MIN_TEMPERATURE
    assert apply_temperature(probabilities, temperature).max(1) == pytest.approx(49 / 50, abs=1e-3)
