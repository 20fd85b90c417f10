"""The sampling of training, validation and unlabelled subsets."""

import numpy as np
import pytest

from augreg.components.datasets.sampling import sample_subset
from augreg.schemas.errors import InputError
from augreg.schemas.records.cell import SubsetConfig

LABELS = np.repeat([0, 1, 2], [900, 97, 3])
GROUP_HASHES = np.random.default_rng(0).integers(2**63, size=1000)


def sample_splits(
    percent, seed=0, sampling="stratified", groups=GROUP_HASHES, labels=LABELS, **options
):
    return sample_subset(
        labels, groups, SubsetConfig(percent=percent, seed=seed, sampling=sampling, **options)
    )


@pytest.mark.parametrize("sampling", ["stratified", "random"])
def test_sample_subset_with_one_seed_is_nested_and_differs_across_seeds(sampling):
    subsets = [
        sample_splits(percent, sampling=sampling)["train"] for percent in (1, 10, 50, 80, 100)
    ]
    assert (np.diff(subsets, axis=0) >= 0).all()
    assert subsets[-1].all()
    assert (subsets[2] & sample_splits(50, 1, sampling)["train"]).sum() == pytest.approx(
        250, abs=40
    )


def test_sample_subset_stratified_keeps_all_classes_and_random_has_exact_size():
    assert np.bincount(LABELS, sample_splits(10)["train"]).tolist() == [90, 10, 1]
    assert sample_splits(1, sampling="random")["train"].sum() == 10


def test_sample_subset_with_reversed_images_selects_same_images():
    reversed_counts = sample_splits(10, groups=GROUP_HASHES[::-1], labels=LABELS[::-1])["train"]
    np.testing.assert_array_equal(reversed_counts[::-1], sample_splits(10)["train"])


def test_sample_subset_takes_validation_from_subset_and_unlabelled_from_rest():
    splits = sample_splits(50, validation_share=0.2, keep_unlabelled=True)
    np.testing.assert_array_equal(
        splits["train"] + splits["validation"], sample_splits(50)["train"]
    )
    np.testing.assert_array_equal(sum(splits.values()), 1)
    assert np.bincount(LABELS, splits["validation"]).tolist() == [90, 10, 0]
    with pytest.raises(InputError, match="too few to hold any out"):
        sample_splits(0.1, validation_share=0.2)


@pytest.mark.parametrize("sampling", ["stratified", "random", "bootstrap"])
def test_sample_subset_with_groups_keeps_them_intact(sampling):
    groups = GROUP_HASHES[np.arange(1000) % 200]
    for repeat_counts in sample_splits(
        40, sampling=sampling, groups=groups, validation_share=0.3
    ).values():
        assert np.ptp(repeat_counts.reshape(5, 200), axis=0).max() == 0


def test_sample_subset_with_bootstrap_keeps_size_and_expected_coverage():
    repeat_counts = sample_splits(100, sampling="bootstrap")["train"]
    assert (repeat_counts.sum(), np.mean(repeat_counts > 0)) == pytest.approx(
        (1000, 0.632), abs=0.03
    )


@pytest.mark.parametrize("percent", [1, 10, 33])
def test_sample_subset_with_mixed_groups_matches_percent(percent):
    labels, groups = (
        np.random.default_rng(1).integers(20, size=1000),
        GROUP_HASHES[np.arange(1000) // 10],
    )
    for seed in range(5):
        assert (
            sample_splits(percent, seed, groups=groups, labels=labels)["train"].sum()
            == 10 * percent
        )


def test_sample_subset_with_single_class_groups_rounds_to_nearest_count():
    labels, groups = np.arange(1000) // 500, GROUP_HASHES[np.arange(1000) // 50]
    assert [
        sample_splits(percent, groups=groups, labels=labels)["train"].sum() for percent in (22, 28)
    ] == [200, 300]


def test_sample_subset_with_bootstrap_selects_same_images_with_validation():
    tuned = sample_splits(100, sampling="bootstrap", validation_share=0.2)
    untuned = sample_splits(100, sampling="bootstrap")["train"]
    np.testing.assert_array_equal(tuned["train"] + tuned["validation"], untuned)
    assert tuned["validation"].any()
    assert not (tuned["train"] * tuned["validation"]).any()


def test_sample_subset_groups_larger_than_validation_fraction_holds_out_one_per_class():
    groups = np.repeat(np.arange(6), 10)
    subset = SubsetConfig(percent=100, seed=0, sampling="stratified", validation_share=0.1)
    is_held_out = sample_subset(groups % 2, groups, subset)["validation"] > 0
    assert sorted(np.unique(groups[is_held_out]) % 2) == [0, 1]
    assert is_held_out.sum() == 20
