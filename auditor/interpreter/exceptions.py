"""The `try` and `with` statements."""

from collections.abc import Callable
from functools import partial

import libcst as cst

from auditor.interpreter import access, generators
from auditor.interpreter.heap import UNSET
from auditor.interpreter.interpreter import EXITS, RAISED, Interpreter, get_exit_condition, resume_block
from auditor.interpreter.values import Instance, LibraryObject, Value, find_class_member
from auditor.ir.builder import build_and, build_input, build_or
from auditor.ir.nodes import FALSE, NONE, TRUE


def run_try(interpreter: Interpreter, statement: cst.Try | cst.TryStar) -> None:
    """Interpret the path without an exception. Each handler is interpreted too, and then rolled back."""
    *leading, last = statement.body.body
    handlers = statement.handlers
    interpreter.handler_depth += len(handlers)
    try:
        interpreter.run_block(leading)
        # Here the values that a handler reads are bound, and the work that it replaces is not yet done.
        for handler in handlers:
            _explore_handler(interpreter, handler)
        _run_unless_exited(interpreter, partial(resume_block, interpreter, [last]))
    finally:
        interpreter.handler_depth -= len(handlers)
    if interpreter.scope.slots.get(RAISED) is TRUE and handlers:
        _run_handler(interpreter, handlers[0])
    elif statement.orelse:
        _run_unless_exited(interpreter, partial(resume_block, interpreter, statement.orelse.body.body))
    if statement.finalbody:
        _run_cleanup(interpreter, statement.finalbody)


def _run_unless_exited(interpreter: Interpreter, run: Callable[[], None]) -> None:
    interpreter.run_branches(get_exit_condition(interpreter), lambda: None, run)


def _explore_handler(interpreter: Interpreter, handler: cst.ExceptHandler | cst.ExceptStarHandler) -> None:
    checkpoint = interpreter.heap.create_checkpoint()
    has_raised = interpreter.to_condition(interpreter.get_symbol(handler, "exception"))
    with interpreter.override_context(guard=build_and(interpreter.context.guard, has_raised)):
        _run_handler(interpreter, handler)
    interpreter.heap.roll_back(checkpoint)


def _run_handler(interpreter: Interpreter, handler: cst.ExceptHandler | cst.ExceptStarHandler) -> None:
    if handler.name:
        interpreter.assign(handler.name.name, build_input())
    resume_block(interpreter, handler.body.body)


def _run_cleanup(interpreter: Interpreter, cleanup: cst.Finally) -> None:
    """Run a `finally` block on every path, and then restore the pending exits."""
    scope = interpreter.scope
    pending = {flag: scope.slots[flag] for flag in EXITS if flag in scope.slots}
    resume_block(interpreter, cleanup.body.body)
    for flag, condition in pending.items():
        merged = build_or(condition, scope.slots.get(flag, FALSE))
        interpreter.heap.write(scope, flag, UNSET if merged is FALSE else merged)


def run_with(interpreter: Interpreter, statement: cst.With, start: int = 0) -> None:
    if start == len(statement.items):
        return interpreter.run_block(statement.body.body)
    item = statement.items[start]

    def run_body(value: Value) -> None:
        interpreter.syntax = interpreter.statement = statement
        if item.asname:
            interpreter.assign(item.asname.name, value)
        run_with(interpreter, statement, start + 1)

    def call_method(name: str, *args: Value) -> Value:
        interpreter.syntax, interpreter.statement = item.item, statement
        return interpreter.call(access.get_attribute(interpreter, manager, name), args)

    manager = interpreter.evaluate(item.item)
    if isinstance(manager, LibraryObject) and manager.kind == "context manager":
        consumer = generators.Consumer(interpreter, run_body, is_loop=False)
        manager.slots["run"](consumer)
        if not consumer.has_run:
            run_body(interpreter.report_unsupported("this context manager never reaches its `yield`"))
        return None
    for enter, leave in (("__enter__", "__exit__"), ("__aenter__", "__aexit__")):
        if isinstance(manager, Instance) and find_class_member(manager.class_, enter):
            run_body(call_method(enter))
            call_method(leave, NONE, NONE, NONE)
            return None
    return run_body(manager)
