"""What `push` publishes and refuses, and what `clean` keeps of it."""

import shutil
from pathlib import Path

import pytest

from augreg.components.serving_directory import find_served_version, read_version_record
from augreg.pipeline import api
from augreg.pipeline.api import RefusalCode
from augreg.pipeline.deployment.push_checks import compute_min_test_score
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.workspace import UnsupportedUrlError
from augreg.schemas.records.pushed_version import VERSION_RECORD_FILE
from tests.helpers import FOLDS_STUDY, ONE_CELL, Project, write_brightness_classes


@pytest.fixture(scope="module")
def served_project(project_snapshot, tmp_path_factory):
    """A copy of the finished project, whose `best` model is served."""
    project = project_snapshot.copy_to(tmp_path_factory.mktemp("push") / "project")
    api.push("best", project.directory / "serving", project.workspace)
    return project


@pytest.fixture
def project(served_project, tmp_path):
    return served_project.copy_to(tmp_path / "project")


@pytest.fixture(scope="module")
def shifted_project(tmp_path_factory):
    """A cross-validated study, whose test split has a third of its labels swapped."""
    project = Project(tmp_path_factory.mktemp("shifted"))
    write_brightness_classes(project.directory / "photos/train", {"dark": 60, "light": 60})
    write_brightness_classes(project.directory / "photos/test", {"dark": 90, "light": 90}, seed=1)
    for old_label, new_label in (("dark", "light"), ("light", "dark")):
        for index in range(30):
            path = project.directory / f"photos/test/{old_label}/{index}.png"
            path.rename(project.directory / f"photos/test/{new_label}/swapped-{index}.png")
    (project.directory / "study.yaml").write_text(FOLDS_STUDY.replace("[none, dropout]", "none"))
    project.run_command("run", "study.yaml")
    return project


def get_refusal(project, cell="best", destination="serving", **options):
    """Return the error of a push, which must leave the destination unchanged."""
    directory = project.directory / destination
    versions = sorted(directory.glob("*"))
    with pytest.raises(api.PushRefusedError) as raised:
        api.push(cell, directory, project.workspace, **options)
    assert sorted(directory.glob("*")) == versions
    return raised.value


def get_worst_row(project):
    return min(
        api.read_results(None, project.workspace).rows, key=lambda row: row.get_score("plain")
    )


def register_version(project, *settings):
    """Register a version of the study without running it, and return its record."""
    workspace = api.Workspace(project.workspace)
    record = resolve_study(
        api.load_study(project.directory / "study.yaml", settings=settings), workspace
    )
    study_versions.register_study(Store(workspace), record)
    return record


def clean_older_versions(project):
    """Run `clean --older-versions`, and return the names of the remaining versions."""
    api.clean(project.workspace, confirm=lambda _: True, older_versions=True)
    return [
        version.name
        for version in study_versions.list_readable_versions(
            study_versions.open_store(project.workspace)
        )
    ]


@pytest.mark.slow
def test_push_version_records_study_data_classes_and_score(served_project):
    results = api.read_results(None, served_project.workspace)
    record = read_version_record(find_served_version(served_project.directory / "serving"))
    assert record.study == results.version.name
    assert record.data_fingerprint == results.record.data.content_key
    assert record.classes == results.record.data.classes
    assert record.score == pytest.approx(results.verdict().recommended.test_score)


@pytest.mark.slow
def test_push_ml_metadata_records_final_destination(served_project):
    finished_nodes = api.read_results(None, served_project.workspace).finished
    [outputs] = [
        outputs for node_id, outputs in finished_nodes.items() if node_id.startswith("Pusher")
    ]
    version = find_served_version(served_project.directory / "serving")
    assert outputs["pushed_model"].properties["pushed_destination"] == str(version)


@pytest.mark.slow
def test_push_same_model_again_adds_version(project):
    served_version = find_served_version(project.directory / "serving")
    version = api.push("best", project.directory / "serving", project.workspace)
    assert served_version != version == find_served_version(project.directory / "serving")


@pytest.mark.slow
@pytest.mark.parametrize("has_record", [True, False])
def test_push_worse_model_is_refused_with_both_scores(project, has_record):
    version, row = find_served_version(project.directory / "serving"), get_worst_row(project)
    if not has_record:
        # Like a cell's model, the versions of releases without records are not calibrated.
        [cell, *_] = api.read_results(None, project.workspace).verdict().recommended.cells
        version = api.push(cell.cell, version.parent, project.workspace, force=True)
    served_score = read_version_record(version).score
    if not has_record:
        (version / VERSION_RECORD_FILE).unlink()
    error = get_refusal(project, row.cell)
    assert error.codes == {RefusalCode.WORSE_THAN_SERVED}
    assert all(f"{score:.4f}" in str(error) for score in (served_score, row.get_score("plain")))


@pytest.mark.slow
def test_push_command_worse_model_needs_force(project):
    cell = get_worst_row(project).cell
    project.run_command("push", cell, "serving", status=1)
    version = Path(project.run_command("push", cell, "serving", "--force").stdout.strip())
    assert version == find_served_version(project.directory / "serving")
    assert read_version_record(version).overridden == (RefusalCode.WORSE_THAN_SERVED,)


@pytest.mark.slow
def test_push_force_does_not_override_threshold(project):
    error = get_refusal(project, threshold=0.999, force=True)
    assert error.codes == {RefusalCode.BELOW_THRESHOLD}


