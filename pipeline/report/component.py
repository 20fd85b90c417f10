"""Report: the pipeline's last node. It has no input artifacts, since it reads ML Metadata."""

import shutil
from pathlib import Path

from tfx.dsl.component.experimental.annotations import OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types import Artifact

from augreg.pipeline.report.writer import write_report
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.metadata_store import NODE
from augreg.pipeline.storage.results import make_report_id, read_results
from augreg.pipeline.storage.workspace import Workspace


class StudyReport(Artifact):
    """The HTML report of one study version."""

    TYPE_NAME = "StudyReport"


@component
def Report(
    workspace: Parameter[str],
    metadata: Parameter[str],
    version: Parameter[str],
    report: OutputArtifact[StudyReport],
) -> None:
    """Write the report of the study `version`, and link its artifacts to it in ML Metadata."""
    results = read_results(version, Workspace(workspace, metadata or None))
    study_versions.attribute_artifacts(results.store, results.record, results.finished)
    # TFX's runners do not remove the checkpoints of finished nodes.
    for node_id in results.finished.keys() & results.record.node_ids:
        shutil.rmtree(results.store.workspace.checkpoints / node_id, ignore_errors=True)
    write_report([results], Path(report.uri))
    report.set_string_custom_property(NODE, make_report_id(results))
    report.set_string_custom_property("study", version)
