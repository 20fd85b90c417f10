"""The workloads in stock Keras, written as an experienced user would."""

from collections.abc import Callable

import keras
import tensorflow as tf
from keras import layers

from augreg.models.device import set_matmul_precision
from benchmarks.work import CLASS_COUNT, TTA_VIEW_COUNT, Workload, run_benchmarks

StepFunction = Callable[[], object]


def build_network(workload: Workload) -> keras.Model:
    def apply_activation(x: keras.KerasTensor) -> keras.KerasTensor:
        return layers.ReLU()(layers.BatchNormalization()(x))

    def make_conv(filters: int, size: int, stride: int = 1) -> layers.Layer:
        return layers.Conv2D(filters, size, stride, "same", use_bias=workload.network != "wrn")

    keras.config.set_dtype_policy(workload.dtype_policy)
    set_matmul_precision(workload.precision)
    optimizer = keras.optimizers.SGD(0.01, 0.9)
    x = images = keras.Input((workload.image_size, workload.image_size, 3), name="images")
    if workload.network == "resnet50":
        backbone = keras.applications.ResNet50(include_top=False, weights=None, pooling="avg")
        x, optimizer = layers.Dense(CLASS_COUNT)(backbone(x)), keras.optimizers.Adam()
    elif workload.network == "wrn":
        x = make_conv(round(16 * workload.width), 3)(x)
        for filters, stride in workload.list_wrn_blocks():
            activated = apply_activation(x)
            branch = make_conv(filters, 3)(
                apply_activation(make_conv(filters, 3, stride)(activated))
            )
            x = branch + (x if x.shape[-1] == filters else make_conv(filters, 1, stride)(activated))
        x = layers.Dense(CLASS_COUNT)(layers.GlobalAveragePooling2D()(apply_activation(x)))
    else:
        for layer in workload.list_allcnn_layers():
            x = apply_activation(make_conv(*layer)(x))
        x = layers.GlobalAveragePooling2D()(x)
    model = keras.Model(images, layers.Softmax(dtype="float32")(x))
    keras.config.set_dtype_policy("float32")
    # Keras compiles the step with XLA on a GPU, by default.
    model.compile(optimizer, "sparse_categorical_crossentropy", steps_per_execution=workload.steps)
    return model


def build_augmentation(workload: Workload) -> Callable[[tf.Tensor], tf.Tensor]:
    fill_options = {"fill_mode": "nearest"}
    transforms = [
        layers.RandomFlip("horizontal"),
        layers.RandomTranslation(0.1, 0.1, **fill_options),
    ]
    if workload.task == "train" and workload.augmentation == "heavier":
        transforms += [
            layers.RandomZoom(0.15, 0.15, **fill_options),
            layers.RandomRotation(22.5 / 360, **fill_options),
            layers.RandomShear(0.15, **fill_options),
            layers.RandomContrast(0.5, value_range=(0, 1)),
            layers.RandomBrightness(0.25, value_range=(0, 1)),
        ]
    augment = keras.Sequential(transforms)
    return tf.function(lambda batch: augment(tf.cast(batch, tf.float32) / 255, training=True))


def build_keras_step(workload: Workload) -> StepFunction:
    """Return a step that augments on the device, and passes each batch to the model."""
    model, augment = build_network(workload), build_augmentation(workload)
    model.steps_per_execution = 1
    pixels, labels = map(tf.constant, workload.make_images())
    if workload.task == "train":
        return lambda: [
            model.train_on_batch(augment(pixels), labels) for _ in range(workload.steps)
        ]
    call_count = workload.steps * (1 + TTA_VIEW_COUNT)
    return lambda: [model.predict_on_batch(augment(pixels)) for _ in range(call_count)]


def build_keras_fit_step(workload: Workload) -> StepFunction:
    """Return a step that augments on the host in tf.data, concurrently with `fit`."""
    model, augment = build_network(workload), build_augmentation(workload)
    batches = tf.data.Dataset.from_tensors(workload.make_images()).repeat(workload.steps)
    batches = batches.map(lambda pixels, labels: (augment(pixels), labels), tf.data.AUTOTUNE)
    return lambda: model.fit(batches.prefetch(tf.data.AUTOTUNE), verbose=0)


if __name__ == "__main__":
    run_benchmarks({"Keras": build_keras_step, "Keras fit": build_keras_fit_step})
