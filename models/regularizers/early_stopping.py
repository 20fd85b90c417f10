"""Early stopping (section 7.8)."""

import keras

from augreg.models.datasets import TrainingData
from augreg.models.regularizers.base import Regularizer
from augreg.models.rng import RandomStream


class EarlyStopping(Regularizer):
    """Stops after `patience` epochs with no better validation score, and keeps the best weights.

    `strength` is the fraction of the subset that is held out for validation.
    """

    def __init__(self, strength: float, *, patience: int) -> None:
        super().__init__(strength)
        self._patience = patience

    def prepare(self, network: keras.Model, data: TrainingData, draws: RandomStream) -> None:
        self._weight_pairs = [
            (weight, keras.Variable(weight.numpy(), trainable=False)) for weight in network.weights
        ]
        self._best_score = keras.Variable(-1.0, dtype="float64", trainable=False)
        self._epochs_without_improvement = keras.Variable(0.0, trainable=False)
        self.variables = [self._best_score, self._epochs_without_improvement]
        self.variables += [best for _, best in self._weight_pairs]

    def should_stop(self, validation_score: float) -> bool:
        best_score = float(self._best_score)
        # Of equal scores the latest is kept, since small validation sets tie often.
        if validation_score >= best_score:
            self._best_score.assign(validation_score)
            for weight, best in self._weight_pairs:
                best.assign(weight)
        self._epochs_without_improvement.assign(
            0 if validation_score > best_score else self._epochs_without_improvement + 1
        )
        return float(self._epochs_without_improvement) >= self._patience

    def finish(self) -> None:
        if float(self._best_score) >= 0:
            for weight, best in self._weight_pairs:
                weight.assign(best)
