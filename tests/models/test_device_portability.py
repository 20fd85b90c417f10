"""A model that was trained on one device loads in a process without that device."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from augreg.models.serving.predictor import Predictor
from augreg.models.training.loop import train
from tests.models import model_fixtures

# Logical devices can be created only before TensorFlow initializes, so this runs in a subprocess.
SECOND_DEVICE_SCRIPT = """
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

from augreg.models.training.loop import train
from tests.models import model_fixtures

directory = Path(sys.argv[1])
with tf.device("CPU:1"):
    grid = {"augmentation": "heavier"}
    learner = model_fixtures.make_learner(grid, device=model_fixtures.GPU_PATH)
    train(learner, directory / "state.npz")
    print({variable.value.device[-5:] for variable in learner.variables})
model_fixtures.export_model(learner.network, learner.training, directory / "model")
"""


@pytest.mark.slow
def test_predictor_model_from_a_missing_device_loads(tmp_path):
    command = [sys.executable, "-c", SECOND_DEVICE_SCRIPT, tmp_path]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert process.stdout.strip() == "{'CPU:1'}", process.stderr

    reference = model_fixtures.make_learner({"augmentation": "heavier"})
    train(reference, tmp_path / "reference.npz")
    pixels = reference.data.validation.take(np.arange(12))
    expected = tf.nn.softmax(reference.network(pixels.numpy() / 255))
    np.testing.assert_allclose(
        Predictor(tmp_path / "model").predict_plain(pixels), expected, atol=1e-4
    )
