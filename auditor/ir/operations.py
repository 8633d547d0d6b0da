"""The operations of the IR, their classification, and what the scalar ones compute."""

import math
import operator
import sys
from collections.abc import Callable, Mapping
from enum import Enum
from statistics import NormalDist

from auditor.catalog.distributions import compute_log_beta, compute_normal_cdf, compute_xlogy

# `math.exp` raises `OverflowError` above this argument.
_MAX_EXPONENT = math.floor(math.log(sys.float_info.max))


class Op(Enum):
    """The operation of a node. `auditor.ir.nodes` has a class for each operation that has a payload."""

    # Scalar functions, named as in NumPy and `scipy.special`.
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"
    FLOORDIV = "floordiv"
    MOD = "mod"
    POW = "pow"
    NEG = "neg"
    ABS = "abs"
    SIGN = "sign"
    SQRT = "sqrt"
    LOG = "log"
    EXP = "exp"
    EXPIT = "expit"
    LOGADDEXP = "logaddexp"
    XLOGY = "xlogy"
    LGAMMA = "lgamma"
    LOGBETA = "logbeta"
    NDTR = "ndtr"
    NDTRI = "ndtri"
    ERF = "erf"
    SIN = "sin"
    COS = "cos"
    TAN = "tan"
    TANH = "tanh"
    ARCTAN = "arctan"
    ARCTANH = "arctanh"
    SINH = "sinh"
    ARCSINH = "arcsinh"
    ARCSIN = "arcsin"
    FLOOR = "floor"
    CEIL = "ceil"
    TRUNC = "trunc"
    ROUND = "round"
    MIN = "min"
    MAX = "max"
    LT = "lt"
    LE = "le"
    EQ = "eq"
    AND = "and"
    OR = "or"
    NOT = "not"
    FINITE = "finite"
    # The identity function; it marks its argument as categorical.
    LEVELS = "levels"
    # (condition, value if true, value if false)
    WHERE = "where"

    CONSTANT = "const"
    INPUT = "input"
    OPAQUE = "opaque"
    CALL = "call"

    CARRIED = "carried"
    INDEX = "index"
    GATHER = "gather"

    DRAW = "draw"
    DENSITY = "density"

    INCOMPLETE = "incomplete"
    # (condition): the rows that the code itself set to missing.
    BLANKING_MASK = "gap"
    # (value): the rows in which unknown data is missing.
    MISSING_MASK = "missing"
    # (value): the missingness mask of data that is already filled, which selects no row.
    FILLED_MASK = "no-gap"

    # (value, mask): the rows of a value that a mask selects.
    ROWS = "rows"
    POSITIONS = "positions"
    # (position): the mask that selects one position.
    POSITION_MASK = "at"

    TABLE = "table"
    # (container, key): one entry of a value of unknown shape.
    ITEM = "item"
    WITHOUT = "without"
    FILL = "fill"
    # (left, right) and (matrix), for operands of unknown shape.
    MATMUL = "matmul"
    TRANSPOSE = "transpose"

    SUM = "sum"
    STATISTIC = "stat"
    SIZE = "size"
    FIT = "fit"

    # `Enum.__hash__` is written in Python, and operations are hashed in the innermost loops.
    __hash__ = object.__hash__


def _compute_log(value: float) -> float:
    return math.log(value) if value else -math.inf


def _compute_exp(value: float) -> float:
    return math.inf if value > _MAX_EXPONENT else math.exp(value)


def _divide(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else numerator * math.inf


def _compute_logaddexp(a: float, b: float) -> float:
    return max(a, b) + math.log1p(_compute_exp(-abs(a - b)))


def _propagate_nan(choose: Callable[[float, float], float]) -> Callable[[float, float], float]:
    return lambda a, b: math.nan if math.isnan(a) or math.isnan(b) else choose(a, b)


SCALAR_FUNCTIONS: Mapping[Op, Callable[..., float]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: _divide,
    Op.FLOORDIV: operator.floordiv,
    Op.MOD: operator.mod,
    Op.POW: math.pow,
    Op.NEG: operator.neg,
    Op.ABS: abs,
    Op.SIGN: lambda x: (x > 0) - (x < 0),
    Op.SQRT: math.sqrt,
    Op.LOG: _compute_log,
    Op.EXP: _compute_exp,
    Op.EXPIT: lambda x: 1 / (1 + _compute_exp(-x)),
    Op.LOGADDEXP: _compute_logaddexp,
    Op.XLOGY: compute_xlogy,
    Op.LGAMMA: math.lgamma,
    Op.LOGBETA: compute_log_beta,
    Op.NDTR: compute_normal_cdf,
    Op.NDTRI: NormalDist().inv_cdf,
    Op.ERF: math.erf,
    Op.SIN: math.sin,
    Op.COS: math.cos,
    Op.TAN: math.tan,
    Op.TANH: math.tanh,
    Op.ARCTAN: math.atan,
    Op.ARCTANH: math.atanh,
    Op.SINH: math.sinh,
    Op.ARCSINH: math.asinh,
    Op.ARCSIN: math.asin,
    Op.FLOOR: math.floor,
    Op.CEIL: math.ceil,
    Op.TRUNC: math.trunc,
    Op.ROUND: round,
    Op.MIN: _propagate_nan(min),
    Op.MAX: _propagate_nan(max),
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: operator.eq,
    Op.AND: lambda a, b: bool(a and b),
    Op.OR: lambda a, b: bool(a or b),
    Op.NOT: operator.not_,
    Op.FINITE: math.isfinite,
    Op.LEVELS: lambda x: x,
}

COMPARISONS = frozenset({Op.LT, Op.LE, Op.EQ})
ROUNDINGS = frozenset({Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND})
REDUCTIONS = frozenset({Op.SUM, Op.STATISTIC, Op.SIZE, Op.FIT})
MISSINGNESS = frozenset({Op.BLANKING_MASK, Op.MISSING_MASK, Op.FILLED_MASK})
# The value of one row does not depend directly on the arguments of these operations.
BARRIERS = REDUCTIONS | MISSINGNESS | {Op.INCOMPLETE, Op.INDEX}
BOOLEANS = COMPARISONS | MISSINGNESS | {Op.AND, Op.OR, Op.NOT, Op.FINITE, Op.POSITION_MASK}
ELEMENTWISE = frozenset(SCALAR_FUNCTIONS) | {Op.WHERE, Op.DENSITY}


def compute_scalar(op: Op, *values: float) -> float:
    """Return the scalar function `op` of `values`, or NaN outside its domain."""
    try:
        return SCALAR_FUNCTIONS[op](*values)
    except ArithmeticError, ValueError:
        return math.nan
