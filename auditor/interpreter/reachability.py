"""Finds the branches that a string setting did not select, but that another value of it would."""

import re
from collections.abc import Iterable

import libcst as cst

from auditor.catalog.library_names import DRAWS
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import Value
from auditor.ir.graph import get_string_constant

_DRAW_CALL_PATTERN = re.compile(rf"\b(?:{'|'.join(sorted(DRAWS))})\(")


def run_branch(interpreter: Interpreter, suite: cst.BaseSuite) -> None:
    interpreter.visited_branches.add(suite)
    interpreter.run_block(suite.body)


def record_if(interpreter: Interpreter, statement: cst.If) -> None:
    """Record the branches of `statement` if it compares a variable or attribute with a string literal."""
    match statement.test:
        case cst.Comparison(
            left=cst.Name() | cst.Attribute(value=cst.Name()) as setting,
            comparisons=[
                cst.ComparisonTarget(operator=cst.Equal(), comparator=cst.SimpleString() as literal)
            ],
        ):
            suites = [
                statement.body,
                *([statement.orelse.body] if isinstance(statement.orelse, cst.Else) else []),
            ]
            subject = interpreter.evaluate(setting)
            _record_choice(interpreter, subject, [literal.raw_value], suites)


def record_cases(interpreter: Interpreter, statement: cst.Match, subject: Value) -> None:
    literals = [
        case.pattern.value.raw_value
        for case in statement.cases
        if isinstance(case.pattern, cst.MatchValue) and isinstance(case.pattern.value, cst.SimpleString)
    ]
    _record_choice(interpreter, subject, literals, [case.body for case in statement.cases])


def _record_choice(
    interpreter: Interpreter, subject: Value, literals: list[str], suites: Iterable[cst.BaseSuite]
) -> None:
    selected, assumptions = get_string_constant(interpreter.to_node(subject)), interpreter.assumptions
    if selected is None or selected in assumptions.header_columns:
        return
    options = [name for name, default in assumptions.option_defaults.items() if default == selected]
    for name in options:
        assumptions.alternatives |= {(name, literal): None for literal in literals if literal != selected}
    if not options and interpreter.scope.function:
        interpreter.selectable_branches |= dict.fromkeys(suites, interpreter.scope.function)


def find_partly_interpreted_functions(interpreter: Interpreter) -> set[cst.CSTNode]:
    """Return the functions with a branch that draws random values and that no call selected."""
    return {
        function.syntax
        for suite, function in interpreter.selectable_branches.items()
        if suite not in interpreter.visited_branches
        and _DRAW_CALL_PATTERN.search(function.scope.module.get_code(suite))
    }
