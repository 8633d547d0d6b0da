"""Finds the linear predictors in an imputation, and the multiplier of each coefficient."""

from collections.abc import Iterator
from dataclasses import dataclass

from auditor.ir import coefficients, graph
from auditor.ir.builder import build_operation, substitute_nodes
from auditor.ir.events import Fit
from auditor.ir.nodes import NONE, Node
from auditor.ir.operations import ELEMENTWISE, REDUCTIONS, Op
from auditor.model import algebra
from auditor.model.definitions import DefinitionAnalysis
from auditor.model.factors import find_fit_set
from auditor.model.steps import ImputationStep


@dataclass(frozen=True)
class LinearPredictor:
    fit: Fit
    value: Node
    # By position in the fit's design, without the intercept.
    multipliers: dict[int, Node]


def build_negation(value: Node) -> Node:
    return value.args[0] if value.op is Op.NEG else build_operation(Op.NEG, value)


def find_intercept_index(fit: Fit) -> int | None:
    return next(
        (index for index, cell in enumerate(fit.design.args) if graph.get_numeric_constant(cell) == 1), None
    )


def iter_linear_predictors(
    step: ImputationStep, definitions: DefinitionAnalysis
) -> Iterator[LinearPredictor]:
    pending, seen = list(step.roots), set()
    while pending:
        value = pending.pop()
        if value in seen or not _may_contain_predictor(value, step):
            continue
        seen.add(value)
        matches = list(_match_linear_predictors(value, definitions)) if value.op in (Op.ADD, Op.SUB) else []
        yield from matches
        if not matches:
            pending += value.args
        elif len(find_fit_set(value)) > 1:
            pending += [
                arg for arg in value.args if arg.op not in (Op.ADD, Op.SUB) or len(find_fit_set(arg)) > 1
            ]


def _may_contain_predictor(value: Node, step: ImputationStep) -> bool:
    variables = step.roles.variables
    if value.op is Op.SUM:
        return not variables.is_barrier(value) or bool(step.update and step.update.varies(value))
    if value.op is Op.ITEM:
        return not coefficients.locate_coefficient(value)
    is_computed = value.op in ELEMENTWISE | {Op.DRAW, Op.TABLE, Op.CALL, Op.ROWS}
    return is_computed and (value.has_fit or value.has_draw) and not variables.is_version(value)


def _match_linear_predictors(value: Node, definitions: DefinitionAnalysis) -> Iterator[LinearPredictor]:
    variables = definitions.variables
    parts = list(
        graph.walk_nodes(
            value.args, lambda node: node.op not in ELEMENTWISE or variables.of(node) is not None
        )
    )
    by_fit: dict[Fit, dict[int, list[Node]]] = {}
    for part in parts:
        if column := coefficients.locate_coefficient(part):
            by_fit.setdefault(column[0], {}).setdefault(column[1], []).append(part)
    # Statistics and coefficients keep the version that they were computed from.
    replacements = {
        part: part for part in parts if part.op in REDUCTIONS or coefficients.locate_coefficient(part)
    }
    replacements |= {part: definitions.get_definition(part) for part in parts if variables.of(part)}
    definition = substitute_nodes(value, replacements)
    for fit, items in by_fit.items():
        slopes = {
            index: slope
            for index, nodes in items.items()
            if len(nodes) == 1 and (slope := algebra.find_multiplier(definition, nodes[0]))
        }
        intercept, sign = find_intercept_index(fit), None
        if intercept in slopes:
            sign = graph.get_numeric_constant(slopes.pop(intercept))
        elif intercept is None:
            sign = float(len(slopes) == len(fit.design.args))
        elif len(intercept_draws := [part for part in parts if _is_intercept_draw(part, definitions)]) == 1:
            sign = graph.get_numeric_constant(algebra.find_multiplier(definition, intercept_draws[0]) or NONE)
        if sign in (1, -1) and slopes.keys() == items.keys() - {intercept}:
            yield LinearPredictor(
                fit,
                value,
                {index: build_negation(slope) if sign == -1 else slope for index, slope in slopes.items()},
            )


def _is_intercept_draw(part: Node, definitions: DefinitionAnalysis) -> bool:
    """Return whether `part` may be an intercept that is drawn separately, given the slopes."""
    return (
        part.op is Op.DRAW
        and part.has_fit
        and not coefficients.locate_coefficient(part)
        and not definitions.variables.of(part)
    )
