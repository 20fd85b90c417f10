"""Describes each diagnosis, with the command that would remove its cause."""

from collections.abc import Sequence
from typing import NamedTuple

from augreg.pipeline.analysis.comparisons import ComparisonResult
from augreg.pipeline.analysis.diagnosis import Cause, Diagnosis, diagnose_study, list_exploded_rates
from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.formatting.configurations import describe_configuration
from augreg.pipeline.formatting.shell_commands import (
    format_exclude_command,
    format_lower_rate_command,
    format_more_epochs_command,
    format_run_command,
    format_seeds_setting,
    format_yaml_list,
)
from augreg.pipeline.formatting.units import format_count
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.study.config import NONE

_EPOCH_FACTOR = 3
_EPOCH_FACTOR_AT_CHANCE = 10

_TextAndCommand = tuple[str, str | None]


class Advice(NamedTuple):
    """An item of `advice` in `verdict --json`."""

    text: str
    command: str | None
    cause: Cause


def build_advice(analysis: StudyAnalysis, primary: Sequence[ComparisonResult]) -> list[Advice]:
    """Return the advice for the study, in descending order of priority."""
    return [
        Advice(*_format_diagnosis(analysis, diagnosis), diagnosis.cause)
        for diagnosis in diagnose_study(analysis, primary)
    ]


def _format_diagnosis(analysis: StudyAnalysis, diagnosis: Diagnosis) -> _TextAndCommand:
    if diagnosis.at_chance:
        return _format_chance_scores(analysis, diagnosis)
    statuses = [row.status for row in analysis.results.rows]
    match diagnosis.cause:
        case Cause.FAILED_CELLS:
            cells = format_count(statuses.count("failed"), "cell")
            return f"{cells} failed. Fix the cause, then run again.", format_run_command(analysis)
        case Cause.PENDING_CELLS:
            cells = format_count(statuses.count("pending"), "cell")
            return (
                f"This study has {cells} left, so the verdict may change. If it is not running "
                "now, continue it.",
                format_run_command(analysis),
            )
        case Cause.DIVERGED_CELLS:
            return _format_divergence(analysis)
        case Cause.UNLEARNABLE_CLASS:
            return _format_unlearnable_classes(analysis)
        case Cause.NO_COMPARISON:
            return _format_no_comparison(analysis)
        case Cause.TOO_FEW_SEEDS:
            return _format_more_seeds(analysis, diagnosis)
        case Cause.TOO_FEW_TEST_GROUPS:
            return _format_more_test_images(analysis, diagnosis)
        case _:
            return _format_short_training(analysis, diagnosis)


def _format_divergence(analysis: StudyAnalysis) -> _TextAndCommand:
    rows = analysis.results.rows
    diverged = [row for row in rows if row.status == "diverged"]
    text = "Every cell diverged, so there is no verdict. Lower the learning rate."
    if len(diverged) < len(rows):
        text = (
            f"{len(diverged)} of {len(rows)} cells diverged. Their configurations get no verdict, "
            "since the seeds that survived are a biased sample. Lower the learning rate."
        )
    rates = [row.learning_rate for row in diverged if row.learning_rate]
    return text, format_lower_rate_command(analysis, min(rates)) if rates else None


def _format_unlearnable_classes(analysis: StudyAnalysis) -> _TextAndCommand:
    class_ids = analysis.unlearnable_classes
    classes = analysis.results.record.data.classes
    names = format_truncated_list([f"'{classes[class_id]}'" for class_id in class_ids])
    subject = f"The class {names}" if len(class_ids) == 1 else f"Each of the classes {names}"
    return (
        f"{subject} cannot be both trained on and tested, since it has a single image, a single "
        "group or no training image. Where it is tested, it counts as wrong in every score. Add "
        "images of other objects to it, or leave it out with `data.exclude`.",
        format_exclude_command(analysis, class_ids),
    )


def _format_chance_scores(analysis: StudyAnalysis, diagnosis: Diagnosis) -> _TextAndCommand:
    at_chance = diagnosis.at_chance
    finished_count = sum(bool(analysis.get_rows_by_seed(other)) for other in analysis.rows)
    subject = f"Of {finished_count} configurations, {len(at_chance)} did not clearly beat"
    if len(at_chance) == finished_count:
        subject = "No model clearly beat"
    elif len(at_chance) == 1:
        name = describe_configuration(analysis, at_chance[0])
        subject = f"The models of {name} did not clearly beat"
    text = f"{subject} guessing, which scores {100 * analysis.scorer.chance_score:.1f}%."
    match diagnosis.cause:
        case Cause.TOO_FEW_TEST_GROUPS:
            text += " The test set has too few independent images or groups to show it."
            if not diagnosis.fold_count:
                return f"{text} Add images of other objects.", None
            setting = f"data.folds={diagnosis.fold_count}"
            return f"{text} Folds test more of them.", format_run_command(analysis, setting)
        case Cause.NO_GENERALIZATION:
            return (
                f"{text} They did learn their own training images, so check the labels, add "
                "images, or use a pretrained network.",
                None,
            )
        case Cause.EXPLODED_WEIGHTS:
            rate = min(list_exploded_rates(analysis, at_chance))
            text += " Their weights grew huge, so lower the learning rate."
            return text, format_lower_rate_command(analysis, rate)
        case _:
            text += " Train for longer; if that changes nothing, try another learning rate."
            return text, format_more_epochs_command(
                analysis, at_chance, factor=_EPOCH_FACTOR_AT_CHANCE
            )


