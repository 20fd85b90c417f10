"""Detect the layouts with one file per image, which tables or the images' paths label."""

import dataclasses
from collections.abc import Sequence

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.layout_candidates import (
    Ambiguity,
    InferredSetting,
    LayoutCandidate,
    apply_inferred_settings,
)
from augreg.components.datasets.layout_inference import conflicts
from augreg.components.datasets.layout_inference.detection import (
    Detection,
    DetectionScore,
    InferredLayout,
)
from augreg.components.datasets.layout_inference.directories import infer_levels
from augreg.components.datasets.layout_inference.filenames import (
    infer_group_pattern,
    infer_label_pattern,
)
from augreg.components.datasets.layout_inference.masks import infer_mask_exclusion
from augreg.components.datasets.layout_inference.paths import (
    detect_labels_in_paths,
    make_folders_layout,
)
from augreg.components.datasets.layout_inference.tables import (
    TableSet,
    find_tables,
    list_table_names,
)
from augreg.components.datasets.readers.annotation_table import find_group_columns
from augreg.components.datasets.readers.label_checks import SINGLE_LABEL_REQUIREMENT
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.study.data_config import DataSettings

_TABLE_KEYS = ("layout", "tables", "path_column", "split_column", "label_column", "label_columns")


def detect_image_files(dataset_files: DatasetFiles, settings: DataSettings) -> Detection:
    """Detect the layout `table`, `folders` or `names`, after excluding segmentation masks."""
    images = {} if dataset_files.source_filename else dataset_files.list_images(settings)
    masks = infer_mask_exclusion(images, settings)
    unmasked_settings = apply_inferred_settings(settings, [masks])
    detection = _detect_labels(dataset_files, unmasked_settings)
    if not isinstance(layout := detection.result, InferredLayout):
        return detection
    inferred = {setting.key: setting for setting in layout.settings}
    if unmasked_settings.exclude != settings.exclude:
        # An inferred `exclude` already extends that of the masks.
        exclusion = inferred.get("exclude", masks._replace(reason=""))
        inferred["exclude"] = exclusion._replace(
            reason=f"{masks.reason} {exclusion.reason}".strip()
        )
    result = list(inferred.values())
    if images and layout.name != "table" and not settings.group:
        result += infer_group_pattern(dataset_files, apply_inferred_settings(settings, result))
    return Detection(dataclasses.replace(layout, settings=result))


def _detect_labels(dataset_files: DatasetFiles, settings: DataSettings) -> Detection:
    """Detect whether the labels come from tables, or from the paths."""
    if settings.layout in ("folders", "names"):
        return detect_labels_in_paths(dataset_files, settings)
    is_table_required = bool(dataset_files.source_filename) or any(
        getattr(settings, key) for key in _TABLE_KEYS
    )
    table_names = list_table_names(dataset_files, settings)
    may_use_directories = table_names and not is_table_required
    if may_use_directories and (levels := _infer_unambiguous_levels(dataset_files, settings)):
        return _detect_tables_with_class_directories(dataset_files, settings, table_names, levels)
    table_set = find_tables(dataset_files, settings, table_names)
    if isinstance(table_set, Ambiguity):
        return Detection(table_set)
    if table_set.tables:
        return _detect_table_labels(table_set, is_table_required=is_table_required)
    errors = list(table_set.errors.values())
    if is_table_required and (errors or not dataset_files.source_filename):
        return Detection(next(iter(errors), InputError(f"{settings.source} holds no table.")))
    detection = detect_labels_in_paths(dataset_files, settings, errors)
    return _check_unusable_annotations(table_set, detection)


def _check_unusable_annotations(table_set: TableSet, detection: Detection) -> Detection:
    """Return `detection`, unless it passes over a file that mentions the images."""
    if not (error := table_set.find_annotation_error()):
        return detection
    if not isinstance(layout := detection.result, InferredLayout):
        is_question = isinstance(layout, Ambiguity) and detection.score is DetectionScore.CONCLUSIVE
        return detection if is_question else Detection(error)
    settings = apply_inferred_settings(table_set.settings, layout.settings)
    default = conflicts.make_path_candidate(table_set.dataset_files, settings)
    return Detection(Ambiguity(f"{error} It may have the images' labels.", [default], default))


