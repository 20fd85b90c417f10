"""Sentences about similarity groups: what was checked, what was found, and what it changes."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from augreg.pipeline.analysis.similarity import SplitLeakage
from augreg.pipeline.formatting.units import format_count, format_percent
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.records.results import METRIC_NAMES
from augreg.schemas.records.similarity import SkipReason
from augreg.schemas.study.similarity import MIN_IMAGE_SIZE
from augreg.schemas.study.study_record import StudyRecord

_SKIP_REASONS = {
    SkipReason.SMALL_IMAGES: f"the images are smaller than {MIN_IMAGE_SIZE} pixels",
    SkipReason.WEIGHTS_UNAVAILABLE: "the weights of dinov2-small could not be fetched",
}


def describe_planned_grouping(record: StudyRecord) -> str | None:
    """Say before a run that images will be grouped, or why not; None if grouping is turned off."""
    if record.similarity_skip_reason:
        return (
            "The check for several images of one object was not made, since "
            f"{_SKIP_REASONS[record.similarity_skip_reason]}. If there are such images, the scores "
            "are too high unless data.group links them."
        )
    if not record.similarity:
        return None
    text = "Images that look like one object are grouped before training"
    if record.similarity.grouping.test_percent:
        return f"{text}. The test split holds out whole groups, so its size will differ."
    return f"{text}."


def iter_grouping_remarks(results: StudyResults) -> Iterator[str]:
    """Yield how many images were grouped and which classes that affects, or why none were."""
    record, summary = results.record, results.similarity_summary
    if not summary:
        if record.similarity_skip_reason and (text := describe_planned_grouping(record)):
            yield text
        return
    if not summary.group_count:
        yield f"No two of the {summary.image_count:,} images look like one object."
        return
    effect = f"Each group stays in one {'fold' if record.data.folds else 'split'}."
    if record.data.has_own_test:
        effect = "Your test split is kept, and each group counts as one sample."
    yield (
        f"{summary.grouped_image_count:,} of {summary.image_count:,} images are similar enough to "
        f"another to show the same object. They form {format_count(summary.group_count, 'group')} "
        f"of up to {summary.max_group_size:,} images. {effect}"
    )
    if names := [f"'{record.data.classes[label]}'" for label in summary.dominated_classes]:
        yield (
            f"One group holds most or all images of {format_truncated_list(names)}, so the score "
            "says little about new objects of such a class. Add images of other objects. If the "
            "group does show different objects, set data.similarity_groups to false."
        )


def describe_split_leakage(leakage: SplitLeakage, metric: str) -> str:
    """Say how many of the user's test images have a sibling in training, and score the others."""
    other_count = leakage.test_image_count - leakage.sibling_image_count
    text = (
        f"Of your {format_count(leakage.test_image_count, 'test image')}, "
        f"{leakage.sibling_image_count:,} may show the same object as a training image."
    )
    if not leakage.sibling_image_count:
        return text
    if leakage.score is None:
        return f"{text} A score on that split can be too high for new objects."
    return (
        f"{text} On the other {other_count:,}, the {METRIC_NAMES[metric]} is "
        f"{format_percent(leakage.score)}% ({format_percent(leakage.low)} to "
        f"{format_percent(leakage.high)}), which is the safer estimate for new objects."
    )


def serialize_grouping(results: StudyResults, leakage: SplitLeakage | None) -> dict[str, Any]:
    """Return the `similarity_groups` field of `augreg verdict --json`."""
    summary = results.similarity_summary
    fields = {"checked": bool(summary), "skip_reason": results.record.similarity_skip_reason}
    if not summary:
        return fields
    classes = results.record.data.classes
    return fields | {
        **summary.model_dump(exclude={"train_counts", "test_counts"}),
        "dominated_classes": [classes[label] for label in summary.dominated_classes],
        "test_split": leakage and asdict(leakage),
    }
