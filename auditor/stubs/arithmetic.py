"""Elementwise functions, selections and binning."""

import math
from collections.abc import Callable

from auditor.interpreter import expressions, indexing, iteration
from auditor.interpreter.values import Value, build_sequence
from auditor.ir import graph, tables
from auditor.ir.builder import (
    build_and,
    build_constant,
    build_not,
    build_operation,
    build_positions,
    build_statistic,
)
from auditor.ir.nodes import FALSE, NAN, NONE, ONE, TRUE, TWO, ZERO, Node
from auditor.ir.operations import SCALAR_FUNCTIONS, Op
from auditor.stubs.arguments import apply_inplace_option
from auditor.stubs.registry import HANDLERS, Call, register_function, register_stub

_BINARY_FUNCTIONS = {
    Op.ADD: "add",
    Op.SUB: "sub subtract",
    Op.MUL: "mul multiply",
    Op.DIV: "div divide true_divide truediv",
    Op.FLOORDIV: "floordiv floor_divide",
    Op.MOD: "mod remainder",
    Op.POW: "pow power float_power",
    Op.MIN: "minimum fmin",
    Op.MAX: "maximum fmax",
    Op.LT: "lt less",
    Op.LE: "le less_equal",
    Op.EQ: "eq equal",
    Op.AND: "logical_and",
    Op.OR: "logical_or",
    Op.LOGADDEXP: "logaddexp",
    Op.XLOGY: "xlogy",
    Op.LOGBETA: "betaln",
}
_UNARY_FUNCTIONS = {
    **{
        op: op.value
        for op in SCALAR_FUNCTIONS
        if op not in _BINARY_FUNCTIONS and op not in (Op.ROUND, Op.FINITE, Op.LEVELS)
    },
    Op.ABS: "abs absolute fabs",
    Op.NEG: "neg negative",
    Op.EXPIT: "expit sigmoid",
    Op.LGAMMA: "lgamma gammaln loggamma",
    Op.NOT: "logical_not invert",
    Op.ARCTAN: "arctan atan",
    Op.ARCTANH: "arctanh atanh",
    Op.ARCSINH: "arcsinh asinh",
    Op.ARCSIN: "arcsin asin",
}


def build_log(value: Node) -> Node:
    return build_operation(Op.LOG, value)


def _build_log1p(value: Node) -> Node:
    return build_log(build_operation(Op.ADD, ONE, value))


def _build_log_factorial(value: Node) -> Node:
    return build_operation(Op.LGAMMA, build_operation(Op.ADD, value, ONE))


_COMPOSITE_FUNCTIONS: dict[str, tuple[int, Callable[..., Node]]] = {
    "square": (1, lambda x: build_operation(Op.POW, x, TWO)),
    "cbrt": (1, lambda x: build_operation(Op.POW, x, build_constant(1 / 3))),
    "reciprocal": (1, lambda x: build_operation(Op.DIV, ONE, x)),
    "log1p": (1, _build_log1p),
    "log10": (1, lambda x: build_operation(Op.DIV, build_log(x), build_constant(math.log(10)))),
    "log2": (1, lambda x: build_operation(Op.DIV, build_log(x), build_constant(math.log(2)))),
    "expm1": (1, lambda x: build_operation(Op.SUB, build_operation(Op.EXP, x), ONE)),
    "exp2": (1, lambda x: build_operation(Op.POW, TWO, x)),
    "exp10": (1, lambda x: build_operation(Op.POW, build_constant(10), x)),
    "logit": (1, lambda x: build_log(build_operation(Op.DIV, x, build_operation(Op.SUB, ONE, x)))),
    "log_expit logsigmoid log_sigmoid": (1, lambda x: build_log(build_operation(Op.EXPIT, x))),
    "log_ndtr": (1, lambda x: build_log(build_operation(Op.NDTR, x))),
    "softplus": (1, lambda x: build_operation(Op.LOGADDEXP, ZERO, x)),
    "relu": (1, lambda x: build_operation(Op.MAX, x, ZERO)),
    "erfc": (1, lambda x: build_operation(Op.SUB, ONE, build_operation(Op.ERF, x))),
    "gamma": (1, lambda x: build_operation(Op.EXP, build_operation(Op.LGAMMA, x))),
    "factorial": (1, lambda x: build_operation(Op.EXP, _build_log_factorial(x))),
    "isinf": (1, lambda x: build_not(build_operation(Op.FINITE, x))),
    "beta": (2, lambda a, b: build_operation(Op.EXP, build_operation(Op.LOGBETA, a, b))),
    "comb binom": (
        2,
        lambda n, k: build_operation(
            Op.EXP,
            build_operation(
                Op.SUB,
                _build_log_factorial(n),
                build_operation(
                    Op.ADD, _build_log_factorial(k), _build_log_factorial(build_operation(Op.SUB, n, k))
                ),
            ),
        ),
    ),
    "xlog1py": (2, lambda a, b: build_operation(Op.MUL, a, _build_log1p(b))),
    "gt greater": (2, lambda a, b: build_operation(Op.LT, b, a)),
    "ge greater_equal": (2, lambda a, b: build_operation(Op.LE, b, a)),
    "ne not_equal": (2, lambda a, b: build_operation(Op.NOT, build_operation(Op.EQ, a, b))),
    "boxcox": (
        2,
        lambda x, p: (
            build_log(x)
            if graph.get_numeric_constant(p) == 0
            else build_operation(Op.DIV, build_operation(Op.SUB, build_operation(Op.POW, x, p), ONE), p)
        ),
    ),
    "inv_boxcox": (
        2,
        lambda x, p: (
            build_operation(Op.EXP, x)
            if graph.get_numeric_constant(p) == 0
            else build_operation(
                Op.POW,
                build_operation(Op.ADD, build_operation(Op.MUL, x, p), ONE),
                build_operation(Op.DIV, ONE, p),
            )
        ),
    ),
    "between": (
        3,
        lambda x, low, high: build_operation(
            Op.AND, build_operation(Op.LE, low, x), build_operation(Op.LE, x, high)
        ),
    ),
}


