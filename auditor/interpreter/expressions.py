"""Evaluates expressions."""

from collections.abc import Callable, Iterable
from typing import Any

import libcst as cst

from auditor.interpreter import access, calls, for_loops, imports, iteration, strings, text_cells
from auditor.interpreter.column_sampling import get_column_name
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import (
    Array,
    Class,
    ColumnView,
    Conditional,
    Dictionary,
    Element,
    Function,
    Instance,
    Sequence,
    Slice,
    Value,
    box_value,
    build_sequence,
)
from auditor.ir import graph, tables
from auditor.ir.builder import (
    build_call,
    build_constant,
    build_fill,
    build_input,
    build_node,
    build_not,
    build_operation,
    build_where,
    reduce_terms,
)
from auditor.ir.events import Comparison
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import FALSE, NONE, TRUE, CarriedNode, ConstantNode, IncompleteNode, Node
from auditor.ir.operations import BOOLEANS, MISSINGNESS, Op

_ARITHMETIC_OPERATORS = {
    "Add": Op.ADD,
    "Subtract": Op.SUB,
    "Multiply": Op.MUL,
    "Divide": Op.DIV,
    "FloorDivide": Op.FLOORDIV,
    "Modulo": Op.MOD,
    "Power": Op.POW,
    "BitAnd": Op.AND,
    "BitOr": Op.OR,
}
# The stem of the special method of each operator.
_OPERATOR_METHODS = {name: op.value for name, op in _ARITHMETIC_OPERATORS.items()} | {
    "Divide": "truediv",
    "MatrixMultiply": "matmul",
}


def evaluate_expression(interpreter: Interpreter, syntax: cst.BaseExpression) -> Value:
    interpreter.count_step()
    handler = EXPRESSION_HANDLERS.get(type(syntax), Interpreter.report_unsupported_syntax)
    return interpreter.attach_site(syntax, handler(interpreter, syntax))


def apply_binary_operator(interpreter: Interpreter, operator: str, left: Value, right: Value) -> Value:
    method = _OPERATOR_METHODS.get(operator)
    if result := (
        interpreter.call_special_method(left, f"__{method}__", right)
        or interpreter.call_special_method(right, f"__r{method}__", left)
        or _apply_container_operator(interpreter, operator, left, right)
    ):
        return result
    first, second = interpreter.to_node(left), interpreter.to_node(right)
    if strings.is_string(first) or (strings.is_string(second) and operator in ("Add", "Divide")):
        return strings.apply_string_operator(interpreter, operator, first, right)
    if operator == "MatrixMultiply":
        return interpreter.stubs.multiply_matrices(interpreter, first, second)
    if operator in _ARITHMETIC_OPERATORS:
        return apply_arithmetic(interpreter, _ARITHMETIC_OPERATORS[operator], first, second)
    return build_call(operator, first, second)


def _apply_container_operator(
    interpreter: Interpreter, operator: str, left: Value, right: Value
) -> Value | None:
    match operator, left, right:
        case "Add", Sequence() as first, Sequence() as second:
            return Sequence(first.elements + second.elements, is_tuple=first.is_tuple)
        case "BitOr", Sequence() as first, Sequence() as second:
            return access.remove_duplicates(Sequence(first.elements + second.elements))
        case "Subtract" | "BitAnd", Sequence() as first, Sequence():
            test = "In" if operator == "BitAnd" else "NotIn"
            flags = [apply_comparison(interpreter, test, element.value, right) for element in first.elements]
            return access.filter_elements(interpreter, first.elements, flags)
        case _, Dictionary() as mapping, Dictionary() as other:
            return Dictionary(mapping.slots | other.slots, is_literal=mapping.is_literal and other.is_literal)
        case "Multiply", Sequence() as first, _:
            return _repeat_sequence(interpreter, first, interpreter.to_node(right))
        case "Multiply", ConstantNode(payload=int()) as count, Sequence() as second:
            return _repeat_sequence(interpreter, second, count)
    return None


