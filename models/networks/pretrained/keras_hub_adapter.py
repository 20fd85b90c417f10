"""Applies the layers of any keras-hub backbone to a new input, with taps between them."""

from typing import Any

import keras
from keras import KerasTensor, layers

from augreg.models.networks.layers import BatchNorm, Conv, Tap
from augreg.models.networks.pretrained.layers import InferenceModeWrapper
from augreg.models.networks.pretrained.pooling import POOLED_DEPTH_COUNT


def apply_backbone(backbone: keras.Model, images: KerasTensor) -> list[KerasTensor]:
    """Return the outputs of the backbone's last stages for `images`. The last is its output.

    Its 3x3 convolutions and trainable batch normalizations are replaced with `Conv` and
    `BatchNorm`, which are faster.
    """
    residual_additions = [layer for layer in backbone.layers if _is_residual_addition(layer)]
    outputs: dict[int, KerasTensor] = {}  # by the id of the tensor in `backbone`

    def call_layer(layer: Any, *inputs: Any, **options: Any) -> Any:
        if layer in residual_additions:
            shortcut, branch = inputs[0]
            inputs = (
                [
                    shortcut,
                    Tap(
                        "branch",
                        depth=(residual_additions.index(layer) + 1) / len(residual_additions),
                    )(branch),
                ],
            )
        output = _apply_layer(layer, *inputs, **options)
        is_activation = isinstance(layer, layers.Activation | layers.ReLU)
        outputs[id(layer.output)] = Tap("hidden")(output) if is_activation else output
        return outputs[id(layer.output)]

    # `clone_model` serves only to traverse the graph, so the layers join the caller's model.
    input_tensors = keras.tree.map_structure(lambda _: images, backbone.input)
    keras.models.clone_model(
        backbone,
        input_tensors=input_tensors,
        clone_function=lambda layer: layer,
        call_function=call_layer,
    )
    stage_outputs = _find_stage_outputs(backbone, outputs)
    return [*stage_outputs[-POOLED_DEPTH_COUNT:-1], outputs[id(backbone.output)]]


def _find_stage_outputs(
    backbone: keras.Model, outputs: dict[int, KerasTensor]
) -> list[KerasTensor]:
    """Return the members of `outputs` that are in the feature pyramid, in the order of depth.

    For a backbone that declares no pyramid, they are the last output at each resolution.
    """
    if pyramid := getattr(backbone, "pyramid_outputs", None):
        return [outputs[id(tensor)] for tensor in pyramid.values() if id(tensor) in outputs]
    return list({output.shape[1:-1]: output for output in outputs.values()}.values())


def _is_residual_addition(layer: layers.Layer) -> bool:
    # keras-hub's ResNets pass the shortcut first. Other backbones guarantee no order.
    return isinstance(layer, layers.Add) and layer.name.startswith("stack")


def _apply_layer(layer: Any, *inputs: Any, **options: Any) -> Any:
    if not isinstance(layer, layers.Layer):
        return layer(*inputs, **options)
    replacement, weights = InferenceModeWrapper(layer), None
    if _is_plain_convolution(layer):
        replacement = Conv(layer.filters, layer.kernel_size[0], use_bias=layer.use_bias)
        replacement.kernel_initializer, weights = keras.initializers.Zeros(), layer.get_weights()
    elif _is_trainable_batch_norm(layer):
        # A nonzero update count keeps the first batch from overwriting the pretrained statistics.
        replacement, weights = BatchNorm(), [*layer.get_weights(), 100.0]
        replacement.EPSILON = max(layer.epsilon, BatchNorm.EPSILON)
    output = replacement(*inputs)
    for weight, pretrained_weight, values in zip(
        replacement.weights, layer.weights, weights or (), strict=False
    ):
        weight.assign(values)
        weight.trainable = pretrained_weight.trainable
    return output


def _is_plain_convolution(layer: layers.Layer) -> bool:
    return (
        type(layer) is layers.Conv2D
        and (layer.kernel_size, layer.strides, layer.dilation_rate) == ((3, 3), (1, 1), (1, 1))
        and (layer.padding, layer.groups) == ("same", 1)
        and layer.activation is keras.activations.linear
    )


def _is_trainable_batch_norm(layer: layers.Layer) -> bool:
    return isinstance(layer, layers.BatchNormalization) and len(layer.trainable_weights) == 2
