"""pandas: frames, labels and groups."""

from collections.abc import Hashable

from auditor.catalog.library_names import FILLS
from auditor.interpreter import access, indexing, iteration
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import (
    Array,
    ColumnView,
    Dictionary,
    Element,
    ExternalName,
    Function,
    LibraryObject,
    Partial,
    Sequence,
    Value,
    box_value,
    build_sequence,
    is_project_callable,
    unpack_tuple,
)
from auditor.ir import coefficients, graph, tables
from auditor.ir.builder import (
    build_call,
    build_constant,
    build_input,
    build_opaque,
    build_positions,
    build_row_selection,
    build_statistic,
    substitute_nodes,
)
from auditor.ir.events import Loop, Summary
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import EACH_COLUMN, FALSE, NONE, TRUE, ZERO, Node
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.stubs import arithmetic, linear_algebra, lookup_tables, missing_values, reductions
from auditor.stubs.arguments import apply_inplace_option, get_column_keys
from auditor.stubs.registry import Call, register_function, register_stub

_APPLY_OPTIONS = frozenset({"func", "arg", "axis", "args", "raw", "result_type", "na_action", "engine"})


@register_function("DataFrame from_dict from_records")
def _create_frame(call: Call) -> Node:
    names, content = call.get_argument(2, "columns"), call.first_node
    if content is NONE:
        return tables.build_table("frame", {})
    if lookup_table := lookup_tables.create_lookup_table(call):
        return lookup_table
    if names is not None and not isinstance(call.first_argument, Dictionary):
        return indexing.rename_columns(call.interpreter, content, names)
    return tables.convert_kind(content, "frame")


@register_function("Series")
def _create_series(call: Call) -> Value:
    names, content = call.get_argument(1, "index"), call.first_node
    if names is not None and tables.get_kind(call.interpreter.to_node(names)) == "vector":
        keys = get_column_keys(call, names)
        if tables.is_closed(content) or tables.is_coefficient_vector(content):
            return tables.build_table(
                "vector", {key: tables.select_entry(content, index) for index, key in enumerate(keys)}
            )
    name, rows = call.get_constant(None, "name"), indexing.to_row_mask(call.get_node(1, "index"))
    if isinstance(name, str) and rows and rows.has_missing_mask and content.op is not Op.TABLE:
        column = build_row_selection(strip_row_selection(content), rows)
        return ColumnView(Array(tables.build_table("frame", {name: column})), name, None)
    return tables.convert_kind(content, "vector")


@register_function(
    "read_csv read_table read_excel read_parquet read_stata read_sas read_pickle loadtxt genfromtxt load"
)
def _read_data_file(call: Call) -> Node:
    return build_input(is_frame=call.name.startswith("read_"))


@register_stub("attribute", "loc iloc at iat")
def _get_indexer(call: Call) -> Value:
    return LibraryObject(
        "iloc" if call.name.startswith("i") else "loc",
        of=call.first_argument
        if isinstance(call.first_argument, ColumnView)
        else box_value(call.first_argument),
    )


@register_stub("loc", "__getitem__")
@register_stub("iloc", "__getitem__")
def _read_through_indexer(call: Call) -> Value:
    return indexing.read_subscript(
        call.interpreter, call.receiver.slots["of"], call.args[1], indexer=call.receiver.kind
    )


@register_stub("attribute", "cat codes real flat dt")
def _get_accessor(call: Call) -> Value:
    content = strip_row_selection(call.first_node)
    return (
        build_row_selection(content.args[0], graph.get_row_mask(call.first_node))
        if content.op is Op.LEVELS and call.name == "codes"
        else call.first_argument
    )


@register_stub("attribute", "columns")
@register_function("keys")
def _get_columns(call: Call) -> Value:
    if tables.is_closed(call.first_node):
        return build_sequence(
            [tables.convert_key_to_node(key) for key in tables.get_columns(call.first_node)]
        )
    return LibraryObject(
        "iteration", iteration=iteration.get_column_iteration(call.interpreter, call.first_node)
    )


