"""The script that a user would write: DINOv2-small's features and a logistic regression.

It reads a JSON list of splits from standard input, each with the image paths `train` and `test`,
and prints the predicted class of each test image by path. An image's class is its directory's name.
A split without training images only computes the features. The optional arguments are the input's
height and width.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel

HEIGHT, WIDTH = map(int, sys.argv[1:] or (224, 224))
BATCH_SIZE = 8
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_image(path: str) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    pixels = np.asarray(image.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)) / 255
    return ((pixels - IMAGENET_MEAN) / IMAGENET_STD).astype(np.float32).transpose(2, 0, 1)


@torch.inference_mode()
def extract_features(paths: list[str]) -> dict[str, np.ndarray]:
    """Return the class token and the mean patch token of each image, by path."""
    model, batches = AutoModel.from_pretrained("facebook/dinov2-small"), []
    for start in range(0, len(paths), BATCH_SIZE):
        images = np.stack([load_image(path) for path in paths[start : start + BATCH_SIZE]])
        tokens = model(torch.from_numpy(images)).last_hidden_state
        batches.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy())
    return dict(zip(paths, np.concatenate(batches), strict=True))


def fit_and_predict(
    features: dict[str, np.ndarray], train: list[str], test: list[str]
) -> dict[str, str]:
    """Fit on the images `train`, and return the predicted class of each image of `test`."""
    regression = LogisticRegressionCV(
        Cs=np.logspace(-3, 1, 5), class_weight="balanced", scoring="balanced_accuracy", max_iter=500
    )
    model = make_pipeline(StandardScaler(), regression)
    model.fit([features[path] for path in train], [Path(path).parent.name for path in train])
    return dict(zip(test, model.predict([features[path] for path in test]).tolist(), strict=True))


def main() -> None:
    splits = json.load(sys.stdin)
    paths = {path for split in splits for path in split["train"] + split["test"]}
    features, predictions = extract_features(sorted(paths)), {}
    for split in (split for split in splits if split["train"]):
        predictions |= fit_and_predict(features, **split)
    print(json.dumps(predictions))


if __name__ == "__main__":
    main()
