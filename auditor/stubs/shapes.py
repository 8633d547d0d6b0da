"""Creating, copying, concatenating and measuring arrays."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace

from auditor.interpreter import indexing, iteration, text_cells
from auditor.interpreter.values import (
    Array,
    ArrayView,
    ColumnView,
    Dictionary,
    Element,
    ExternalName,
    Instance,
    LibraryMethod,
    LibraryObject,
    Sequence,
    Value,
    box_value,
    build_sequence,
)
from auditor.ir import coefficients, graph, tables
from auditor.ir.builder import (
    build_and,
    build_call,
    build_constant,
    build_fill,
    build_input,
    build_not,
    build_opaque,
    build_positions,
    build_row_selection,
    build_size,
)
from auditor.ir.events import Use
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import FALSE, NAN, NONE, ONE, TRUE, ZERO, ConstantNode, Node, TableNode
from auditor.ir.operations import Op
from auditor.stubs import arithmetic, missing_values
from auditor.stubs.registry import Call, register_function, register_stub


def drop_column_names(content: Node) -> Node:
    """Return `content` as an array: a frame with known columns loses their names."""
    named = tables.get_kind(content) == "frame" and tables.is_closed(content)
    return tables.build_positional_table("matrix", content.args) if named else content


@register_function("array tensor as_tensor convert_to_tensor constant Variable fromiter tolist to_list")
def _create_array(call: Call) -> Value:
    if call.name == "fromiter" and isinstance(call.first_argument, LibraryObject):
        call = call.with_arguments(call.interpreter.call(ExternalName("builtins.list"), call.args[:1]))
    if isinstance(call.first_argument, Sequence):
        call.interpreter.emit(Use, call.first_argument.created_at)
    content = (
        call.interpreter.to_node(
            Sequence(tuple(iteration.get_elements(call.interpreter, call.first_argument)))
        )
        if call.name == "fromiter"
        else call.first_node
    )
    if (
        tables.get_kind(content) == "vector"
        and content.args
        and all(tables.get_kind(row) == "vector" for row in content.args)
    ):
        return content
    return drop_column_names(content)


@register_function("asarray asanyarray ascontiguousarray asfortranarray atleast_1d atleast_2d from_numpy")
@register_stub("attribute", "values")
def _convert_without_copy(call: Call) -> Value:
    if isinstance(column := call.first_argument, ColumnView) and column.is_series:
        return replace(column, is_series=False, allocated_at=_get_shared_allocation(column))
    shared = (
        isinstance(call.first_argument, Array | ColumnView) and tables.get_kind(call.first_node) != "frame"
    )
    return call.first_argument if shared else _create_array(call)


@register_stub("method", "to_numpy")
def _convert_to_numpy(call: Call) -> Value:
    """Return the values. The array of a frame's column shares its memory, unless an option forces a copy."""
    source, missing_value = call.first_argument, call.get_node(3, "na_value", default=NAN)
    if missing_value is not NAN:
        return drop_column_names(missing_values.fill_missing(call, call.first_node, missing_value))
    if not isinstance(source, ColumnView) or call.args[1:] or call.keywords:
        return _create_array(call)
    values = Array(call.first_node)
    values.allocated_at = _get_shared_allocation(source) or values.allocated_at
    return values


def _get_shared_allocation(column: ColumnView) -> int | None:
    """Return when the frame's memory was allocated, if later writes to the frame reuse that of `column`."""
    is_attached = column.is_series and column.key not in column.parent.reallocated_keys
    return column.parent.allocated_at if is_attached else None


@register_function(
    """clone detach cpu cuda numpy to double float float32 float64 contiguous item stop_gradient
    requires_grad_ block_until_ready unsqueeze expand_dims broadcast_to expand_as real sort_index
    reset_index infer_objects convert_dtypes to_numeric cast type_as view_as to_frame"""
)
@register_stub("builtin", "float")
def _return_unchanged(call: Call) -> Node:
    literal = graph.get_string_constant(call.first_node)
    with suppress(ValueError):
        if literal is not None:
            return build_constant(float(literal))
    return text_cells.parse_text_cell(call.first_node)


@register_function("astype")
def _convert_dtype(call: Call) -> Node:
    kind = call.get_constant(1, "dtype")
    if "bool" in str(kind):
        return tables.map_columns(
            call.first_node,
            lambda cell: build_row_selection(call.interpreter.to_condition(cell), graph.get_row_mask(cell)),
        )
    return arithmetic.mark_categorical(call.first_node) if kind == "category" else call.first_node


def _unwrap_column(content: Node) -> Node:
    return content.args[0] if tables.is_closed(content) and len(content.args) == 1 else content


