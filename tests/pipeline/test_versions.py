"""Several versions of one study: which one a study file selects, and which ones `clean` keeps."""

import shutil
from pathlib import Path

import pytest
from ml_metadata.proto import metadata_store_pb2 as mlmd

from augreg.pipeline import api
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.metadata_store import Store
from tests.helpers import ONE_CELL, make_random_image, save_image


def register_version(project, *settings, filename="study.yaml", **options):
    """Register a version without running it, as an interrupted run does. Return its record."""
    workspace = api.Workspace(project.workspace)
    study = api.load_study(project.directory / filename, settings=settings, **options)
    record = resolve_study(study, workspace)
    study_versions.register_study(Store(workspace), record)
    return record


def clean_older_versions(project, confirm=lambda _: True):
    return api.clean(project.workspace, confirm=confirm, older_versions=True)


def read_statuses(project, study):
    return [row.status for row in api.read_results(study, project.workspace).rows]


def test_read_results_study_file_selects_version_with_its_settings(project_copy):
    original, other = project_copy.directory / "study.yaml", project_copy.directory / "other.yaml"
    other.write_text(original.read_text().replace("epochs: 6", "epochs: 7"))
    with pytest.raises(api.InputError, match="has not run yet"):
        read_statuses(project_copy, other)
    register_version(project_copy, filename="other.yaml")
    assert read_statuses(project_copy, original) == ["done"] * 8
    assert read_statuses(project_copy, other) == ["pending"] * 8


def test_read_results_study_file_ignores_other_data_with_same_directory_name(project_copy):
    register_version(project_copy)
    photos = shutil.copytree(
        project_copy.directory / "photos", project_copy.directory / "second/photos"
    )
    save_image(make_random_image(0, (12, 16, 3)), photos / "train/1/0.png")
    register_version(project_copy, data=str(photos))
    assert read_statuses(project_copy, project_copy.directory / "study.yaml") == ["done"] * 8


def test_clean_interrupted_version_supersedes_nothing(project_copy):
    cell = project_copy.read_results()[0]["cell"]
    finished_record = register_version(project_copy)
    register_version(project_copy, "training.epochs=300")
    clean_older_versions(project_copy)
    assert read_statuses(project_copy, finished_record.version) == ["done"] * 8
    assert api.lineage(cell, project_copy.workspace)


def test_clean_finished_version_on_other_data_supersedes_nothing(project_copy):
    finished_record = register_version(project_copy)
    photos = shutil.copytree(
        project_copy.directory / "photos", project_copy.directory / "second/photos"
    )
    assert read_statuses(
        project_copy, register_version(project_copy, ONE_CELL[1], data=str(photos)).version
    ) == ["done"]
    clean_older_versions(project_copy)
    assert read_statuses(project_copy, finished_record.version) == ["done"] * 8


def test_clean_superseded_version_lists_its_cells_and_keeps_referenced_model(project_copy):
    rows, old_record = project_copy.read_results(), register_version(project_copy)
    new_record = register_version(project_copy, ONE_CELL[1])
    model_path = rows[5]["model_path"]
    register_version(
        project_copy,
        "name=tied",
        "grid.regularization=tied",
        f"regularizers.tied.model={model_path}",
    )
    stdout = project_copy.run_command("clean", "--older-versions").stdout
    assert f"version {old_record.version}, and 7 finished cells" in stdout
    assert [row["cell"] in stdout for row in rows[:5]] == [False] + [True] * 4
    clean_older_versions(project_copy)
    assert read_statuses(project_copy, new_record.version) == ["done"]
    kept_cells = [row["cell"] for row in rows if Path(row["model_path"], "saved_model.pb").exists()]
    assert kept_cells == [rows[0]["cell"], rows[5]["cell"]]


def test_clean_keeps_artifacts_created_during_confirmation(project_copy):
    workspace = api.Workspace(project_copy.workspace)
    old_record = register_version(project_copy)
    register_version(project_copy, ONE_CELL[1])
    pending_cells = register_version(project_copy, "name=pods", "training.epochs=7").cells
    directories = [workspace.artifacts / cell.trainer / "model" for cell in pending_cells[:3]]
    for directory in directories:
        save_image(make_random_image(0), directory / "900/file.png")
    node_lock = workspace.lock(pending_cells[1].trainer)

    def confirm_after_concurrent_writes(candidates):
        """Write, lock and publish one trainer's output each, as concurrent pods would."""
        assert {directory / "900" for directory in directories} <= {
            candidate.path for candidate in candidates
        }
        save_image(make_random_image(0), directories[0] / "901/file.png")
        node_lock.acquire()
        store = Store(workspace).mlmd
        artifact = mlmd.Artifact(type_id=store.get_artifact_type("Model").id)
        artifact.uri = str(directories[2] / "900")
        artifact.custom_properties["node"].string_value = pending_cells[2].trainer
        properties = store.get_artifacts_by_type("Model")[0].custom_properties
        for name in properties.keys() - {"node", "inventory"}:
            artifact.custom_properties[name].CopyFrom(properties[name])
        context = mlmd.Context(type_id=store.get_context_type("node").id)
        context.name = f"augreg.{pending_cells[2].trainer}"
        execution = mlmd.Execution(type_id=store.get_execution_types()[-1].id)
        store.put_execution(execution, [(artifact, None)], [context])
        register_version(project_copy)
        return True

    clean_older_versions(project_copy, confirm_after_concurrent_writes)
    node_lock.release()
    assert [[path.name for path in directory.iterdir()] for directory in directories] == [
        ["901"],
        ["900"],
        ["900"],
    ]
    assert read_statuses(project_copy, old_record.version) == ["done"] * 8
