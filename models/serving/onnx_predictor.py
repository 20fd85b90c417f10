"""Predicts with an ONNX file in ONNX Runtime. It imports no TensorFlow."""

import math
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from augreg.models.hardware import get_cpu_count
from augreg.schemas.errors import InputError
from augreg.schemas.records.model_card import IMAGES_INPUT, PROBABILITIES_OUTPUT, ModelCard

_PIXELS_PER_BATCH = 2**18


def get_onnx_batch_size(card: ModelCard) -> int:
    """Return how many images to predict at once, from the size to which the network resizes."""
    stored_size = card.preparation.shape[:2]
    sizes = stored_size, card.training.get_input_size(*stored_size)
    return max(1, _PIXELS_PER_BATCH // max(map(math.prod, sizes)))


class OnnxPredictor:
    """Computes class probabilities on the CPU.

    Raises:
        InputError: If the file at `path` is corrupt or unreadable.
    """

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        # The default is the machine's core count, whatever the container's quota.
        options.intra_op_num_threads = get_cpu_count()
        # Idle threads would otherwise spin on the cores that decode the next images.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            raise InputError(f"cannot load {path}: {error}") from None

    def predict_plain(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return the probabilities (N, classes) of uint8 images (N, H, W, C)."""
        return np.asarray(self._session.run([PROBABILITIES_OUTPUT], {IMAGES_INPUT: pixels})[0])
