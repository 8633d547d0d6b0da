"""Checks the invariants of the IR that the analyses rely on. The tests run it on every fixture."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from itertools import pairwise

from auditor.ir.events import Event
from auditor.ir.graph import find_reachable, get_inputs
from auditor.ir.nodes import NODE_CLASSES, CarriedNode, DensityNode, DrawNode, Node, TableNode
from auditor.ir.operations import Op
from auditor.ir.printer import format_node

_VARIADIC = frozenset({Op.OPAQUE, Op.CALL, Op.STATISTIC})
_OPTIONAL_PAYLOAD = frozenset({Op.CONSTANT, Op.INPUT, Op.CARRIED, Op.POSITIONS, Op.FILL, Op.SUM, Op.SIZE})
_NULLARY = frozenset({Op.CONSTANT, Op.INPUT, Op.CARRIED})
_BINARY = frozenset(
    {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FLOORDIV, Op.MOD, Op.POW, Op.LOGADDEXP, Op.XLOGY, Op.LOGBETA}
    | {Op.MIN, Op.MAX, Op.LT, Op.LE, Op.EQ, Op.AND, Op.OR}
    | {Op.INCOMPLETE, Op.ROWS, Op.ITEM, Op.FILL, Op.MATMUL, Op.FIT}
)


class InvalidIRError(Exception):
    """The IR violates an invariant, which is a bug in the interpreter or in a stub."""


def validate_events(events: list[Event]) -> None:
    """Raise `InvalidIRError` if `events` are out of program order or refer to an invalid node."""
    for earlier, later in pairwise(events):
        if earlier.order >= later.order:
            raise InvalidIRError(f"the event at {later.site.span} is out of program order")
    validate_graph(node for event in events for node in _get_event_nodes(event))


def validate_graph(roots: Iterable[Node]) -> None:
    """Raise `InvalidIRError`, listing each violation, if a node under `roots` is invalid."""
    errors = [
        f"{violation}: {format_node(node)}"
        for node in find_reachable(roots, get_inputs)
        for violation in _find_violations(node)
    ]
    if errors:
        raise InvalidIRError("\n".join(errors))


def _get_event_nodes(event: Event) -> Iterator[Node]:
    yield event.context.guard
    for field in fields(event):
        value = getattr(event, field.name)
        candidates = value if isinstance(value, tuple | frozenset | dict) else [value]
        yield from (candidate for candidate in candidates if isinstance(candidate, Node))


def _find_violations(node: Node) -> Iterator[str]:
    node_class = NODE_CLASSES.get(node.op, Node)
    if type(node) is not node_class:
        yield f"expected an instance of {node_class.__name__}"
    elif node.payload is None and node.op in NODE_CLASSES and node.op not in _OPTIONAL_PAYLOAD:
        yield "the payload is missing"
    elif (arity := _get_arity(node)) not in (None, len(node.args)):
        yield f"expected {arity} arguments, got {len(node.args)}"
    elif node.op is Op.ROWS and node.args[0].op is Op.ROWS:
        yield "row selections are nested"
    elif node.op is Op.INCOMPLETE and node.args[1].op is not Op.BLANKING_MASK:
        yield "the second argument is not a blanking mask"
    if any(arg.order >= node.order for arg in node.args):
        yield "an argument does not precede the node in program order"
    if isinstance(node, CarriedNode) and node.loop and not node.loop.contains(node.order):
        yield "the loop-carried value was created outside its loop"


def _get_arity(node: Node) -> int | None:
    """Return the required number of arguments, or `None` if any number is valid."""
    match node:
        case TableNode(layout=layout):
            return len(layout.keys) + layout.is_open
        case DensityNode(signature=signature):
            return 1 + len(signature.parameters)
        case DrawNode(event=event):
            return len(event.signature.parameters) if event.signature else None
    if node.op in _VARIADIC:
        return None
    return 0 if node.op in _NULLARY else 2 if node.op in _BINARY else 3 if node.op is Op.WHERE else 1
