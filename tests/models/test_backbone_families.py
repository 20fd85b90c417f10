"""The supported backbone families: their pooled features, and the check of their output."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from augreg.models.factory import build_backbone
from augreg.models.networks.pretrained import backbone as backbone_module
from augreg.models.networks.pretrained.depthwise import replace_grouped_convolutions
from augreg.models.networks.pretrained.pooling import pool_depths
from augreg.schemas.errors import InputError
from augreg.schemas.parts.backbone_families import TIMM_FAMILIES
from augreg.schemas.parts.pretrained import get_embedding_size
from tests.models import model_fixtures, tiny_backbones
from tests.models.test_pretrained import load_reference_backbone, normalize_images

# The channels of the last four stages, for the smallest architecture of each family.
STAGE_CHANNELS = {
    "resnet18": (64, 128, 256, 512),
    "resnetv2_50": (256, 512, 1024, 2048),
    "densenet121": (256, 512, 1024, 1024),
    "efficientnet_b0": (24, 40, 112, 1280),
    "mobilenetv3_small_050": (8, 16, 24, 288),
    "vgg11": (256, 512, 512, 512),
}


def resolve_network(directory, **options):
    networks = {"custom": {"kind": "pretrained", "source": str(directory)} | options}
    return model_fixtures.make_training_config({"network": "custom"}, networks=networks).network


def make_gray_images(size):
    return np.random.default_rng(0).random((2, size, size, 1), np.float32)


def pool_tokens(tokens):
    return np.hstack([tokens[:, 0], tokens[:, 1:].mean(1), tokens[:, 1:].std(1)])


def pool_feature_map(feature_map):
    return np.hstack([np.mean(feature_map, (1, 2)), np.std(feature_map, (1, 2))])


def list_xla_functions(model):
    function = tf.function(model, autograph=False)
    graph = function.get_concrete_function(tf.TensorSpec(model.input.shape)).graph.as_graph_def()
    return [
        function.signature.name
        for function in graph.library.function
        if function.attr["_XlaMustCompile"].b
    ]


@pytest.mark.slow
@pytest.mark.parametrize("family", TIMM_FAMILIES)
def test_timm_family_builds_with_its_declared_sizes_and_without_xla(family, tmp_path):
    architecture = next(iter(TIMM_FAMILIES[family]))
    directory = tiny_backbones.write_timm_model(tmp_path, architecture)
    network = resolve_network(directory, pooling="multi_depth")
    model = build_backbone(network, None, (64, 64, 1))
    assert get_embedding_size(network) == STAGE_CHANNELS[architecture][-1]
    assert model.output.shape == (None, 2 * sum(STAGE_CHANNELS[architecture]))
    assert not list_xla_functions(model)


@pytest.mark.slow
def test_resnet_multi_depth_pools_each_stage_deepest_first(tmp_path):
    directory, images = tiny_backbones.write_resnet18(tmp_path), make_gray_images(64)
    model = build_backbone(resolve_network(directory, pooling="multi_depth"), None, (64, 64, 1))
    reference = load_reference_backbone(directory)
    stages = keras.Model(reference.input, reference.pyramid_outputs)(normalize_images(images))
    expected = np.hstack([pool_feature_map(stages[name]) for name in ("P5", "P4", "P3", "P2")])
    np.testing.assert_allclose(model(images), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_dinov2_multi_depth_pools_each_quarter_deepest_first(tmp_path):
    directory, images = tiny_backbones.write_dinov2(tmp_path, block_count=8), make_gray_images(20)
    network = resolve_network(directory, pooling="multi_depth")
    reference = load_reference_backbone(directory)
    stages = keras.Model(reference.inputs[0], reference.pyramid_outputs)(normalize_images(images))
    expected = np.hstack(
        [pool_tokens(reference.layernorm(stages[f"stage{n}"]).numpy()) for n in (8, 6, 4, 2)]
    )
    actual = build_backbone(network, None, (20, 20, 1))(images)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("write_model", [tiny_backbones.write_dinov2, tiny_backbones.write_vit])
def test_transformer_multi_depth_starts_with_the_default_features(write_model, tmp_path):
    directory, images = write_model(tmp_path), make_gray_images(20)
    network = resolve_network(directory, pooling="multi_depth")
    actual = build_backbone(network, None, (20, 20, 1))(images)
    expected = build_backbone(resolve_network(directory), None, (20, 20, 1))(images)
    assert actual.shape == (2, 2 * 3 * tiny_backbones.DEPTH)
    np.testing.assert_array_equal(actual[:, : get_embedding_size(network)], expected)


@pytest.mark.slow
def test_vit_weights_keep_the_order_of_stored_models(tmp_path):
    directory = tiny_backbones.write_vit(tmp_path)
    model = build_backbone(resolve_network(directory), None, (20, 20, 1))
    np.testing.assert_equal(model.get_weights(), load_reference_backbone(directory).get_weights())


def test_pool_depths_constant_channel_has_a_finite_gradient():
    feature_map = tf.zeros((1, 2, 2, 3))
    with tf.GradientTape() as tape:
        tape.watch(feature_map)
        features = pool_depths([feature_map])
    assert np.isfinite(tape.gradient(features, feature_map)).all()


class ScaleByKeyword(keras.Layer):
    def call(self, inputs, factor=1.0):
        return inputs * factor


@pytest.mark.parametrize("factor", [1.1, float("nan")])
def test_build_backbone_features_output_mismatch_is_refused(factor, tmp_path, monkeypatch):
    """The adapter drops keyword arguments, such as the rotary position embeddings of DINOv3."""
    inputs = keras.Input((None, None, 3))
    backbone = keras.Model(
        inputs, ScaleByKeyword()(keras.layers.Conv2D(2, 1)(inputs), factor=factor)
    )
    monkeypatch.setattr(backbone_module, "_load_backbone", lambda _: backbone)
    directory = tiny_backbones.write_dinov2(tmp_path)
    config_file = directory / "config.json"
    config_file.write_text('{"model_type": "other"}')
    with pytest.raises(InputError, match="relative error"):
        backbone_module.build_backbone_features(keras.Input((4, 4, 3)), directory, "all")


@pytest.mark.parametrize(("strides", "padding"), [(1, "same"), (2, "valid")])
def test_replace_grouped_convolutions_keeps_the_output_without_xla(strides, padding):
    images = np.random.default_rng(0).random((2, 7, 9, 4), np.float32)
    inputs = keras.Input(images.shape[1:])
    model = keras.Model(inputs, keras.layers.Conv2D(4, 3, strides, padding, groups=4)(inputs))
    expected = model(images)
    assert list_xla_functions(model)
    replace_grouped_convolutions(model.layers)
    np.testing.assert_allclose(model(images), expected, atol=1e-6)
    assert not list_xla_functions(model)