def _infer_unambiguous_levels(
    dataset_files: DatasetFiles, settings: DataSettings
) -> list[InferredSetting]:
    """Return the class directories' settings. If those are ambiguous, tables take precedence."""
    if settings.levels:
        return [InferredSetting("levels", list(settings.levels), "")]
    levels = infer_levels(dataset_files.list_images(settings), settings)
    return [] if isinstance(levels, Ambiguity) else levels


def _detect_tables_with_class_directories(
    dataset_files: DatasetFiles,
    settings: DataSettings,
    table_names: list[str],
    levels: list[InferredSetting],
) -> Detection:
    """Use a table only if it adds test labels, a split or groups to the class directories."""
    test_table = conflicts.infer_test_label_table(dataset_files, settings, levels)
    table_set = test_table or find_tables(dataset_files, settings, table_names)
    if isinstance(table_set, list):
        return Detection(_make_table_layout(table_set))
    if isinstance(table_set, Ambiguity):
        path_settings = apply_inferred_settings(settings, levels)
        default = conflicts.make_path_candidate(dataset_files, path_settings)
        return Detection(Ambiguity(table_set.question, [default, *table_set.candidates], default))
    layout = make_folders_layout(levels)
    if table_set.tables:
        return _compare_table_with_paths(table_set, layout)
    return _check_unusable_annotations(table_set, Detection(layout))


def _detect_table_labels(table_set: TableSet, *, is_table_required: bool) -> Detection:
    """Take the labels from a column of the tables, or else from the paths that they list."""
    settings = table_set.user_settings
    has_label_column = settings.label_column or settings.label_columns
    if not has_label_column and (settings.levels or settings.label_pattern):
        return _detect_table_groups(table_set, [])
    label_settings = table_set.infer_label_settings()
    if isinstance(label_settings, Ambiguity):
        pattern_settings = [] if is_table_required else _infer_matching_label_pattern(table_set)
        if not pattern_settings:
            return Detection(label_settings)
        return _detect_table_groups(table_set, pattern_settings)
    if label_settings:
        return _detect_table_groups(table_set, label_settings)
    error = InputError(
        f"{table_set.tables[0].path} has no column of classes (data.label_column) among "
        f"{format_truncated_list(table_set.tables[0].header, 8)}. Numbers to predict, captions and "
        f"boxes are other tasks: {SINGLE_LABEL_REQUIREMENT}, from a column, a directory or a name."
    )
    detection = detect_labels_in_paths(table_set.dataset_files, settings, [error])
    if not isinstance(detection.result, InferredLayout):
        # With no other labels, the task may be to recognize each subject or individual.
        if candidates := [
            LayoutCandidate(f"Each '{name}' is a class", {"label_column": name})
            for name in find_group_columns(table_set.tables)
        ]:
            if isinstance(detection.result, Ambiguity):
                candidates += detection.result.candidates
            return Detection(Ambiguity(str(error), candidates))
        return _check_unusable_annotations(table_set, detection)
    if is_table_required:
        return _detect_table_groups(table_set, detection.result.settings)
    return _compare_table_with_paths(table_set, detection.result)


def _infer_matching_label_pattern(table_set: TableSet) -> list[InferredSetting]:
    """Return the file names' label settings if a column agrees and the tables add metadata."""
    settings = table_set.settings
    inferred = infer_label_pattern(table_set.dataset_files.list_images(settings), settings)
    if isinstance(inferred, Ambiguity) or not inferred:
        return []
    return inferred if conflicts.detect_extra_metadata(table_set, inferred) is True else []


def _compare_table_with_paths(table_set: TableSet, path_layout: InferredLayout) -> Detection:
    """Keep `path_layout`, unless the tables add metadata to it or contradict it."""
    has_extra_metadata = conflicts.detect_extra_metadata(table_set, path_layout.settings)
    if isinstance(has_extra_metadata, Ambiguity):
        return Detection(has_extra_metadata)
    if has_extra_metadata:
        return _detect_table_groups(table_set, path_layout.settings)
    return Detection(path_layout)


def _detect_table_groups(
    table_set: TableSet, label_settings: Sequence[InferredSetting]
) -> Detection:
    group_settings = table_set.infer_group_settings(label_settings)
    if isinstance(group_settings, Ambiguity):
        return Detection(group_settings)
    return Detection(_make_table_layout([*table_set.inferred, *label_settings, *group_settings]))


def _make_table_layout(inferred: Sequence[InferredSetting]) -> InferredLayout:
    return InferredLayout("table", "A table describes the images.", inferred)
