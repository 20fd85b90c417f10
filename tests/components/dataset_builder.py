"""Build small data sets, and index them through `init` and the study that it writes."""

import io
import itertools
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from augreg.components.datasets.indexing import index_dataset
from augreg.components.datasets.preprocessing import decode_image, preprocess_pixels
from augreg.components.datasets.source_resolver import open_source
from augreg.pipeline.scaffolding.study_writer import init
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings
from augreg.schemas.study_file import load_study
from tests.helpers import make_random_image, save_image

PETS = ("cat", "dog")


def make_smooth_image(seed, size=48):
    """Return a low-frequency random image, which JPEG and resizing barely change."""
    return Image.fromarray(make_random_image(seed, (6, 6, 3))).resize(
        (size, size), Image.Resampling.BICUBIC
    )


def encode_image(pixels, image_format="PNG", **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file, image_format, **options)
    return file.getvalue()


class DatasetBuilder:
    """Writes a data set of distinct random images below `root`."""

    def __init__(self, directory):
        self.root, self.workspace = directory / "data", directory / "workspace"
        self._seeds, self._studies = itertools.count(), itertools.count()

    def make_image(self):
        return make_random_image(next(self._seeds), (12, 12, 3))

    def write_images(self, pattern, count=6, classes=PETS):
        """Write `count` images per class, and return their (name, label) pairs.

        In `pattern`, {c} is the class and {n} is the image's index among all classes.
        """
        pairs = enumerate(itertools.islice(itertools.cycle(classes), count * len(classes)))
        labelled_names = [(pattern.format(c=label, n=index), label) for index, label in pairs]
        for name, _ in labelled_names:
            save_image(self.make_image(), self.root / name)
        return labelled_names

    def write_file(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_bytes = isinstance(content, bytes)
        path.write_bytes(content if is_bytes else "".join(f"{line}\n" for line in content).encode())
        return path

    def init(self, *settings, source=""):
        study_path = self.root.parent / f"study{next(self._studies)}.yaml"
        summary = init(self.root / source, study_path, self.workspace, settings=settings)
        indexed = self._index(load_study(study_path).data)
        assert indexed.summary.key == summary.key
        indexed.diagnostics_text = "\n".join(summary.notes)
        return indexed

    def read(self, source="", **settings):
        """Index the data set without `init`, as `--data` does."""
        return self._index(DataSettings(source=str(self.root / source), **settings))

    def get_init_error(self, *settings):
        with pytest.raises(InputError) as error_info:
            self.init(*settings)
        return str(error_info.value)

    def get_layout_candidates(self):
        """Return, per command that `init` suggests, a function that runs it."""
        lines = [line.strip() for line in self.get_init_error().splitlines()]
        commands = [shlex.split(line) for line in lines if line.startswith("augreg init ")]
        assert commands
        assert all(command[2] == str(self.root) for command in commands)
        candidate_settings = [
            [value for option, value in itertools.pairwise(command) if option == "--set"]
            for command in commands
        ]
        return [lambda settings=settings: self.init(*settings) for settings in candidate_settings]

    def _index(self, settings):
        return IndexedDataset(settings, self.workspace / "cache")


class IndexedDataset:
    """The summary and the manifest of an indexed data set."""

    def __init__(self, settings, cache):
        index = index_dataset(settings, cache)
        self.settings, self.summary, self._cache = settings, index.summary, cache
        self.manifest = pd.read_parquet(index.manifest).set_index("name")
        self.diagnostics_text = "\n".join(self.summary.notes)

    @property
    def counts(self):
        return self.manifest.label.value_counts().to_dict()

    @property
    def user_split_sizes(self):
        summary = self.summary
        return (summary.train_examples, summary.test_examples) if summary.has_own_test else None

    @property
    def kinds(self):
        return {diagnostic.kind for diagnostic in self.summary.notices}

    def open_source(self):
        return open_source(self.settings, self._cache)

    def load_pixels(self):
        """Return all preprocessed images, in the order of the source."""
        items = (item for shard in self.open_source().parts for item in shard())
        return np.stack(
            [
                preprocess_pixels(decode_image(item.content), self.summary.preparation)
                for item in items
            ]
        )
