"""Select the reader for a layout."""

from collections.abc import Callable

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.file_types import get_suffix
from augreg.components.datasets.readers import (
    annotation_table,
    cifar,
    idx,
    image_folder,
    npz,
    parquet,
    tfrecord,
)
from augreg.components.datasets.readers.base import Source
from augreg.components.datasets.readers.class_names import apply_class_names
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings

# The layouts whose files each contain many images, in order of detection, with the predicate for
# the name of such a file.
CONTAINERS: dict[str, Callable[[str], bool]] = {
    "cifar": cifar.is_batch,
    "tfrecords": tfrecord.is_record_file,
    "idx": idx.is_idx,
    "parquet": parquet.is_parquet,
    "arrays": lambda name: get_suffix(name) == ".npz",
}


def read_source(dataset_files: DatasetFiles, settings: DataSettings) -> Source:
    """Open the data set with the reader of `settings.layout`, without inferring any setting.

    Raises:
        InputError: If the files do not match the layout.
    """
    source = _read_layout(dataset_files, settings)
    if not settings.class_names:
        return source
    path = dataset_files.source_files.get(
        settings.class_names, dataset_files.root / settings.class_names
    )
    return apply_class_names(source, path, settings)


def _read_layout(dataset_files: DatasetFiles, settings: DataSettings) -> Source:
    if settings.layout == "table":
        return annotation_table.read(dataset_files, settings)
    if settings.layout not in CONTAINERS:
        return image_folder.read(dataset_files.list_images(settings), settings)
    files = dataset_files.select_files(settings, CONTAINERS[settings.layout])
    if not files:
        raise InputError(f"{settings.source} has no files of the layout '{settings.layout}'.")
    if settings.layout == "cifar":
        return cifar.read(list(files.values()))
    if settings.layout == "arrays":
        return npz.read(next(iter(files.values())), dataset_files.cache)
    read = {"tfrecords": tfrecord.read, "parquet": parquet.read, "idx": idx.read}[settings.layout]
    return read(files, settings)
