"""Infers what the entries of a value run over."""

from collections.abc import Iterable, Iterator
from enum import Enum

from auditor.ir import graph, tables
from auditor.ir.context import get_context
from auditor.ir.nodes import NONE, ConstantNode, DrawNode, Node, SizeNode, StatisticNode, SumNode
from auditor.ir.operations import ELEMENTWISE, MISSINGNESS, Op

# Statistics that are one number for a column or a fit.
_SCALAR_STATISTICS = frozenset(
    {
        "mean",
        "median",
        "std",
        "min",
        "max",
        "count",
        "rss",
        "rank",
        "scale",
        "mse_resid",
        "ssr",
        "df_resid",
        "nobs",
    }
)


class Axis(Enum):
    """The members are ordered so that broadcasting gives the greatest axis of its operands."""

    SCALAR = 0
    # Coefficients or another array that is computed from summaries, and so is the same for every row.
    PARAMETERS = 1
    UNKNOWN = 2
    ROWS = 3


def infer_axis(node: Node) -> Axis:
    return get_context().compute_once(_compute_axis, node)


def _broadcast(nodes: Iterable[Node], least: Axis = Axis.SCALAR) -> Axis:
    return max((least, *map(infer_axis, nodes)), key=lambda axis: axis.value)


def _compute_axis(node: Node) -> Axis:
    match node:
        case ConstantNode() | SizeNode():
            return Axis.SCALAR
        case SumNode(axis=axis):
            return Axis.ROWS if axis in (1, -1) else Axis.SCALAR
        case StatisticNode(name=name):
            return Axis.SCALAR if name in _SCALAR_STATISTICS and len(node.args) == 1 else Axis.PARAMETERS
        case DrawNode():
            return _infer_draw_axis(node)
        case Node(Op.FIT):
            return Axis.PARAMETERS
        case Node(Op.ITEM, (vector, key)) if tables.is_coefficient_vector(vector):
            is_entry = key.op is Op.CONSTANT and not tables.is_slice(node)
            return Axis.SCALAR if is_entry else _broadcast([key], Axis.PARAMETERS)
        case Node(Op.ITEM | Op.INPUT | Op.CARRIED | Op.OPAQUE | Op.FILL | Op.GATHER):
            return Axis.UNKNOWN
    if node.op in MISSINGNESS or node.op in (Op.INCOMPLETE, Op.ROWS, Op.POSITIONS):
        return Axis.ROWS
    return _broadcast(node.args, Axis.SCALAR if node.op in ELEMENTWISE else Axis.PARAMETERS)


def _infer_draw_axis(draw: DrawNode) -> Axis:
    event = draw.event
    if any(loop.iterates_rows for loop in event.context.loops):
        return Axis.ROWS
    if event.size is not None or event.is_in_callback:
        return Axis.UNKNOWN
    if event.signature:
        return _broadcast(draw.args)
    # Without weights, `choice` returns one entry. Other draws without a signature may return arrays.
    return Axis.SCALAR if event.kind == "choice" and draw.args[1] is NONE else Axis.UNKNOWN


def iter_coefficient_draws(value: Node) -> Iterator[DrawNode]:
    """Yield the draws that are coefficients in `value`: indexed, in a matrix product or scaling data."""
    for node in graph.walk_direct(value):
        if node.op in (Op.ITEM, Op.MATMUL):
            is_parameter = node.op is Op.MATMUL or node.args[1].op is Op.CONSTANT
            operands = node.args if is_parameter else ()
        elif node.op in (Op.MUL, Op.ADD):
            is_partner = _is_data if node.op is Op.MUL else _is_coefficient
            operands = tuple(first for first, second in (node.args, node.args[::-1]) if is_partner(second))
        else:
            continue
        nodes = (
            part for operand in operands for part in graph.walk_through(operand, (Op.ADD, Op.MUL, Op.TABLE))
        )
        yield from (part for part in nodes if isinstance(part, DrawNode))


def _is_data(node: Node) -> bool:
    return not node.has_fit and infer_axis(node) in (Axis.ROWS, Axis.UNKNOWN) and node.op is not Op.DRAW


def _is_coefficient(node: Node) -> bool:
    return node.op in (Op.ITEM, Op.FIT) and node.has_fit
