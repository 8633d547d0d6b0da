"""Adds a missing Hastings term, or reverses an inverted one."""

import math
from collections.abc import Iterator
from itertools import combinations

import libcst as cst

from auditor.findings import Edit
from auditor.fixes.corrections import CorrectionWriter
from auditor.fixes.ratios import LOG_SCALE_TRANSFORMS, RatioExpressions
from auditor.fixes.replay import InsertionPoint, Patch, Replay, build_unanimous_patch
from auditor.fixes.scope import StatementScope
from auditor.ir import graph
from auditor.model import algebra
from auditor.model.fault import Fault
from auditor.model.journal import Observation
from auditor.model.profiles import add_profiles as total
from auditor.model.profiles import are_profiles_close, negate_profile
from auditor.model.program import Program

_INVERSE_OPERATORS: dict[type, type] = {
    cst.Add: cst.Subtract,
    cst.Subtract: cst.Add,
    cst.Multiply: cst.Divide,
    cst.Divide: cst.Multiply,
}


def build_addition_patch(program: Program, fault: Fault) -> Patch:
    """Return the edits that add the missing Hastings term of `fault`, or none."""
    return build_unanimous_patch(program, fault, _add_correction)


def build_inversion_patch(program: Program, fault: Fault) -> Patch:
    """Return the edits that reverse the inverted Hastings term of `fault`, or none."""
    return build_unanimous_patch(program, fault, _invert_correction)


def _add_correction(replay: Replay, fault: Fault) -> Patch:
    ratio = RatioExpressions(replay, fault)
    if ratio.is_shared or not all(map(math.isfinite, ratio.scoring.required_correction)):
        return ()
    for ratio_expression, operator in _find_ratio_expressions(ratio):
        statement = ratio_expression.site.statement
        target = (
            statement.target
            if statement is ratio_expression.site.syntax and isinstance(statement, cst.AugAssign)
            else ratio_expression.target
        )
        is_stored = isinstance(target, cst.Name)
        point = InsertionPoint(replay, ratio_expression.site, ratio_expression.context.calls, after=is_stored)
        terms = CorrectionWriter(ratio, point, ratio_expression).generate_code(linear=operator == "*")
        if (
            terms is None
            or not _is_proposal_fixed(ratio, ratio_expression)
            or not _is_only_ratio(ratio, ratio_expression)
        ):
            continue
        if isinstance(target, cst.Name):
            return (Edit(ratio_expression.site.span, "insert-after", f"{target.value} {operator}= {terms}"),)
        if isinstance(ratio_expression.site.syntax, cst.BaseExpression):
            code = _get_unparenthesized_code(ratio_expression)
            needs_no_parentheses = operator == "+" and isinstance(
                ratio_expression.site.syntax, cst.BinaryOperation | cst.Call
            )
            joined = f"{code} + {terms}" if needs_no_parentheses else f"({code}) {operator} ({terms})"
            return (Edit(ratio_expression.site.span, "replace", joined),)
    return ()


def _find_ratio_expressions(ratio: RatioExpressions) -> Iterator[tuple[Observation, str]]:
    """The expressions that compute the whole ratio, each with the operator that adds a term to it."""
    points = [point for step in ratio.scoring.transitions for point in (step.forward, step.reverse)]
    totals = [ratio.scoring.evaluate_sum(point) for point in points]
    for observation in ratio.expressions:
        if not observation.is_lookup and ratio.update.uses_proposal(observation.value):
            yield from (
                (observation, operator)
                for operator in LOG_SCALE_TRANSFORMS
                if ratio.evaluates_to(observation.value, points, operator, totals)
            )


def _is_proposal_fixed(ratio: RatioExpressions, ratio_expression: Observation) -> bool:
    """Return whether the code that computes the ratio uses the same proposal for every caller."""
    depth = len(ratio_expression.context.calls)
    for draw in ratio.update.noise:
        path = (*draw.event.context.calls, draw.event.site)
        if path[:depth] != ratio_expression.context.calls or not all(
            map(ratio.replay.is_in_statement_scope, path[depth:])
        ):
            return False
        if not ratio.replay.get_scope(ratio_expression.site).dominates(
            path[depth].statement, ratio_expression.site.statement
        ):
            return False
        for call, inner in zip(path[depth:], path[depth + 1 :], strict=False):
            scope, callee = ratio.replay.get_scope(call), ratio.replay.get_scope(inner)
            if not isinstance(call.syntax, cst.Call) or not callee.dominates(
                inner.statement, callee.statements[-1]
            ):
                return False
            root = call.syntax.func
            while isinstance(root, cst.Attribute):
                root = root.value
            # A function or object that is an argument may differ between calls.
            if not isinstance(root, cst.Name) or (
                scope.function
                and scope.is_local(root.value)
                and not _is_own_method(scope, call.syntax.func, callee)
            ):
                return False
    return True


