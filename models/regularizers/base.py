"""The interface between the training step and every regularizer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from augreg.models.datasets import TrainingData
from augreg.models.networks.kernels import find_kernels
from augreg.models.networks.layers import Tap, activation_hook_scope
from augreg.models.rng import RandomStream
from augreg.schemas.records.training_config import Site


class Regularizer:
    """The base class of regularizers, whose hooks do nothing until they are overridden.

    Options from the study are passed to the constructor as keyword arguments. Take all randomness
    from the `draws` argument, and list any state in `variables`, so that a cell is reproducible and
    resumes exactly.
    """

    # The ratio of its strength to weight decay's strength, at the same timescale.
    timescale_factor = 1.0
    # Whether `strength` may be a scalar variable. Then all strengths share one compiled step.
    has_variable_strength = False

    stream_name = "Regularizer"  # seeds its random numbers

    def __init_subclass__(cls, *, stream_name: str | None = None) -> None:
        """Set `stream_name`. Built-ins pass a frozen one, so renaming them changes no result."""
        cls.stream_name = stream_name or cls.__name__

    def __init__(self, strength: float) -> None:
        self.strength = strength
        # Saved in checkpoints. The trainable ones are trained with the network.
        self.variables: list[keras.Variable] = []

    def prepare(self, network: keras.Model, data: TrainingData, draws: RandomStream) -> None:
        """Create any state. Called once, before the first step and any checkpoint restore."""

    def activations(self, tap: Tap, values: tf.Tensor, draws: RandomStream) -> tf.Tensor:
        """Return the modified activations at `tap`. Called in training only."""
        return values

    def kernel(self, values: tf.Tensor, draws: RandomStream) -> tf.Tensor:
        """Return the kernel values to use in one forward pass."""
        return values

    def targets(self, targets: tf.Tensor) -> tf.Tensor:
        """Return the modified target distributions (N, classes)."""
        return targets

    def penalty(self, step: "TrainStepContext", draws: RandomStream) -> tf.Tensor | float:
        """Return a scalar to add to the loss."""
        return 0.0

    def weight_penalty(self, kernels: Sequence[tf.Tensor]) -> tf.Tensor | float:
        """Return a penalty on the kernels. Under AdamW its gradient bypasses the optimizer."""
        return 0.0

    def constrain(self, kernels: Sequence[keras.Variable]) -> None:
        """Modify the kernels in place. Called after each update."""

    def should_stop(self, validation_score: float) -> bool:
        """Return whether to stop training. Called after each epoch.

        Validation images are held out for a regularizer that overrides this method.
        """
        return False

    def finish(self) -> None:
        """Finalize the weights. Called once, after the last step."""


@dataclass(frozen=True)
class ForwardResult:
    """The result of one forward pass. `updates` holds the new values of running statistics."""

    logits: tf.Tensor
    activations: dict[Site, list[tf.Tensor]]
    updates: list[tuple[keras.Variable, tf.Tensor]]


def run_forward_pass(
    network: keras.Model,
    images: tf.Tensor,
    regularizers: Sequence[Regularizer],
    draws: RandomStream,
    *,
    training: bool = True,
) -> ForwardResult:
    """Run `network` on `images` with the regularizers' hooks, without assigning any variable."""
    streams = [
        (regularizer, draws.stream(f"{regularizer.stream_name} pass"))
        for regularizer in regularizers
    ]
    activations: dict[Site, list[tf.Tensor]] = defaultdict(list)

    def apply_activation_hooks(tap: Tap, values: tf.Tensor) -> tf.Tensor:
        for regularizer, stream in streams:
            values = regularizer.activations(tap, values, stream)
        activations[tap.site].append(values)
        return values

    kernels = []
    for kernel in find_kernels(network):
        values = tf.convert_to_tensor(kernel)
        for regularizer, stream in streams:
            values = regularizer.kernel(values, stream)
        kernels.append((kernel, values))
    with keras.StatelessScope(kernels) as scope, activation_hook_scope(apply_activation_hooks):
        logits = network(images, training=training)
    updates = [
        (variable, scope.get_current_value(variable))
        for variable in network.non_trainable_variables
    ]
    return ForwardResult(logits, activations, [pair for pair in updates if pair[1] is not None])


class TrainStepContext:
    """The tensors of one training step. They belong to a graph, so `tf.gradients` works."""

    def __init__(
        self,
        network: keras.Model,
        regularizers: Sequence[Regularizer],
        draws: RandomStream,
        *,
        images: tf.Tensor,
        targets: tf.Tensor,
        class_weights: tf.Tensor,
        unlabelled: tf.Tensor,
    ) -> None:
        self._network, self._regularizers, self._draws = network, regularizers, draws
        self._example_weights = tf.linalg.matvec(targets, class_weights)
        for regularizer in regularizers:
            targets = regularizer.targets(targets)
        self.images = images  # augmented, (N, H, W, C) in [0, 1]
        self.targets = targets
        self.unlabelled = unlabelled  # in semi-supervised cells, images from outside the subset
        self.kernels = [tf.convert_to_tensor(kernel) for kernel in find_kernels(network)]
        self.result = self.forward(images)
        self.losses = self.compute_losses(self.result.logits)

    def forward(self, images: tf.Tensor) -> ForwardResult:
        """Run another forward pass, with the same dropout masks and noise as the first."""
        return run_forward_pass(self._network, images, self._regularizers, self._draws)

    def compute_losses(self, logits: tf.Tensor) -> tf.Tensor:
        """Return each image's cross-entropy times its class weight, with shape (N,)."""
        return -self._example_weights * tf.reduce_sum(self.targets * tf.nn.log_softmax(logits), 1)

    def input_gradient(self, values: tf.Tensor) -> tf.Tensor:
        """Return the gradient of the sum of `values` with respect to `images`."""
        return tf.gradients(tf.reduce_sum(values), self.images)[0]
