"""The signatures of an exported model, in standard TensorFlow ops."""

import math
from collections.abc import Callable

import keras
import tensorflow as tf

from augreg.models.datasets import scale_pixels
from augreg.models.networks.layers import has_winograd_layers, winograd_inference_scope
from augreg.models.serving.predictor import (
    CPU_SIGNATURES,
    PLAIN_FUNCTION,
    PLAIN_SIGNATURE,
    TTA_FUNCTION,
    TTA_SIGNATURE,
)
from augreg.models.serving.preprocessing import build_preprocessing_fn
from augreg.models.serving.tta import IMAGE_SEEDS, average_over_views, compute_image_seeds
from augreg.schemas import feature_keys
from augreg.schemas.records.model_card import ModelCard

TracedFunction = Callable[..., tf.Tensor]
Outputs = dict[str, tf.Tensor]

# The shape is unspecified, since TensorFlow Serving's row format gives every input a batch axis.
_VIEW_COUNT_SPEC = tf.TensorSpec(None, tf.int32, name="views")


def trace_functions(
    network: keras.Model, card: ModelCard
) -> tuple[dict[str, TracedFunction], dict[str, TracedFunction]]:
    """Return the signatures, and the numerical functions behind them, each by name.

    The signatures take uint8 images, image files or tf.Example, each plain and with TTA.
    """
    shape = card.preparation.shape
    images = tf.TensorSpec([None, *shape], tf.uint8, name="images")
    examples = tf.TensorSpec([None], tf.string, name="examples")
    files = tf.TensorSpec([None], tf.string, name="images")
    numerical_functions = _trace_numerical_functions(network, card)
    serve_plain, serve_tta = _add_checks_and_labels(numerical_functions, card)
    preprocess = build_preprocessing_fn(card.preparation)
    signatures = {
        PLAIN_SIGNATURE: _trace_with(images)(serve_plain),
        TTA_SIGNATURE: _trace_with(images, _VIEW_COUNT_SPEC)(serve_tta),
        "encoded": _trace_with(files)(lambda encoded: serve_plain(preprocess(encoded))),
        "encoded_tta": _trace_with(files, _VIEW_COUNT_SPEC)(
            lambda encoded, views: serve_tta(preprocess(encoded), views)
        ),
        "examples": _trace_with(examples)(
            lambda records: _predict_examples(serve_plain, card, records)
        ),
        "examples_tta": _trace_with(examples, _VIEW_COUNT_SPEC)(
            lambda records, views: _predict_examples(serve_tta, card, records, views)
        ),
    }
    if has_winograd_layers(network):
        with winograd_inference_scope():
            cpu_functions = _trace_numerical_functions(network, card)
        serve_cpu_plain, serve_cpu_tta = _add_checks_and_labels(cpu_functions, card)
        signatures[CPU_SIGNATURES[PLAIN_SIGNATURE]] = _trace_with(images)(serve_cpu_plain)
        signatures[CPU_SIGNATURES[TTA_SIGNATURE]] = _trace_with(images, _VIEW_COUNT_SPEC)(
            serve_cpu_tta
        )
    return signatures, numerical_functions


