"""The paper's results are shown only for cells that follow its protocol."""

import pytest

from augreg.components.datasets.indexing import index_dataset
from augreg.schemas.study.data_config import DataSettings
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study.paper_results import get_paper_result
from augreg.schemas.study_file import load_study

pytestmark = pytest.mark.slow  # indexes all of CIFAR-10


@pytest.fixture(scope="module")
def cifar10(cifar, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cifar")
    source = cifar("cifar10", "binary", directory / "data")
    return index_dataset(DataSettings(source=str(source)), directory / "cache").summary


def get_paper_results(data, *settings):
    cells = expand_grid(load_study("paper-1pct", settings=["grid.regularization=none", *settings]))
    return [get_paper_result(cell, data) for cell in cells]


def test_paper_result_full_protocol_is_returned(cifar10):
    assert get_paper_results(cifar10) == [0.3889, 0.4435, 0.4760]


def test_paper_result_tensorfloat32_is_returned(cifar10):
    assert get_paper_results(cifar10, "training.precision=tensorfloat32") == [
        0.3889,
        0.4435,
        0.4760,
    ]


@pytest.mark.parametrize(
    "setting",
    [
        "training.epochs=349",
        "training.width=0.5",
        "training.refresh_batch_norm=true",
        "training.precision=mixed_float16",
        "evaluation.tta_views=5",
        "data.sampling=stratified",
        "data.mirror=false",
    ],
)
def test_paper_result_changed_setting_is_none(cifar10, setting):
    assert get_paper_results(cifar10, setting) == [None] * 3


def test_paper_result_other_data_of_same_size_is_none(cifar10):
    assert get_paper_results(cifar10.model_copy(update={"content_key": "other"})) == [None] * 3


def test_paper_result_redefined_augmentation_is_none(cifar10):
    assert get_paper_results(cifar10, "augmentations.light.shift=0.2") == [0.3889, None, 0.4760]
