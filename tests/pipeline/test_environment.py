"""The environment variables that augreg sets."""

import os
import platform
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from augreg.pipeline import environment

DEFAULTS = [
    (environment.silence_metadata_logging, "GLOG_minloglevel", "3"),
    (environment.set_default_postgresql_timeout, "PGCONNECT_TIMEOUT", "10"),
    (environment.set_deterministic_defaults, "TF_NUM_INTEROP_THREADS", "1"),
    (partial(environment.set_default_thread_count, 4), "TF_NUM_INTRAOP_THREADS", "4"),
]


@pytest.fixture
def variables(monkeypatch):
    """Return an empty dict that replaces `os.environ`."""
    monkeypatch.setattr(os, "environ", {})
    return os.environ


@pytest.mark.parametrize(("set_default", "name", "expected"), DEFAULTS)
def test_default_unset_variable_is_set(variables, set_default, name, expected):
    set_default()
    assert variables[name] == expected


@pytest.mark.parametrize(("set_default", "name"), [row[:2] for row in DEFAULTS])
def test_default_user_value_is_kept(variables, set_default, name):
    variables[name] = "7"
    set_default()
    assert variables[name] == "7"


def test_set_download_directory_replaces_both_caches(variables):
    variables.update(XDG_CACHE_HOME="/old", HF_HOME="/old")
    environment.set_download_directory(Path("/new"))
    assert (variables["XDG_CACHE_HOME"], variables["HF_HOME"]) == ("/new", "/new/huggingface")


def test_hide_gpus_replaces_visible_devices(variables):
    variables["CUDA_VISIBLE_DEVICES"] = "0"
    environment.hide_gpus()
    assert variables["CUDA_VISIBLE_DEVICES"] == ""


def test_worker_environments_divide_the_cores_for_tensorflow_and_blas(variables, monkeypatch):
    monkeypatch.setattr("augreg.models.hardware.get_cpu_count", lambda: 8)
    for worker in environment.build_worker_environments(4):
        assert worker["TF_NUM_INTRAOP_THREADS"] == worker["OPENBLAS_NUM_THREADS"] == "2"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is selected on x86 only")
@pytest.mark.parametrize("package", ["models", "components", "pipeline"])
@pytest.mark.parametrize(("user_value", "expected"), [(None, "1"), ("0", "0")])
def test_package_import_enables_onednn_unless_disabled(monkeypatch, package, user_value, expected):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    if user_value:
        monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", user_value)
    script = f"import augreg.{package}, os; print(os.environ['TF_ENABLE_ONEDNN_OPTS'])"
    assert (
        subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == f"{expected}\n"
    )