def _register_elementwise(names: str, arity: int, build: Callable[..., Node]) -> None:
    def handler(call: Call) -> Node | None:
        if len(call.args) < arity:
            return None
        result = tables.broadcast_function(build, *(call.get_node(index) for index in range(arity)))
        if target := call.get_argument(None, "out"):
            indexing.replace_content(call.interpreter, target, result)
        return result

    HANDLERS["function"].update(dict.fromkeys(names.split(), handler))


for _count, _spellings in ((1, _UNARY_FUNCTIONS), (2, _BINARY_FUNCTIONS)):
    for _op, _names in _spellings.items():
        _register_elementwise(_names, _count, lambda *args, op=_op: build_operation(op, *args))
for _names, (_count, _change) in _COMPOSITE_FUNCTIONS.items():
    _register_elementwise(_names, _count, _change)


@register_function("log")
def _compute_log(call: Call) -> Node:
    value, base = tables.map_columns(call.first_node, build_log), call.get_node(1)
    return value if base is NONE else tables.broadcast_operation(Op.DIV, value, build_log(base))


@register_function("round rint around")
@register_stub("builtin", "round")
def _round_values(call: Call) -> Node:
    # Rounding to decimal places is treated as the identity.
    return (
        call.first_node
        if call.get_constant(1, "decimals", "ndigits")
        else tables.broadcast_operation(Op.ROUND, call.first_node)
    )


@register_function("clip clamp clip_by_value")
def _clip_values(call: Call) -> Value:
    value = call.first_node
    low, high = call.get_node(1, "a_min", "min", "lower"), call.get_node(2, "a_max", "max", "upper")
    for op, bound in ((Op.MAX, low), (Op.MIN, high)):
        if bound is not NONE and not math.isinf(graph.get_numeric_constant(bound) or 0):
            value = tables.broadcast_operation(op, value, bound)
    if target := call.get_argument(None, "out"):
        indexing.replace_content(call.interpreter, target, value)
    return apply_inplace_option(call, value)


def build_indices(mask: Node) -> Node:
    if tables.get_kind(mask) == "vector" and tables.is_closed(mask):
        return tables.build_positional_table(
            "vector",
            [
                build_constant(index)
                for index, flag in enumerate(mask.args)
                if graph.get_numeric_constant(flag) != 0
            ],
        )
    return build_positions(build_and(graph.get_row_mask(mask), graph.strip_row_selection(mask)))


@register_function("where")
def _select_where(call: Call) -> Value:
    if len(call.args) == 1:
        return build_sequence(
            [
                build_indices(
                    call.first_node
                    if tables.get_kind(call.first_node) == "vector"
                    else tables.flatten_columns(call.first_node)[0]
                )
            ],
            is_tuple=True,
        )
    return call.interpreter.build_selection(call.first_node, call.get_node(1, "x"), call.get_node(2, "y"))


