"""The summary and diagnostics of an indexed dataset."""

from collections.abc import Sequence
from typing import Literal

from augreg.schemas.base import FrozenModel
from augreg.schemas.records.preprocessing import PreprocessingConfig

DiagnosticKind = Literal[
    "leak",  # test images have duplicates in the training split
    "ungrouped",  # a column links images across the split, and is not the `group`
    "choice",  # a setting that `init` inferred
    "skipped",  # files or rows that are not used
    "unreadable",
    "held_out",  # about the automatic test split, which folds replace
    "split",  # about the user's own split
    "twins",  # near-duplicates
    "labels",
    "single_group",  # a class is one image or one group, so it cannot be in both splits
    "pixels",  # resizing and scaling
    "other",
]


class DatasetDiagnostic(FrozenModel):
    """A finding about the data. Code branches on `kind`, and never on `text`."""

    kind: DiagnosticKind
    text: str

    @property
    def affects_scores(self) -> bool:
        """Whether the scores may be inflated, so that the verdict must show this diagnostic."""
        return self.kind in ("leak", "ungrouped")


class ClosePair(FrozenModel):
    """A test image and its most similar training image that is not a near-duplicate."""

    test: str
    train: str
    similarity: float  # up to 1


class DatasetSummary(FrozenModel):
    """The result of indexing a dataset. `key` changes with any name, label, split or pixel."""

    key: str
    # The same for the same pixels, labels and splits, whatever the layout on disk.
    content_key: str
    layout: str
    files: int
    preparation: PreprocessingConfig
    original_size: tuple[int, int]  # the median height and width
    classes: tuple[str, ...]
    superclass_of: tuple[str, ...]  # by class; empty where the data has none
    train_counts: tuple[int, ...]
    test_counts: tuple[int, ...]
    # False where augreg held out the test images itself.
    has_own_test: bool = False
    folds: int | None = None  # the study's, which replace that split; no key depends on them
    notices: tuple[DatasetDiagnostic, ...] = ()
    closest_pairs: tuple[ClosePair, ...] = ()  # by decreasing similarity

    @property
    def notes(self) -> tuple[str, ...]:
        """The texts of the diagnostics."""
        return tuple(diagnostic.text for diagnostic in self.notices)

    @property
    def train_examples(self) -> int:
        return sum(self.train_counts)

    @property
    def test_examples(self) -> int:
        return sum(self.test_counts)

    @property
    def is_imbalanced(self) -> bool:
        """Whether the largest class has more than twice the images of the smallest."""
        totals = [
            train + test for train, test in zip(self.train_counts, self.test_counts, strict=True)
        ]
        return max(totals) > 2 * min(totals)

    def compute_baseline(self, metric: str) -> float:
        """Return the test `metric` of always predicting the training split's majority class."""
        majority_class = self.train_counts.index(max(self.train_counts))
        return _score_constant_classifier(
            metric, self.test_counts[majority_class], self.test_counts
        )

    def compute_majority_class_score(
        self, metric: str, counts: Sequence[int] | None = None
    ) -> float:
        """Return the `metric` of always predicting the majority class of `counts`.

        Args:
            metric: The name of a `Metric`.
            counts: The number of images per class. Defaults to the test split's.
        """
        counts = self.test_counts if counts is None else counts
        return _score_constant_classifier(metric, max(counts), counts)


def _score_constant_classifier(metric: str, correct_count: int, counts: Sequence[int]) -> float:
    """Return the `metric` of always predicting a class that has `correct_count` images.

    With accuracy p and K non-empty classes, that class has recall 1, precision p and
    F1 = 2p / (1 + p), and all others score 0. So balanced accuracy is 1 / K, and macro-F1 is
    2p / (1 + p) / K. Both are 0 if the predicted class is empty.
    """
    accuracy = correct_count / sum(counts)
    tested_class_count = sum(count > 0 for count in counts)
    return {
        "accuracy": accuracy,
        "balanced_accuracy": (correct_count > 0) / tested_class_count,
        "macro_f1": 2 * accuracy / (1 + accuracy) / tested_class_count,
    }[metric]
