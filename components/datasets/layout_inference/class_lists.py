"""Find the list of class names that lies beside numeric labels."""

import contextlib
import re

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.file_types import TABLE_SUFFIXES, get_suffix, is_documentation_file
from augreg.components.datasets.layout_candidates import Ambiguity, InferredSetting, LayoutCandidate
from augreg.components.datasets.layout_inference.detection import format_classes
from augreg.components.datasets.readers.class_names import list_numeric_labels, read_class_names
from augreg.components.datasets.readers.factory import read_source
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings

_CLASS_LIST_NAME = re.compile(r"(?i)class|label|synset|name|categor|map|dict|species")
_MAX_FILES, _MAX_FILE_BYTES = 25, 2**20


def infer_class_names(
    dataset_files: DatasetFiles, settings: DataSettings
) -> list[InferredSetting] | Ambiguity:
    """Infer `class_names` for the layout that `settings` specify, if its labels are numbers."""
    files = dataset_files.source_files
    if dataset_files.source_filename:
        files = {path.name: path for path in sorted(dataset_files.root.iterdir())}
    names = [name for name in files if get_suffix(name) in (*TABLE_SUFFIXES, ".names")]
    names = [
        name for name in names if name not in settings.tables and not is_documentation_file(name)
    ]
    likely = [name for name in names if _CLASS_LIST_NAME.search(name.rpartition("/")[2])]
    if not names or settings.class_names is not None:
        return []
    labels = list_numeric_labels(read_source(dataset_files, settings), settings)
    lists: dict[tuple[str, ...], str] = {}
    for name in [*likely, *names][:_MAX_FILES] if labels else ():
        with contextlib.suppress(InputError, OSError):
            is_small = files[name].stat().st_size <= _MAX_FILE_BYTES
            if is_small and (classes := read_class_names(files[name], labels)):
                lists.setdefault(tuple(classes[label] for label in sorted(labels, key=int)), name)
    candidates = [
        LayoutCandidate(f"{format_classes(classes)}, as in {name}", {"class_names": name})
        for classes, name in lists.items()
    ]
    if sum(name in likely for name in lists.values()) == 1:
        description, values = candidates[0]
        return [InferredSetting("class_names", values["class_names"], f"{description}.")]
    default = LayoutCandidate("The classes keep their numbers", {"class_names": ""})
    question = "the labels are numbers, and a list may have their names."
    return Ambiguity(question, [*candidates, default], default) if lists else []
