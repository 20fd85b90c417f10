"""Sharing traced graphs between cells changes no result."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from augreg.components.compat.keras import reset_layer_names
from augreg.models.factory import build_network
from augreg.models.serving.predictor import Predictor
from augreg.models.training.learner import Learner
from augreg.models.training.learner_cache import get_or_create_learner
from augreg.models.training.loop import train
from tests.models import model_fixtures

PIXELS = model_fixtures.make_image_set(12).take(np.arange(12))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "optimizer"), [("quick", "sgd"), ("allcnn-shallower", "adamw")]
)
def test_reused_learner_gives_exactly_the_weights_of_a_new_one(network, optimizer, tmp_path):
    def train_cell(create, seed, image_count):
        grid = {"network": network, "optimizer": optimizer, "seed": seed}
        grid |= {"augmentation": "heavier", "regularization": "decay+dropout"}
        settings = {"width": 0.1, "class_weights": True, "weight_averaging": 0.5}
        data = model_fixtures.make_training_data(
            train=model_fixtures.make_image_set(image_count, seed)
        )
        learner = create(
            model_fixtures.make_training_config(grid, training=settings), data, model_fixtures.CPU
        )
        train(learner, tmp_path / "unused.npz")
        return learner, model_fixtures.get_flat_weights(learner)

    first_learner, first_weights = train_cell(get_or_create_learner, 1, 19)
    reused_learner, reused_weights = train_cell(get_or_create_learner, 2, 20)
    assert reused_learner is first_learner
    assert not np.array_equal(first_weights, reused_weights)
    np.testing.assert_array_equal(reused_weights, train_cell(Learner, 2, 20)[1])


def test_reset_layer_names_rebuilt_network_has_the_same_variable_names():
    training = model_fixtures.make_training_config({"network": "quick"}, training={"width": 0.1})

    def build_variable_names():
        return {
            variable.value.name
            for variable in build_network(training, model_fixtures.SHAPE, 3).variables
        }

    reset_layer_names()
    first = build_variable_names()
    assert not build_variable_names() & first
    reset_layer_names()
    assert build_variable_names() == first


def build_network_with_random_constant(images, class_count, *, batch_norm, width):
    flat = keras.layers.Flatten()(images)
    return keras.layers.Dense(class_count)(flat * np.float32(np.random.rand(flat.shape[1])))


def test_get_or_create_learner_stateful_or_custom_graph_is_not_shared():
    for training in (
        model_fixtures.make_training_config(
            {"network": "quick", "regularization": "multitask"}, training={"width": 0.1}
        ),
        model_fixtures.make_training_config(),
    ):
        first, second = (
            get_or_create_learner(training, model_fixtures.make_training_data(), model_fixtures.CPU)
            for _ in range(2)
        )
        assert first is not second


@pytest.mark.slow
@pytest.mark.parametrize("name", ["allcnn-shallower", "custom"])
def test_export_shared_graph_has_its_own_weights_in_every_loader(name, tmp_path):
    networks = {"custom": {"kind": f"{__name__}:build_network_with_random_constant"}}
    for seed in (0, 1):
        grid, directory = {"network": name, "seed": seed}, tmp_path / str(seed)
        training = model_fixtures.make_training_config(
            grid, networks=networks, training={"width": 0.1}
        )
        network = build_network(training, model_fixtures.SHAPE, 3)
        network(PIXELS.numpy() / 255, training=True)  # sets the running statistics
        expected = tf.nn.softmax(network(PIXELS.numpy() / 255))
        model_fixtures.export_model(network, training, directory)
        for shares_graph in (False, True):
            actual = Predictor(directory, shares_graph=shares_graph).predict_plain(PIXELS)
            np.testing.assert_allclose(actual, expected, atol=1e-6)

    # TensorFlow Serving restores variables as a session does, by the names in the graph.
    pixels = PIXELS.numpy()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(directory))
        signature = loaded.signature_def["serving_default"]
        feed_dict = {signature.inputs["images"].name: pixels}
        actual = session.run(signature.outputs["probabilities"].name, feed_dict)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.slow
def test_tta_signature_accepts_views_with_a_batch_axis(tmp_path):
    learner = model_fixtures.make_learner()
    model = tf.saved_model.load(
        model_fixtures.export_model(learner.network, learner.training, tmp_path)
    )

    def predict_tta(views):
        return model.signatures["tta"](images=PIXELS, views=tf.constant(views))["probabilities"]

    np.testing.assert_array_equal(predict_tta([3] * 12), predict_tta(3))
    expected = np.concatenate([predict_tta(3)[:11], predict_tta(4)[11:]])
    np.testing.assert_allclose(predict_tta([3] * 11 + [4]), expected, atol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="at least 1"):
        predict_tta([3] * 11 + [0])