@pytest.mark.slow
def test_push_other_classes_is_refused_before_training(shifted_project, served_project):
    trainer_count = shifted_project.count_completed_executions("Trainer")
    error = get_refusal(shifted_project, destination=served_project.directory / "serving")
    assert RefusalCode.CLASSES_DIFFER in error.codes
    assert shifted_project.count_completed_executions("Trainer") == trainer_count


@pytest.mark.slow
def test_push_final_model_far_below_estimate_is_refused(shifted_project):
    assert get_refusal(shifted_project).codes == {RefusalCode.BELOW_ESTIMATE}


def test_push_relabelled_data_is_refused_before_training(project_copy):
    for index in range(30):
        path = project_copy.directory / f"photos/train/1/{index}.png"
        path.rename(project_copy.directory / f"photos/train/2/moved-{index}.png")
    error = get_refusal(project_copy)
    assert error.codes == {RefusalCode.DATA_CHANGED}
    assert f"--workspace {project_copy.workspace}" in str(error)
    assert project_copy.count_completed_executions("Trainer") == 8


def test_push_best_with_pending_cells_is_refused_before_training(project_copy):
    register_version(project_copy, "grid.seed=[0,1,2]")
    assert get_refusal(project_copy).codes == {RefusalCode.STUDY_UNFINISHED}
    assert project_copy.count_completed_executions("Trainer") == 8


def test_push_best_with_failed_cell_is_refused(project_copy):
    results = api.read_results(None, project_copy.workspace)
    shutil.rmtree(results.rows[-1].evaluation_path)
    results.store.close_stale_executions(
        results.record.cells[-1].evaluator, "the worker process died"
    )
    assert api.read_results(None, project_copy.workspace).rows[-1].status == "failed"
    assert get_refusal(project_copy).codes == {RefusalCode.STUDY_UNFINISHED}


@pytest.mark.slow
def test_predict_backup_beside_newer_version_is_ignored(project):
    version = find_served_version(project.directory / "serving")
    backup = shutil.copytree(version, version.with_name(f"{int(version.name) - 1}.bak"))
    (backup / "saved_model.pb").write_text("")
    assert len(api.predict(version.parent, [project.directory / "photos/test/1/0.png"])) == 1


def test_push_url_collapsed_by_path_is_refused():
    with pytest.raises(UnsupportedUrlError):
        api.push("best", Path("s3://bucket/model"))


@pytest.mark.parametrize("url", ["gs://bucket/model", Path("s3://bucket/model")])
def test_workspace_url_is_refused(url):
    with pytest.raises(UnsupportedUrlError):
        api.Workspace(url)


@pytest.mark.parametrize("arguments", ["push best ftp://b/m", "run demo --workspace gs://b/m"])
def test_command_url_is_one_line_and_writes_nothing(tmp_path, arguments):
    [line] = Project(tmp_path).run_command(*arguments.split(), status=2).stderr.splitlines()
    assert arguments.split()[-1].removesuffix("b/m") in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("low", "class_counts", "score", "is_accepted"),
    [
        (0.92, [10, 10, 10], 0.367, False),
        (0.0, [10, 10, 10], 0.367, False),
        (0.92, [10, 10, 10], 0.85, True),
        (0.92, [5000, 5000], 0.9, True),
        (0.92, [5000, 5000], 0.8, False),
    ],
)
def test_compute_min_test_score_separates_noise_from_shortfall(
    low, class_counts, score, is_accepted
):
    assert (score >= compute_min_test_score(0.955, low, "accuracy", class_counts)) is is_accepted


@pytest.mark.slow
def test_clean_trial_that_learned_nothing_supersedes_nothing(project_copy):
    version = api.read_results(None, project_copy.workspace).version.name
    settings = ("--set", "training.epochs=1", "--set", "training.learning_rate=1e-9")
    project_copy.run_command("run", "study.yaml", *ONE_CELL, *settings)
    trial = api.read_results(None, project_copy.workspace)
    assert trial.rows[0].status == "done"
    assert not trial.verdict().recommended
    assert version in clean_older_versions(project_copy)
    assert {row.status for row in api.read_results(version, project_copy.workspace).rows} == {
        "done"
    }


@pytest.mark.slow
def test_clean_superseded_version_with_pushed_model_keeps_lineage(project):
    results = api.read_results(None, project.workspace)
    expected_lineage = api.lineage("best", project.workspace)
    register_version(project, "grid.seed=1")  # its final models have another seed
    assert api.read_results(None, project.workspace).verdict().recommended
    assert results.version.name in clean_older_versions(project)
    assert api.lineage("best", project.workspace, study=results.version.name) == expected_lineage


def test_clean_trial_with_clearly_lower_score_supersedes_nothing(project_copy):
    best_row = max(
        api.read_results(None, project_copy.workspace).rows, key=lambda row: row.get_score("plain")
    )
    good_version, _ = (
        register_version(
            project_copy,
            f"grid.augmentation={row.augmentation}",
            f"grid.regularization={row.regularization}",
            f"grid.seed={row.seed}",
        )
        for row in (best_row, get_worst_row(project_copy))
    )
    assert api.read_results(None, project_copy.workspace).verdict().recommended
    assert good_version.version in clean_older_versions(project_copy)
