"""The report of a study of the digits, whose commands run later and from another directory."""

import shlex
from pathlib import Path

import pytest

from augreg.components.serving_directory import read_version_record
from augreg.pipeline import api
from augreg.pipeline.formatting.shell_commands import format_run_command
from tests.helpers import Project
from tests.report.browsing import crawl_report

STUDY = """\
name: it's digits
grid: {network: quick, regularization: [none, dropout], train_percent: 20}
training: {epochs: 8, width: 0.125, batch_size: 32, learning_rate: 0.05}
evaluation: {tta_views: 1}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A project whose report was saved before the study file was edited and run again."""
    project = Project(tmp_path_factory.mktemp("digits"))
    project.workspace, study_file = project.directory / "my work", project.directory / "study.yaml"
    study_file.write_text(STUDY)
    project.run_command("run", study_file.name, "--workspace", "my work")
    project.run_command("view", "--out", "saved", "--workspace", "my work")
    project.results = api.read_results(None, project.workspace)
    recommended = project.results.verdict().recommended.configuration.regularization
    [other] = {"none", "dropout"} - {recommended}
    study_file.write_text(STUDY.replace("[none, dropout]", other))
    project.run_command("run", study_file.name, "--workspace", "my work")
    return project


def test_report_built_in_data_has_no_dead_link_or_console_error(page, project):
    crawl_report(page, project.directory / "saved/index.html")


def test_report_commands_after_later_run_in_other_directory_use_its_version(
    page, project, tmp_path
):
    page.goto((project.directory / "saved/index.html").as_uri())
    commands = [shlex.split(text) for text in page.locator(".command").all_inner_texts()]
    assert {words[1] for words in commands} == {"push", "run", "view"}
    version = project.results.version.name
    # The edited study file, and so the latest run, lacks this configuration.
    regularization = project.results.verdict().recommended.configuration.regularization
    for _, name, *arguments in commands:
        stdout = Project(tmp_path).run_command(name, *arguments).stdout.strip()
        if name == "push":
            record = read_version_record(Path(stdout))
            assert record.study == version
            assert f"_none_{regularization}_" in record.cell
        elif name == "run":
            rows = api.read_results(None, project.workspace).rows
            assert regularization in {row.regularization for row in rows}
        else:
            assert version.rpartition("@")[2] in (tmp_path / stdout).read_text()
    assert {path.name for path in tmp_path.iterdir()} == {"serving", "report"}


@pytest.mark.slow
def test_margin_command_in_other_directory_trains_nothing(project, tmp_path):
    trainer_count = project.count_completed_executions("Trainer")
    command = format_run_command(api.Configurations(project.results), "evaluation.margin=2.5")
    Project(tmp_path).run_command(*shlex.split(command)[1:])
    results = api.read_results(None, project.workspace)
    assert results.record.study.evaluation.margin == 2.5
    assert results.rows == project.results.rows
    assert project.count_completed_executions("Trainer") == trainer_count
