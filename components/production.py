"""A `run_fn` for TFX's stock Trainer: trains a study's recipe on a user's own Examples.

The Examples hold an encoded image and a label. They are preprocessed by the same ops as in the
exported model, so there is no training-serving skew.
"""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tfx.components.trainer.fn_args_utils import FnArgs
from tfx.dsl.io import fileio

from augreg.components.datasets.hashing import compute_stable_hash
from augreg.components.datasets.sampling import sample_subset
from augreg.components.datasets.similarity.clustering import find_similarity_groups
from augreg.components.datasets.similarity.partition import join_groups
from augreg.components.head_trainer import train_head_on_features
from augreg.models.datasets import Dataset, FeatureSet, ImageSet, Integers, Pixels, TrainingData
from augreg.models.device import Device, get_training_device
from augreg.models.feature_extraction import extract_training_features
from augreg.models.model_io import save_trained_head, save_trained_model
from augreg.models.serving.export import export_saved_model
from augreg.models.serving.preprocessing import build_preprocessing_fn
from augreg.models.training.learner_cache import create_learner
from augreg.models.training.loop import train
from augreg.schemas import feature_keys
from augreg.schemas.errors import InputError, RunError
from augreg.schemas.parts.pretrained import get_embedding_size
from augreg.schemas.records.cell import SubsetConfig
from augreg.schemas.records.history import HISTORY_FILE, History
from augreg.schemas.records.model_card import ExampleFormat, ModelCard
from augreg.schemas.records.retraining_config import RetrainingConfig

_CHUNK_SIZE = 32
_UNLABELLED = -1

Label = str | int


