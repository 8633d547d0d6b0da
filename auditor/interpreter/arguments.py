"""Binds the arguments of a call to the parameters of a function."""

from collections.abc import Mapping
from collections.abc import Sequence as Items

import libcst as cst

from auditor.interpreter import access, iteration
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import Dictionary, Function, Partial, Scope, Value, box_value, build_sequence
from auditor.ir.builder import build_constant, build_input
from auditor.ir.graph import get_string_constant
from auditor.ir.nodes import NONE, Node

# The keywords under which an unknown `*args` and an unknown `**kwargs` are passed.
UNKNOWN_POSITIONALS, UNKNOWN_KEYWORDS = "*", "**"


def get_positional_parameters(syntax: cst.FunctionDef | cst.Lambda) -> list[cst.Param]:
    return [*syntax.params.posonly_params, *syntax.params.params]


def unpack_positionals(
    interpreter: Interpreter, value: Value, args: list[Value], keywords: dict[str, Value]
) -> None:
    """Add `*value` to the arguments of a call."""
    elements = iteration.get_iteration(interpreter, value).known
    if elements is None:
        keywords[UNKNOWN_POSITIONALS] = value
    else:
        args += [element.value for element in elements]


def unpack_keywords(interpreter: Interpreter, value: Value, keywords: dict[str, Value]) -> None:
    """Add `**value` to the arguments of a call."""
    keywords |= {
        key: item for key, item in access.to_mapping(interpreter, value).items() if isinstance(key, str)
    }
    if not access.is_known_mapping(interpreter, value):
        keywords[UNKNOWN_KEYWORDS] = value


def bind_unpacked_arguments(
    interpreter: Interpreter, function: Value, positionals: Value | None, named: Value | None = None
) -> Partial:
    """Return `functools.partial(function, *positionals, **named)`."""
    args: list[Value] = []
    keywords: dict[str, Value] = {}
    if positionals:
        unpack_positionals(interpreter, positionals, args, keywords)
    if named:
        unpack_keywords(interpreter, named, keywords)
    return Partial(function, tuple(args), keywords)


def bind_arguments(
    interpreter: Interpreter,
    scope: Scope,
    function: Function,
    args: Items[Value],
    keywords: Mapping[str, Value],
) -> None:
    declared, positional = function.syntax.params, get_positional_parameters(function.syntax)
    bound = {parameter.name.value: value for parameter, value in zip(positional, args, strict=False)}
    unused_keywords = {name: value for name, value in keywords.items() if not name.startswith("*")}
    for index, parameter in enumerate((*positional, *declared.kwonly_params)):
        name = parameter.name.value
        value = bound.get(name) or unused_keywords.pop(name, None)
        if value is None and UNKNOWN_POSITIONALS in keywords and name not in function.defaults:
            value = access.get_item(
                interpreter, keywords[UNKNOWN_POSITIONALS], build_constant(index - len(args))
            )
        value = value or get_default_argument(function.defaults.get(name), keywords) or build_input(name)
        annotation = parameter.annotation and parameter.annotation.annotation
        if isinstance(value, Node) and isinstance(annotation, cst.Name) and annotation.value == "int":
            interpreter.integer_values.add(value)
        scope.slots[name] = access.attach_label(interpreter, name, box_value(value))
    if isinstance(declared.star_arg, cst.Param):
        extra_args = build_sequence(args[len(positional) :], is_tuple=True)
        scope.slots[declared.star_arg.name.value] = keywords.get(UNKNOWN_POSITIONALS, extra_args)
    if declared.star_kwarg:
        extra_keywords = Dictionary({name: box_value(value) for name, value in unused_keywords.items()})
        unknown_keywords = None if unused_keywords else keywords.get(UNKNOWN_KEYWORDS)
        scope.slots[declared.star_kwarg.name.value] = unknown_keywords or extra_keywords


def get_default_argument(default: Value | None, keywords: Mapping[str, Value]) -> Value | None:
    """Return `default`, unless it is `None` or a name, which unknown `keywords` are likely to override."""
    is_choice = default is NONE or (
        isinstance(default, Node) and (get_string_constant(default) or "").isidentifier()
    )
    return None if is_choice and UNKNOWN_KEYWORDS in keywords else default
