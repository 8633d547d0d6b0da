"""Generators. The body of a `for` or `with` statement that consumes one runs at each `yield`.

Any other generator runs to its end when it is called, and its values are collected in a list.
"""

from collections.abc import Callable

from auditor.interpreter import loops
from auditor.interpreter.heap import UNSET
from auditor.interpreter.interpreter import RETURNED, Interpreter
from auditor.interpreter.values import Value
from auditor.ir.builder import build_or
from auditor.ir.nodes import FALSE, Node


class Consumer:
    """Runs `visit` in the current scope for each value that a generator yields."""

    def __init__(self, interpreter: Interpreter, visit: Callable[[Value], None], *, is_loop: bool) -> None:
        self._interpreter, self._visit, self._is_loop = interpreter, visit, is_loop
        self._scope, self._stack = interpreter.scope, list(interpreter.stack)
        self._calls = interpreter.context.calls
        self.has_run = False
        self.break_condition = FALSE

    def __call__(self, value: Value) -> None:
        interpreter, generator_scope = self._interpreter, self._interpreter.scope
        saved = interpreter.stack, interpreter.syntax, interpreter.statement
        interpreter.scope, interpreter.stack, self.has_run = self._scope, self._stack, True
        try:
            with interpreter.override_context(calls=self._calls):
                stop_condition = self._run_body(value)
        finally:
            interpreter.scope = generator_scope
            interpreter.stack, interpreter.syntax, interpreter.statement = saved
        if stop_condition is not FALSE:
            interpreter.heap.write(generator_scope, RETURNED, stop_condition)

    def _run_body(self, value: Value) -> Node:
        """Return the condition under which the generator is not resumed."""
        if RETURNED in self._scope.slots:
            self._interpreter.heap.write(self._scope, RETURNED, UNSET)
        self._visit(value)
        if not self._is_loop:
            return FALSE
        self.break_condition = loops.pop_break_condition(self._interpreter)
        return build_or(self.break_condition, self._scope.slots.get(RETURNED, FALSE))
