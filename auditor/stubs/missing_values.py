"""Tests and fills of missing values, however they are marked: NaN, `None`, a sentinel code or a mask."""

from auditor.catalog.library_names import FILLS, MISSING_TESTS, PRESENT_TESTS
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import Value
from auditor.ir import graph, tables
from auditor.ir.builder import (
    build_and,
    build_not,
    build_operation,
    build_row_selection,
    build_statistic,
    reduce_terms,
)
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import FALSE, NAN, NONE, TRUE, ZERO, InputNode, Node
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.stubs.arguments import apply_inplace_option, get_column_keys
from auditor.stubs.registry import Call, register_function, register_stub


@register_function(" ".join(MISSING_TESTS))
def _test_missing(call: Call) -> Node:
    return tables.build_missing_mask(call.first_node)


@register_function(" ".join(PRESENT_TESTS))
def _test_observed(call: Call) -> Node:
    def test_cell(cell: Node) -> Node:
        is_computed = strip_row_selection(cell).op in ELEMENTWISE - {Op.WHERE} or strip_row_selection(
            cell
        ).op in (Op.CALL, Op.SUM)
        return (
            build_operation(Op.FINITE, cell)
            if call.name == "isfinite" and is_computed
            else build_operation(Op.NOT, tables.build_missing_mask(cell))
        )

    return tables.map_columns(call.first_node, test_cell)


def fill_missing(call: Call, content: Node, value: Node) -> Node:
    def fill_cell(cell: Node, new: Node) -> Node:
        mask = strip_row_selection(tables.build_missing_mask(cell))
        if mask.op is Op.FILLED_MASK:
            return cell
        filled = call.interpreter.build_selection(
            mask, strip_row_selection(new), strip_row_selection(cell), masked_write=True
        )
        return build_row_selection(filled, graph.get_row_mask(cell))

    named = [key for key in tables.get_columns(value) if isinstance(key, str)]
    if not named:
        return tables.broadcast_function(fill_cell, content, value)
    for key in named:
        if key in tables.get_columns(content) or not tables.is_closed(content):
            content = tables.assign_column(
                content, key, fill_cell(tables.select_column(content, key), tables.select_column(value, key))
            )
    rest, other = tables.get_remainder(content), tables.get_remainder(value)
    return (
        tables.build_table("frame", tables.get_columns(content), fill_cell(rest, other))
        if rest and other
        else content
    )


def convert_sentinel(interpreter: Interpreter, content: Node, sentinel: Node) -> Node:
    """Return `content` with NaN in each cell that equals `sentinel`."""

    def convert_column(column: Node) -> Node:
        unselected = strip_row_selection(column)
        if unselected.op is Op.WHERE and unselected.args[1] is sentinel:
            # The code wrote the sentinel itself, so the mask is known.
            mask, _, original = unselected.args
            restored = original if mask.has_missing_mask else interpreter.build_selection(mask, NAN, original)
            return build_row_selection(restored, graph.get_row_mask(column))
        return interpreter.build_selection(build_operation(Op.EQ, column, sentinel), NAN, column)

    return content if sentinel in (NAN, NONE) else tables.map_columns(content, convert_column)


@register_function(" ".join(FILLS - {"filled"}))
def apply_fill_method(call: Call, *, is_grouped: bool = False) -> Value:
    if call.name == "nan_to_num":
        value = call.get_node(2, "nan", default=ZERO)
    else:
        value = call.get_node(1, "value", "other") if call.name in ("fillna", "combine_first") else NONE
    # A limit leaves the rest of a long run missing, and a group may have no value to carry over.
    is_partial = (is_grouped and value is NONE) or any(
        call.get_node(None, option) is not NONE for option in ("limit", "limit_area")
    )
    if value is NONE or is_partial:
        name = tables.PARTIAL_FILL if is_partial else "adjacent value"
        value = tables.map_columns(call.first_node, lambda cell: build_statistic(name, cell))
    return apply_inplace_option(call, fill_missing(call, call.first_node, value))


