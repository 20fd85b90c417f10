"""Parsing and hashing of Python modules, without importing them.

The hashes cover a module and its transitive imports of augreg's and the user's modules. They
ignore comments, docstrings and formatting, and are equal on every supported Python version.
"""

import ast
import functools
import hashlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from augreg.schemas.base import compute_digest
from augreg.schemas.errors import InputError

_DATASET_PACKAGES = ("augreg.components.datasets", "augreg.schemas")


class SourceModule:
    """A module's syntax tree and imports."""

    def __init__(self, name: str, path: Path, plugin_directory: str | None) -> None:
        self.name, self.path, self._plugin_directory = name, path, plugin_directory
        self._source = path.read_bytes()

    @functools.cached_property
    def tree(self) -> ast.Module:
        try:
            return ast.parse(self._source)
        except SyntaxError as error:
            raise InputError(f"{self.path}, line {error.lineno}: {error.msg}.") from None

    @functools.cached_property
    def syntax_hash(self) -> str:
        """The hash of the syntax tree. It omits the module paths of imports within augreg."""
        if not self.name.startswith("augreg."):
            return compute_digest(list(_iter_tokens(self.tree)))
        augreg_imports = [alias for base, alias in self._imports if base.startswith("augreg.")]
        names = sorted({(alias.name, alias.asname or "") for alias in augreg_imports})
        return compute_digest(list(_iter_tokens(self.tree, skip_augreg_imports=True)), names)

    @functools.cached_property
    def followed_imports(self) -> set[str]:
        """The dotted names imported from augreg's or the user's code. Not all are modules."""
        # Importing a module runs its packages' __init__.py first.
        names = {self.name.rpartition(".")[0]}
        for base, alias in self._imports:
            names |= {base, f"{base}.{alias.name}"} if base else {alias.name}
        return set(filter(self.is_followed, names))

    @property
    def bindings(self) -> dict[str, str]:
        """The absolute dotted name of each name that an import binds."""
        targets = {}
        for base, alias in self._imports:
            name = alias.name if base or alias.asname else alias.name.partition(".")[0]
            targets[alias.asname or name] = f"{base}.{name}" if base else name
        return targets

    @property
    def star_imports(self) -> list[str]:
        """The modules from which this one imports `*`."""
        return [base for base, alias in self._imports if alias.name == "*"]

    def is_followed(self, imported: str) -> bool:
        """Return whether `imported` belongs to augreg or the user, and not to a third party."""
        top_level_name = imported.partition(".")[0]
        if top_level_name in ("", "augreg") or self.name.startswith("augreg."):
            return top_level_name == "augreg"
        is_in_plugin_directory = self._plugin_directory and PathFinder.find_spec(
            top_level_name, [self._plugin_directory]
        )
        return bool(is_in_plugin_directory) or top_level_name == self.name.partition(".")[0]

    def may_define(self, name: str) -> bool:
        """Return False if the module cannot define `name`, to detect a typo before training."""
        pattern = rb"\b%s\b|import \*" % re.escape(name.encode())
        return bool(name and re.search(pattern, self._source))

    @functools.cached_property
    def _imports(self) -> list[tuple[str, ast.alias]]:
        """Each import as (the absolute module name after `from`, or "", the imported name)."""
        package = self.name.split(".")[: None if self.path.name == "__init__.py" else -1]
        imports = []
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                imports += [("", alias) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                parents = package[: len(package) + 1 - node.level] if node.level else []
                base = ".".join([*parents, *filter(None, [node.module])])
                imports += [(base, alias) for alias in node.names]
        return imports


def read_module(name: str, plugin_directory: str | None = None) -> SourceModule | None:
    """Return the module `name`, or None if it has no source file.

    Args:
        name: The absolute dotted name.
        plugin_directory: Searched before the installed packages.
    """
    path = (
        _find_augreg_source_file(name)
        if name.startswith("augreg.")
        else _find_source_file(name, plugin_directory)
    )
    return _load_module(name, path, plugin_directory, path.stat().st_ctime_ns) if path else None


@functools.cache
def hash_dataset_code() -> str:
    """Return a hash of the source files that read data sets, for the names of their caches."""
    package_files = filter(None, map(_find_augreg_source_file, _DATASET_PACKAGES))
    files = [file for init in package_files for file in sorted(init.parent.rglob("*.py"))]
    return compute_digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


def hash_dependencies(
    names: Sequence[str],
    plugin_directory: str | None = None,
    is_included: Callable[[str], bool] = lambda _: True,
) -> dict[str, str]:
    """Return the syntax hashes of modules and their transitive imports, by module name.

    Args:
        names: The modules to start from.
        plugin_directory: Searched before the installed packages.
        is_included: Whether to follow the import of a given module name.
    """
    hashes: dict[str, str] = {}
    pending, visited = list(names), set(names)
    while pending:
        if module := read_module(pending.pop(), plugin_directory):
            hashes[module.name] = module.syntax_hash
            followed = set(filter(is_included, module.followed_imports - visited))
            pending += followed
            visited |= followed
    return hashes


@functools.cache
def _load_module(
    name: str, path: Path, plugin_directory: str | None, ctime_ns: int
) -> SourceModule:
    """Create the module. `ctime_ns` is in the cache key, so that an edited file is read again."""
    return SourceModule(name, path, plugin_directory)


@functools.cache
def _find_augreg_source_file(module: str) -> Path | None:
    return _find_source_file(module, None)


def _find_source_file(module: str, plugin_directory: str | None) -> Path | None:
    top_level_name, *submodule_names = module.split(".")
    if top_level_name == "augreg":
        top_level_name, submodule_names = (
            ".".join([top_level_name, *submodule_names[:1]]),
            submodule_names[1:],
        )
    elif not top_level_name.isidentifier():
        return None
    spec = PathFinder.find_spec(top_level_name, [plugin_directory]) if plugin_directory else None
    spec = spec or _find_installed_spec(top_level_name)
    if not spec:
        return None
    candidates = [] if submodule_names or not spec.origin else [Path(spec.origin)]
    for directory in spec.submodule_search_locations or []:
        stem = Path(directory, *submodule_names)
        candidates += [stem.with_suffix(".py"), stem / "__init__.py"] if submodule_names else []
    return next((path for path in candidates if path.suffix == ".py" and path.is_file()), None)


def _find_installed_spec(top_level_name: str) -> ModuleSpec | None:
    return None if top_level_name in sys.stdlib_module_names else find_spec(top_level_name)


def _iter_tokens(node: object, *, skip_augreg_imports: bool = False) -> Iterator[str]:
    """Yield a serialization of `node` without docstrings and empty fields."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if (
        skip_augreg_imports
        and isinstance(node, ast.ImportFrom)
        and f"{node.module}".startswith("augreg.")
    ):
        return
    tokenize = functools.partial(_iter_tokens, skip_augreg_imports=skip_augreg_imports)
    if isinstance(node, ast.Constant):
        yield ascii(node.value)
    elif isinstance(node, ast.AST):
        yield type(node).__name__
        for name, value in ast.iter_fields(node):
            if child_tokens := list(tokenize(value)):
                yield from (name, *child_tokens, ")")
    elif isinstance(node, list):
        for child in node:
            yield from tokenize(child) if child is not None else ["None"]
    elif node is not None:
        yield str(node)
