"""Check that labels are classes: not measurements, tag lists, or several spellings of one class."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from augreg.components.datasets.readers.base import MAX_CLASSES
from augreg.schemas.errors import InputError, format_truncated_list

SINGLE_LABEL_REQUIREMENT = "augreg needs one class per image"
_NUMBER = re.compile(r"[-+$€£]?\d*[.,]?\d[\d.,]*(e[-+]?\d+)?( ?[^\d\s]{1,3})?", re.IGNORECASE)
_SERIALIZED_LIST = re.compile(r"\[.*[,\s].*\]|\{.*,.*\}", re.DOTALL)
_MIN_MEASUREMENT_COUNT = 10  # distinct values


def validate_classes(labels: Iterable[str]) -> list[str]:
    """Return the sorted class names, given each image's label.

    Raises:
        InputError: If `labels` are measurements, or the classes' count or spelling is invalid.
    """
    counts = Counter(labels)
    classes = sorted(counts)
    if are_measurements(counts):
        raise InputError(
            f"the labels are {len(classes):,} different numbers for {counts.total():,} images, "
            f"such as {format_truncated_list(list(counts), 3)}. Predicting a number is regression, "
            f"and {SINGLE_LABEL_REQUIREMENT}. Bin the numbers into a few classes, or choose "
            "another data.label_column."
        )
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"a study needs 2 to {MAX_CLASSES:,} classes, and the data has {len(classes):,}: "
            f"{format_truncated_list(classes)}."
        )
    if invalid_names := [name for name in classes if re.search(r"[\x00-\x1f]", name)]:
        raise InputError(f"a class name has a control character: {invalid_names[0]!r}.")
    spellings = defaultdict(list)
    for name in classes:
        spellings[normalize_spelling(name)].append(name)
    for names in spellings.values():
        # Single letters may well be classes in both cases.
        if len(names) > 1 and max(map(len, names)) > 1:
            raise InputError(
                f"the classes {names[0]!r} and {names[1]!r} look like one class spelled in two "
                "ways. Use one spelling, or rename one class."
            )
    return classes


def normalize_spelling(label: str) -> str:
    """Return a key that ignores case, width, spacing, format characters and stray punctuation."""
    text = unicodedata.normalize("NFKC", label).casefold()
    text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    text = re.sub(r"(?<=[^\W\d_])[_\u2010-\u2015-](?=[^\W\d_])", " ", text)
    text = " ".join(text.split())
    text = text.rstrip(".,;:\u3002'\" ").lstrip("'\" ") or text
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)


def are_measurements(counts: Counter[str]) -> bool:
    """Return whether the values in `counts` are numbers, of which many occur only once."""
    if len(counts) < _MIN_MEASUREMENT_COUNT or not all(map(_NUMBER.fullmatch, counts)):
        return False
    singleton_fraction = list(counts.values()).count(1) / len(counts)
    if all(map(str.isdecimal, counts)):  # class indices may have a long tail
        return singleton_fraction > 0.25 and counts.total() < 4 * len(counts)
    return singleton_fraction > 0.1


def find_tag_lists(labels: Collection[str]) -> list[str]:
    """Return those of the distinct `labels` that combine several tags, as 'cat dog' does.

    A label that merely has several words, such as 'great dane' or 'red apple', is no tag list.
    """
    if serialized := [
        label
        for label in labels
        if _SERIALIZED_LIST.fullmatch(label) and not re.fullmatch(r"\[(['\"])[^'\"]*\1\]", label)
    ]:
        return sorted(serialized)
    # A name rarely has | or ;, so with those, one label that extends another is evidence enough.
    word_threshold = max(2, len(labels) / 4)
    for separator, threshold in (("[|;]", 0), ("[,+/&]", word_threshold), (" ", word_threshold)):
        tag_sets = {
            label: frozenset(filter(None, re.split(rf"\s*{separator}\s*", label)))
            for label in labels
        }
        distinct_sets = set(tag_sets.values())
        tag_counts = Counter(tag for tags in distinct_sets for tag in tags)
        lists = [
            label
            for label, tags in tag_sets.items()
            if len(tags) > 1 and not re.fullmatch(r"\d{1,3}(,\d{3})+", label)
        ]
        # Either each tag is also a label, or many labels add a recurring tag to another label.
        has_union = any(all(tag in labels for tag in tag_sets[label]) for label in lists)
        extension_count = sum(
            any(tag_counts[tag] > bool(threshold) and tags - {tag} in distinct_sets for tag in tags)
            for tags in map(tag_sets.__getitem__, lists)
        )
        if has_union or extension_count > threshold:
            return sorted(lists)
    return []
