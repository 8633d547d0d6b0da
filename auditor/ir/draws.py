"""Classifies draws: discrete or continuous, of a parameter or of a value, simulated data or not."""

from collections.abc import Sequence

from auditor.catalog.distributions import BINOMIAL, INTEGERS
from auditor.ir import graph, tables
from auditor.ir.builder import build_constant
from auditor.ir.nodes import NONE, ONE, ZERO, CarriedNode, DrawNode, Node
from auditor.ir.operations import BARRIERS, BOOLEANS, ELEMENTWISE, REDUCTIONS, Op

# The conjugate posteriors of variances and probabilities.
PARAMETER_FAMILIES = ("gamma", "inverse gamma", "beta", "dirichlet")
# A discrete draw with more values than this is treated as numeric, not as categorical.
_MAX_LEVELS = 64


def get_family_name(draw: DrawNode) -> str:
    return draw.event.signature.family.name if draw.event.signature else draw.event.kind


def is_continuous_draw(node: Node) -> bool:
    signature = node.event.signature if isinstance(node, DrawNode) else None
    return signature is not None and not signature.family.discrete


def is_parameter_draw(draw: DrawNode) -> bool:
    """Return whether `draw` is of a parameter from its posterior: one value, given summaries of the data."""
    if draw.event.kind == "choice":
        return False
    boundaries = BARRIERS | {Op.DRAW, Op.ITEM}
    ops = {
        node.op
        for node in graph.walk_nodes(
            draw.args, lambda node: node.op in boundaries or tables.is_prediction(node)
        )
    }
    uses_summaries = bool(ops & REDUCTIONS) and not ops & {Op.CARRIED, Op.INCOMPLETE}
    return Op.FIT in ops or (
        uses_summaries and draw.event.size is None and get_family_name(draw) in PARAMETER_FAMILIES
    )


def find_stacked_parameter_draws(value: Node) -> set[DrawNode]:
    """Return the draws in `value` if it is an array of nothing but posterior draws of parameters."""
    if not (value.has_draw and any(node.op is Op.FIT for node in graph.walk_nodes([value], _hides_fit))):
        return set()
    leaves = [node for node in graph.walk_nodes([value], _is_leaf) if _is_leaf(node)]
    draws = {node for node in leaves if isinstance(node, DrawNode)}
    is_stack = all(
        draw.event.size is not None
        and (is_parameter_draw(draw) or get_family_name(draw) in PARAMETER_FAMILIES)
        for draw in draws
    )
    has_data = any(node.op not in REDUCTIONS | {Op.CONSTANT, Op.DRAW} for node in leaves)
    return draws if is_stack and not has_data else set()


def _is_leaf(node: Node) -> bool:
    return node.op not in ELEMENTWISE and node.op is not Op.TABLE


def _hides_fit(node: Node) -> bool:
    return (node.op in BARRIERS and node.op is not Op.STATISTIC) or node.op is Op.CARRIED


def is_simulated(node: Node) -> bool:
    """Return whether `node` is a simulated column: a sum with noise, from draws and constants alone."""
    if node.op is not Op.ADD or not node.has_draw or node.has_fit or node.has_missing_mask:
        return False
    first, last = node.args
    factors = last.args if last.op is Op.MUL else (last,)
    has_noise = is_continuous_draw(first) or any(map(is_continuous_draw, factors)) or has_additive_noise(node)
    return has_noise and all(_is_independent_of_data(part, node) for part in graph.walk_direct(node))


def has_additive_noise(total: Node) -> bool:
    """Return whether the last draw in the sum `total` is continuous, and a factor of exactly one term."""
    terms = [node for node in graph.walk_through(total, (Op.ADD,)) if node.op is not Op.ADD]
    last_draw = max(
        (node for node in graph.walk_direct(total) if node.op is Op.DRAW), key=lambda draw: draw.order
    )
    noise_terms = [term for term in terms if graph.depends_on(term, last_draw)]
    return (
        is_continuous_draw(last_draw)
        and len(noise_terms) == 1
        and last_draw in graph.walk_through(noise_terms[0], (Op.MUL,))
    )


def _is_independent_of_data(node: Node, column: Node) -> bool:
    if isinstance(node, CarriedNode):
        # A hand-written generator may count in a loop that has ended before `column` is computed.
        loop = node.loop
        return loop is not None and node.initial.op is Op.CONSTANT and loop.start < loop.end < column.order
    return node.op in (Op.SIZE, Op.INDEX) or (node.op not in BARRIERS and node.op is not Op.INPUT)


def get_levels(node: Node) -> Sequence[Node]:
    """Return the values that a categorical draw can take. Any other node has none."""
    if node.op is Op.INCOMPLETE:
        return (ZERO, ONE) if node.args[0].op in BOOLEANS else get_levels(node.args[0])
    if not isinstance(node, DrawNode):
        return ()
    signature, args = node.event.signature, node.args
    if signature is None:
        if node.event.kind != "choice":
            return ()
        if args[0].op is Op.TABLE:
            return args[0].args
        weight_count = len(args[1].args) if args[0] is NONE and args[1].op is Op.TABLE else 0
        return _build_levels(0, graph.get_integer_constant(args[0]) or weight_count)
    if signature.family is INTEGERS:
        bounds = [bound for arg in args if (bound := graph.get_integer_constant(arg)) is not None]
        if len(bounds) == len(args):
            low, high = signature.build_distribution(*bounds).support
            return _build_levels(int(low), int(high) + 1)
    if signature.family is BINOMIAL and (len(args) == 1 or graph.get_integer_constant(args[0]) == 1):
        return ZERO, ONE
    return ()


def _build_levels(start: int, stop: int) -> Sequence[Node]:
    return [*map(build_constant, range(start, stop))] if stop - start <= _MAX_LEVELS else ()


def is_binary(node: Node) -> bool:
    """Return whether `node` takes only the values 0 and 1."""
    if node.op is Op.WHERE:
        return all(graph.get_numeric_constant(arm) in (0, 1) for arm in node.args[1:])
    return node.op in BOOLEANS or [level.payload for level in get_levels(node)] == [0, 1]
