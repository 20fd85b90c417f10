"""An editable copy of augreg's source, for subprocesses."""

import os
import shutil
import subprocess
import sys

from augreg.pipeline.fingerprint import source_manifest
from tests.helpers import ROOT


class SourceCopy:
    """A copy of the source. In `environment`, it takes precedence over the installed package."""

    def __init__(self, root):
        self.directory = root / "augreg"
        self.environment = os.environ | {"PYTHONPATH": str(root)}
        for name in ("schemas", "models", "components", "pipeline"):
            shutil.copytree(ROOT / name, self.directory / name)

    def replace(self, file, old, new):
        text = (self.directory / file).read_text()
        assert old in text
        (self.directory / file).write_text(text.replace(old, new, 1))

    def run_python(self, *arguments, **options):
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, **options
        )

    def update_manifest(self, *options):
        return self.run_python("-m", source_manifest.__name__, *options)