def run_fn(arguments: FnArgs) -> None:
    """Train and export a model. Only the training splits are read, so the others can evaluate it.

    Args:
        arguments: From TFX's Trainer. Its `custom_config` is the output of `augreg recipe`.

    Raises:
        InputError: The Examples are malformed, or do not suit the recipe.
        RunError: The training diverged.
    """
    config = RetrainingConfig.model_validate(arguments.custom_config)
    files = sorted(file for pattern in arguments.train_files for file in fileio.glob(pattern))
    data, groups, has_integer_labels = _read_training_data(files, config)
    card = ModelCard(
        classes=data.classes,
        preparation=config.preparation,
        training=config.training,
        examples=ExampleFormat(image_key=config.image_key, has_integer_labels=has_integer_labels),
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        weights_directory = Path(temporary_directory, "trained")
        model_directory = Path(temporary_directory, "model")
        if config.training.head:
            history = _train_head(card, data, groups, weights_directory)
        else:
            history = _train_network(card, data, weights_directory)
        export_saved_model(weights_directory, model_directory)
        for file in (path for path in model_directory.rglob("*") if path.is_file()):
            _write_file(
                arguments.serving_model_dir, file.relative_to(model_directory), file.read_bytes()
            )
    _write_file(arguments.model_run_dir, Path(HISTORY_FILE), history.model_dump_json().encode())


def _train_head(
    card: ModelCard, data: TrainingData, groups: Integers, weights_directory: Path
) -> History:
    """Train a head, whose cross-validation also keeps the images of one object together."""
    assert isinstance(data.train, FeatureSet)
    embedding_size = get_embedding_size(card.training.network)
    embeddings = data.train.arrays[0][data.train.rows, 0, :embedding_size]
    class_sizes = np.bincount(data.train.labels).tolist()
    groups = join_groups(groups, find_similarity_groups(embeddings, class_sizes))
    result = train_head_on_features(card.training, data, groups, Device("CPU").thread_count)
    card = card.model_copy(update={"training": result.training})
    save_trained_head(weights_directory, result.weights, card)
    return result.history


def _train_network(card: ModelCard, data: TrainingData, weights_directory: Path) -> History:
    learner = create_learner(card.training, data, get_training_device())
    history = train(learner, weights_directory.with_name("checkpoint.npz"))
    if history.diverged:
        raise RunError("the training diverged. Lower the recipe's learning_rate.")
    save_trained_model(
        weights_directory,
        learner.network,
        card.model_copy(update={"training": learner.training}),
        learner.batch_norm_recalibrator.training_statistics,
    )
    return history


def _write_file(directory: str, name: Path, content: bytes) -> None:
    path = f"{directory}/{name.as_posix()}"
    fileio.makedirs(path.rpartition("/")[0])
    with fileio.open(path, "wb") as file:
        file.write(content)


def _read_training_data(
    files: Sequence[str], config: RetrainingConfig
) -> tuple[TrainingData, Integers, bool]:
    """Read the data, in an order independent of `files`.

    Returns:
        The data, the group of each training image, and whether the labels are integers.
    """
    labels_and_hashes = [
        (label, compute_stable_hash(image)) for _, image, label in _iter_examples(files, config)
    ]
    class_names = {label for label, _ in labels_and_hashes if label is not None}
    if len(class_names) < 2 or len(set(map(type, class_names))) > 1:
        raise InputError(
            f"'{config.label_key}' must hold two or more classes, all text or all integers. The "
            f"training split's {len(labels_and_hashes):,} Examples have: "
            f"{sorted(map(repr, class_names))[:5]}."
        )
    label_ids = {name: index for index, name in enumerate(sorted(class_names))}
    labels = np.array(
        [_UNLABELLED if label is None else label_ids[label] for label, _ in labels_and_hashes]
    )
    hashes = np.array([image_hash for _, image_hash in labels_and_hashes], np.int64)
    images: Dataset = ImageSet(
        _iter_chunks(files, config, labels, hashes), config.preparation.shape
    )
    if config.training.is_head_only:
        images = extract_training_features(images, config.training)
    labelled = np.flatnonzero(images.labels != _UNLABELLED)
    needs_validation = config.training.get_regularizers_requiring("validation")
    subset = SubsetConfig(
        percent=100,
        seed=config.training.seed,
        sampling="stratified",
        validation_share=config.validation_share if needs_validation else 0,
    )
    groups = np.sort(hashes)[labelled]
    counts_by_split = sample_subset(images.labels[labelled], groups, subset)
    is_training = counts_by_split[feature_keys.TRAIN] > 0
    unlabelled = images.select(np.flatnonzero(images.labels == _UNLABELLED), labelled=False)
    if config.training.get_regularizers_requiring("unlabelled") and not unlabelled:
        raise InputError(f"this recipe also needs Examples that have no '{config.label_key}'.")
    classes = tuple(map(str, label_ids))
    data = TrainingData(
        train=images.select(labelled[is_training]),
        classes=classes,
        superclass_of=_get_superclasses(classes, config),
        validation=images.select(labelled[counts_by_split[feature_keys.VALIDATION] > 0]) or None,
        unlabelled=unlabelled or None,
    )
    return data, groups[is_training], isinstance(next(iter(class_names)), int)


def _get_superclasses(classes: tuple[str, ...], config: RetrainingConfig) -> tuple[str, ...]:
    if not config.training.get_regularizers_requiring("superclasses"):
        return ()
    if missing := [name for name in classes if name not in config.superclass_of]:
        raise InputError(f"add class '{missing[0]}' to the recipe's superclass_of.")
    return tuple(config.superclass_of[name] for name in classes)


def _iter_examples(
    files: Sequence[str], config: RetrainingConfig
) -> Iterator[tuple[str, bytes, Label | None]]:
    """Yield each Example's location for error messages, its encoded image and its label."""
    for file in files:
        records = tf.data.TFRecordDataset(file, "GZIP" if file.endswith(".gz") else "")
        for record_number, record in enumerate(records.as_numpy_iterator(), start=1):
            location = f"Example {record_number} of {file}"
            features = tf.train.Example.FromString(record).features
            keys = sorted(features.feature)
            image, label = features.feature[config.image_key], features.feature[config.label_key]
            labels = [*map(bytes.decode, label.bytes_list.value), *label.int64_list.value]
            if len(image.bytes_list.value) != 1 or len(labels) > 1 or label.float_list.value:
                raise InputError(
                    f"{location} needs one encoded image as '{config.image_key}', and one text or "
                    f"integer as '{config.label_key}'. Its features are {', '.join(keys)}."
                )
            yield location, image.bytes_list.value[0], labels[0] if labels else None


def _iter_chunks(
    files: Sequence[str], config: RetrainingConfig, labels: Integers, hashes: Integers
) -> Iterator[tuple[Pixels, Integers, Integers]]:
    """Yield batches of preprocessed pixels, with their labels and their hashes as sort keys."""
    examples, preprocess = _iter_examples(files, config), build_preprocessing_fn(config.preparation)
    for start in range(0, len(labels), _CHUNK_SIZE):
        chunk = list(itertools.islice(examples, _CHUNK_SIZE))
        try:
            pixels = preprocess(tf.constant([image for _, image, _ in chunk])).numpy()
        except tf.errors.InvalidArgumentError:
            for location, image, _ in chunk:
                _check_decodable(location, image, config)
            raise
        yield pixels, labels[start : start + _CHUNK_SIZE], hashes[start : start + _CHUNK_SIZE]


def _check_decodable(location: str, image: bytes, config: RetrainingConfig) -> None:
    try:
        build_preprocessing_fn(config.preparation)(tf.constant([image]))
    except tf.errors.InvalidArgumentError as error:
        raise InputError(
            f"{location} is not a whole JPEG or PNG image with values in the study's range."
        ) from error
