"""Advice follows the cause that limits a study."""

import numpy as np
import pytest
from PIL import Image

from augreg.pipeline.analysis.diagnosis import Cause
from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.formatting.verdict import compute_verdict
from tests.fake_results import add_outcomes, load_advised_study, make_pending_results, make_verdict

AUGMENTATION_GRID = {"augmentation": ["none", "light"], "regularization": "none"}
FOLDS = {"source": "digits", "folds": 2}


def list_causes(verdict):
    return [advice.cause for advice in verdict.advice]


def test_advise_failed_and_pending_cells_reports_both(tmp_path):
    verdict = make_verdict(
        make_pending_results(tmp_path), lambda row: (0.8, "failed", "pending")[row.seed]
    )
    assert list_causes(verdict) == [Cause.FAILED_CELLS, Cause.PENDING_CELLS]


@pytest.mark.parametrize("train_scores", [(0.993, 0.993), (0.993, 0.95)])
def test_advise_fitted_models_on_few_test_groups_proposes_folds(tmp_path, train_scores):
    study = make_pending_results(tmp_path, AUGMENTATION_GRID)
    [advice] = make_verdict(
        study,
        lambda row: {"accuracy": 0.6, "train_score": train_scores[row.augmentation == "light"]},
        labels=np.arange(200) // 100,
        groups=np.arange(200) // 50,
    ).advice
    assert advice.cause == Cause.TOO_FEW_TEST_GROUPS
    assert load_advised_study(advice, study).data.folds == 5


def test_advise_fitted_models_at_chance_on_large_test_set_proposes_no_command(tmp_path):
    [advice] = make_verdict(make_pending_results(tmp_path), lambda row: 0.1).advice
    assert (advice.cause, advice.command) == (Cause.NO_GENERALIZATION, None)


@pytest.mark.parametrize("light_scores", [(0.86, 0.82), (0.55, 0.6)])
def test_advise_two_noisy_seeds_proposes_seeds(tmp_path, light_scores):
    scores = {"none": (0.5, 0.64), "light": light_scores}
    study = make_pending_results(tmp_path, AUGMENTATION_GRID | {"seed": [0, 1]})
    [advice] = make_verdict(
        study, lambda row: scores[row.augmentation][row.seed], image_count=360
    ).advice
    assert advice.cause == Cause.TOO_FEW_SEEDS
    assert len(load_advised_study(advice, study).grid[0].seed) > 2


def test_advise_erratic_seeds_on_large_test_set_proposes_seeds(tmp_path):
    scores = {"none": (0.4, 0.6, 0.8), "light": (0.8, 0.6, 0.4)}
    study = make_pending_results(tmp_path, AUGMENTATION_GRID)
    verdict = make_verdict(study, lambda row: scores[row.augmentation][row.seed])
    assert list_causes(verdict) == [Cause.TOO_FEW_SEEDS]


def test_advise_many_seeds_on_small_test_set_proposes_folds(tmp_path):
    study = make_pending_results(tmp_path, {"augmentation": "heavier", "seed": list(range(8))})
    [advice] = make_verdict(study, lambda row: 0.7, image_count=60).advice
    assert advice.cause == Cause.TOO_FEW_TEST_GROUPS
    assert load_advised_study(advice, study).data.folds == 5


@pytest.mark.slow
def test_advise_small_test_set_with_folds_proposes_no_wide_margin(tmp_path):
    study = make_pending_results(
        tmp_path, {"augmentation": "heavier", "seed": list(range(8))}, data=FOLDS
    )
    [advice] = make_verdict(
        study, lambda row: 0.7, image_count=20, labels=np.arange(20) % 10
    ).advice
    assert (advice.cause, advice.command) == (Cause.TOO_FEW_TEST_GROUPS, None)


@pytest.mark.slow
def test_advise_proposed_margin_is_small_and_makes_comparison_conclusive(tmp_path):
    grid = {"augmentation": "heavier", "seed": list(range(16))}
    study = make_pending_results(tmp_path, grid, data=FOLDS, evaluation={"margin": 0.1})
    [advice] = make_verdict(study, lambda row: 0.98, image_count=200).advice
    margin = load_advised_study(advice, study).evaluation.margin
    assert 0.1 < margin <= 3
    wider = make_pending_results(tmp_path, grid, data=FOLDS, evaluation={"margin": margin})
    assert make_verdict(wider, lambda row: 0.98, image_count=200).primary[0].is_conclusive


def make_rare_class_results(directory, metric, rare_count, *, folds=2, rare_accuracy=0.0):
    """Return results on two easy classes of 100 images and a class `unsure` of one group."""
    rng, names = np.random.default_rng(0), []
    for label, count in (("cat", 100), ("dog", 100), ("unsure", rare_count)):
        (directory / "photos" / label).mkdir(parents=True)
        for index in range(count):
            names.append(f"{label}/{label}{index}.png")
            pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(directory / "photos" / names[-1])
    data = {"source": "photos", "folds": folds}
    study = make_pending_results(
        directory, AUGMENTATION_GRID, data=data, evaluation={"metric": metric}
    )
    labels = np.repeat([0, 1, 2], [100, 100, rare_count])
    fields = {"accuracy": np.where(labels == 2, rare_accuracy, 0.96), "train_score": 0.667}
    groups = np.minimum(np.arange(len(labels)), 200)
    return add_outcomes(study, lambda row: fields, labels=labels, names=names, groups=groups)


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "macro_f1"])
@pytest.mark.parametrize("rare_count", [1, 40])
@pytest.mark.slow
def test_recommend_single_group_class_keeps_interval_narrow(tmp_path, metric, rare_count):
    results = make_rare_class_results(tmp_path, metric, rare_count)
    recommendation = compute_verdict(StudyAnalysis(results)).recommended
    assert recommendation.high - recommendation.low < 0.12


def test_advise_single_image_class_names_it_and_proposes_no_epochs(tmp_path):
    verdict = compute_verdict(
        StudyAnalysis(make_rare_class_results(tmp_path, "balanced_accuracy", 1))
    )
    assert verdict.advice[0].cause == Cause.UNLEARNABLE_CLASS
    assert "unsure" in verdict.advice[0].text
    assert Cause.TOO_FEW_EPOCHS not in list_causes(verdict)


def test_advise_single_image_class_command_removes_class(tmp_path):
    results = make_rare_class_results(tmp_path, "balanced_accuracy", 1)
    study = load_advised_study(compute_verdict(StudyAnalysis(results)).advice[0], results)
    assert resolve_study(study, results.store.workspace).data.classes == ("cat", "dog")


def test_advise_single_image_class_without_folds_names_it(tmp_path):
    results = make_rare_class_results(tmp_path, "balanced_accuracy", 1, folds=None)
    advice = compute_verdict(StudyAnalysis(results)).advice[0]
    assert advice.cause == Cause.UNLEARNABLE_CLASS
    assert "unsure" in advice.text


def test_recommend_learnable_class_with_one_test_image_is_not_blocked(tmp_path):
    study = make_pending_results(tmp_path, evaluation={"metric": "balanced_accuracy"})
    labels = np.repeat([0, 1, 2], [100, 100, 1])
    assert make_verdict(
        study, lambda row: np.where(labels == 2, 0, 0.96), labels=labels
    ).recommended
