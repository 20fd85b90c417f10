"""The optimizer step, with loss scaling and coupled or decoupled weight decay."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from augreg.models.factory import load_plugin
from augreg.models.networks.kernels import find_kernels
from augreg.models.regularizers.base import Regularizer
from augreg.schemas.records.training_config import TrainingConfig


class WeightUpdater:
    """Owns the optimizer that trains a network and the trainable variables of its regularizers."""

    def __init__(
        self, training: TrainingConfig, network: keras.Model, regularizers: Sequence[Regularizer]
    ) -> None:
        self._network, self._regularizers = network, regularizers
        self._trainable_variables = network.trainable_variables + [
            variable
            for regularizer in regularizers
            for variable in regularizer.variables
            if variable.trainable
        ]
        plugin = training.recipe.optimizer
        self._decouples_decay = plugin.decouples_decay
        self._inner_optimizer = self._optimizer = load_plugin(plugin)(**plugin.options)
        if training.precision == "mixed_float16":
            self._optimizer = keras.optimizers.LossScaleOptimizer(self._inner_optimizer)
        self._optimizer.build(self._trainable_variables)
        self.variables: list[keras.Variable] = self._optimizer.variables
        # None stands for zeros, so that the momentum buffers are not copied.
        self._initial_values = [
            variable.numpy() if variable.numpy().any() else None for variable in self.variables
        ]

    def reset_state(self) -> None:
        """Restore the optimizer's variables to their initial values."""
        for variable, values in zip(self.variables, self._initial_values, strict=True):
            variable.value.assign(tf.zeros_like(variable.value) if values is None else values)

    def apply_gradients(
        self, loss: tf.Tensor, kernels: Sequence[tf.Tensor], learning_rate: tf.Tensor
    ) -> None:
        """Add one optimizer step to the graph that is being traced.

        Coupled weight penalties are added to the loss. Decoupled ones bypass the optimizer, as in
        AdamW (Loshchilov and Hutter, 2019): w -= learning_rate * d(penalty) / dw.

        Args:
            loss: The scalar loss, without weight penalties.
            kernels: The values of the network's kernels, on which the penalties are computed.
            learning_rate: The scalar learning rate of this step.
        """
        penalties = (regularizer.weight_penalty(kernels) for regularizer in self._regularizers)
        penalty = sum(penalties, tf.zeros(()))
        gradients = tf.gradients(
            self._optimizer.scale_loss(loss if self._decouples_decay else loss + penalty),
            [variable.value for variable in self._trainable_variables],
        )
        if self._decouples_decay:
            decay_gradients = tf.gradients(penalty, kernels)
            variables = find_kernels(self._network)
            # The loss's gradients must be computed before the kernels change.
            with tf.control_dependencies([grad for grad in gradients if grad is not None]):
                for variable, decay_gradient in zip(variables, decay_gradients, strict=True):
                    if decay_gradient is not None:
                        variable.value.assign_sub(learning_rate * decay_gradient)
        self._inner_optimizer.learning_rate.assign(learning_rate)
        self._optimizer.apply(gradients, self._trainable_variables)
