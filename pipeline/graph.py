"""Builds the TFX pipeline from the node specs. Every way of running a study launches its nodes."""

import importlib
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from tfx.dsl.components.base.base_component import BaseComponent
from tfx.orchestration.pipeline import Pipeline
from tfx.types import BaseChannel

from augreg.components.calibrator import CalibratedExporter, Calibrator
from augreg.components.context import NodeContext
from augreg.components.evaluation.threshold_validator import ThresholdValidator
from augreg.components.pusher import Pusher
from augreg.pipeline.environment import set_deterministic_defaults
from augreg.pipeline.fingerprint.cache_keys import add_plugin_directory_to_path, resolve_study
from augreg.pipeline.fingerprint.calibration_keys import CalibrationNodes
from augreg.pipeline.fingerprint.dag import Node, list_cell_nodes, list_data_nodes
from augreg.pipeline.planning.advisor import Advisor
from augreg.pipeline.report.component import Report
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.connection import build_connection_config
from augreg.pipeline.storage.metadata_store import NODE, PIPELINE_NAME, PLANNED_NODE, Store
from augreg.pipeline.storage.workspace import Workspace, WorkspaceLike, to_workspace
from augreg.schemas.base import compute_digest
from augreg.schemas.records.node_specs import get_cell_properties
from augreg.schemas.records.pushed_version import PushRequest
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.records.steps import Step, make_node_id, parse_cache_key
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE
from augreg.schemas.study.config import Study
from augreg.schemas.study.study_record import StudyRecord


def create_pipeline(study: Study, workspace: WorkspaceLike = DEFAULT_WORKSPACE) -> Pipeline:
    """Validate the data, record `study` in `workspace`, and return its TFX pipeline.

    Returns:
        A pipeline of all cells and the report, for any TFX runner.

    Raises:
        InputError: The data is invalid or does not suit the study.
    """
    set_deterministic_defaults()
    workspace = to_workspace(workspace)
    record = resolve_study(study, workspace, may_download=True)
    store = Store(workspace)
    store.relocate()
    study_versions.register_study(store, record)
    graph = Graph(record, workspace)
    for planned in record.cells:
        graph.add_cell(planned)
    graph.add_report(*(make_node_id(step, record.version) for step in (Step.ADVISOR, Step.REPORT)))
    return graph.build_pipeline()


def get_beam_arguments(study: Study) -> list[str]:
    """Return the study's `beam_pipeline_args`, with a local runner unless they name one."""
    user_arguments = list(study.beam_pipeline_args)
    if any(argument.startswith("--runner") for argument in user_arguments):
        return user_arguments
    # Beam's default runner downloads a binary. Without a container image, TFX packages itself for
    # the workers before every component, which local workers do not need.
    return ["--runner=FnApiRunner", "--sdk_container_image=local", *user_arguments]


