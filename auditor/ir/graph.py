"""Queries and traversals of the value graph. Nothing here creates a node."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from itertools import takewhile

from auditor.ir.context import count_visits, get_context
from auditor.ir.nodes import TRUE, CallNode, CarriedNode, Node, StatisticNode
from auditor.ir.operations import BARRIERS, Op


def get_numeric_constant(node: Node) -> float | None:
    """Return the value of a numeric constant or constant array, or `None` for any other node."""
    if node.op is Op.FILL:
        return get_numeric_constant(node.args[0])
    return node.payload if node.op is Op.CONSTANT and isinstance(node.payload, int | float) else None


def require_number(node: Node) -> float:
    """Return the value of a node that the caller knows to be a numeric constant."""
    number = get_numeric_constant(node)
    if number is None:
        raise TypeError(f"expected a numeric constant, got {node!r}")
    return number


def get_integer_constant(node: Node) -> int | None:
    """Return the value of an integer constant. A Boolean is not one."""
    return node.payload if node.op is Op.CONSTANT and type(node.payload) is int else None


def get_string_constant(node: Node) -> str | None:
    return node.payload if node.op is Op.CONSTANT and isinstance(node.payload, str) else None


def is_call_to(node: Node, *functions: Hashable) -> bool:
    return isinstance(node, CallNode) and node.function in functions


def is_statistic(node: Node, *names: str) -> bool:
    return isinstance(node, StatisticNode) and node.name in names


def strip_row_selection(node: Node) -> Node:
    """Return `x` for `x[mask]`, and any other node unchanged."""
    return node.args[0] if node.op is Op.ROWS else node


def get_row_mask(node: Node) -> Node:
    """Return `mask` for `x[mask]`, and `TRUE` for any other node."""
    return node.args[1] if node.op is Op.ROWS else TRUE


def get_inputs(node: Node) -> Iterable[Node]:
    """Return the arguments of `node` or, for a loop-carried value, its initial and back-edge values."""
    return filter(None, (node.initial, node.back_edge)) if isinstance(node, CarriedNode) else node.args


def walk_nodes(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Yield each node under `roots` once, in preorder. A node that satisfies `stop` is not entered."""
    context = count_visits(1)
    pending = list(roots)[::-1]
    visited: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in visited:
            visited.add(node)
            context.visit_count += 1
            yield node
            if stop is None or not stop(node):
                pending += node.args[::-1]


def find_reachable(roots: Iterable[Node], get_successors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Return `roots` and all nodes that `get_successors` reaches from them."""
    visited: dict[Node, None] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in visited:
            visited[node] = None
            pending += get_successors(node)
    count_visits(len(visited))
    return list(visited)


def walk_direct(*roots: Node) -> Iterator[Node]:
    """Yield the direct dependencies of one row's value: the walk stops at `BARRIERS`."""
    return walk_nodes(roots, lambda node: node.op in BARRIERS)


def walk_through(root: Node, ops: Collection[Op]) -> Iterator[Node]:
    """Yield `root` and the nodes under it, entering only nodes whose operation is in `ops`."""
    return walk_nodes([root], lambda node: node.op not in ops)


def contains_op(root: Node, ops: Collection[Op]) -> bool:
    """Return whether a direct dependency of `root` has one of `ops`."""
    return any(node.op in ops for node in walk_direct(root))


def depends_on(root: Node, dependency: Node) -> bool:
    """Return whether `dependency` is `root` or lies under it. Back edges are not followed."""
    return dependency in walk_nodes([root], lambda node: node.order < dependency.order)


def find_dependents(roots: Collection[Node]) -> list[Node]:
    """Return, in program order, the interned nodes that are computed from any of `roots`."""
    first_order = min((root.order for root in roots), default=math.inf)
    later_nodes = list(
        takewhile(lambda node: node.order > first_order, reversed(get_context().nodes.values()))
    )
    count_visits(len(later_nodes))
    reached, dependents = set(roots), []
    for node in reversed(later_nodes):
        if node not in reached and not reached.isdisjoint(node.args):
            reached.add(node)
            dependents.append(node)
    return dependents
