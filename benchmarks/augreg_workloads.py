"""The workloads in augreg, through the code paths of its Trainer and Evaluator."""

import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
import tensorflow as tf

from augreg.models.datasets import ImageSet, TrainingData
from augreg.models.device import Device, get_training_device
from augreg.models.factory import compile_augmentation
from augreg.models.model_io import save_trained_model
from augreg.models.serving.export import export_saved_model
from augreg.models.serving.predictor import Predictor
from augreg.models.training.learner import Learner
from augreg.schemas.records.model_card import ModelCard
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.records.training_config import TrainingConfig
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid
from benchmarks.work import CLASS_COUNT, TTA_VIEW_COUNT, Workload, run_benchmarks


def create_training(workload: Workload) -> TrainingConfig:
    is_resnet = workload.network == "resnet50"
    study = {
        "name": "bench",
        "data": {"source": "cifar10"},
        "networks": {
            workload.network: {"freeze": "none"} if is_resnet else {"width": workload.width}
        },
        "grid": {"network": workload.network, "augmentation": workload.augmentation},
        "training": {"precision": workload.precision},
    }
    return expand_grid(Study.model_validate(study))[0].training


def create_learner(workload: Workload, device: Device) -> Learner:
    pixels, labels = workload.make_images(workload.batch * workload.steps)
    images = ImageSet(
        [(pixels, labels, np.arange(len(labels)))], (workload.image_size, workload.image_size, 3)
    )
    data = TrainingData(images, tuple(map(str, range(CLASS_COUNT))))
    return Learner(create_training(workload), data, device)


def create_card(learner: Learner) -> ModelCard:
    height, width, _ = learner.data.train.shape
    preprocessing = PreprocessingConfig(
        height=height, width=width, channels=3, fit="pad", value_range=(0, 1)
    )
    return ModelCard(
        classes=learner.data.classes, preparation=preprocessing, training=learner.training
    )


def build_augreg_step(workload: Workload) -> Callable[[], object]:
    if workload.task == "augment":
        augment = compile_augmentation(create_training(workload).augmentation, CLASS_COUNT)
        (pixels, labels), steps = workload.make_images(), count()
        batch = tf.constant(pixels), tf.constant(labels, tf.int32)
        return lambda: augment(*batch, tf.constant([0, next(steps)]))

    learner = create_learner(workload, get_training_device())
    images = learner.data.train
    if workload.task == "train":
        batches = np.split(np.arange(len(images)), workload.steps)
        return lambda: learner.run_train_steps(0, batches, [1e-3] * workload.steps)

    with tempfile.TemporaryDirectory() as directory:
        save_trained_model(Path(directory, "trained"), learner.network, create_card(learner))
        export_saved_model(Path(directory, "trained"), Path(directory))
        predictor = Predictor(Path(directory))
    return lambda: [
        (predictor.predict_plain(batch), predictor.predict_tta(batch, TTA_VIEW_COUNT))
        for batch in images.iter_batches(predictor.batch_size)
    ]


if __name__ == "__main__":
    run_benchmarks({"augreg": build_augreg_step})
