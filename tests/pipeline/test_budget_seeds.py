"""The seeds that a budget added stay with the study."""

import shutil

import pytest

from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.planning.plan import resolve_with_added_seeds
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.study_file import load_study
from tests.helpers import make_random_image, save_image


@pytest.fixture
def project(tmp_path):
    """Return a directory whose study lists two seeds, and has eight more from a budget."""
    directory = tmp_path / "original"
    for index in range(20):
        save_image(
            make_random_image(index), directory / "photos" / "ab"[index % 2] / f"{index}.png"
        )
    (directory / "study.yaml").write_text("data: {source: photos}\ngrid: {seed: [0, 1]}")
    workspace = Workspace(directory / "workspace")
    record = resolve_study(load_study(directory / "study.yaml"), workspace, extra_rounds=8)
    study_versions.register_study(Store(workspace), record)
    return directory


def count_seeds(directory, *settings):
    study = load_study(directory / "study.yaml", settings=settings)
    return len(resolve_with_added_seeds(study, Workspace(directory / "workspace")).cells)


def test_resolve_of_copied_project_keeps_added_seeds(project, tmp_path):
    assert count_seeds(shutil.copytree(project, tmp_path / "copy")) == 10


def test_resolve_with_renamed_data_keeps_added_seeds(project):
    assert count_seeds(project, f"data.source={(project / 'photos').rename(project / 'new')}") == 10


@pytest.mark.parametrize("setting", ["evaluation.margin=3", "evaluation.metric=macro_f1"])
def test_resolve_with_other_evaluation_keeps_added_seeds(project, setting):
    assert count_seeds(project, setting) == 10


def test_resolve_with_other_training_drops_added_seeds(project):
    assert count_seeds(project, "training.epochs=3") == 2


def test_resolve_with_other_images_drops_added_seeds(project):
    (project / "photos/a/0.png").unlink()
    assert count_seeds(project) == 2
