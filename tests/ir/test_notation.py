import pytest

from auditor.ir import tables
from auditor.ir.builder import (
    build_call,
    build_input,
    build_node,
    build_opaque,
    build_operation,
    build_positions,
)
from auditor.ir.nodes import NONE, ONE, TRUE, TWO
from auditor.ir.notation import format_expression
from auditor.ir.operations import Op

pytestmark = pytest.mark.usefixtures("analysis_context")

FORMULAS = {
    "(x + y)²": lambda x, y: build_operation(Op.POW, build_operation(Op.ADD, x, y), TWO),
    "x − (y − 1)": lambda x, y: build_operation(Op.SUB, x, build_operation(Op.SUB, y, ONE)),
    "2·(x if x < y else y)": lambda x, y: build_operation(
        Op.MUL, TWO, build_operation(Op.WHERE, build_operation(Op.LT, x, y), x, y)
    ),
    "xᵀ @ [y, 1]": lambda x, y: build_node(
        Op.MATMUL, tables.build_transpose(x), tables.build_positional_table("vector", [y, ONE])
    ),
    "x[1:]": lambda x, _: tables.build_item(x, build_call("slice", ONE, NONE, NONE)),
    "isna(x)": lambda x, _: tables.build_missing_mask(x),
    "all rows": lambda *_: build_positions(TRUE),
    "rankdata(x)": lambda x, _: build_call("scipy.stats.rankdata", x),
    "⟨unknown value⟩": lambda x, y: build_opaque(tables.build_positional_table("vector", [x, y])),
}


@pytest.mark.parametrize(("expected", "build_formula"), FORMULAS.items(), ids=FORMULAS)
def test_a_formula_is_printed_as_mathematics(expected, build_formula):
    assert format_expression(build_formula(build_input("x"), build_input("y"))) == expected
