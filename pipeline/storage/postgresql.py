"""Adds string escaping, reconnection and idempotent retries to ML Metadata on PostgreSQL."""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from ml_metadata import errors, metadata_store
from ml_metadata.proto import metadata_store_pb2 as mlmd
from ml_metadata.proto import metadata_store_service_pb2 as service

from augreg.pipeline.warnings import warn

RECONNECT_TIMEOUT_SECONDS = 30 * 60
_ESCAPED_BACKSLASH = "\uf05c"  # from Unicode's private use area
_MAX_INDEXED_BYTES = 2000
_LONG_TEXT_TYPE_URL = "augreg/text"


@contextlib.contextmanager
def escape_strings(request: Any, response: Any) -> Iterator[None]:
    """Escape the strings in `request` on entry, and unescape those in `response` on exit.

    This works around two bugs in ML Metadata. It quotes backslashes incorrectly, which allows SQL
    injection, so they are stored as another character. It also indexes string properties, which
    fails for long values, so those are stored as bytes.
    """
    for message in _walk_messages(request):
        if isinstance(message, mlmd.Value):
            encoded = message.string_value.encode()
            if len(encoded) > _MAX_INDEXED_BYTES:
                message.proto_value.type_url = _LONG_TEXT_TYPE_URL
                message.proto_value.value = encoded
        _replace_in_strings(message, "\\", _ESCAPED_BACKSLASH)
    yield
    serialized = response.SerializeToString()
    if _ESCAPED_BACKSLASH.encode() in serialized or _LONG_TEXT_TYPE_URL.encode() in serialized:
        for message in _walk_messages(response):
            _replace_in_strings(message, _ESCAPED_BACKSLASH, "\\")
            if (
                isinstance(message, mlmd.Value)
                and message.proto_value.type_url == _LONG_TEXT_TYPE_URL
            ):
                message.string_value = message.proto_value.value.decode()


def _walk_messages(message: Any) -> Iterator[Any]:
    """Yield the protobuf `message` and all messages nested in it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            children = value.values() if field.message_type.GetOptions().map_entry else value
            for child in children if field.is_repeated else [value]:
                yield from _walk_messages(child) if hasattr(child, "ListFields") else ()


def _replace_in_strings(message: Any, old: str, new: str) -> None:
    for field, value in message.ListFields():
        if isinstance(value, str) and old in value:
            setattr(message, field.name, value.replace(old, new))


def connect_with_retry(
    connect: Callable[[], Any], timeout_seconds: float = RECONNECT_TIMEOUT_SECONDS
) -> Any:
    """Call `connect` with exponential backoff until it succeeds, and return its result.

    Raises:
        RuntimeError: If `timeout_seconds` elapse. ML Metadata raises this for every cause.
    """
    import tenacity

    def warn_on_first_retry(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1:
            warn(f"cannot connect to PostgreSQL; trying again for up to {timeout_seconds:g} s.")

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(RuntimeError),
        wait=tenacity.wait_random_exponential(0.25, max=5),
        stop=tenacity.stop_after_delay(timeout_seconds),
        before_sleep=warn_on_first_retry,
        reraise=True,
    )(connect)


def assign_execution_names(request: Any) -> None:
    """Give the new executions in `request` external ids, which `make_retry_idempotent` looks up."""
    for execution in _get_executions(request):
        if not execution.id and not execution.external_id:
            execution.external_id = uuid.uuid4().hex


def make_retry_idempotent(request: Any, store: metadata_store.MetadataStore) -> None:
    """Turn the inserts in `request` into updates if the server committed it and the reply was lost.

    All other writes of augreg and TFX are already idempotent.
    """
    for execution in _get_executions(request):
        if not execution.id:
            with contextlib.suppress(errors.NotFoundError):
                for committed in store.get_executions_by_external_ids([execution.external_id]):
                    execution.id = committed.id
    if isinstance(request, service.PutContextsRequest | service.PutExecutionRequest):
        for context in (context for context in request.contexts if not context.id):
            [context_type] = store.get_context_types_by_id([context.type_id])
            if committed := store.get_context_by_type_and_name(context_type.name, context.name):
                context.id = committed.id
    if isinstance(request, service.PutExecutionRequest) and request.execution.id:
        events = store.get_events_by_execution_ids([request.execution.id])
        artifacts = store.get_artifacts_by_id([event.artifact_id for event in events])
        ids_by_uri = {artifact.uri: artifact.id for artifact in artifacts}
        committed_events = {(event.artifact_id, event.type) for event in events}
        for pair in request.artifact_event_pairs:
            artifact_id = pair.artifact.id or ids_by_uri.get(pair.artifact.uri)
            if (artifact_id, pair.event.type) in committed_events:
                pair.artifact.id = artifact_id
                pair.ClearField("event")


def _get_executions(request: Any) -> list[Any]:
    if isinstance(request, service.PutExecutionRequest):
        return [request.execution]
    return list(request.executions) if isinstance(request, service.PutExecutionsRequest) else []
