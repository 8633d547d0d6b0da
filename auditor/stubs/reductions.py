"""Sums and statistics, over rows or across a table's columns."""

from itertools import accumulate

from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import Array, Sequence, Value, build_sequence
from auditor.ir import tables
from auditor.ir.builder import (
    build_call,
    build_constant,
    build_not,
    build_opaque,
    build_operation,
    build_statistic,
    build_sum,
)
from auditor.ir.events import Summary, Use
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import FALSE, NONE, TRUE, TWO, Node, TableNode
from auditor.ir.operations import BOOLEANS, Op
from auditor.stubs import arithmetic
from auditor.stubs.registry import Call, register_function, register_stub

_FOLD_OPERATIONS = {"sum": Op.ADD, "prod": Op.MUL, "min": Op.MIN, "max": Op.MAX, "any": Op.OR, "all": Op.AND}
_SYNONYMS = {
    "fsum": "sum",
    "amin": "min",
    "amax": "max",
    "fmean": "mean",
    "average": "mean",
    "stdev": "std",
    "pstdev": "std",
    "variance": "var",
    "pvariance": "var",
    "count_nonzero": "sum",
}
_BASE_STATISTICS = """sum prod min max any all mean std var median mode quantile percentile ptp count nunique
sem skew value_counts bincount unique describe histogram cov corr corrcoef"""
STATISTICS = " ".join(
    [
        _BASE_STATISTICS,
        *_SYNONYMS,
        *(f"{kind}{name}" for kind in ("nan", "reduce_") for name in _BASE_STATISTICS.split()),
    ]
)


def reduce_rows(
    interpreter: Interpreter, name: str, cell: Node, *extra: Node, axis: int | None = None
) -> Node:
    if cell.op is Op.CONSTANT:
        return cell
    if name == "any" and cell.op is Op.BLANKING_MASK:
        return TRUE
    if name == "all" and build_not(cell).op is Op.BLANKING_MASK:
        return FALSE
    if name == "ptp":
        return build_operation(
            Op.SUB, *(reduce_rows(interpreter, end, cell, axis=axis) for end in ("max", "min"))
        )
    interpreter.emit_read(Summary, cell)
    if name == "prod":
        return build_operation(Op.EXP, build_sum(arithmetic.build_log(cell), axis))
    if name == "sum":
        return build_sum(cell, axis)
    if name == "var":
        return build_operation(Op.POW, reduce_rows(interpreter, "std", cell), TWO)
    return build_statistic(name, cell, *extra)


def reduce_table(
    interpreter: Interpreter, name: str, content: Node, axis: object = None, *extra: Node
) -> Node:
    kind = tables.get_kind(content)
    if kind is None:
        return reduce_rows(interpreter, name, content, *extra, axis=axis if type(axis) is int else None)
    is_across_columns = (
        axis in (1, -1, "columns") if kind in ("matrix", "frame") else kind == "vector" or axis == 0
    )
    if not is_across_columns:
        parts = tables.map_columns(content, lambda cell: reduce_rows(interpreter, name, cell, *extra))
        # The mean of several imputed data sets is again a table.
        is_stacked = any(
            strip_row_selection(cell).op is Op.GATHER and cell.has_missing_mask
            for cell in tables.flatten_columns(content)
        )
        if is_stacked:
            return parts
        if kind == "frame" or axis is not None:
            return tables.convert_kind(parts, "vector")
        content = (
            tables.build_positional_table("vector", tables.flatten_columns(parts))
            if tables.is_closed(parts)
            else parts
        )
    if tables.is_closed(content) and content.args and name in (*_FOLD_OPERATIONS, "mean"):
        result = content.args[0]
        for cell in content.args[1:]:
            result = tables.broadcast_operation(_FOLD_OPERATIONS.get(name, Op.ADD), result, cell)
        return (
            tables.broadcast_operation(Op.DIV, result, build_constant(len(content.args)))
            if name == "mean"
            else result
        )
    return build_call(name, *map(strip_row_selection, tables.flatten_columns(content)))


def normalize_statistic_name(name: str) -> str:
    name = name.removeprefix("nan").removeprefix("reduce_")
    return _SYNONYMS.get(name, name)


