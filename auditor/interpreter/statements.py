"""Executes statements. An early exit is a condition, and the following statements run under its negation."""

from collections.abc import Callable
from collections.abc import Sequence as Items
from functools import partial
from typing import Any

import libcst as cst

from auditor.interpreter import (
    access,
    calls,
    classes,
    exceptions,
    expressions,
    for_loops,
    imports,
    loops,
    patterns,
    reachability,
)
from auditor.interpreter.column_sampling import get_column_name
from auditor.interpreter.heap import UNSET
from auditor.interpreter.interpreter import (
    BROKE,
    CONTINUED,
    RAISED,
    RESULT,
    RETURNED,
    Interpreter,
    get_exit_condition,
    resume_block,
)
from auditor.interpreter.values import (
    Array,
    Dictionary,
    Instance,
    LibraryObject,
    Sequence,
    Slice,
    Value,
    box_value,
)
from auditor.ir import graph, tables
from auditor.ir.builder import build_row_selection
from auditor.ir.nodes import FALSE, NONE, TRUE, Node
from auditor.ir.operations import Op

Statement = cst.BaseStatement | cst.BaseSmallStatement


def run_block(interpreter: Interpreter, block: Items[Statement]) -> None:
    for index, statement in enumerate(block, 1):
        if not isinstance(statement, cst.SimpleStatementLine):
            interpreter.syntax = interpreter.statement = statement
        STATEMENT_HANDLERS.get(type(statement), Interpreter.report_unsupported_syntax)(interpreter, statement)
        exit_condition = get_exit_condition(interpreter)
        if exit_condition is not FALSE:
            if index < len(block):
                interpreter.run_branches(
                    exit_condition, lambda: None, partial(resume_block, interpreter, block[index:])
                )
            return


def assign_target(interpreter: Interpreter, target: cst.BaseExpression, value: Value) -> None:
    match target:
        case cst.Name():
            access.bind_name(interpreter, target.value, value)
        case cst.Attribute():
            access.set_attribute(
                interpreter,
                interpreter.evaluate(target.value),
                target.attr.value,
                value,
            )
        case cst.Subscript():
            owner = interpreter.evaluate(target.value)
            # A slice of columns is a view, so writing to it writes to the array.
            is_view = (
                isinstance(owner, Node)
                and tables.get_kind(owner) == "matrix"
                and isinstance(target.value, cst.Subscript)
                and all(isinstance(part.slice, cst.Slice) for part in target.value.slice)
            )
            owner = box_value(owner) if is_view else owner
            access.set_item(
                interpreter, owner, expressions.evaluate_subscript_key(interpreter, target), value
            )
            if is_view:
                assign_target(interpreter, target.value, owner)
        case cst.Tuple() | cst.List():
            _assign_unpacked(interpreter, target.elements, value)


def _assign_unpacked(interpreter: Interpreter, targets: Items[cst.BaseElement], value: Value) -> None:
    star_index = next(
        (index for index, target in enumerate(targets) if isinstance(target, cst.StarredElement)), None
    )
    for target, part in zip(
        targets, loops.unpack_targets(interpreter, value, len(targets), star_index), strict=False
    ):
        assign_target(interpreter, target.value, part)


def _run_assignment(interpreter: Interpreter, statement: cst.Assign) -> None:
    value = box_value(interpreter.evaluate(statement.value))
    interpreter.syntax = statement
    for target in statement.targets:
        assign_target(interpreter, target.target, value)


def _run_annotated_assignment(interpreter: Interpreter, statement: cst.AnnAssign) -> None:
    if statement.value:
        assign_target(interpreter, statement.target, interpreter.evaluate(statement.value))


def _run_augmented_assignment(interpreter: Interpreter, statement: cst.AugAssign) -> None:
    old, operand = (
        interpreter.evaluate(statement.target),
        interpreter.evaluate(statement.value),
    )
    interpreter.syntax = statement
    if (
        isinstance(old, Node)
        and graph.strip_row_selection(old).op is Op.WHERE
        and graph.strip_row_selection(old).args[0] is graph.get_row_mask(old)
    ):
        # These rows hold what was just written to them.
        old = build_row_selection(graph.strip_row_selection(old).args[1], graph.get_row_mask(old))
    operator = type(statement.operator).__name__.removesuffix("Assign")
    new = interpreter.attach_site(
        statement, expressions.apply_binary_operator(interpreter, operator, old, operand)
    )
    if isinstance(old, Sequence) and isinstance(new, Sequence) and not old.is_tuple:
        interpreter.heap.write(old, "elements", new.elements)
    elif isinstance(old, Dictionary) and isinstance(operand, Dictionary):
        access.call_method(interpreter, old, "update", [operand])
    elif isinstance(old, Array) and tables.get_kind(interpreter.to_node(old)):
        interpreter.heap.write(old, "content", interpreter.to_node(new))
    else:
        # A value of unknown shape may be a scalar, which other names would keep.
        assign_target(interpreter, statement.target, new)