def _repeat_sequence(interpreter: Interpreter, sequence: Sequence, count_node: Node) -> Value | None:
    count, values = graph.get_integer_constant(count_node), sequence.known_values
    max_length = iteration.MAX_UNROLLED_RANGE if len(sequence.elements) == 1 else tables.MAX_COLUMNS
    if count is not None and max(len(sequence.elements), 1) * count <= max_length:
        return Sequence(sequence.elements * max(count, 0), is_tuple=sequence.is_tuple)
    content = interpreter.to_node(sequence)
    if len(sequence.elements) == 1:
        if values and (not isinstance(values[0], Node | Array) or content.args[0].op is Op.TABLE):
            return iteration.create_iterable(iteration.repeat_value(values[0], count))
        value = content.args[0] if content.op is Op.TABLE and content.args else content
        return build_fill(value, count_node, interpreter.syntax)
    if values and all(map(get_column_name, values)):
        return iteration.create_iterable(iteration.repeat_iterable(sequence, count))
    return None if count is None else build_input()


def apply_arithmetic(interpreter: Interpreter, op: Op, first: Node, second: Node) -> Node:
    if op is Op.ADD and (
        selection := _match_arithmetic_selection(strip_row_selection(first), strip_row_selection(second))
    ):
        return interpreter.build_selection(*selection)
    if (
        op is Op.MUL
        and strip_row_selection(first).op in BOOLEANS
        and strip_row_selection(second).op in BOOLEANS
    ):
        op = Op.AND
    if op is Op.DIV and (slope := interpreter.stubs.recognize_slope(interpreter, first, second)):
        return slope
    return tables.broadcast_operation(op, first, second)


def _match_arithmetic_selection(first: Node, second: Node) -> tuple[Node, Node, Node] | None:
    """Return the condition and branches of `mask * a + (1 - mask) * b` or `b + mask * (a - b)`."""

    def iter_masked_factors(term: Node) -> Iterable[tuple[Node, Node]]:
        for mask, value in (term.args, term.args[::-1]) if term.op is Op.MUL else ():
            if (
                mask.op is Op.SUB
                and graph.get_numeric_constant(mask.args[0]) == 1
                and mask.args[1].op in BOOLEANS
            ):
                yield build_not(mask.args[1]), value
            elif mask.op in BOOLEANS:
                yield mask, value

    for mask, value in iter_masked_factors(second):
        if value.op is Op.SUB and value.args[1] is first:
            return mask, value.args[0], first
        if mask.op in MISSINGNESS and value.has_draw and not list(iter_masked_factors(first)):
            return mask, build_operation(Op.ADD, first, value), first
        for other_mask, other in iter_masked_factors(first):
            if other_mask is build_not(mask):
                return mask, value, other
    return None


def apply_comparison(interpreter: Interpreter, operator: str, left: Value, right: Value) -> Node:
    if operator in ("NotEqual", "IsNot", "NotIn"):
        positive = {"NotEqual": "Equal", "IsNot": "Is", "NotIn": "In"}[operator]
        return tables.broadcast_operation(Op.NOT, apply_comparison(interpreter, positive, left, right))
    if operator == "In":
        return access.build_membership_test(interpreter, right, left)
    if operator == "Is" and all(isinstance(side, Instance | Class | Function) for side in (left, right)):
        return build_constant(left is right)
    if operator in ("Is", "Equal") and isinstance(left, Conditional):
        return interpreter.to_node(
            interpreter.run_alternatives(
                left, lambda option: apply_comparison(interpreter, operator, option, right)
            )
        )
    if operator == "Is" and right is NONE:
        return (
            _build_none_test(interpreter.to_node(left), {})
            if isinstance(left, Node | Array | ColumnView)
            else FALSE
        )
    first, second = interpreter.to_node(left), interpreter.to_node(right)
    if operator in ("Equal", "Is"):
        return (
            build_not(tables.build_missing_mask(first))
            if first is second and first.op is Op.INCOMPLETE
            else tables.broadcast_function(text_cells.build_equality, first, second)
        )
    op = Op.LE if operator.endswith("Equal") else Op.LT
    return (
        tables.broadcast_operation(op, first, second)
        if operator.startswith("Less")
        else tables.broadcast_operation(op, second, first)
    )


def _build_none_test(value: Node, cache: dict[Node, Node]) -> Node:
    value = strip_row_selection(value)
    if value.op is Op.WHERE:
        if value not in cache:
            cache[value] = build_where(
                value.args[0], *(_build_none_test(arm, cache) for arm in value.args[1:])
            )
        return cache[value]
    if tables.is_loaded_column(value):
        return tables.build_missing_mask(value)
    if isinstance(value, IncompleteNode):
        return tables.build_missing_mask(value) if value.marker == "none" else FALSE
    if isinstance(value, CarriedNode) and value.initial is not NONE and value.loop:
        return FALSE if _build_none_test(value.initial, cache) is FALSE else build_node(Op.EQ, value, NONE)
    if value.op in (Op.INPUT, Op.CARRIED, Op.ITEM, Op.CALL, Op.OPAQUE):
        return build_node(Op.EQ, value, NONE)
    return build_constant(value is NONE)


