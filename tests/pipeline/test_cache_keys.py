"""A source edit invalidates the nodes that depend on it, and no others."""

import pytest

from augreg.pipeline.fingerprint import source_manifest
from augreg.pipeline.fingerprint.revisions import DECIDES_NUMBERS, MANIFEST_PATH, read_manifest
from augreg.schemas.source_hash import read_module
from tests.pipeline.source_copy import SourceCopy

NODE_SPECS = "schemas/records/node_specs.py"


@pytest.fixture
def edited(tmp_path):
    return SourceCopy(tmp_path / "edited")


def get_cell_states(project, source):
    """Return the states without and with decay+dropout, with no augmentation and then heavier."""
    return [cell["state"] for cell in project.plan_cells(env=source.environment)][::2]


def test_source_manifest_matches_installed_source():
    assert read_manifest() == source_manifest.build_manifest(), (
        f"run python -m {source_manifest.__name__}"
    )


def test_decides_numbers_table_names_only_existing_modules():
    assert [name for name in DECIDES_NUMBERS if not read_module(name)] == []


@pytest.mark.e2e
def test_plan_comment_edit_retrains_nothing_and_keeps_manifest(project_copy, edited):
    edited.replace("models/training/loop.py", "\ndef train(", "\n# A comment.\ndef train(")
    assert get_cell_states(project_copy, edited) == ["done"] * 4
    assert edited.update_manifest().returncode == 0
    [manifest] = edited.directory.rglob(MANIFEST_PATH.name)
    assert manifest.read_text() == MANIFEST_PATH.read_text()


@pytest.mark.e2e
def test_plan_moved_modules_retrain_nothing(project_copy, edited):
    for old_path in ("models/training/loop.py", "models/regularizers/dropout.py"):
        (edited.directory / old_path).rename(
            edited.directory / old_path.replace(".py", "_moved.py")
        )
    for file in edited.directory.rglob("*.py"):
        file.write_text(file.read_text().replace("training.loop ", "training.loop_moved "))
    import_path = 'import_path="augreg.models.regularizers.dropout_moved:Dropout",'
    edited.replace("schemas/parts/regularizers.py", "0.3,\n", f"0.3, {import_path}\n")
    assert get_cell_states(project_copy, edited) == ["done"] * 4


@pytest.mark.slow
def test_manifest_update_changed_module_requires_every_dependent_revision(edited):
    edited.replace("models/training/loop.py", "_REFRESH_BATCHES = 100", "_REFRESH_BATCHES = 10")
    edited.replace(NODE_SPECS, 'components.trainer")', 'components.trainer", 2)')
    assert "used by augreg.components.tuner\n" in edited.update_manifest().stderr


@pytest.mark.slow
def test_manifest_update_new_step_revision_needs_no_other_revision(edited):
    edited.replace(NODE_SPECS, 'components.trainer")', 'components.trainer", 2)')
    assert edited.update_manifest().returncode == 0


@pytest.mark.slow
def test_manifest_update_changed_edge_is_refused(edited):
    edited.replace(NODE_SPECS, '"transformed_examples"', '"other_examples"')
    assert "Changed: augreg.schemas.records.node_specs" in edited.update_manifest().stderr


@pytest.mark.e2e
def test_plan_annotation_edit_retrains_nothing_after_manifest_update(project_copy, edited):
    edited.replace("models/training/loop.py", "_REFRESH_BATCHES =", "_REFRESH_BATCHES: int =")
    reasons = {cell["reason"] for cell in project_copy.plan_cells(env=edited.environment)}
    assert reasons == {"code changed: augreg.models.training.loop"}
    assert "Changed: augreg.models.training.loop" in edited.update_manifest().stderr
    assert edited.update_manifest("--same-numbers").returncode == 0
    assert get_cell_states(project_copy, edited) == ["done"] * 4


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("schemas/parts/regularizers.py", "0.3,\n", "0.3, revision=2,\n", ["done", "new"] * 2),
        (NODE_SPECS, 'exporter")', 'exporter", 2)', ["partial"] * 4),
    ],
)
def test_plan_new_revision_invalidates_only_dependent_nodes(
    project_copy, edited, file, old, new, expected
):
    edited.replace(file, old, new)
    assert edited.update_manifest("--same-numbers").returncode == 0
    assert get_cell_states(project_copy, edited) == expected


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("pipeline/formatting/verdict.py", ["done"] * 4),
        ("models/serving/signatures.py", ["partial"] * 4),
        ("models/regularizers/dropout.py", ["done", "new"] * 2),
        ("schemas/records/cell.py", ["new"] * 4),
        ("pipeline/graph.py", ["new"] * 4),
        ("pipeline/fingerprint/dag.py", ["new"] * 4),
        ("components/data_factories.py", ["new"] * 4),
        (NODE_SPECS, ["new"] * 4),
    ],
)
def test_plan_edit_missing_from_manifest_invalidates_dependent_nodes(
    project_copy, edited, file, expected
):
    with (edited.directory / file).open("a") as source:
        source.write("EDITED = True\n")
    assert get_cell_states(project_copy, edited) == expected
