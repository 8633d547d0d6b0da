"""Methods of strings, and code that is evaluated from a string."""

import string
from contextlib import suppress

import libcst as cst

from auditor.interpreter import access, iteration, strings
from auditor.interpreter.values import LibraryObject, Scope, Sequence, Value, build_sequence
from auditor.ir import tables
from auditor.ir.builder import build_call, build_constant
from auditor.ir.graph import get_string_constant
from auditor.ir.nodes import EACH_COLUMN, NONE, TRUE, Node
from auditor.ir.operations import Op
from auditor.source.syntax import PARSE_ERRORS
from auditor.stubs.registry import Call, register_stub

# libcst's parser overflows its stack on thousands of chained terms, which this length excludes.
MAX_CODE_LENGTH = 4_000
_PURE_METHODS = """split rsplit splitlines strip lstrip rstrip lower upper casefold title capitalize
startswith endswith replace removeprefix removesuffix partition rpartition find count isdigit isidentifier"""


@register_stub("text", "join")
def _join_strings(call: Call) -> Node:
    interpreter = call.interpreter
    elements = iteration.get_iteration(interpreter, call.get_argument(1) or NONE).known
    if elements is None or any(
        element.guard is not TRUE or element.value is EACH_COLUMN for element in elements
    ):
        return build_call("text", call.first_node, *tables.flatten_columns(call.get_node(1)))
    parts = [part for element in elements for part in (call.first_node, interpreter.to_node(element.value))]
    return strings.concatenate_strings(parts[1:])


@register_stub("text", "format format_map")
def _format_string(call: Call) -> Node | None:
    interpreter, positional = call.interpreter, iter(call.args[1:])
    named = access.to_mapping(interpreter, call.args[-1]) if call.name == "format_map" else call.keywords
    parts = []
    try:
        fields = list(string.Formatter().parse(call.get_constant(0)))
    except ValueError:
        return None
    for literal, name, specification, conversion in fields:
        parts.append(build_constant(literal))
        if name is not None:
            value = (
                call.get_argument(int(name) + 1)
                if name.isdecimal()
                else named.get(name)
                if name
                else next(positional, None)
            )
            if value is None:
                return None
            parts.append(strings.format_value(interpreter, value, specification or "", conversion))
    return strings.concatenate_strings(parts)


@register_stub("builtin", "str repr format")
def _convert_to_string(call: Call) -> Node:
    specification = get_string_constant(call.get_node(1)) or ""
    return strings.format_value(
        call.interpreter, call.first_argument, specification, "r" * (call.name == "repr")
    )


@register_stub("text", _PURE_METHODS)
def _call_string_method(call: Call) -> Value | None:
    nodes = [call.interpreter.to_node(arg) for arg in call.args[1:]]
    cells = [tables.flatten_columns(node) for node in nodes]
    if not all(cell.op is Op.CONSTANT for group in cells for cell in group):
        return None
    arguments = [
        node.payload if node.op is Op.CONSTANT else tuple(cell.payload for cell in node.args)
        for node in nodes
    ]
    text = call.get_constant(0)
    if call.name == "replace" and len(text) * len(str(arguments[1:2])) > 100 * strings.MAX_STRING_LENGTH:
        return None
    with suppress(TypeError, ValueError):
        result = getattr(text, call.name)(
            *arguments, **{name: call.get_constant(None, name) for name in call.keywords}
        )
        if isinstance(result, list | tuple):
            return build_sequence(map(build_constant, result), is_tuple=isinstance(result, tuple))
        return (
            strings.concatenate_strings([build_constant(result)])
            if isinstance(result, str)
            else build_constant(result)
        )
    return None


@register_stub("attribute", "str")
def _get_string_accessor(call: Call) -> Value | None:
    """Return the `str` accessor of an index of column names."""
    is_names = isinstance(call.first_argument, Sequence) and call.first_argument.known_values is not None
    return LibraryObject("string accessor", names=call.first_argument) if is_names else None


@register_stub("string accessor", "strip lower upper startswith endswith replace removeprefix removesuffix")
def _map_string_method(call: Call) -> Value | None:
    if call.get_constant(None, "regex"):
        return None
    names = call.receiver.slots["names"].known_values
    return build_sequence(
        access.call_method(call.interpreter, name, call.name, call.args[1:]) for name in names
    )


@register_stub("builtin", "compile")
def _compile_expression(call: Call) -> Node | None:
    """Represent the code object of an expression by its source, which `eval` also accepts."""
    return call.get_node(0, "source") if call.get_constant(2, "mode") == "eval" else None


@register_stub("builtin", "eval exec")
def _evaluate_code(call: Call) -> Value:
    interpreter = call.interpreter
    iteration.request_unrolling(call.first_node)
    code, namespaces = get_string_constant(call.first_node), call.args[1:]
    if call.name == "exec" or code is None or len(code) > MAX_CODE_LENGTH:
        cause = "`exec` is not followed" if call.name == "exec" else "the code that `eval` runs is not known"
        return interpreter.report_unsupported(cause, *call.args)
    scope = Scope(interpreter.scope.module, interpreter.scope)
    for namespace in namespaces:
        scope.slots |= access.to_mapping(interpreter, namespace)
    try:
        syntax = cst.parse_expression(code.strip())
    except PARSE_ERRORS:
        return interpreter.report_unsupported("the code that `eval` runs is not an expression", *namespaces)
    return interpreter.evaluate_detached(syntax, scope)
