"""Subscripts of arrays and frames: the rows and columns that a key selects."""

from collections.abc import Hashable, Mapping

from auditor.interpreter import iteration
from auditor.interpreter.column_sampling import MAX_NAMED_COLUMNS
from auditor.interpreter.interpreter import Interpreter, StepLimitError, build_missingness_mask
from auditor.interpreter.values import (
    Array,
    ArrayView,
    ColumnView,
    Dictionary,
    HeapObject,
    Instance,
    LibraryObject,
    Sequence,
    Slice,
    Value,
    box_value,
    is_project_callable,
    unpack_tuple,
)
from auditor.ir import graph, tables
from auditor.ir.builder import (
    build_and,
    build_call,
    build_constant,
    build_node,
    build_opaque,
    build_operation,
    build_positions,
    build_row_selection,
    build_size,
    split_conjuncts,
)
from auditor.ir.events import Overwrite, Record, Selection
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import (
    EACH_COLUMN,
    FALSE,
    NAN,
    NONE,
    TRUE,
    CallNode,
    CarriedNode,
    DrawNode,
    GatherNode,
    IndexNode,
    Node,
    TableNode,
)
from auditor.ir.operations import BOOLEANS, MISSINGNESS, Op

# One column, several, or all (None).
ColumnSelection = Hashable | list[Hashable] | None


def to_row_mask(key: Node) -> Node | None:
    """Return the rows that `key` selects, if it is a mask, an index array or a loop index."""
    outer_mask, key = graph.get_row_mask(key), strip_row_selection(key)
    # The mask of missing values in a complete column is a constant.
    if key.op in BOOLEANS or key is TRUE or key is FALSE:
        return build_and(outer_mask, key)
    if key.op in (Op.POSITIONS, Op.INDEX):
        return build_and(outer_mask, key.args[0])
    if isinstance(key, GatherNode) or (key.op is Op.ITEM and key.args[0].op is Op.POSITIONS):
        return to_row_mask(key.args[0])
    if isinstance(key, CarriedNode) and key.loop:
        # A shrinking set of rows, as in a vectorised redraw loop.
        first = to_row_mask(key.initial)
        if first is not None or key.initial.op is Op.FILL:
            return build_and(
                outer_mask,
                *(part for part in split_conjuncts(first or TRUE) if not part.has_draw),
                build_node(Op.POSITION_MASK, key),
            )
    return None


def _is_full_slice(key: Value) -> bool:
    return key is NONE or (isinstance(key, Slice) and key.start is key.stop is key.step is NONE)


def _to_column_keys(interpreter: Interpreter, key: Value) -> list[Hashable] | None:
    if isinstance(key, Slice):
        return None
    elements = (
        iteration.get_iteration(interpreter, key).known
        if not isinstance(key, Node | Array) or tables.get_kind(interpreter.to_node(key)) == "vector"
        else None
    )
    if elements and any(cell.value is EACH_COLUMN for cell in elements):
        return None
    return (
        None
        if elements is None
        else [tables.convert_node_to_key(interpreter.to_node(cell.value)) for cell in elements]
    )


def _resolve_columns(
    interpreter: Interpreter, content: Node, key: Value, *, by_position: bool
) -> ColumnSelection:
    if _is_full_slice(key):
        return None
    keys = list(tables.get_columns(content))
    if isinstance(key, Slice):
        bounds = key.bounds
        if (
            tables.is_closed(content)
            and all(bound is None or type(bound) is int for bound in bounds)
            and bounds[2] != 0
        ):
            return keys[slice(*bounds)]
    names = _to_column_keys(interpreter, key)
    if names is None and isinstance(key, Sequence | LibraryObject):
        return None
    if names is None:
        name = to_dictionary_key(interpreter, key)
        return tables.get_key_at(content, name) if by_position else name
    if len(names) == len(keys) and all(type(name) is bool for name in names):
        return [column_key for column_key, is_selected in zip(keys, names, strict=True) if is_selected]
    if not keys and names and all(type(name) is bool for name in names):
        return [position for position, is_selected in enumerate(names) if is_selected]
    for name in names:
        iteration.request_unrolling(tables.convert_key_to_node(name))
    return [tables.get_key_at(content, name) for name in names] if by_position else names


