"""Beam's multi-process mode."""

import contextlib
import shutil
import time

import psutil

from tests.helpers import ONE_CELL


def test_run_multi_processing_mode_matches_in_memory_mode(completed_project, project_copy):
    shutil.rmtree(project_copy.workspace)
    setting = "beam_pipeline_args=[--direct_running_mode=multi_processing]"
    process = project_copy.start_command("run", "study.yaml", *ONE_CELL, "--set", setting)
    beam_worker_pids = set()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                if "apache_beam.runners.worker.sdk_worker_main" in child.cmdline():
                    beam_worker_pids.add(child.pid)
        time.sleep(0.3)
    assert process.returncode == 0, process.communicate()[1]
    assert len(beam_worker_pids) >= 4  # ExampleGen, StatisticsGen, Transform and Evaluator
    [row], expected = project_copy.read_results(), completed_project.read_results()[0]
    assert row["weight_norm"] == expected["weight_norm"]
    assert row["accuracy_tta"] == expected["accuracy_tta"]