@register_stub("method", "where mask")
def _replace_where(call: Call) -> Value:
    condition, other = call.get_node(1, "cond"), call.get_node(2, "other", default=NAN)
    if call.name == "where":
        condition = tables.broadcast_operation(Op.NOT, condition)
    return apply_inplace_option(call, call.interpreter.build_selection(condition, other, call.first_node))


@register_function("copyto putmask place")
def _write_where(call: Call) -> Node:
    if call.name == "copyto":
        mask, new = call.get_node(None, "where", default=TRUE), call.get_node(1)
    else:
        mask, new = call.get_node(1), call.get_node(2)
    indexing.replace_content(
        call.interpreter,
        call.first_argument,
        call.interpreter.build_selection(mask, new, call.first_node, masked_write=True),
    )
    return NONE


@register_function("select")
def _select_first_match(call: Call) -> Node | None:
    tests, options = call.get_node(0, "condlist"), call.get_node(1, "choicelist")
    if len(call.args) == 3 and tests.op is not Op.TABLE:
        return call.interpreter.build_selection(tests, options, call.get_node(2))
    if not tables.is_closed(tests) or not tables.is_closed(options):
        return None
    result = call.get_node(2, "default", default=ZERO)
    for test, option in reversed(list(zip(tests.args, options.args, strict=False))):
        result = call.interpreter.build_selection(test, option, result)
    return result


def _count_edges_below(value: Node, edges: list[Node], *, is_strict: bool) -> Node:
    comparisons = (tables.broadcast_operation(Op.LT if is_strict else Op.LE, edge, value) for edge in edges)
    result = ZERO
    for comparison in comparisons:
        result = tables.broadcast_operation(Op.ADD, result, comparison)
    return result


@register_function("digitize")
def _compute_bin_index(call: Call) -> Node | None:
    edges = call.get_node(1, "bins")
    is_strict = bool(call.get_constant(2, "right"))
    return (
        _count_edges_below(call.first_node, list(edges.args), is_strict=is_strict)
        if tables.is_closed(edges)
        else None
    )


@register_function("searchsorted bisect bisect_left bisect_right")
def _search_sorted(call: Call) -> Node | None:
    is_strict = call.get_constant(2, "side") != "right" and call.name not in ("bisect", "bisect_right")
    return (
        _count_edges_below(call.get_node(1, "v"), list(call.first_node.args), is_strict=is_strict)
        if tables.is_closed(call.first_node)
        else None
    )


@register_function("cut")
def _cut_at_edges(call: Call) -> Node | None:
    edges, labels = call.get_node(1, "bins"), call.get_node(None, "labels")
    if not tables.is_closed(edges):
        return None
    code = _count_edges_below(
        call.first_node, list(edges.args[1:-1]), is_strict=call.get_constant(2, "right") is not False
    )
    if labels is FALSE:
        return code
    return mark_categorical(
        indexing.select_by_key(code, tables.get_columns(labels)) if tables.is_closed(labels) else code
    )


@register_function("qcut")
def _cut_at_quantiles(call: Call) -> Node | None:
    count = call.get_constant(1, "q")
    if type(count) is not int or not 1 < count <= iteration.MAX_UNROLLED_RANGE:
        return None
    edges = [
        build_statistic("quantile", call.first_node, build_constant(index / count))
        for index in range(1, count)
    ]
    code = _count_edges_below(call.first_node, edges, is_strict=True)
    return code if call.get_node(None, "labels") is FALSE else mark_categorical(code)


@register_stub("scipy", "boxcox")
def _fit_boxcox(call: Call) -> Value | None:
    if call.get_argument(1, "lmbda") is not None:
        return None
    exponent = build_statistic("Box-Cox λ", call.first_node)
    return build_sequence(
        [_COMPOSITE_FUNCTIONS["boxcox"][1](call.first_node, exponent), exponent], is_tuple=True
    )


def mark_categorical(value: Node) -> Node:
    """Mark `value` as categorical: in a design matrix, it stands for one column per level."""
    return tables.map_columns(
        value,
        lambda cell: (
            cell if graph.strip_row_selection(cell).op is Op.LEVELS else build_operation(Op.LEVELS, cell)
        ),
    )


@register_function("isin in1d")
def _test_membership(call: Call) -> Node | None:
    options = call.get_argument(1, "values", "test_elements")
    return (
        expressions.apply_comparison(call.interpreter, "In", call.first_argument, options)
        if options
        else None
    )


def build_power(value: Node, degree: int) -> Node:
    return (
        ONE
        if degree == 0
        else value
        if degree == 1
        else build_operation(Op.POW, value, build_constant(degree))
    )
