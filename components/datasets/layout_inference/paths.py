"""Detect labels in the images' paths, or diagnose why a data set has no labels."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.file_types import (
    UNSUPPORTED_DATA_FORMATS,
    UNSUPPORTED_IMAGE_FORMATS,
    format_unsupported_message,
    get_suffix,
)
from augreg.components.datasets.layout_candidates import Ambiguity, InferredSetting
from augreg.components.datasets.layout_inference.detection import (
    Detection,
    DetectionScore,
    InferredLayout,
    select_best,
)
from augreg.components.datasets.layout_inference.directories import infer_levels
from augreg.components.datasets.layout_inference.filenames import infer_label_pattern
from augreg.components.datasets.readers.label_checks import SINGLE_LABEL_REQUIREMENT
from augreg.components.remote.mirror import get_local_path
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.study.data_config import DataSettings


def detect_labels_in_paths(
    dataset_files: DatasetFiles, settings: DataSettings, table_errors: Sequence[InputError] = ()
) -> Detection:
    """Detect the layout `folders` or `names`. Failing that, report the first of `table_errors`."""
    is_file = dataset_files.source_filename and not table_errors
    if not (images := {} if is_file else dataset_files.list_images(settings)):
        error = _make_no_images_error(dataset_files.source_files, settings)
        return Detection(next(iter(table_errors), error))

    def run_detectors() -> Iterator[Detection]:
        if settings.label_pattern and settings.layout != "folders":
            yield Detection(_make_names_layout([]))
        if settings.layout != "names":
            levels = [] if settings.levels else infer_levels(images, settings)
            if isinstance(levels, Ambiguity):
                is_weak = len(levels.candidates) < 2
                yield Detection(levels, DetectionScore.WEAK) if is_weak else Detection(levels)
            elif levels or settings.levels:
                yield Detection(make_folders_layout(levels))
        if settings.layout != "folders" and (pattern := infer_label_pattern(images, settings)):
            yield Detection(
                pattern if isinstance(pattern, Ambiguity) else _make_names_layout(pattern)
            )
        if suffixes := set(map(get_suffix, images)) & UNSUPPORTED_IMAGE_FORMATS.keys():
            message = f"{settings.source}: {format_unsupported_message(min(suffixes))}."
            yield Detection(InputError(message), DetectionScore.DIAGNOSIS)
        yield from (Detection(error, DetectionScore.DIAGNOSIS) for error in table_errors)
        message = f"{settings.source}: {_explain_missing_labels(images, dataset_files)}"
        yield Detection(InputError(message), DetectionScore.FALLBACK)

    return select_best(run_detectors())


def make_folders_layout(inferred: Sequence[InferredSetting]) -> InferredLayout:
    """Return the layout in which directories are the classes, with the `inferred` settings."""
    return InferredLayout("folders", "The folders give the classes.", inferred)


def _make_names_layout(inferred: Sequence[InferredSetting]) -> InferredLayout:
    return InferredLayout("names", "The files' names give the classes.", inferred)


def _explain_missing_labels(images: Collection[str], dataset_files: DatasetFiles) -> str:
    stems = {Path(name).stem for name in images}
    for name in dataset_files.source_files:
        if get_suffix(name) in (".txt", ".xml", ".json") and Path(name).stem in stems:
            return (
                f"files such as {name} each annotate one image, as boxes or captions do, and "
                f"{SINGLE_LABEL_REQUIREMENT}, from its directory, its name or a table."
            )
    return (
        "each image must be in a directory named after its class, with at least two classes, or be "
        "listed in a table, or have its class in its name (data.label_pattern). These are not: "
        f"{format_truncated_list(list(images))}."
    )


def _make_no_images_error(names: Collection[str], settings: DataSettings) -> InputError:
    suffix_counts = Counter(get_suffix(name.removesuffix(".gz")) for name in names).most_common()
    for suffix, _ in suffix_counts:
        if suffix in UNSUPPORTED_IMAGE_FORMATS or suffix in UNSUPPORTED_DATA_FORMATS:
            return InputError(f"{settings.source}: {format_unsupported_message(suffix)}.")
    if get_local_path(settings.source).is_file() and len(names) == 1:
        return InputError(
            f"data.source: {settings.source} is not a directory, a zip or tar archive, a table, an "
            ".npz, a Parquet or a TFRecord file. For CIFAR or MNIST, pass the files' directory."
        )
    contents = "".join(f" It has {count:,} {suffix} files." for suffix, count in suffix_counts[:1])
    return InputError(f"{settings.source}: there are no images in it.{contents}")
