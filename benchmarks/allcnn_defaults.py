"""Compares the two All-CNN constants that the paper leaves open: input dropout and the decay.

    python -m benchmarks.allcnn_defaults CIFAR10_BINARY_DIRECTORY CHECKPOINT_DIRECTORY

Each setting trains the paper's full recipe with heavier augmentation on 500 training images, and
is scored on 5,000 other training images. The test set is not read.
"""

import argparse
import itertools
from pathlib import Path

from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study_file import load_study
from benchmarks.held_out import load_held_out_data, train_and_score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checkpoints", type=Path)
    arguments = parser.parse_args()
    data = load_held_out_data(arguments.data)
    print("input dropout,decay,validation accuracy,weight norm")
    for input_ratio, decay in itertools.product((0.0, 0.4), (1e-3, 1e-5)):
        settings = [
            "grid={augmentation: heavier, regularization: decay+dropout}",
            "augmentations.heavier.interpolation=bilinear",
            f"regularizers.dropout.input_ratio={input_ratio}",
            f"regularizers.decay.strength={decay}",
        ]
        [cell] = expand_grid(load_study("paper-1pct", settings=settings))
        print(
            input_ratio / 2,
            decay,
            train_and_score(cell, data, arguments.checkpoints),
            sep=",",
            flush=True,
        )


if __name__ == "__main__":
    main()
