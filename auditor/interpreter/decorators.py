"""Decorators. Those of the project are interpreted, and those of libraries act only through stubs."""

import libcst as cst
from libcst.helpers import get_full_name_for_node

from auditor.interpreter import imports
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import (
    Array,
    ColumnView,
    ExternalName,
    LibraryObject,
    Value,
    is_project_callable,
)
from auditor.ir.builder import build_input
from auditor.ir.nodes import Node

_TEST_FRAMEWORKS = ("pytest", "hypothesis")


def evaluate_decorators(interpreter: Interpreter, statement: cst.FunctionDef | cst.ClassDef) -> list[Value]:
    closure_count = len(interpreter.closures)
    decorators = [_evaluate_decorator(interpreter, decorator.decorator) for decorator in statement.decorators]
    del interpreter.closures[closure_count:]
    return decorators


def _evaluate_decorator(interpreter: Interpreter, syntax: cst.BaseExpression) -> Value:
    """The arguments of a test framework's decorator are often large, and do not change the function."""
    if isinstance(syntax, cst.Call) and (name := get_full_name_for_node(syntax.func)):
        owner = imports.look_up_name(interpreter, name.partition(".")[0])
        if isinstance(owner, ExternalName) and owner.name.partition(".")[0] in _TEST_FRAMEWORKS:
            return build_input()
    return interpreter.evaluate(syntax)


def may_register(interpreter: Interpreter, statement: cst.FunctionDef | cst.ClassDef) -> bool:
    """Return whether a decorator of `statement`, in an imported module, may fill a registry that is read.

    Outside a script, only the registries of the definition's own module are followed.
    """
    names = [get_full_name_for_node(decorator.decorator) or "" for decorator in statement.decorators]
    module = interpreter.scope.module
    return any(
        "dataclass" not in name and (not interpreter.checked_module or module.defines(name.partition(".")[0]))
        for name in names
    )


def apply_decorators(interpreter: Interpreter, decorators: list[Value], definition: Value) -> Value:
    # A wrapper is no entry point: if nothing calls it, the function that it wraps is one.
    closure_count = len(interpreter.closures)
    for decorator in reversed(decorators):
        if isinstance(decorator, Node | Array | ColumnView):
            continue
        result = interpreter.call(decorator, [definition])
        if not isinstance(result, Node | Array | ExternalName):
            definition = result
        elif is_project_callable(decorator) or isinstance(decorator, LibraryObject):
            interpreter.report_unsupported("the result of this function's decorator is not known")
    del interpreter.closures[closure_count:]
    return definition