@register_stub("iteration", "difference drop")
def _get_remaining_columns(call: Call) -> Value | None:
    dropped_keys, known = (
        get_column_keys(call, call.get_argument(1, "other", "labels") or NONE),
        call.receiver.slots["iteration"].known,
    )
    if (
        not known
        or known[-1].value is not EACH_COLUMN
        or not all(isinstance(key, str) for key in dropped_keys)
    ):
        return None
    kept = [
        entry
        for entry in known
        if tables.convert_node_to_key(call.interpreter.to_node(entry.value)) not in dropped_keys
    ]
    return LibraryObject(
        "iteration",
        iteration=iteration.Iteration(kept),
        without=(*call.receiver.slots.get("without", ()), *dropped_keys),
    )


@register_stub("iteration", "get_loc")
def _get_column_index(call: Call) -> Node | None:
    """Return the column's name, which stands for its index where the columns are not all known."""
    return call.get_node(1) if graph.get_string_constant(call.get_node(1)) else None


@register_stub("attribute", "index Index")
def _get_index(call: Call) -> Value:
    if tables.get_kind(call.first_node) == "vector":
        return _get_labels(call)
    if tables.is_closed(call.first_node) and {tables.get_kind(column) for column in call.first_node.args} == {
        "vector"
    }:
        return _get_columns(call.with_arguments(call.first_node.args[0]))
    if tables.is_coefficient_vector(call.first_node) and (names := coefficients.get_names(call.first_node)):
        return build_sequence([tables.convert_key_to_node(name) for name in names])
    return build_positions(graph.get_row_mask(next(iter(tables.flatten_columns(call.first_node)), ZERO)))


def _get_labels(call: Call) -> Value:
    """Return the labels of a series that has one entry for each column, less those that a mask removed."""
    labels = _get_columns(call)
    elements = iteration.get_iteration(call.interpreter, labels).known or ()
    keys = [tables.convert_node_to_key(call.interpreter.to_node(element.value)) for element in elements]
    if not keys or EACH_COLUMN.value in keys:
        return labels
    masks = [graph.get_row_mask(tables.select_column(call.first_node, key)) for key in keys]
    is_unfiltered = len(set(masks)) == 1 < len(masks)
    return labels if is_unfiltered else access.filter_elements(call.interpreter, elements, masks)


@register_stub("attribute", "name")
def _get_series_name(call: Call) -> Node | None:
    series = call.first_argument
    name = (
        series.key
        if isinstance(series, ColumnView)
        else series.series_name
        if isinstance(series, Array)
        else None
    )
    return build_constant(name) if isinstance(name, str) else None


@register_stub("attribute", "hasnans")
def _test_any_missing(call: Call) -> Node:
    return call.interpreter.to_condition(build_statistic("any", tables.build_missing_mask(call.first_node)))


@register_function("drop")
def _drop_labels(call: Call) -> Value | None:
    if isinstance(call.first_argument, Sequence):
        dropped_keys = get_column_keys(call, call.args[1]) if len(call.args) > 1 else []
        return Sequence(
            tuple(
                element
                for element in call.first_argument.elements
                if tables.convert_node_to_key(call.interpreter.to_node(element.value)) not in dropped_keys
            )
        )
    names = call.get_argument(None, "columns") or (
        call.get_argument(1, "labels") if call.get_constant(2, "axis") in (1, "columns") else None
    )
    if names is None:
        return apply_inplace_option(call, call.first_node)
    keys = get_column_keys(call, names)
    if any(isinstance(key, Node) for key in keys) and tables.is_closed(call.first_node):
        return apply_inplace_option(call, build_opaque(call.first_node))
    return apply_inplace_option(call, tables.drop_columns(call.first_node, keys))


register_function("difference")(_drop_labels)


