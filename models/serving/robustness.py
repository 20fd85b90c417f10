"""The optional evaluation modes: Gaussian noise, an FGSM attack and Monte Carlo dropout."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from augreg.models.datasets import Integers, scale_pixels
from augreg.models.device import Device, get_visible_device
from augreg.models.factory import build_network, load_plugin
from augreg.models.graph_cache import GraphCache
from augreg.models.inference import BatchPadder, trace_for_device
from augreg.models.model_io import (
    RUNNING_STATISTICS_FILE,
    Floats,
    read_arrays,
    read_exported_weights,
)
from augreg.models.regularizers.adversarial import apply_fgsm
from augreg.models.regularizers.base import run_forward_pass
from augreg.models.rng import RandomStream
from augreg.models.serving.tta import IMAGE_SEEDS, compute_image_seeds
from augreg.models.training.batch_norm_recalibration import find_running_statistics
from augreg.schemas.base import compute_digest
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.cell import ExtraView
from augreg.schemas.records.model_card import ModelCard

PredictFunction = Callable[[tf.Tensor, Integers], Floats]

_evaluators = GraphCache["_RobustnessEvaluator"](6)


def build_robustness_modes(
    model_directory: Path, strengths: dict[ExtraView, float]
) -> dict[str, PredictFunction]:
    """Return, by evaluation mode, a function from uint8 images and labels to probabilities.

    The functions are valid until the next call, since models of one architecture share them.

    Args:
        model_directory: An exported SavedModel.
        strengths: By evaluation mode, the noise's standard deviation, the attack's epsilon or the
            number of dropout passes.
    """
    card, device = read_model_card(model_directory), get_visible_device()
    predict_functions: dict[str, PredictFunction] = {}
    for eval_mode, strength in strengths.items():
        sampled_regularizers = (
            card.training.get_regularizers_requiring("sampled_view")
            if eval_mode == "mc_dropout"
            else []
        )
        key = compute_digest(card.graph_key, eval_mode, strength, sampled_regularizers, device)
        evaluator = _evaluators.get_or_create(
            key, partial(_RobustnessEvaluator, card, eval_mode, strength, device)
        )
        evaluator.read_weights(model_directory, card)
        predict_functions[eval_mode] = evaluator.predict
    return predict_functions


class _RobustnessEvaluator:
    """A rebuilt network, and the traced function of one evaluation mode."""

    def __init__(
        self, card: ModelCard, eval_mode: ExtraView, strength: float, device: Device
    ) -> None:
        shape = card.preparation.shape
        self._eval_mode, self._padder = eval_mode, BatchPadder(device)
        self._network = build_network(card.training, shape, len(card.classes))
        pixels, labels = tf.TensorSpec([None, *shape], tf.uint8), tf.TensorSpec([None], tf.int64)
        function = partial(_PREDICT_FUNCTIONS[eval_mode], self._network, card, strength)
        self._predict = trace_for_device(function, [pixels, IMAGE_SEEDS, labels], device)

    def read_weights(self, model_directory: Path, card: ModelCard) -> None:
        self._network.set_weights(read_exported_weights(model_directory))
        if self._eval_mode == "mc_dropout" and card.training.refresh_batch_norm:
            running_statistics = read_arrays(model_directory / RUNNING_STATISTICS_FILE)
            for variable, values in zip(
                find_running_statistics(self._network), running_statistics, strict=True
            ):
                variable.assign(values)

    def predict(self, pixels: tf.Tensor, labels: Integers) -> Floats:
        seeds = compute_image_seeds(pixels)
        return self._padder.call(self._predict, pixels, seeds, np.asarray(labels, np.int64))


def _predict_under_noise(
    network: keras.Model,
    card: ModelCard,
    std: float,
    pixels: tf.Tensor,
    seeds: tf.Tensor,
    labels: tf.Tensor,
) -> tf.Tensor:
    draw_noise = partial(tf.random.stateless_normal, card.preparation.shape)
    noise = tf.map_fn(draw_noise, tf.cast(seeds, tf.int32), fn_output_signature=tf.float32)
    noisy = tf.clip_by_value(scale_pixels(pixels) + std * noise, 0, 1)
    return tf.nn.softmax(network(noisy, training=False))


def _predict_under_attack(
    network: keras.Model,
    card: ModelCard,
    epsilon: float,
    pixels: tf.Tensor,
    seeds: tf.Tensor,
    labels: tf.Tensor,
) -> tf.Tensor:
    images = scale_pixels(pixels)
    logits = network(images, training=False)
    # The log-odds against the label rise with the loss, and their gradient cannot underflow.
    is_label = tf.one_hot(labels, len(card.classes), True, False)
    label_logits = tf.reduce_sum(tf.where(is_label, logits, 0), 1)
    log_odds_against = tf.reduce_logsumexp(tf.where(is_label, -1e30, logits), 1) - label_logits
    attacked = apply_fgsm(images, tf.gradients(log_odds_against, images)[0], epsilon)
    return tf.nn.softmax(network(attacked, training=False))


def _predict_with_dropout(
    network: keras.Model,
    card: ModelCard,
    pass_count: float,
    pixels: tf.Tensor,
    seeds: tf.Tensor,
    labels: tf.Tensor,
) -> tf.Tensor:
    """Return the renormalized geometric mean over dropout masks: the softmax of mean logits."""
    active_regularizers = [
        load_plugin(plugin)(plugin.strength, **plugin.options)
        for plugin in card.training.get_regularizers_requiring("sampled_view")
    ]

    def average_logits(arguments: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        image, seed = arguments
        copies = tf.repeat(image[None], int(pass_count), 0)
        return tf.reduce_mean(
            run_forward_pass(
                network, copies, active_regularizers, RandomStream(seed), training=False
            ).logits,
            0,
        )

    arguments = scale_pixels(pixels), tf.cast(seeds, tf.int32)
    return tf.nn.softmax(tf.map_fn(average_logits, arguments, fn_output_signature=tf.float32))


_PREDICT_FUNCTIONS = {
    "noise": _predict_under_noise,
    "fgsm": _predict_under_attack,
    "mc_dropout": _predict_with_dropout,
}
