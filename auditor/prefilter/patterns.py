"""Recognizes the syntactic patterns that function summaries and flow graphs share."""

import ast
from collections.abc import Container

from auditor.catalog.library_names import NAN_NAMES
from auditor.prefilter.effects import Effect

# Functions and methods that select or write values according to a mask or an index.
_MASKED_WRITES = "where mask select putmask place copyto put cond piecewise choose masked_array masked_where"
MASKED_WRITES = frozenset(_MASKED_WRITES.split())
# Functions and methods that take a method's name as a string.
METHOD_NAME_CONSUMERS = frozenset({"getattr", "methodcaller", "agg", "aggregate", "apply", "transform"})


def get_last_name(node: ast.expr | None) -> str:
    return node.attr if type(node) is ast.Attribute else node.id if type(node) is ast.Name else ""


def get_string(node: ast.expr) -> str:
    return node.value if type(node) is ast.Constant and type(node.value) is str else ""


def find_names(node: ast.expr) -> list[str]:
    return (
        [node.id]
        if type(node) is ast.Name
        else [part.id for part in ast.walk(node) if type(part) is ast.Name]
    )


def is_literal(node: ast.expr) -> bool:
    if type(node) is ast.List or type(node) is ast.Tuple:
        return all(map(is_literal, node.elts))
    return type(node.operand if type(node) is ast.UnaryOp else node) is ast.Constant


def is_none(node: ast.expr | None) -> bool:
    return type(node) is ast.Constant and node.value is None


def is_none_test(node: ast.expr) -> bool:
    return type(node) is ast.Compare and is_none(node.comparators[0])


def is_missing_marker(node: ast.expr) -> bool:
    """Return whether `node` is NaN or `None`."""
    if type(node) is ast.Call:
        return any(get_string(arg).lower() == "nan" for arg in node.args)
    return is_none(node) or get_last_name(node) in NAN_NAMES


def classify_choice(call: ast.Call) -> int:
    """Return the effect of a call of `choice` or `choices`, which depends on its weights."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    weight_index = 1 if get_last_name(call.func) == "choices" else 3
    weights = [
        *call.args[weight_index:],
        *filter(None, map(keywords.get, ("p", "weights", "cum_weights", None))),
    ]
    if not all(map(is_literal, weights)):
        return Effect.WEIGHTED_DRAW
    if weights:
        return Effect.MASK_DRAW
    return Effect.ROW_DRAW if len(call.args) > 2 or "replace" in keywords else 0


def classify_comparison(node: ast.Compare, loop_variables: Container[str], is_condition: bool) -> int:
    """Return the effects of `node`. `is_condition` means that its value only selects a branch."""
    effects, left = 0, node.left
    for operator, right in zip(node.ops, node.comparators, strict=True):
        if isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
            effects |= Effect.ORDERING
        elif isinstance(operator, ast.In | ast.NotIn):
            pass
        elif is_none(right):
            # A test of a parameter or an attribute asks whether an option was given, not about data.
            is_cell = _is_cell(left, loop_variables)
            effects |= Effect.VALUE_TEST if is_cell else 0
        elif type(left) is type(right) and _is_same_expression(left, right):
            effects |= Effect.MISSINGNESS_TEST
        elif isinstance(operator, ast.Eq | ast.NotEq) and _may_be_sentinel(right):
            is_cell = _is_cell(left, loop_variables)
            effects |= Effect.VALUE_TEST if is_cell or not (is_condition or type(left) is ast.Call) else 0
        left = right
    return effects


def _may_be_sentinel(node: ast.expr) -> bool:
    """Return whether `node` may be a constant that marks missing values."""
    if type(node) is ast.Constant:
        return type(node.value) in (int, float)
    return isinstance(node, ast.UnaryOp | ast.Name | ast.Attribute | ast.Subscript)


def is_computed(node: ast.expr) -> bool:
    """Return whether `node` may depend on a draw or a fit."""
    is_display = isinstance(node, ast.List | ast.Dict | ast.Set | ast.JoinedStr)
    return not (is_display or is_literal(node) or is_missing_marker(node))


def _is_cell(node: ast.expr, loop_variables: Container[str]) -> bool:
    """Return whether `node` may be a cell of the row that a loop visits."""
    if type(node) is ast.Call and get_last_name(node.func) not in ("get", "getattr"):
        return False
    return bool(loop_variables) and any(name in loop_variables for name in find_names(node))


def _is_same_expression(left: ast.expr, right: ast.expr) -> bool:
    # Comparing the widths first avoids nearly all comparisons of the trees.
    widths = {(node.end_col_offset or 0) - node.col_offset for node in (left, right)}
    return len(widths) == 1 and type(left) is not ast.BinOp and ast.compare(left, right)
