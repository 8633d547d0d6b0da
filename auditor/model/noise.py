"""Separates the noise of a value from parameter draws and from the draws of other updates."""

from collections.abc import Collection

from auditor.ir import graph
from auditor.ir.draws import PARAMETER_FAMILIES, get_family_name, is_parameter_draw
from auditor.ir.events import Loop
from auditor.ir.nodes import DrawNode, Node
from auditor.ir.operations import BARRIERS, REDUCTIONS, Op
from auditor.model import acceptance_tests


def is_update_result(node: Node) -> bool:
    """Return whether `node` selects by an acceptance test, and not between the components of a mixture
    proposal.

    An acceptance test depends on at least three random or loop-carried nodes: its threshold, the proposal and
    the current value.
    """
    if node.op is not Op.WHERE:
        return False
    tests = (
        acceptance_test.probability or acceptance_test.condition
        for acceptance_test, _ in acceptance_tests.iter_acceptance_tests(node.args[0])
    )
    return any(
        sum(part.op in (Op.DRAW, Op.CARRIED) for part in graph.walk_direct(test)) > 2 for test in tests
    )


def find_draws(*values: Node, stop: Collection[Node] = ()) -> list[DrawNode]:
    """Return the draws that `values` directly depend on, in program order, excluding those behind
    coefficients and update results.
    """

    def is_boundary(node: Node) -> bool:
        is_coefficient = node.op is Op.ITEM and node.args[0].has_fit and node.args[1].op is Op.CONSTANT
        is_leaf = node.op in (Op.DRAW, Op.CARRIED) or node.op in BARRIERS
        return is_leaf or node in stop or is_coefficient or is_update_result(node)

    draws = (
        part
        for part in graph.walk_nodes(values, is_boundary)
        if isinstance(part, DrawNode) and part not in stop
    )
    return sorted(draws, key=lambda draw: draw.order)


def find_proposal_noise(proposed: Node, currents: list[Node], loops: tuple[Loop, ...]) -> list[DrawNode]:
    """Return the latest draw in `proposed`, and the other non-parameter draws of the same iteration."""
    draws = find_draws(proposed, stop=currents)
    non_parameter_draws = [draw for draw in draws if not is_parameter_draw(draw)]
    iteration_draws = [draw for draw in non_parameter_draws if loops and loops[-1].contains(draw.order)]
    is_per_row = bool(non_parameter_draws) and non_parameter_draws[-1].event.size is not None
    noise = [
        draw
        for draw in iteration_draws
        if not graph.contains_op(draw, REDUCTIONS - {Op.SIZE})
        # One variance for all rows is a parameter, whatever it was drawn from.
        and not (is_per_row and draw.event.size is None and get_family_name(draw) in PARAMETER_FAMILIES)
    ]
    return sorted({*noise, *(non_parameter_draws or draws)[-1:]}, key=lambda draw: draw.order)
