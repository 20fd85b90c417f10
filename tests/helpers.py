"""Small synthetic datasets, and `Project`, which runs the `augreg` command in a directory."""

import contextlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
from ml_metadata.proto import metadata_store_pb2
from PIL import Image

from augreg.pipeline import cli
from augreg.pipeline.execution.executor import is_in_process_scope_active
from augreg.pipeline.execution.in_process import plugin_import_scope
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.workspace import Workspace

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).parent / "augreg")
# A command prefix. Root bypasses file permissions unless it drops this capability.
DROP_PRIVILEGES_PREFIX = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
PASSWORD = "pass'word 5e1f"
# In sorted order. "Zebra" has no test image.
CLASSES = ["1", "10", "2", "<img src=x onerror=alert(1)>", "=apple", "Zebra", "café"]
TEST_IMAGE_COUNT = 6 * 71  # more than one prediction batch, and not a multiple of the batch size
STUDY = """\
name: photos & <co>
data: {source: photos}
grid:
  network: allcnn-shallower
  augmentation: [none, heavier]
  regularization: [none, decay+dropout]
  train_percent: 50
  seed: [0, 1]
training: {epochs: 6, width: 0.1, batch_size: 16, learning_rate: 0.05}
evaluation: {tta_views: 3}
"""
ONE_CELL = ("--set", "grid={network: allcnn-shallower, train_percent: 50}")
FOLDS_STUDY = """\
data: {source: photos, folds: 2}
grid: {network: allcnn-shallower, regularization: [none, dropout], seed: [0, 1]}
training: {epochs: 8, width: 0.1, batch_size: 16, learning_rate: 0.05}
evaluation: {tta_views: 1}
"""


def write_photos(directory):
    """Write train and test splits of noisy 12x16 images, whose color mostly predicts the class."""
    rng = np.random.default_rng(0)
    for class_bits, class_name in enumerate(CLASSES, start=1):
        color = 70 + 110 * np.array([class_bits & 1, class_bits >> 1 & 1, class_bits >> 2])
        for split, image_count in (("train", 40), ("test", 0 if class_name == "Zebra" else 71)):
            for index in range(image_count):
                pixels = color + rng.normal(0, 35, 3) + rng.normal(0, 25, (12, 16, 3))
                path = directory / split / class_name / f"{index}.png"
                save_image(pixels.clip(0, 255).astype(np.uint8), path)


def write_brightness_classes(directory, class_counts, seed=0):
    """Write noisy 8x8 images for each class in `class_counts`. Later classes are brighter."""
    rng = np.random.default_rng(seed)
    for label, (class_name, image_count) in enumerate(class_counts.items()):
        for index in range(image_count):
            pixels = 100 + 50 * label + rng.normal(0, 15) + rng.normal(0, 30, (8, 8, 3))
            path = directory / class_name / f"{index}.png"
            save_image(pixels.clip(0, 255).astype(np.uint8), path)


def write_rgb_classes(directory, image_count):
    """Write noisy 12x16 images of the classes r, g and b, each with that channel brightest."""
    rng = np.random.default_rng(0)
    for index in range(image_count):
        pixels = rng.normal(90 + 70 * np.eye(3)[index % 3], 40, (12, 16, 3))
        path = directory / "rgb"[index % 3] / f"{index}.png"
        save_image(pixels.clip(0, 255).astype(np.uint8), path)


def save_image(pixels, path, **options):
    """Save an array or a Pillow image to `path`, creating its directory, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def make_random_image(seed, shape=(6, 6, 3)):
    """Return a uint8 array of uniform noise."""
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def find_code_block(page, containing):
    """Return the only fenced code block of the Markdown file `page` that contains the text."""
    blocks = re.findall(r"```\w*\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    [block] = [block for block in blocks if containing in block]
    return block


def wait_until(condition, timeout_seconds=180):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.05)
    return value


def _run_in_process(arguments, working_directory):
    """Call the command's entry point, and restore the process-wide state that it changes."""
    # Libraries keep the stream that they see on import, so these are never closed.
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    stderr = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", errors="backslashreplace")
    argv = [COMMAND, *map(str, arguments)]
    with (
        contextlib.chdir(working_directory),
        mock.patch.dict(os.environ),
        mock.patch.multiple(sys, argv=argv, stdin=io.StringIO(), stdout=stdout, stderr=stderr),
        plugin_import_scope(),
        contextlib.ExitStack() as cleanup,
    ):
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            cleanup.callback(signal.signal, signal_number, signal.getsignal(signal_number))
        try:
            cli.main()
            status = 0
        except SystemExit as system_exit:
            status = system_exit.code or 0
    stdout.seek(0)
    stderr.seek(0)
    return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


class Project:
    """A working directory in which a user runs augreg."""

    def __init__(self, directory):
        self.directory = directory
        self.workspace = directory / "augreg-workspace"

    def copy_to(self, directory):
        """Copy the project's files to `directory`, and return the new project."""
        return Project(shutil.copytree(self.directory, directory))

    def start_command(self, *arguments, **options):
        """Start the command in a subprocess, and return its `Popen`, which takes `options`."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [COMMAND, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.directory, text=True, **pipes | options)

    def run_command(self, *arguments, status=0, **options):
        """Run the command, assert its exit `status`, and return a `CompletedProcess`.

        The command runs in a subprocess if the test is marked `e2e` or passes `options` for
        `Popen`. Otherwise it runs in this process, where native code's output is not captured.
        """
        if options or not is_in_process_scope_active():
            process = self.start_command(*arguments, **options)
            stdout, stderr = process.communicate()
            result = subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
        else:
            result = _run_in_process(arguments, self.directory)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    def read_results(self, *arguments):
        """Return the rows that `augreg results` prints as JSON."""
        return json.loads(self.run_command("results", "--format", "json", *arguments).stdout)

    def plan_cells(self, *arguments, **options):
        """Return the cells that `augreg plan study.yaml` prints as JSON."""
        stdout = self.run_command("plan", "study.yaml", "--json", *arguments, **options).stdout
        return json.loads(stdout)["cells"]

    def count_completed_executions(self, component):
        """Count the complete executions in ML Metadata whose node id starts with `component`."""
        return sum(
            execution.custom_properties["node"].string_value.startswith(component)
            and execution.last_known_state == metadata_store_pb2.Execution.COMPLETE
            for execution in Store(Workspace(self.workspace)).mlmd.get_executions()
        )


def run_study(directory):
    """Run `STUDY` in `directory` with two worker processes, and return the project.

    The project's `first_run` is the `CompletedProcess` of that command.
    """
    project = Project(directory)
    write_photos(directory / "photos")
    (directory / "study.yaml").write_text(STUDY)
    project.first_run = project.run_command("run", "study.yaml", "--jobs", "2", env=os.environ)
    return project
