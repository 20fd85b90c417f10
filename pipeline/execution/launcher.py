"""Launches single nodes of the graph through TFX's portable launcher, skipping finished ones."""

import shutil
from collections.abc import Callable, Sequence
from typing import Any

from tfx.dsl.compiler import compiler, constants
from tfx.orchestration.local import runner_utils
from tfx.orchestration.portable import runtime_parameter_utils

from augreg.components.compat.tfx import create_launcher
from augreg.pipeline.graph import Graph
from augreg.pipeline.storage.metadata_store import PIPELINE_NAME, Store


def launch_nodes(
    graph: Graph,
    node_ids: Sequence[str],
    store: Store,
    run_id: str,
    on_start: Callable[[str], None] = lambda _: None,
) -> None:
    """Launch the unfinished nodes among `node_ids`, in order.

    A lock per node keeps two processes, or two pods, from running the same node concurrently.

    Args:
        graph: Contains the nodes.
        node_ids: The nodes to launch. Their inputs may come from any earlier run.
        store: The workspace's ML Metadata.
        run_id: The TFX run under which the executions are recorded.
        on_start: Called with the id of each node before it is launched.
    """
    pipeline = compiler.Compiler().compile(graph.build_pipeline())
    runtime_parameter_utils.substitute_runtime_parameter(
        pipeline, {constants.PIPELINE_RUN_ID_PARAMETER_NAME: run_id}
    )
    compiled_nodes = {
        entry.pipeline_node.node_info.id: entry.pipeline_node for entry in pipeline.nodes
    }
    for node_id in node_ids:
        with store.workspace.lock(node_id):
            if not store.get_outputs(node_id):
                on_start(node_id)
                store.close_stale_executions(node_id)
                store.invalidate_downstream_artifacts(node_id)
                _launch_node(pipeline, compiled_nodes[node_id], store)
                if not store.get_outputs(node_id):
                    raise RuntimeError(f"TFX did not run {node_id}; see the log.")
            shutil.rmtree(store.workspace.checkpoints / node_id, ignore_errors=True)


def _launch_node(pipeline: Any, node: Any, store: Store) -> None:
    _pin_inputs(node, store)
    node.execution_options.caching_options.enable_cache = False
    deployment = runner_utils.extract_local_deployment_config(pipeline)
    node_directory = store.workspace.artifacts / node.node_info.id
    create_launcher(
        store.mlmd,
        # Directories outlive their executions when the database is restored from a backup.
        lambda execution_id: any(node_directory.glob(f"*/{execution_id}")),
        pipeline_node=node,
        pipeline_info=pipeline.pipeline_info,
        pipeline_runtime_spec=pipeline.runtime_spec,
        executor_spec=runner_utils.extract_executor_spec(deployment, node.node_info.id),
        custom_driver_spec=runner_utils.extract_custom_driver_spec(deployment, node.node_info.id),
    ).launch()


def _pin_inputs(node: Any, store: Store) -> None:
    """Replace each input's query within this run by the producer's artifact from any run."""
    for spec in node.inputs.inputs.values():
        for channel in spec.channels:
            producer = channel.producer_node_query.id.removeprefix(f"{PIPELINE_NAME}.")
            outputs = store.get_outputs(producer)
            if not outputs:
                raise RuntimeError(f"{node.node_info.id} needs {producer}, which has not finished.")
            spec.static_inputs.artifact_ids.append(outputs[channel.output_key].id)
        del spec.channels[:]
