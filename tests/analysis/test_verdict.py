"""The verdict's outcomes, sentences and advice, on synthetic predictions."""

import dataclasses
import itertools
import json
import re

import numpy as np
import pytest

from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.analysis.recommendation import require_recommendation
from augreg.pipeline.formatting import tables
from augreg.pipeline.formatting.verdict import compute_verdict
from augreg.pipeline.statistics.outcomes import Outcome
from augreg.pipeline.storage.predictions import load_prediction_array
from augreg.schemas.errors import InputError
from augreg.schemas.study.config import EvaluationSettings
from tests.fake_results import add_outcomes, load_advised_study, make_pending_results, make_verdict

ON_TOP = "Explicit regularization on top of augmentation: "


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return make_pending_results(tmp_path_factory.mktemp("study"))


def make_accuracy_fn(augmentation, regularization, base=0.7):
    return lambda row: (
        base
        + augmentation * (row.augmentation != "none")
        + regularization * (row.regularization != "none")
    )


def compute_verdict_for_pairs(results, pairs):
    """Return the verdict of `results` with the (treatment, control) `pairs` as its comparisons."""
    arms = [[{"augmentation": a, "regularization": r} for a, r in pair] for pair in pairs]
    settings = EvaluationSettings(comparisons=[{"treatment": t, "control": c} for t, c in arms])
    study = results.record.study.model_copy(update={"evaluation": settings})
    record = results.record.model_copy(update={"study": study})
    return compute_verdict(StudyAnalysis(dataclasses.replace(results, record=record)))


def test_findings_different_outcomes_name_their_augmentation_and_network(tmp_path):
    networks, augmentations = ("quick", "wrn"), ("light", "heavier")
    grid = {"network": networks, "augmentation": ["none", *augmentations], "regularization": "none"}
    gains = {("quick", "light"): 0.2, ("wrn", "heavier"): -0.2}
    verdict = make_verdict(
        make_pending_results(tmp_path, grid),
        lambda row: 0.7 + gains.get((row.network, row.augmentation), 0),
    )
    named = [
        tuple(name for name in (*networks, *augmentations) if name in finding.text)
        for finding in verdict.findings
        if finding.is_conclusive
    ]
    assert set(named) >= gains.keys()


def test_findings_control_with_more_techniques_follow_the_scores(study):
    results = add_outcomes(study, make_accuracy_fn(0.2, -0.4))
    verdict = compute_verdict_for_pairs(results, [(("heavier", "none"), ("heavier", "dropout"))])
    assert verdict.findings[0].text.startswith(ON_TOP + "hurts (measured: -")
    assert verdict.primary[0].outcome == Outcome.SUPERIOR
    assert verdict.primary[0].estimate.mean > 0.3
    verdict = compute_verdict_for_pairs(results, [(("none", "none"), ("heavier", "none"))])
    assert verdict.findings[0].text.startswith("Augmentation: helps (measured: +")
    verdict = compute_verdict_for_pairs(results, [(("none", "dropout"), ("heavier", "none"))])
    assert verdict.findings[0].text.startswith(
        "Comparing heavier augmentation with no regularizer against dropout without "
        "augmentation: "
        "the first is better (measured: +"
    )


@pytest.mark.statistical
def test_headlines_swapped_treatment_and_control_are_unchanged(tmp_path):
    grid = {
        "augmentation": ["none", "light", "heavier"],
        "regularization": ["none", "dropout", "decay+dropout"],
    }
    study = make_pending_results(tmp_path, grid)
    rng, seen_outcomes = np.random.default_rng(0), set()
    arms = list(itertools.product(*grid.values()))
    for trial in range(12):
        true_scores = dict(
            zip(arms, 0.95 - rng.choice([0, 0, 0.01, 0.03, 0.2, 0.85], 9), strict=True)
        )
        results = add_outcomes(
            study,
            lambda row, true_scores=true_scores: {
                "accuracy": (accuracy := true_scores[row.augmentation, row.regularization]),
                "train_score": accuracy + 0.04,
            },
            image_count=int(rng.choice([200, 3000])),
            seed=trial,
        )
        for _ in range(3):
            pairs = [[arms[i] for i in rng.choice(9, 2, replace=False)] for _ in range(3)]
            first, second = (
                compute_verdict_for_pairs(results, pairs),
                compute_verdict_for_pairs(results, [p[::-1] for p in pairs]),
            )
            assert first.headlines == second.headlines
            for one, other in zip(first.primary, second.primary, strict=True):
                assert one.interval == pytest.approx([-end for end in other.interval[::-1]])
                assert (one.outcome, one.is_conclusive) == (
                    other.outcome.reverse(),
                    other.is_conclusive,
                )
                assert one.outcome != Outcome.SUPERIOR or one.estimate.mean > 0
                seen_outcomes.add(one.outcome)
    assert len(seen_outcomes) >= 6


