"""Pusher: TFX's component, with an executor that adds a version atomically and with its record.

The stock executor copies in place, and skips a push whose Unix time is already a version's name.
"""

import errno
import json
import shutil
from pathlib import Path
from typing import Any

from tfx import components as stock
from tfx.components.pusher import executor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.proto.pusher_pb2 import PushDestination
from tfx.types import BaseChannel

from augreg.components.remote.client import StorageError
from augreg.components.remote.serving_bucket import ServingBucket
from augreg.components.serving_directory import add_version, compare_with_served
from augreg.components.study_images import write_study_images
from augreg.schemas.records.pushed_version import (
    REFUSALS_PROPERTY,
    VERSION_RECORD_FILE,
    WARNING_PROPERTY,
    PushRefusedError,
    PushRequest,
    Refusal,
    RefusalCode,
)
from augreg.schemas.urls import is_url


class Executor(executor.Executor):
    def Do(self, inputs: Any, outputs: Any, properties: dict[str, Any]) -> None:
        """Archive a blessed model and add it to the serving directory, or record the refusals."""
        [pushed_model] = outputs["pushed_model"]
        pushed_model.set_int_custom_property("pushed", 0)
        if not self.CheckBlessing(inputs):
            return
        request = PushRequest.model_validate_json(properties["custom_config"])
        archive_directory = Path(pushed_model.uri)
        shutil.copytree(self.GetModelPath(inputs), archive_directory, dirs_exist_ok=True)
        write_study_images(request.images, archive_directory)
        try:
            request, warning = _package_model(archive_directory, request)
            record_json = request.record.model_dump_json(indent=2)
            (archive_directory / VERSION_RECORD_FILE).write_bytes(record_json.encode())
            version = _publish_model(archive_directory, request)
        except PushRefusedError as error:
            shutil.rmtree(archive_directory)
            archive_directory.mkdir()
            pushed_model.set_string_custom_property(REFUSALS_PROPERTY, json.dumps(error.refusals))
            return
        pushed_model.set_int_custom_property("pushed", 1)
        pushed_model.set_string_custom_property("pushed_destination", version)
        pushed_model.set_string_custom_property("pushed_version", version.rpartition("/")[2])
        if warning:
            pushed_model.set_string_custom_property(WARNING_PROPERTY, warning)


def _package_model(model_directory: Path, request: PushRequest) -> tuple[PushRequest, str | None]:
    """Run `package_model`. Return `request` with any overridden refusal, and any warning."""
    # Every worker imports this module, and only a push needs the converters.
    from augreg.models.serving.packaging import NotServableError, package_model

    try:
        reason = package_model(model_directory)
    except NotServableError as error:
        if not request.force:
            raise PushRefusedError([Refusal(RefusalCode.NOT_SERVABLE, str(error))]) from error
        overridden = (*request.record.overridden, RefusalCode.NOT_SERVABLE.value)
        record = request.record.model_copy(update={"overridden": overridden})
        return request.model_copy(update={"record": record}), f"Overridden by --force: {error}"
    return request, reason and f"`predict` will load this version in TensorFlow: {reason}"


def _publish_model(model_directory: Path, request: PushRequest) -> str:
    """Add the model to `request.directory` and return its location. Raise PushRefusedError."""
    directory = request.directory

    def validate_version() -> None:
        """Repeat the caller's comparison, since a concurrent push may have added a version."""
        if not request.force and (refusals := compare_with_served(request.record, directory)):
            raise PushRefusedError(refusals)

    try:
        if is_url(directory):
            return ServingBucket(directory).add_version(model_directory, validate_version)
        return str(add_version(model_directory, Path(directory), validate_version))
    except StorageError as error:
        raise PushRefusedError([Refusal(RefusalCode.WRITE_FAILED, str(error))]) from error
    except OSError as error:
        reason = "its disk is full" if error.errno == errno.ENOSPC else error.strerror
        message = f"cannot write to {directory}: {reason}. Its versions are unchanged."
        raise PushRefusedError([Refusal(RefusalCode.WRITE_FAILED, message)]) from error


class Pusher(stock.Pusher):
    """Pushes `model` as `request` describes, if `blessing` approves it."""

    EXECUTOR_SPEC = ExecutorClassSpec(Executor)

    def __init__(self, *, model: BaseChannel, blessing: BaseChannel, request: PushRequest) -> None:
        filesystem = PushDestination.Filesystem(base_directory=request.directory)
        super().__init__(
            model=model,
            model_blessing=blessing,
            push_destination=PushDestination(filesystem=filesystem),
            custom_config=request.model_dump(mode="json"),
        )
