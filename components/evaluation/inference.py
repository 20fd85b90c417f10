"""Predicts each test image once in each evaluation mode."""

import time
from pathlib import Path

import numpy as np

from augreg.models.datasets import ImageSet
from augreg.models.device import get_training_device
from augreg.models.model_io import WEIGHTS_FILE, Floats, read_arrays
from augreg.models.networks.head import predict_with_head
from augreg.models.progress import Progress
from augreg.models.serving.predictor import Predictor
from augreg.models.serving.robustness import PredictFunction, build_robustness_modes
from augreg.schemas import feature_keys
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.cell import EvaluationConfig


def predict_from_features(
    weights_directory: Path, features_by_mode: dict[str, Floats]
) -> dict[str, Floats]:
    """Return a frozen network's probabilities (N, classes), by evaluation mode.

    Args:
        weights_directory: The Trainer's output.
        features_by_mode: Arrays (N, augmented views, D). Probabilities are averaged over views.
    """
    head = read_model_card(weights_directory).training.head
    weights = read_arrays(weights_directory / WEIGHTS_FILE)
    return {
        name: predict_with_head(head, weights, features).mean(1)
        for name, features in features_by_mode.items()
    }


def predict_views(
    model_directory: Path, images: ImageSet, config: EvaluationConfig
) -> dict[str, Floats]:
    """Return the probabilities (N, classes) of a SavedModel for `images`, by evaluation mode."""
    device = get_training_device()
    predictor = Predictor(model_directory, shares_graph=True)
    eval_modes: dict[str, PredictFunction] = {
        feature_keys.PLAIN: lambda pixels, _: predictor.predict_plain(pixels),
        feature_keys.TTA: lambda pixels, _: predictor.predict_tta(pixels, config.tta_views),
        **build_robustness_modes(model_directory, config.extra_views),
    }
    predictions: dict[str, list[Floats]] = {name: [] for name in eval_modes}
    done_count, start_time = 0, time.monotonic()
    batch_size = predictor.batch_size
    if device.compile_step and "fgsm" in eval_modes:
        # FGSM's gradients need as much memory as a training step.
        batch_size = min(batch_size, predictor.card.training.recipe.batch_size)
    for pixels in images.iter_batches(batch_size):
        labels = images.labels[done_count : done_count + len(pixels)]
        for name, predict_batch in eval_modes.items():
            predictions[name].append(predict_batch(pixels, labels))
        done_count += len(pixels)
        remaining_seconds = (
            (time.monotonic() - start_time) * (len(images) - done_count) / done_count
        )
        state = f"test image {done_count:,}/{len(images):,}"
        Progress(done_count, len(images), state, remaining_seconds).report()
    return {name: np.concatenate(batches) for name, batches in predictions.items()}
