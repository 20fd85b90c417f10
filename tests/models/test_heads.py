"""The heads of `grid.head`, against scikit-learn and other independent references."""

import dataclasses
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy import special
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

from augreg.models.graph_cache import clear_graph_caches
from augreg.models.heads import kernel_solver, projection
from augreg.models.heads.calibration import fit_calibration
from augreg.models.heads.forward import (
    KERNEL_GAMMA,
    apply_layers,
    compute_activations,
    compute_logits,
    normalize_features,
)
from augreg.models.heads.gradient_solver import (
    GradientSolver,
    compute_gradients,
    iter_dropout_masks,
)
from augreg.models.heads.kernel_solver import TARGET_LOGIT, KernelSolver
from augreg.models.heads.problem import Problem
from augreg.models.heads.projection import Projection
from augreg.models.heads.training import assign_folds, train_head
from augreg.schemas.study.heads import DEFAULT_RANGES

HEADS = list(DEFAULT_RANGES)


def make_problem(counts=(60, 30, 10), *, width=20, noise=0.7, is_balanced=True, seed=0):
    """Return Gaussian classes with `counts` images, normalized to length 1."""
    labels = np.repeat(np.arange(len(counts)), counts)
    inputs = np.random.default_rng(seed).normal(np.eye(len(counts), width)[labels], noise)
    return Problem(
        normalize(inputs).astype(np.float32)[:, None], labels, len(counts), is_balanced, 0
    )


def train_with_singleton_groups(head, problem, strengths):
    return train_head(head, problem, np.arange(len(problem.labels)), strengths)


@pytest.mark.parametrize("is_balanced", [False, True])
@pytest.mark.parametrize("counts", [(12, 6, 3), (3000, 1500, 500)])
def test_linear_solver_with_decay_matches_logistic_regression(counts, is_balanced):
    problem, decay = make_problem(counts, is_balanced=is_balanced), 1e-3
    inputs = problem.inputs[:, 0]
    reference = LogisticRegression(
        C=1 / (decay * len(inputs)), class_weight="balanced" if is_balanced else None, tol=1e-8
    ).fit(inputs.astype(float), problem.labels)
    layers = GradientSolver("linear", problem).solve(decay=decay).layers
    probabilities = special.softmax(apply_layers("linear", layers, inputs), 1)
    assert np.abs(probabilities - reference.predict_proba(inputs)).mean() < 0.01


@pytest.mark.parametrize("head", ["linear", "mlp"])
def test_compute_gradients_with_both_regularizers_matches_finite_differences(head):
    rng, problem = np.random.default_rng(0), make_problem(width=4)
    inputs, labels = problem.inputs[:, 0].astype(float), problem.labels
    shapes = [(4, 3), (3,)] if head == "linear" else [(4, 5), (5,), (5, 3), (3,)]
    layers = [rng.normal(size=shape) for shape in shapes]
    directions = [rng.normal(size=shape) for shape in shapes]
    is_kept = np.random.default_rng(1).random((len(labels), shapes[-2][0]), np.float32) >= 0.25

    def compute_objective(step):
        moved = [layer + step * change for layer, change in zip(layers, directions, strict=True)]
        hidden = inputs if head == "linear" else np.maximum(inputs @ moved[0] + moved[1], 0)
        logits = hidden * is_kept / 0.75 @ moved[-2] + moved[-1]
        penalty = 0.1 / 2 * sum(np.square(kernel).sum() for kernel in moved[::2])
        return penalty - special.log_softmax(logits, 1)[np.arange(len(labels)), labels].mean()

    gradients, _ = compute_gradients(head, layers, inputs, labels, decay=0.1, mask=is_kept / 0.75)
    slope = sum(map(np.vdot, gradients, directions))
    assert slope == pytest.approx((compute_objective(1e-6) - compute_objective(-1e-6)) / 2e-6, 1e-5)


def test_dropout_masks_drop_each_element_at_the_rate_and_keep_its_mean():
    iterator = iter_dropout_masks((16, 8), 0.25, np.random.default_rng(0))
    masks = np.array(list(islice(iterator, 4000)))
    np.testing.assert_allclose((masks == 0).mean(0), 0.25, atol=0.03)
    np.testing.assert_allclose(masks.mean(0), 1, atol=0.04)
    correlations = np.corrcoef(masks.reshape(len(masks), -1).T) - np.eye(16 * 8)
    assert np.abs(correlations).max() < 0.1


@pytest.mark.parametrize("head", ["mlp", "kernel"])
def test_train_head_nonlinear_head_separates_xor(head):
    inputs = normalize(np.random.default_rng(0).normal(size=(400, 2))).astype(np.float32)
    labels = (inputs.prod(1) > 0).astype(int)
    trained = train_with_singleton_groups(
        head, Problem(inputs[:200, None], labels[:200], 2, False, 0), {}
    )
    predicted = apply_layers(head, trained.layers, inputs[200:]).argmax(1)
    assert np.mean(predicted == labels[200:]) > 0.9