@pytest.mark.statistical
def test_comparisons_equal_configurations_are_rarely_significant(study):
    verdicts = [
        make_verdict(study, make_accuracy_fn(0, 0), image_count=300, seed=seed)
        for seed in range(100)
    ]
    is_significant = [
        any(item.outcome in (Outcome.SUPERIOR, Outcome.INFERIOR) for item in verdict.primary)
        for verdict in verdicts
    ]
    assert np.mean(is_significant) <= 0.07


def test_comparison_upper_bound_below_margin_is_non_superior(study):
    verdict = make_verdict(study, make_accuracy_fn(0.1, -0.012), seed=1)
    comparison = verdict.primary[1]
    assert comparison.interval[0] < -0.01 < 0 < comparison.interval[1] < 0.01
    assert (comparison.outcome, comparison.is_conclusive, verdict.advice) == (
        Outcome.NON_SUPERIOR,
        True,
        [],
    )
    bound = float(re.match(ON_TOP + r"adds at most (\S+) points", verdict.findings[1].text)[1])
    assert 0 <= bound - 100 * comparison.interval[1] < 0.1
    assert verdict.decision[0] == "Use heavier augmentation with no regularizer."


def test_verdict_models_at_chance_has_no_finding_or_recommendation(study):
    verdict = make_verdict(study, lambda row: 0.1, image_count=10_000)
    assert {(item.outcome, item.is_conclusive) for item in verdict.primary} == {
        (Outcome.AT_CHANCE, False)
    }
    assert verdict.as_json()["recommended"] is None
    assert not re.search("no difference|measured", " ".join(verdict.headlines))
    verdict = make_verdict(study, lambda row: {"accuracy": 0.1, "train_score": 0.1})
    assert "No model clearly beat guessing, which scores 10.0%" in verdict.advice[0].text
    assert load_advised_study(verdict.advice[0], study).training.epochs > study.rows[0].max_epochs


def test_advise_exploded_weights_proposes_lower_learning_rate(study):
    exploded = {"accuracy": 0.1, "train_score": 0.1, "weight_norm": 45_000, "learning_rate": 1000.0}
    [advice] = make_verdict(study, lambda row: exploded).advice
    assert load_advised_study(advice, study).training.learning_rate == 0.05


def test_verdict_all_cells_diverged_recommends_nothing(study):
    results = add_outcomes(study, lambda row: "diverged")
    assert "every cell diverged" in compute_verdict(StudyAnalysis(results)).headlines[0]
    with pytest.raises(InputError, match="recommends nothing"):
        require_recommendation(results)


def test_verdict_diverged_seed_is_inconclusive_and_not_recommended(study):
    def get_outcome(row):
        is_best = (row.augmentation, row.regularization) == ("heavier", "dropout")
        return "diverged" if is_best and row.seed == 1 else make_accuracy_fn(0.1, 0.1)(row)

    verdict = make_verdict(study, get_outcome)
    assert [item.outcome for item in verdict.primary] == [Outcome.SUPERIOR, Outcome.INCONCLUSIVE]
    assert len(verdict.recommended.configuration.techniques) == 1
    assert "1 of 12 cells diverged" in verdict.advice[0].text


