"""The metrics of `evaluate`, against TFMA and scikit-learn."""

import apache_beam as beam
import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from augreg.components.evaluation import tfma_pipeline
from augreg.pipeline.analysis.model_evaluation import score_predictions
from augreg.pipeline.formatting.model_evaluation import print_evaluation
from tests.models.test_temperature import sample_predictions

CLASSES = ("ant", "bee", "cat", "dog")


def score(probabilities, labels, groups=None, classes=CLASSES):
    groups = np.arange(len(labels)) if groups is None else groups
    return score_predictions(
        probabilities, labels, groups, classes, metric="balanced_accuracy", eval_mode="plain"
    )


@pytest.fixture(params=[4, 3], ids=["all_classes", "missing_class"])
def predictions(request):
    probabilities, labels = sample_predictions(600, len(CLASSES), 1.0)
    is_kept = (labels < request.param) & ((labels > 0) | (np.arange(600) < 200))
    return probabilities[is_kept], labels[is_kept]


@pytest.mark.slow
def test_score_predictions_metrics_match_tfma(predictions, tmp_path):
    probabilities, labels = predictions
    arrays = {"classes": CLASSES, "brightness": np.zeros_like(labels), "plain": probabilities}
    np.savez(tmp_path / "predictions.npz", labels=labels, **arrays)
    config = tfma_pipeline.build_eval_config(superclasses=False, gate=None)
    result = tfma_pipeline.run_analysis(
        beam.Pipeline("FnApiRunner"), tmp_path, config, views=["plain"], superclass_of=()
    )
    slices = {
        tuple(value for key, value in entry["slice"].items() if key != "view"): entry["metrics"]
        for entry in tfma_pipeline.get_slice_metrics(result)
    }
    actual = score(probabilities, labels)
    assert actual.score == pytest.approx(slices[()]["balanced_accuracy"])
    for name in ("accuracy", "balanced_accuracy", "macro_f1"):
        assert getattr(actual, name) == pytest.approx(slices[()][name])
    for item in actual.classes:
        assert item.recall == pytest.approx(slices[item.name,]["accuracy"])
        assert item.image_count == slices[item.name,]["example_count"]


def test_score_predictions_class_metrics_match_scikit_learn(predictions):
    probabilities, labels = predictions
    precision, recall, _, counts = precision_recall_fscore_support(
        labels, probabilities.argmax(1), labels=np.unique(labels)
    )
    np.testing.assert_allclose(
        [(item.precision, item.recall, item.image_count) for item in score(*predictions).classes],
        np.transpose([precision, recall, counts]),
    )


def test_score_predictions_confusions_are_sorted_by_count():
    labels, predicted = np.array([0, 0, 1, 1, 1, 2]), np.array([0, 1, 3, 3, 1, 2])
    confusions = score(np.eye(4)[predicted], labels).confusions
    assert [tuple(item.model_dump().values()) for item in confusions] == [
        ("bee", "dog", 2),
        ("ant", "bee", 1),
    ]


def test_score_predictions_repeated_images_in_groups_keep_interval(predictions):
    probabilities, labels = predictions
    rows = np.repeat(np.arange(len(labels)), 6)
    expected, actual = score(*predictions), score(probabilities[rows], labels[rows], rows)
    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high), abs=1e-3)


def test_print_evaluation_many_classes_lists_few(capsys):
    probabilities, labels = sample_predictions(2_000, 200, 1.0)
    print_evaluation(score(probabilities, labels, classes=[f"c{index}" for index in range(200)]))
    assert len(capsys.readouterr().out.splitlines()) < 35
