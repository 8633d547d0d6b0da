"""Polynomials with known coefficients, and the splitting of a vector of coefficients into blocks."""

from itertools import pairwise

from auditor.interpreter.values import Value, build_sequence
from auditor.ir import coefficients, graph, tables
from auditor.ir.builder import build_constant, build_operation, reduce_terms
from auditor.ir.nodes import Node
from auditor.ir.operations import Op
from auditor.stubs import arithmetic
from auditor.stubs.registry import Call, register_function


def _get_entries(vector: Node) -> list[Node] | None:
    if tables.get_kind(vector) == "vector" and tables.is_closed(vector):
        return list(vector.args)
    count = coefficients.count_coefficients(vector)
    return [tables.select_entry(vector, index) for index in range(count)] or None


def _is_increasing(call: Call) -> bool:
    """Return whether the constant term is first, as in `numpy.polynomial`. In `numpy.polyval` it is last."""
    return call.owner_name == "polynomial"


@register_function("polyval")
def _evaluate_polynomial(call: Call) -> Node | None:
    is_increasing = _is_increasing(call)
    point = call.get_node(int(not is_increasing), "x")
    entries = _get_entries(call.get_node(int(is_increasing), "c", "p"))
    if entries is None or point.op is Op.TABLE:
        return None
    return reduce_terms(
        build_operation(Op.MUL, entry, arithmetic.build_power(point, degree)) if degree else entry
        for degree, entry in enumerate(entries if is_increasing else entries[::-1])
    )


@register_function("polyder")
def _differentiate_polynomial(call: Call) -> Node | None:
    entries, direction = _get_entries(call.get_node(0, "c", "p")), 1 if _is_increasing(call) else -1
    if entries is None or len(call.args) + len(call.keywords) > 1:
        return None
    terms = [
        build_operation(Op.MUL, build_constant(degree), entry)
        for degree, entry in enumerate(entries[::direction])
    ]
    return tables.build_positional_table("vector", terms[1:][::direction])


@register_function("split array_split")
def _split_vector(call: Call) -> Value | None:
    entries, indices = _get_entries(call.first_node), call.get_node(1, "indices_or_sections")
    bounds = [graph.get_integer_constant(index) for index in indices.args]
    if entries is None or not tables.is_closed(indices) or None in bounds:
        return None
    blocks = (entries[start:stop] for start, stop in pairwise([0, *bounds, None]))
    return build_sequence([tables.build_positional_table("vector", block) for block in blocks])