def _split_key(
    interpreter: Interpreter, content: Node, key: Value, indexer: str
) -> tuple[Value, ColumnSelection]:
    """Split `key` into its row key and its column selection."""
    parts = key.known_values if isinstance(key, Sequence) and key.is_tuple else None
    if parts == []:
        return NONE, None
    if parts is not None:
        if tables.get_kind(content) == "vector" and len(parts) == 2 and _is_full_slice(parts[1]):
            return _split_key(interpreter, content, parts[0], indexer)
        if len(parts) == 1 or _selects_first_accepted(interpreter, parts):
            return _split_key(interpreter, content, parts[0], indexer)
        if (
            content.op is not Op.TABLE
            and to_row_mask(strip_row_selection(interpreter.to_node(parts[-1]))) is not None
            and strip_row_selection(interpreter.to_node(parts[-1])).op is not Op.INDEX
            and not isinstance(parts[-1], Slice | Sequence)
            and interpreter.to_node(parts[-1]).has_missing_mask
        ):
            # Copies of one column are stacked, so the records run along the last axis.
            return parts[-1], None
        if len(parts) >= 2:
            row = next((part for part in reversed(parts[:-1]) if not _is_full_slice(part)), NONE)
            return row, _resolve_columns(interpreter, content, parts[-1], by_position=indexer != "loc")
    if isinstance(key, Sequence | LibraryObject) and any(
        cell.value is EACH_COLUMN for cell in iteration.get_iteration(interpreter, key).known or ()
    ):
        return NONE, None
    kind, key_node = tables.get_kind(content), strip_row_selection(interpreter.to_node(key))
    interpreter.subscript_keys.add(key_node)
    names = _to_column_keys(interpreter, key)
    if graph.get_string_constant(key_node) is not None or (
        names and all(isinstance(name, str) for name in names)
    ):
        return NONE, _resolve_columns(interpreter, content, key, by_position=False)
    mask = to_row_mask(key_node)
    if kind in ("vector", "transposed"):
        by_entry = isinstance(key_node, IndexNode) and key_node.loop.count == len(content.args)
        if by_entry or mask is None or all(cell.op is Op.CONSTANT for cell in content.args):
            return NONE, _resolve_columns(interpreter, content, key, by_position=True)
    named = isinstance(key_node, CallNode) and key_node.function in ("name", "text")
    if not indexer and (
        named
        or (
            kind == "frame"
            and (mask is None or (key_node.op is Op.POSITIONS and is_pandas_frame(interpreter, content)))
            and not isinstance(key, Slice)
            and not isinstance(key_node, TableNode)
        )
    ):
        return NONE, _resolve_columns(interpreter, content, key, by_position=False)
    return key, None


def _selects_first_accepted(interpreter: Interpreter, parts: list[Value]) -> bool:
    """Return whether `parts` is `[accepted.any(axis=1), accepted.argmax(axis=1)]`."""
    mask, index = (strip_row_selection(interpreter.to_node(part)) for part in (parts[0], parts[-1]))
    is_argmax = graph.is_call_to(index, ".argmax", "numpy.argmax")
    return is_argmax and mask.has_draw and index.args[0] in split_conjuncts(to_row_mask(mask) or TRUE)


def select_by_key(key: Node, options: Mapping[Hashable, Node]) -> Node:
    """Return the value in `options` that the non-constant `key` selects."""
    if any(isinstance(name, Node | tuple) for name in options) or not options:
        return build_call("entry", key, *map(strip_row_selection, options.values()))
    *preceding, (_, result) = options.items()
    for name, option in reversed(preceding):
        result = tables.broadcast_operation(
            Op.WHERE, build_operation(Op.EQ, key, build_constant(name)), option, result
        )
    return result


def _is_nested_list(content: Node) -> bool:
    """Return whether `content` is a matrix that was written as a list of rows."""
    return tables.get_kind(content) == "vector" and {tables.get_kind(row) for row in content.args} == {
        "vector"
    }