def _is_own_method(scope: StatementScope, function: cst.BaseExpression, callee: StatementScope) -> bool:
    match function:
        case cst.Attribute(value=cst.Name(value=receiver)) if scope.function and callee.function:
            siblings = scope.module is callee.module and scope.get_block(scope.function) is callee.get_block(
                callee.function
            )
            return siblings and scope.parameters[:1] == [receiver]
    return False


def _is_only_ratio(ratio: RatioExpressions, ratio_expression: Observation) -> bool:
    """Return whether every comparison of the two states, such as a test of r > 1, uses this ratio."""
    update = ratio.update
    conditions = [item for move in update.moves for item in (move.condition, move.event.context.guard)]
    tests = {test for condition in conditions for test, _ in algebra.iter_atomic_conditions(condition)} - {
        update.acceptance_test.condition
    }
    compared = [
        test for test in tests if update.uses_proposal(test) and update.uses_current(update.simplify(test))
    ]
    copies = {
        item.site.syntax
        for item in ratio.replay.find_observations(ratio_expression.value, ratio_expression.context.calls)
        if not item.is_lookup
    }
    return all(graph.depends_on(test, ratio_expression.value) for test in compared) and (
        not compared or len(copies) == 1
    )


def _invert_correction(replay: Replay, fault: Fault) -> Patch:
    ratio = RatioExpressions(replay, fault)
    if ratio.is_shared or not fault.terms:
        return ()
    applied = total(*map(ratio.scoring.compute_profile, fault.terms))
    forward_points, reverse_points = (
        [getattr(step, direction) for step in ratio.scoring.transitions]
        for direction in ("forward", "reverse")
    )
    operands = [
        observation
        for observation in reversed(ratio.expressions)
        if ratio.update.varies(ratio.update.simplify(observation.value))
        and _get_parent_operation(observation)
    ]
    for operator in ("+", "*"):
        forward_values, reverse_values = (
            {
                observation: ratio.evaluate_on_log_scale(observation.value, points, operator)
                for observation in operands
            }
            for points in (forward_points, reverse_points)
        )
        for first, second in combinations(operands, 2):
            difference = total(forward_values[first], negate_profile(forward_values[second]))
            is_mirrored = are_profiles_close(forward_values[first], reverse_values[second]) and (
                are_profiles_close(difference, applied)
                or are_profiles_close(negate_profile(difference), applied)
            )
            if (
                is_mirrored
                and _is_on_scale(first, operator)
                and (swap := _swap_operands(replay, first, second))
            ):
                return swap
        for observation in operands:
            if _is_on_scale(observation, operator) and (
                are_profiles_close(forward_values[observation], applied)
                or are_profiles_close(negate_profile(forward_values[observation]), applied)
            ):
                return _invert_operand(observation, operator)
    return ()


def _get_parent_operation(operand: Observation) -> cst.BinaryOperation | cst.AugAssign | None:
    """Return the sum or product of which `operand` is an operand."""
    parent = next(operand.site.module.iterate_ancestors(operand.site.syntax))
    if isinstance(parent, cst.AugAssign) and parent.value is operand.site.syntax:
        return parent
    return (
        parent
        if isinstance(parent, cst.BinaryOperation) and type(parent.operator) in _INVERSE_OPERATORS
        else None
    )


def _is_on_scale(operand: Observation, operator: str) -> bool:
    operation = _get_parent_operation(operand)
    additive = cst.Add | cst.Subtract | cst.AddAssign | cst.SubtractAssign
    return operation is not None and isinstance(operation.operator, additive) == (operator == "+")


def _swap_operands(replay: Replay, first: Observation, second: Observation) -> Patch:
    pairs = ((first, second), (second, first))
    if first.context.calls != second.context.calls or any(
        one.site.syntax in other.site.module.iterate_ancestors(other.site.syntax)
        or not InsertionPoint(replay, one.site, one.context.calls, after=False).has_same_value(
            other.site.syntax, other.site.statement
        )
        for one, other in pairs
    ):
        return ()
    return tuple(Edit(one.site.span, "replace", _get_unparenthesized_code(other)) for one, other in pairs)


def _invert_operand(operand: Observation, operator: str) -> Patch:
    operation, module = _get_parent_operation(operand), operand.site.module
    if isinstance(operation, cst.BinaryOperation) and operation.right is operand.site.syntax:
        new = _INVERSE_OPERATORS[type(operation.operator)]()
        code = module.get_code(operation.with_changes(operator=new, lpar=[], rpar=[]))
        return (Edit(module.get_span(operation), "replace", code),)
    return (
        Edit(
            operand.site.span,
            "replace",
            f"{'-' if operator == '+' else '1 / '}({_get_unparenthesized_code(operand)})",
        ),
    )


def _get_unparenthesized_code(expression: Observation) -> str:
    """Return the code of `expression` without its outer parentheses, which an edit restores as needed."""
    return expression.site.module.get_code(expression.site.syntax.with_changes(lpar=[], rpar=[]))
