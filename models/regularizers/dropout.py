"""Dropout (section 7.12)."""

import tensorflow as tf

from augreg.models.networks.layers import Tap
from augreg.models.regularizers.base import Regularizer
from augreg.models.rng import RandomStream


class Dropout(Regularizer, stream_name="Dropout"):
    """Dropout at rate `strength` at dropout taps, and `input_ratio * strength` on the input."""

    def __init__(self, strength: float, *, input_ratio: float = 0.0) -> None:
        super().__init__(strength)
        self._rates = {"dropout": strength, "input": strength * input_ratio}

    def activations(self, tap: Tap, values: tf.Tensor, draws: RandomStream) -> tf.Tensor:
        rate = self._rates.get(tap.site)
        if not rate:
            return values
        return tf.nn.experimental.stateless_dropout(values, rate, draws.seed())
