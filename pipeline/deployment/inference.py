"""Resolves the MODEL argument of a command, and computes that model's probabilities.

A pushed model needs neither a workspace nor TensorFlow, so both are imported on demand.
"""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from augreg.components.datasets.decoding import UnreadableError
from augreg.components.datasets.preprocessing import load_image
from augreg.components.datasets.readers.base import Item, map_items
from augreg.components.serving_directory import find_served_version
from augreg.models.hardware import list_visible_gpus
from augreg.pipeline.environment import redirect_native_stderr
from augreg.pipeline.storage.glob_safe_paths import get_glob_safe_path
from augreg.pipeline.storage.remote_inputs import fetch_model
from augreg.pipeline.storage.workspace import WorkspaceLike
from augreg.schemas.errors import InputError
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.model_card import MODEL_CARD_FILE, ONNX_FILE, ModelCard
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.study.config import TTA_VIEWS
from augreg.schemas.urls import is_url

if TYPE_CHECKING:
    from augreg.pipeline.deployment.final_model import SelectedModel
    from augreg.pipeline.execution.pool import Listener

Pixels = NDArray[np.uint8]
Probabilities = NDArray[np.float32]
# A function of a batch of images, and its batch size.
BatchPredictor = tuple[Callable[[Pixels], Probabilities], int]

_MIN_PREFETCH_IMAGE_COUNT = 64


@dataclass(frozen=True)
class ResolvedModel:
    """An exported model.

    Attributes:
        directory: Its SavedModel.
        card: Its model card.
        view_count: The number of views for test-time augmentation.
        selected: Its nodes in the workspace, or None for a pushed model.
    """

    directory: Path
    card: ModelCard
    view_count: int
    selected: "SelectedModel | None" = None


def resolve_model(
    name: str | Path, workspace: WorkspaceLike, study: str | None, listener: "Listener | None"
) -> ResolvedModel:
    """Return the model that `name` refers to, after training and exporting it if necessary.

    Args:
        name: A cell's id, `best`, or the path or URL of a serving directory or a version.
        workspace: The workspace, or its directory. A pushed model needs none.
        study: The study to search. The default is all studies, or for `best` the latest run.
        listener: Called with each task and its events while a final model is built.

    Raises:
        InputError: If `name` has no usable model.
        RunError: If a worker failed, or the final model diverged or learned nothing.
    """
    if directory := _find_pushed_model(str(name)):
        return ResolvedModel(directory, read_model_card(directory), TTA_VIEWS)
    from augreg.pipeline.deployment.final_model import (
        build_model,
        create_model_executor,
        select_model,
    )
    from augreg.pipeline.execution.run import ignore_event

    selected = select_model(str(name), workspace, study)
    with create_model_executor(selected, listener or ignore_event) as executor:
        selected = build_model(selected, executor)
    view_count = selected.cell_nodes.cell.evaluation.tta_views
    return ResolvedModel(selected.path, read_model_card(selected.path), view_count, selected)


def predict_images(model: ResolvedModel, items: Sequence[Item], *, tta: bool) -> Probabilities:
    """Return the probabilities (N, classes) of `items`, in the order of `model.card.classes`.

    A model with an ONNX file runs in ONNX Runtime, unless `tta` is set or a GPU is visible.

    Raises:
        InputError: If an image is unreadable. The message lists all such images.
    """
    batches, error_messages = [np.empty((0, len(model.card.classes)), np.float32)], []
    with _open_predictor(model, tta=tta) as (predict_batch, batch_size):
        chunk_size = batch_size * math.ceil(_MIN_PREFETCH_IMAGE_COUNT / batch_size)
        for loaded in _prefetch_images(items, model.card.preparation, chunk_size):
            error_messages += [message for message in loaded if isinstance(message, str)]
            if not error_messages:
                starts = range(0, len(loaded), batch_size)
                batches += [
                    predict_batch(np.stack(loaded[start : start + batch_size])) for start in starts
                ]
    if error_messages:
        raise InputError(f"{len(error_messages):,} images are unreadable:{''.join(error_messages)}")
    return np.concatenate(batches)


@contextlib.contextmanager
def _open_predictor(model: ResolvedModel, *, tta: bool) -> Iterator[BatchPredictor]:
    onnx_path = model.directory / ONNX_FILE
    if onnx_path.exists() and not tta and not list_visible_gpus():
        from augreg.models.serving.onnx_predictor import OnnxPredictor, get_onnx_batch_size

        yield OnnxPredictor(onnx_path).predict_plain, get_onnx_batch_size(model.card)
        return
    with redirect_native_stderr(Path(os.devnull)):
        import tensorflow as tf

        from augreg.models.serving.predictor import Predictor

        predictor = Predictor(get_glob_safe_path(model.directory))

        def predict_batch(pixels: Pixels) -> Probabilities:
            if tta:
                return predictor.predict_tta(tf.constant(pixels), model.view_count)
            return predictor.predict_plain(tf.constant(pixels))

        yield predict_batch, predictor.batch_size


def _prefetch_images(
    items: Sequence[Item], preprocessing: PreprocessingConfig, chunk_size: int
) -> Iterator[list[Pixels | str]]:
    """Yield `_try_load_image` of each item, in chunks. The next chunk loads in the background."""

    def load_chunk(start: int) -> list[Pixels | str]:
        shard = partial(iter, items[start : start + chunk_size])
        return list(map_items(partial(_try_load_image, preprocessing), shard))

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(load_chunk, 0)
        for start in range(0, len(items), chunk_size):
            loaded, future = future.result(), executor.submit(load_chunk, start + chunk_size)
            yield loaded


def _find_pushed_model(name: str) -> Path | None:
    """Return the directory `name` if it is a model, or its served version. None means a cell id."""
    if is_url(name):
        return fetch_model(name)
    directory = Path(name)
    for path in (directory, find_served_version(directory)):
        if path and (path / MODEL_CARD_FILE).exists():
            return path
    if os.sep not in name:
        return None
    if not directory.is_dir():
        raise InputError(f"{name}: no such directory.")
    raise InputError(f"{name} serves no model that augreg exported or pushed.")


def _try_load_image(preprocessing: PreprocessingConfig, item: Item) -> Pixels | str:
    """Return the preprocessed image, or an error message if it is unreadable."""
    try:
        return load_image(item.content, preprocessing)
    except UnreadableError as error:
        return f"\n  {item.name}: {error}"
