"""Infer the image size and the value range that a data set is preprocessed to."""

import math

import numpy as np
import pandas as pd

from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.records.dataset_summary import DatasetDiagnostic
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.study.data_config import DataSettings

DEFAULT_MAX_SIZE = 128
_MIN_REPORTED_DOWNSCALE = 1.05  # ratio of the original size to the resized
# As a fraction of the value range. An image that spans less keeps at most four gray levels.
_MIN_CONTRAST_FRACTION = 1 / 64


def choose_preprocessing(
    images: pd.DataFrame,
    original_size: tuple[int, int],
    settings: DataSettings,
    diagnostics: list[DatasetDiagnostic],
) -> PreprocessingConfig:
    """Return the preprocessing that `settings` specify, with defaults inferred from `images`.

    Args:
        images: The statistics of each image.
        original_size: The median height and width.
        settings: The `data` section.
        diagnostics: Receives the diagnostics about resizing and scaling.

    Raises:
        InputError: If `data.value_range` is empty, or the splits have different value ranges.
    """
    scale_factor = min(1, DEFAULT_MAX_SIZE / max(original_size))
    height, width = settings.image_size or (
        max(1, round(size * scale_factor)) for size in original_size
    )
    downscale_factors = np.maximum(images.height / height, images.width / width)
    if downscale_factors.max() > _MIN_REPORTED_DOWNSCALE:
        text = (
            f"Images are resized to {height}x{width}: typically {downscale_factors.median():.2g} "
            f"times smaller on a side, and at most {downscale_factors.max():.2g}. Check with "
            "`augreg preview` that the details you need survive; data.image_size sets the size."
        )
        diagnostics.append(DatasetDiagnostic(kind="pixels", text=text))
    black, white = settings.value_range or _infer_value_range(images.low.min(), images.high.max())
    if black >= white:
        raise InputError(f"data.value_range: {black:g} is not below {white:g}.")
    if len(high_bit_depth_images := images[images.low.notna()]):
        text = f"Images that are not 8-bit are scaled from {black:g} (black) to {white:g}."
        diagnostics += [
            DatasetDiagnostic(kind="pixels", text=text),
            *_check_value_ranges(high_bit_depth_images, white - black),
        ]
    return PreprocessingConfig(
        height=height,
        width=width,
        channels=int(images.channels.max()),
        fit=settings.fit,
        value_range=(black, white),
        clips=settings.value_range is not None,
    )


def _infer_value_range(low: float, high: float) -> tuple[float, float]:
    """Return one range for all images, so that 12-bit data in 16-bit files keeps its contrast."""
    if math.isnan(low):
        return 0, 255
    if low < 0:
        return low, max(high, 0)
    return 0, 1 if high <= 1 else max(high, 2 ** math.ceil(math.log2(int(high) + 1)) - 1)


def _check_value_ranges(
    high_bit_depth_images: pd.DataFrame, span: float
) -> list[DatasetDiagnostic]:
    ranges = high_bit_depth_images.groupby("user_split").agg({"low": "min", "high": "max"})
    spans = ranges.high - ranges.low
    if spans.min() < _MIN_CONTRAST_FRACTION * spans.max():
        descriptions = (
            f"{row.Index} runs from {row.low:g} to {row.high:g}" for row in ranges.itertuples()
        )
        raise InputError(
            f"the splits' ranges differ: {', and '.join(descriptions)}. Scale them alike."
        )
    spans = high_bit_depth_images.high - high_bit_depth_images.low
    is_low_contrast = (spans > 0) & (spans < _MIN_CONTRAST_FRACTION * span)
    if not (low_contrast_names := high_bit_depth_images.name[is_low_contrast].tolist()):
        return []
    text = (
        f"{len(low_contrast_names):,} images have almost no contrast in that range: "
        f"{format_truncated_list(low_contrast_names, 3)}. Scale all the images alike, or set "
        "data.value_range."
    )
    return [DatasetDiagnostic(kind="pixels", text=text)]
