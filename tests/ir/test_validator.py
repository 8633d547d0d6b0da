import pytest

from auditor.ir.builder import (
    build_incomplete,
    build_input,
    build_node,
    build_operation,
    build_statistic,
    build_table_node,
)
from auditor.ir.nodes import TWO, DrawNode, Layout, Node
from auditor.ir.operations import Op
from auditor.ir.printer import format_graph
from auditor.ir.validator import InvalidIRError, validate_graph

pytestmark = pytest.mark.usefixtures("analysis_context")

INVALID_NODES = {
    "expected 2 arguments, got 1": lambda x: build_node(Op.ADD, x),
    "expected 3 arguments, got 1": lambda x: build_table_node(Layout("frame", ("a", "b"), is_open=True), x),
    "the payload is missing": lambda x: build_node(Op.DRAW, x),
    "expected an instance of CallNode": lambda x: Node(Op.CALL, (x,), "f", x.order + 1),
    "row selections are nested": lambda x: build_node(Op.ROWS, build_node(Op.ROWS, x, x), x),
    "not a blanking mask": lambda x: build_incomplete("nan", x, x),
    "does not precede": lambda x: Node(Op.NEG, (x,), None, x.order),
}


@pytest.mark.parametrize(("message", "build_invalid_node"), INVALID_NODES.items(), ids=INVALID_NODES)
def test_a_violation_is_reported_with_its_node(message, build_invalid_node):
    node = build_invalid_node(build_input("x"))
    with pytest.raises(InvalidIRError, match=f"{message}.*: %{node.order} = {node.op.name.lower()}"):
        validate_graph([build_node(Op.NEG, node)])


def test_the_printer_lists_nodes_in_program_order():
    root = build_statistic("mean", build_operation(Op.POW, build_input("x"), TWO))
    assert format_graph([root]) == "%1 = input()  # x\n%2 = pow(%1, 2)\n%3 = statistic[mean](%2)"


def test_narrowing_to_the_wrong_class_raises():
    with pytest.raises(TypeError, match="expected a DrawNode"):
        build_input().narrow(DrawNode)
