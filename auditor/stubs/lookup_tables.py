"""Frames of constants with named rows and columns, such as a predictor matrix.

Such a frame is a table whose columns are vectors, keyed by the names of the rows.
"""

from collections.abc import Hashable

from auditor.interpreter import iteration
from auditor.ir import graph, tables
from auditor.ir.builder import build_operation
from auditor.ir.graph import get_string_constant
from auditor.ir.nodes import ONE, ZERO, Node
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.stubs.registry import Call


def _get_names(call: Call, position: int, keyword: str) -> list[Hashable]:
    value = call.get_argument(position, keyword)
    elements = iteration.get_iteration(call.interpreter, value).known if value else None
    names = [get_string_constant(call.interpreter.to_node(element.value)) for element in elements or ()]
    return [*names] if all(names) and len(names) <= tables.MAX_COLUMNS else []


def create_lookup_table(call: Call) -> Node | None:
    """Return the result of `DataFrame(constants, index=names, columns=names)`, or else `None`."""
    rows, columns = _get_names(call, 1, "index"), _get_names(call, 2, "columns")
    cells = {
        column: {
            row: _get_cell(call.first_node, row_index, column_index) for row_index, row in enumerate(rows)
        }
        for column_index, column in enumerate(columns)
    }
    if not (rows and columns) or any(
        cell.op is not Op.CONSTANT for column in cells.values() for cell in column.values()
    ):
        return None
    return tables.build_table(
        "frame", {name: tables.build_table("vector", column) for name, column in cells.items()}
    )


def _get_cell(matrix: Node, row: int, column: int) -> Node:
    if matrix.op is Op.FILL:
        return matrix.args[0]
    if graph.is_call_to(matrix, "eye"):
        return ONE if row == column else ZERO
    if tables.get_kind(matrix) == "vector" and row < len(matrix.args):
        return tables.select_entry(matrix.args[row], column)
    if tables.get_kind(matrix) == "matrix" and column < len(matrix.args):
        return (
            _get_cell(matrix.args[column], row, column)
            if matrix.args[column].op is not Op.CONSTANT
            else matrix.args[column]
        )
    if matrix.op in ELEMENTWISE and matrix.op is not Op.DENSITY:
        return build_operation(matrix.op, *(_get_cell(arg, row, column) for arg in matrix.args))
    return matrix
