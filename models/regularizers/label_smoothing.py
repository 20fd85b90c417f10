"""Label smoothing (section 7.5.1)."""

import tensorflow as tf

from augreg.models.regularizers.base import Regularizer


class LabelSmoothing(Regularizer):
    """Distributes the fraction `strength` of each target evenly over the other classes."""

    def targets(self, targets: tf.Tensor) -> tf.Tensor:
        other_classes = (1 - targets) / (targets.shape[-1] - 1)
        return (1 - self.strength) * targets + self.strength * other_classes
