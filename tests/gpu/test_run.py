"""Complete studies through the installed command, with a simulated GPU in each worker."""

import json
import os
import re
import tarfile
from collections import Counter

import pytest

from tests.helpers import ROOT, Project

pytestmark = pytest.mark.e2e

CIFAR_STUDY = """\
name: cifar
data: {source: cifar, image_size: 8}
networks:
  allcnn: {width: 0.1}
  wrn: {depth: 10, width: 0.05}
grid: {network: [allcnn, wrn], augmentation: light, regularization: decay+dropout, seed: [0, 1]}
training: {epochs: 6, batch_size: 32, learning_rate: 0.05, precision: tensorfloat32}
evaluation: {tta_views: 2}
"""
PHOTO_STUDY = """\
name: photos
data: {source: photos, image_size: [24, 32], folds: 2}
grid: {network: resnet18, image_size: 32, augmentation: light, regularization: decay, seed: [0, 1]}
training: {epochs: 3, precision: tensorfloat32}
evaluation: {tta_views: 2}
"""
HOST_OP_STUDY = """\
name: host-op
data: {source: digits}
networks: {hashing: {kind: "hashing:create_network"}}
grid: {network: hashing, seed: [0, 1, 2], train_percent: 10}
training: {epochs: 1}
"""
HOST_OP_NETWORK = """\
import keras
import tensorflow as tf


def create_network(images, classes, *, batch_norm, width):
    def compute_hash(batch):
        return tf.cast(tf.fingerprint(batch), tf.float32)

    return keras.layers.Dense(classes)(keras.layers.Lambda(compute_hash, (8,))(images))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Return a project whose commands see a GPU, and for which XLA dumps each compiled function."""
    nvidia_smi = tmp_path / "bin/nvidia-smi"
    nvidia_smi.parent.mkdir()
    nvidia_smi.write_text("#!/bin/sh\necho 'GPU 0: simulated GPU (UUID: GPU-0)'\n")
    nvidia_smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(nvidia_smi.parent), os.pathsep)
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'tests/gpu/startup'}{os.pathsep}{ROOT}")
    monkeypatch.setenv("XLA_FLAGS", f"{os.environ['XLA_FLAGS']} --xla_dump_to={tmp_path / 'xla'}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    return Project(tmp_path)


def count_compilations(project, function_name):
    """Return how often XLA compiled the function, by the shapes of its arguments and results."""
    modules = (project.directory / "xla").glob(f"*{function_name}*.before_optimizations.txt")
    layout = re.compile(r"entry_computation_layout=(.*)")
    return Counter(layout.search(module.read_text())[1] for module in modules)


def run_and_push(project, study):
    (project.directory / "study.yaml").write_text(study)
    project.run_command("run", "study.yaml")
    compilations = {
        name: count_compilations(project, name)
        for name in ("__update_", "__predict_classes_", "_call__")
    }
    rows = project.read_results()
    assert {(row["status"], row["device"]) for row in rows} == {("done", "simulated GPU")}
    version = project.directory / project.run_command("push", "best", "serving").stdout.strip()
    card = json.loads((version / "assets.extra/augreg.json").read_text())
    assert card["training"]["precision"] == "tensorfloat32"
    return rows, compilations


def test_run_cifar_study_compiles_each_shape_once_and_is_pushed(project, cifar):
    cifar("cifar10", "python", project.directory / "cifar", "--train", 512, "--test", 512)
    rows, compilations = run_and_push(project, CIFAR_STUDY)
    assert len(rows) == 4
    # For each network: a step, a classification of its training images, and plain and TTA views.
    counts = [list(by_shape.values()) for by_shape in compilations.values()]
    assert counts == [[1] * 2, [1] * 2, [1] * 4]


def test_run_fine_tuning_study_compiles_each_shape_once_and_is_pushed(project, real_data):
    with tarfile.open(real_data / "trashnet.tar") as archive:
        photos = [member for member in archive if member.name.endswith(".jpg")]
        archive.extractall(project.directory / "photos", photos[::10], filter="data")
    rows, compilations = run_and_push(project, PHOTO_STUDY)
    assert len(rows) == 4
    assert min(row["accuracy"] for row in rows) > 0.3  # the largest class has 24% of the photos
    assert all(set(by_shape.values()) == {1} for by_shape in compilations.values())


def test_run_step_that_cannot_compile_stops_before_any_cell(project):
    (project.directory / "study.yaml").write_text(HOST_OP_STUDY)
    (project.directory / "hashing.py").write_text(HOST_OP_NETWORK)
    assert "Fingerprint" in project.run_command("run", "study.yaml", status=1).stderr
    assert {row["status"] for row in project.read_results()} == {"pending"}