@register_function("dropna")
def _drop_incomplete_rows(call: Call) -> Value | None:
    if call.get_constant(None, "axis") in (1, "columns"):
        # Which columns are dropped is not known, unless none of them is known.
        return call.first_node if isinstance(call.first_node, InputNode) else None
    subset = call.get_argument(None, "subset")
    tested = (
        tables.select_columns(call.first_node, get_column_keys(call, subset)) if subset else call.first_node
    )
    masks = [strip_row_selection(tables.build_missing_mask(cell)) for cell in tables.flatten_columns(tested)]
    observed = [TRUE if mask.op is Op.FILLED_MASK else build_not(mask) for mask in masks]
    if call.get_constant(None, "how") == "all" or call.get_argument(None, "thresh"):
        # Incomplete rows remain, so the selection says nothing about any one column.
        return apply_inplace_option(call, call.first_node)
    return apply_inplace_option(call, tables.select_rows(call.first_node, build_and(*observed)))


@register_stub("method", "replace")
def _replace_sentinels(call: Call) -> Value | None:
    """Model the replacement of codes by NaN, given as a scalar, a list or a mapping from codes."""
    old, new, content = call.get_node(1, "to_replace"), call.get_node(2, "value"), call.first_node
    if tables.get_kind(old) == "frame":
        replacements = tables.get_columns(old)
        sentinels = [tables.convert_key_to_node(key) for key in replacements]
        is_conversion = set(replacements.values()) == {NAN}
    else:
        sentinels, is_conversion = tables.flatten_columns(old), new is NAN
    if not is_conversion or any(sentinel.op is not Op.CONSTANT for sentinel in sentinels):
        return None
    if len(sentinels) == 1:
        return apply_inplace_option(call, convert_sentinel(call.interpreter, content, sentinels[0]))

    def convert_column(column: Node) -> Node:
        mask = reduce_terms((build_operation(Op.EQ, column, sentinel) for sentinel in sentinels), Op.OR)
        return call.interpreter.build_selection(mask, NAN, column)

    return apply_inplace_option(call, tables.map_columns(content, convert_column))


# A masked cell is represented as NaN.


@register_stub("numpy", "masked_array MaskedArray masked_invalid fix_invalid")
def _create_masked_array(call: Call) -> Node:
    mask = call.get_node(1, "mask", default=FALSE)
    return _mask_cells(call.interpreter, call.first_node, mask)


@register_stub("numpy", "array")
def _create_array_with_mask(call: Call) -> Node | None:
    mask = call.get_node(None, "mask")
    return None if mask is NONE else _mask_cells(call.interpreter, call.first_node, mask)


@register_stub("numpy", "masked_where")
def _mask_where(call: Call) -> Node:
    return _mask_cells(call.interpreter, call.get_node(1, "a"), call.get_node(0, "condition"))


def _mask_cells(interpreter: Interpreter, content: Node, mask: Node) -> Node:
    is_redundant = mask is FALSE or mask is tables.build_missing_mask(content)
    return content if is_redundant else interpreter.build_selection(mask, NAN, content)


@register_stub("numpy", "masked_equal masked_values")
def _mask_sentinel(call: Call) -> Node:
    return convert_sentinel(call.interpreter, call.first_node, call.get_node(1, "value"))


@register_stub("attribute", "mask")
def _get_mask(call: Call) -> Node | None:
    is_masked = any(
        strip_row_selection(cell).op is Op.INCOMPLETE for cell in tables.flatten_columns(call.first_node)
    )
    return tables.build_missing_mask(call.first_node) if is_masked else None


@register_function("compressed")
def _select_unmasked(call: Call) -> Node:
    return tables.map_columns(
        call.first_node,
        lambda cell: build_row_selection(
            cell, build_not(strip_row_selection(tables.build_missing_mask(cell)))
        ),
    )


@register_function("filled")
def _fill_masked_cells(call: Call) -> Node:
    return fill_missing(call, call.first_node, call.get_node(1, "fill_value", default=ZERO))
