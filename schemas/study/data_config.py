"""The `data` section of a study."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from augreg.schemas.base import ONE_OR_MANY, Count, FrozenModel, Number, Percent, Size
from augreg.schemas.records.cell import Sampling
from augreg.schemas.records.preprocessing import Fit
from augreg.schemas.urls import get_base_name, is_url, register_url

BUILT_IN_SOURCES = ("digits", "cifar10", "cifar100")
MAX_FOLDS = 20


def _convert_to_string(value: object) -> object:
    """Return numbers and booleans as strings. YAML parses a directory name 2024 as a number."""
    return str(value) if isinstance(value, int | float) else value


Layout = Literal["folders", "names", "table", "parquet", "tfrecords", "idx", "arrays", "cifar"]
Level = Literal["split", "class", "any"]
Text = Annotated[str, BeforeValidator(_convert_to_string)]
Texts = Annotated[tuple[Text, ...], ONE_OR_MANY]


class DataSettings(FrozenModel):
    """The location and layout of the images, and how to preprocess and split them.

    Attributes:
        source: A directory, an archive, a data file or a URL, or else `digits`, `cifar10` or
            `cifar100`.
        image_size: The stored size: one side, or `[height, width]`. The default is the median size,
            reduced to at most 128. If all networks are pretrained, it is reduced to their largest
            input size instead.
        fit: How an image of another shape is resized: `pad` (with black), `crop` or `stretch`.
        value_range: `[black, white]`, for images of more than 8 bits. The default is 0 to 1 if all
            values fit that, and otherwise 0 to the next power of two. With negative values it runs
            from the minimum to the maximum.
        mirror: Whether training and test-time augmentation may flip images. The default is true,
            except for `digits`.
        test_percent: The percentage that is held out if the data has no test split.
        folds: The number of cross-validation folds, from 2 to 20.
        layout: `folders`, `names`, `table`, `parquet`, `tfrecords`, `idx`, `arrays` or `cifar`. By
            default it is inferred on every run.
        images: The directories or files to use, within `source`. `*` matches any text. The default
            is all.
        exclude: The directories or files to leave out, in the same form.
        levels: The meaning of each level of directories: `split`, `class` or `any`.
        tables: The tables that hold the labels.
        path_column: The column or feature with the image. Unnamed columns are `column_1` and so on.
        label_column: The column or feature with the label.
        label_columns: The one-hot columns. Rows that mark none or several are skipped.
        label_pattern: A regular expression that finds the class in a file's name, such as
            `'^([a-z]+)_'`.
        class_names: The list that names numeric labels, such as `synsets.txt`.
        split_tables: Lists that give only a split, such as `test.txt`.
        split_column: The column or feature with the split.
        splits: Other names for splits, such as `{learn: train, check: test}`.
        unlabelled: The labels that mean "no label", such as `[NA]`.
        group: A column, a feature, or a regular expression such as `'(patient[0-9]+)_'`. Images
            with the same value stay in one split.
        similarity_groups: Whether images that look like one object stay in one split. The default
            is true with a pretrained network and no `group`.
        twins: `similar` groups near-duplicates by their pixels and names, and `identical` only
            equal pixels.
        keep_copies: Whether to train on near-duplicates of your own test images. The default is
            true only for CIFAR's own files.
        skip_unreadable: Whether to skip unreadable files instead of stopping.
        sampling: How `train_percent` draws a subset: `stratified`, `random` or `bootstrap`.
    """

    source: str = Field(default="digits", min_length=1)
    image_size: Size | None = None
    fit: Fit = "pad"
    value_range: tuple[Number, Number] | None = None
    mirror: bool | None = None
    test_percent: Annotated[Percent, Field(lt=100)] = 20.0
    folds: Annotated[Count, Field(ge=2, le=MAX_FOLDS)] | None = None
    layout: Layout | None = None
    images: Texts = ()
    exclude: Texts = ()
    levels: Annotated[tuple[Level, ...], ONE_OR_MANY] = ()
    tables: Texts = ()
    path_column: Text | None = None
    label_column: Text | None = None
    label_columns: Texts = ()
    label_pattern: str | None = None
    class_names: Text | None = None
    split_tables: Texts = ()
    split_column: Text | None = None
    splits: dict[Text, Literal["train", "val", "test"]] = {}
    unlabelled: Texts | None = None
    group: Text | None = None
    similarity_groups: bool | None = None
    twins: Literal["similar", "identical"] = "similar"
    keep_copies: bool | None = None
    skip_unreadable: bool = False
    sampling: Sampling = "stratified"

    @property
    def may_mirror(self) -> bool:
        """Whether horizontal flips preserve the labels."""
        return self.source != "digits" if self.mirror is None else self.mirror

    @property
    def label(self) -> str:
        """A short name for the data that does not depend on its parent directory."""
        return get_base_name(self.source)


def clear_layout_settings(section: object, new_source: str | Path) -> None:
    """Remove the layout keys from the `data` `section` if `new_source` replaces its source.

    The layout is then inferred again. The other keys stay: they raise an error on other data, and
    a moved copy of the same data needs them.
    """
    source = register_url(str(new_source)) if is_url(new_source) else os.path.realpath(new_source)
    if not isinstance(section, dict) or section.get("source") == source:
        return
    if section.pop("layout", None) != "table" and "any" not in str(section.get("levels")):
        section.pop("levels", None)
