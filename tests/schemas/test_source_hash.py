"""Source hashes cover the code that can change a result, and no other."""

from augreg.pipeline.fingerprint.revisions import STEPS, hash_sources
from augreg.schemas.source_hash import hash_dependencies


def test_hash_dependencies_ignores_comments_and_formatting(tmp_path):
    def hash_with_helper(helper):
        (tmp_path / "helper.py").write_text(helper)
        return hash_dependencies(["mine"], plugin_directory=str(tmp_path))

    (tmp_path / "mine.py").write_text("import json, numpy\nfrom helper import rate\n")
    original = hash_with_helper("def rate(x):\n    return x * 2\n")
    assert set(original) == {"mine", "helper"}
    assert (
        hash_with_helper('def rate( x ):\n    """Doubles."""\n\n    return (x*2)  # why\n')
        == original
    )
    assert hash_with_helper("def rate(x):\n    return x * 2.5\n") != original


def test_trainer_sources_exclude_report_and_unused_plugins():
    modules = hash_sources(STEPS["Trainer"].id)
    assert {"augreg.models.training.loop", "augreg.models.networks.winograd"} <= set(modules)
    unrelated_prefixes = (
        "augreg.pipeline",
        "augreg.models.regularizers.weight_decay",
        "augreg.components.eval",
        "augreg.models.serving",
        "augreg.models.augmentations.affine",
    )
    assert not [module for module in modules if module.startswith(unrelated_prefixes)]


def test_hash_dependencies_includes_package_init_file(tmp_path):
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/part.py").write_text("class Part: ...")
    hashes = []
    for text in ("", "import keras\nkeras.config.set_epsilon(0.1)"):
        (tmp_path / "kit/__init__.py").write_text(text)
        hashes.append(hash_dependencies(["kit.part"], plugin_directory=str(tmp_path)))
    assert hashes[0] != hashes[1]