def test_ensemble_score_seeds_with_different_subsets_is_none(tmp_path):
    results = add_outcomes(
        make_pending_results(tmp_path, {"train_percent": [10, 100]}), make_accuracy_fn(0, 0)
    )
    analysis = StudyAnalysis(results)
    for configuration, rows in analysis.rows.items():
        is_correct = sum(load_prediction_array(row, "plain") for row in rows).argmax(
            1
        ) == load_prediction_array(rows[0], "labels")
        is_shared = configuration.factors.train_percent == 100
        assert analysis.compute_ensemble_score(configuration) == (
            is_correct.mean() if is_shared else None
        )


def test_tables_small_train_percent_show_actual_image_count(tmp_path):
    study = make_pending_results(tmp_path, {"train_percent": 1})
    results = add_outcomes(
        study, lambda row: {"accuracy": 0.5, "train_examples": 50 + 10 * row.seed}
    )
    assert "| 1% (50 to 70 images) |" in tables.format_markdown([results])
    assert r"1\% (50 to 70 images)" in tables.format_latex([results])


@pytest.mark.parametrize(
    ("field", "old", "new"),
    [
        ("device", "CPU", "GPU"),
        ("libraries", "Keras 3.1", "Keras 3.9"),
        ("precision", "float32", "mixed_float16"),
    ],
)
def test_evidence_different_environments_names_both(study, field, old, new):
    verdict = make_verdict(
        study, lambda row: {"accuracy": 0.8, field: old if row.regularization == "none" else new}
    )
    evidence = [fields["evidence"] for fields in verdict.as_json()["contrasts"]]
    assert [f"{new} against {old}" in text for text in evidence] == [False, True]
    assert any(f"{new} against {old}" in line for line in verdict.headlines)


@pytest.mark.parametrize("augmentations", [["none"], ["light", "heavier"]])
def test_advise_no_comparison_proposes_grid_with_control(tmp_path, augmentations):
    study = make_pending_results(
        tmp_path, {"augmentation": augmentations, "regularization": "none"}
    )
    [advice] = make_verdict(study, make_accuracy_fn(0, 0)).advice
    assert ("add `none`" in advice.text) == ("none" not in augmentations)
    [grid] = load_advised_study(advice, study).grid
    assert "none" in grid.augmentation
    assert len(grid.augmentation) > 1


@pytest.mark.slow
def test_advise_too_few_seeds_proposes_conclusive_seed_count(tmp_path):
    def get_outcome(row):
        return (
            make_accuracy_fn(0.03, 0)(row) + 0.012 * (row.augmentation != "none") * (-1) ** row.seed
        )

    study = make_pending_results(tmp_path, {"regularization": "none", "seed": [4, 5]})
    [advice] = make_verdict(study, get_outcome, image_count=5000).advice
    assert advice.text.startswith("Seeds are the limit")
    seeds = load_advised_study(advice, study).grid[0].seed
    assert seeds[:2] == (4, 5)
    larger = make_pending_results(tmp_path, {"regularization": "none", "seed": seeds})
    assert (
        make_verdict(larger, get_outcome, image_count=5000).primary[0].outcome == Outcome.SUPERIOR
    )


def test_advise_one_seed_proposes_three(tmp_path):
    study = make_pending_results(tmp_path, {"seed": 0})
    verdict = make_verdict(study, make_accuracy_fn(0.2, 0))
    assert not any(finding.is_conclusive for finding in verdict.findings)
    assert load_advised_study(verdict.advice[0], study).grid[0].seed == (0, 1, 2)
    assert verdict.recommended.axes["augmentation"] == "heavier"


def test_recommend_several_sizes_selects_simplest_with_most_data(tmp_path):
    study = make_pending_results(tmp_path, {"train_percent": [10, 50]})
    verdict = make_verdict(
        study, lambda row: make_accuracy_fn(0.1, 0.004)(row) + 0.1 * (row.train_percent == 10)
    )
    recommended = json.loads(json.dumps(verdict.as_json()))["recommended"]
    assert (
        recommended.items()
        >= {"augmentation": "heavier", "regularization": "none", "train_percent": 50}.items()
    )
    assert recommended["score"] == pytest.approx(0.8, abs=0.03)
    [on_top] = [
        comparison
        for comparison in verdict.primary
        if comparison.control == verdict.recommended.configuration
    ]
    assert recommended["most_lost"] == pytest.approx(on_top.interval[1])
    assert make_verdict(study, make_accuracy_fn(0.1, 0.1)).recommended.regret_bound == 0


