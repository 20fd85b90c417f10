"""The command line's errors, imports and output formats."""

import os
import socket

import numpy as np
import pytest
from PIL import Image

from augreg.pipeline.formatting.csv import format_csv
from augreg.pipeline.formatting.terminal import print_table
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study_file import load_study
from tests.helpers import PASSWORD, Project, make_random_image, save_image


@pytest.fixture
def reserved_port():
    """A local port that this test holds, and on which nothing listens."""
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


# Only a subprocess shows output from imports and from native code.
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="in_process"),
        pytest.param({"env": os.environ}, id="subprocess", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run demmo", "did you mean 'demo'"),
        ("run gone.yaml", "no such study file"),
        ("run demo --set trainng.epochs=1", "did you mean 'training'"),
        ("run demo --set grid.train_percent=0", "greater than 0"),
        ("run demo --set epochs", "KEY=VALUE"),
        ("run demo --data nowhere", "nowhere does not exist"),
        ("run demo --set networks.quick.kind=nothing:here", "no module 'nothing'"),
        ("run demo --workspace .", "is not empty and is no workspace"),
        ("run demo --metadata postgresql://me:secret@127.0.0.1:{port}/db", "set PGPASSWORD"),
        ("results", "no study has run"),
        ("preview demo --out x.txt", "must end in .png"),
        ("kubeflow compile demo --out x.yaml", "--image"),
    ],
)
def test_command_bad_input_prints_one_line_and_exits_with_2(
    tmp_path, reserved_port, arguments, message, options
):
    (tmp_path / "notes.txt").touch()
    arguments = arguments.format(port=reserved_port).split()
    result = Project(tmp_path).run_command(*arguments, status=2, **options)
    [line] = result.stderr.splitlines()
    assert message in line
    assert "secret" not in line
    assert result.stdout == ""


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "results",
        "lineage none_none_bn_50pct_s0",
        "plan study.yaml",
        pytest.param("plan paper", marks=pytest.mark.slow),
        pytest.param("run study.yaml", marks=pytest.mark.slow),
    ],
)
def test_command_without_training_imports_neither_tensorflow_nor_tfx(project_copy, arguments):
    environment = os.environ | {
        "PYTHONPROFILEIMPORTTIME": "1",
        "XDG_CACHE_HOME": str(project_copy.directory),
    }
    lines = project_copy.run_command(*arguments.split(), env=environment).stderr.splitlines()
    imported_modules = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported_modules
    assert not imported_modules & {"tensorflow", "tfx", "keras", "apache_beam"}


def test_run_wrong_database_password_is_refused_and_not_printed(tmp_path, postgresql):
    environment = os.environ | {"PGPASSWORD": f"not {PASSWORD}"}
    result = Project(tmp_path).run_command(
        "run", "demo", "--metadata", postgresql, env=environment, status=2
    )
    assert "cannot open the metadata" in result.stderr
    assert PASSWORD not in result.stderr


@pytest.mark.slow
def test_init_imbalanced_photos_writes_study_that_can_be_previewed(tmp_path):
    for index in range(60):
        label = "left: hand" if index < 54 else "right"
        path = tmp_path / "my #photos" / label / f"{index}.jpg"
        save_image(make_random_image(index, (150, 300, 3)), path)
    (tmp_path / "my #photos/right/broken.jpg").touch()
    project = Project(tmp_path)
    stdout = project.run_command("init", "my #photos").stdout
    assert all(text in stdout for text in ("left: hand", "150x300", "right/broken.jpg"))
    study = load_study(tmp_path / "study.yaml")
    assert study.data.source == str(tmp_path / "my #photos")
    assert (study.data.mirror, study.evaluation.metric) == (False, "balanced_accuracy")
    assert {(cell.network, cell.training.is_head_only) for cell in expand_grid(study)} == {
        ("dinov2-small", True)
    }
    assert "exists already" in project.run_command("init", "my #photos", status=2).stderr

    project.run_command(
        "preview", "study.yaml", "--set", "data.skip_unreadable=true", "--out", "p.png"
    )
    preview = np.asarray(Image.open(tmp_path / "p.png").convert("RGB"))
    has_color = np.ptp(preview, axis=2).max(1) > 10
    assert np.count_nonzero(np.diff(has_color.astype(int)) == 1) == 3  # original, input, light
    result = project.run_command("preview", "study.yaml", "--out", "my #photos/out/p.png", status=2)
    assert "part of the data" in result.stderr


def test_format_csv_formula_prefix_is_escaped():
    row = {"a": "=1+1", "b": "@x", "c": "-1", "d": -0.5, "e": "a,b"}
    assert format_csv([row]) == "a,b,c,d,e\n'=1+1,'@x,-1,-0.5,\"a,b\"\n"


def test_print_table_wide_and_control_characters_stay_aligned(capsys):
    print_table(["name", "n"], [("猫", 1), ("[b]a\nb\x1b", 1000)], left=1)
    assert capsys.readouterr().out.splitlines() == [
        "name        n",
        "─────────────",
        "猫          1",
        "[b]a b?  1000",
    ]
