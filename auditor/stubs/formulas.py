"""Code in strings: patsy formulas, and pandas' `eval` and `query`."""

import re
from collections.abc import Hashable
from itertools import combinations

import libcst as cst

from auditor.interpreter import imports, iteration
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import (
    Array,
    Element,
    ExternalName,
    LibraryObject,
    Scope,
    Sequence,
    Value,
    build_sequence,
)
from auditor.ir import graph, tables
from auditor.ir.builder import build_elementwise_call, build_statistic, reduce_terms
from auditor.ir.context import get_context
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import NONE, ONE, Node
from auditor.ir.operations import Op
from auditor.source.syntax import PARSE_ERRORS
from auditor.stubs import arithmetic, reductions
from auditor.stubs.arguments import apply_inplace_option
from auditor.stubs.registry import Call, register_function, register_stub

# A term is the factors that are multiplied in it; the intercept has none.
Term = tuple[str, ...]

_MAX_CODE_LENGTH = 2000
_PATSY_TRANSFORMS = ("I", "C", "Q", "center", "standardize", "scale", "bs", "cr")
_EVAL_FUNCTIONS = ("log", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "where")
_STATEFUL_CALL_PATTERN = re.compile(r"\b(center|standardize|scale|bs|cr)\s*\(")
# Slots of the scope in which a factor is evaluated.
_RECORDED_ARGUMENTS, _FITTED_ARGUMENTS = "$recorded", "$fitted"
_IDENTIFIER_PATTERN = re.compile(r"(?<![\w.'\"])[^\W\d]\w*")


def _split_at_operators(code: str, operators: str) -> list[tuple[str, str]]:
    """Split `code` at the `operators` outside all brackets, into (preceding operator, part) pairs."""
    parts, depth, start, previous_operator = [], 0, 0, ""
    for token in re.finditer(r"""'[^']*'|"[^"]*"|\*\*|.""", code, re.DOTALL):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0 and token[0] in operators.split():
            parts.append((previous_operator, code[start : token.start()].strip()))
            start, previous_operator = token.end(), token[0]
    return [*parts, (previous_operator, code[start:].strip())]


def parse_terms(code: str) -> list[Term]:
    """Return the terms of the formula `code`. Raise `ValueError` if it cannot be parsed."""
    for operators in ("+ -", "*", ":", "**"):
        parts = _split_at_operators(code, operators)
        if len(parts) > 1:
            terms = parse_terms(parts[0][1]) if parts[0][1] else []
            for operator, part in parts[1:]:
                terms = _combine_terms(terms, operator, part) if part else terms
                if len(terms) > tables.MAX_COLUMNS:
                    raise ValueError("too many terms")
            distinct: dict[frozenset[str], Term] = {}
            for term in terms:
                distinct.setdefault(frozenset(term), term)
            return list(distinct.values())
    if code.startswith("(") and code.endswith(")"):
        return parse_terms(code[1:-1].strip())
    return [()] if code == "1" else [(code,)]


def _combine_terms(left: list[Term], operator: str, code: str) -> list[Term]:
    if operator == "**":
        sizes = range(1, min(int(code), 3) + 1)
        return [
            tuple(factor for term in group for factor in term)
            for size in sizes
            for group in combinations(left, size)
        ]
    right = parse_terms(code)
    if operator == "+":
        return [term for term in left if term] if code == "0" else left + right
    if operator == "-":
        return [term for term in left if set(term) not in map(set, right)]
    crossed = [tuple(dict.fromkeys(a + b)) for a in left for b in right]
    return crossed if operator == ":" else left + right + crossed


def evaluate_string(interpreter: Interpreter, code: str, data: Node, functions: dict[str, Value]) -> Node:
    """Evaluate `code`, in which names refer to the columns of `data`. Raise `ValueError` if it is no
    expression.
    """
    try:
        syntax = cst.parse_expression(code.strip().replace("@", ""))
    except PARSE_ERRORS as error:
        raise ValueError(code) from error
    scope = Scope(interpreter.scope.module, interpreter.scope)
    scope.slots.update([*functions.items(), ("$frame", data)])
    for name in _IDENTIFIER_PATTERN.findall(code):
        is_variable = name not in tables.get_columns(data) and (
            tables.is_closed(data)
            or name in functions
            or f"@{name}" in code
            or imports.is_code(interpreter, name)
        )
        if not is_variable:
            scope.slots[name] = Array(interpreter.read_column(data, name))
    return interpreter.to_node(interpreter.evaluate_detached(syntax, scope))


def build_design_matrices(
    interpreter: Interpreter, formula: str, data: Node, reference: Node | None = None
) -> tuple[Node | None, Node] | None:
    """Return the response and the design matrix. Stateful transforms are fitted to `reference`."""
    functions: dict[str, Value] = {name: ExternalName(f"patsy.{name}") for name in _PATSY_TRANSFORMS}

    def evaluate_factor(code: str) -> Node:
        if reference and _STATEFUL_CALL_PATTERN.search(code):
            # The first pass records the argument of each stateful transform, and the second one reuses it.
            fitted = Sequence()
            evaluate_string(interpreter, code, reference, {**functions, _RECORDED_ARGUMENTS: fitted})
            return evaluate_string(interpreter, code, data, {**functions, _FITTED_ARGUMENTS: fitted})
        return evaluate_string(interpreter, code, data, functions)

    left, _, right = formula.rpartition("~")
    try:
        if len(formula) > _MAX_CODE_LENGTH:
            return None
        design = {
            ":".join(term) or "Intercept": reduce_terms(map(evaluate_factor, term), Op.MUL)
            for term in parse_terms(f"1 + {right}")
        }
        return evaluate_factor(left) if left.strip() else None, tables.build_table(
            "frame", _sort_in_patsy_order(design)
        )
    except ValueError:
        return None


