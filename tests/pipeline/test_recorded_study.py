"""`NAME@VERSION` as the study of `run` and `plan`."""

import json
import shutil

from augreg.pipeline import api
from augreg.pipeline.storage.recorded_study import load_recorded_study
from tests.fake_results import make_pending_results
from tests.helpers import Project, write_rgb_classes

SECTIONS = {
    "regularizers": {"soft": {"kind": "dropout", "strength": {"min": 0.1, "max": 0.5}}},
    "training": {"epochs": 3},
}


def test_load_recorded_study_with_settings_equals_file_with_settings(tmp_path):
    results = make_pending_results(tmp_path, {"regularization": ["none", "soft"]}, **SECTIONS)
    settings = ["grid.seed=[4,5]", "data.folds=2"]
    study = load_recorded_study(results.version.name, results.store.workspace, settings=settings)
    assert study == api.load_study(tmp_path / "study.yaml", settings=settings)


def test_load_recorded_study_copied_project_uses_the_copied_data(tmp_path):
    write_rgb_classes(tmp_path / "old/photos", 30)
    results = make_pending_results(tmp_path / "old", data={"source": "photos"})
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    workspace = api.Workspace(tmp_path / "new/augreg-workspace")
    study = load_recorded_study(results.version.name, workspace)
    assert study.data.source == str(tmp_path / "new/photos")


def test_plan_unknown_version_is_invalid_input(tmp_path):
    name = make_pending_results(tmp_path).version.name
    assert name in Project(tmp_path).run_command("plan", "made-up@00000000", status=2).stderr


def test_plan_version_without_its_file_lists_its_cells(tmp_path):
    results = make_pending_results(tmp_path)
    (tmp_path / "study.yaml").unlink()
    stdout = Project(tmp_path).run_command("plan", results.version.name, "--json").stdout
    cells = [cell["cell"] for cell in json.loads(stdout)["cells"]]
    assert cells == [row.cell for row in results.rows]
