"""Writes a model as an ONNX or TFLite file, for applications without TensorFlow."""

import json
import os
from pathlib import Path

from augreg.models.serving.description import describe_model
from augreg.pipeline.deployment.inference import resolve_model
from augreg.pipeline.environment import redirect_native_stderr
from augreg.pipeline.execution.pool import Listener
from augreg.pipeline.execution.run import ignore_event
from augreg.pipeline.storage.glob_safe_paths import get_glob_safe_path
from augreg.pipeline.storage.workspace import WorkspaceLike, resolve_local_path
from augreg.schemas.atomic_write import atomic_write_path, write_atomically
from augreg.schemas.errors import InputError
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE


def export(
    model: str | Path,
    file: str | Path,
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    *,
    study: str | None = None,
    listener: Listener = ignore_event,
) -> Path:
    """Convert a model to ONNX or TFLite, and verify it against the SavedModel.

    The classes and the preprocessing go into the file's metadata, and beside it into a file whose
    name has `.json` appended. A failed export changes neither file. This imports TensorFlow.

    Args:
        model: A cell's id, the directory of a pushed model, or `best` for the recommended
            configuration on all the images, which is trained first if necessary.
        file: The local output file. Its suffix, `.onnx` or `.tflite`, selects the format.
        workspace: The workspace, or its directory. A pushed model needs none.
        study: The study to search. The default is all studies, or for `best` the latest run.
        listener: Called with each task and its events while a final model is built.

    Returns:
        The absolute path of `file`.

    Raises:
        InputError: If `model` has no usable model, or `file` is a directory or has another suffix.
        RunError: If the network does not convert, the result disagrees with the SavedModel, or the
            final model cannot be built.
    """
    output_path = resolve_local_path(file, "file")
    if output_path.suffix.lower() not in (".onnx", ".tflite"):
        raise InputError(f"file: {file} must end in .onnx or .tflite, which selects the format.")
    description_path = output_path.with_name(f"{output_path.name}.json")
    for path in (output_path, description_path):
        if path.is_dir():
            raise InputError(f"file: {path} is a directory.")
    resolved = resolve_model(model, workspace, study, listener)
    with atomic_write_path(output_path) as temporary_path, redirect_native_stderr(Path(os.devnull)):
        import tensorflow as tf

        from augreg.models.serving.conversion import convert_model
        from augreg.models.serving.session import ServingSession

        try:
            session = ServingSession(get_glob_safe_path(resolved.directory))
        except (OSError, tf.errors.OpError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"cannot load the SavedModel {resolved.directory}: {cause}") from None
        with session:
            convert_model(session, resolved.card, temporary_path)
        description = json.dumps(describe_model(resolved.card), indent=2)
        write_atomically(description_path, description + "\n")
    return output_path
