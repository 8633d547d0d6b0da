"""pandas: merging and reshaping frames."""

from auditor.interpreter import indexing
from auditor.interpreter.values import ColumnView, Value
from auditor.ir import graph, tables
from auditor.ir.builder import build_input
from auditor.ir.nodes import NONE, Node
from auditor.ir.operations import Op
from auditor.stubs.registry import Call, register_stub


def _is_raw_data(frame: Node) -> bool:
    """Return whether `frame` is made of loaded data, of which nothing is imputed yet."""
    leaves = [node for node in graph.walk_nodes([frame]) if not node.args and node.op is not Op.CONSTANT]
    is_loaded = bool(leaves) and all(map(tables.is_loaded_frame, leaves))
    return is_loaded and not (frame.has_missing_mask or frame.has_draw)


@register_stub("method", "pivot pivot_table unstack melt stack explode")
def _reshape_frame(call: Call) -> Node | None:
    """Return new data of unknown columns, since their names and values come from the rows."""
    return build_input(is_frame=True) if _is_raw_data(call.first_node) else None


@register_stub("method", "join merge")
@register_stub("pandas", "merge")
def _join_frames(call: Call) -> Node | None:
    """Return the columns of both frames. Which rows match is not modelled."""
    left, right = call.get_node(0, "left"), call.get_node(1, "other", "right")
    if isinstance(series := call.get_argument(1, "other", "right"), ColumnView):
        right = tables.build_table("frame", {series.key: right})
    remainders = list(filter(None, map(tables.get_remainder, (left, right))))
    if right.op is not Op.TABLE and not tables.is_loaded_frame(right):
        return None
    if len(remainders) == 2 and not all(map(_is_raw_data, remainders)):
        return None
    left_columns, right_columns = tables.get_columns(left), tables.get_columns(right)
    keys = tables.flatten_columns(call.get_node(None, "on"))
    shared = left_columns.keys() & right_columns.keys()
    if "on" in call.keywords and shared - set(map(tables.convert_node_to_key, keys)):
        return None  # Both columns of a shared name get a suffix.
    columns = left_columns | {key: column for key, column in right_columns.items() if key not in shared}
    return tables.build_table("frame", columns, remainders[0] if remainders else None)


@register_stub("groups", "first last")
def _take_group_row(call: Call) -> Node | None:
    """Return the same columns: one row of each group is again a set of rows."""
    columns: Node = call.receiver.slots["of"]
    return columns if _is_raw_data(columns) else None


@register_stub("method", "set_axis")
def _set_axis(call: Call) -> Value:
    if call.get_constant(2, "axis") not in (1, "columns"):
        return call.first_node
    return indexing.rename_columns(call.interpreter, call.first_node, call.get_argument(1, "labels") or NONE)
