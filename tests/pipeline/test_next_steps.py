"""The learning curve, and the changes that the Advisor proposes."""

import json
import shlex

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.utils.class_weight import compute_sample_weight

from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.formatting.shell_commands import format_run_command
from augreg.pipeline.planning import learning_curve
from augreg.pipeline.planning.next_steps import propose_next_steps
from augreg.pipeline.statistics.learning_curve import (
    compute_rbf_kernel,
    estimate_error_reduction,
    predict_kernel_ridge,
)
from augreg.schemas.records.next_step import CurvePoint, StepKind
from tests.fake_results import make_pending_results
from tests.helpers import Project, make_random_image, save_image

FROZEN_GRID = {"network": "dinov2-small", "augmentation": ["none", "light"], "seed": [0, 1]}


def sample_features(image_count, class_count=3):
    rng = np.random.default_rng(0)
    labels = rng.choice(class_count, image_count, p=rng.dirichlet([5] * class_count))
    return rng.normal(0, 0.3, (class_count, 60))[labels] + rng.normal(
        size=(image_count, 60)
    ), labels


def measure_curve(features, labels, groups):
    indices = np.arange(len(labels))
    return learning_curve.measure_learning_curve(features, labels, groups, indices, "accuracy")


def make_curve(*scores):
    return [CurvePoint(image_count=100 * 2**i, score=score) for i, score in enumerate(scores)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    for index in range(12):
        path = directory / "ab"[index % 2] / f"{index}.jpg"
        save_image(make_random_image(index, (180, 240, 3)), path)
    return directory


def make_results(directory, photos, grid, **sections):
    data = {"source": str(photos), "image_size": [84, 112], "folds": 2}
    return make_pending_results(directory, grid, data=data, **sections)


def test_predict_kernel_ridge_balanced_matches_scikit_learn():
    features, labels = sample_features(300)
    kernel, train, test = compute_rbf_kernel(features), np.arange(200), np.arange(200, 300)
    model = KernelRidge(alpha=0.3, kernel="precomputed").fit(
        kernel[:200, :200],
        np.eye(3)[labels[train]],
        compute_sample_weight("balanced", labels[train]),
    )
    actual = predict_kernel_ridge(kernel, labels, train, test, is_balanced=True)
    np.testing.assert_array_equal(actual, model.predict(kernel[200:, :200]).argmax(1))


def test_measure_learning_curve_informative_features_rises():
    features, labels = sample_features(300)
    first, middle, last = measure_curve(features, labels, np.arange(300))
    assert 0.5 < first.score < middle.score < last.score
    assert last.image_count == 240


def test_measure_learning_curve_copies_with_random_labels_stays_at_chance():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(100), 4)
    curve = measure_curve(rng.normal(size=(100, 60))[groups], groups % 2, groups)
    assert max(point.score for point in curve) < 0.65


def test_measure_learning_curve_large_data_is_sampled(monkeypatch):
    monkeypatch.setattr(learning_curve, "MAX_IMAGE_COUNT", 100)
    features, labels = sample_features(1_000)
    assert 70 < measure_curve(features, labels, np.arange(1_000) // 2)[-1].image_count <= 80


@pytest.mark.parametrize(
    ("scores", "expected"), [([0.8, 0.85, 0.8875], 0.25), ([0.9, 0.9, 0.8], 0), ([1, 1, 1], 0)]
)
def test_estimate_error_reduction_follows_power_law(scores, expected):
    assert estimate_error_reduction([100, 200, 400], scores) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("curve", "expected"),
    [((0.6, 0.75, 0.85), StepKind.MORE_LABELS), ((0.84, 0.85, 0.85), StepKind.LARGER_IMAGES)],
)
def test_propose_next_steps_learning_curve_decides_first_step(tmp_path, photos, curve, expected):
    record = make_results(tmp_path, photos, FROZEN_GRID | {"image_size": 112}).record
    [step, *_] = propose_next_steps(record, record.cells[0].cell, make_curve(*curve))
    assert (step.kind, step.is_measured) == (expected, expected is StepKind.MORE_LABELS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grid", "expected"),
    [
        (FROZEN_GRID | {"image_size": 112}, "more_labels larger_images other_backbone fine_tuning"),
        ({"network": "resnet18"}, "more_labels larger_images other_backbone"),
        ({"network": ["resnet18", "resnet50"]}, "more_labels larger_images"),
        ({"network": "quick", "train_percent": 50}, "all_images other_backbone"),
    ],
)
def test_propose_next_steps_printed_commands_plan_new_cells(tmp_path, photos, grid, expected):
    evaluation = {"comparisons": {"treatment": {"regularization": "dropout"}}}
    results = make_results(tmp_path, photos, grid, evaluation=evaluation)
    cell_ids = {row.cell for row in results.rows}
    steps = propose_next_steps(
        results.record, results.record.cells[-1 - len(cell_ids) // 2].cell, ()
    )
    assert {step.kind for step in steps} == set(expected.split())
    for step in steps:
        command = format_run_command(StudyAnalysis(results), *step.settings)
        stdout = Project(tmp_path).run_command("plan", *shlex.split(command)[2:], "--json").stdout
        planned_ids = {cell["cell"] for cell in json.loads(stdout)["cells"]}
        is_resized = any(setting.startswith("data.image_size") for setting in step.settings)
        assert (planned_ids != cell_ids or is_resized) == (step.kind is not StepKind.MORE_LABELS)
        assert step.seconds > 0
