"""The discrete choices that make a proposal a mixture: Bernoulli draws, signs and draws from a list."""

from collections.abc import Iterator

from auditor.ir import graph
from auditor.ir.builder import build_constant, build_node, build_operation, reduce_terms
from auditor.ir.draws import get_levels
from auditor.ir.nodes import FALSE, NONE, ONE, TRUE, DrawNode, Node
from auditor.ir.operations import BARRIERS, Op
from auditor.model import acceptance_tests
from auditor.model.noise import find_draws

# The selecting node, one of its values, and the probability of that value.
MixtureComponent = tuple[Node, Node, Node]


def iter_mixture_choices(value: Node, noise: list[DrawNode]) -> Iterator[list[MixtureComponent]]:
    """Yield the components of each discrete choice that the draws in `noise` make in `value`."""
    for part in graph.walk_nodes([value], lambda node: node.op is Op.DRAW or node.op in BARRIERS):
        if draw := _find_bernoulli_uniform(part, noise):
            is_below = part.args[0] is draw
            probability = part.args[1 if is_below else 0]
            is_used_once = sum(draw in other.args for other in graph.walk_direct(value)) == 1
            if is_used_once and not any(dependency in noise for dependency in find_draws(probability)):
                below, above = (TRUE, FALSE) if is_below else (FALSE, TRUE)
                yield [(part, below, probability), (part, above, build_operation(Op.SUB, ONE, probability))]
        elif part in noise and (levels := get_levels(part)):
            weights = _get_level_weights(part, len(levels))
            total_weight = reduce_terms(weights)
            probabilities = (build_operation(Op.DIV, weight, total_weight) for weight in weights)
            yield [
                (part, level, probability_node)
                for level, probability_node in zip(levels, probabilities, strict=True)
            ]


def _find_bernoulli_uniform(test: Node, noise: list[DrawNode]) -> Node | None:
    """Return `u` if `test` has the form `u < p` for a standard uniform draw `u` in `noise`."""
    acceptance_test = acceptance_tests.match_acceptance_test(test) if test.op in (Op.LT, Op.LE) else None
    if acceptance_test is None or acceptance_test.draw not in noise or acceptance_test.draw not in test.args:
        return None
    bounds = [graph.get_numeric_constant(arg) for arg in acceptance_test.draw.args]
    return acceptance_test.draw if len(bounds) < 2 or bounds == [0, 1] else None


def _get_level_weights(draw: DrawNode, level_count: int) -> list[Node]:
    weights, signature = draw.args[-1], draw.event.signature
    if signature and signature.family.name == "binomial":
        return [build_operation(Op.SUB, ONE, weights), weights]
    if signature or weights is NONE:
        return [ONE] * level_count
    if weights.op is Op.TABLE and len(weights.args) == level_count:
        return list(weights.args)
    return [build_node(Op.ITEM, weights, build_constant(index)) for index in range(level_count)]
