"""Describes a converted model's classes and preprocessing, for an application without augreg."""

from typing import Any

from augreg.schemas.records import preprocessing
from augreg.schemas.records.model_card import IMAGES_INPUT, PROBABILITIES_OUTPUT, ModelCard
from augreg.schemas.records.preprocessing import PreprocessingConfig


def describe_model(card: ModelCard) -> dict[str, Any]:
    """Return the JSON object that is written beside a converted model and into its metadata."""
    config = card.preparation
    return {
        "classes": list(card.classes),
        "input": {"name": IMAGES_INPUT, "dtype": "uint8", "shape": [None, *config.shape]},
        "output": {
            "name": PROBABILITIES_OUTPUT,
            "dtype": "float32",
            "shape": [None, len(card.classes)],
        },
        "preprocessing": {
            "height": config.height,
            "width": config.width,
            "channels": config.channels,
            "color_mode": "L" if config.channels == 1 else "RGB",
            "fit": config.fit,
            "interpolation": "bicubic",
            "antialias": True,
            "value_range": list(config.value_range),
            "steps": _describe_preprocessing(config),
        },
    }


def _describe_preprocessing(config: PreprocessingConfig) -> list[str]:
    """Return the steps of `augreg.components.datasets.preprocessing.load_image`, in order."""
    size, (black, white) = f"width {config.width} and height {config.height}", config.value_range
    resizing = {
        "pad": f"Resize to the largest size within {size} that keeps the aspect ratio, with sides "
        "rounded to the nearest integer. Center the result on black, with offsets rounded down.",
        "crop": f"Resize the largest centered box with the aspect ratio of {size} to that size.",
        "stretch": f"Resize to {size}, whatever the aspect ratio.",
    }
    return [
        "Decode the image, and apply its EXIF orientation.",
        "Composite transparency on white, or on black if no visible value is below "
        f"{preprocessing.NEAR_WHITE_THRESHOLD}.",
        f"If the image has more than 8 bits, map {black:g} to 0 and {white:g} to 255 linearly.",
        "Convert to grayscale as 0.299 R + 0.587 G + 0.114 B."
        if config.channels == 1
        else "Convert to RGB.",
        resizing[config.fit],
        "The resampling filter is Pillow's BICUBIC: Keys' kernel with a = -0.5, antialiased.",
        "Pass the uint8 values unchanged. The model normalizes them, and calibrates its output.",
    ]
