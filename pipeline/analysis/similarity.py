"""A study's similarity groups, and the leakage that they reveal in the user's own test split."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.statistics.jackknife import Integers, Scorer, SeedScore
from augreg.pipeline.statistics.variance_components import VarianceComponents
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.records.results import PREDICTIONS_FILE
from augreg.schemas.records.similarity import ImageGroups

_MIN_SCORED_GROUP_COUNT = 2  # an interval needs a variance


@dataclass(frozen=True)
class SimilarityGroup:
    """Two or more images that count as one object. The tuples have one element per image."""

    indices: tuple[int, ...]  # as in `SplitIndices` and in the predictions' `index`
    names: tuple[str, ...]
    labels: tuple[str, ...]
    in_user_test_split: tuple[bool, ...]  # all False unless the user gave a test split

    @property
    def crosses_user_split(self) -> bool:
        """Whether the group has both training images and images of the user's test split."""
        return len(set(self.in_user_test_split)) > 1


@dataclass(frozen=True)
class SplitLeakage:
    """The user's test images that have a sibling, an image of their group, in the training split.

    `score`, `low` and `high` are the study's metric and its 95% interval on the other test images,
    from 0 to 1. They are None until a recommended model was tested, or if too few images remain.
    """

    test_image_count: int
    sibling_image_count: int
    score: float | None = None
    low: float | None = None
    high: float | None = None


def list_similarity_groups(results: StudyResults) -> list[SimilarityGroup]:
    """List the groups of two or more images, largest first; none unless they were computed."""
    if not (image_groups := _read_image_groups(results)):
        return []
    data, indices_by_group = results.record.data, defaultdict(list)
    for index, group in enumerate(image_groups.groups):
        indices_by_group[group].append(index)
    groups = []
    for indices in (indices for indices in indices_by_group.values() if len(indices) > 1):
        indices.sort(key=image_groups.names.__getitem__)
        groups.append(
            SimilarityGroup(
                indices=tuple(indices),
                names=tuple(image_groups.names[index] for index in indices),
                labels=tuple(data.classes[image_groups.labels[index]] for index in indices),
                in_user_test_split=tuple(
                    data.has_own_test and image_groups.in_test_split[index] for index in indices
                ),
            )
        )
    return sorted(groups, key=lambda group: (-len(group.names), group.names))


def measure_split_leakage(
    analysis: StudyAnalysis, configuration: Configuration | None
) -> SplitLeakage | None:
    """Count the user's test images with a sibling in training, and score the others.

    Args:
        analysis: The study.
        configuration: The configuration to score, if one is recommended.

    Returns:
        None unless the study has the user's own test split, and its groups were computed.
    """
    results = analysis.results
    if not (results.record.data.has_own_test and (image_groups := _read_image_groups(results))):
        return None
    groups, is_test = np.array(image_groups.groups), np.array(image_groups.in_test_split)
    is_independent = ~np.isin(groups, groups[~is_test])
    counts = int(is_test.sum()), int((is_test & ~is_independent).sum())
    directories = _list_test_evaluations(analysis, configuration) if configuration else []
    if not directories or len(set(groups[is_independent])) < _MIN_SCORED_GROUP_COUNT:
        return SplitLeakage(*counts)
    labels, class_count = np.array(image_groups.labels), len(results.record.data.classes)
    scorer = Scorer(
        results.record.metric, labels[is_independent], groups[is_independent], class_count
    )
    seed_scores = [
        SeedScore.from_predictions(scorer, _load_classes(directory, results.view, is_independent))
        for directory in directories
    ]
    estimate = VarianceComponents(scorer, [seed_scores]).estimate_score(0)
    return SplitLeakage(*counts, estimate.mean, *estimate.compute_interval())


def _read_image_groups(results: StudyResults) -> ImageGroups | None:
    outputs = results.finished.get(results.record.nodes.grouper or "")
    return ImageGroups.read(outputs["groups"].path) if outputs else None


def _list_test_evaluations(analysis: StudyAnalysis, configuration: Configuration) -> list[Path]:
    """List the evaluation directories of `configuration` on the user's test split, one per seed."""
    results, cell = analysis.results, analysis.get_cell(configuration)
    if not analysis.has_folds:
        rows = analysis.list_done_rows(configuration)
        return [Path(row.evaluation_path) for row in rows if row.evaluation_path]
    # Folds cover only the training split, so the final model alone is tested on the user's split.
    final = results.record.find_final_model(cell)
    if not final or results.get_final_test_score(cell) is None:
        return []
    return [results.finished[final.evaluator]["evaluation"].path]


def _load_classes(directory: Path, view: str, is_selected: NDArray[np.bool_]) -> Integers:
    """Load the predicted classes of the test images that `is_selected` marks by image index."""
    with np.load(directory / PREDICTIONS_FILE) as arrays:
        return np.asarray(arrays[view][is_selected[arrays["index"]]].argmax(1))
