"""Uses of TFX's private API.

setup.py admits only versions that have it. TFX is imported inside the functions, because
commands that only read ML Metadata must start quickly.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Self

from ml_metadata import metadata_store

_STORE_FACTORIES: dict[bytes, Callable[[], metadata_store.MetadataStore]] = {}


def register_store_factory(
    config: Any, connect: Callable[[], metadata_store.MetadataStore]
) -> None:
    """Make TFX in this process call `connect` whenever it connects with `config`.

    TFX's runners take a connection config, and cannot be given a store.
    """
    from tfx.orchestration.metadata import Metadata

    key = config.SerializeToString()
    if not _STORE_FACTORIES:
        original_enter = Metadata.__enter__

        def enter_with_factory(self: Any) -> Any:
            factory = _STORE_FACTORIES.get(self.connection_config.SerializeToString())
            if not factory:
                return original_enter(self)
            self._store = factory()
            self._users += 1
            return self

        Metadata.__enter__ = enter_with_factory
    _STORE_FACTORIES[key] = connect


def make_beam_pipeline(executor: Any) -> Any:
    """Return a Beam pipeline with the `beam_pipeline_args` that TFX passed to `executor`."""
    return executor._make_beam_pipeline()


def get_temporary_directory(executor: Any) -> str:
    """Return the temporary directory that TFX removes after this execution."""
    return str(executor._get_tmp_dir())


@contextlib.contextmanager
def uncompressed_examples_scope() -> Iterator[None]:
    """Make Transform's executor write plain TFRecord files. It has no option to disable gzip."""
    from unittest import mock

    import apache_beam as beam

    write_to_tfrecord = beam.io.WriteToTFRecord

    def write_uncompressed(path: str, file_name_suffix: str = "", **options: Any) -> Any:
        suffix = file_name_suffix.replace(".gz", ".tfrecord")
        return write_to_tfrecord(path, file_name_suffix=suffix, **options)

    with mock.patch.object(beam.io, "WriteToTFRecord", write_uncompressed):
        yield


def create_launcher(
    store: metadata_store.MetadataStore, is_id_in_use: Callable[[int], bool], **arguments: Any
) -> Any:
    """Return TFX's launcher for one node, with two changes.

    It uses the open `store`, where the stock launcher reconnects for every query. It also registers
    a new execution for each attempt. The stock launcher scans the whole run for an earlier attempt,
    and would write a retried pod's outputs over those of the attempt that crashed.

    Args:
        store: An open connection to ML Metadata.
        is_id_in_use: Returns whether an output directory is already named after an execution id.
            Such ids are skipped.
        **arguments: The other arguments of TFX's `Launcher`.
    """
    from tfx.orchestration.metadata import Metadata
    from tfx.orchestration.portable.execution_publish_utils import register_execution
    from tfx.orchestration.portable.launcher import Launcher

    class OpenConnection(Metadata):
        def __enter__(self) -> Self:
            self._store = store
            return self

        def __exit__(self, *_: object) -> None:
            pass

    class NodeLauncher(Launcher):
        def _register_or_reuse_execution(
            self, metadata_handle: Any, contexts: Any, **options: Any
        ) -> Any:
            node_type = self._pipeline_node.node_info.type
            while True:
                execution = register_execution(metadata_handle, node_type, contexts, **options)
                if not is_id_in_use(execution.id):
                    return execution
                execution.last_known_state = execution.CANCELED
                store.put_executions([execution])

    return NodeLauncher(mlmd_connection=OpenConnection(None).__enter__(), **arguments)