@register_function("assign")
def _assign_columns(call: Call) -> Node:
    frame = Array(call.first_node)
    for name, value in call.keywords.items():
        if name.startswith("*"):
            return build_opaque(call.interpreter.to_node(frame), call.interpreter.to_node(value))
        column = call.interpreter.call(value, [frame]) if isinstance(value, Function | Partial) else value
        if isinstance(column, Node | Array):
            column = _resolve_column_references(
                call.interpreter, call.interpreter.to_node(column), call.interpreter.to_node(frame)
            )
        indexing.write_subscript(call.interpreter, frame, build_constant(name), column)
    return call.interpreter.to_node(frame)


@register_stub("pandas", "col")
def _create_column_reference(call: Call) -> Node:
    iteration.request_unrolling(call.first_node)
    return build_call("pandas.col", call.first_node)


def _resolve_column_references(interpreter: Interpreter, expression: Node, frame: Node) -> Node:
    """Return `expression` with each `pd.col(key)` replaced by that column of `frame`."""
    columns = {
        node: interpreter.read_column(frame, tables.convert_node_to_key(node.args[0]))
        for node in graph.walk_nodes([expression], lambda node: node.has_draw or node.has_fit)
        if graph.is_call_to(node, "pandas.col")
    }
    return substitute_nodes(expression, columns)


@register_stub("method", "set_index")
def _set_index(call: Call) -> Value:
    """Return the frame without the columns that become its index."""
    keys = get_column_keys(call, call.get_argument(1, "keys") or NONE)
    is_dropped = tables.is_closed(call.first_node) and call.get_node(None, "drop") is not FALSE
    return apply_inplace_option(
        call, tables.drop_columns(call.first_node, keys) if is_dropped else call.first_node
    )


@register_stub("method", "agg aggregate")
def _aggregate_columns(call: Call) -> Node | None:
    """Return the statistics that a name or a list of names selects."""
    functions = call.get_node(1, "func")
    names = [graph.get_string_constant(cell) or "" for cell in tables.flatten_columns(functions)]
    if (
        not set(names) <= set(reductions.STATISTICS.split())
        or tables.get_kind(functions) == "frame"
        or len(call.args) + len(call.keywords) > 2
    ):
        return None
    if functions.op is not Op.TABLE:
        return reductions.reduce_table(call.interpreter, names[0], call.first_node)
    return tables.map_columns(
        call.first_node,
        lambda cell: tables.build_table(
            "vector", {name: reductions.reduce_rows(call.interpreter, name, cell) for name in names}
        ),
    )


@register_stub("method", "insert")
def _insert_column(call: Call) -> Node:
    index, key = call.get_constant(1, "loc"), tables.convert_node_to_key(call.get_node(2, "column"))
    entries = list(tables.get_columns(call.first_node).items())
    entries.insert(index if type(index) is int else 0, (key, call.get_node(3, "value")))
    indexing.replace_content(
        call.interpreter,
        call.first_argument,
        tables.build_table("frame", dict(entries), tables.get_remainder(call.first_node)),
    )
    return NONE


@register_stub("method", "pop")
def _pop_column(call: Call) -> Node:
    content, key = call.first_node, tables.convert_node_to_key(call.get_node(1))
    if isinstance(key, str):
        indexing.replace_content(call.interpreter, call.first_argument, tables.drop_columns(content, [key]))
    return tables.select_column(content, key)


@register_stub("method", "get")
def _get_column(call: Call) -> Value:
    return indexing.read_subscript(call.interpreter, call.first_argument, call.get_argument(1) or NONE)


@register_stub("method", "rename")
def _rename_columns(call: Call) -> Value:
    names = {
        key: tables.convert_node_to_key(cell)
        for key, cell in tables.get_columns(call.get_node(None, "columns")).items()
    }
    if (name := graph.get_string_constant(call.get_node(1))) and call.first_node.op not in (
        Op.TABLE,
        Op.CONSTANT,
    ):
        strip_row_selection(
            call.first_node
        ).label = name  # A series takes its name as its column label when it joins a frame.
    if not names:
        return call.first_node
    known = {
        **{
            key: tables.select_column(call.first_node, key)
            for key in names
            if not tables.is_closed(call.first_node)
        },
        **tables.get_columns(call.first_node),
    }
    return apply_inplace_option(
        call,
        tables.build_table(
            "frame",
            {names.get(key, key): cell for key, cell in known.items()},
            tables.get_remainder(call.first_node),
        ),
    )


