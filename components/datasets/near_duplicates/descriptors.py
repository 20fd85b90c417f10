"""Compute a 16x16 miniature and a search descriptor per image, and compare miniatures.

Distances are between normalized gradient vectors, so they are invariant to brightness and contrast.
Gradients also separate near-duplicates from images that only have the same outline, such as digits
or X-rays.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct

from augreg.components.datasets.preprocessing import DownsampledImage, compute_block_means

Floats = NDArray[np.float32]

MINIATURE_SIZE = 16
_CHROMA_SIZE = 4
PACKED_LENGTH = MINIATURE_SIZE**2 + 2 * _CHROMA_SIZE**2
BLANK = np.zeros((MINIATURE_SIZE, 3 * MINIATURE_SIZE), np.float32)
_FREQUENCY_COUNT = 8
_INTERMEDIATE_SIZE = 96
# RGB to YCbCr (ITU-R BT.601). JPEG preserves luma far better than chroma.
_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_CLIPPING_THRESHOLD = 245
_MIN_UNCLIPPED_FRACTION = 0.2
_MAX_CONTRAST_RATIO = 1.6
_MAX_BRIGHTNESS_CHANGE = 64
_MAX_CHROMA_CHANGE = 6
_MIN_GRADIENT_NORM = 1.0  # of a miniature's gradient vector, in gray levels


def make_miniature(image: DownsampledImage) -> Floats:
    """Return the Y, Cb and Cr planes side by side, of shape (16, 3 * 16) and at most 255."""
    pixels, factor = image.pixels, image.factor
    if pixels.dtype != np.uint8:
        low, high = min(0.0, float(pixels.min())), float(pixels.max())
        pixels = ((pixels.astype(np.float32) - low) * (255 / (high - low or 1))).astype(np.uint8)
    if (extra_factor := min(pixels.shape[:2]) // _INTERMEDIATE_SIZE) > 1:
        pixels, factor = compute_block_means(pixels, extra_factor), factor * extra_factor
    rows = _compute_area_weights(image.height, factor) @ pixels.reshape(len(pixels), -1).astype(
        np.float32
    )
    return rows @ _compute_column_weights(image.width, factor, pixels.shape[-1])


def pack_miniatures(miniatures: Sequence[Floats]) -> NDArray[np.float16]:
    """Return one row per miniature: its 16x16 luma, then its two chroma planes at 4x4."""
    planes = np.array(miniatures).reshape(-1, MINIATURE_SIZE, 3, MINIATURE_SIZE).swapaxes(1, 2)
    downsampling = np.kron(*[_compute_area_weights(MINIATURE_SIZE, 1, _CHROMA_SIZE)] * 2).T
    chroma = planes[:, 1:].reshape(-1, MINIATURE_SIZE**2) @ downsampling
    luma = planes[:, 0].reshape(-1, MINIATURE_SIZE**2)
    return np.hstack([luma, chroma.reshape(len(luma), 2 * _CHROMA_SIZE**2)]).astype(np.float16)


def compute_descriptors(rows: NDArray[np.float16]) -> Floats:
    """Return a unit vector per packed miniature that is invariant to horizontal flips.

    The vector holds the 8x8 lowest DCT-II coefficients of the luma, weighted by frequency. It is
    zero for a constant image.
    """
    dct_basis = dct(np.eye(MINIATURE_SIZE), axis=0, norm="ortho")[:_FREQUENCY_COUNT]
    vertical, horizontal = np.indices((_FREQUENCY_COUNT, _FREQUENCY_COUNT)).reshape(2, -1)
    basis = (
        np.kron(dct_basis, dct_basis).T * np.hypot(vertical, horizontal) * np.pi / MINIATURE_SIZE
    )
    coefficients = rows[:, : MINIATURE_SIZE**2].astype(np.float32) @ basis.astype(np.float32)
    # A horizontal flip negates the coefficients of odd horizontal frequency.
    np.abs(coefficients, out=coefficients, where=horizontal % 2 == 1)
    norms = _compute_norms(coefficients)[:, None]
    return np.where(
        norms > _MIN_GRADIENT_NORM,
        coefficients / np.maximum(norms, _MIN_GRADIENT_NORM),
        np.float32(0),
    )


def compute_distances(first: NDArray[np.float16], second: NDArray[np.float16]) -> Floats:
    """Return the distance between corresponding rows of two arrays of packed miniatures.

    The distance is sqrt(2 - 2 cos) of the luma gradients, after flipping `second` if that fits
    better: 0 for a duplicate and about 1.4 for unrelated images. It is 2 if color, brightness or
    contrast differ too much.
    """
    luma, chroma = _unpack_miniatures(first)
    other_luma, other_chroma = _unpack_miniatures(second)
    is_mirrored = (
        _compute_dot_products(
            _compute_gradients(luma),
            _compute_gradients(other_luma[..., ::-1]) - _compute_gradients(other_luma),
        )
        > 0
    )
    other_luma[is_mirrored] = other_luma[is_mirrored, :, ::-1]
    other_chroma[is_mirrored] = other_chroma[is_mirrored, ..., ::-1]
    gradients, other_gradients = _compute_gradients(luma), _compute_gradients(other_luma)
    full_distances = _compute_gradient_distances(gradients, other_gradients)
    # Brightening clips the highlights of one image, so the unclipped region is also compared.
    is_bright, is_other_bright = luma > _CLIPPING_THRESHOLD, other_luma > _CLIPPING_THRESHOLD
    clipped = is_bright | is_other_bright
    is_unclipped = _compute_gradients(~clipped, np.logical_and)
    unclipped_distances = _compute_gradient_distances(
        gradients * is_unclipped, other_gradients * is_unclipped
    )
    brightness_change = np.abs((luma - other_luma).mean((1, 2)))
    use_unclipped = (is_unclipped.mean(1) >= _MIN_UNCLIPPED_FRACTION) & (brightness_change > 2)
    distances = np.where(
        use_unclipped, np.minimum(full_distances, unclipped_distances), full_distances
    )
    chroma_change = np.sqrt(np.square(chroma - other_chroma).mean((1, 2, 3)))
    saturation = np.sqrt(
        np.square(chroma).mean((1, 2, 3)) + np.square(other_chroma).mean((1, 2, 3))
    )
    has_similar_chroma = chroma_change <= _MAX_CHROMA_CHANGE + saturation / 5
    return np.where(
        has_similar_chroma & (brightness_change <= _MAX_BRIGHTNESS_CHANGE), distances, np.float32(2)
    )


def _unpack_miniatures(rows: NDArray[np.float16]) -> tuple[Floats, Floats]:
    luma, chroma = np.split(rows.astype(np.float32), [MINIATURE_SIZE**2], axis=1)
    return luma.reshape(-1, MINIATURE_SIZE, MINIATURE_SIZE), chroma.reshape(
        -1, 2, _CHROMA_SIZE, _CHROMA_SIZE
    )


def _compute_gradients(planes: NDArray[Any], combine: np.ufunc = np.subtract) -> NDArray[Any]:
    pairs = combine(planes[:, 1:], planes[:, :-1]), combine(planes[..., 1:], planes[..., :-1])
    return np.hstack(
        [pair.reshape(len(planes), MINIATURE_SIZE * (MINIATURE_SIZE - 1)) for pair in pairs]
    )


def _compute_gradient_distances(gradients: Floats, other_gradients: Floats) -> Floats:
    norms = np.stack([_compute_norms(gradients), _compute_norms(other_gradients)])
    shorter, longer = norms.min(0), norms.max(0)
    cosines = _compute_dot_products(gradients, other_gradients) / np.maximum(
        shorter * longer, _MIN_GRADIENT_NORM
    )
    is_comparable = (shorter > _MIN_GRADIENT_NORM) & (longer <= _MAX_CONTRAST_RATIO * shorter)
    return np.where(is_comparable, np.sqrt(np.maximum(2 - 2 * cosines, 0)), np.float32(2))


def _compute_dot_products(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", first, second))


def _compute_norms(vectors: Floats) -> Floats:
    return np.sqrt(_compute_dot_products(vectors, vectors))


@functools.lru_cache(maxsize=512)
def _compute_area_weights(length: int, factor: int, cell_count: int = MINIATURE_SIZE) -> Floats:
    """Return the (cell_count, N) matrix that averages N downsampled pixels into equal cells.

    The axis had `length` pixels before it was downsampled by `factor`.
    """
    borders = np.minimum(np.arange(0, length + factor, factor), length) * cell_count / length
    covered = np.clip(borders - np.arange(cell_count)[:, None], 0, 1)
    return np.asarray(np.diff(covered), np.float32)


@functools.lru_cache(maxsize=128)
def _compute_column_weights(width: int, factor: int, channels: int) -> Floats:
    color_matrix = _YCBCR if channels == 3 else np.eye(3, 1, dtype=np.float32)
    weights: Floats = np.einsum("cx,pk->xkpc", _compute_area_weights(width, factor), color_matrix)
    return weights.reshape(-1, 3 * MINIATURE_SIZE)
