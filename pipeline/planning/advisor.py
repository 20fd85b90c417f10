"""Advisor: records what may improve the recommended model. Like Report, it reads ML Metadata.

Its work reads features, plugin specs and the CPU's throughput, which `verdict` has no time for.
"""

from pathlib import Path

import numpy as np
from tfx.dsl.component.experimental.annotations import OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types import Artifact

from augreg.components import example_reader
from augreg.components.artifacts import read_features
from augreg.pipeline.analysis.recommendation import require_recommendation
from augreg.pipeline.planning.learning_curve import measure_learning_curve
from augreg.pipeline.planning.next_steps import propose_next_steps
from augreg.pipeline.storage.metadata_store import NODE
from augreg.pipeline.storage.results import StudyResults, make_advisor_id, read_results
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas import feature_keys
from augreg.schemas.errors import InputError
from augreg.schemas.records.next_step import NEXT_STEPS_FILE, CurvePoint, NextSteps
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.records.split_indices import SplitIndices


class Proposal(Artifact):
    """The next steps for one study version."""

    TYPE_NAME = "NextSteps"


@component
def Advisor(
    workspace: Parameter[str],
    metadata: Parameter[str],
    version: Parameter[str],
    next_steps: OutputArtifact[Proposal],
) -> None:
    """Write the next steps for the study `version`, which are none without a recommendation."""
    results = read_results(version, Workspace(workspace, metadata or None))
    content = _compute_next_steps(results).model_dump_json(indent=2)
    Path(next_steps.uri, NEXT_STEPS_FILE).write_bytes(content.encode())
    next_steps.set_string_custom_property(NODE, make_advisor_id(results))
    next_steps.set_string_custom_property("study", version)


def _compute_next_steps(results: StudyResults) -> NextSteps:
    try:
        cell_id = require_recommendation(results).cells[0].cell
    except InputError:
        return NextSteps()
    planned = next(planned for planned in results.record.cells if planned.cell.id == cell_id)
    curve = _measure_curve(results, planned)
    steps = propose_next_steps(results.record, planned.cell, curve)
    return NextSteps(steps=steps, learning_curve=curve)


def _measure_curve(results: StudyResults, planned: CellNodeIds) -> tuple[CurvePoint, ...]:
    """Measure the learning curve on the plain features of `planned`, if the workspace has them."""
    finished, data_nodes = results.finished, results.record.nodes
    extractor_id = planned.features.get(feature_keys.PLAIN_FEATURES, "")
    if not finished.keys() >= {extractor_id, planned.subset, *data_nodes.in_order}:
        return ()
    splits = SplitIndices.read(finished[planned.subset]["subset"].path)
    indices = splits.train + splits.validation + (splits.test if planned.cell.subset.fold else [])
    columns = example_reader.read_grouped_columns(
        finished[data_nodes.transform]["transformed_examples"].path,
        finished[data_nodes.grouper]["groups"].path if data_nodes.grouper else None,
    )
    return measure_learning_curve(
        read_features(finished[extractor_id]["extracted"].path)[:, 0],
        columns[feature_keys.LABEL_ID],
        columns[feature_keys.SAMPLING_GROUP],
        np.unique(indices),
        results.record.metric,
    )