@register_stub("method", "update")
def _update_frame(call: Call) -> Node | None:
    """Write the values of the argument, if they are for missing rows. Other rows depend on both indexes."""
    interpreter, frame, other = call.interpreter, call.first_argument, call.get_argument(1, "other")
    if not isinstance(frame, Array | ColumnView):
        return None
    new = call.get_node(1, "other")
    is_frame = tables.get_kind(call.first_node) == "frame" or tables.is_loaded_frame(call.first_node)
    columns = {other.key: new} if isinstance(other, ColumnView) else tables.get_columns(new)
    if (
        is_frame
        and columns
        and all(graph.get_row_mask(column).has_missing_mask for column in columns.values())
    ):
        for name, column in columns.items():
            key = build_sequence(
                [graph.get_row_mask(column), tables.convert_key_to_node(name)], is_tuple=True
            )
            indexing.write_subscript(interpreter, frame, key, column, "loc")
    else:
        interpreter.mark_escaped([frame])
    return NONE


@register_stub("method", "sort_values head tail drop_duplicates select_dtypes reindex")
def _preserve_columns(call: Call) -> Value:
    names = call.get_argument(None, "columns")
    return apply_inplace_option(
        call,
        tables.select_columns(call.first_node, get_column_keys(call, names)) if names else call.first_node,
    )


@register_stub("method", "pipe apply map applymap transform")
def _apply_function(call: Call) -> Value | None:
    interpreter, content, callback = call.interpreter, call.first_node, call.get_argument(1, "func", "arg")
    if isinstance(callback, Dictionary):
        return indexing.select_by_key(content, tables.get_columns(interpreter.to_node(callback)))
    if not (callback and (is_project_callable(callback) or isinstance(callback, ExternalName))):
        return None
    if call.name == "pipe":
        return interpreter.call(callback, [call.first_argument, *call.args[2:]], call.keywords)
    keywords = {name: value for name, value in call.keywords.items() if name not in _APPLY_OPTIONS}
    extra_args = unpack_tuple(call.get_argument(None, "args") or Sequence(is_tuple=True))

    def apply_callback(values: Node, name: Hashable = None) -> Node:
        return interpreter.to_node(interpreter.call(callback, [Array(values, name), *extra_args], keywords))

    if call.get_constant(2, "axis") in (1, "columns") or content.op is not Op.TABLE:
        return apply_callback(content)
    columns = {name: apply_callback(column, name) for name, column in tables.get_columns(content).items()}
    remainder = tables.get_remainder(content)
    return tables.build_table(
        tables.get_kind(content) or "frame", columns, remainder and apply_callback(remainder)
    )


@register_stub("Sequence", "map")
def _map_labels(call: Call) -> Value:
    return call.interpreter.call(ExternalName("builtins.map"), [call.get_argument(1) or NONE, call.args[0]])


@register_stub("method", "iterrows itertuples")
def _iterate_rows(call: Call) -> Value:
    content = call.first_node

    def get_symbolic_row(loop: Loop) -> Element:
        loop.iterates_rows = True
        mask = graph.get_row_mask(next(iter(tables.flatten_columns(content)), ZERO))
        pair = build_sequence([iteration.build_loop_index(loop, mask), content], is_tuple=True)
        return Element(pair if call.name == "iterrows" else content, mask)

    return LibraryObject("iteration", iteration=iteration.Iteration(symbolic=get_symbolic_row))


@register_stub("method", "items")
def _iterate_columns(call: Call) -> Value:
    keys = [
        call.interpreter.to_node(name.value)
        for name in iteration.get_column_iteration(call.interpreter, call.first_node).known or ()
    ]
    return build_sequence(
        [
            build_sequence(
                [key, tables.select_column(call.first_node, tables.convert_node_to_key(key))], is_tuple=True
            )
            for key in keys
        ]
    )


