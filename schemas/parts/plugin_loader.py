"""Static reading of a user plugin's spec, since importing the plugin would load TensorFlow."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from augreg.schemas.errors import InputError
from augreg.schemas.parts import specs
from augreg.schemas.source_hash import SourceModule, read_module

AnySpec = TypeVar("AnySpec", bound=specs.Spec)
Definition = ast.ClassDef | ast.FunctionDef

_BASE_CLASS_MODULE = "augreg.models.regularizers.base"
_SPEC_CLASSES = {name for name in specs.__all__ if name.endswith("Spec")}


class _Binding(NamedTuple):
    """A top-level statement that binds a name, and its module."""

    module: SourceModule
    statement: ast.stmt


def read_declared_spec(
    path: str, spec_type: type[AnySpec], plugin_directory: str | None
) -> AnySpec:
    """Return the spec on `module:name` or on a base class of it, or else the default one.

    Raises:
        InputError: The code has a spec that cannot be read without running the module.
    """
    module_name, _, name = path.partition(":")
    reader, module = _SpecReader(plugin_directory), read_module(module_name, plugin_directory)
    definitions = list(reader.list_definitions(module, name)) if module else []
    declared_specs = (
        spec
        for source, definition in definitions
        for decorator in definition.decorator_list
        if (spec := reader.read_spec(source, decorator))
    )
    spec = next(declared_specs, spec_type())
    if not isinstance(spec, spec_type):
        raise InputError(f"{path}: its spec must be a {spec_type.__name__}.")
    method_names = {getattr(item, "name", "") for _, node in definitions for item in node.body}
    fields: dict[str, Any] = {"id": path}
    if "should_stop" in method_names and (needs := getattr(spec, "needs", None)):
        fields["needs"] = needs.model_copy(update={"validation": True})
    return replace(spec, **fields)


class _SpecReader:
    """Resolves names through assignments and imports. `visited` arguments break cycles."""

    def __init__(self, plugin_directory: str | None) -> None:
        self._plugin_directory = plugin_directory

    def list_definitions(
        self, module: SourceModule, name: str, visited: frozenset[ast.stmt] = frozenset()
    ) -> Iterator[tuple[SourceModule, Definition]]:
        """Yield the class or function that `name` refers to, then its base classes."""
        for source, statement in reversed(self._find_bindings(module, name)):
            if statement in visited:
                continue
            visited |= {statement}
            if isinstance(statement, Definition):
                yield source, statement
                for base in getattr(statement, "bases", ()):
                    yield from self.list_definitions(source, ast.unparse(base), visited)
                return
            if isinstance(value := _get_assigned_value(statement), ast.Name | ast.Attribute):
                yield from self.list_definitions(source, ast.unparse(value), visited)
                return
            self._reject_dynamic_spec(source, statement)

    def read_spec(
        self, module: SourceModule, decorator: ast.expr, visited: frozenset[ast.stmt] = frozenset()
    ) -> object:
        """Return the spec that `decorator` is or names, or None for any other decorator."""
        if isinstance(decorator, ast.Call) and _is_spec_class(module, decorator.func):
            return _evaluate_spec(module, decorator)
        bindings = self._find_bindings(module, ast.unparse(decorator))
        if isinstance(decorator, ast.Name | ast.Attribute) and len(bindings) == 1:
            [(source, statement)] = bindings
            if statement not in visited and (value := _get_assigned_value(statement)):
                return self.read_spec(source, value, visited | {statement})
        self._reject_dynamic_spec(module, decorator)
        return None

    def _reject_dynamic_spec(self, module: SourceModule, node: ast.stmt | ast.expr) -> None:
        """Raise InputError if `node` refers to a spec that only running the module would reveal."""
        if self._refers_to_spec(module, node, set()):
            raise InputError(
                f"{module.path}, line {node.lineno}: this spec cannot be read without running the "
                "module. Decorate a top-level class or function with the spec itself, or with a "
                "name that is assigned once, as in `SPEC = RegularizerSpec(...)` and `@SPEC`."
            )

    def _refers_to_spec(self, module: SourceModule, node: ast.AST, visited: set[ast.AST]) -> bool:
        visited.add(node)
        return any(
            _is_spec_class(module, reference)
            or any(
                statement not in visited and self._refers_to_spec(source, statement, visited)
                for source, statement in self._find_bindings(module, ast.unparse(reference))
            )
            for reference in ast.walk(node)
            if isinstance(reference, ast.Name | ast.Attribute)
        )

    def _find_bindings(
        self, module: SourceModule, name: str, visited: frozenset[tuple[str, str]] = frozenset()
    ) -> list[_Binding]:
        """Return the statements that bind the dotted `name`, in the module that it comes from."""
        if module.name == _BASE_CLASS_MODULE or (module.name, name) in visited:
            return []
        head, dot, rest = name.partition(".")
        imported = module.bindings.get(head)
        star_targets = [f"{origin}.{name}" for origin in module.star_imports]
        bindings = []
        for target in [imported + dot + rest] if imported else star_targets:
            origin, _, member = target.rpartition(".")
            source = read_module(origin, self._plugin_directory) if origin else None
            if source and (module.is_followed(origin) or _imports_augreg(source)):
                bindings += self._find_bindings(source, member, visited | {(module.name, name)})
        local_bindings = [
            _Binding(module, node) for node in module.tree.body if _binds_name(node, head)
        ]
        return bindings + local_bindings


def _binds_name(node: ast.AST, name: str) -> bool:
    if isinstance(node, Definition):
        return node.name == name
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Store)
    return any(_binds_name(child, name) for child in ast.iter_child_nodes(node))


def _get_assigned_value(statement: ast.stmt) -> ast.expr | None:
    return statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None


def _imports_augreg(module: SourceModule) -> bool:
    return any(name.startswith("augreg.") for name in module.bindings.values())


def _is_spec_class(module: SourceModule, reference: ast.expr) -> bool:
    name = ast.unparse(reference)
    return module.bindings.get(name, name).rpartition(".")[2] in _SPEC_CLASSES


def _evaluate_spec(module: SourceModule, call: ast.Call) -> object:
    """Evaluate the constructor `call` of a spec, with only the names of `specs` in scope."""
    names = {name: getattr(specs, name) for name in specs.__all__} | {"specs": specs}
    importable = {f"{specs.__name__}.{name}": value for name, value in names.items()}
    importable[specs.__name__] = specs
    names |= {
        alias: importable[target]
        for alias, target in module.bindings.items()
        if target in importable
    }
    try:
        return eval(compile(ast.Expression(call), module.path, "eval"), names)
    except Exception as error:
        raise InputError(
            f"{module.path}, line {call.lineno}: {error}. A plugin's spec may hold literal "
            f"values and the names in {specs.__name__}."
        ) from None
