"""Parameter tying (section 7.9)."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from augreg.models.datasets import TrainingData
from augreg.models.model_io import read_exported_kernels
from augreg.models.networks.kernels import find_kernels
from augreg.models.regularizers.base import Regularizer
from augreg.models.rng import RandomStream
from augreg.schemas.errors import InputError
from augreg.schemas.records.model_card import MODEL_CARD_FILE


class ParameterTying(Regularizer):
    """Weight decay towards the kernels of an exported `model`, or else the pretrained kernels.

    The classification head is excluded unless both models have the same classes. With pretrained
    kernels this is L2-SP (Li et al., 2018).
    """

    def __init__(self, strength: float, *, model: str | None = None) -> None:
        super().__init__(strength)
        self._model = model

    def prepare(self, network: keras.Model, data: TrainingData, draws: RandomStream) -> None:
        if self._model and not Path(self._model, MODEL_CARD_FILE).exists():
            raise InputError(f"tied: {self._model} is not a model that augreg exported or pushed.")
        kernels = [kernel.numpy() for kernel in find_kernels(network)]
        anchors, classes = (
            read_exported_kernels(Path(self._model)) if self._model else (kernels, ())
        )
        if classes != data.classes:
            anchors, kernels = anchors[:-1], kernels[:-1]
        if not kernels or list(map(np.shape, kernels)) != list(map(np.shape, anchors)):
            raise InputError(
                f"tied: {self._model} and this cell's network have different kernel shapes."
            )
        self._anchors = [tf.Variable(anchor, trainable=False) for anchor in anchors]

    def weight_penalty(self, kernels: Sequence[tf.Tensor]) -> tf.Tensor:
        pairs = zip(kernels, self._anchors, strict=False)
        return self.strength * tf.add_n(
            [tf.nn.l2_loss(kernel - anchor) for kernel, anchor in pairs]
        )