def read_subscript(interpreter: Interpreter, owner: Value, key: Value, indexer: str = "") -> Value:
    content = interpreter.to_node(owner)
    if is_project_callable(key):
        key = interpreter.call(key, [owner])
    if labels := _resolve_lookup_key(interpreter, content, key, indexer):
        return _read_lookup_table(content, *labels)
    row_label = interpreter.to_node((unpack_tuple(key) or [NONE])[0])
    if indexer == "loc" and tables.get_kind(content) == "frame" and graph.get_string_constant(row_label):
        row_values = tables.map_columns(content, lambda column: tables.build_item(column, row_label))
        return read_subscript(
            interpreter, tables.convert_kind(row_values, "vector"), [*unpack_tuple(key), NONE][1]
        )
    if (
        isinstance(content, CallNode)
        and content.function == "eye"
        and (count := graph.get_integer_constant(content.args[0]))
    ):
        return tables.build_positional_table(
            "matrix",
            [
                build_operation(Op.EQ, interpreter.to_node(key), build_constant(index))
                for index in range(count)
            ],
        )
    if (
        isinstance(content, TableNode)
        and (key_node := interpreter.to_node(key)).op is Op.TABLE
        and any(strip_row_selection(flag).op in BOOLEANS for flag in key_node.args)
        and not isinstance(key, Sequence)
    ):
        return tables.broadcast_function(
            lambda cell, mask: build_row_selection(cell, strip_row_selection(mask)), content, key_node
        )
    parts = key.known_values if isinstance(key, Sequence) and key.is_tuple else None
    if parts and len(parts) == 2 and _is_nested_list(content):
        selected = interpreter.to_node(read_subscript(interpreter, content, parts[0]))
        inner = (
            [
                interpreter.to_node(read_subscript(interpreter, row_values, parts[1]))
                for row_values in selected.args
            ]
            if _is_nested_list(selected)
            else None
        )
        return (
            read_subscript(interpreter, selected, parts[1])
            if inner is None
            else tables.build_positional_table("vector", inner)
        )
    row, names = _split_key(interpreter, content, key, indexer)
    column_key = parts[-1] if parts else key
    if isinstance(column_key, LibraryObject) and "without" in column_key.slots:
        selected = tables.drop_columns(content, column_key.slots["without"])
        return tables.map_columns(
            selected, lambda cell: cell if _is_full_slice(row) else _select_rows(interpreter, cell, row)
        )
    _check_column_keys(interpreter, content, names)
    if isinstance(names, list) and (optional := _find_optional_columns(interpreter, column_key, content)):
        certain = {name: tables.select_column(content, name) for name in names if name not in optional}
        selected = tables.build_table("frame", certain, build_opaque(may_draw=False))
    elif isinstance(names, list):
        selected = tables.select_columns(content, names)
    elif isinstance(names, Node) and tables.get_kind(content) == "vector" and tables.is_closed(content):
        selected = select_by_key(names, tables.get_columns(content))
    else:
        selected = content if names is None else tables.select_column(content, names)
    if isinstance(content, TableNode):
        interpreter.source_tables.update(
            dict.fromkeys(map(strip_row_selection, tables.flatten_columns(selected)), content)
        )
    if not _is_full_slice(row):
        is_single_row = isinstance(row, Node | Array) and strip_row_selection(
            interpreter.to_node(row)
        ).op in (
            Op.INDEX,
            Op.CONSTANT,
        )
        selected = tables.map_columns(selected, lambda cell: _select_rows(interpreter, cell, row))
        return tables.convert_kind(selected, "vector") if is_single_row else selected
    if names is None:
        return content if is_pandas_frame(interpreter, content) else owner
    is_basic_slice = not isinstance(names, Node) and (isinstance(column_key, Slice) or type(names) is int)
    if isinstance(owner, Array) and tables.get_kind(content) == "matrix" and is_basic_slice and not indexer:
        return _create_column_view(owner, names)
    if (
        isinstance(owner, Array)
        and not isinstance(names, list | Node)
        and tables.get_kind(content) != "vector"
    ):
        return ColumnView(owner, names, selected, is_series=is_pandas_frame(interpreter, content))
    return selected