@register_stub("method", "to_dict")
def _convert_to_dictionary(call: Call) -> Value | None:
    if call.get_constant(1, "orient") == "records":
        frame = call.interpreter.assumptions.complete_record_fields(call.first_node)
        return iteration.build_records(call.interpreter, frame)
    return (
        Dictionary(access.to_mapping(call.interpreter, call.first_argument))
        if tables.is_closed(call.first_node) and len(call.args) == 1
        else None
    )


@register_function("Categorical from_codes")
def _create_categorical(call: Call) -> Node:
    return arithmetic.mark_categorical(call.first_node)


@register_function("get_dummies")
def _encode_dummies(call: Call) -> Node:
    names, content = call.get_argument(None, "columns"), call.first_node
    if content.op is not Op.TABLE:
        return (
            content
            if content.op is Op.INPUT
            else tables.build_table(
                "frame", {strip_row_selection(content).label or "level": arithmetic.mark_categorical(content)}
            )
        )
    for key in get_column_keys(call, names) if names else ():
        content = tables.assign_column(
            content, key, arithmetic.mark_categorical(tables.select_column(content, key))
        )
    return content


@register_function("to_csv to_parquet to_excel to_pickle to_feather to_stata")
def _export_table(call: Call) -> Node:
    call.interpreter.emit_export(call.first_node)
    return build_opaque(call.first_node)


@register_function("crosstab")
def _emit_column_reads(call: Call) -> Node:
    for cell in (cell for arg in call.args for cell in tables.flatten_columns(call.interpreter.to_node(arg))):
        call.interpreter.emit_read(Summary, cell)
    return build_opaque(call.first_node)


@register_function("groupby")
def _group_rows(call: Call) -> Value:
    keys = [
        call.interpreter.read_column(call.first_node, key.payload) if graph.get_string_constant(key) else key
        for key in tables.flatten_columns(call.get_node(1, "by"))
    ]
    for key in keys:
        call.interpreter.emit_read(Summary, key)
    return LibraryObject("groups", of=call.first_node, keys=[key for key in keys if key is not NONE])


@register_stub("groups", "__getitem__")
@register_stub("groups.", "*")
def _get_grouped_column(call: Call) -> Value | None:
    ungrouped = call.receiver.slots["of"]
    if call.name != "__getitem__" and call.name not in tables.get_columns(ungrouped):
        return None
    column = call.interpreter.to_node(
        indexing.read_subscript(
            call.interpreter, ungrouped, call.get_argument(1) or build_constant(call.name)
        )
    )
    return LibraryObject("groups", of=column, keys=call.receiver.slots["keys"])


@register_stub("groups", f"transform apply agg {reductions.STATISTICS}")
def _aggregate_groups(call: Call) -> Value | None:
    ungrouped, callback = call.receiver.slots["of"], call.get_argument(1, "func")
    if isinstance(callback, Function | Partial | ExternalName):
        # In stacked imputed data sets, each group is one data set.
        group = tables.map_columns(ungrouped, lambda cell: cell.args[0] if cell.op is Op.GATHER else cell)
        return call.interpreter.to_node(call.interpreter.call(callback, [group]))
    name, keys = call.get_constant(1, "func") or call.name, call.receiver.slots["keys"]
    if (
        call.name in ("mean", "agg")
        and ungrouped.op is not Op.TABLE
        and keys
        and all(strip_row_selection(key).op in ELEMENTWISE - {Op.WHERE} for key in keys)
    ):
        # Group means are a regression on the groups.
        linear_algebra.emit_fit(
            call.interpreter,
            tables.build_positional_table("matrix", map(arithmetic.mark_categorical, keys)),
            ungrouped,
        )
    return tables.map_columns(
        ungrouped, lambda cell: reductions.reduce_rows(call.interpreter, str(name), cell, TRUE)
    )


@register_stub("groups", " ".join(FILLS))
def _fill_by_group(call: Call) -> Value:
    ungrouped = call.with_arguments(call.receiver.slots["of"], *call.args[1:])
    return missing_values.apply_fill_method(ungrouped, is_grouped=True)
