"""The warm-up requests that TensorFlow Serving replays before it serves a model."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from PIL import Image
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from augreg.schemas import feature_keys
from augreg.schemas.records.model_card import IMAGES_INPUT, ModelCard

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
VIEWS_INPUT = "views"

Inputs = Mapping[str, NDArray[Any]]

_GRID_SIZE = 6


def generate_images(shape: tuple[int, int, int], image_count: int) -> NDArray[np.uint8]:
    """Return reproducible uint8 images (N, H, W, C) of random color patches with noise."""
    rng, (height, width, channels) = np.random.default_rng(0), shape
    grid = rng.integers(0, 224, (image_count, _GRID_SIZE, _GRID_SIZE, channels), np.uint8)
    rows, columns = (np.arange(size) * _GRID_SIZE // size for size in (height, width))
    noise = rng.integers(0, 32, (image_count, *shape), np.uint8)
    return np.asarray(grid[:, rows][:, :, columns] + noise)


def build_request_inputs(card: ModelCard, signature_name: str, image_count: int) -> Inputs:
    """Return valid inputs for a signature. Each has the batch axis that a batching server needs."""
    pixels = generate_images(card.preparation.shape, image_count)
    if signature_name.startswith("encoded"):
        inputs = {IMAGES_INPUT: np.array([_encode_jpeg(image) for image in pixels], object)}
    elif signature_name.startswith("examples"):
        inputs = {"examples": np.array([_encode_example(image, card) for image in pixels], object)}
    else:
        inputs = {IMAGES_INPUT: pixels}
    if signature_name.endswith("tta"):
        inputs[VIEWS_INPUT] = np.ones(image_count, np.int32)
    return inputs


def write_warmup_requests(
    model_directory: Path, card: ModelCard, signature_names: Iterable[str]
) -> None:
    """Write one request per signature, since the server optimizes each on its first request."""
    with tf.io.TFRecordWriter(str(model_directory / WARMUP_FILE)) as writer:
        for signature_name in signature_names:
            request = predict_pb2.PredictRequest(model_spec={"signature_name": signature_name})
            for name, values in build_request_inputs(card, signature_name, 1).items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            log = prediction_log_pb2.PredictionLog(predict_log={"request": request})
            writer.write(log.SerializeToString(deterministic=True))


def _encode_jpeg(pixels: NDArray[np.uint8]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(buffer, "JPEG")
    return buffer.getvalue()


def _encode_example(pixels: NDArray[np.uint8], card: ModelCard) -> bytes:
    example = tf.train.Example()
    key = card.examples.image_key if card.examples else feature_keys.IMAGE
    content = _encode_jpeg(pixels) if card.examples else pixels.tobytes()
    example.features.feature[key].bytes_list.value.append(content)
    return bytes(example.SerializeToString())
