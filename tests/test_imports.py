"""Imports run one way and form no cycle. The rules are in pyproject.toml."""

import os
import subprocess
import sys
from pathlib import Path

from tests.helpers import ROOT


def test_import_linter_contracts_hold(tmp_path):
    package = tmp_path / "augreg"
    package.mkdir()
    (package / "__init__.py").touch()
    for name in ("schemas", "models", "components", "pipeline", "kubeflow"):
        (package / name).symlink_to(ROOT / name)
    linter = Path(sys.executable).with_name("lint-imports")
    command = [linter, "--no-cache", ROOT / "pyproject.toml"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "Analyzed 0 files" not in result.stdout
