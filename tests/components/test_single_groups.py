"""`init` reports classes with a single group, and suggests a setting that excludes them."""

import shlex

import numpy as np
import pytest

from tests.components.dataset_builder import DatasetBuilder


@pytest.fixture
def dataset(tmp_path):
    return DatasetBuilder(tmp_path)


def get_offered_setting(indexed):
    [diagnostic] = [
        diagnostic for diagnostic in indexed.summary.notices if diagnostic.kind == "single_group"
    ]
    [_, setting] = shlex.split(diagnostic.text.splitlines()[-1])
    return setting


@pytest.mark.parametrize("folds", ["data.folds=5", "data.folds=null"])
@pytest.mark.parametrize("pattern", ["{c}/{n}.png", "wrapper/{c}/{n}.png", "{c}_{n}.png"])
def test_init_with_one_image_class_offers_exclude(dataset, folds, pattern):
    dataset.write_images(pattern, 20)
    dataset.write_images(pattern, 1, ["unsure"])
    settings = [folds, "data.label_pattern=^([a-z]+)_"] if "_" in pattern else [folds]
    setting = get_offered_setting(dataset.init(*settings))
    assert setting.startswith("data.exclude=")
    assert dataset.init(*settings, setting).counts == {"cat": 20, "dog": 20}


def test_init_with_one_group_class_offers_exclude_that_keeps_earlier_patterns(dataset):
    dataset.write_images("{c}/p{n}_a.png", 20)
    dataset.write_images("{c}/p99_{n}.png", 15, ["rare bird"])
    settings = ["data.group=(p[0-9]+)_", "data.exclude=[cat/p0_a.png]"]
    setting = get_offered_setting(dataset.init(*settings))
    assert dataset.init(*settings, setting).counts == {"cat": 19, "dog": 20}


def test_init_with_own_test_split_offers_exclude_for_both_splits(dataset):
    for split in ("train", "test"):
        dataset.write_images(split + "/{c}/{n}.png", 10)
        dataset.write_images(split + "/{c}/{n}.png", 1, ["unsure"])
    assert dataset.init(get_offered_setting(dataset.init())).counts == {"cat": 20, "dog": 20}


def test_init_with_arrays_offers_a_setting_that_drops_the_label(dataset):
    dataset.root.mkdir()
    images = np.stack([dataset.make_image() for _ in range(41)])
    np.savez(dataset.root / "data.npz", images=images, labels=[0, 1] * 20 + [2])
    assert dataset.init(get_offered_setting(dataset.init())).counts == {"0": 20, "1": 20}


def test_init_with_two_images_per_class_has_no_diagnostic(dataset):
    dataset.write_images("{c}/{n}.png", 2)
    assert "single_group" not in dataset.init().kinds