def _check_column_keys(interpreter: Interpreter, content: Node, selection: ColumnSelection) -> None:
    """Record the keys of `selection` that are not among the known columns of `content`."""
    if selection is None or not tables.is_closed(content) or tables.get_kind(content) == "vector":
        return
    columns = tables.get_columns(content)
    for key in selection if isinstance(selection, list) else [selection]:
        if isinstance(key, IndexNode):
            interpreter.column_loops.add(key.loop)
        elif key not in columns and (isinstance(key, str) or not interpreter.is_trial_iteration):
            interpreter.assumptions.record_absent_column(content)


def _find_optional_columns(interpreter: Interpreter, key: Value, frame: Node) -> set[Hashable]:
    """Return the names that the list `key` holds only if an unknown input says so.

    A test on `frame` itself, such as `name in frame` or `nunique() > 1`, is assumed to pass.
    """
    elements = key.elements if isinstance(key, Sequence) else ()
    guarded = [element for element in elements if not element.loop and element.guard is not TRUE]
    own_inputs = {node for node in graph.walk_nodes([frame] if guarded else []) if node.op is Op.INPUT}
    return {
        tables.convert_node_to_key(interpreter.to_node(element.value))
        for element in guarded
        if not any(
            node.op in MISSINGNESS or node in own_inputs or graph.is_call_to(node, "in")
            for node in graph.walk_nodes([element.guard])
        )
    }


def _is_lookup_table(content: Node) -> bool:
    """Return whether `content` is a frame of constants whose rows have names."""
    return tables.get_kind(content) == "frame" and {tables.get_kind(column) for column in content.args} == {
        "vector"
    }


def _resolve_lookup_key(
    interpreter: Interpreter, content: Node, key: Value, indexer: str
) -> tuple[ColumnSelection, ColumnSelection] | None:
    """Return the rows and columns that `key` selects by name in a lookup table, if it is one."""
    if indexer != "loc" or not _is_lookup_table(content):
        return None
    row_key, column_key = [*unpack_tuple(key), NONE][:2]
    return (
        _resolve_columns(interpreter, content.args[0], row_key, by_position=False),
        _resolve_columns(interpreter, content, column_key, by_position=False),
    )


def _select_labels(table: Node, selection: ColumnSelection) -> Node:
    if isinstance(selection, list):
        return tables.select_columns(table, selection)
    return table if selection is None else tables.select_column(table, selection)


def _read_lookup_table(content: Node, rows: ColumnSelection, columns: ColumnSelection) -> Node:
    is_single_row = not isinstance(rows, list | None)
    by_column = {name: _select_labels(column, rows) for name, column in tables.get_columns(content).items()}
    return _select_labels(tables.build_table("vector" if is_single_row else "frame", by_column), columns)


def _write_lookup_table(content: Node, rows: ColumnSelection, columns: ColumnSelection, new: Node) -> Node:
    def is_selected(name: Hashable, selection: ColumnSelection) -> bool:
        return selection is None or name in (selection if isinstance(selection, list) else [selection])

    if new.op is not Op.CONSTANT or isinstance(rows, Node) or isinstance(columns, Node):
        return build_opaque(content, new)
    for name, column in tables.get_columns(content).items():
        cells = {
            row: new if is_selected(row, rows) and is_selected(name, columns) else cell
            for row, cell in tables.get_columns(column).items()
        }
        content = tables.assign_column(content, name, tables.build_table("vector", cells))
    return content


def is_pandas_frame(interpreter: Interpreter, content: Node) -> bool:
    """Return whether `content` is certainly a pandas frame, and not a mapping or a structured array."""
    remainder = tables.get_remainder(content)
    if remainder:
        return tables.is_loaded_frame(remainder)
    return tables.get_kind(content) == "frame" and not interpreter.has_structured_arrays


def _create_column_view(matrix: Array, selection: ColumnSelection) -> ArrayView:
    """Return the view `matrix[:, selection]`."""
    keys = selection if isinstance(selection, list) else [selection]

    def read_columns(content: Node) -> Node:
        if isinstance(selection, list):
            return tables.select_columns(content, selection)
        return tables.select_column(content, selection)

    def write_columns(content: Node, new: Node) -> Node:
        for index, key in enumerate(keys):
            column = _get_assigned_column(new, key, index, len(keys)) if keys is selection else new
            content = tables.assign_column(content, key, column, "matrix")
        return content

    return ArrayView(matrix, read_columns, write_columns)