def _sort_in_patsy_order(design: dict[str, Node]) -> dict[Hashable, Node]:
    return dict(
        sorted(
            design.items(),
            key=lambda entry: entry[1] is not ONE and 1 + (strip_row_selection(entry[1]).op is not Op.LEVELS),
        )
    )


@register_stub("patsy", "I")
def _return_argument(call: Call) -> Node:
    return call.first_node


def _get_reference_data(call: Call) -> Node:
    """Return the data from which a stateful transform takes its constants."""
    slots, reference = call.interpreter.scope.slots, call.first_node
    if recorded := slots.get(_RECORDED_ARGUMENTS):
        recorded.slots["elements"] += (Element(reference),)
    elif (fitted := slots.get(_FITTED_ARGUMENTS)) and fitted.elements:
        reference, fitted.slots["elements"] = fitted.elements[0].value, fitted.elements[1:]
    return reference


@register_stub("patsy", "center standardize scale")
def _apply_stateful_transform(call: Call) -> Node:
    return reductions.standardize_by_options(call, _get_reference_data(call))


@register_stub("patsy", "C")
def _mark_categorical(call: Call) -> Node:
    return arithmetic.mark_categorical(call.first_node)


@register_stub("patsy", "bs cr")
def _build_spline_basis(call: Call) -> Node:
    reference = _get_reference_data(call)
    knots = [] if call.get_argument(2, "knots") else [build_statistic("knots", reference)]
    return arithmetic.mark_categorical(build_elementwise_call(call.name, call.first_node, *knots))


@register_stub("patsy", "Q")
def _get_quoted_column(call: Call) -> Node | None:
    frame = call.interpreter.scope.slots.get("$frame")
    return call.interpreter.read_column(frame, call.get_constant(0)) if frame else None


def _create_design_registry() -> dict[Node, LibraryObject]:
    """Return the mapping from each design matrix of one analysis to its `design_info`."""
    return {}


@register_stub("attribute", "design_info")
def _get_design_info(call: Call) -> Value | None:
    return get_context().compute_once(_create_design_registry).get(call.first_node)


def _apply_design_info(call: Call, info: Value) -> Node | None:
    """Return the design matrix of new data, with the stateful transforms that `info` has fitted."""
    if not isinstance(info, LibraryObject) or info.kind != "design info":
        return None
    matrices = build_design_matrices(
        call.interpreter, info.slots["formula"], call.get_node(1, "data"), info.slots["frame"]
    )
    return matrices[1] if matrices else None


@register_stub("patsy", "build_design_matrices")
def _apply_design_infos(call: Call) -> Value | None:
    infos = call.get_argument(0, "design_infos")
    designs = (
        [_apply_design_info(call, info) for info in (infos.known_values or ())]
        if isinstance(infos, Sequence)
        else []
    )
    return build_sequence(filter(None, designs)) if designs and all(designs) else None


@register_function("dmatrix dmatrices model_matrix")
def _build_dmatrix(call: Call) -> Value | None:
    if design := _apply_design_info(call, call.first_argument):
        return design
    iteration.request_unrolling(call.first_node)
    formula = graph.get_string_constant(call.first_node)
    matrices = build_design_matrices(call.interpreter, formula, call.get_node(1, "data")) if formula else None
    if matrices is None or formula is None:
        return None
    get_context().compute_once(_create_design_registry)[matrices[1]] = LibraryObject(
        "design info", formula=formula.rpartition("~")[2], frame=call.get_node(1, "data")
    )
    if matrices[0] is None:
        return matrices[1]
    response = tables.build_positional_table("matrix", [matrices[0]])
    if call.get_constant(None, "return_type") == "dataframe":
        response = tables.build_table("frame", {formula.partition("~")[0].strip(): matrices[0]})
    return build_sequence([response, matrices[1]], is_tuple=True)


@register_stub("method", "eval query")
def _evaluate_in_frame(call: Call) -> Value | None:
    iteration.request_unrolling(call.get_node(1, "expr"))
    code, frame = graph.get_string_constant(call.get_node(1, "expr")), call.first_node
    if code is None or len(code) > _MAX_CODE_LENGTH:
        _escape_frame(call)
        return None
    functions: dict[str, Value] = {name: ExternalName(f"numpy.{name}") for name in _EVAL_FUNCTIONS}
    result = NONE
    try:
        for line in filter(str.strip, code.splitlines()):
            assignment = re.fullmatch(r"\s*(\w+)\s*=(?!=)(.*)", line)
            result = evaluate_string(
                call.interpreter, assignment[2] if assignment else line, frame, functions
            )
            if assignment:
                strip_row_selection(result).label = strip_row_selection(result).label or assignment[1]
                result = frame = tables.assign_column(frame, assignment[1], result)
    except ValueError:
        _escape_frame(call)
        return frame if call.name == "query" else None
    return apply_inplace_option(
        call,
        tables.select_rows(frame, call.interpreter.to_condition(result)) if call.name == "query" else result,
    )


def _escape_frame(call: Call) -> None:
    """Record that an unknown `eval` string may recompute any column of the frame."""
    if call.name == "eval":
        call.interpreter.mark_escaped(call.args[:1])