def _evaluate_comparison(interpreter: Interpreter, syntax: cst.Comparison) -> Value:
    left, results = evaluate_expression(interpreter, syntax.left), []
    for target in syntax.comparisons:
        right = evaluate_expression(interpreter, target.comparator)
        results.append(apply_comparison(interpreter, type(target.operator).__name__, left, right))
        left = right
        if (
            test := strip_row_selection(next(iter(tables.flatten_columns(results[-1])), FALSE))
        ).has_draw and test.op in (Op.LT, Op.LE):
            interpreter.syntax = syntax
            interpreter.emit(Comparison, test)
    return reduce_terms(results, Op.AND)


def _evaluate_binary_operation(interpreter: Interpreter, syntax: cst.BinaryOperation) -> Value:
    left, right = (
        evaluate_expression(interpreter, syntax.left),
        evaluate_expression(interpreter, syntax.right),
    )
    interpreter.syntax = syntax
    return apply_binary_operator(interpreter, type(syntax.operator).__name__, left, right)


def _evaluate_boolean_operation(interpreter: Interpreter, syntax: cst.BooleanOperation) -> Value:
    left = evaluate_expression(interpreter, syntax.left)
    test, is_and = (
        interpreter.resolve_condition(interpreter.to_condition(left)),
        isinstance(syntax.operator, cst.And),
    )
    if isinstance(test, ConstantNode):
        return evaluate_expression(interpreter, syntax.right) if test.value == is_and else left
    right = evaluate_expression(interpreter, syntax.right)
    if (
        not is_and
        and strip_row_selection(interpreter.to_node(left)).op not in BOOLEANS
        and not isinstance(right, Node | Array)
    ):
        # `given or default`, where the default shows what kind of object is meant.
        return right
    if (
        not is_and
        and strip_row_selection(interpreter.to_node(left)).op not in BOOLEANS
        and strip_row_selection(interpreter.to_node(right)).op not in BOOLEANS
    ):
        return left
    return build_operation(Op.AND if is_and else Op.OR, test, interpreter.to_condition(right))


def _evaluate_unary_operation(interpreter: Interpreter, syntax: cst.UnaryOperation) -> Value:
    value = evaluate_expression(interpreter, syntax.expression)
    if isinstance(syntax.operator, cst.Not):
        return build_not(interpreter.to_condition(value))
    if isinstance(syntax.operator, cst.Plus):
        return value
    return tables.broadcast_operation(
        Op.NEG if isinstance(syntax.operator, cst.Minus) else Op.NOT, interpreter.to_node(value)
    )


def _evaluate_conditional(interpreter: Interpreter, syntax: cst.IfExp) -> Value:
    condition = interpreter.to_condition(evaluate_expression(interpreter, syntax.test))
    interpreter.syntax = syntax
    return interpreter.run_branches(
        condition,
        lambda: evaluate_expression(interpreter, syntax.body),
        lambda: evaluate_expression(interpreter, syntax.orelse),
    )


def _evaluate_name(interpreter: Interpreter, syntax: cst.Name) -> Value:
    return {"True": TRUE, "False": FALSE, "None": NONE}.get(syntax.value) or imports.look_up_name(
        interpreter, syntax.value
    )


def _evaluate_attribute(interpreter: Interpreter, syntax: cst.Attribute) -> Value:
    owner = evaluate_expression(interpreter, syntax.value)
    interpreter.syntax = syntax
    return access.get_attribute(interpreter, owner, syntax.attr.value)


def evaluate_subscript_key(interpreter: Interpreter, syntax: cst.Subscript) -> Value:
    syntax_before = interpreter.syntax

    def evaluate_part(index: cst.BaseSlice) -> Value:
        if isinstance(index, cst.Index):
            return evaluate_expression(interpreter, index.value)
        assert isinstance(index, cst.Slice)
        return Slice(
            *(
                interpreter.to_node(evaluate_expression(interpreter, bound)) if bound else NONE
                for bound in (index.lower, index.upper, index.step)
            )
        )

    parts = [evaluate_part(element.slice) for element in syntax.slice]
    interpreter.syntax = syntax_before
    return parts[0] if len(parts) == 1 else build_sequence(parts, is_tuple=True)


