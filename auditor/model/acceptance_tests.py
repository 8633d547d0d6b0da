"""Recognises acceptance tests: comparisons with a uniform or exponential draw, and Bernoulli draws."""

from collections.abc import Iterator
from dataclasses import dataclass

from auditor.ir import graph
from auditor.ir.builder import build_operation
from auditor.ir.draws import get_levels
from auditor.ir.nodes import ONE, DrawNode, Node
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.model import algebra


@dataclass(frozen=True)
class AcceptanceTest:
    condition: Node
    draw: DrawNode
    # For a Bernoulli draw, the probability that `condition` is true.
    probability: Node | None = None


def _find_operand_draws(operand: Node) -> list[DrawNode]:
    parts = graph.walk_nodes(
        [operand],
        lambda node: (
            node.op not in ELEMENTWISE - {Op.DENSITY, Op.WHERE} | {Op.ITEM, Op.ROWS}
            or (node.op is Op.ITEM and node.has_fit)
        ),
    )
    return [part for part in parts if isinstance(part, DrawNode)]


def _is_threshold_draw(draw: DrawNode) -> bool:
    """Return whether `draw` is uniform or exponential with constant parameters."""
    signature = draw.event.signature
    if not signature or signature.family.name not in ("uniform", "exponential"):
        return False
    bounds = [graph.get_numeric_constant(arg) for arg in draw.args]
    # A uniform with a lower bound of 1 or more cannot be compared with a probability: it simulates data.
    is_data = signature.family.name == "uniform" and len(bounds) == 2 and (bounds[0] or 0) >= 1
    return all(arg.op is Op.CONSTANT for arg in draw.args) and not is_data


def _get_outcome_probability(draw: DrawNode, outcome: Node) -> Node | None:
    """Return the probability that the two-valued `draw` equals `outcome`."""
    signature, args = draw.event.signature, draw.args
    if (
        signature
        and signature.family.name == "binomial"
        and (len(args) == 1 or graph.get_numeric_constant(args[0]) == 1)
    ):
        return args[-1] if graph.get_numeric_constant(outcome) else build_operation(Op.SUB, ONE, args[-1])
    if draw.event.kind != "choice" or args[1].op is not Op.TABLE:
        return None
    levels, weights = get_levels(draw), args[1].args
    if not len(levels) == len(weights) == 2:
        return None
    pairs = zip(levels, weights, strict=True)
    return next(
        (weight for level, weight in pairs if level.op is Op.CONSTANT and level.payload == outcome.payload),
        None,
    )


def match_acceptance_test(condition: Node) -> AcceptanceTest | None:
    if not condition.has_draw:
        return None
    if (
        condition.op is Op.EQ
        and isinstance(draw := condition.args[0], DrawNode)
        and condition.args[1].op is Op.CONSTANT
    ):
        probability = _get_outcome_probability(draw, condition.args[1])
        return AcceptanceTest(condition, draw, probability) if probability else None
    if condition.op not in (Op.LT, Op.LE):
        return None
    draws_by_operand = [
        [draw for draw in _find_operand_draws(side) if _is_threshold_draw(draw)] for side in condition.args
    ]
    # A uniform draw of the proposal is deeper in the expression than the threshold draw.
    candidates = [
        draw
        for index, draws in enumerate(draws_by_operand)
        for draw in draws
        if not graph.depends_on(condition.args[1 - index], draw)
    ]
    return (
        AcceptanceTest(
            condition, min(candidates, key=lambda draw: (_get_depth(condition, draw), -draw.order))
        )
        if candidates
        else None
    )


def _get_depth(root: Node, target: Node) -> int:
    level, depth = {root}, 0
    while target not in level:
        level, depth = {arg for node in level for arg in node.args if arg.order >= target.order}, depth + 1
    return depth


def iter_acceptance_tests(condition: Node) -> Iterator[tuple[AcceptanceTest, bool]]:
    """Yield each acceptance test in `condition`, with its polarity."""
    for test, polarity in algebra.iter_atomic_conditions(condition) if condition.has_draw else ():
        if acceptance_test := match_acceptance_test(test):
            yield acceptance_test, polarity