def _create_reshaped_view(call: Call, reshape: Callable[[Node], Node]) -> Value:
    """Return the first argument in the shape that `reshape` gives, as a view if it is a NumPy array."""
    source = call.first_argument
    if not isinstance(source, Array) or tables.get_kind(call.first_node) == "frame":
        return reshape(call.first_node)

    def restore_shape(content: Node, new: Node) -> Node:
        kind = tables.get_kind(content)
        if kind is None:
            return _unwrap_column(new)
        return (
            tables.convert_kind(new, kind)
            if new.op is Op.TABLE
            else tables.build_positional_table(kind, [new])
        )

    return ArrayView(source, reshape, restore_shape)


@register_function("flatten")
def _flatten_array(call: Call) -> Node:
    return _unwrap_column(call.first_node)


@register_function("ravel squeeze")
def _ravel_array(call: Call) -> Value:
    return _create_reshaped_view(call, _unwrap_column)


@register_function("reshape view")
def _reshape_array(call: Call) -> Value:
    shape = [
        cell for index in range(1, len(call.args)) for cell in tables.flatten_columns(call.get_node(index))
    ]

    def reshape_content(content: Node) -> Node:
        if len(shape) == 2 and shape[1] is ONE and content.op is not Op.TABLE and not content.has_fit:
            return tables.build_positional_table("matrix", [content])
        if len(shape) == 2 and shape[0] is ONE and tables.get_kind(content) == "vector":
            return tables.convert_kind(content, "matrix")
        return _unwrap_column(content)

    return _create_reshaped_view(call, reshape_content)


@register_function("copy deepcopy")
def _copy_object(call: Call) -> Value:
    def copy_value(value: Value, depth: int) -> Value:
        if isinstance(value, Array | ColumnView):
            return box_value(call.interpreter.to_node(value))
        if not isinstance(value, Sequence | Dictionary | Instance):
            return value
        result = value.create_empty_copy()
        result.slots = dict(value.slots)
        if isinstance(value, Sequence):
            result.slots["elements"] = copy_elements(
                call, value.elements, lambda part: copy_value(part, depth - 1) if depth else part
            )
        elif depth:
            result.slots = {key: copy_value(part, depth - 1) for key, part in value.slots.items()}
        return result

    return copy_value(call.first_argument, 3 if call.name == "deepcopy" else 0)


def copy_elements(
    call: Call, elements: tuple[Element, ...], transform: Callable[[Value], Value] = lambda part: part
) -> tuple[Element, ...]:
    """Copy `elements` for a new list. A list of numbers is stored as one array, which is not shared."""
    return tuple(
        Element(
            box_value(call.interpreter.to_node(element.value))
            if element.loop and element.loop.iterates_rows and isinstance(element.value, Array)
            else transform(element.value),
            element.guard,
            element.loop,
            element.is_from_previous_iterations,
        )
        for element in elements
    )


_FILL_VALUES = {"ones": ONE, "zeros": ZERO, "empty": ZERO}


def _get_fill_value(call: Call) -> Node:
    value = _FILL_VALUES.get(call.name.removesuffix("_like")) or call.get_node(1, "fill_value")
    kind = call.get_constant(1 if call.name in _FILL_VALUES else None, "dtype")
    return (
        build_constant(bool(value.value))
        if isinstance(value, ConstantNode) and "bool" in str(kind)
        else value
    )


@register_function("ones zeros empty full")
def _create_constant_array(call: Call) -> Node:
    shape, value = tables.flatten_columns(call.get_node(0, "shape", "size")) or [NONE], _get_fill_value(call)

    def build_column(index: int) -> Node:
        return build_row_selection(
            build_fill(
                strip_row_selection(value), strip_row_selection(shape[0]), (call.interpreter.syntax, index)
            ),
            graph.get_row_mask(value),
        )

    width = graph.get_integer_constant(shape[-1]) if len(shape) > 1 else None
    if width and 0 < width <= iteration.MAX_UNROLLED_RANGE:
        return tables.build_positional_table("matrix", map(build_column, range(width)))
    return build_column(0)


@register_function("ones_like zeros_like empty_like full_like")
def _create_constant_array_like(call: Call) -> Node:
    value = _get_fill_value(call)
    return tables.map_columns(
        call.first_node,
        lambda cell: build_row_selection(
            build_fill(strip_row_selection(value), compute_length(cell), call.interpreter.syntax),
            graph.get_row_mask(cell),
        ),
    )


def compute_length(content: Node, axis: int = 0) -> Node:
    """Return the length of `content` along `axis`. It depends on the values only if an unknown call made
    them.
    """
    if tables.is_closed(content) and (axis == 1) != (tables.get_kind(content) in ("vector", "transposed")):
        return build_constant(len(content.args))
    cell = next(iter(tables.flatten_columns(content)), ZERO)
    if strip_row_selection(cell).op is Op.FILL and not axis and cell.op is not Op.ROWS:
        return cell.args[1]
    if strip_row_selection(cell).op is Op.POSITIONS:
        return build_size(build_and(strip_row_selection(cell).args[0], graph.get_row_mask(cell)), axis)
    if count := coefficients.count_coefficients(cell):
        return build_constant(count)
    return build_size(cell if cell.op in (Op.CALL, Op.OPAQUE) else graph.get_row_mask(cell), axis)