def _format_no_comparison(analysis: StudyAnalysis) -> _TextAndCommand:
    augmentations = list(dict.fromkeys(item.augmentation for item in analysis.rows))
    regularizations = list(dict.fromkeys(item.regularization for item in analysis.rows))
    prefix = "There is no augmentation or regularizer to compare"
    if augmentations == regularizations == [NONE]:
        settings = ("grid.augmentation=[none,light]", "grid.regularization=[none,decay+dropout]")
        return f"{prefix}: add some to the grid.", format_run_command(analysis, *settings)
    for axis, names in (("regularization", regularizations), ("augmentation", augmentations)):
        if NONE not in names:
            setting = f"grid.{axis}={format_yaml_list([NONE, *names])}"
            return (
                f"There is no control to compare with: add `none` to the grid's {axis}.",
                format_run_command(analysis, setting),
            )
    return f"{prefix} with a control that has the same network and other settings.", None


def _describe_expected_effect(diagnosis: Diagnosis) -> str:
    count = len(diagnosis.comparisons)
    if not diagnosis.is_sufficient:
        return f"will narrow the {'interval' if count == 1 else 'intervals'}, but may not suffice."
    target = "it" if count == 1 else f"the nearest of the {count} open comparisons"
    return f"should settle {target}, if the difference stays about as measured."


def _format_more_seeds(analysis: StudyAnalysis, diagnosis: Diagnosis) -> _TextAndCommand:
    assert diagnosis.seed_count
    current_count = min(len(comparison.seeds) for comparison in diagnosis.comparisons)
    text = "One seed cannot show how much training varies, so seeds are the limit."
    if current_count > 1:
        text = (
            f"Seeds are the limit: about {diagnosis.seed_count} in place of {current_count} "
            f"{_describe_expected_effect(diagnosis)}"
        )
    return text, format_run_command(analysis, format_seeds_setting(analysis, diagnosis.seed_count))


def _format_more_test_images(analysis: StudyAnalysis, diagnosis: Diagnosis) -> _TextAndCommand:
    assert diagnosis.seed_count
    image_count, effect = len(analysis.scorer.labels), _describe_expected_effect(diagnosis)
    text = "Test images are the limit."
    if diagnosis.fold_count:
        settings = [f"data.folds={diagnosis.fold_count}"]
        if diagnosis.seed_count > min(
            len(comparison.seeds) for comparison in diagnosis.comparisons
        ):
            settings.append(format_seeds_setting(analysis, diagnosis.seed_count))
        return (
            f"{text} Folds test {diagnosis.test_image_count:,} images instead of {image_count:,}, "
            f"and with {diagnosis.seed_count} seeds that {effect}",
            format_run_command(analysis, *settings),
        )
    amount = f"About {diagnosis.test_image_count:,}" if diagnosis.test_image_count else "More"
    text += f" {amount} in place of {image_count:,}, with {diagnosis.seed_count} seeds, {effect}"
    if diagnosis.margin_points is None:
        return text, None
    return (
        f"{text} If {diagnosis.margin_points:g} points would not change your choice, make that "
        "the margin; nothing trains again.",
        format_run_command(analysis, f"evaluation.margin={diagnosis.margin_points:g}"),
    )


def _format_short_training(analysis: StudyAnalysis, diagnosis: Diagnosis) -> _TextAndCommand:
    by_trailing = {
        comparison.order_by_score()[0]: comparison for comparison in diagnosis.comparisons
    }
    train_scores = {trailing: analysis.get_train_score(trailing) or 0 for trailing in by_trailing}
    slowest = min(train_scores, key=train_scores.__getitem__)
    comparison = by_trailing[slowest]
    added_techniques = slowest.techniques - comparison.order_by_score()[1].techniques
    subject = "regularizer" if "regularization" in dict(added_techniques) else "augmentation"
    low, high = comparison.interval
    claim = "More epochs may favour" if low <= 0 <= high else "This study is too short to blame"
    return (
        f"{claim} the {subject}: {describe_configuration(analysis, slowest)} had not finished "
        f"learning, and scores only {100 * train_scores[slowest]:.1f}% on its own training images. "
        "The verdict holds for this length of training.",
        format_more_epochs_command(analysis, list(by_trailing), factor=_EPOCH_FACTOR),
    )
