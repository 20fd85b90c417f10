"""Coverage by simulation, with a fresh test set and fresh seeds in every trial."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from augreg.pipeline.analysis.compare import compare
from augreg.pipeline.statistics.confidence_intervals import Estimate
from augreg.pipeline.statistics.jackknife import Scorer
from augreg.pipeline.statistics.multiple_comparisons import (
    compute_corrected_level,
    compute_difference_correlations,
    compute_maximum_spanning_tree,
)
from augreg.pipeline.statistics.outcomes import Outcome, classify_interval
from augreg.pipeline.statistics.power_analysis import compute_detectable_differences
from augreg.schemas.errors import InputError

TRIAL_COUNT = 500
SKLEARN_METRICS = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "macro_f1": lambda *pair, **options: metrics.f1_score(*pair, average="macro", **options),
}
LONG_TAIL = np.repeat(np.arange(100), [20] * 10 + [4] * 20 + [2] * 30 + [1] * 40)
REAL_ARMS = [f"{a},{r}" for a in ("none", "light", "heavier") for r in ("none", "decay+dropout")]
REAL_PAIRS = [(REAL_ARMS[t], REAL_ARMS[c]) for t, c in ((2, 0), (4, 0), (3, 2), (5, 4))]


def measure_coverage(estimates, truths):
    """Return the fraction of intervals that contain the truth; print it for docs/statistics.md."""
    low, high = np.transpose([estimate.compute_interval() for estimate in estimates])
    covered = np.mean((low <= truths) & (truths <= high))
    print(f"±{50 * np.mean(high - low):.1f} points, covers {covered:.1%}")
    return covered


def simulate_arm(rng, labels, error, seed_count, *, seed_noise=0.0, groups=None, difficulty=None):
    """Return predictions whose errors follow `difficulty` on 70% of the images, else chance."""
    groups = np.arange(len(labels)) if groups is None else groups
    difficulty = rng.random(groups.max() + 1) if difficulty is None else difficulty
    shape, classes = (seed_count, len(labels)), labels.max() + 1
    samples = np.where(rng.random(shape) < 0.7, difficulty[groups], rng.random(shape))
    is_wrong = samples < error + rng.normal(0, seed_noise, (seed_count, 1))
    return (labels + is_wrong * rng.integers(1, classes, shape)) % classes


def compare_first_pair(labels, arms, **options):
    return compare(labels, dict(enumerate(arms)), [(0, 1)], **options)[0]


@pytest.fixture(scope="module")
def real_runs(real_data):
    return dict(np.load(real_data / "runs-cifar10.npz"))


def sample_real_studies(runs, seed_count, image_count, trial_count=TRIAL_COUNT):
    """Return the estimates of small studies sampled from `runs`, and their true values."""
    rng, estimates = np.random.default_rng(0), []
    for _ in range(trial_count):
        seed_indices = rng.choice(20, seed_count, replace=False)
        image_indices = rng.integers(8000, size=image_count)
        predictions = {name: runs[name][seed_indices][:, image_indices] for name in REAL_ARMS}
        estimates += compare(runs["labels"][image_indices], predictions, REAL_PAIRS)
    means = {name: (runs[name] == runs["labels"]).mean() for name in REAL_ARMS}
    return estimates, np.tile([means[t] - means[c] for t, c in REAL_PAIRS], trial_count)


@pytest.mark.parametrize(("seed_count", "image_count"), [(2, 400), (3, 150), (3, 2000), (5, 400)])
@pytest.mark.statistical
def test_compare_real_runs_of_any_size_has_nominal_coverage(real_runs, seed_count, image_count):
    estimates, truths = sample_real_studies(real_runs, seed_count, image_count, trial_count=250)
    assert 0.94 <= measure_coverage(estimates, truths) <= 0.98


@pytest.mark.statistical
def test_compare_real_runs_is_narrow_with_nominal_coverage_and_power(real_runs):
    estimates, truths = sample_real_studies(
        real_runs, seed_count=3, image_count=400, trial_count=2000
    )
    half_width = np.mean([estimate.compute_half_width() for estimate in estimates])
    print(f"mean half-width {100 * half_width:.2f} points")
    assert half_width <= 0.044
    assert 0.94 <= measure_coverage(estimates, truths) <= 0.98
    detectable = compute_detectable_differences([40] * 10, "accuracy", 3)[1]
    detected = [
        estimate.mean - truth + detectable > estimate.compute_half_width()
        for estimate, truth in zip(estimates, truths, strict=True)
    ]
    assert 0.7 < np.mean(detected) < 0.9


@pytest.mark.parametrize("metric", SKLEARN_METRICS)
@pytest.mark.parametrize(
    ("seed_count", "group_size", "seed_noise"),
    [(2, 1, 0.04), (5, 1, 0.02), (10, 10, 0), (3, 10, 0.01)],
)
@pytest.mark.statistical
def test_compare_imbalanced_classes_and_groups_covers_with_bounded_variance(
    metric, seed_count, group_size, seed_noise
):
    rng = np.random.default_rng(1)

    def simulate_study(image_count, seed_count, group_size, seed_noise):
        groups = np.arange(image_count) // group_size
        labels = (rng.random(groups[-1] + 1) < 0.2).astype(int)[groups]
        arms = [
            simulate_arm(rng, labels, error, seed_count, seed_noise=seed_noise, groups=groups)
            for error in (0.2, 0.3)
        ]
        return labels, groups, arms

    labels, _, (first, second) = simulate_study(400_000, 1, 1, 0)
    truth = SKLEARN_METRICS[metric](labels, first[0]) - SKLEARN_METRICS[metric](labels, second[0])
    studies = (simulate_study(600, seed_count, group_size, seed_noise) for _ in range(TRIAL_COUNT))
    estimates = [
        compare_first_pair(y, arms, metric=metric, groups=groups) for y, groups, arms in studies
    ]
    assert measure_coverage(estimates, truth) >= 0.93
    assert np.mean([estimate.variance for estimate in estimates]) < 1.5 * np.var(
        [estimate.mean for estimate in estimates]
    )


@pytest.mark.parametrize("metric", SKLEARN_METRICS)
@pytest.mark.parametrize("seed_count", [3, 10])
@pytest.mark.statistical
def test_compare_equal_arms_on_long_tailed_classes_covers_zero(metric, seed_count):
    """Two equally good arms disagree on the same tenth of the images in every seed."""
    rng, estimates = np.random.default_rng(2), []
    for _ in range(TRIAL_COUNT):
        is_disputed, is_first_wrong, is_hard = rng.random((3, len(LONG_TAIL))) < [
            [0.1],
            [0.5],
            [0.2],
        ]
        wrong_labels = (LONG_TAIL + rng.integers(1, 100, len(LONG_TAIL))) % 100
        arms = [
            np.where(np.where(is_disputed, is_wrong, is_hard), wrong_labels, LONG_TAIL)
            for is_wrong in (is_first_wrong, ~is_first_wrong)
        ]
        estimates.append(
            compare_first_pair(LONG_TAIL, [[arm] * seed_count for arm in arms], metric=metric)
        )
    assert measure_coverage(estimates, 0) >= 0.94
    assert np.mean([estimate.variance for estimate in estimates]) < 1.6 * np.var(
        [estimate.mean for estimate in estimates]
    )


@pytest.mark.parametrize("labels", [LONG_TAIL, np.repeat([0, 1], [395, 5])], ids=["tail", "rare"])
@pytest.mark.statistical
def test_compare_rare_classes_covers_true_difference(labels):
    rng = np.random.default_rng(3)
    studies = (
        [simulate_arm(rng, labels, error, 3) for error in (0.1, 0.3)] for _ in range(TRIAL_COUNT)
    )
    estimates = [compare_first_pair(labels, arms, metric="balanced_accuracy") for arms in studies]
    assert measure_coverage(estimates, 0.2) >= 0.93


def simulate_unstable_arm(seed_count, seed_noise, image_count, trial_count):
    """Return the estimates of a pair with the one unstable arm of five, and of a stable pair."""
    rng, labels, estimates = np.random.default_rng(4), np.arange(image_count) % 2, []
    for _ in range(trial_count):
        difficulty = rng.random(image_count)
        arms = [
            simulate_arm(rng, labels, 0.4, seed_count, seed_noise=noise, difficulty=difficulty)
            for noise in (seed_noise, *[0.003] * 4)
        ]
        estimates.append(compare(labels, dict(enumerate(arms)), [(0, 1), (2, 3)]))
    return zip(*estimates, strict=True)


@pytest.mark.parametrize(
    ("seed_count", "seed_noise", "image_count"),
    [(5, 0.03, 400), (5, 0.1, 2000), (3, 0.03, 400), (3, 0.1, 4000)],
)
@pytest.mark.statistical
def test_compare_one_unstable_arm_covers_without_widening_other_pairs(
    seed_count, seed_noise, image_count
):
    unstable, stable = simulate_unstable_arm(seed_count, seed_noise, image_count, TRIAL_COUNT)
    assert measure_coverage(unstable, 0) >= 0.93
    assert measure_coverage(stable, 0) >= 0.93
    assert np.mean([estimate.compute_half_width() for estimate in stable]) < 3 * np.std(
        [estimate.mean for estimate in stable]
    )


@pytest.mark.statistical
def test_compare_unstable_arm_that_three_seeds_often_hide_covers_93_percent():
    unstable, _ = simulate_unstable_arm(3, 0.06, 400, trial_count=8000)
    assert measure_coverage(unstable, 0) >= 0.93


@pytest.mark.statistical
def test_compare_arms_of_equal_variance_narrows_by_pooling():
    rng, labels, pooled, unpooled = np.random.default_rng(5), np.arange(2000) % 2, [], []
    for _ in range(200):
        difficulty = rng.random(2000)
        arms = [
            simulate_arm(rng, labels, 0.3, 3, seed_noise=0.03, difficulty=difficulty)
            for _ in range(6)
        ]
        pooled.append(compare_first_pair(labels, arms))
        unpooled.append(compare_first_pair(labels, arms[:2]))
    assert measure_coverage(pooled, 0) >= 0.93
    assert np.mean([estimate.compute_half_width() for estimate in pooled]) < 0.9 * np.mean(
        [estimate.compute_half_width() for estimate in unpooled]
    )


@pytest.mark.parametrize("metric", SKLEARN_METRICS)
def test_scorer_grouped_images_matches_jackknife_of_scikit_learn(metric):
    rng = np.random.default_rng(6)
    # Each group has one image of each class.
    labels, groups = np.arange(60) % 3, np.arange(60) // 3
    predicted = np.where(rng.random(60) < 0.6, labels, rng.integers(3, size=60))
    scorer = Scorer(metric, labels, groups, 3)
    score = SKLEARN_METRICS[metric](labels, predicted)
    assert scorer.compute_score(predicted) == pytest.approx(score)
    leave_one_out = [
        SKLEARN_METRICS[metric](labels[groups != group], predicted[groups != group])
        for group in range(20)
    ]
    np.testing.assert_allclose(
        scorer.compute_influence(predicted),
        (score - np.array(leave_one_out)) * np.sqrt(19 / 20),
        atol=1e-12,
    )


def test_corrected_level_correlated_pairs_holds_below_bonferroni():
    covariance, pairs = np.eye(5), [(treatment, 0) for treatment in range(1, 5)]
    correlations = compute_difference_correlations(covariance, pairs)
    np.testing.assert_allclose(correlations, (np.eye(4) + 1) / 2)
    for sides in (1, 2):
        level = compute_corrected_level(4, compute_maximum_spanning_tree(correlations), sides=sides)
        assert level < 1 - 0.1 / sides / 4
        bound = np.full(4, stats.norm.ppf((1 + level) / 2))
        lower = -bound if sides == 2 else np.full(4, -np.inf)
        assert (
            0.95
            <= stats.multivariate_normal(cov=correlations, seed=0).cdf(bound, lower_limit=lower)
            < 0.956
        )
    assert compute_corrected_level(2, [1.0]) == pytest.approx(0.95, abs=1e-4)


def test_classify_interval_agreement_on_small_test_set_is_inconclusive():
    labels = np.arange(40) % 2
    estimate = compare_first_pair(labels, [[labels] * 9] * 2)
    assert classify_interval(estimate, margin=0.01) == Outcome.INCONCLUSIVE


@pytest.mark.parametrize(
    ("mean", "error", "seed_count", "options", "expected"),
    [
        (0.05, 0.01, 3, {}, Outcome.SUPERIOR),
        (-0.05, 0.01, 3, {}, Outcome.INFERIOR),
        (0.002, 0.002, 3, {}, Outcome.EQUIVALENT),
        (-0.037, 0.021, 3, {}, Outcome.NON_SUPERIOR),
        (-0.037, 0.021, 3, {"one_sided": False}, Outcome.INCONCLUSIVE),
        (0.002, 0.02, 3, {}, Outcome.INCONCLUSIVE),
        (0.022, 0.01, 3, {"level": 0.995}, Outcome.INCONCLUSIVE),
        (0.05, 0.01, 1, {}, Outcome.INCONCLUSIVE),
    ],
)
def test_classify_interval_each_region_returns_its_outcome(
    mean, error, seed_count, options, expected
):
    assert (
        classify_interval(Estimate(mean, seed_count, error**2, 1000), margin=0.01, **options)
        == expected
    )


def test_compare_lists_sparse_ids_and_string_groups_are_accepted():
    labels, first, second = [7, 7, 900, 900], [[7, 7, 900, 900]] * 2, [[7, -1, 900, 7]] * 2
    [estimate] = compare(labels, {"a": first, "b": second}, [("a", "b")], groups=list("xxyz"))
    assert (estimate.mean, estimate.high) == (0.5, 1)
    assert -1 <= estimate.low < 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"metric": "acuracy"}, "unknown metric"),
        ({"pairs": [("a", "c")]}, "unknown name 'c'"),
        ({"groups": [1]}, r"groups: expected shape \(3,\)"),
        ({"labels": ["cat", "dog", "cat"]}, "integer class ids"),
        ({"predictions": {"a": [[0.2, 0.9, 0.1]]}}, "argmax"),
        ({"predictions": {"a": [[0], [1], [0]]}}, r"shape \(seeds, 3\), got \(3, 1\)"),
        ({"predictions": {"a": [[0, 1, 0]], "b": [[0, 1, 0]] * 2}}, "as many of each"),
    ],
)
def test_compare_invalid_argument_raises_with_its_name(overrides, message):
    arguments = {
        "labels": [0, 1, 0],
        "predictions": dict.fromkeys("ab", ((0, 1, 1),)),
        "pairs": ["ab"],
    }
    with pytest.raises(InputError, match=message):
        compare(**arguments | overrides)


def test_compare_documented_interval_method_widens_with_level():
    labels = np.arange(400) % 2
    rng = np.random.default_rng(0)
    estimate = compare_first_pair(labels, [simulate_arm(rng, labels, 0.2, 3) for _ in range(2)])
    assert estimate.interval(0.95) == (estimate.low, estimate.high)
    assert estimate.interval(0.99)[0] < estimate.low
