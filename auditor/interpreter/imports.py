"""Imports and name lookup. A project module is interpreted only when one of its names is read."""

import builtins
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import libcst as cst
from libcst.helpers import get_full_name_for_node

from auditor.interpreter.heap import Heap
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import Array, ColumnView, ExternalName, LazyValue, LibraryObject, Scope, Value
from auditor.ir.builder import build_constant
from auditor.ir.events import ControlContext

if TYPE_CHECKING:
    from auditor.source.module import SourceModule


_TOP_LEVEL_DECORATOR_PATTERN = re.compile(r"^@", re.MULTILINE)


def run_import(interpreter: Interpreter, statement: cst.Import | cst.LazyImport) -> None:
    for alias in statement.names:
        name = alias.evaluated_name if alias.asname else alias.evaluated_name.partition(".")[0]
        interpreter.heap.write(
            interpreter.scope,
            alias.evaluated_alias or name,
            LazyValue(partial(_resolve_module, interpreter.scope.module, name, 0)),
        )
        _defer_registrations(interpreter, alias.evaluated_name, 0)


def run_import_from(interpreter: Interpreter, statement: cst.ImportFrom | cst.LazyImportFrom) -> None:
    name = (get_full_name_for_node(statement.module) or "") if statement.module else ""
    find = partial(_resolve_module, interpreter.scope.module, name, len(statement.relative))

    def import_member(member: str) -> Value:
        return get_module_member(interpreter, find(), member)

    if isinstance(statement.names, cst.ImportStar):
        interpreter.scope.star_imports.append(LazyValue(find))
        return
    for alias in statement.names:
        deferred = LazyValue(partial(import_member, alias.evaluated_name))
        interpreter.heap.write(interpreter.scope, alias.evaluated_alias or alias.evaluated_name, deferred)
        for imported in (name, f"{name}.{alias.evaluated_name}".lstrip(".")):
            _defer_registrations(interpreter, imported, len(statement.relative))


def _defer_registrations(interpreter: Interpreter, name: str, level: int) -> None:
    importer = interpreter.scope.module

    def load_module() -> None:
        module = importer.resolve_import(name, level)
        if module and (module.file.is_package or _TOP_LEVEL_DECORATOR_PATTERN.search(module.file.code)):
            get_module_scope(interpreter, module)

    interpreter.pending_imports.append(load_module)


def load_registrations(interpreter: Interpreter) -> None:
    """Interpret the modules that a script imported only so that their decorators fill a registry."""
    while interpreter.pending_imports and interpreter.checked_module is None:
        interpreter.pending_imports.pop()()


def _resolve_module(importer: SourceModule, name: str, level: int) -> LibraryObject | ExternalName:
    resolved = importer.resolve_import(name, level)
    return (
        LibraryObject("module", source=resolved, importer=importer, name=name, level=level)
        if resolved
        else ExternalName(name)
    )


def get_module_member(interpreter: Interpreter, module: Value, name: str) -> Value:
    if isinstance(module, ExternalName):
        return (
            build_constant(interpreter.stubs.constants[name])
            if name in interpreter.stubs.constants
            else ExternalName(f"{module.name}.{name}")
        )
    assert isinstance(module, LibraryObject)
    slots = module.slots
    inner = _resolve_module(slots["importer"], f"{slots['name']}.{name}".lstrip("."), slots["level"])
    if isinstance(inner, LibraryObject) and slots["source"] not in interpreter.modules:
        return inner
    return _look_up_in_scope(interpreter, get_module_scope(interpreter, slots["source"]), name) or inner


def get_module_scope(interpreter: Interpreter, module: SourceModule) -> Scope:
    if module not in interpreter.modules:
        scope = interpreter.modules[module] = Scope(module)
        scope.slots |= {
            "__name__": build_constant(module.name),
            "__file__": build_constant(str(module.file.location)),
        }
        interpreter.column_sampler.add_text(module.file.code)
        _run_at_import_time(interpreter, scope, lambda: interpreter.run_block(module.get_statements()))
        for created in (scope, *scope.slots.values()):
            if isinstance(created, Scope | Array):
                created.created_at = 0
    return interpreter.modules[module]


def _run_at_import_time[Result](interpreter: Interpreter, scope: Scope, run: Callable[[], Result]) -> Result:
    """Call `run` in the `scope` of an imported module, outside the importer's calls, loops and branches."""
    state = {
        "scope": scope,
        "importing_scope": scope,
        "heap": Heap(),
        "context": ControlContext(),
        "events": [],
        "stack": [],
        "is_trial_iteration": False,
        "is_sampling_columns": False,
        "site_override": None,
    }
    saved = {name: getattr(interpreter, name) for name in (*state, "syntax", "statement")}
    vars(interpreter).update(state)
    try:
        return run()
    finally:
        vars(interpreter).update(saved)


def defer_until_read(interpreter: Interpreter, run: Callable[[], Value]) -> LazyValue:
    return LazyValue(partial(_run_at_import_time, interpreter, interpreter.scope, run))


def _look_up_in_scope(interpreter: Interpreter, scope: Scope, name: str) -> Value | None:
    value: Value | LazyValue | None = scope.slots.get(name)
    if isinstance(value, LazyValue):
        return value.get()
    if value is None and scope.star_imports:
        # Star imports are removed during the search, so that circular imports terminate.
        modules, scope.star_imports = scope.star_imports, []
        try:
            resolved = (module.get() for module in reversed(modules))
            scopes = (
                get_module_scope(interpreter, module.slots["source"])
                for module in resolved
                if isinstance(module, LibraryObject)
            )
            value = next(
                filter(None, (_look_up_in_scope(interpreter, inner, name) for inner in scopes)), None
            )
        finally:
            scope.star_imports = modules
    return value


def is_code(interpreter: Interpreter, name: str) -> bool:
    """Return whether `name` refers to a module, function or constant, as opposed to data."""
    scope: Scope | None = interpreter.scope
    while scope and name not in scope.slots:
        scope = scope.parent
    return (
        not isinstance(scope.slots[name], Array | ColumnView)
        if scope
        else name in ("True", "False", "None", "int", "float") or name in interpreter.formatted_values
    )


def look_up_name(interpreter: Interpreter, name: str) -> Value:
    scope: Scope | None = interpreter.scope
    while scope:
        value = _look_up_in_scope(interpreter, scope, name)
        if value is not None:
            return value
        scope = scope.parent
    if name in interpreter.formatted_values:
        return interpreter.formatted_values[name]
    if hasattr(builtins, name):
        return ExternalName(f"builtins.{name}")
    for module in reversed(interpreter.scope.globals.star_imports):
        if isinstance(library := module.get(), ExternalName):
            return get_module_member(interpreter, library, name)
    undefined: Value = interpreter.scope.globals.slots.setdefault(
        name, Array(interpreter.get_symbol((interpreter.scope.globals, name), name))
    )
    return undefined
