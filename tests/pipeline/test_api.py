"""The lazy public namespace, and what starting the command line imports."""

import ast
import inspect
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from augreg.pipeline import api, cli


def test_api_names_resolve_to_their_type_checking_imports():
    statements = ast.parse(inspect.getsource(api)).body
    type_checking_block = next(node for node in statements if isinstance(node, ast.If))
    expected = {}
    exec(compile(ast.Module(type_checking_block.body, []), api.__file__, "exec"), expected)
    assert api._DEFINITIONS.keys() == set(api.__all__)
    for name in api.__all__:
        assert inspect.unwrap(getattr(api, name)) is inspect.unwrap(expected[name]), name
        assert hasattr(getattr(api, name), "__wrapped__") == hasattr(expected[name], "__wrapped__")


def test_api_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="read_result"):
        _ = api.read_result


def test_api_dir_lists_the_public_names():
    assert dir(api) == sorted(api.__all__)


def test_cli_import_loads_no_slow_library():
    code = "import sys, augreg.pipeline.cli; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "augreg.pipeline.api" in modules
    assert not modules & {"ml_metadata", "numpy", "pandas", "psutil", "tensorflow"}


def test_cli_version_option_prints_the_installed_version():
    result = CliRunner().invoke(cli.app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"augreg {version('augreg')}\n")
