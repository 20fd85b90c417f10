"""Which weights count as kernels."""

import keras
import numpy as np
import pytest

from augreg.models.factory import build_network
from augreg.models.model_io import read_exported_kernels
from augreg.models.networks.kernels import find_kernels
from augreg.models.serving import export
from tests.models import model_fixtures, tiny_backbones


class CustomLayer(keras.layers.Layer):
    """Holds one matrix, under the given attribute and variable name."""

    def __init__(self, attribute, variable_name=None):
        super().__init__()
        setattr(self, attribute, self.add_weight((4, 4), name=variable_name))

    def call(self, inputs):
        return inputs


def get_kernel_shapes(layer, input_shape=(4, 4), input_count=1):
    inputs = keras.Input(input_shape)
    return [
        tuple(kernel.shape)
        for kernel in find_kernels(keras.Model(inputs, layer(*[inputs] * input_count)))
    ]


@pytest.mark.parametrize(
    ("attribute", "variable_name", "expected"),
    [
        ("kernel", None, [(4, 4)]),
        ("w", None, [(4, 4)]),
        ("projection", None, [(4, 4)]),
        ("matrix", "token_mixing_kernel", [(4, 4)]),
        ("position_embedding", None, []),
        ("token", "cls_token", []),
    ],
)
def test_find_kernels_nested_custom_layer_counts_only_kernels(attribute, variable_name, expected):
    assert get_kernel_shapes(keras.Sequential([CustomLayer(attribute, variable_name)])) == expected


def test_find_kernels_embedding_is_empty():
    assert get_kernel_shapes(keras.layers.Embedding(5, 3)) == []


def test_find_kernels_layer_normalization_over_two_axes_is_empty():
    assert get_kernel_shapes(keras.layers.LayerNormalization(axis=(1, 2))) == []


def test_find_kernels_separable_convolution_has_both_kernels():
    shapes = get_kernel_shapes(keras.layers.SeparableConv2D(5, 3), (4, 4, 2))
    assert shapes == [(3, 3, 2, 1), (1, 1, 2, 5)]


def test_find_kernels_attention_has_four_projections():
    shapes = get_kernel_shapes(keras.layers.MultiHeadAttention(2, 3), input_count=2)
    assert shapes == [(4, 2, 3)] * 3 + [(2, 3, 4)]


def build_dinov2(directory, freeze):
    source = str(tiny_backbones.write_dinov2(directory))
    networks = {"tiny": {"kind": "pretrained", "source": source, "freeze": freeze}}
    return build_network(
        model_fixtures.make_training_config(networks=networks), model_fixtures.SHAPE, 3
    )


@pytest.mark.slow
def test_find_kernels_unfrozen_dinov2_excludes_positions_and_class_token(tmp_path):
    depth, patch = tiny_backbones.DEPTH, tiny_backbones.PATCH
    # The patch projection, six dense layers in each of two blocks, and the classification head.
    expected = [3 * patch**2 * depth, *[depth**2] * 12, 2 * depth * 3]
    assert [
        np.prod(kernel.shape) for kernel in find_kernels(build_dinov2(tmp_path, "none"))
    ] == expected


@pytest.mark.slow
def test_build_network_dinov2_with_early_freeze_trains_no_embedding(tmp_path):
    network = build_dinov2(tmp_path, "early")
    matrices = {weight.name for weight in network.trainable_weights if len(weight.shape) > 1}
    assert matrices <= {"kernel", "bias"}


@pytest.mark.slow
def test_read_exported_kernels_listed_embeddings_are_excluded(tmp_path, monkeypatch):
    def find_matrices(network):
        return [
            weight
            for weight in network.trainable_weights
            if len(weight.shape) > 1 and weight.name != "bias"
        ]

    source = str(tiny_backbones.write_dinov2(tmp_path / "weights"))
    training = model_fixtures.make_training_config(
        networks={"tiny": {"kind": "pretrained", "source": source, "freeze": "none"}}
    )
    network = build_network(training, model_fixtures.SHAPE, 3)
    monkeypatch.setattr(export, "find_kernels", find_matrices)
    kernels, _ = read_exported_kernels(
        model_fixtures.export_model(network, training, tmp_path / "model")
    )
    assert [kernel.shape for kernel in kernels] == [
        kernel.shape for kernel in find_kernels(network)
    ]
