"""Transform: adds label ids and brightness buckets with tensorflow-transform."""

from typing import Any

import tensorflow as tf
import tensorflow_transform as tft
from tfx import components as stock
from tfx.components.transform import executor
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec
from tfx.proto.transform_pb2 import SplitsConfig
from tfx.types import BaseChannel

from augreg.components.compat.tfx import uncompressed_examples_scope
from augreg.components.context import NodeContext
from augreg.schemas import feature_keys

_UNCHANGED_FEATURES = (
    feature_keys.IMAGE,
    feature_keys.NAME,
    feature_keys.LABEL,
    feature_keys.SUPERCLASS,
    feature_keys.INDEX,
    feature_keys.SAMPLING_GROUP,
)


def preprocessing_fn(
    inputs: dict[str, tf.Tensor], custom_config: dict[str, Any]
) -> dict[str, tf.Tensor]:
    """Add the label id and the brightness bucket. Pixels stay uint8, a quarter of float32."""
    classes = custom_config["classes"]
    # A vocabulary is ordered by weight. Descending weights keep the order of `classes`.
    vocabulary = tft.vocabulary(
        tf.constant(classes),
        weights=tf.range(len(classes), 0, -1, dtype=tf.float32),
        vocab_filename=feature_keys.LABEL_VOCABULARY,
    )
    brightness = inputs[feature_keys.BRIGHTNESS]
    return {key: inputs[key] for key in _UNCHANGED_FEATURES} | {
        feature_keys.LABEL_ID: tft.apply_vocabulary(inputs[feature_keys.LABEL], vocabulary),
        feature_keys.BRIGHTNESS_BUCKET: tft.bucketize(
            brightness, len(feature_keys.BRIGHTNESS_BUCKETS), epsilon=1e-4
        ),
    }


class Executor(executor.Executor):
    """TFX's executor without gzip, which would take most of its time on photos."""

    def Do(self, *arguments: Any) -> None:
        with uncompressed_examples_scope():
            super().Do(*arguments)


def create_component(context: NodeContext, **inputs: BaseChannel) -> stock.Transform:
    """Return TFX's Transform, which analyzes only the training split."""
    component = stock.Transform(
        **inputs,
        preprocessing_fn=f"{__name__}.preprocessing_fn",
        custom_config={"classes": list(context.record.data.classes)},
        splits_config=SplitsConfig(
            analyze=[feature_keys.TRAIN], transform=[feature_keys.TRAIN, feature_keys.TEST]
        ),
        disable_statistics=True,
        disable_analyzer_cache=True,
    )
    component.executor_spec = BeamExecutorSpec(Executor)
    return component
