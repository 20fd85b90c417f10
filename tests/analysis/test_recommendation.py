"""What a study recommends, on synthetic predictions."""

import numpy as np
import pytest

from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.analysis.recommendation import require_recommendation
from augreg.pipeline.formatting.configurations import format_score
from augreg.pipeline.formatting.verdict import compute_verdict
from augreg.pipeline.statistics.outcomes import Outcome
from tests.fake_results import (
    add_final_test_scores,
    add_outcomes,
    make_pending_results,
    make_verdict,
)

AUGMENTATION_GRID = {"augmentation": ["none", "light"], "regularization": "none"}
NETWORKS = ["quick", "allcnn"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return make_pending_results(tmp_path_factory.mktemp("study"), AUGMENTATION_GRID)


def get_accuracy(row):
    return 0.57 if row.augmentation == "none" else 0.84


def test_recommend_inconclusive_large_lead_selects_leader(tmp_path):
    scores = {"none": (0.5, 0.64), "light": (0.86, 0.82)}
    study = make_pending_results(tmp_path, AUGMENTATION_GRID | {"seed": [0, 1]})
    verdict = make_verdict(study, lambda row: scores[row.augmentation][row.seed])
    assert not verdict.primary[0].is_conclusive
    assert verdict.recommended.axes["augmentation"] == "light"
    assert verdict.recommended.score == pytest.approx(0.84, abs=0.03)


def test_recommend_erratic_network_selects_best_of_stable_network(tmp_path):
    scores = {
        ("quick", "none"): [0.88] * 3,
        ("quick", "light"): [0.94] * 3,
        ("allcnn", "none"): [0.3, 0.6, 0.8],
        ("allcnn", "light"): [0.7] * 3,
    }
    study = make_pending_results(tmp_path, AUGMENTATION_GRID | {"network": NETWORKS})
    verdict = make_verdict(study, lambda row: scores[row.network, row.augmentation][row.seed])
    axes = verdict.recommended.axes
    assert (axes["network"], axes["augmentation"]) == ("quick", "light")


@pytest.mark.parametrize("status", ["failed", "pending"])
def test_recommend_leader_with_unfinished_seed_is_selected_provisionally(study, status):
    def get_outcome(row):
        return status if (row.augmentation, row.seed) == ("light", 2) else get_accuracy(row)

    recommendation = require_recommendation(add_outcomes(study, get_outcome))
    assert recommendation.axes["augmentation"] == "light"
    assert [row.seed for row in recommendation.cells] == [0, 1]
    assert recommendation.provisional


def test_recommend_finished_study_is_not_provisional(study):
    assert make_verdict(study, get_accuracy).as_json()["recommended"]["provisional"] is False


def test_recommend_untrained_configurations_are_not_counted_as_compared(tmp_path):
    study = make_pending_results(tmp_path, {"augmentation": ["none", "light", "heavier"]})
    verdict = make_verdict(study, lambda row: 0.8 if row.augmentation == "none" else "pending")
    fields = verdict.as_json()["recommended"]
    assert (fields["compared_count"], fields["provisional"]) == (2, True)
    assert "2 of 6" in verdict.headlines[0]


def test_verdict_decision_shows_interval_of_expected_score(study):
    verdict = make_verdict(study, get_accuracy)
    fields = verdict.as_json()["recommended"]
    assert fields["low"] < fields["score"] < fields["high"]
    for key in ("low", "score", "high"):
        assert f"{100 * fields[key]:.1f}" in verdict.decision[1]


def test_comparison_unpaired_seed_reverses_order_is_inconclusive(study):
    scores = {"none": (0.6, 0.6, 0.99), "light": (0.7, 0.7, "failed")}
    verdict = make_verdict(study, lambda row: scores[row.augmentation][row.seed], image_count=5000)
    assert verdict.primary[0].estimate.mean > 0.08
    assert not verdict.primary[0].is_conclusive


def test_recommend_conclusive_loss_within_margin_selects_winner(tmp_path):
    study = make_pending_results(
        tmp_path, AUGMENTATION_GRID | {"seed": list(range(8))}, evaluation={"margin": 5}
    )
    verdict = make_verdict(study, lambda row: 0.735 if row.augmentation == "light" else 0.7)
    assert verdict.primary[0].outcome == Outcome.SUPERIOR
    assert verdict.primary[0].estimate.mean < 0.05
    assert verdict.recommended.axes["augmentation"] == "light"


def test_verdict_untested_final_model_has_no_test_score(study):
    assert "test_score" not in make_verdict(study, get_accuracy).as_json()["recommended"]


@pytest.mark.parametrize(("view", "expected"), [("plain", 0.367), ("tta", 0.381)])
def test_verdict_tested_final_model_shows_test_score(tmp_path, view, expected):
    results = add_outcomes(
        make_pending_results(tmp_path, AUGMENTATION_GRID, evaluation={"view": view}), get_accuracy
    )
    results = add_final_test_scores(results, {"accuracy": 0.367, "accuracy_tta": 0.381})
    fields = compute_verdict(StudyAnalysis(results)).as_json()
    assert fields["recommended"]["test_score"] == expected
    assert f"{100 * expected:.1f}%" in fields["headlines"][0]


def test_verdict_diverged_final_model_has_no_test_score(study):
    results = add_final_test_scores(add_outcomes(study, get_accuracy), {}, diverged=True)
    assert require_recommendation(results).test_score is None


@pytest.mark.parametrize("accuracies", [(1.0, 1.0, 0.97), (0.01, 0.02, 0.6)])
def test_format_score_interval_past_range_shows_clipped_ends(study, accuracies):
    analysis = StudyAnalysis(add_outcomes(study, lambda row: accuracies[row.seed]))
    for configuration in analysis.rows:
        low, high = analysis.estimate_score(configuration).compute_interval()
        assert low == 0 or high == 1
        assert f"{100 * low:.2f} to {100 * high:.2f}" in format_score(analysis, configuration)


@pytest.mark.statistical
def test_recommend_many_configurations_on_random_labels_rarely_recommends(tmp_path):
    grid = {
        "augmentation": ["none", "light", "heavier"],
        "epochs": [1, 2, 3, 4],
        "seed": 0,
    }
    study, rng = make_pending_results(tmp_path, grid), np.random.default_rng(8)
    assert len(study.rows) == 24
    is_recommended = [
        # Each model is right on a random tenth of the images, independently of the other models.
        make_verdict(study, lambda row: 1.0 * (rng.random(100) < 0.1), image_count=100).recommended
        is not None
        for _ in range(200)
    ]
    print(f"a recommendation in {np.mean(is_recommended):.1%} of the studies")
    assert np.mean(is_recommended) <= 0.07


def sample_outcomes(rng, rows):
    """Return each cell's accuracy or status, with some erratic configurations."""
    mean_std, missing_rate = rng.choice([0.005, 0.03, 0.15]), rng.choice([0, 0.1, 0.35])
    parameters, outcomes = {}, {}
    for row in rows:
        mean, std = parameters.setdefault(
            (row.network, row.augmentation, row.regularization),
            (rng.normal(0.7, mean_std), rng.choice([0, 0, 0.02, 0.2])),
        )
        outcomes[row.cell] = float(np.clip(rng.normal(mean, std), 0.3, 1))
        if rng.random() < missing_rate:
            outcomes[row.cell] = str(rng.choice(["failed", "pending"]))
    return outcomes


@pytest.mark.statistical
@pytest.mark.parametrize(("seed_count", "margin_points"), [(2, 1), (3, 3), (4, 1)])
def test_recommend_random_studies_never_contradicts_or_trails(tmp_path, seed_count, margin_points):
    grid = {"network": NETWORKS, "seed": list(range(seed_count))}
    study = make_pending_results(tmp_path, grid, evaluation={"margin": margin_points})
    rng, conclusive_count = np.random.default_rng(seed_count), 0
    for _ in range(100):
        outcomes = sample_outcomes(rng, study.rows)
        results = add_outcomes(
            study,
            lambda row, outcomes=outcomes: outcomes[row.cell],
            image_count=int(rng.choice([150, 2000])),
        )
        analysis = StudyAnalysis(results)
        verdict = compute_verdict(analysis)
        recommendation = verdict.recommended
        means = {
            configuration: np.mean(scores)
            for configuration, rows in analysis.rows.items()
            if (scores := [row.accuracy for row in rows if row.status == "done"])
        }
        loss = max(means.values()) - means[recommendation.configuration]
        assert loss <= margin_points / 100 + 1e-9
        assert 0 <= recommendation.low <= recommendation.score <= recommendation.high <= 1
        assert recommendation.provisional == any(
            isinstance(value, str) for value in outcomes.values()
        )
        for comparison in verdict.primary + verdict.exploratory:
            if comparison.outcome in (Outcome.SUPERIOR, Outcome.INFERIOR):
                conclusive_count += 1
                loser = (
                    comparison.control
                    if comparison.outcome == Outcome.SUPERIOR
                    else comparison.treatment
                )
                assert loser != recommendation.configuration
    assert conclusive_count > 20


@pytest.mark.statistical
def test_recommend_similar_configurations_regret_bound_holds(tmp_path):
    study, is_bounded = make_pending_results(tmp_path), []
    true_scores = dict(zip(StudyAnalysis(study).rows, (0.7, 0.71, 0.72, 0.73), strict=True))
    by_names = {configuration[1:]: score for configuration, score in true_scores.items()}
    for seed in range(150):
        recommendation = make_verdict(
            study,
            lambda row: by_names[row.augmentation, row.regularization],
            image_count=200,
            seed=seed,
        ).recommended
        is_bounded.append(
            0.73 - true_scores[recommendation.configuration] <= recommendation.regret_bound
        )
    assert np.mean(is_bounded) >= 0.95