def _get_base_array(value: Array | ColumnView) -> Array:
    """Return the array that owns the memory of `value`."""
    if isinstance(value, ColumnView):
        return _get_base_array(value.parent)
    return _get_base_array(value.base) if isinstance(value, ArrayView) else value


def _select_rows(interpreter: Interpreter, content: Node, key: Value) -> Node:
    if content.op is Op.CONSTANT:
        return content
    if isinstance(key, Slice):
        start = 0 if key.start is NONE else graph.get_integer_constant(key.start)
        if key.step is NONE and start is not None and start >= 0 and tables.is_coefficient_vector(content):
            return tables.build_item(content, build_constant(range(start, start + 1)))
        if key.step is NONE and key.start is NONE and content.op is Op.CARRIED:
            return tables.build_item(content, build_constant(range(1)))
    key_node = interpreter.to_node(key)
    mask = to_row_mask(key_node)
    if mask is None or _selects_donors(strip_row_selection(key_node), mask):
        return build_row_selection(
            tables.build_item(content, strip_row_selection(key_node)), graph.get_row_mask(key_node)
        )
    if isinstance(index := strip_row_selection(key_node), IndexNode):
        if tables.is_coefficient_vector(content):
            iteration.request_unrolling(key_node)
            return tables.build_item(content, strip_row_selection(key_node))
        if strip_row_selection(content).op is Op.GATHER:
            return strip_row_selection(content).args[0]
        index.loop.iterates_rows = True
    return build_row_selection(content, mask)


def _selects_donors(key: Node, mask: Node) -> bool:
    """Return whether `key` is drawn from the indices of observed rows, so that a mask cannot represent it."""
    is_observed = any(part.op is Op.NOT and part.args[0].op in MISSINGNESS for part in split_conjuncts(mask))
    return key.op is Op.ITEM and key.args[1].has_draw and is_observed