def _run_if(interpreter: Interpreter, statement: cst.If) -> None:
    def run_else() -> None:
        if isinstance(statement.orelse, cst.If):
            run_block(interpreter, [statement.orelse])
        elif statement.orelse:
            reachability.run_branch(interpreter, statement.orelse.body)

    reachability.record_if(interpreter, statement)
    tested_columns = interpreter.assumptions.tested_columns
    test_count = len(tested_columns)
    test = interpreter.evaluate(statement.test)
    condition = interpreter.resolve_condition(interpreter.to_condition(test))
    # The columns that were assumed to be incomplete, and that the test examines or lists.
    suspects: list[str | None] = [*tested_columns[test_count:]]
    if isinstance(test, Sequence):
        suspects += (get_column_name(element.value) for element in test.elements)
    interpreter.run_branches(
        condition, partial(reachability.run_branch, interpreter, statement.body), run_else
    )
    if interpreter.scope.slots.get(RAISED) is TRUE and not interpreter.handler_depth:
        interpreter.assumptions.mark_complete(suspects)


def _run_return(interpreter: Interpreter, statement: cst.Return) -> None:
    interpreter.heap.write(
        interpreter.scope,
        RESULT,
        interpreter.evaluate(statement.value) if statement.value else NONE,
    )
    interpreter.heap.write(interpreter.scope, RETURNED, TRUE)


def _declare_nonlocal_names(interpreter: Interpreter, statement: cst.Global | cst.Nonlocal) -> None:
    for item in statement.names:
        scope = interpreter.scope.globals if isinstance(statement, cst.Global) else interpreter.scope.parent
        while scope and scope.parent and item.name.value not in scope.slots:
            scope = scope.parent
        interpreter.scope.nonlocal_scopes[item.name.value] = scope or interpreter.scope


def _run_delete(interpreter: Interpreter, statement: cst.Del) -> None:
    _delete_target(interpreter, statement.target)


def _delete_target(interpreter: Interpreter, target: cst.BaseExpression) -> None:
    match target:
        case cst.Tuple() | cst.List():
            for element in target.elements:
                _delete_target(interpreter, element.value)
        case cst.Attribute():
            owner = interpreter.evaluate(target.value)
            if isinstance(owner, Instance):
                interpreter.heap.write(owner, target.attr.value, UNSET)
        case cst.Subscript():
            owner = interpreter.evaluate(target.value)
            _delete_item(interpreter, owner, expressions.evaluate_subscript_key(interpreter, target))


def _delete_item(interpreter: Interpreter, owner: Value, key: Value) -> None:
    if isinstance(owner, Array):
        name = tables.convert_node_to_key(interpreter.to_node(key))
        interpreter.heap.write(owner, "content", tables.drop_columns(interpreter.to_node(owner), [name]))
    elif isinstance(owner, Dictionary | LibraryObject) or (
        isinstance(owner, Sequence) and not isinstance(key, Slice)
    ):
        access.call_method(interpreter, owner, "pop", [key])
    else:
        interpreter.call_special_method(owner, "__delitem__", key)


def _skip_statement(interpreter: Interpreter, statement: cst.Pass | cst.Assert | cst.TypeAlias) -> None:
    """Do nothing: these statements change no value on a path that continues."""


def _build_exit_handler(name: str) -> Callable[[Interpreter, Any], None]:
    return lambda interpreter, _: interpreter.heap.write(interpreter.scope, name, TRUE)


STATEMENT_HANDLERS: dict[type, Callable[[Interpreter, Any], object]] = {
    cst.SimpleStatementLine: lambda interpreter, line: run_block(interpreter, line.body),
    cst.Expr: lambda interpreter, statement: interpreter.evaluate(statement.value),
    cst.Assign: _run_assignment,
    cst.AnnAssign: _run_annotated_assignment,
    cst.AugAssign: _run_augmented_assignment,
    cst.If: _run_if,
    cst.Match: patterns.run_match,
    cst.For: for_loops.run_for,
    cst.While: loops.run_while,
    cst.Try: exceptions.run_try,
    cst.TryStar: exceptions.run_try,
    cst.With: exceptions.run_with,
    cst.Return: _run_return,
    cst.Break: _build_exit_handler(BROKE),
    cst.Continue: _build_exit_handler(CONTINUED),
    cst.Raise: _build_exit_handler(RAISED),
    cst.FunctionDef: calls.run_function_definition,
    cst.ClassDef: classes.run_class_definition,
    cst.Import: imports.run_import,
    cst.LazyImport: imports.run_import,
    cst.ImportFrom: imports.run_import_from,
    cst.LazyImportFrom: imports.run_import_from,
    cst.Global: _declare_nonlocal_names,
    cst.Nonlocal: _declare_nonlocal_names,
    cst.Del: _run_delete,
    cst.Pass: _skip_statement,
    cst.Assert: _skip_statement,
    cst.TypeAlias: _skip_statement,
}
