"""Cells of a delimited file that are still text, as `csv.DictReader` returns them."""

from auditor.ir import graph, tables
from auditor.ir.builder import build_call, build_operation
from auditor.ir.nodes import Node
from auditor.ir.operations import Op

_TEXT_CELL = "text of a cell"
# The spellings of a missing value in pandas, R, Stata, SAS and ARFF, in lower case.
_MISSING_MARKERS = frozenset({"", " ", "na", "n/a", "nan", "null", "none", ".", "?"})


def build_text_cell(column: Node) -> Node:
    return build_call(_TEXT_CELL, column)


def is_text_cell(node: Node) -> bool:
    return graph.is_call_to(node, _TEXT_CELL)


def parse_text_cell(node: Node) -> Node:
    """Return the value of a text cell, and any other node unchanged."""
    return node.args[0] if is_text_cell(node) else node


def build_equality(first: Node, second: Node) -> Node:
    """Return `first == second`. For a text cell and a marker such as "NA", that is a missingness test."""
    marker = graph.get_string_constant(second)
    if is_text_cell(first) and marker is not None and marker.lower() in _MISSING_MARKERS:
        return tables.build_missing_mask(first.args[0])
    return build_operation(Op.EQ, parse_text_cell(first), second)