@register_stub("attribute", "shape")
def _get_shape(call: Call) -> Value:
    if tables.get_kind(call.first_node) in ("matrix", "frame", "transposed"):
        return build_sequence(
            [compute_length(call.first_node), compute_length(call.first_node, 1)], is_tuple=True
        )
    return (
        compute_length(call.first_node)
        if tables.is_closed(call.first_node)
        else build_size(graph.get_row_mask(call.first_node), "shape")
    )


register_function("shape")(_get_shape)


@register_function("size numel")
@register_stub("attribute", "size")
def _get_size(call: Call) -> Node:
    return compute_length(call.first_node, call.get_constant(1, "axis", "dim") or 0)


@register_function("tile repeat")
def _repeat_values(call: Call) -> Value:
    """Model a few constants that are each repeated many times as one data column, such as a trial's arms."""
    content, count = call.first_node, call.get_node(1, "repeats", "reps")
    is_levels = tables.get_kind(content) == "vector" and all(cell.op is Op.CONSTANT for cell in content.args)
    is_flat = call.get_argument(2, "axis") is None and count.op is not Op.TABLE
    is_long = (
        count.op is not Op.CONSTANT or (graph.get_integer_constant(count) or 0) > iteration.MAX_UNROLLED_RANGE
    )
    if not (is_levels and len(content.args) > 1 and is_flat and is_long):
        return _return_unchanged(call)
    return indexing.select_by_key(build_input(), tables.get_columns(content))


@register_function("transpose t")
@register_stub("attribute", "T")
def _transpose_array(call: Call) -> Node:
    transposed = tables.build_transpose(call.first_node)
    if isinstance(call.first_argument, Array) and tables.get_kind(call.first_node) == "matrix":
        call.interpreter.transposed_arrays[transposed] = call.first_argument
    return transposed


@register_function("arange linspace")
def _create_range_array(call: Call) -> Node | None:
    bounds = [graph.get_integer_constant(call.get_node(index)) for index in range(len(call.args))]
    if call.name == "arange" and 0 < len(bounds) <= 3 and None not in bounds and bounds[2:] != [0]:
        values = range(*bounds)  # type: ignore[arg-type]
        if len(values[: iteration.MAX_UNROLLED_RANGE + 1]) <= iteration.MAX_UNROLLED_RANGE:
            return tables.build_positional_table("vector", map(build_constant, values))
    return build_positions(TRUE, bounds[0]) if call.name == "arange" and len(bounds) == 1 else None


@register_function("flatnonzero argwhere")
def _find_flat_nonzero(call: Call) -> Node | None:
    return (
        arithmetic.build_indices(call.first_node)
        if tables.get_kind(call.first_node) in (None, "vector")
        else None
    )


@register_function("nonzero")
def _find_nonzero(call: Call) -> Value | None:
    return (
        build_sequence([arithmetic.build_indices(call.first_node)], is_tuple=True)
        if call.first_node.op is not Op.TABLE
        else None
    )


def _get_blocks(call: Call) -> list[Node] | None:
    argument = call.get_argument(0, "tup", "arrays", "objs", "tensors")
    if isinstance(argument, Sequence):
        call.interpreter.emit(Use, argument.created_at)
    known = argument.known_values if isinstance(argument, Sequence) else None
    return None if known is None else [call.interpreter.to_node(block) for block in known]


def _concatenate_vectors(blocks: list[Node]) -> Node:
    """Concatenate one-dimensional `blocks`."""
    if combined := coefficients.find_unsplit_vector(
        [cell for block in blocks for cell in tables.flatten_columns(block)]
    ):
        return combined
    if all(block.op is Op.CONSTANT or tables.get_kind(block) == "vector" for block in blocks):
        return tables.stack_columns(blocks, "vector")
    return build_call(
        "joined", *(strip_row_selection(cell) for block in blocks for cell in tables.flatten_columns(block))
    )


