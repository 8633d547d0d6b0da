"""String literals, formatting and concatenation."""

import ast
import re
import warnings
from contextlib import suppress
from pathlib import PurePosixPath

import libcst as cst

from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import Dictionary, Value, unpack_tuple
from auditor.ir.builder import build_call, build_constant
from auditor.ir.graph import get_string_constant, is_call_to, strip_row_selection, walk_through
from auditor.ir.nodes import ConstantNode, IndexNode, Node
from auditor.ir.operations import ELEMENTWISE, REDUCTIONS, Op

# A longer string is an unknown value. A formula over 2,000 columns is shorter.
MAX_STRING_LENGTH = 50_000
_PERCENT_FIELD_PATTERN = re.compile(r"%(?:\((\w+)\))?([-+ #0-9.]*)([a-zA-Z%])")
# A width or precision of 1,000 or more.
_LARGE_WIDTH_PATTERN = re.compile(r"\d{4}")


def evaluate_string_literal(_: Interpreter, syntax: cst.SimpleString) -> Node:
    return build_constant(_decode_escapes(syntax.raw_value, syntax.prefix, syntax.quote))


def _decode_escapes(text: str, prefix: str, quote: str) -> str:
    if "\\" in text and "r" not in prefix:
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(f"{quote}{text}{quote}"))
    return text


def evaluate_formatted_string(interpreter: Interpreter, syntax: cst.FormattedString) -> Node:
    def evaluate_part(part: cst.BaseFormattedStringContent) -> Node:
        if isinstance(part, cst.FormattedStringText):
            text = part.value.replace("{{", "{").replace("}}", "}")
            return build_constant(_decode_escapes(text, syntax.prefix, syntax.quote))
        assert isinstance(part, cst.FormattedStringExpression)
        value = interpreter.evaluate(part.expression)
        specification = concatenate_strings([evaluate_part(item) for item in part.format_spec or ()])
        return format_value(interpreter, value, get_string_constant(specification) or "", part.conversion)

    return concatenate_strings([evaluate_part(part) for part in syntax.parts])


def format_value(
    interpreter: Interpreter, value: Value, specification: str = "", conversion: str | None = None
) -> Node:
    """Return the text of `value`. A statistic becomes a name that a formula resolves to that statistic."""
    node = interpreter.to_node(value)
    if isinstance(node, ConstantNode) and not _LARGE_WIDTH_PATTERN.search(specification):
        with suppress(ValueError, TypeError, OverflowError):
            constant = repr(node.value) if conversion == "r" else node.value
            return build_constant(format(constant, specification))
    interpreter.naming_loops.update(
        part.loop for part in walk_through(node, ELEMENTWISE) if isinstance(part, IndexNode)
    )
    operands = {part.op for part in walk_through(node, ELEMENTWISE)} - ELEMENTWISE - {Op.CONSTANT}
    if operands and operands <= REDUCTIONS - {Op.SIZE}:
        name = f"{node.label if node.label and node.label.isidentifier() else 'value'}_{node.order}"
        interpreter.formatted_values[name] = node
        return build_constant(name)
    return node


def concatenate_strings(parts: list[Node]) -> Node:
    if all(part.op is Op.CONSTANT for part in parts):
        texts = [str(part.payload) for part in parts]
        if sum(map(len, texts)) <= MAX_STRING_LENGTH:
            return build_constant("".join(texts))
    return build_call("text", *map(strip_row_selection, parts))


def _format_with_percent(interpreter: Interpreter, template: str, arguments: Value) -> Node | None:
    """Return `template % arguments`, or `None` if the arguments do not match the fields."""
    positional = iter(unpack_tuple(arguments))
    named = arguments.slots if isinstance(arguments, Dictionary) else {}
    parts, start = [], 0
    for field in _PERCENT_FIELD_PATTERN.finditer(template):
        name, flags, kind = field.groups()
        value: Value | None = build_constant("%")
        if kind != "%":
            value = named.get(name) if name else next(positional, None)
        if value is None:
            return None
        specification = flags + kind if kind in "defg" else ""
        parts += [
            build_constant(template[start : field.start()]),
            format_value(interpreter, value, specification, kind),
        ]
        start = field.end()
    return concatenate_strings([*parts, build_constant(template[start:])])


def is_string(node: Node) -> bool:
    return get_string_constant(node) is not None or is_call_to(node, "text", "path")


def join_paths(parts: list[Node]) -> Node:
    texts = [text for part in parts if (text := get_string_constant(part)) is not None]
    return (
        build_constant(str(PurePosixPath(*texts))) if len(texts) == len(parts) else build_call("path", *parts)
    )


def apply_string_operator(interpreter: Interpreter, operator: str, left: Node, right: Value) -> Node:
    operands, template = [left, interpreter.to_node(right)], get_string_constant(left)
    if operator == "Divide":
        return join_paths(operands)
    if operator == "Add":
        return concatenate_strings(operands)
    formatted = (
        _format_with_percent(interpreter, template, right) if operator == "Modulo" and template else None
    )
    return formatted or build_call("text", *operands)
