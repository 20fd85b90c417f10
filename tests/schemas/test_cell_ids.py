"""A cell's id is usable as a directory name."""

import pytest

from augreg.schemas.study.grid import expand_grid, make_final_cell
from augreg.schemas.study_file import load_study


@pytest.mark.parametrize("data_name", ["x" * 230, "é" * 115])
def test_cell_id_long_data_name_is_valid_directory_name(data_name, tmp_path):
    cells = expand_grid(load_study("demo", data=data_name))
    for cell in [*cells, make_final_cell(cells[0], has_own_test=False)]:
        (tmp_path / cell.id).mkdir()
    assert len(list(tmp_path.iterdir())) == len(cells) + 1


def test_cell_id_long_names_differing_in_middle_stay_distinct():
    names = [f"{letter}{'é' * 39}" for letter in "ab"]  # for the same settings
    settings = [f"augmentations.{name}.kind=light" for name in names]
    cells = expand_grid(
        load_study("demo", data="x" * 230, settings=[*settings, f"grid.augmentation={names}"])
    )
    assert len({cell.id for cell in cells}) == len(cells)


def test_cell_id_of_255_bytes_is_not_shortened():
    suffix = "_quick_none_none_bn_40pct_s0_f0_30e478"
    data_name = "x" * (255 - len(suffix))
    cell = expand_grid(load_study("demo", data=data_name, settings=["data.mirror=false"]))[0]
    assert cell.id == data_name + suffix
