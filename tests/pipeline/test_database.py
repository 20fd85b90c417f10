"""ML Metadata on PostgreSQL: escaping, lost connections and server restarts."""

import multiprocessing
import secrets
import select
import socket
import threading
from urllib.parse import urlsplit

import pytest
from ml_metadata import errors, metadata_store
from ml_metadata.proto import metadata_store_pb2 as mlmd

from augreg.pipeline.storage.connection import build_connection_config, connect
from augreg.pipeline.storage.workspace import Workspace


def test_connect_quotes_and_backslashes_round_trip(postgresql, tmp_path):
    store = connect(Workspace(tmp_path, postgresql))
    name = "caf\\u00e9 é \\'); it's \"%s\" $1"
    long_text = name + secrets.token_hex(20_000)
    execution = mlmd.Execution(type_id=store.put_execution_type(mlmd.ExecutionType(name="step")))
    execution.custom_properties["text"].string_value = long_text
    context = mlmd.Context(
        type_id=store.put_context_type(mlmd.ContextType(name="study")), name=name
    )
    execution.custom_properties["short"].string_value = name
    store.put_execution(execution, [], [context])
    stored_context = store.get_context_by_type_and_name("study", name)
    [stored_execution] = store.get_executions_by_context(stored_context.id)
    assert stored_context.name == name
    assert stored_execution.custom_properties["short"].string_value == name
    assert stored_execution.custom_properties["text"].string_value == long_text


def test_build_connection_config_works_only_with_escaping(postgresql, tmp_path, capfd):
    from tfx.orchestration.metadata import Metadata

    config = build_connection_config(Workspace(tmp_path, postgresql))
    name = "a\\'); it's é"
    with Metadata(config) as metadata:
        type_id = metadata.store.put_context_type(mlmd.ContextType(name="study"))
        metadata.store.put_contexts([mlmd.Context(type_id=type_id, name=name)])
        assert [context.name for context in metadata.store.get_contexts()] == [name]
    with pytest.raises(RuntimeError):
        metadata_store.MetadataStore(config)
    assert "only-in-the-process" in capfd.readouterr().err


class DisconnectingProxy:
    """A TCP proxy for the test's PostgreSQL server that can drop the connection at a commit."""

    def __init__(self, url):
        self._server_port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._server_port}/", f":{self._listener.getsockname()[1]}/")
        self.direction_to_drop = None  # "request" or "reply"
        self.drop_count = 0
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def _accept_clients(self):
        while True:
            client, _ = self._listener.accept()
            threading.Thread(target=self._forward_traffic, args=[client], daemon=True).start()

    def _forward_traffic(self, client):
        with client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                direction = "reply" if source is server else "request"
                if self.direction_to_drop == direction and b"COMMIT" in data:
                    self.direction_to_drop = None
                    self.drop_count += 1
                    return
                (client if source is server else server).sendall(data)


def serve_proxy(url, connection):
    """Send the proxy's URL, then answer each direction to drop with the drop count so far."""
    proxy = DisconnectingProxy(url)
    connection.send(proxy.url)
    while True:
        proxy.direction_to_drop = connection.recv()
        connection.send(proxy.drop_count)


def write_execution(url, directory, before_write):
    """Write as TFX's launcher does. Return the ids of the context, execution and artifact."""
    store = connect(Workspace(directory, url))
    execution_type_id = store.put_execution_type(mlmd.ExecutionType(name="step"))
    artifact_type_id = store.put_artifact_type(mlmd.ArtifactType(name="model"))
    context = mlmd.Context(
        type_id=store.put_context_type(mlmd.ContextType(name="node")), name="a\\"
    )
    before_write()
    [context.id] = store.put_contexts([context])
    before_write()
    store.put_executions([mlmd.Execution(type_id=execution_type_id)])
    execution = mlmd.Execution(type_id=execution_type_id, name="named")
    before_write()
    execution.id, _, _ = store.put_execution(execution, [], [context])
    artifact = mlmd.Artifact(type_id=artifact_type_id, uri=f"{directory}/model")
    before_write()
    _, [artifact.id], _ = store.put_execution(
        execution, [(artifact, mlmd.Event(type=mlmd.Event.OUTPUT))], [context]
    )
    return context.id, execution.id, artifact.id


@pytest.mark.parametrize("direction", ["reply", "request"])
def test_write_disconnected_at_commit_is_applied_once(postgresql, tmp_path, direction):
    # ML Metadata holds the GIL while it waits, so the proxy needs its own process.
    connection, child_connection = multiprocessing.Pipe()
    process = multiprocessing.Process(
        target=serve_proxy, args=[postgresql, child_connection], daemon=True
    )
    process.start()

    def drop_next_commit():
        connection.send(direction)
        return connection.recv()

    context_id, execution_id, artifact_id = write_execution(
        connection.recv(), tmp_path, drop_next_commit
    )
    assert drop_next_commit() == 4
    process.kill()
    store = connect(Workspace(tmp_path, postgresql))
    assert [context.id for context in store.get_contexts()] == [context_id]
    assert len(store.get_executions()) == 2
    executions = store.get_executions_by_context(context_id)
    assert [execution.id for execution in executions] == [execution_id]
    assert [artifact.id for artifact in store.get_artifacts()] == [artifact_id]
    events = store.get_events_by_execution_ids([execution_id])
    assert [event.artifact_id for event in events] == [artifact_id]


def test_write_during_server_restart_waits_and_succeeds(postgresql, postgresql_server, tmp_path):
    store = connect(Workspace(tmp_path, postgresql))
    _, run_program = postgresql_server
    type_id = store.put_context_type(mlmd.ContextType(name="study"))
    run_program("pg_ctl", "stop", "-D", "db", "-m", "immediate")
    restart_command = ["pg_ctl", "restart", "--wait", "-D", "db", "-l", "log"]
    restart_timer = threading.Timer(1, run_program, restart_command)
    restart_timer.start()
    store.put_contexts([mlmd.Context(type_id=type_id, name="after")])
    restart_timer.join()
    assert [context.name for context in store.get_contexts()] == ["after"]
    with pytest.raises(errors.AlreadyExistsError):
        store.put_contexts([mlmd.Context(type_id=type_id, name="after")])
