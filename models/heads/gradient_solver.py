"""Fits the linear and the MLP head: cross-entropy, minimized by Adam with a cosine schedule."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from augreg.models.heads.forward import apply_output_layer, compute_activations
from augreg.models.heads.problem import Problem, Solution
from augreg.models.heads.projection import Floats, Integers
from augreg.schemas.records.history import Epoch
from augreg.schemas.records.training_config import Head

HIDDEN_UNIT_COUNT = 64
_BATCH_SIZE = 128
_MIN_EPOCH_COUNT = 15
_MIN_STEP_COUNT = 240  # so that a small data set converges too
_MASK_SEQUENCE_SIZE = 2**18
_LEARNING_RATES = {"linear": 0.3, "mlp": 0.03}  # for inputs of length 1
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.99, 1e-8


class GradientSolver:
    """A `Solver` that samples each batch by the images' weights, with one random view of each."""

    def __init__(self, head: Head, problem: Problem) -> None:
        self._head, self._problem = head, problem

    def solve(self, *, decay: float = 0.0, dropout: float = 0.0) -> Solution:
        """Train from the seed's initial weights. All strengths get the same batches."""
        problem, rng = self._problem, np.random.default_rng(self._problem.seed)
        image_count, view_count, _ = problem.inputs.shape
        steps_per_epoch = math.ceil(image_count / _BATCH_SIZE)
        epoch_count = max(_MIN_EPOCH_COUNT, math.ceil(_MIN_STEP_COUNT / steps_per_epoch))
        shape = epoch_count * steps_per_epoch, _BATCH_SIZE
        layers = self._initialize_layers(rng)
        weights, epoch_size = problem.sample_weights, steps_per_epoch * _BATCH_SIZE
        batches = np.stack(
            [_sample_systematically(weights, epoch_size, rng) for _ in range(epoch_count)]
        )
        views = rng.integers(view_count, size=shape)
        masks = iter_dropout_masks((_BATCH_SIZE, len(layers[-2])), dropout, rng)
        optimizer, metrics = _Adam(layers), []
        for step_index, batch in enumerate(batches.reshape(shape)):
            inputs, labels = problem.inputs[batch, views[step_index]], problem.labels[batch]
            gradients, probabilities = compute_gradients(
                self._head, layers, inputs, labels, decay=decay, mask=next(masks)
            )
            factor = (1 + math.cos(math.pi * step_index / shape[0])) / 2
            optimizer.apply_gradients(gradients, factor * _LEARNING_RATES[self._head])
            losses = -np.log(probabilities[np.arange(len(labels)), labels] + 1e-30)
            metrics.append((losses.sum(), np.count_nonzero(probabilities.argmax(1) == labels)))
        means = np.reshape(metrics, (epoch_count, -1, 2)).mean(1) / _BATCH_SIZE
        return Solution(layers, [Epoch(loss=loss, accuracy=accuracy) for loss, accuracy in means])

    def _initialize_layers(self, rng: np.random.Generator) -> list[Floats]:
        width, class_count = self._problem.inputs.shape[-1], self._problem.class_count
        hidden = []
        if self._head == "mlp":
            hidden = [rng.normal(0, 0.1, (width, HIDDEN_UNIT_COUNT)), np.zeros(HIDDEN_UNIT_COUNT)]
            width = HIDDEN_UNIT_COUNT
        layers = *hidden, np.zeros((width, class_count)), np.zeros(class_count)
        return [layer.astype(np.float32) for layer in layers]


def iter_dropout_masks(
    shape: tuple[int, int], rate: float, rng: np.random.Generator
) -> Iterator[Floats | None]:
    """Yield masks whose elements are 0 with probability `rate`, and otherwise 1 / (1 - rate).

    Each is a window at a random offset into one random sequence, since drawing a new mask would
    take longer than the rest of a linear head's step. If `rate` is 0, it yields None.
    """
    if not rate:
        yield from itertools.repeat(None)
    size = math.prod(shape)
    is_kept = rng.random(_MASK_SEQUENCE_SIZE + size, np.float32) >= rate
    sequence = np.divide(is_kept, 1 - rate, dtype=np.float32)
    while True:
        offset = rng.integers(_MASK_SEQUENCE_SIZE)
        yield sequence[offset : offset + size].reshape(shape)


def compute_gradients(
    head: Head,
    layers: list[Floats],
    inputs: Floats,
    labels: Integers,
    *,
    decay: float,
    mask: Floats | None,
) -> tuple[list[Floats], Floats]:
    """Return the objective's gradient for each of `layers`, and the batch's probabilities."""
    activations = compute_activations(head, layers, inputs)
    if mask is not None:
        activations = activations * mask
    logits = apply_output_layer(layers, activations)
    # The lower bound avoids subnormal numbers, on which a CPU is many times slower.
    probabilities = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -30))
    probabilities /= probabilities.sum(1, keepdims=True)
    errors = probabilities / len(labels)
    errors[np.arange(len(labels)), labels] -= 1 / len(labels)
    gradients = [activations.T @ errors, errors.sum(0)]
    if head == "mlp":
        errors = errors @ layers[-2].T * (activations > 0)
        if mask is not None:
            errors *= mask
        gradients = [inputs.T @ errors, errors.sum(0), *gradients]
    if decay:
        for gradient, kernel in zip(gradients[::2], layers[::2], strict=True):
            gradient += decay * kernel
    return gradients, probabilities


def _sample_systematically(weights: np.ndarray, count: int, rng: np.random.Generator) -> Integers:
    """Return `count` shuffled indices, in which index i occurs `count * weights[i]` +- 1 times."""
    positions = (np.arange(count) + rng.random()) / count
    return rng.permutation(np.searchsorted(np.cumsum(weights[:-1]), positions))


class _Adam:
    """Adam (Kingma and Ba, 2015), which updates `layers` in place."""

    def __init__(self, layers: list[Floats]) -> None:
        self._states = [(layer, np.zeros_like(layer), np.zeros_like(layer)) for layer in layers]
        self._step_count = 0

    def apply_gradients(self, gradients: list[Floats], learning_rate: float) -> None:
        """Take one step. It overwrites `gradients`."""
        self._step_count += 1
        # The moments are stored without their factors (1 - beta), which saves two passes.
        first_scale = (1 - _BETA_1) / (1 - _BETA_1**self._step_count)
        second_scale = math.sqrt((1 - _BETA_2) / (1 - _BETA_2**self._step_count))
        for (layer, first, second), gradient in zip(self._states, gradients, strict=True):
            first *= _BETA_1
            first += gradient
            second *= _BETA_2
            second += np.square(gradient, out=gradient)
            update = np.sqrt(second, out=gradient)
            update += _EPSILON / second_scale
            np.divide(first, update, out=update)
            update *= learning_rate * first_scale / second_scale
            layer -= update
