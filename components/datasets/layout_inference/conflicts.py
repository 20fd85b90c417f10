"""Compare tables with the labels and splits that the images' paths already give."""

from collections.abc import Sequence

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.file_listing import compile_path_patterns
from augreg.components.datasets.layout_candidates import (
    Ambiguity,
    InferredSetting,
    LayoutCandidate,
    apply_inferred_settings,
)
from augreg.components.datasets.layout_inference.columns import list_label_candidates
from augreg.components.datasets.layout_inference.tables import (
    TableSet,
    find_tables,
    list_table_names,
)
from augreg.components.datasets.readers.annotation_table import Entry, find_group_columns
from augreg.components.datasets.readers.image_folder import assign_labels_and_splits
from augreg.components.datasets.split_names import find_split_in_path
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.study.data_config import DataSettings


def detect_extra_metadata(
    table_set: TableSet, label_settings: Sequence[InferredSetting]
) -> bool | Ambiguity:
    """Detect whether the tables add a split or groups to the paths, or contradict the paths.

    `label_settings` are those that take the labels from the paths.
    """
    settings = apply_inferred_settings(table_set.settings, label_settings)
    values = {setting.key: setting.value for setting in label_settings}
    assignments = assign_labels_and_splits(table_set.dataset_files.list_images(settings), settings)
    entries = table_set.read_entries(values)
    if isinstance(entries, Ambiguity):
        return entries
    if not (labelled := [entry for entry in entries if entry.label]):
        return False
    path_candidate = make_path_candidate(table_set.dataset_files, settings)
    if conflict := _detect_label_conflict(table_set, entries, path_candidate):
        return conflict
    table_splits = [entry.split for entry in labelled]
    path_splits = [assignments[entry.name].split for entry in labelled]
    has_table_split = len(set(table_splits)) > 1 and table_splits != path_splits
    if not has_table_split and not find_group_columns(table_set.tables) and not settings.group:
        return False
    image_count = sum(bool(assignment.label) for assignment in assignments.values())
    is_partial = len({entry.name for entry in labelled}) < image_count
    if any(path_splits) if has_table_split else is_partial:
        question = f"{table_set.tables[0].name} and the directories differ in images or splits."
        table_candidate = LayoutCandidate("Follow the table", {"layout": "table"} | values)
        return Ambiguity(question, [table_candidate, path_candidate], path_candidate)
    return True


def make_path_candidate(dataset_files: DatasetFiles, settings: DataSettings) -> LayoutCandidate:
    """Return the candidate that ignores all tables, and takes the labels from the paths."""
    classes = format_truncated_list(sorted(_list_path_classes(dataset_files, settings)))
    layout = "names" if settings.label_pattern else "folders"
    return LayoutCandidate(f"The {layout} give the classes: {classes}", {"layout": layout})


def infer_test_label_table(
    dataset_files: DatasetFiles, settings: DataSettings, label_settings: Sequence[InferredSetting]
) -> list[InferredSetting] | Ambiguity:
    """Find a table that labels a flat test directory next to training class directories.

    `label_settings` are those of the class directories, whose `exclude` has the flat directories.
    Return the settings of the table layout, or an empty list if there is no such table.
    """
    path_settings = apply_inferred_settings(settings, label_settings)
    flat_directories = [path for path in path_settings.exclude if path not in settings.exclude]
    if path_settings.levels not in (("class",), ("split", "class")) or not flat_directories:
        return []
    classes = _list_path_classes(dataset_files, path_settings)
    flat_settings = settings.model_copy(update={"images": tuple(flat_directories)})
    for name in list_table_names(dataset_files, settings):
        if find_split_in_path(name, {}) == "train":
            continue
        table_set = find_tables(dataset_files, flat_settings, [name])
        if isinstance(table_set, Ambiguity):
            return table_set
        for table in table_set.tables:
            for column_name in table.header:
                if set(table.get_column(column_name)) <= classes:
                    return _make_test_table_settings(table_set, column_name, flat_directories)
    return []


def _make_test_table_settings(
    table_set: TableSet, label_column: str, flat_directories: list[str]
) -> list[InferredSetting] | Ambiguity:
    entries = table_set.read_entries({"label_column": label_column})
    if isinstance(entries, Ambiguity):
        return entries
    unlisted = [
        directory
        for directory in flat_directories
        if not any(map(compile_path_patterns([directory]).match, (entry.name for entry in entries)))
    ]
    if unlisted == flat_directories:
        return []
    excluded = [*table_set.user_settings.exclude, *unlisted]
    return [
        *table_set.inferred,
        InferredSetting("label_column", label_column, "The classes of the images that it lists."),
        InferredSetting("levels", ["split", "class"], "The directories give the other classes."),
        *([InferredSetting("exclude", excluded, "These have no labels.")] if unlisted else []),
    ]


def _list_path_classes(dataset_files: DatasetFiles, settings: DataSettings) -> set[str]:
    assignments = assign_labels_and_splits(dataset_files.list_images(settings), settings)
    return {assignment.label for assignment in assignments.values()} - {""}


def _detect_label_conflict(
    table_set: TableSet, path_entries: Sequence[Entry], path_candidate: LayoutCandidate
) -> Ambiguity | None:
    """Return an Ambiguity if there are label columns, and none maps one-to-one to the paths'."""
    candidates, has_label_name = list_label_candidates(table_set.tables, table_set.settings)
    path_labels = {(entry.table.name, entry.row): entry.label for entry in path_entries}
    for candidate in candidates:
        entries = table_set.read_entries({"unlabelled": [], **candidate.settings})
        if isinstance(entries, Ambiguity):
            return entries
        pairs = {(path_labels.get((entry.table.name, entry.row)), entry.label) for entry in entries}
        pairs = {pair for pair in pairs if all(pair)}
        if len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}):
            return None
    layout = path_candidate.settings["layout"]
    question = f"{table_set.tables[0].name} and the {layout} give different classes."
    default = None if has_label_name else path_candidate
    return Ambiguity(question, [*candidates, path_candidate], default) if candidates else None
