"""Cross-validation, a time budget and the final model, in one study with no test split."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from augreg.pipeline import api
from augreg.pipeline.execution.budget import Budget
from augreg.schemas.records.split_indices import SplitIndices
from tests.helpers import FOLDS_STUDY, Project, save_image, write_brightness_classes

pytestmark = pytest.mark.slow

CLASS_COUNTS = {"dark": 65, "light": 55}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("folds"))
    write_brightness_classes(project.directory / "photos", CLASS_COUNTS)
    (project.directory / "study.yaml").write_text(FOLDS_STUDY)
    project.first_run = project.run_command("run", "study.yaml", "--jobs", "1")
    return project


def read_split_indices(project, cell):
    nodes = {node.component: node for node in api.lineage(cell, project.workspace)}
    return SplitIndices.read(Path(nodes["SubsetSampler"].outputs["subset"]))


def test_run_folds_test_every_image_once_per_seed(project):
    rows = [row for row in project.read_results() if row["regularization"] == "none"]
    assert [(row["seed"], row["fold"]) for row in rows] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    test_sets = []
    for row in rows:
        with np.load(Path(row["evaluation_path"], "predictions.npz")) as predictions:
            test_sets.append({name.decode() for name in predictions["names"]})
        split = read_split_indices(project, row["cell"])
        assert not test_sets[-1] & {split.names[index] for index in split.train}
        assert (row["train_examples"], row["test_examples"]) == (60, 60)
        assert row["train_score"] > 0.7
    assert len(test_sets[0] | test_sets[1]) == len(test_sets[2] | test_sets[3]) == 120
    assert test_sets[0] not in test_sets[2:]


def test_run_folds_ingest_data_once(project):
    assert project.count_completed_executions("ExampleGen") == 1


def test_run_cells_finish_in_seed_order(project):
    lines = [line for line in project.first_run.stderr.splitlines() if line.endswith("finished")]
    assert ["_s1_" in line for line in lines] == [False] * 4 + [True] * 4


def test_plan_json_has_data_summary_and_total_time(project):
    plan = json.loads(
        project.run_command("plan", "study.yaml", "--json", "--set", "grid.seed=7").stdout
    )
    assert plan["data"] | {"notes": []} == {
        "classes": list(CLASS_COUNTS),
        "images": 120,
        "own_test_images": 0,
        "notes": [],
    }
    assert plan["calibrated"]
    assert plan["seconds"] > sum(cell["seconds"] for cell in plan["cells"]) > 0


def test_plan_text_has_class_counts_and_precision(project):
    stdout = project.run_command("plan", "study.yaml").stdout
    assert "dark (65), light (55)" in stdout
    assert "points" in stdout.splitlines()[-1]


def test_push_best_trains_on_all_images_and_predicts_without_workspace(project, tmp_path):
    recommended = json.loads(project.run_command("verdict", "--json").stdout)["recommended"]
    push = project.run_command("push", "best", tmp_path / "serving [1]")
    assert f"held-out accuracy is {recommended['measured']:.4f}" in push.stderr
    assert f"constant answer, {65 / 120:.4f}" in push.stderr
    results = api.read_results(None, project.workspace)
    [final] = [final for final in results.record.finals if final.trainer in results.finished]
    assert final.cell.regularization == recommended["regularization"]
    assert results.finished[final.trainer]["model"].properties["train_examples"] == 120

    model_card = json.loads(Path(push.stdout.strip(), "assets.extra/augreg.json").read_text())
    assert model_card["preparation"]["value_range"] == [0, 255]
    new_images = tmp_path / "new"
    write_brightness_classes(new_images, {"dark": 20, "light": 20}, seed=1)
    predictions = api.predict(tmp_path / "serving [1]", [new_images], tmp_path / "no workspace")
    is_correct = [
        Path(prediction.file).parent.name == prediction.label for prediction in predictions
    ]
    assert np.mean(is_correct) > 0.8
    # The pushed model runs in ONNX Runtime, and `best` in TensorFlow.
    assert api.predict("best", [new_images], project.workspace) == [
        (file, label, pytest.approx(probability, abs=1e-4))
        for file, label, probability in predictions
    ]


def test_predict_high_bit_depth_image_is_refused(project, tmp_path):
    pixels = np.random.default_rng(0).integers(4096, size=(8, 8), dtype=np.uint16)
    path = save_image(Image.fromarray(pixels), tmp_path / "12-bit.png")
    with pytest.raises(api.InputError, match="trained on images from 0 to 255"):
        api.predict("best", [path], project.workspace)


def test_run_budget_adds_replicates_that_later_runs_keep(project, tmp_path, monkeypatch):
    project = project.copy_to(tmp_path / "copy")
    replicate_counts = iter([1, 0])
    # The first run adds one replicate. The second run uses the real budget.
    with monkeypatch.context() as patch:
        patch.setattr(Budget, "count_affordable_replicates", lambda *_: next(replicate_counts))
        study = api.load_study(project.directory / "study.yaml")
        rows = api.run(study, project.workspace, jobs=1, budget=60).rows
    assert [row.seed for row in rows if row.status == "done"] == [0, 0, 1, 1, 2, 2] * 2
    stderr = project.run_command("run", "study.yaml", "--budget", "1s").stderr
    assert "(12 done, 0 partial, 0 new)" in stderr
    assert len(project.read_results("study.yaml")) == 12


def test_count_affordable_replicates_uses_measured_throughput(project, monkeypatch):
    record = api.read_results(None, project.workspace).record
    now = 0.0
    monkeypatch.setattr("time.monotonic", lambda: now)
    budget = Budget(100)
    assert [budget.count_affordable_replicates(record, seconds) for seconds in (10, 101)] == [1, 0]
    budget.record_throughput(8, 24, 10)  # 8 cells in 24 s, after 10 s of overhead
    now = 40
    assert budget.count_affordable_replicates(record, 1000) == 4  # 50 s remain, and one takes 12 s
    now = 95
    assert budget.count_affordable_replicates(record, 1) == 0


def test_push_default_threshold_is_majority_class_of_test_split(tmp_path):
    """The training majority is the test minority, so the row's baseline is below 0.5."""
    write_brightness_classes(tmp_path / "photos/train", {"dark": 12, "light": 8})
    write_brightness_classes(tmp_path / "photos/test", {"dark": 23, "light": 27}, seed=1)
    study = FOLDS_STUDY.replace("[none, dropout], seed: [0, 1]", "none")
    (tmp_path / "study.yaml").write_text(study)
    project = Project(tmp_path)
    project.run_command(
        "run", "study.yaml", "--set", "data.folds=null", "--set", "training.epochs=30"
    )
    [row] = project.read_results()
    assert row["baseline"] == 0.46
    expected = f"is {row['accuracy']:.4f}, and it needs more than the best constant answer, 0.5400"
    assert expected in project.run_command("push", row["cell"], "serving").stderr
