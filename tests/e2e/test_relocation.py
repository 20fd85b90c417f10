"""A workspace that was copied to another directory."""

import os
import shutil

from tests.helpers import run_study


def test_run_copied_workspace_without_original_reuses_its_cells(tmp_path):
    # The original is deleted, so this test cannot use the session's shared project.
    original = run_study(tmp_path / "original")
    original_rows = original.read_results()
    project = original.copy_to(tmp_path / "copy")
    shutil.rmtree(original.directory)
    os.utime(project.directory / "photos/train/1/0.png")

    assert all(
        row["model_path"].startswith(str(project.directory)) for row in project.read_results()
    )
    assert "(8 done, 0 partial, 0 new)" in project.run_command("run", "study.yaml").stderr
    assert len(list(project.workspace.glob("logs/2*.log"))) == 1  # no worker started

    grid = "grid={network: allcnn-shallower, train_percent: 50, seed: [2, 0]}"
    project.run_command("run", "study.yaml", "--set", grid, "--set", "evaluation.tta_views=2")
    assert not original.directory.exists()
    new_row, reused_row = project.read_results()
    assert new_row["seed"] == 2
    assert reused_row["accuracy"] == original_rows[0]["accuracy"]
    assert reused_row["log_loss_tta"] != original_rows[0]["log_loss_tta"]
    components = "ExampleGen", "Trainer", "Evaluator"
    assert list(map(project.count_completed_executions, components)) == [1, 9, 10]
    assert "reused" in project.run_command("lineage", reused_row["cell"]).stdout

    _header, _rule, _latest, older_line = project.run_command("studies").stdout.splitlines()
    older_rows = project.read_results(older_line.rsplit(maxsplit=3)[0])
    assert [row["accuracy"] for row in older_rows] == [row["accuracy"] for row in original_rows]
