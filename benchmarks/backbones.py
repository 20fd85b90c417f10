"""Checks that each built-in backbone's features equal those of the library that published it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from augreg.models.networks.pretrained.backbone import build_backbone_features
from augreg.schemas.parts.pretrained import PUBLISHED_WEIGHTS
from augreg.schemas.parts.weights import fetch_weights
from augreg.schemas.records.training_config import Weights

TOLERANCE = 1e-3
IMAGE_SIZES = [(224, 224), (112, 154)]  # the pretraining size, and one that `init` proposes


def compute_max_difference(weights: Weights, size: tuple[int, int], peer_python: str) -> float:
    """Return the maximum absolute difference between augreg's features and the peer's."""
    photos = [Image.fromarray(photo).resize(size[::-1]) for photo in load_sample_images().images]
    images = np.stack(photos).astype(np.float32) / 255
    inputs = keras.Input(images.shape[1:])
    model = keras.Model(inputs, build_backbone_features(inputs, fetch_weights(weights), "all"))
    features = model(images)
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "arrays.npy")
        np.save(file, images)
        command = [
            peer_python,
            "-m",
            "benchmarks.timm_peers",
            "features",
            fetch_weights(weights),
            file,
        ]
        subprocess.run(command, check=True, capture_output=True)
        return float(np.abs(features - np.load(file)).max())


def check_backbones(peer_python: str) -> None:
    for name, weights in PUBLISHED_WEIGHTS.items():
        difference = max(compute_max_difference(weights, size, peer_python) for size in IMAGE_SIZES)
        print(f"{name}: features differ by at most {difference:.1e}", flush=True)
        if difference > TOLERANCE:
            raise SystemExit(f"{name}: the difference exceeds the tolerance of {TOLERANCE:g}")


if __name__ == "__main__":
    check_backbones(sys.argv[1])
