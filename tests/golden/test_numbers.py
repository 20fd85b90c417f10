"""Golden values, which show that an edit changed no number.

If a change alters them on purpose, raise the revision of the step or plugin, then store the new
values. The tests' names are the keys in values/numbers.json.
"""

import hashlib

import apache_beam as beam
import numpy as np
import pytest
import tensorflow as tf

from augreg.components.datasets import preprocessing
from augreg.components.datasets.folds import assign_splits
from augreg.components.evaluation import tfma_pipeline
from augreg.components.evaluation.inference import predict_views
from augreg.models.datasets import FeatureSet, TrainingData
from augreg.models.factory import compile_augmentation
from augreg.models.feature_extraction import Extractor
from augreg.models.training.learner_cache import create_learner
from augreg.models.training.loop import train
from augreg.schemas.parts.augmentations import AUGMENTATIONS
from augreg.schemas.records.cell import EvaluationConfig, Fold, SubsetConfig
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.records.training_config import ExtractionConfig
from tests.helpers import make_random_image, save_image
from tests.models import model_fixtures, tiny_backbones


def project_randomly(values):
    """Return four fixed random projections, which nearly any change of `values` alters."""
    flat = np.ravel(values)
    return np.random.default_rng(0).normal(size=(4, flat.size)) @ flat / np.sqrt(flat.size)


@pytest.fixture(scope="module")
def frozen_training(tmp_path_factory):
    source = str(tiny_backbones.write_dinov2(tmp_path_factory.mktemp("dinov2")))
    grid = {"network": "frozen", "augmentation": "crop", "regularization": "decay+dropout"}
    return model_fixtures.make_training_config(
        grid, networks={"frozen": {"kind": "pretrained", "source": source}}
    )


@pytest.mark.parametrize("fit", ["pad", "crop", "stretch"])
@pytest.mark.parametrize("shape", [(20, 30, 3), (31, 17, 4), (1100, 1300)], ids=str)
def test_ingestion(fit, shape, tmp_path, assert_golden):
    config = PreprocessingConfig(height=12, width=16, channels=3, fit=fit, value_range=(0, 255))
    pixels = preprocessing.load_image(
        save_image(make_random_image(0, shape), tmp_path / "image.png"), config
    )
    assert_golden(hashlib.sha256(pixels.tobytes()).hexdigest()[:16])


@pytest.mark.parametrize("sampling", ["stratified", "random", "bootstrap"])
def test_folds(sampling, assert_golden):
    indices, fold = np.arange(48), Fold(index=1, count=3, seed=2)
    subset = SubsetConfig(percent=60, seed=1, sampling=sampling, validation_share=0.2, fold=fold)
    assert_golden(assign_splits(indices // 2 % 3, indices // 2, indices >= 42, subset))


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmentation(name, assert_golden):
    augment = compile_augmentation(
        model_fixtures.make_training_config({"augmentation": name}).augmentation, 3
    )
    width = 8 if name == "rot90" else 10
    pixels, labels = make_random_image(0, (24, 8, width, 3)), np.arange(24, dtype=np.int32) % 3
    assert_golden(
        [project_randomly(tensor) for tensor in augment(pixels, labels, tf.constant([1, 2]))], 1e-3
    )


@pytest.mark.slow
def test_frozen_features(frozen_training, assert_golden):
    network, augmentation = frozen_training.network, frozen_training.augmentation
    extraction = ExtractionConfig(
        network=network, image_size=12, augmentation=augmentation, views=2
    )
    batches = Extractor(extraction, model_fixtures.SHAPE).extract_features(
        model_fixtures.make_image_set(10)
    )
    assert_golden(project_randomly(np.concatenate(list(batches))), 1e-4)


def test_head(frozen_training, tmp_path, assert_golden):
    labels = np.arange(30) % 3
    features = np.random.default_rng(0).normal(np.eye(3, 8)[labels, None], 1, (30, 3, 8))
    data = TrainingData(FeatureSet([features.astype(np.float32)], labels), ("a", "b", "c"))
    learner = create_learner(frozen_training, data, model_fixtures.CPU)
    train(learner, tmp_path / "state.npz")
    assert_golden(project_randomly(model_fixtures.get_flat_weights(learner)), 1e-4)


@pytest.mark.slow
def test_evaluation_modes(tmp_path, assert_golden):
    learner = model_fixtures.make_learner(
        {"regularization": "dropout"}, training={"refresh_batch_norm": False}
    )
    model_fixtures.export_model(learner.network, learner.training, tmp_path)
    settings = EvaluationConfig(
        tta_views=3, extra_views={"noise": 0.1, "fgsm": 0.01, "mc_dropout": 2}
    )
    predictions = predict_views(tmp_path, model_fixtures.make_image_set(12), settings)
    assert_golden({mode: project_randomly(values) for mode, values in predictions.items()}, 1e-5)


def test_metrics(tmp_path, assert_golden):
    rng = np.random.default_rng(0)
    arrays = {"labels": rng.integers(7, size=90), "plain": rng.dirichlet([1] * 7, 90)}
    np.savez(tmp_path / "predictions.npz", classes=[*"abcdefg"], brightness=[0] * 90, **arrays)
    config, pipeline = (
        tfma_pipeline.build_eval_config(superclasses=False, gate=None),
        beam.Pipeline("FnApiRunner"),
    )
    result = tfma_pipeline.run_analysis(
        pipeline, tmp_path, config, views=["plain"], superclass_of=()
    )
    [overall] = [
        entry for entry in tfma_pipeline.get_slice_metrics(result) if len(entry["slice"]) == 1
    ]
    assert_golden(overall["metrics"], 1e-6)
