"""Code fingerprints for cache keys: revisions for released code, AST hashes for any other.

A built-in step or plugin enters a key by its frozen id and its revision, so a release that changes
no number retrains nothing, even if it moves code. The source manifest lists the source that
those revisions cover. A user's plugin, or an edit that the manifest lacks, enters by its hash.
"""

import ast
import functools
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from augreg.pipeline.fingerprint import dag
from augreg.schemas.parts.registry import REGISTRIES
from augreg.schemas.records import node_specs
from augreg.schemas.records.steps import Step
from augreg.schemas.source_hash import SourceModule, hash_dependencies, read_module

MANIFEST_PATH = Path(__file__).with_name("source_manifest.json")
# The code id of the modules that decide each node's inputs. See `_hash_graph_sources`.
GRAPH_MODULE = "augreg.pipeline.graph"
INITIAL_VERSION = "first"  # the version of code whose revisions are all 1

STEPS = {spec.step: spec.code for spec in node_specs.ALL_SPECS if spec.code} | {
    # A command adds this step to the graph, so it has no node spec.
    Step.CALIBRATOR: node_specs.StepCode("calibrator", "augreg.components.calibrator"),
}

# Whether a module can change a step's numbers; the longest prefix decides, and the default is yes.
# The others are infrastructure, or their results enter the keys as values: resolved settings, and
# the names, labels, splits and pixel hashes of the images.
DECIDES_NUMBERS = {
    "augreg.schemas": False,
    "augreg.schemas.feature_keys": True,
    "augreg.schemas.records.preprocessing": True,
    "augreg.schemas.records.training_config": True,
    "augreg.schemas.records.cell": True,
    "augreg.components.datasets": False,
    "augreg.components.datasets.decoding": True,
    "augreg.components.datasets.folds": True,
    "augreg.components.datasets.preprocessing": True,
    "augreg.components.datasets.image_cache": True,
    "augreg.components.datasets.sampling": True,
    "augreg.components.datasets.similarity": True,
    "augreg.components.datasets.splits": True,
    "augreg.components.compat": False,
    "augreg.components.remote": False,
    "augreg.models.augmentations.visualization": False,
    "augreg.models.hardware": False,
    "augreg.models.progress": False,
}


class CodeUnit(NamedTuple):
    """The built-in steps or plugins that share a frozen id."""

    modules: tuple[str, ...]
    version: str  # their revisions above 1, such as `l1 2`


@functools.cache
def get_code_units() -> dict[str, CodeUnit]:
    """Return every built-in code unit, by its frozen id."""
    members: dict[str, list[tuple[str, int, str]]] = defaultdict(list)
    for step, code in STEPS.items():
        members[code.id].append((step, code.revision, code.module))
    for registry in REGISTRIES:
        for name, spec in registry.built_in.items():
            module = (spec.import_path or spec.id).partition(":")[0]
            members[spec.id.partition(":")[0]].append((name, spec.revision, module))
    code_units = {}
    for code_id, entries in members.items():
        # Revision 1 is omitted, so that adding a plugin changes no other plugin's key.
        revisions = [f"{name} {revision}" for name, revision, _ in sorted(entries) if revision > 1]
        modules = tuple(sorted({module for *_, module in entries}))
        code_units[code_id] = CodeUnit(modules, ", ".join(revisions) or INITIAL_VERSION)
    return code_units


def get_modules(code_id: str) -> tuple[str, ...]:
    """Return the modules of a built-in code unit. Any other id is a module's name."""
    code_unit = get_code_units().get(code_id)
    return code_unit.modules if code_unit else (code_id,)


def can_change_numbers(module: str) -> bool:
    """Return whether an edit of `module` can change the numbers of a step that imports it."""
    prefixes = [prefix for prefix in DECIDES_NUMBERS if f"{module}.".startswith(f"{prefix}.")]
    return not prefixes or DECIDES_NUMBERS[max(prefixes, key=len)]


def hash_sources(code_id: str, plugin_directory: str | None = None) -> dict[str, str]:
    """Return the hash of each module that decides the numbers of a code unit or a plugin module."""
    if code_id == GRAPH_MODULE:
        return _hash_graph_sources()
    return hash_dependencies(get_modules(code_id), plugin_directory, can_change_numbers)


def _hash_graph_sources() -> dict[str, str]:
    """Return the hash of each module that wires or configures nodes outside their steps' code.

    Imports are not followed, since they lead to the steps, which have their own keys.
    """
    factory_modules = {spec.factory_path[0] for spec in node_specs.ALL_SPECS if spec.factory}
    modules = map(read_module, (GRAPH_MODULE, dag.__name__, *sorted(factory_modules)))
    hashes = {module.name: module.syntax_hash for module in modules if module}
    return hashes | {node_specs.__name__: _hash_node_specs()}


@functools.cache
def _hash_node_specs() -> str:
    """Hash the module of the node specs without their `code` and `factory` arguments.

    A new revision of one step, or a moved module, must not change the keys of all other steps.
    """
    module = SourceModule(node_specs.__name__, Path(node_specs.__file__), None)
    for call in (node for node in ast.walk(module.tree) if isinstance(node, ast.Call)):
        call.keywords = [item for item in call.keywords if item.arg not in ("code", "factory")]
    return module.syntax_hash


def get_code_versions(code_id: str, plugin_directory: str | None = None) -> dict[str, str]:
    """Return the versions that represent a code unit or a plugin module in a cache key.

    Returns:
        The unit's version by its id, and the hash of each module that the manifest lacks by its
        name. A plugin module has no revision, so it takes those of the code units that it imports.
    """
    hashes, code_units = hash_sources(code_id, plugin_directory), get_code_units()
    versions = {
        other_id: code_unit.version
        for other_id, code_unit in code_units.items()
        if other_id == code_id or (code_id not in code_units and hashes.keys() & code_unit.modules)
    }
    released_hashes = set(read_manifest()["sources"].values())
    for name, syntax_hash in hashes.items():
        if not (name.startswith("augreg.") and syntax_hash in released_hashes):
            versions[name] = f"{versions.get(name, '')} {syntax_hash}".strip()
    return versions


@functools.cache
def read_manifest() -> dict[str, dict[str, str]]:
    """Return the released `revisions` by code id, and the `sources`' hashes by module."""
    return dict(json.loads(MANIFEST_PATH.read_bytes()))