class Graph:
    """A TFX pipeline under construction, which starts with the data set's nodes.

    Adding a node id twice has no effect, so cells share the nodes on which they agree.
    """

    def __init__(self, record: StudyRecord, workspace: Workspace) -> None:
        self._record, self._workspace = record, workspace
        self._code_version = f"{version('augreg')}+{compute_digest(record.code)[:8]}"
        self._components: dict[str, BaseComponent] = {}
        self._upstream_ids: set[str] = set()
        add_plugin_directory_to_path(record.study)
        for node in list_data_nodes(record):
            self._add_node(node, None)

    def add_cell(self, planned: CellNodeIds, *, on_demand: Step | None = None) -> None:
        """Add the scheduled nodes of a cell, and that of the step `on_demand`."""
        for node in list_cell_nodes(self._record, planned, on_demand=on_demand):
            self._add_node(node, planned)

    def add_report(self, advisor_id: str, report_id: str) -> None:
        """Add an Advisor and then a Report, which run after all nodes added so far."""
        for node_id, create_component in ((advisor_id, Advisor), (report_id, Report)):
            component = create_component(
                workspace=str(self._workspace.root),
                metadata=self._workspace.metadata or "",
                version=self._record.version,
            )
            for other_id, other in self._components.items():
                if other_id not in self._upstream_ids:
                    component.add_upstream_node(other)
            self._upstream_ids.update(self._components)
            self._register_component(node_id, component, {})

    def add_export(self, planned: CellNodeIds, calibration: CalibrationNodes | None) -> list[str]:
        """Add the nodes that export the model of `planned`, and return their ids in order."""
        if not calibration:
            self.add_cell(planned, on_demand=Step.EXPORTER)
            return [planned.exporter]
        self.add_cell(planned)
        calibrator = Calibrator(self._add_evaluations(calibration.cells), calibration.eval_mode)
        properties = get_cell_properties(planned.cell) | {PLANNED_NODE: planned.exporter}
        self._register_component(calibration.calibrator, calibrator, properties)
        exporter = CalibratedExporter(
            weights=self._components[planned.trainer].outputs["model"],
            calibration=calibrator.outputs["calibration"],
        )
        self._register_component(calibration.exporter, exporter, properties)
        return [calibration.calibrator, calibration.exporter]

    def add_push(
        self,
        planned: CellNodeIds,
        exporter_id: str,
        evaluated_cells: Sequence[CellNodeIds],
        threshold: tuple[str, str, float],
        request: PushRequest,
        run_id: str,
    ) -> list[str]:
        """Add the nodes that validate and push a model.

        Args:
            planned: The cell whose model is pushed.
            exporter_id: The node, from `add_export`, that writes its SavedModel.
            evaluated_cells: The cells whose pooled predictions must reach `threshold`.
            threshold: The metric, the evaluation mode and the minimum score.
            request: The destination and the version's record.
            run_id: Enters the Pusher's id, so that a repeated push is not cached.

        Returns:
            The ids of the ThresholdValidator and of the Pusher.
        """
        evaluator_ids = [evaluated.evaluator for evaluated in evaluated_cells]
        validator = ThresholdValidator(self._add_evaluations(evaluated_cells), threshold)
        validator_id = make_node_id(Step.THRESHOLD_VALIDATOR, evaluator_ids, threshold)
        self._register_component(validator_id, validator, get_cell_properties(planned.cell))
        pusher = Pusher(
            model=self._components[exporter_id].outputs["model"],
            blessing=validator.outputs["blessing"],
            request=request,
        )
        pusher_id = make_node_id(Step.PUSHER, exporter_id, validator_id, run_id)
        self._register_component(pusher_id, pusher, get_cell_properties(planned.cell))
        return [validator_id, pusher_id]

    def build_pipeline(self) -> Pipeline:
        """Return the pipeline of all nodes added so far."""
        return Pipeline(
            pipeline_name=PIPELINE_NAME,
            pipeline_root=str(self._workspace.artifacts),
            components=list(self._components.values()),
            metadata_connection_config=build_connection_config(self._workspace),
            beam_pipeline_args=get_beam_arguments(self._record.study),
            # This is safe, since TFX's cache key includes the node id, which includes ours.
            enable_cache=True,
        )

    def _add_evaluations(self, cells: Sequence[CellNodeIds]) -> list[BaseChannel]:
        """Add `cells`, and return the outputs of their distinct Evaluators."""
        for planned in cells:
            self.add_cell(planned)
        evaluator_ids = dict.fromkeys(planned.evaluator for planned in cells)
        return [self._components[node_id].outputs["evaluation"] for node_id in evaluator_ids]

    def _add_node(self, node: Node, planned: CellNodeIds | None) -> None:
        if node.id in self._components:
            return
        context = NodeContext(
            record=self._record,
            planned=planned,
            instance=node.instance,
            workspace_directory=self._workspace.root,
            checkpoint_directory=self._workspace.checkpoints / node.id,
            tensorboard_root=self._workspace.tensorboard,
        )
        inputs = {
            name: self._components[producer_id].outputs[output]
            for name, (producer_id, output) in node.inputs.items()
        }
        module, name = node.spec.factory_path
        component = getattr(importlib.import_module(module), name)(context, **inputs)
        component.add_upstream_nodes([self._components[node_id] for node_id in node.after])
        self._upstream_ids.update(node.upstream_ids)
        properties = node.spec.get_properties(planned.cell) if planned else {}
        self._register_component(node.id, component, properties)

    def _register_component(
        self, node_id: str, component: BaseComponent, properties: dict[str, Any]
    ) -> None:
        """Add `component`, and record `properties` on its execution and its output artifacts."""
        self._components[node_id] = component.with_id(node_id)
        recorded = {
            name: str(value).lower() if isinstance(value, bool) else value
            for name, value in properties.items()
            if value is not None
        } | {NODE: node_id, "content_key": parse_cache_key(node_id)}
        component.exec_properties.update(recorded, code_version=self._code_version)
        for channel in component.outputs.values():
            channel.additional_custom_properties.update(recorded)
