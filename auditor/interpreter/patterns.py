"""The `match` statement."""

from collections.abc import Callable
from typing import Any

import libcst as cst

from auditor.interpreter import access, classes, expressions, indexing, loops, reachability
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import (
    Class,
    Dictionary,
    Instance,
    Sequence,
    Value,
    build_sequence,
    find_class_member,
)
from auditor.ir.builder import build_and, build_constant, build_opaque, reduce_terms
from auditor.ir.graph import get_string_constant
from auditor.ir.nodes import FALSE, TRUE, Node
from auditor.ir.operations import Op


def run_match(interpreter: Interpreter, statement: cst.Match) -> None:
    subject = interpreter.evaluate(statement.subject)
    reachability.record_cases(interpreter, statement, subject)

    def run_cases(index: int) -> None:
        if index == len(statement.cases):
            return
        case = statement.cases[index]
        condition = interpreter.to_condition(_match_pattern(interpreter, case.pattern, subject))
        if case.guard and condition is not FALSE:
            guard = interpreter.evaluate(case.guard)
            condition = build_and(condition, interpreter.to_condition(guard))
        interpreter.run_branches(
            condition, lambda: reachability.run_branch(interpreter, case.body), lambda: run_cases(index + 1)
        )

    run_cases(0)


def _match_pattern(interpreter: Interpreter, pattern: cst.MatchPattern, subject: Value) -> Node:
    """Bind the names in `pattern`, and return the condition under which it matches `subject`."""
    handler = PATTERN_HANDLERS.get(type(pattern))
    return (
        handler(interpreter, pattern, subject) if handler else interpreter.report_unsupported_syntax(pattern)
    )


def _match_value(
    interpreter: Interpreter, pattern: cst.MatchValue | cst.MatchSingleton, subject: Value
) -> Node:
    operator = "Is" if isinstance(pattern, cst.MatchSingleton) else "Equal"
    expected = interpreter.evaluate(pattern.value)
    return expressions.apply_comparison(interpreter, operator, subject, expected)


def _match_alternatives(interpreter: Interpreter, pattern: cst.MatchOr, subject: Value) -> Node:
    conditions = [FALSE]
    for option in pattern.patterns:
        if conditions[-1] is not TRUE:
            conditions.append(_match_pattern(interpreter, option.pattern, subject))
    return reduce_terms(conditions, Op.OR)


def _match_capture(interpreter: Interpreter, pattern: cst.MatchAs, subject: Value) -> Node:
    condition = _match_pattern(interpreter, pattern.pattern, subject) if pattern.pattern else TRUE
    if pattern.name and condition is not FALSE:
        access.bind_name(interpreter, pattern.name.value, subject)
    return condition


def _match_sequence(
    interpreter: Interpreter, pattern: cst.MatchList | cst.MatchTuple, subject: Value
) -> Node:
    parts = list(pattern.patterns)
    star_index = next((index for index, part in enumerate(parts) if isinstance(part, cst.MatchStar)), None)
    known = subject.known_values if isinstance(subject, Sequence) else None
    if known is not None and (
        len(known) != len(parts) if star_index is None else len(known) < len(parts) - 1
    ):
        return FALSE
    conditions = [TRUE if known is not None else _test_unknown_shape(interpreter, subject)]
    if conditions[0] is FALSE:
        return FALSE
    values = loops.unpack_targets(interpreter, subject, len(parts), star_index)
    for part, value in zip(parts, values, strict=True):
        if isinstance(part, cst.MatchSequenceElement):
            conditions.append(_match_pattern(interpreter, part.value, value))
        elif part.name:
            access.bind_name(interpreter, part.name.value, value)
    return build_and(*conditions)


def _match_mapping(interpreter: Interpreter, pattern: cst.MatchMapping, subject: Value) -> Node:
    conditions = [TRUE if isinstance(subject, Dictionary) else _test_unknown_shape(interpreter, subject)]
    remaining = access.to_mapping(interpreter, subject)
    for element in pattern.elements:
        key = interpreter.evaluate(element.key)
        if isinstance(subject, Dictionary):
            conditions.append(access.build_membership_test(interpreter, subject, key))
        if FALSE in conditions:
            return FALSE
        remaining.pop(indexing.to_dictionary_key(interpreter, key), None)
        conditions.append(
            _match_pattern(interpreter, element.pattern, access.get_item(interpreter, subject, key))
        )
    if pattern.rest:
        access.bind_name(interpreter, pattern.rest.value, Dictionary(remaining))
    return build_and(*conditions)


def _match_class(interpreter: Interpreter, pattern: cst.MatchClass, subject: Value) -> Node:
    class_ = interpreter.evaluate(pattern.cls)
    condition = classes.test_instance(interpreter, subject, class_) or interpreter.to_condition(
        build_opaque(interpreter.to_node(subject))
    )
    if condition is FALSE:
        return FALSE
    names = _get_match_arguments(interpreter, class_)
    parts = [
        *(
            (names[index] if index < len(names) else None, part.value)
            for index, part in enumerate(pattern.patterns)
        ),
        *((part.key.value, part.pattern) for part in pattern.kwds),
    ]
    conditions = [
        _match_pattern(
            interpreter, part, access.get_attribute(interpreter, subject, name) if name else subject
        )
        for name, part in parts
    ]
    return build_and(condition, *conditions)


def _get_match_arguments(interpreter: Interpreter, class_: Value) -> list[str | None]:
    if not isinstance(class_, Class):
        return []
    declared = find_class_member(class_, "__match_args__") or build_sequence(
        map(build_constant, class_.collect_fields())
    )
    names = loops.unpack_value(interpreter, declared, None) or []
    return [get_string_constant(interpreter.to_node(name)) for name in names]


def _test_unknown_shape(interpreter: Interpreter, subject: Value) -> Node:
    node = interpreter.to_node(subject)
    is_other_type = node.op is Op.CONSTANT or isinstance(subject, Dictionary | Instance)
    return FALSE if is_other_type else interpreter.to_condition(build_opaque(node))


PATTERN_HANDLERS: dict[type, Callable[[Interpreter, Any, Value], Node]] = {
    cst.MatchValue: _match_value,
    cst.MatchSingleton: _match_value,
    cst.MatchOr: _match_alternatives,
    cst.MatchAs: _match_capture,
    cst.MatchList: _match_sequence,
    cst.MatchTuple: _match_sequence,
    cst.MatchMapping: _match_mapping,
    cst.MatchClass: _match_class,
}
