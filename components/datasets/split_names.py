"""Recognize train, validation and test in directory names, file names and table values."""

import functools
import re
from collections.abc import Mapping

from augreg.schemas import feature_keys

_SPLIT_WORDS = {
    feature_keys.TRAIN: ("train", "training", "trn", "trainval", "trainvalid"),
    feature_keys.VALIDATION: ("val", "valid", "validate", "validation", "dev"),
    feature_keys.TEST: ("test", "testing", "tst", "eval", "evaluation", "holdout", "heldout"),
}
_SPLIT_BY_WORD = {word: split for split, words in _SPLIT_WORDS.items() for word in words}


@functools.lru_cache(maxsize=4096)
def parse_split_name(name: str) -> str:
    """Return the split that a name such as `Train` or `seg_test` denotes, or an empty string."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())
    stems = (re.sub("(set|data|images)$", "", word) for word in words)
    splits = {_SPLIT_BY_WORD[stem] for stem in stems if stem in _SPLIT_BY_WORD}
    if splits == {feature_keys.TRAIN, feature_keys.VALIDATION}:
        return feature_keys.TRAIN
    return splits.pop() if len(splits) == 1 else ""


def resolve_split_name(name: str, aliases: Mapping[str, str]) -> str:
    """Return the split that `name` denotes, giving precedence to `aliases` (`data.splits`)."""
    aliased_splits = (split for key, split in aliases.items() if key.casefold() == name.casefold())
    return parse_split_name(next(aliased_splits, name))


def find_split_in_path(name: str, aliases: Mapping[str, str]) -> str:
    """Return the split that the file name denotes, or else the nearest of its directories."""
    *directories, file = name.split("/")
    words = re.findall("[a-z0-9]+", file.lower())
    path_parts = [*directories, *words] if not parse_split_name(file) else [file]
    return next(
        filter(
            None, (resolve_split_name(path_part, aliases) for path_part in reversed(path_parts))
        ),
        "",
    )
