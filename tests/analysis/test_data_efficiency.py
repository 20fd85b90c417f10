"""The amount of training data that gives the same score as an augmentation."""

import numpy as np
import pytest

from augreg.pipeline.analysis.data_efficiency import (
    estimate_equivalent_data,
    interpolate_equivalent_data,
)
from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.formatting.configurations import format_equivalent_data
from tests.fake_results import add_outcomes, make_pending_results

GRID = {"train_percent": [1, 10, 100]}


def get_accuracy(row):
    """Return an accuracy for which augmentation equals sqrt(10) times the data."""
    return 0.45 + 0.2 * np.log10(row.train_percent) + 0.1 * (row.augmentation != "none")


@pytest.mark.slow
def test_estimate_equivalent_data_known_factor_is_within_range(tmp_path):
    grid = GRID | {"network": ["allcnn", "allcnn-shallower", "allcnn-deeper"]}
    results = add_outcomes(make_pending_results(tmp_path, grid), get_accuracy, image_count=1500)
    ranges = dict(estimate_equivalent_data(StudyAnalysis(results)))
    assert {configuration.factors.train_percent for configuration in ranges} == {1, 10}
    for configuration, data in ranges.items():
        percent, max_percent = configuration.factors.train_percent, data.max_percent or np.inf
        assert 0.95 * data.min_percent < percent * 10**0.5 < 1.05 * max_percent
        assert percent < data.min_percent < max_percent


def test_estimate_equivalent_data_one_seed_yields_nothing(tmp_path):
    results = add_outcomes(make_pending_results(tmp_path, GRID | {"seed": 0}), get_accuracy)
    assert not list(estimate_equivalent_data(StudyAnalysis(results)))


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([(10, 0.1, 0.15), (100, -0.1, -0.05)], "31.6% to 56.2%"),
        ([(10, 0.1, 0.3), (100, 0.05, 0.2)], "more than 100%"),
    ],
)
def test_interpolate_equivalent_data_two_sizes_never_extrapolates(gains, expected):
    assert format_equivalent_data(interpolate_equivalent_data(gains)) == expected
