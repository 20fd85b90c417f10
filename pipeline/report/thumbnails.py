"""Copies of the user's images: sprite sheets, full-size files, and data URLs for the index.

They come from ExampleGen's artifact, so they need neither TensorFlow nor the source files.
"""

import base64
import io
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from augreg.components.datasets.tfrecord_io import read_examples
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas import feature_keys

SHEET_COLUMN_COUNT = 16  # and as many rows, so a page loads a few files instead of thousands
_THUMBNAIL_SIZE = 112
_JPEG_OPTIONS: dict[str, Any] = {"format": "JPEG", "quality": 85, "subsampling": 0}


class Tile(NamedTuple):
    """The thumbnail of one image."""

    number: int  # counted across all sheets
    label: str
    has_full_size: bool  # whether `image-NUMBER.jpg` holds the image at its stored size


@dataclass
class Thumbnails:
    """The thumbnails of a study, by image name."""

    tiles: dict[str, Tile] = field(default_factory=dict)
    data_urls: dict[str, str] = field(default_factory=dict)
    size: tuple[int, int] = (1, 1)  # width and height in pixels


def write_thumbnails(
    results: StudyResults,
    directory: Path,
    names: Collection[str],
    *,
    inline_names: Collection[str],
    full_size_names: Collection[str],
) -> Thumbnails:
    """Write the sprite sheets `sheet-N.jpg`, with the images in their stored order.

    Args:
        results: The study. Nothing is written until its ExampleGen has run.
        directory: Where to write the files.
        names: The images that the report shows.
        inline_names: Those that the index shows, which also get a data URL.
        full_size_names: Those that also get a file of their own, if a thumbnail is smaller.
    """
    thumbnails = Thumbnails()

    def iter_tiles() -> Iterator[Image.Image]:
        for number, (name, label, image) in enumerate(_iter_stored_images(results, names)):
            has_full_size = name in full_size_names and max(image.size) > _THUMBNAIL_SIZE
            if has_full_size:
                image.save(directory / f"image-{number}.jpg", **_JPEG_OPTIONS)
            image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
            thumbnails.tiles[name] = Tile(number, label, has_full_size)
            if name in inline_names:
                thumbnails.data_urls[name] = _encode_data_url(image)
            yield image

    tiles = iter_tiles()
    batches = iter(lambda: list(islice(tiles, SHEET_COLUMN_COUNT**2)), [])
    for sheet_index, batch in enumerate(batches):
        width, height = thumbnails.size = batch[0].size
        sheet = Image.new(batch[0].mode, (SHEET_COLUMN_COUNT * width, SHEET_COLUMN_COUNT * height))
        for index, image in enumerate(batch):
            row, column = divmod(index, SHEET_COLUMN_COUNT)
            sheet.paste(image, (column * width, row * height))
        sheet.save(directory / f"sheet-{sheet_index}.jpg", **_JPEG_OPTIONS)
    return thumbnails


def load_samples_url(path: Path) -> str:
    """Return a trainer's grid of augmented samples as a data URL, reduced to the page's width."""
    with Image.open(path) as image:
        image.thumbnail((8 * _THUMBNAIL_SIZE, 8 * _THUMBNAIL_SIZE))
        return _encode_data_url(image)


def _iter_stored_images(
    results: StudyResults, names: Collection[str]
) -> Iterator[tuple[str, str, Image.Image]]:
    """Yield the name, the label and the pixels of each of `names`, in one scan of the artifact."""
    outputs = results.finished.get(results.record.nodes.examples)
    files = sorted(outputs["examples"].path.glob("*/*.tfrecord")) if outputs else []
    shape, remaining_names = results.record.data.preparation.shape, set(names)
    for example in (example for file in files for example in read_examples(file)):
        if not remaining_names:
            return
        if (name := example[feature_keys.NAME][0].decode()) in remaining_names:
            remaining_names.remove(name)
            pixels = np.frombuffer(example[feature_keys.IMAGE][0], np.uint8).reshape(shape)
            image = Image.fromarray(pixels if shape[-1] == 3 else pixels[..., 0])
            yield name, example[feature_keys.LABEL][0].decode(), image


def _encode_data_url(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), **_JPEG_OPTIONS)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
