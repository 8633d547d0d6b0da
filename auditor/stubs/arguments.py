"""Arguments that many pandas methods share."""

from collections.abc import Hashable

from auditor.interpreter import indexing, iteration
from auditor.interpreter.values import Array, ColumnView, Value
from auditor.ir import tables
from auditor.ir.nodes import NONE, Node
from auditor.stubs.registry import Call

# With `inplace=True`, pandas 3 returns the receiver from these methods, and `None` from the others.
_RETURNS_RECEIVER = frozenset(
    {"fillna", "ffill", "bfill", "interpolate", "replace", "clip", "where", "mask", "nan_to_num"}
)


def apply_inplace_option(call: Call, content: Node) -> Value:
    """Return `content`, or write it to the receiver if the call has `inplace=True`."""
    is_inplace = call.get_constant(None, "inplace") or (
        call.name == "nan_to_num" and call.get_constant(1, "copy") is False
    )
    if not is_inplace:
        return content
    indexing.replace_content(call.interpreter, call.first_argument, content)
    if call.name not in _RETURNS_RECEIVER:
        return NONE
    return call.first_argument if isinstance(call.first_argument, Array | ColumnView) else content


def get_column_keys(call: Call, value: Value) -> list[Hashable]:
    keys = [
        tables.convert_node_to_key(cell) for cell in tables.flatten_columns(call.interpreter.to_node(value))
    ]
    for key in keys:
        iteration.request_unrolling(tables.convert_key_to_node(key))
    return keys
