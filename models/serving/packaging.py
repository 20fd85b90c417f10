"""Prepares a copy of an exported model for publication, and checks it as a server would run it."""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from augreg.models.serving.conversion import ConversionError, convert_model, has_mixed_precision
from augreg.models.serving.predictor import GRAPH_FILE, PLAIN_SIGNATURE
from augreg.models.serving.session import ServingSession
from augreg.models.serving.warmup import (
    VIEWS_INPUT,
    WARMUP_FILE,
    build_request_inputs,
    write_warmup_requests,
)
from augreg.schemas.errors import RunError
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.model_card import ONNX_FILE, ModelCard

_XLA_ATTRIBUTE = "_XlaMustCompile"
_MAX_CAUSE_LENGTH = 300  # characters


class NotServableError(RunError):
    """TensorFlow Serving would fail to load a model, or to answer a batch of requests."""


def package_model(model_directory: Path) -> str | None:
    """Make a SavedModel independent of XLA, check it, and add its ONNX file, all in place.

    A mixed-precision model gets no ONNX file, which would differ from what was evaluated.

    Returns:
        The reason why the network does not convert to ONNX, or None.

    Raises:
        NotServableError: If the check fails. The directory is then unchanged.
    """
    card, graph_path = read_model_card(model_directory), model_directory / GRAPH_FILE
    has_warmup_requests = (model_directory / WARMUP_FILE).exists()
    # `encoded_tta` runs the ops of all other signatures. Releases 0.1 and 0.2 wrote no warm-up
    # requests, and their TTA signatures take one view count per batch.
    signature_names = [PLAIN_SIGNATURE, "encoded_tta"] if has_warmup_requests else [PLAIN_SIGNATURE]
    original_graph = graph_path.read_bytes()
    graph_path.write_bytes(_remove_xla_attributes(original_graph))
    try:
        with ServingSession(model_directory) as model:
            for signature_name in signature_names:
                _check_batched_requests(model, card, signature_name)
            if not has_warmup_requests:
                write_warmup_requests(model_directory, card, signature_names)
            if not has_mixed_precision(card):
                convert_model(model, card, model_directory / ONNX_FILE)
    except ConversionError as error:
        return str(error)
    except (tf.errors.OpError, ValueError) as error:
        graph_path.write_bytes(original_graph)
        cause = " ".join(str(getattr(error, "message", error)).split())[-_MAX_CAUSE_LENGTH:]
        raise NotServableError(f"TensorFlow Serving could not run this model: {cause}") from error
    return None


def _remove_xla_attributes(serialized_model: bytes) -> bytes:
    """Let every function run without XLA, which TensorFlow Serving disables.

    Keras forces XLA on grouped convolutions, although TensorFlow has kernels for their inference.
    """
    model = saved_model_pb2.SavedModel.FromString(serialized_model)
    graph = model.meta_graphs[0].graph_def
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    compiled = [item for item in (*functions, *nodes) if _XLA_ATTRIBUTE in item.attr]
    for item in compiled:
        del item.attr[_XLA_ATTRIBUTE]
    return model.SerializeToString(deterministic=True) if compiled else serialized_model


def _check_batched_requests(model: ServingSession, card: ModelCard, signature_name: str) -> None:
    """Run two concatenated requests, and raise `ValueError` if an output cannot be split."""
    inputs = build_request_inputs(card, signature_name, 2)
    if VIEWS_INPUT in inputs:
        inputs[VIEWS_INPUT][1] = 2
    for name, values in model.run_signature(signature_name, inputs).items():
        if values.shape[:1] != (2,):
            raise ValueError(f"'{name}' of {signature_name} has shape {values.shape} for 2 images.")