def _trace_numerical_functions(network: keras.Model, card: ModelCard) -> dict[str, TracedFunction]:
    """Return functions from uint8 images to probabilities. The network is traced here, once."""
    shape, mirror = card.preparation.shape, card.training.mirror
    images = tf.TensorSpec([None, *shape], tf.uint8)

    @_trace_with(tf.TensorSpec([None, *shape]))
    def predict(scaled: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(network(scaled, training=False))

    @_trace_with(images)
    def predict_plain(pixels: tf.Tensor) -> tf.Tensor:
        return _apply_temperature(predict(scale_pixels(pixels)), card.temperature)

    @_trace_with(images, IMAGE_SEEDS, tf.TensorSpec(None, tf.int32))
    def predict_tta(pixels: tf.Tensor, seeds: tf.Tensor, view_counts: tf.Tensor) -> tf.Tensor:
        mean = average_over_views(predict, pixels, seeds, view_counts, mirror=mirror)
        return _apply_temperature(mean, card.temperature)

    return {PLAIN_FUNCTION: predict_plain, TTA_FUNCTION: predict_tta}


def _apply_temperature(probabilities: tf.Tensor, temperature: float) -> tf.Tensor:
    if temperature == 1:  # the formula would change the rounding of evaluated models
        return probabilities
    return tf.nn.softmax(tf.math.log(probabilities) / temperature)


def _add_checks_and_labels(
    functions: dict[str, TracedFunction], card: ModelCard
) -> tuple[Callable[[tf.Tensor], Outputs], Callable[[tf.Tensor, tf.Tensor], Outputs]]:
    """Return the plain and the TTA function with checked inputs and a signature's outputs."""
    shape = card.preparation.shape

    def serve_plain(pixels: tf.Tensor) -> Outputs:
        return _build_outputs(
            functions[PLAIN_FUNCTION](_check_image_shape(pixels, shape)), card.classes
        )

    def serve_tta(pixels: tf.Tensor, views: tf.Tensor) -> Outputs:
        pixels, size = _check_image_shape(pixels, shape), tf.size(views)
        is_valid = tf.reduce_all(views > 0) & ((size == 1) | (size == tf.shape(pixels)[0]))
        tf.debugging.Assert(is_valid, ["views must be at least 1: one number, or one per image"])
        seeds = compute_image_seeds(pixels)
        return _build_outputs(functions[TTA_FUNCTION](pixels, seeds, views), card.classes)

    return serve_plain, serve_tta


def _trace_with(*signature: tf.TensorSpec) -> Callable[[TracedFunction], TracedFunction]:
    """Return a decorator that traces once. Saving would retrace a tf.function per signature."""
    return lambda function: tf.function(function, autograph=False).get_concrete_function(*signature)


def _build_outputs(probabilities: tf.Tensor, classes: tuple[str, ...]) -> Outputs:
    names = tf.constant(classes)
    return {
        "probabilities": probabilities,
        "classes": tf.tile(names[None], [tf.shape(probabilities)[0], 1]),
        "label": tf.gather(names, tf.argmax(probabilities, 1)),
    }


def _check_image_shape(pixels: tf.Tensor, shape: tuple[int, int, int]) -> tf.Tensor:
    # A loaded signature does not enforce its shape, and these networks would accept any size.
    actual = tf.raw_ops.Shape(input=pixels)[1:]
    tf.debugging.Assert(tf.reduce_all(actual == shape), [f"images must be {shape}, got", actual])
    return tf.ensure_shape(pixels, [None, *shape])


def _predict_examples(
    predict: Callable[..., Outputs], card: ModelCard, records: tf.Tensor, *views: tf.Tensor
) -> Outputs:
    """Return the outputs of `predict` for serialized tf.Examples."""
    if not card.examples:
        return predict(_parse_raw_images(records, card.preparation.shape), *views)
    key = card.examples.image_key
    files = tf.io.parse_example(records, {key: tf.io.FixedLenFeature([], tf.string)})[key]
    outputs = predict(build_preprocessing_fn(card.preparation)(files), *views)
    if card.examples.has_integer_labels:
        # TFMA compares it with the Example's own label.
        outputs["label"] = tf.strings.to_number(outputs["label"], tf.int64)
    # BulkInferrer fails on an output that has only one string for each Example.
    return outputs | {"label": outputs["label"][:, None]}


def _parse_raw_images(records: tf.Tensor, shape: tuple[int, int, int]) -> tf.Tensor:
    spec = {feature_keys.IMAGE: tf.io.FixedLenFeature([], tf.string)}
    raw = tf.io.parse_example(records, spec)[feature_keys.IMAGE]
    has_expected_length = tf.reduce_all(tf.strings.length(raw) == math.prod(shape))
    tf.debugging.Assert(
        has_expected_length, [f"'{feature_keys.IMAGE}' must be the raw bytes of a {shape} image"]
    )
    return tf.reshape(tf.io.decode_raw(raw, tf.uint8), [-1, *shape])
