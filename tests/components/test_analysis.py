"""The TFMA pipeline that computes metrics from stored predictions."""

import tempfile

import apache_beam as beam
import numpy as np
import pytest
from sklearn.metrics import f1_score

from augreg.components.evaluation import tfma_pipeline


def test_run_analysis_superclass_slice_counts_each_image_once_per_mode(tmp_path):
    rng, image_count = np.random.default_rng(0), 20_011  # several extracts per class and bucket
    labels = rng.integers(3, size=image_count)
    predictions = {eval_mode: rng.dirichlet([1] * 3, image_count) for eval_mode in ("plain", "tta")}
    arrays = {"classes": ("ant", "cat", "dog"), "brightness": rng.integers(2, size=image_count)}
    np.savez(tmp_path / "predictions.npz", labels=labels, **arrays, **predictions)
    result = tfma_pipeline.run_analysis(
        beam.Pipeline("FnApiRunner"),
        tmp_path,
        tfma_pipeline.build_eval_config(superclasses=True, gate=None),
        views=list(predictions),
        superclass_of=("insect", "pet", "pet"),
    )

    slices = tfma_pipeline.get_slice_metrics(result)
    assert len(slices) == 2 * (1 + 3 + 2 + 2)
    for eval_mode, probabilities in predictions.items():
        [pet_metrics] = [
            entry["metrics"]
            for entry in slices
            if entry["slice"] == {"view": eval_mode, "superclass": "pet"}
        ]
        is_correct = (probabilities.argmax(1) == labels)[labels > 0]
        assert (pet_metrics["example_count"], pet_metrics["accuracy"]) == (
            len(is_correct),
            is_correct.mean(),
        )


def test_run_analysis_reused_beam_graph_scores_current_predictions(tmp_path):
    config = tfma_pipeline.build_eval_config(superclasses=False, gate=None)
    labels = np.arange(10) % 2
    for eval_mode, error_count in (("plain", 2), ("tta", 7)):
        (directory := tmp_path / eval_mode).mkdir()
        predicted = np.eye(2)[np.where(np.arange(10) < error_count, 1 - labels, labels)]
        arrays = {"classes": ("ant", "cat"), "brightness": labels, eval_mode: predicted}
        np.savez(directory / "predictions.npz", labels=labels, **arrays)
        pipeline = beam.Pipeline("FnApiRunner")
        result = tfma_pipeline.run_analysis(
            pipeline, directory, config, views=[eval_mode], superclass_of=()
        )
        [overall] = [
            entry for entry in tfma_pipeline.get_slice_metrics(result) if len(entry["slice"]) == 1
        ]
        assert overall["slice"] == {"view": eval_mode}
        assert overall["metrics"]["example_count"] == 10
        assert overall["metrics"]["accuracy"] == pytest.approx(1 - error_count / 10)


@pytest.mark.slow
def test_run_analysis_custom_writer_matches_tfma_writers_without_class_f1(tmp_path):
    rng, results = np.random.default_rng(1), []
    labels, plain = rng.integers(3, size=90), rng.dirichlet([1] * 3, 90)
    arrays = {"classes": ("ant", "cat", "dog"), "brightness": rng.integers(2, size=90)}
    # With a threshold, TFMA's own writers run.
    for name, gate in (("custom", None), ("stock", ("accuracy", "plain", 0.0))):
        (directory := tmp_path / name).mkdir()
        np.savez(directory / "predictions.npz", labels=labels, plain=plain, **arrays)
        config = tfma_pipeline.build_eval_config(superclasses=False, gate=gate)
        pipeline = beam.Pipeline("FnApiRunner")
        results.append(
            tfma_pipeline.run_analysis(
                pipeline, directory, config, views=["plain"], superclass_of=()
            )
        )
        assert results[-1].config == config

    assert sorted(results[0].plots) == sorted(results[1].plots)
    for actual, reference in zip(*map(tfma_pipeline.get_slice_metrics, results), strict=True):
        if "class" in reference["slice"]:
            del reference["metrics"]["macro_f1"]
        assert actual["slice"] == reference["slice"]
        assert actual["metrics"] == pytest.approx(reference["metrics"])
        if len(actual["slice"]) == 1:
            expected = f1_score(labels, plain.argmax(1), average="macro")
            assert actual["metrics"]["macro_f1"] == pytest.approx(expected)


def test_run_analysis_leaves_no_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    arrays = {"classes": ("ant", "cat"), "labels": [0, 1], "brightness": [0, 0], "plain": np.eye(2)}
    np.savez(tmp_path / "predictions.npz", **arrays)
    config = tfma_pipeline.build_eval_config(superclasses=False, gate=None)
    pipeline = beam.Pipeline("FnApiRunner")
    assert list(tmp_path.glob("beam-*"))
    tfma_pipeline.run_analysis(pipeline, tmp_path, config, views=["plain"], superclass_of=())
    assert not list(tmp_path.glob("beam-*"))