@register_function(STATISTICS)
@register_stub("builtin", "sum any all min max")
def _compute_statistic(call: Call) -> Node:
    name = normalize_statistic_name(call.name)
    if isinstance(call.first_argument, Sequence | Array):
        call.interpreter.emit(Use, call.first_argument.created_at)
    if isinstance(call.first_argument, Sequence) and any(
        entry.guard is not TRUE and not entry.loop for entry in call.first_argument.elements
    ):
        return build_opaque(call.first_node)
    if (
        name in ("quantile", "percentile")
        and tables.is_closed(call.get_node(1, "q"))
        and call.first_node.op is not Op.TABLE
    ):
        return tables.map_columns(
            call.get_node(1, "q"), lambda level: reduce_rows(call.interpreter, name, call.first_node, level)
        )
    if name in ("quantile", "percentile", "cov", "corr", "corrcoef"):
        return reduce_table(
            call.interpreter,
            name,
            call.first_node,
            call.get_constant(None, "axis"),
            strip_row_selection(call.get_node(1, "q")),
        )
    if (
        name == "bincount"
        and call.get_argument(1, "weights")
        and all(tables.flatten_columns(node) for node in (call.first_node, call.get_node(1, "weights")))
    ):
        return reduce_rows(
            call.interpreter,
            name,
            build_operation(
                Op.MUL,
                tables.flatten_columns(call.first_node)[0],
                tables.flatten_columns(call.get_node(1, "weights"))[0],
            ),
        )
    is_random_test = call.first_node.has_draw and strip_row_selection(call.first_node).op in (Op.LT, Op.LE)
    if name == "any" and is_random_test and call.get_constant(1, "axis", "dim") in (1, -1):
        # Each row has a batch of candidates, which one generic candidate stands for.
        return call.first_node
    if (
        name in ("any", "all")
        and call.first_node.op in BOOLEANS - {Op.BLANKING_MASK} | {Op.ROWS}
        and build_not(call.first_node).op is not Op.BLANKING_MASK
    ):
        return call.interpreter.to_condition(build_statistic(name, call.first_node))
    return reduce_table(call.interpreter, name, call.first_node, call.get_constant(1, "axis", "dim"))


@register_stub("numpy", "unique")
def _find_missingness_patterns(call: Call) -> Value | None:
    """Represent the distinct rows of a missingness mask by the patterns with one missing column each."""
    masks = call.first_node.args if tables.is_closed(call.first_node) else ()
    is_mask = all(mask is FALSE or (mask.op in BOOLEANS and mask.has_missing_mask) for mask in masks)
    if not masks or not is_mask or call.get_constant(None, "axis") != 0 or len(call.keywords) > 1:
        return None
    patterns = ([build_constant(other is mask) for other in masks] for mask in masks if mask is not FALSE)
    return build_sequence([tables.build_positional_table("vector", pattern) for pattern in patterns])


@register_stub("builtin", "min max")
def _compute_extremum(call: Call) -> Node | None:
    if "key" in call.keywords:
        return None
    if len(call.args) == 1:
        return _compute_statistic(call)
    return reduce_table(
        call.interpreter,
        call.name,
        tables.build_positional_table("vector", map(call.interpreter.to_node, call.args)),
    )


@register_function("cumsum accumulate")
def _compute_cumulative_sum(call: Call) -> Node | None:
    content = call.first_node
    across = tables.get_kind(content) == "vector" or call.get_constant(1, "axis", "dim") in (1, -1)
    if not tables.is_closed(content) or not across:
        return None
    return tables.build_positional_table(
        content.narrow(TableNode).layout.kind,
        accumulate(content.args, lambda a, b: tables.broadcast_operation(Op.ADD, a, b)),
    )


def _build_softmax_terms(call: Call) -> tuple[Node, Node]:
    weights = tables.broadcast_operation(Op.EXP, call.first_node)
    return weights, reduce_table(call.interpreter, "sum", weights, call.get_constant(1, "axis", "dim"))


@register_function("softmax")
def _compute_softmax(call: Call) -> Node:
    return tables.broadcast_operation(Op.DIV, *_build_softmax_terms(call))


@register_function("logsumexp")
def _compute_logsumexp(call: Call) -> Node:
    return tables.broadcast_operation(Op.LOG, _build_softmax_terms(call)[1])


def standardize_columns(
    interpreter: Interpreter,
    value: Node,
    reference: Node | None = None,
    *,
    centered: bool = True,
    scaled: bool = True,
) -> Node:
    def standardize_cell(cell: Node, reference_cell: Node) -> Node:
        centred = (
            build_operation(Op.SUB, cell, reduce_rows(interpreter, "mean", reference_cell))
            if centered
            else cell
        )
        return (
            build_operation(Op.DIV, centred, reduce_rows(interpreter, "std", reference_cell))
            if scaled
            else centred
        )

    return tables.broadcast_function(standardize_cell, value, reference or value)


@register_function("zscore scale standardize center")
def _compute_zscore(call: Call) -> Node:
    return standardize_by_options(call, call.first_node)


def standardize_by_options(call: Call, reference: Node) -> Node:
    """Standardise the first argument by `reference`, with the options of scikit-learn or patsy."""
    return standardize_columns(
        call.interpreter,
        call.first_node,
        reference,
        centered=call.get_node(None, "with_mean", "center") is not FALSE,
        scaled=call.name != "center" and call.get_node(None, "with_std", "rescale") is not FALSE,
    )


@register_function("norm")
def _compute_norm(call: Call) -> Node | None:
    if call.get_node(1, "ord") is not NONE:
        return None
    squares = tables.broadcast_operation(Op.POW, call.first_node, TWO)
    return tables.broadcast_operation(
        Op.SQRT, reduce_table(call.interpreter, "sum", squares, call.get_constant(2, "axis", "dim"))
    )
