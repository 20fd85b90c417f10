"""A plugin's spec is either read or rejected, however it is attached."""

import pytest

from augreg.schemas.errors import InputError
from augreg.schemas.parts.registry import REGISTRIES, REGULARIZER

IMPORT = "from augreg.schemas.parts.specs import *\n"
# `{spec}` is a call of the registry's spec class, which is `{spec_class}`.
STATIC_SOURCES = {
    "constant": "SPEC = {spec}\n@SPEC\nclass Mine: ...",
    "annotated": "SPEC: object = {spec}\n@SPEC\ndef Mine(): ...",
    "alias": "A = {spec}\nB = A\n@B\ndef Mine(): ...",
    "imported": "from shared import SPEC as S\n@S\nclass Mine: ...",
    "attribute": "import shared\n@shared.SPEC\nclass Mine: ...",
    "inherited": "SPEC = {spec}\n@SPEC\nclass Base: ...\nclass Mine(Base): ...",
    "renamed_code": "@{spec}\nclass Base: ...\nMine = Base",
    "renamed_class": "from augreg.schemas.parts.specs import {spec_class} as S\n"
    "@S(files=('table',))\nclass Mine: ...",
    "stacked": "import functools\nSPEC = {spec}\n@functools.cache\n@SPEC\ndef Mine(): ...",
}
DYNAMIC_SOURCES = {
    "factory": "def make(): return {spec}\n@make()\nclass Mine: ...",
    "reassigned": "SPEC = {spec}\n@SPEC\nclass Mine: ...\nSPEC = {spec_class}()",
    "subscript": "SPECS = [{spec}]\n@SPECS[0]\nclass Mine: ...",
    "replaced": "from dataclasses import replace\nimport shared\n"
    "@replace(shared.SPEC, files=())\nclass Mine: ...",
    "called": "SPEC = {spec}\nclass Mine: ...\nMine = SPEC(Mine)",
    "conditional": "if True:\n @{spec}\n class Mine: ...",
    "non_literal": "NAME = 'table'\nSPEC = {spec_class}(files=(NAME,))\n@SPEC\nclass Mine: ...",
}


def read_spec(registry, source, directory):
    spec_class = registry.spec_type.__name__
    spec = f"{spec_class}(files=('table',))"
    (directory / "shared.py").write_text(f"{IMPORT}SPEC = {spec}")
    (directory / "mine.py").write_text(IMPORT + source.format(spec=spec, spec_class=spec_class))
    return registry.get_spec("mine", "mine:Mine", str(directory))


@pytest.mark.parametrize("registry", REGISTRIES, ids=lambda registry: registry.category)
@pytest.mark.parametrize("form", STATIC_SOURCES)
def test_spec_attached_by_name_is_read(registry, form, tmp_path):
    assert read_spec(registry, STATIC_SOURCES[form], tmp_path).files == ("table",)


@pytest.mark.parametrize("registry", REGISTRIES, ids=lambda registry: registry.category)
@pytest.mark.parametrize("form", DYNAMIC_SOURCES)
def test_spec_computed_at_import_is_rejected(registry, form, tmp_path):
    with pytest.raises(InputError, match=r"mine\.py"):
        read_spec(registry, DYNAMIC_SOURCES[form], tmp_path)


def test_spec_from_installed_package_is_read(tmp_path, monkeypatch):
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    (site_directory / "installed_specs.py").write_text(
        f"{IMPORT}SPEC = RegularizerSpec(strength=7)"
    )
    monkeypatch.syspath_prepend(site_directory)
    source = "from installed_specs import SPEC\n@SPEC\nclass Mine: ..."
    assert read_spec(REGULARIZER, source, tmp_path).strength == 7


def test_spec_with_unrelated_decorators_has_defaults(tmp_path):
    source = (
        "import tensorflow as tf\ndef traced(code): return traced\n"
        "@traced\n@tf.function(input_signature=[tf.TensorSpec([])])\ndef Mine(): ..."
    )
    assert read_spec(REGULARIZER, source, tmp_path).files == ()
