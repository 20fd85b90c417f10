"""Connects to ML Metadata, in SQLite or PostgreSQL."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from absl import logging
from ml_metadata import ListOptions, OrderByField, errors, metadata_store
from ml_metadata.proto import metadata_store_pb2 as mlmd
from ml_metadata.proto import metadata_store_service_pb2 as service

from augreg.components.compat.mlmd import InterceptedStore
from augreg.components.compat.tfx import register_store_factory
from augreg.pipeline.environment import set_default_postgresql_timeout
from augreg.pipeline.storage import artifact_integrity, postgresql
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.errors import InputError, RunError

_MAX_SEND_ATTEMPTS = 10


class _SqliteStore(InterceptedStore):
    def get_artifacts(self, list_options: Any = None, **options: Any) -> Any:
        # A paginated read takes a third less time than an unpaginated one. SQLite serializes
        # writers, so reading in ascending id order never returns only some of a node's outputs.
        order_by_id = ListOptions(order_by=OrderByField.ID, is_asc=True)
        return super().get_artifacts(list_options or order_by_id, **options)

    def intercept_request(self, request: Any, response: Any, send: Callable[[], None]) -> None:
        _record_inventories(request)
        send()


class _PostgreSqlStore(InterceptedStore):
    def __init__(self, config: mlmd.ConnectionConfig) -> None:
        super().__init__(config)
        self._connect = partial(metadata_store.MetadataStore, config)

    def intercept_request(self, request: Any, response: Any, send: Callable[[], None]) -> None:
        _record_inventories(request)
        postgresql.assign_execution_names(request)
        with postgresql.escape_strings(request, response):
            self._send_with_reconnect(request, send)

    def _send_with_reconnect(self, request: Any, send: Callable[[], None]) -> None:
        new_store = None
        for _ in range(_MAX_SEND_ATTEMPTS):
            try:
                if new_store:
                    postgresql.make_retry_idempotent(request, new_store)
                return send()
            except errors.StatusError:
                if self.is_connected():
                    raise
            try:
                new_store = postgresql.connect_with_retry(self._connect)
            except RuntimeError:
                raise RunError(
                    "reconnecting to PostgreSQL timed out. Run again when the server is up."
                ) from None
            self.take_connection(new_store)
        raise RunError(
            f"PostgreSQL dropped {_MAX_SEND_ATTEMPTS} connections in a row; see its log."
        )


def _record_inventories(request: Any) -> None:
    """Add file inventories to the outputs in `request`, so that both commit together."""
    if isinstance(request, service.PutExecutionRequest):
        for pair in request.artifact_event_pairs:
            if pair.event.type == mlmd.Event.OUTPUT and not pair.artifact.id:
                artifact_integrity.record_inventory(pair.artifact, Path(pair.artifact.uri))


def connect(workspace: Workspace, *, timeout_seconds: float = 0) -> metadata_store.MetadataStore:
    """Open the ML Metadata database of `workspace`.

    Args:
        workspace: The workspace.
        timeout_seconds: How long to retry a PostgreSQL server, which may be restarting.

    Raises:
        InputError: If the database cannot be opened.
    """
    logging.set_verbosity(logging.ERROR)
    set_default_postgresql_timeout()
    try:
        if not workspace.metadata:
            return _SqliteStore(_build_config(workspace))
        create_store = partial(_PostgreSqlStore, _build_config(workspace))
        if timeout_seconds:
            return postgresql.connect_with_retry(create_store, timeout_seconds)
        return create_store()
    except RuntimeError as error:
        if workspace.metadata:
            raise InputError(
                f"cannot open the metadata in {workspace.metadata}. Check that the server is up, "
                "that the database exists, and PGPASSWORD."
            ) from None
        raise InputError(
            f"cannot open the metadata in {workspace.sqlite}: {' '.join(str(error).split())}. If "
            "it is corrupt, `augreg run` restores it."
        ) from None


def build_connection_config(workspace: Workspace) -> mlmd.ConnectionConfig:
    """Build the config for a TFX pipeline, and make runners in this process use `connect`."""
    config = _build_config(workspace)
    if workspace.metadata:
        # Another process would not escape strings, so the port is made invalid for it.
        config.postgresql.port += "-only-in-the-process-that-called-create_pipeline"
    register_store_factory(
        config, partial(connect, workspace, timeout_seconds=postgresql.RECONNECT_TIMEOUT_SECONDS)
    )
    return config


def _build_config(workspace: Workspace) -> mlmd.ConnectionConfig:
    """Build a config without a password: TFX logs it, and libpq reads PGPASSWORD itself."""
    config = mlmd.ConnectionConfig()
    config.retry_options.max_num_retries = 100
    if not workspace.metadata:
        # SQLite falls back to read-only mode if the file is not writable.
        config.sqlite.filename_uri = workspace.sqlite.as_uri()
        config.sqlite.connection_mode = mlmd.SqliteMetadataSourceConfig.READWRITE_OPENCREATE
        return config
    url = urlsplit(workspace.metadata)
    config.postgresql.host = url.hostname
    config.postgresql.port = str(url.port or 5432)
    config.postgresql.user = unquote(url.username or "")
    config.postgresql.dbname = unquote(url.path[1:])
    config.postgresql.skip_db_creation = True
    return config
