import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.ir import graph
from auditor.ir.builder import (
    build_call,
    build_constant,
    build_input,
    build_opaque,
    build_operation,
    build_row_selection,
    substitute_nodes,
)
from auditor.ir.context import count_step, open_analysis_context
from auditor.ir.evaluator import Evaluator
from auditor.ir.nodes import ONE, TRUE, TWO
from auditor.ir.operations import Op
from auditor.ir.validator import validate_graph

pytestmark = pytest.mark.usefixtures("analysis_context")

PYTHON_OPERATORS = {
    Op.AND: lambda first, second: first and second,
    Op.OR: lambda first, second: first or second,
    Op.NOT: lambda operand: not operand,
    Op.WHERE: lambda condition, if_true, if_false: if_true if condition else if_false,
}
CONDITIONS = st.recursive(
    st.sampled_from(["a", "b", "c", True, False]),
    lambda inner: (
        st.tuples(st.sampled_from([Op.AND, Op.OR]), inner, inner)
        | st.tuples(st.just(Op.NOT), inner)
        | st.tuples(st.just(Op.WHERE), inner, inner, inner)
    ),
    max_leaves=12,
)


def fold_tree(tree, convert_leaf, apply_operator):
    if not isinstance(tree, tuple):
        return convert_leaf(tree)
    return apply_operator(
        tree[0], *(fold_tree(operand, convert_leaf, apply_operator) for operand in tree[1:])
    )


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(CONDITIONS)
def test_a_simplified_condition_has_the_truth_table_of_the_python_expression(tree):
    atoms = {name: build_operation(Op.LT, build_input(name), ONE) for name in "abc"}
    root = fold_tree(tree, lambda leaf: atoms.get(leaf) or build_constant(leaf), build_operation)
    validate_graph([root])
    for row in itertools.product([False, True], repeat=3):
        values = dict(zip("abc", row, strict=True)) | {True: True, False: False}
        expected = fold_tree(tree, values.get, lambda op, *operands: PYTHON_OPERATORS[op](*operands))
        assert Evaluator(0, {atoms[name]: values[name] for name in atoms}).evaluate_node(root) == expected


def test_equal_computations_are_one_node_and_unknown_values_are_distinct():
    x = build_input("x")
    assert build_call("f", x) is build_call("f", x)
    assert build_call("f", x) is not build_call("g", x)
    assert build_opaque(x) is not build_opaque(x)
    assert build_input("x") is not x
    assert build_constant(1) is ONE
    assert build_constant(True) is TRUE


def test_a_row_selection_moves_outward():
    x, mask = build_input("x"), build_input("mask")
    square = build_operation(Op.POW, build_row_selection(x, mask), TWO)
    assert square is build_row_selection(build_operation(Op.POW, x, TWO), mask)


def test_substitution_folds_constants():
    x = build_input("x")
    assert (
        graph.get_integer_constant(substitute_nodes(build_operation(Op.POW, x, TWO), {x: build_constant(3)}))
        == 9
    )


def test_analyses_share_no_state(analysis_context):
    outer = build_call("f", ONE)
    step_count = analysis_context.step_count
    with open_analysis_context():
        assert build_call("f", ONE) is not outer
    assert build_call("f", ONE) is outer
    assert analysis_context.step_count == step_count


def test_a_counted_step_does_not_advance_the_program_order():
    first = build_input()
    count_step()
    assert build_input().order == first.order + 1