@pytest.mark.parametrize("decay", [1e-4, 1e-2])
def test_kernel_solver_with_decay_matches_kernel_ridge(decay):
    problem, test_inputs = make_problem(), make_problem(seed=1).inputs[:, 0]
    inputs, constant = problem.inputs[:, 0].astype(float), 1e5  # the constant is a free intercept
    reference = KernelRidge(alpha=decay, kernel="precomputed").fit(
        rbf_kernel(inputs, gamma=KERNEL_GAMMA / 2) + constant,
        TARGET_LOGIT * np.eye(3)[problem.labels],
        sample_weight=1 / (3 * np.bincount(problem.labels)[problem.labels]),
    )
    expected = reference.predict(rbf_kernel(test_inputs, inputs, KERNEL_GAMMA / 2) + constant)
    layers = KernelSolver(problem).solve(decay=decay).layers
    np.testing.assert_allclose(apply_layers("kernel", layers, test_inputs), expected, atol=0.02)


def test_kernel_solver_without_regularizer_interpolates_random_labels():
    problem = make_problem(width=100, noise=100)
    logits = apply_layers("kernel", KernelSolver(problem).solve().layers, problem.inputs[:, 0])
    np.testing.assert_allclose(logits, TARGET_LOGIT * np.eye(3)[problem.labels], atol=0.01)


def test_kernel_solver_with_dropout_matches_regression_on_sampled_masks():
    problem, repeat_count = make_problem((10, 10, 10), is_balanced=False), 3000
    layers = KernelSolver(problem).solve(dropout=0.3).layers
    activations = compute_activations("kernel", layers, problem.inputs[:, 0])
    repeated = np.tile(activations, (repeat_count, 1))
    dropped = repeated * (np.random.default_rng(0).random(repeated.shape) >= 0.3) / 0.7
    targets = TARGET_LOGIT * np.eye(3)[np.tile(problem.labels, repeat_count)]
    expected = LinearRegression().fit(dropped, targets).predict(activations)
    actual = apply_layers("kernel", layers, problem.inputs[:, 0])
    np.testing.assert_allclose(actual, expected, atol=0.1)


def test_kernel_solver_many_images_bounds_centers_and_fits_all_views(monkeypatch):
    monkeypatch.setattr(kernel_solver, "MAX_CENTER_COUNT", 16)
    monkeypatch.setattr(kernel_solver, "_CHUNK_SIZE", 64)
    inputs = np.concatenate([make_problem(seed=seed).inputs for seed in (0, 1)], 1)
    problem = dataclasses.replace(make_problem(is_balanced=False), inputs=inputs)
    layers, rows = KernelSolver(problem).solve().layers, inputs.reshape(200, -1)
    assert layers[0].shape == (20, 16)
    activations = rbf_kernel(rows.astype(float), layers[0].T, KERNEL_GAMMA / 2)
    targets = TARGET_LOGIT * np.eye(3)[np.repeat(problem.labels, 2)]
    expected = LinearRegression().fit(activations, targets).predict(activations)
    np.testing.assert_allclose(apply_layers("kernel", layers, rows), expected, atol=0.01)


@pytest.mark.parametrize("kind", ["decay", "dropout"])
@pytest.mark.parametrize("head", HEADS)
def test_train_head_fixed_strength_is_used_and_changes_predictions(head, kind):
    problem, strength = make_problem(), DEFAULT_RANGES[head][kind].max
    regularized = train_with_singleton_groups(head, problem, {kind: strength})
    plain = train_with_singleton_groups(head, problem, {})
    assert (regularized.strengths, plain.strengths) == ({kind: strength}, {})
    first, second = (
        special.softmax(apply_layers(head, trained.layers, problem.inputs[:, 0]), 1)
        for trained in (regularized, plain)
    )
    assert np.abs(first - second).max() > 0.05


def test_train_head_grouped_duplicates_select_stronger_decay_than_ungrouped():
    problem = make_problem((40, 40), width=10, noise=1)
    copies = dataclasses.replace(
        problem, inputs=problem.inputs.repeat(4, 0), labels=problem.labels.repeat(4)
    )
    ranges = {"decay": DEFAULT_RANGES["kernel"]["decay"]}
    grouped = train_head("kernel", copies, np.arange(80).repeat(4), ranges)
    ungrouped = train_with_singleton_groups("kernel", copies, ranges)
    assert grouped.strengths["decay"] >= 100 * ungrouped.strengths["decay"]


