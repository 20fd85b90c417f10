"""Classifies image files with a cell's model, or with a pushed one."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from augreg.components.datasets.file_listing import list_image_files
from augreg.components.datasets.readers.base import Item
from augreg.pipeline.deployment.inference import predict_images, resolve_model
from augreg.pipeline.formatting.units import format_count
from augreg.pipeline.storage.remote_inputs import fetch_files
from augreg.pipeline.storage.workspace import WorkspaceLike
from augreg.pipeline.warnings import warn
from augreg.schemas.errors import InputError
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE
from augreg.schemas.urls import is_url, register_url

if TYPE_CHECKING:
    from augreg.pipeline.execution.pool import Listener


class Prediction(NamedTuple):
    """The top-1 class of an image file, and its probability. An empty label abstains."""

    file: str
    label: str
    probability: float


def predict(
    cell: str | Path,
    paths: Sequence[str | Path],
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    *,
    tta: bool = False,
    min_probability: float = 0.0,
    study: str | None = None,
    listener: "Listener | None" = None,
) -> list[Prediction]:
    """Classify image files.

    On a CPU and without `tta`, a pushed model with an ONNX file does not import TensorFlow.

    Args:
        cell: A cell's id, a pushed model's path or URL, or `best` for the recommended
            configuration on all the images, which is trained first if necessary.
        paths: Image files, or directories to search for images. Their other files are skipped.
            A URL names an image, a prefix or an archive.
        workspace: The workspace, or its directory. A pushed model needs none.
        tta: Whether to average the probabilities over augmented views of each image.
        min_probability: The label is empty if its probability is below this value, from 0 to 1.
        study: The study to search. The default is all studies, or for `best` the latest run.
        listener: Called with each task and its events while a final model is built.

    Returns:
        One `(file, label, probability)` named tuple per image, in the order of `paths`.

    Raises:
        InputError: If `cell` has no usable model, a path is missing or has no images, an image
            is unreadable, or `min_probability` is out of range.
        RunError: If a worker failed, or the final model diverged or learned nothing.
    """
    if not 0 <= min_probability <= 1:
        raise InputError(f"min_probability must be from 0 to 1, got {min_probability:g}.")
    items = [item for path in paths for item in _list_items(path)]
    model = resolve_model(cell, workspace, study, listener)
    probabilities = predict_images(model, items, tta=tta)
    labels = [model.card.classes[index] for index in probabilities.argmax(1)]
    return [
        Prediction(item.name, "" if probability < min_probability else label, probability)
        for item, label, probability in zip(
            items, labels, probabilities.max(1).tolist(), strict=True
        )
    ]


def _list_items(location: str | Path) -> list[Item]:
    """Return the images at a path or a URL. A remote image is named by its URL."""
    if not is_url(location):
        return [Item(str(file), "", file) for file in _expand_path(Path(location))]
    url = register_url(str(location))
    root = fetch_files(url)
    return [
        Item(url if file == root else f"{url}/{file.relative_to(root)}", "", file)
        for file in _expand_path(root)
    ]


def _expand_path(path: Path) -> list[Path]:
    """Return the images below the directory `path`, or else `path` itself."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    files, skipped_count = list_image_files(path)
    if not files:
        raise InputError(f"there are no images in {path}.")
    if skipped_count:
        warn(f"skipped {format_count(skipped_count, 'hidden or non-image file')} in {path}.")
    return files
