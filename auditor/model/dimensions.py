"""Dimensional analysis of the scalars that are computed from a fit's residuals."""

from typing import NamedTuple

from auditor.ir import graph
from auditor.ir.draws import get_family_name
from auditor.ir.nodes import ONE, ConstantNode, DrawNode, Node, SizeNode, StatisticNode, SumNode
from auditor.ir.operations import BOOLEANS, Op
from auditor.model import algebra

# A larger constant may be a literal sample size. Those up to it are the 2 and 1/2 of conjugate formulas.
_MAX_DIMENSIONLESS_CONSTANT = 2


class Dimension(NamedTuple):
    """The powers of the data's unit and of the sample size to which a value is proportional."""

    unit: float
    size: float | None

    def raise_to(self, exponent: float) -> Dimension:
        return Dimension(self.unit * exponent, None if self.size is None else self.size * exponent)

    def multiply(self, other: Dimension) -> Dimension:
        size = None if self.size is None or other.size is None else self.size + other.size
        return Dimension(self.unit + other.unit, size)


_COUNT, _VARIANCE, _SUM_OF_SQUARES = Dimension(0, 1), Dimension(2, 0), Dimension(2, 1)
_STATISTIC_DIMENSIONS = frozendict(
    std=Dimension(1, 0),
    predictive=Dimension(1, 0),
    rank=Dimension(0, 0),
    scale=_VARIANCE,
    mse_resid=_VARIANCE,
    rss=_SUM_OF_SQUARES,
    ssr=_SUM_OF_SQUARES,
    df_resid=_COUNT,
    nobs=_COUNT,
)


def infer_dimension(node: Node) -> Dimension | None:
    """Return the dimension of a scalar `node`, or None if it is not known."""
    match node:
        case ConstantNode(value=int() | float() as value):
            return Dimension(0, 0 if abs(value) <= _MAX_DIMENSIONLESS_CONSTANT else None)
        case SizeNode(axis=axis):
            return Dimension(0, 1 if axis in (0, None) else None)
        case StatisticNode(name=name) if name in _STATISTIC_DIMENSIONS:
            return _STATISTIC_DIMENSIONS[name]
        case StatisticNode(name="mean") | SumNode(axis=None):
            return _infer_reduction_dimension(node)
        case DrawNode() if get_family_name(node) in ("gamma", "inverse gamma"):
            # The draw is near `shape * scale`, or `scale / shape` for the inverse gamma distribution.
            scale = dict(zip(node.require_signature().parameters, node.args, strict=False)).get("scale", ONE)
            return _combine(Op.MUL if get_family_name(node) == "gamma" else Op.DIV, scale, node.args[0])
        case Node(Op.ITEM, (operand, ConstantNode())):
            return infer_dimension(operand)
        case Node(Op.SQRT | Op.POW, (base, *exponents)):
            dimension = infer_dimension(base)
            exponent = graph.get_numeric_constant(exponents[0]) if exponents else 0.5
            return dimension.raise_to(exponent) if dimension and exponent is not None else None
        case Node(Op.MUL | Op.DIV | Op.ADD | Op.SUB | Op.MAX, (left, right)):
            return _combine(node.op, left, right)
    return None


def _infer_reduction_dimension(node: Node) -> Dimension | None:
    operand, size = graph.strip_row_selection(node.args[0]), int(node.op is Op.SUM)
    residual = algebra.get_squared_operand(operand)
    if residual is not None and residual.op is Op.SUB and residual.has_fit:
        return Dimension(2, size)
    return Dimension(0, size) if operand.op in BOOLEANS else None


def _combine(op: Op, left: Node, right: Node) -> Dimension | None:
    first, second = infer_dimension(left), infer_dimension(right)
    if first is None or second is None:
        # The terms of a sum have one unit, as in a posterior precision. A constant may have any unit.
        known = first or second
        return Dimension(known.unit, None) if op is Op.ADD and known and known.unit else None
    if op in (Op.MUL, Op.DIV):
        return first.multiply(second if op is Op.MUL else second.raise_to(-1))
    # A constant that is added is a prior, a floor or a number of parameters, and the other term dominates.
    if right.op is Op.CONSTANT or left.op is Op.CONSTANT:
        return first if right.op is Op.CONSTANT else second
    if first.unit != second.unit:
        return None
    return Dimension(
        first.unit, None if first.size is None or second.size is None else max(first.size, second.size)
    )