@pytest.mark.parametrize("head", HEADS)
def test_train_head_class_weights_raise_balanced_accuracy(head):
    test_problem, scores = make_problem((500, 500), width=60, noise=0.5, seed=1), []
    for is_balanced in (False, True):
        problem = make_problem((280, 20), width=60, noise=0.5, is_balanced=is_balanced)
        layers = train_with_singleton_groups(head, problem, {}).layers
        predicted = apply_layers(head, layers, test_problem.inputs[:, 0]).argmax(1)
        scores.append(balanced_accuracy_score(test_problem.labels, predicted))
    assert scores[1] > scores[0] + 0.04


@pytest.mark.parametrize("counts", [(1, 1), (20, 1, 20), (20, 0, 20)])
@pytest.mark.parametrize("head", HEADS)
def test_train_head_tiny_or_absent_class_fits_training_images(head, counts):
    problem = make_problem(counts, noise=0.05)
    layers = train_with_singleton_groups(head, problem, DEFAULT_RANGES[head]).layers
    assert (apply_layers(head, layers, problem.inputs[:, 0]).argmax(1) == problem.labels).all()


def test_assign_folds_keeps_groups_whole_and_spreads_classes():
    groups = np.random.default_rng(0).permutation(np.arange(12).repeat(5))
    labels = groups % 4
    folds = assign_folds(labels, groups, 0)
    assert len(set(zip(groups, folds, strict=True))) == 12
    assert len(set(zip(labels, folds, strict=True))) == 4 * 3


def test_fit_calibration_distorted_logits_recovers_scale_and_offsets():
    rng, offsets = np.random.default_rng(0), np.array([1.0, 0.0, -1.0])
    logits = rng.normal(0, 2, (20_000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    calibration = fit_calibration((logits - offsets) / 4, labels, is_balanced=False)
    assert calibration.scale == pytest.approx(4, rel=0.05)
    np.testing.assert_allclose(calibration.offsets, offsets, atol=0.1)


def test_projection_low_rank_features_matches_pca(monkeypatch):
    monkeypatch.setattr(projection, "MAX_COMPONENT_COUNT", 12)
    rng, rows = np.random.default_rng(0), np.arange(200)
    features = rng.normal(rng.normal(size=(300, 1, 4)) @ rng.normal(size=(4, 50)), 0.1)
    fitted = Projection.fit(features.astype(np.float32), rows)
    normalized = normalize_features(features[rows, 0], fitted.mean, fitted.scale)
    overlaps = np.linalg.svd(PCA(4).fit(normalized).components_ @ fitted.components[:, :4])[1]
    np.testing.assert_allclose(overlaps, 1, atol=2e-3)
    np.testing.assert_allclose(fitted.mean, features[rows, 0].mean(0), atol=1e-5)


@pytest.mark.parametrize(("embedding_size", "expected"), [(10, 0.5), (45, 0.75)])
def test_projection_embedding_has_at_least_half_the_variance(embedding_size, expected):
    features = np.random.default_rng(0).normal(size=(100, 1, 60)).astype(np.float32)
    fitted = Projection.fit(features, np.arange(100), embedding_size)
    variances = (features[:, 0] * fitted.scale).var(0)
    assert variances[:embedding_size].sum() / variances.sum() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("head", HEADS)
def test_compute_logits_stored_weights_match_trained_layers(head):
    problem, rows = make_problem(), np.arange(100)
    features = 3 * problem.inputs + 5
    fitted = Projection.fit(features, rows)
    problem = dataclasses.replace(problem, inputs=fitted.apply(features, rows))
    layers = train_with_singleton_groups(head, problem, {"decay": 1e-3}).layers
    np.testing.assert_allclose(
        compute_logits(head, fitted.prepend_to(head, layers), features[:, 0]),
        apply_layers(head, layers, problem.inputs[:, 0]),
        atol=1e-3,
    )


def test_train_head_kernel_after_similar_problems_equals_that_of_an_empty_cache():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(60, 2, 8)).astype(np.float32)
    inputs /= np.linalg.norm(inputs, axis=-1, keepdims=True)
    problem, groups = Problem(inputs, rng.integers(3, size=60), 3, True, 0), np.arange(60)
    variants = [
        replace(problem, labels=np.roll(problem.labels, 1)),
        replace(problem, inputs=np.roll(inputs, 1, 0)),
        replace(problem, is_balanced=False),
        replace(problem, seed=1),
        problem,
    ]
    for variant in variants:
        train_head("kernel", problem, groups, {"decay": 0.1, "dropout": 0.2})
        actual = train_head("kernel", variant, groups, {"decay": 1e-3})
        clear_graph_caches()
        expected = train_head("kernel", variant, groups, {"decay": 1e-3})
        assert all(map(np.array_equal, actual.layers, expected.layers))
