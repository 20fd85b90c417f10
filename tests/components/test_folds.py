"""The assignment of images to cross-validation folds."""

import numpy as np
import pytest

from augreg.components.datasets.folds import assign_folds, assign_splits
from augreg.schemas.errors import InputError
from augreg.schemas.records.cell import Fold, SubsetConfig

RNG = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], [900, 97, 3])
GROUP_HASHES = RNG.integers(2**63, size=1000)
IN_TEST_SPLIT = RNG.random(1000) < 0.2


def count_by_class_and_fold(labels, folds):
    return np.array(
        [np.bincount(folds[labels == label], minlength=5) for label in np.unique(labels)]
    )


def test_assign_folds_with_any_seed_stratifies_independently_of_order():
    first, second = (assign_folds(LABELS, GROUP_HASHES, 5, seed) for seed in (0, 1))
    assert np.ptp(count_by_class_and_fold(LABELS, first), axis=1).max() == 1
    assert np.abs(np.bincount(first) - 200).max() <= 1
    assert np.mean(first == second) == pytest.approx(0.2, abs=0.05)
    np.testing.assert_array_equal(assign_folds(LABELS[::-1], GROUP_HASHES[::-1], 5, 0)[::-1], first)


@pytest.mark.parametrize("seed", range(5))
def test_assign_folds_with_mixed_groups_keeps_groups_intact_and_folds_balanced(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(150), rng.geometric(0.15, 150))
    labels = np.where(rng.random(len(groups)) < 0.7, groups % 4, rng.integers(4, size=len(groups)))
    folds = assign_folds(labels, GROUP_HASHES[groups], 5, seed)
    assert len(set(zip(groups, folds, strict=True))) == 150
    fractions = count_by_class_and_fold(labels, folds) / np.bincount(labels)[:, None]
    assert np.abs(fractions - 0.2).max() < 0.03


def test_assign_folds_with_fewer_groups_than_folds_raises():
    with pytest.raises(InputError, match="5 folds need as many groups"):
        assign_folds(LABELS, GROUP_HASHES[LABELS], 5, 0)


@pytest.mark.parametrize("has_own_test", [False, True])
def test_assign_splits_across_folds_tests_each_image_once_without_leakage(has_own_test):
    groups, tested = GROUP_HASHES[np.arange(1000) // 2 * 2 + IN_TEST_SPLIT], []
    for index in range(5):
        subset = SubsetConfig(
            percent=50,
            seed=0,
            sampling="stratified",
            validation_share=0.2,
            keep_unlabelled=True,
            fold=Fold(index=index, count=5, seed=0),
            pools_test_split=not has_own_test,
        )
        splits = assign_splits(LABELS, groups, IN_TEST_SPLIT, subset)
        test = splits.pop("test")
        training_indices = np.concatenate(list(splits.values()))
        assert not set(groups[training_indices]) & set(groups[test])
        assert IN_TEST_SPLIT[training_indices].any() != has_own_test
        tested += test.tolist()
    assert sorted(tested) == np.flatnonzero(~IN_TEST_SPLIT | (not has_own_test)).tolist()
