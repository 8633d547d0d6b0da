"""Traces coefficients to their fit and their column, through slices and posterior draws."""

from collections.abc import Hashable

from auditor.ir import graph, tables
from auditor.ir.events import Fit
from auditor.ir.nodes import ZERO, ConstantNode, DrawNode, FitNode, Node
from auditor.ir.operations import Op


def find_source_fit(vector: Node) -> tuple[Fit, int] | None:
    """Return the one fit that `vector` comes from, and the column at which `vector` starts."""
    sources = set()
    for node in graph.walk_nodes(
        [vector], lambda node: node.op not in tables.COEFFICIENT_PRESERVING or not node.has_fit
    ):
        if isinstance(node, FitNode):
            sources.add((node.event, 0))
        elif (start := tables.get_slice_start(node)) is not None and (
            source := find_source_fit(node.args[0])
        ):
            sources.add((source[0], source[1] + start))
    return sources.pop() if len(sources) == 1 else None


def get_names(vector: Node) -> list[Hashable]:
    """Return the keys of the design's columns, if `vector` has one coefficient for each."""
    is_whole = vector.has_fit and not tables.is_slice(graph.strip_row_selection(vector))
    source = find_source_fit(vector) if is_whole else None
    if source is None or source[1] or not source[0].has_known_width:
        return []
    return list(tables.get_columns(source[0].design))


def count_coefficients(vector: Node) -> int:
    """Return the length of a vector of coefficients, or 0 if it is unknown."""
    return len(get_names(vector)) if tables.is_coefficient_vector(vector) else 0


def locate_coefficient(value: Node) -> tuple[Fit, int] | None:
    """Return the fit and the column position of one coefficient."""
    if (
        isinstance(value, DrawNode)
        and value.args
        and value.args[0].op is Op.ITEM
        and value.args[0].args[0].op is Op.FIT
        and value.event.size is None
        and len(value.args[0].args[0].args[0].args) > 1
    ):
        # One slope, drawn around its estimate.
        return locate_coefficient(value.args[0])
    if isinstance(value, DrawNode) and value.args and value.args[0].op is Op.ADD:
        # One entry of a Newton iterate, which is the previous iterate plus a step.
        previous, step = value.args[0].args
        return locate_coefficient(step) if previous.op is Op.CARRIED else None
    if value.op is not Op.ITEM or not value.has_fit or tables.is_slice(value):
        return None
    vector, key = value.args
    if (
        not isinstance(key, ConstantNode)
        or not (source := find_source_fit(vector))
        or not source[0].has_known_width
    ):
        return None
    fit, start = source
    names = [_remove_whitespace(name) for name in tables.get_columns(fit.design)]
    if type(key.value) is int:
        position = start + key.value
        return (fit, position % len(names)) if -len(names) <= position < len(names) else None
    name = _remove_whitespace(key.value)
    return (fit, names.index(name)) if name in names else None


def _remove_whitespace(name: Hashable) -> str:
    return "".join(str(name).split())


def find_unsplit_vector(parts: list[Node]) -> Node | None:
    """Return `beta` if `parts` is `[beta[0], beta[1:]]`."""
    if (
        len(parts) == 2
        and tables.is_slice(parts[1])
        and parts[0] is tables.build_item(parts[1].args[0], ZERO)
    ):
        return parts[1].args[0]
    return None


def find_fits(*values: Node) -> list[Fit]:
    """Return the fits whose estimates are direct dependencies of `values`."""
    return [node.event for node in graph.walk_direct(*values) if isinstance(node, FitNode)]
