"""`push best` through worker processes. tests/pipeline/test_push.py covers the refusals."""

from pathlib import Path


def test_push_best_in_workers_trains_and_publishes_final_model(project_copy):
    version = Path(project_copy.run_command("push", "best", "serving").stdout.strip())
    assert version.parent.samefile(project_copy.directory / "serving")
    assert (version / "saved_model.pb").exists()
    assert project_copy.count_completed_executions("Trainer") == 9