def write_subscript(
    interpreter: Interpreter, owner: Value, key: Value, value: Value, indexer: str = ""
) -> None:
    if not isinstance(owner, Array | ColumnView):
        return None
    content, new = interpreter.to_node(owner), interpreter.to_node(value)
    if labels := _resolve_lookup_key(interpreter, content, key, indexer):
        return replace_content(interpreter, owner, _write_lookup_table(content, *labels, new))
    key_node = interpreter.to_node(key)
    is_mask = all(strip_row_selection(cell).op in BOOLEANS for cell in tables.flatten_columns(key_node))
    if (
        isinstance(key_node, TableNode)
        and not isinstance(key, Sequence)
        and (key_node.layout.kind != "vector" or is_mask)
    ):
        return replace_content(
            interpreter,
            owner,
            interpreter.build_selection(
                key_node, tables.map_columns(new, strip_row_selection), content, masked_write=True
            ),
        )
    parts = (key.known_values or []) if isinstance(key, Sequence) and key.is_tuple else []
    is_preallocated = all(cell.op is Op.FILL for cell in tables.flatten_columns(content))
    if (
        is_preallocated
        and parts
        and interpreter.to_node(parts[-1]).op is Op.INDEX
        and all(map(_is_full_slice, parts[:-1]))
    ):
        # Each iteration writes its own column, which is equivalent to appending to a list.
        _resolve_written_rows(interpreter, owner, parts[-1], new, value, content)
        return replace_content(interpreter, owner, new)
    count = graph.get_integer_constant(content.args[1]) if content.op is Op.FILL else None
    positions = [key_node] if parts else tables.flatten_columns(key_node)
    is_at_positions = all(graph.get_integer_constant(position) is not None for position in positions)
    if count and count <= iteration.MAX_UNROLLED_RANGE and is_at_positions:
        content = tables.build_positional_table("vector", [content.args[0]] * count)
    row, names = _split_key(interpreter, content, key, indexer)
    if (
        names is None
        and content.op not in (Op.TABLE, Op.FILL, Op.WHERE)
        and isinstance(row, Node)
        and graph.get_integer_constant(row) is not None
    ):
        row, names = NONE, graph.get_integer_constant(row)
        content = tables.build_table("vector", {}, content)
    mask = _resolve_written_rows(interpreter, owner, row, new, value, content)
    if names is None:
        return replace_content(interpreter, owner, _apply_masked_write(interpreter, mask, new, content))
    if len(content.args) > MAX_NAMED_COLUMNS:
        raise StepLimitError(f"builds a table of over {MAX_NAMED_COLUMNS:,} columns")
    column_keys = names if isinstance(names, list) else [names]
    if isinstance(owner, Array) and mask is TRUE and not indexer and interpreter.context.loops:
        owner.reallocated_keys.update(column_keys)
    for index, name in enumerate(column_keys):
        part = (
            _get_assigned_column(new, name, index, len(column_keys))
            if isinstance(names, list)
            else _unwrap_single_column(new)
        )
        old = (
            tables.select_column(content, name)
            if name in tables.get_columns(content) or not tables.is_closed(content)
            else NAN
        )
        updated = _apply_masked_write(interpreter, mask, part, old)
        if isinstance(name, str) and strip_row_selection(updated).op is not Op.CONSTANT:
            strip_row_selection(updated).label = strip_row_selection(updated).label or name
        interpreter.emit(Overwrite, strip_row_selection(old), strip_row_selection(updated))
        if isinstance(name, Node):
            is_imputation = mask.has_missing_mask and interpreter.context.loops
            if is_imputation and any(isinstance(key, str) for key in tables.get_columns(content)):
                interpreter.report_unsupported(
                    "which column is imputed here is not known until the code runs"
                )
            # Any known column may be the one that was written.
            known = tables.get_columns(content).items()
            invalidated = {
                column_key: cell if isinstance(column_key, Node) else build_opaque(cell, updated)
                for column_key, cell in known
            }
            content = tables.build_table(
                tables.get_kind(content) or "matrix", invalidated, tables.get_remainder(content)
            )
        content = tables.assign_column(content, name, updated, "frame" if isinstance(name, str) else "matrix")
    return replace_content(interpreter, owner, content)


def _resolve_written_rows(
    interpreter: Interpreter, owner: Array | ColumnView, row: Value, new: Node, value: Value, content: Node
) -> Node:
    if _is_full_slice(row):
        return TRUE
    key_node = interpreter.to_node(row)
    mask = to_row_mask(key_node) or build_node(Op.POSITION_MASK, strip_row_selection(key_node))
    array = _get_base_array(owner)
    if isinstance(index := strip_row_selection(key_node), IndexNode):
        index.loop.indexed_containers.add(array)
    if any(part.op is Op.INDEX for part in graph.walk_direct(key_node)) or isinstance(
        strip_row_selection(key_node), CarriedNode
    ):
        emit_record(interpreter, array, value)
    if new is NAN and isinstance(row, Array) and mask.op not in MISSINGNESS:
        # A mask through which NaN is written becomes the missingness mask of those values.
        interpreter.heap.write(
            row,
            "content",
            build_missingness_mask(mask)
            if strip_row_selection(key_node).op in BOOLEANS
            else build_positions(build_missingness_mask(mask)),
        )
    return mask


def _unwrap_single_column(new: Node) -> Node:
    return new.args[0] if new.op is Op.TABLE and len(new.args) == 1 else new


def _get_assigned_column(new: Node, name: Hashable, index: int, count: int) -> Node:
    if tables.is_closed(new):
        return new.args[index] if len(new.args) == count else build_opaque(new)
    return new if count == 1 else tables.select_column(new, name if isinstance(name, str) else index)


def _collapse_row_draws(new: Node, mask: Node) -> Node:
    """Return one generic entry of a vector of draws that fills the missing rows of one column.

    A draw of constant size is a vector of entries until a use shows that its axis runs over rows.
    """
    if (
        tables.get_kind(new) != "vector"
        or not tables.is_closed(new)
        or len(new.args) < 2
        or not mask.has_missing_mask
    ):
        return new
    first, second = (set(graph.walk_direct(entry)) for entry in new.args[:2])
    draws = [
        node.event
        for node in first - second
        if isinstance(node, DrawNode) and node.event.size is build_constant(len(new.args))
    ]
    for draw in draws:
        draw.size = build_size(mask, 0)
    return new.args[0] if draws else new


