"""Converts a SavedModel to ONNX or TFLite, and verifies the result in that format's runtime."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from augreg.models.serving.description import describe_model
from augreg.models.serving.frozen_graph import FrozenGraph
from augreg.models.serving.onnx_conversion import write_onnx
from augreg.models.serving.onnx_predictor import OnnxPredictor
from augreg.models.serving.predictor import PLAIN_SIGNATURE
from augreg.models.serving.session import ServingSession
from augreg.models.serving.tflite_conversion import TflitePredictor, write_tflite
from augreg.models.serving.warmup import generate_images
from augreg.schemas.errors import RunError
from augreg.schemas.records.model_card import IMAGES_INPUT, PROBABILITIES_OUTPUT, ModelCard

METADATA_KEY = "augreg"
_FLOAT32_TOLERANCE = 1e-3
# The converted model computes in float32, so it differs by the SavedModel's own rounding.
_MIXED_PRECISION_TOLERANCE = 0.05
# Log-probabilities reveal a wrong conversion even where the softmax is saturated.
_LOG_TOLERANCE, _MIN_PROBABILITY = 0.02, 1e-30
_VERIFICATION_IMAGE_COUNT = 3
_MAX_CAUSE_LENGTH = 500  # characters
_FORMATS: dict[str, tuple[Callable[..., None], type[OnnxPredictor | TflitePredictor]]] = {
    ".onnx": (write_onnx, OnnxPredictor),
    ".tflite": (write_tflite, TflitePredictor),
}


class ConversionError(RunError):
    """A model cannot be converted, or the converted model disagrees with the SavedModel."""


def convert_model(model: ServingSession, card: ModelCard, path: Path) -> None:
    """Write `model` to `path`, in the format of its suffix, `.onnx` or `.tflite`.

    Raises:
        ConversionError: If the conversion or the verification fails. No file is left.
    """
    write_file, load_predictor = _FORMATS[path.suffix.lower()]
    pixels = generate_images(card.preparation.shape, _VERIFICATION_IMAGE_COUNT)
    expected = model.run_signature(PLAIN_SIGNATURE, {IMAGES_INPUT: pixels})[PROBABILITIES_OUTPUT]
    try:
        write_file(FrozenGraph(model), {METADATA_KEY: json.dumps(describe_model(card))}, path)
        predictor = load_predictor(path)
        # Two batch sizes show that the batch axis is dynamic, and that rows are independent.
        actual = np.concatenate([predictor.predict_plain(batch) for batch in np.split(pixels, [1])])
        verify_probabilities(actual, expected, is_mixed_precision=has_mixed_precision(card))
    except Exception as error:  # the converters and the runtimes share no exception type
        path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
        raise ConversionError(f"cannot convert the model to {path.suffix}: {cause}") from error


def has_mixed_precision(card: ModelCard) -> bool:
    """Return whether the SavedModel of `card` computes in 16 bits."""
    return card.training.precision in ("mixed_float16", "mixed_bfloat16")


def verify_probabilities(
    actual: NDArray[np.float32], expected: NDArray[np.float32], *, is_mixed_precision: bool
) -> None:
    """Raise `ValueError` unless `actual` equals the SavedModel's `expected`, up to rounding."""
    tolerance = _MIXED_PRECISION_TOLERANCE if is_mixed_precision else _FLOAT32_TOLERANCE
    difference = np.abs(actual - expected).max()
    if not difference <= tolerance:  # NaN fails too
        raise ValueError(
            f"its probabilities differ from the SavedModel's by {difference:.2g}, and the "
            f"tolerance is {tolerance:g}."
        )
    actual, expected = (np.log(values + _MIN_PROBABILITY) for values in (actual, expected))
    if not is_mixed_precision and not np.allclose(actual, expected, _LOG_TOLERANCE, _LOG_TOLERANCE):
        raise ValueError(
            "its log-probabilities differ from the SavedModel's by "
            f"{np.abs(actual - expected).max():.2g}."
        )
