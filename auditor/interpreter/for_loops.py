"""The `for` statement, comprehensions and `yield`, all of which may drive a generator."""

from collections.abc import Callable

import libcst as cst

from auditor.interpreter import access, calls, indexing, iteration, loops
from auditor.interpreter.generators import Consumer
from auditor.interpreter.interpreter import YIELDED, Interpreter, clear_exit_flags, get_exit_condition
from auditor.interpreter.values import Dictionary, Scope, Sequence, Value
from auditor.ir.builder import build_and, build_or
from auditor.ir.nodes import FALSE, NONE, TRUE, Node

type Comprehension = cst.ListComp | cst.SetComp | cst.GeneratorExp | cst.DictComp | cst.StarredDictComp


def _iterate_expression(
    interpreter: Interpreter,
    iterable: cst.BaseExpression,
    visit: Callable[[Value], None],
    collection: Sequence | Dictionary | None = None,
) -> Node:
    """Call `visit` for the elements of `iterable`, and return the condition under which the loop breaks."""
    if not isinstance(iterable, cst.Call):
        return loops.run_loop(interpreter, interpreter.evaluate(iterable), visit, collection)
    consumer = Consumer(interpreter, visit, is_loop=True)
    source = interpreter.attach_site(iterable, calls.evaluate_call(interpreter, iterable, consumer))
    if not consumer.has_run:
        return loops.run_loop(interpreter, source, visit, collection)
    iteration.get_iteration(interpreter, source)
    return consumer.break_condition


def run_for(interpreter: Interpreter, statement: cst.For) -> None:
    def visit(element: Value) -> None:
        interpreter.assign(statement.target, element)
        interpreter.run_block(statement.body.body)

    break_condition = _iterate_expression(interpreter, statement.iter, visit)
    if statement.orelse:
        block = statement.orelse.body.body

        def run_else() -> None:
            clear_exit_flags(interpreter)
            interpreter.run_block(block)

        interpreter.run_branches(
            build_or(break_condition, get_exit_condition(interpreter)), lambda: None, run_else
        )


def evaluate_comprehension(interpreter: Interpreter, syntax: Comprehension) -> Value:
    result = Dictionary() if isinstance(syntax, cst.DictComp | cst.StarredDictComp) else Sequence()

    def append_value(value: Value) -> None:
        assert isinstance(result, Sequence)
        access.append_element(interpreter, result, value)

    def add_element() -> None:
        match syntax:
            case cst.DictComp():
                access.set_item(
                    interpreter, result, interpreter.evaluate(syntax.key), interpreter.evaluate(syntax.value)
                )
            case cst.StarredDictComp():
                for key, value in access.to_mapping(interpreter, interpreter.evaluate(syntax.value)).items():
                    access.store_slot(interpreter, result, key, value)
            case (
                cst.ListComp(elt=cst.StarredElement() as starred)
                | cst.SetComp(elt=cst.StarredElement() as starred)
                | cst.GeneratorExp(elt=cst.StarredElement() as starred)
            ):
                _iterate_expression(interpreter, starred.value, append_value, result)
            case _:
                append_value(interpreter.evaluate(syntax.elt))

    def run_clause(clause: cst.CompFor | None) -> None:
        if clause is None:
            return add_element()

        def visit(element: Value) -> None:
            interpreter.assign(clause.target, element)
            condition = TRUE
            for test in clause.ifs:
                if condition is not FALSE:
                    condition = build_and(
                        condition, interpreter.to_condition(interpreter.evaluate(test.test))
                    )
            interpreter.run_branches(condition, lambda: run_clause(clause.inner_for_in), lambda: None)

        _iterate_expression(interpreter, clause.iter, visit, result)
        return None

    outer = interpreter.scope
    interpreter.scope = Scope(outer.module, outer)
    interpreter.scope.function, interpreter.scope.receiver = outer.function, outer.receiver
    interpreter.scope.is_comprehension = True
    try:
        run_clause(syntax.for_in)
    finally:
        interpreter.scope = outer
    return (
        access.remove_duplicates(result)
        if isinstance(syntax, cst.SetComp) and isinstance(result, Sequence)
        else result
    )


def evaluate_yield(interpreter: Interpreter, syntax: cst.Yield) -> Value:
    scope = interpreter.scope
    output = scope.slots.get(YIELDED) or Sequence()
    output.is_generator = True

    def yield_value(value: Value) -> None:
        interpreter.syntax = syntax
        if scope.consumer is None:
            access.append_element(interpreter, output, value, is_shared=False)
        else:
            indexing.emit_record(interpreter, output, value)
            scope.consumer(value)

    if isinstance(syntax.value, cst.From):
        _iterate_expression(interpreter, syntax.value.item, yield_value)
    else:
        yield_value(interpreter.evaluate(syntax.value) if syntax.value else NONE)
    return NONE