def _apply_masked_write(interpreter: Interpreter, mask: Node, new: Node, old: Node) -> Node:
    if mask is TRUE and (
        not isinstance(old, TableNode)
        or (new.op is Op.TABLE and all(cell.op is Op.FILL for cell in old.args))
    ):
        return new
    if (
        isinstance(old, TableNode)
        and new.op is not Op.TABLE
        and new.op is not Op.CONSTANT
        and not tables.is_coefficient_vector(new)
    ):
        new = tables.build_table(
            old.layout.kind,
            {key: tables.select_column(new, key) for key in old.layout.keys},
            tables.get_remainder(old) and new,
        )
    elif not isinstance(old, TableNode):
        new = _unwrap_single_column(_collapse_row_draws(new, mask))

    def write_cell(cell: Node, before: Node) -> Node:
        return build_row_selection(
            interpreter.build_selection(
                mask, strip_row_selection(cell), strip_row_selection(before), masked_write=True
            ),
            graph.get_row_mask(before),
        )

    result = tables.broadcast_function(write_cell, new, old)
    return tables.convert_kind(result, tables.get_kind(old) or "matrix")


def replace_content(interpreter: Interpreter, owner: Value, content: Node) -> None:
    if isinstance(owner, ColumnView):
        if owner.is_series:
            _mark_chained_assignment(interpreter, strip_row_selection(content))
        owner.value = None
        interpreter.heap.write(
            owner.parent,
            "content",
            tables.assign_column(interpreter.to_node(owner.parent), owner.key, content),
        )
    elif isinstance(owner, Array):
        if strip_row_selection(content).op is not Op.CONSTANT:
            strip_row_selection(content).label = (
                strip_row_selection(content).label or strip_row_selection(interpreter.to_node(owner)).label
            )
        interpreter.heap.write(owner, "content", content)


def _mark_chained_assignment(interpreter: Interpreter, content: Node) -> None:
    event = interpreter.events[-1] if interpreter.events else None
    if isinstance(event, Selection) and event.choice is content:
        event.is_chained_assignment = True


def rename_columns(interpreter: Interpreter, content: Node, names: Value) -> Node:
    """Return `content` as a frame with the column `names`."""
    keys = _to_column_keys(interpreter, box_value(names))
    if keys is None or any(str(EACH_COLUMN.value) in str(key) for key in keys):
        return tables.convert_kind(content, "frame")
    if tables.is_closed(content) and len(keys) == len(content.args):
        return tables.build_table("frame", dict(zip(keys, content.args, strict=True)))
    if (
        interpreter.assumptions.listed_columns
        and isinstance(names, Sequence)
        and not tables.is_closed(content)
    ):
        # The names may be computed from columns that were only assumed.
        return tables.convert_kind(content, "frame")
    return tables.build_table(
        "frame",
        {
            key: content if len(keys) == 1 else tables.select_column(content, index)
            for index, key in enumerate(keys)
        },
    )


def to_dictionary_key(interpreter: Interpreter, key: Value, *, is_read: bool = True) -> Hashable:
    """Convert `key` to a constant, a tuple of keys, or the node of an unknown key."""
    if isinstance(key, Sequence) and key.known_values is not None:
        return tuple(to_dictionary_key(interpreter, part, is_read=is_read) for part in key.known_values)
    result = tables.convert_node_to_key(interpreter.to_node(key))
    if isinstance(result, Node) and is_read:
        iteration.request_unrolling(result)
    return result


def emit_record(
    interpreter: Interpreter, container: HeapObject, value: Value, created_at: int | None = None
) -> None:
    if interpreter.context.loops and not interpreter.is_trial_iteration:
        content = interpreter.to_node(Dictionary(value.slots) if isinstance(value, Instance) else value)
        interpreter.emit(
            Record,
            container.created_at,
            tuple(map(strip_row_selection, tables.flatten_columns(content))),
            created_at,
        )