@pytest.mark.parametrize(("train_score", "is_short"), [(0.8, True), (0.995, False)])
def test_advise_unconverged_loser_proposes_more_epochs(study, train_score, is_short):
    def get_outcome(row):
        score = train_score if row.regularization == "dropout" else 1.0
        return {"accuracy": make_accuracy_fn(0.1, -0.1)(row), "train_score": score}

    verdict = make_verdict(study, get_outcome)
    assert ("too short to blame the regularizer" in " ".join(verdict.headlines)) == is_short
    for advice in verdict.advice:
        assert load_advised_study(advice, study).training.epochs > study.rows[0].max_epochs


def test_advise_unconverged_side_within_noise_claims_no_loss(study):
    def get_outcome(row):
        score = 0.8 if row.regularization == "dropout" else 1.0
        return {"accuracy": make_accuracy_fn(0.1, -0.015)(row), "train_score": score}

    text = " ".join(make_verdict(study, get_outcome).headlines)
    assert "More epochs may favour the regularizer" in text
    assert "blame" not in text


def test_analysis_folds_counts_only_complete_seeds_in_one_image_order(tmp_path):
    study = make_pending_results(tmp_path, data={"source": "digits", "folds": 3})
    results = add_outcomes(
        study, lambda row: "pending" if (row.seed, row.fold) == (2, 1) else 0.8, image_count=900
    )
    analysis = StudyAnalysis(results)
    for configuration, rows in analysis.rows.items():
        estimate = analysis.estimate_score(configuration)
        assert estimate.seed_count == 2
        assert estimate.mean == pytest.approx(
            np.mean([row.accuracy for row in rows if row.seed < 2])
        )
        assert analysis.compute_ensemble_score(configuration) is None
    # The seeds' errors are correlated only if their folds are joined in the same order.
    first, second = (analysis.load_predictions(configuration, s).predicted for s in (0, 1))
    labels = analysis.scorer.labels
    assert np.corrcoef(first == labels, second == labels)[0, 1] > 0.4
    assert "(n = 2, 1 pending)" in tables.format_markdown([results])


def test_comparisons_extra_axes_are_held_fixed(tmp_path):
    study = make_pending_results(tmp_path, {"epochs": [5, 50], "optimizer": ["sgd", "adamw"]})
    results = add_outcomes(
        study, lambda row: make_accuracy_fn(0.1, 0, 0.5)(row) + row.max_epochs / 200
    )
    verdict = compute_verdict(StudyAnalysis(results))
    assert len(verdict.primary) == 8
    assert all(item.treatment.factors == item.control.factors for item in verdict.primary)
    assert verdict.recommended.axes["epochs"] == 50
    assert "(50 epochs, " in verdict.decision[0]
    assert "| 50 epochs, adamw |" in tables.format_markdown([results])


def test_verdict_linear_probe_has_scope_remark(study):
    def to_linear_probe(planned):
        training = planned.cell.training.model_copy(update={"is_head_only": True})
        return planned.model_copy(
            update={"cell": planned.cell.model_copy(update={"training": training})}
        )

    record = study.record.model_copy(
        update={"cells": tuple(map(to_linear_probe, study.record.cells))}
    )
    verdict = make_verdict(dataclasses.replace(study, record=record), make_accuracy_fn(0.1, 0))
    assert any("about that head alone" in line for line in verdict.headlines)
    assert not make_verdict(study, make_accuracy_fn(0.1, 0)).remarks


def test_remarks_different_devices_are_independent_of_comparison_order(study):
    results = add_outcomes(
        study,
        lambda row: {"accuracy": 0.8, "device": "CPU" if row.augmentation == "none" else "GPU"},
    )
    pair = [("heavier", "none"), ("none", "none")]
    first, second = (compute_verdict_for_pairs(results, [order]) for order in (pair, pair[::-1]))
    assert first.remarks == second.remarks != []
