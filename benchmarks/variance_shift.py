"""Scores the trained cells of `paper-1pct` before and after batch norm recalibration.

    python -m benchmarks.variance_shift CIFAR10_BINARY_DIRECTORY WORKSPACE

The scores are on training images outside the cell's subset. The test set is not read.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

from augreg.components import example_reader
from augreg.models.datasets import ImageSet
from augreg.models.device import get_training_device
from augreg.models.model_io import read_exported_weights
from augreg.models.networks.layers import winograd_inference_scope
from augreg.models.training.batching import make_epoch_batches
from augreg.models.training.learner import Learner
from augreg.pipeline.storage.results import read_results
from augreg.schemas.records.split_indices import SplitIndices
from benchmarks.held_out import load_held_out_data

MAX_IMAGE_COUNT = 2000


def exclude_images(images: ImageSet, others: ImageSet) -> ImageSet:
    """Return at most `MAX_IMAGE_COUNT` of `images` whose pixels are not in `others`."""
    pixels, excluded = (
        image_set.take(np.arange(len(image_set))).numpy() for image_set in (images, others)
    )
    excluded_bytes = {image.tobytes() for image in excluded}
    is_kept = [image.tobytes() not in excluded_bytes for image in pixels]
    kept_indices = np.flatnonzero(is_kept)[:MAX_IMAGE_COUNT]
    return ImageSet(
        [(pixels[kept_indices], images.labels[kept_indices], kept_indices)], images.shape
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("workspace", type=Path)
    arguments = parser.parse_args()
    results = read_results("paper-1pct", arguments.workspace)
    held_out = load_held_out_data(arguments.data)
    print("cell,images,running statistics,refreshed")
    for node_ids, row in zip(results.record.cells, results.rows, strict=True):
        if not row.model_path:
            continue
        examples = results.finished[results.record.nodes.transform]["transformed_examples"].path
        split_indices = SplitIndices.read(results.finished[node_ids.subset]["subset"].path)
        subset = example_reader.read_images(examples, held_out.train.shape).select(
            np.array(split_indices.train)
        )
        validation = exclude_images(held_out.validation, subset)
        data = dataclasses.replace(held_out, train=subset, validation=validation)
        training = node_ids.cell.training.model_copy(update={"validation_metric": "accuracy"})
        learner = Learner(training, data, get_training_device())
        learner.network.set_weights(read_exported_weights(Path(row.model_path)))
        with winograd_inference_scope():
            score_before = learner.compute_validation_score()
        learner.recalibrate_batch_norm(
            0, make_epoch_batches(len(subset), training.recipe.batch_size, 0, 0)
        )
        score_after = learner.compute_validation_score()
        print(f"{row.cell},{len(validation)},{score_before:.4f},{score_after:.4f}", flush=True)


if __name__ == "__main__":
    main()