@register_function("column_stack hstack vstack row_stack stack concatenate concat cat")
def _stack_arrays(call: Call) -> Node:
    if isinstance(call.first_argument, Dictionary):
        return _stack_arrays(
            call.with_arguments(call.interpreter.call(LibraryMethod(call.first_argument, "values"), []))
        )
    blocks, axis = _get_blocks(call), call.get_constant(1, "axis", "dim")
    if blocks is None:
        combined = call.get_node(0, "tup", "arrays", "objs", "tensors")
        is_horizontal = call.name == "column_stack" or axis in (1, -1)
        return (
            tables.convert_kind(combined, "matrix")
            if is_horizontal and tables.get_kind(combined) == "vector"
            else combined
        )
    has_matrix = any(tables.get_kind(block) in ("matrix", "frame") for block in blocks)
    if call.name == "concat" and axis in (1, "columns"):
        return _concatenate_frame_columns(blocks)
    if call.name == "column_stack" or axis in (1, -1) or (call.name == "hstack" and has_matrix):
        return tables.stack_columns(blocks)
    if call.name in ("vstack", "row_stack", "stack") and not has_matrix:
        return tables.stack_columns(blocks, "transposed")
    return build_opaque(*blocks) if has_matrix else _concatenate_vectors(blocks)


def _concatenate_frame_columns(blocks: list[Node]) -> Node:
    entries: dict[Hashable, Node] = {}
    unknown: list[Node] = []
    for index, block in enumerate(blocks):
        if block.op in (Op.TABLE, Op.INPUT, Op.CALL, Op.OPAQUE):
            entries |= tables.get_columns(block)
            unknown += filter(None, [tables.get_remainder(block)])
        else:
            entries[strip_row_selection(block).label or index] = block
    # Names that are not known are looked up in the first block that could have them.
    return tables.build_table("frame", entries, unknown[0] if unknown else None)


@register_stub("subscript", "c_ r_")
def _concatenate_subscript(call: Call) -> Node:
    blocks = [
        call.interpreter.to_node(part)
        for part in (call.first_argument.known_values if isinstance(call.first_argument, Sequence) else None)
        or [call.first_argument]
    ]
    return tables.stack_columns(blocks) if call.name == "c_" else _concatenate_vectors(blocks)


@register_function("append")
def _append_values(call: Call) -> Node:
    blocks = [call.first_node, call.get_node(1, "values")]
    return tables.stack_columns(blocks) if call.get_constant(2, "axis") == 1 else _concatenate_vectors(blocks)


@register_function("insert")
def _insert_column(call: Call) -> Node | None:
    index, cells = call.get_constant(1), tables.flatten_columns(call.first_node)
    if call.get_constant(3, "axis") != 1 or type(index) is not int:
        return None
    return tables.build_positional_table(
        "matrix", [*cells[:index], call.get_node(2, "values"), *cells[index:]]
    )


@register_function("delete")
def _delete_columns(call: Call) -> Node | None:
    mask = indexing.to_row_mask(call.get_node(1, "obj"))
    if mask and mask.has_missing_mask and call.get_constant(2, "axis") != 1:
        return tables.select_rows(call.first_node, build_not(mask))
    if call.get_constant(2, "axis") != 1 and tables.get_kind(call.first_node) != "vector":
        return None
    dropped_keys = tables.flatten_columns(call.get_node(1, "obj"))
    for key in dropped_keys:
        iteration.request_unrolling(key)
    kept = tables.drop_columns(
        call.first_node,
        [tables.get_key_at(call.first_node, tables.convert_node_to_key(key)) for key in dropped_keys],
    )
    if tables.is_closed(kept) and any(key.op is not Op.CONSTANT for key in dropped_keys):
        return build_opaque(kept)
    return (
        tables.build_positional_table(kept.narrow(TableNode).layout.kind, kept.args)
        if tables.is_closed(kept)
        else kept
    )


@register_function("add_constant")
def _add_constant(call: Call) -> Node:
    content = call.first_node
    if tables.get_kind(content) == "frame":
        return tables.build_table(
            "frame", {"const": ONE, **tables.get_columns(content)}, tables.get_remainder(content)
        )
    return tables.stack_columns([content, ONE] if call.get_node(1, "prepend") is FALSE else [ONE, content])


@register_function("vander polyvander")
def _build_vandermonde(call: Call) -> Node | None:
    count = call.get_constant(1, "N", "deg")
    if type(count) is not int or count > iteration.MAX_UNROLLED_RANGE:
        return None
    is_increasing = call.name == "polyvander" or call.get_constant(2, "increasing")
    powers = [
        arithmetic.build_power(call.first_node, degree)
        for degree in range(count + (call.name == "polyvander"))
    ]
    return tables.build_positional_table("matrix", powers if is_increasing else powers[::-1])


@register_function("eye identity diag diagflat")
def _build_diagonal(call: Call) -> Node:
    return build_call("diag" if call.name.startswith("diag") else "eye", strip_row_selection(call.first_node))


@register_function("take gather")
def _take_indices(call: Call) -> Value:
    return indexing.read_subscript(
        call.interpreter, call.first_argument, call.get_argument(1, "indices") or NONE
    )


@register_function("broadcast_arrays")
def _broadcast_arrays(call: Call) -> Value | None:
    return (
        None
        if "*" in call.keywords
        else build_sequence(map(call.interpreter.to_node, call.args), is_tuple=True)
    )
