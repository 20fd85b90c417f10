"""Writes pretrained model directories with small random weights."""

import json
from types import SimpleNamespace

import numpy as np
from safetensors.numpy import save_file

DEPTH, PATCH = 16, 4
MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]


def _write_model(directory, shapes, seed, **files):
    rng = np.random.default_rng(seed)

    def sample_weight(name, shape):
        if len(shape) > 1:
            return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        return rng.normal(0, 0.1, shape) + (not name.endswith(("bias", "mean")))

    directory.mkdir(parents=True, exist_ok=True)
    tensors = {
        name: sample_weight(name, shape).astype(np.float32) for name, shape in shapes.items()
    }
    save_file(tensors, directory / "model.safetensors")
    for name, content in files.items():
        (directory / f"{name}.json").write_text(json.dumps(content))
    return directory


def write_dinov2(directory, seed=0, block_count=2):
    """Write a DINOv2 whose configuration enables every kind of dropout."""
    layers = {"embeddings.patch_embeddings.projection": (DEPTH, 3, PATCH, PATCH)}
    layers["layernorm"] = (DEPTH,)
    shapes = {
        "embeddings.cls_token": (1, 1, DEPTH),
        "embeddings.mask_token": (1, DEPTH),
        "embeddings.position_embeddings": (1, 26, DEPTH),
    }
    for block in (f"encoder.layer.{index}" for index in range(block_count)):
        dense = ["attention.output.dense", "mlp.fc1", "mlp.fc2"]
        dense += [f"attention.attention.{name}" for name in ("query", "key", "value")]
        layers |= {f"{block}.{name}": (DEPTH, DEPTH) for name in dense}
        layers |= {f"{block}.norm{layer_number}": (DEPTH,) for layer_number in (1, 2)}
        shapes |= {
            f"{block}.layer_scale{layer_number}.lambda1": (DEPTH,) for layer_number in (1, 2)
        }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    config = {
        "model_type": "dinov2",
        "image_size": 5 * PATCH,
        "patch_size": PATCH,
        "hidden_size": DEPTH,
        "mlp_ratio": 1,
        "num_hidden_layers": block_count,
        "num_attention_heads": 2,
        "layerscale_value": 1.0,
        "use_swiglu_ffn": False,
        "hidden_dropout_prob": 0.5,
        "drop_path_rate": 0.5,
    }
    preprocessor = {"image_mean": MEAN, "image_std": STD, "size": {"shortest_edge": 12}}
    return _write_model(directory, shapes, seed, config=config, preprocessor_config=preprocessor)


def write_vit(directory, block_count=2):
    layers = {"embeddings.patch_embeddings.projection": (DEPTH, 3, PATCH, PATCH)}
    layers["layernorm"] = (DEPTH,)
    for block in (f"encoder.layer.{index}" for index in range(block_count)):
        dense = ["attention.output.dense", "intermediate.dense", "output.dense"]
        dense += [f"attention.attention.{name}" for name in ("query", "key", "value")]
        layers |= {f"{block}.{name}": (DEPTH, DEPTH) for name in dense}
        layers |= {f"{block}.layernorm_{position}": (DEPTH,) for position in ("before", "after")}
    shapes = {
        "vit.embeddings.cls_token": (1, 1, DEPTH),
        "vit.embeddings.position_embeddings": (1, 26, DEPTH),
    }
    for name, shape in layers.items():
        shapes |= {f"vit.{name}.weight": shape, f"vit.{name}.bias": shape[:1]}
    config = {
        "model_type": "vit",
        "architectures": ["ViTForImageClassification"],
        "image_size": 5 * PATCH,
        "patch_size": PATCH,
        "hidden_size": DEPTH,
        "intermediate_size": DEPTH,
        "num_hidden_layers": block_count,
        "num_attention_heads": 2,
        "hidden_dropout_prob": 0.5,
        "attention_probs_dropout_prob": 0.5,
        "qkv_bias": True,
    }
    preprocessor = {"image_mean": MEAN, "image_std": STD, "size": 5 * PATCH}
    return _write_model(directory, shapes, 0, config=config, preprocessor_config=preprocessor)


def write_timm_model(directory, architecture):
    """Write the tensors that keras-hub's converter reads for `architecture`. Needs TensorFlow."""
    from keras_hub.src.utils.timm.preset_loader import TimmPresetLoader

    pretrained_config = {"mean": MEAN, "std": STD, "input_size": [3, 32, 32]}
    config, shapes = {"architecture": architecture, "pretrained_cfg": pretrained_config}, {}

    def record_shape(variable, hf_weight_key, hook_fn=None):
        shape = tuple(variable.shape)
        if len(shape) == 4:
            height, width, inputs, outputs = shape
            is_depthwise = outputs == 1
            shape = (inputs, 1, height, width) if is_depthwise else (outputs, inputs, height, width)
        shapes[hf_weight_key] = shape

    loader = TimmPresetLoader(str(directory), config)
    backbone = loader.load_backbone(loader.check_backbone_class(), load_weights=False)
    loader.converter.convert_weights(backbone, SimpleNamespace(port_weight=record_shape), config)
    return _write_model(directory, shapes, 0, config=config)


def write_resnet18(directory):
    shapes = {}

    def add_convolution(name, normalization, *shape):
        shapes[f"{name}.weight"] = shape
        for weight_name in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{normalization}.{weight_name}"] = shape[:1]

    add_convolution("conv1", "bn1", 64, 3, 7, 7)
    channels = 64
    for stage, filters in enumerate((64, 128, 256, 512), start=1):
        if stage > 1:
            shortcut = f"layer{stage}.0.downsample"
            add_convolution(f"{shortcut}.0", f"{shortcut}.1", filters, channels, 1, 1)
        for block, layer_number in ((0, 1), (0, 2), (1, 1), (1, 2)):
            name = f"layer{stage}.{block}"
            add_convolution(
                f"{name}.conv{layer_number}", f"{name}.bn{layer_number}", filters, channels, 3, 3
            )
            channels = filters
    pretrained_config = {"mean": MEAN, "std": STD, "input_size": [3, 32, 32]}
    config = {"architecture": "resnet18", "pretrained_cfg": pretrained_config}
    return _write_model(directory, shapes, 0, config=config)