def _evaluate_subscript(interpreter: Interpreter, syntax: cst.Subscript) -> Value:
    owner = evaluate_expression(interpreter, syntax.value)
    interpreter.syntax = syntax
    return access.get_item(interpreter, owner, evaluate_subscript_key(interpreter, syntax))


def _evaluate_collection(interpreter: Interpreter, syntax: cst.List | cst.Tuple | cst.Set) -> Value:
    elements: list[Element] = []
    for element in syntax.elements:
        value = evaluate_expression(interpreter, element.value)
        elements += (
            iteration.get_elements(interpreter, value)
            if isinstance(element, cst.StarredElement)
            else [Element(box_value(value))]
        )
    sequence = Sequence(tuple(elements), is_tuple=isinstance(syntax, cst.Tuple))
    return access.remove_duplicates(sequence) if isinstance(syntax, cst.Set) else sequence


def _evaluate_dictionary(interpreter: Interpreter, syntax: cst.Dict) -> Value:
    result, is_literal = Dictionary(), bool(syntax.elements)
    for element in syntax.elements:
        if isinstance(element, cst.DictElement):
            key = evaluate_expression(interpreter, element.key)
            access.set_item(interpreter, result, key, evaluate_expression(interpreter, element.value))
        else:
            unpacked = evaluate_expression(interpreter, element.value)
            result.slots.update(access.to_mapping(interpreter, unpacked))
            is_literal &= isinstance(unpacked, Dictionary) and unpacked.is_literal
    result.is_literal = is_literal
    return result


def _evaluate_number(_: Interpreter, syntax: cst.Integer | cst.Float) -> Value:
    return build_constant(float(syntax.value) if isinstance(syntax, cst.Float) else int(syntax.value, 0))


def _evaluate_concatenated_string(interpreter: Interpreter, syntax: cst.ConcatenatedString) -> Value:
    parts = [evaluate_expression(interpreter, part) for part in (syntax.left, syntax.right)]
    return strings.concatenate_strings(list(map(interpreter.to_node, parts)))


def _evaluate_named_expression(interpreter: Interpreter, syntax: cst.NamedExpr) -> Value:
    value = box_value(evaluate_expression(interpreter, syntax.value))
    scope = interpreter.scope
    while scope.is_comprehension and scope.parent:
        scope = scope.parent
    name = cst.ensure_type(syntax.target, cst.Name).value
    access.store_slot(interpreter, scope.nonlocal_scopes.get(name, scope), name, value)
    return value


EXPRESSION_HANDLERS: dict[type, Callable[[Interpreter, Any], Value]] = {
    cst.Name: _evaluate_name,
    cst.Attribute: _evaluate_attribute,
    cst.Subscript: _evaluate_subscript,
    cst.Call: calls.evaluate_call,
    cst.BinaryOperation: _evaluate_binary_operation,
    cst.UnaryOperation: _evaluate_unary_operation,
    cst.BooleanOperation: _evaluate_boolean_operation,
    cst.Comparison: _evaluate_comparison,
    cst.IfExp: _evaluate_conditional,
    cst.Integer: _evaluate_number,
    cst.Float: _evaluate_number,
    cst.SimpleString: strings.evaluate_string_literal,
    cst.ConcatenatedString: _evaluate_concatenated_string,
    cst.FormattedString: strings.evaluate_formatted_string,
    cst.Ellipsis: lambda interpreter, syntax: Slice(NONE, NONE, NONE),
    cst.List: _evaluate_collection,
    cst.Tuple: _evaluate_collection,
    cst.Set: _evaluate_collection,
    cst.Dict: _evaluate_dictionary,
    cst.ListComp: for_loops.evaluate_comprehension,
    cst.SetComp: for_loops.evaluate_comprehension,
    cst.GeneratorExp: for_loops.evaluate_comprehension,
    cst.DictComp: for_loops.evaluate_comprehension,
    cst.StarredDictComp: for_loops.evaluate_comprehension,
    cst.Lambda: calls.define_function,
    cst.NamedExpr: _evaluate_named_expression,
    cst.Await: lambda interpreter, syntax: evaluate_expression(interpreter, syntax.expression),
    cst.Yield: for_loops.evaluate_yield,
}
