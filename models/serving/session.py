"""Runs a SavedModel as TensorFlow Serving does: in a session, by the tensor names of signatures."""

from pathlib import Path
from typing import Any, Self

import tensorflow as tf
from numpy.typing import NDArray

from augreg.models.serving.warmup import Inputs


class ServingSession:
    """A SavedModel in a CPU session. Use it as a context manager, which frees its weights.

    Attributes:
        meta_graph: The model's `MetaGraphDef`.
        session: The session that holds its variables.
    """

    def __init__(self, model_directory: Path) -> None:
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        self.session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        self.meta_graph = tf.compat.v1.saved_model.load(
            self.session, [tf.saved_model.SERVING], str(model_directory)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.session.close()

    def run_signature(self, name: str, inputs: Inputs) -> dict[str, NDArray[Any]]:
        """Return all outputs of the signature `name`."""
        signature = self.meta_graph.signature_def[name]
        fetches = {key: tensor.name for key, tensor in signature.outputs.items()}
        feeds = {signature.inputs[key].name: values for key, values in inputs.items()}
        return dict(self.session.run(fetches, feeds))
