"""The selection rule and its expected score, on simulated and on real predictions."""

import numpy as np
import pytest

from augreg.pipeline.statistics.jackknife import Scorer, SeedScore
from augreg.pipeline.statistics.model_selection import select_candidate
from augreg.pipeline.statistics.variance_components import VarianceComponents

MARGIN = 0.01
REAL_ARMS = [f"{a},{r}" for a in ("none", "light", "heavier") for r in ("none", "decay+dropout")]
REAL_COMPLEXITY = np.array([0, 2, 1, 3, 1, 3])


def select_from_hits(hits, complexity, is_beaten=None):
    """Select from booleans of shape (candidates, seeds, images); also return the interval."""
    image_count = hits.shape[-1]
    scorer = Scorer("accuracy", np.ones(image_count, int), np.arange(image_count), 2)
    seed_scores = [
        [SeedScore.from_predictions(scorer, row) for row in seeds] for seeds in hits.astype(int)
    ]
    is_beaten = np.zeros(len(hits), bool) if is_beaten is None else np.array(is_beaten)
    selection = select_candidate(
        scorer, seed_scores, complexity=np.array(complexity), is_beaten=is_beaten, margin=MARGIN
    )
    estimate = VarianceComponents(scorer, [seed_scores[selection.selected_index]]).estimate_score(0)
    return selection, estimate.replace_mean(selection.expected_score).compute_interval()


def make_hits(scores, image_count=1000):
    """Return hits with exactly these scores, of shape (candidates, seeds)."""
    return np.arange(image_count) < np.round(image_count * np.array(scores))[..., None]


@pytest.mark.parametrize(("loss", "expected_index"), [(0.005, 0), (0.01, 0), (0.011, 1), (0.3, 1)])
def test_select_candidate_simpler_rival_wins_only_within_margin(loss, expected_index):
    selection, _ = select_from_hits(make_hits([[0.8 - loss] * 2, [0.8] * 2]), [0, 1])
    assert selection.selected_index == expected_index


def test_select_candidate_beaten_rival_within_margin_loses():
    hits = make_hits([[0.795] * 2, [0.8] * 2])
    assert select_from_hits(hits, [0, 1], [True, False])[0].selected_index == 1


@pytest.mark.parametrize("rival_scores", [(0.6, 0.66), (0.4, 0.95)])
def test_select_candidate_unstable_rival_leaves_expected_score_unchanged(rival_scores):
    selection, _ = select_from_hits(make_hits([rival_scores, (0.9, 0.9)]), [0, 1])
    assert selection.expected_score == pytest.approx(0.9, abs=0.002)


def test_select_candidate_close_scores_on_few_images_expects_at_least_their_mean():
    hits = np.random.default_rng(0).permuted(make_hits([[0.5]] * 5 + [[0.52]], 50), axis=-1)
    selection, _ = select_from_hits(hits, [0] * 6)
    assert selection.expected_score == pytest.approx(hits.mean())


@pytest.mark.statistical
@pytest.mark.parametrize(
    "accuracies", [[0.7] * 6, [0.7, 0.7, 0.72, 0.73, 0.71, 0.6], [0.7] * 5 + [0.9]]
)
def test_select_candidate_simulated_studies_expected_score_is_unbiased(accuracies):
    rng, true_scores, errors = np.random.default_rng(7), np.array(accuracies), []
    for _ in range(300):
        shape = (6, 3, 200)
        samples = np.where(rng.random(shape) < 0.7, rng.random((6, 1, 200)), rng.random(shape))
        hits = samples < true_scores[:, None, None]
        selection, _ = select_from_hits(hits, [0] * 6)
        true_score = true_scores[selection.selected_index]
        errors.append((selection.expected_score - true_score, hits.mean((1, 2)).max() - true_score))
    bias, uncorrected_bias = np.mean(errors, 0)
    print(f"bias {100 * bias:+.2f} points, uncorrected {100 * uncorrected_bias:+.1f}")
    assert abs(bias) < 0.007


@pytest.mark.statistical
@pytest.mark.parametrize(("seed_count", "image_count"), [(3, 150), (2, 400), (3, 400), (3, 2000)])
def test_select_candidate_real_runs_matches_highest_score_without_bias(
    real_data, seed_count, image_count
):
    runs = np.load(real_data / "runs-cifar10.npz")
    all_hits = np.array([runs[name] == runs["labels"] for name in REAL_ARMS])
    true_scores, rng, trials = all_hits.mean((1, 2)), np.random.default_rng(0), []
    for _ in range(1000):
        seeds = rng.choice(20, seed_count, replace=False)
        hits = all_hits[:, seeds][..., rng.integers(8000, size=image_count)]
        selection, (low, high) = select_from_hits(hits, REAL_COMPLEXITY)
        true_score = true_scores[selection.selected_index]
        trials.append(
            (
                true_scores.max() - true_score,
                true_scores.max() - true_scores[hits.mean((1, 2)).argmax()],
                selection.expected_score - true_score,
                low <= true_score <= high,
            )
        )
    loss, leader_loss, bias, coverage = 100 * np.mean(trials, 0)
    print(f"loses {loss:.2f}, leader {leader_loss:.2f}, bias {bias:+.2f}, covers {coverage:.1f}%")
    assert loss <= leader_loss + 0.3
    assert abs(bias) <= 1
    assert coverage >= 93
