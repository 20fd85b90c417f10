"""Resize and scale images to the network's input, identically for ingestion and prediction."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from augreg.components.datasets.decoding import UnreadableError, read_image
from augreg.components.datasets.hashing import compute_stable_hash
from augreg.components.datasets.readers.base import Content
from augreg.schemas.records.preprocessing import (
    DOWNSAMPLED_SIZE,
    MIN_DOWNSAMPLING_FACTOR,
    MIN_OVERSAMPLING_RATIO,
    VALUE_RANGE_TOLERANCE,
    PreprocessingConfig,
)


class DownsampledImage(NamedTuple):
    """An image whose pixels are the means of `factor` x `factor` blocks of the original."""

    pixels: NDArray[Any]
    factor: int
    height: int  # of the original
    width: int

    def is_large_enough(self, config: PreprocessingConfig) -> bool:
        """Return whether the resolution is at least HEADROOM times that which `config` needs."""
        scale_factors = config.height / self.height, config.width / self.width
        scale_factor = min(scale_factors) if config.fit == "pad" else max(scale_factors)
        return self.factor == 1 or scale_factor * self.factor * MIN_OVERSAMPLING_RATIO <= 1

    def preprocess(self, config: PreprocessingConfig) -> NDArray[np.uint8]:
        """Return uint8 pixels of `config.shape`, scaled to 0..255 and resized bicubically."""
        pixels = self.pixels
        if pixels.dtype != np.uint8:
            black, white = config.value_range
            scaled = (pixels.astype(np.float32) - black) * (255 / (white - black))
            pixels = scaled.round().clip(0, 255).astype(np.uint8)
        if pixels.shape == config.shape:
            return pixels
        image = _to_pillow_image(pixels).convert("L" if config.channels == 1 else "RGB")
        size = resized_size = config.width, config.height
        width, height = float(self.width), float(self.height)
        if config.fit == "pad":
            scale_factor = min(size[0] / width, size[1] / height)
            resized_size = max(1, round(width * scale_factor)), max(1, round(height * scale_factor))
        elif config.fit == "crop":
            ratio = size[0] / size[1]
            width, height = min(width, ratio * height), min(height, width / ratio)
        left, top = (self.width - width) / 2, (self.height - height) / 2
        box: Any = tuple(edge / self.factor for edge in (left, top, left + width, top + height))
        canvas = Image.new(image.mode, size)
        offset = (size[0] - resized_size[0]) // 2, (size[1] - resized_size[1]) // 2
        canvas.paste(image.resize(resized_size, Image.Resampling.BICUBIC, box), offset)
        return np.asarray(canvas).reshape(config.shape)


def decode_image(content: Content) -> NDArray[Any]:
    """Return pixels of shape (H, W, 1 or 3). Bit depths above 8 keep their values."""
    return read_image(content).pixels


def preprocess_pixels(pixels: NDArray[Any], config: PreprocessingConfig) -> NDArray[np.uint8]:
    """Convert decoded pixels to uint8 of `config.shape`. Padding is black."""
    downsampled = downsample_image(pixels)
    if not downsampled.is_large_enough(config):
        downsampled = DownsampledImage(pixels, 1, downsampled.height, downsampled.width)
    return downsampled.preprocess(config)


def load_image(content: Content, config: PreprocessingConfig) -> NDArray[np.uint8]:
    """Decode and preprocess an image as the input of a trained model.

    Raises:
        UnreadableError: If decoding fails, or the values do not fit `config.value_range`.
    """
    pixels = decode_image(content)
    if pixels.dtype != np.uint8 and not config.clips:
        _check_range(float(pixels.min()), float(pixels.max()), *config.value_range)
    return preprocess_pixels(pixels, config)


def downsample_image(pixels: NDArray[Any]) -> DownsampledImage:
    """Downsample a large 8-bit image by an integer factor. Other images get the factor 1."""
    height, width, _ = pixels.shape
    factor = min(height, width) // DOWNSAMPLED_SIZE
    if factor < MIN_DOWNSAMPLING_FACTOR or pixels.dtype != np.uint8:
        return DownsampledImage(pixels, 1, height, width)
    return DownsampledImage(compute_block_means(pixels, factor), factor, height, width)


def compute_block_means(pixels: NDArray[np.uint8], factor: int) -> NDArray[np.uint8]:
    """Return the mean of each `factor` x `factor` block of `pixels`, of shape (H, W, C)."""
    height, _, channels = pixels.shape
    # Pillow copies RGB arrays but not grayscale ones, so rows are reduced as one grayscale image.
    wide = Image.fromarray(np.ascontiguousarray(pixels).reshape(height, -1))
    rows = np.asarray(wide.reduce((1, factor)))
    image = _to_pillow_image(rows.reshape(len(rows), -1, channels)).reduce((factor, 1))
    return np.asarray(image).reshape(len(rows), -1, channels)


def hash_pixels(pixels: NDArray[Any]) -> int:
    """Return a hash of the shape and values of `pixels`, independent of the file format."""
    return compute_stable_hash(repr(pixels.shape).encode(), np.ascontiguousarray(pixels).data)


def _to_pillow_image(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _check_range(low: float, high: float, black: float, white: float) -> None:
    tolerance = VALUE_RANGE_TOLERANCE * (white - black)
    is_nearly_constant = 0 < high - low <= (white - black) / 255
    if low < black - tolerance or high > white + tolerance or is_nearly_constant:
        raise UnreadableError(
            f"its values run from {low:g} to {high:g}, and the model was trained on images from "
            f"{black:g} to {white:g}. Scale it to that range, or save it with 8 bits"
        )
