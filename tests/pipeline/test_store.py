"""Reading the state of nodes from ML Metadata."""

import pytest
from ml_metadata.proto import metadata_store_pb2 as mlmd

from augreg.pipeline.storage import artifact_integrity
from augreg.pipeline.storage.metadata_store import NODE, Output, Store
from augreg.pipeline.storage.workspace import Workspace


def test_read_snapshot_with_several_pages_checks_every_artifact(tmp_path):
    workspace = Workspace(tmp_path)
    store, artifacts = Store(workspace), []
    type_id = store.mlmd.put_artifact_type(mlmd.ArtifactType(name="Thing"))
    for index in range(250):
        (directory := workspace.artifacts / f"Step-{index}" / "out" / str(index)).mkdir(
            parents=True
        )
        (directory / "file").write_text("intact")
        artifact = mlmd.Artifact(type_id=type_id, uri=f"/elsewhere/Step-{index}/out/{index}")
        artifact.custom_properties[NODE].string_value = f"Step-{index}"
        artifact.custom_properties["index"].int_value = index
        artifact_integrity.record_inventory(artifact, directory)
        artifacts.append(artifact)
    store.mlmd.put_artifacts(artifacts)
    (truncated_file := workspace.artifacts / "Step-100/out/100/file").write_text("cut")
    (deleted_file := workspace.artifacts / "Step-249/out/249/file").unlink()
    deleted_file.parent.rmdir()

    snapshot = store.read_snapshot()
    assert snapshot.corrupt == {"Step-100": truncated_file, "Step-249": deleted_file.parent}
    assert {
        node: dict(outputs["out"].properties) for node, outputs in snapshot.finished.items()
    } == {
        f"Step-{index}": {NODE: f"Step-{index}", "index": index}
        for index in range(249)
        if index != 100
    }


@pytest.mark.parametrize(
    "database_fixture", [None, pytest.param("postgresql", marks=pytest.mark.database)]
)
def test_read_failures_with_several_executions_reports_only_the_latest(
    database_fixture, request, tmp_path
):
    url = database_fixture and request.getfixturevalue(database_fixture)
    store = Store(Workspace(tmp_path, url))
    assert store.read_failures({}) == {}
    type_id = store.mlmd.put_execution_type(mlmd.ExecutionType(name="Step"))

    def complete_node(node):
        execution = mlmd.Execution(type_id=type_id, last_known_state=mlmd.Execution.COMPLETE)
        execution.custom_properties[NODE].string_value = node
        return {"out": Output(0, store.mlmd.put_executions([execution])[0], "", {})}

    store.close_stale_executions("recovered", "at first")
    finished = {node: complete_node(node) for node in ("recovered", "succeeded", "regressed")}
    for node, reason in [
        ("failed_twice", "first"),
        ("failed_twice", "second"),
        ("regressed", "later"),
    ]:
        store.close_stale_executions(node, reason)
    expected = {"failed_twice": "second", "regressed": "later"}
    assert store.read_failures(finished) == store.read_failures({}) == expected
