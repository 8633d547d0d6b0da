"""A textual dump of the IR, for debugging and for the validator's errors. Users never see it."""

from collections.abc import Iterable

from auditor.ir.graph import find_reachable, get_inputs
from auditor.ir.nodes import (
    CarriedNode,
    ConstantNode,
    DensityNode,
    DrawNode,
    FillNode,
    FitNode,
    GatherNode,
    IndexNode,
    InputNode,
    Node,
    OpaqueNode,
    TableNode,
)


def format_graph(roots: Iterable[Node]) -> str:
    """Return one line for each node under `roots`, in program order. Constants are written inline."""
    nodes = sorted(find_reachable(roots, get_inputs), key=lambda node: node.order)
    return "\n".join(format_node(node) for node in nodes if not isinstance(node, ConstantNode))


def format_node(node: Node) -> str:
    """Return a line such as `%7 = draw[normal](%3, 1.0)  # proposal`."""
    payload = _format_payload(node)
    operation = node.op.name.lower() + (f"[{payload}]" if payload else "")
    operands = ", ".join(map(_format_reference, get_inputs(node)))
    return f"{_format_reference(node)} = {operation}({operands})" + (
        f"  # {node.label}" if node.label else ""
    )


def _format_reference(node: Node) -> str:
    return repr(node.value) if isinstance(node, ConstantNode) else f"%{node.order}"


def _format_payload(node: Node) -> str:
    if node.payload is None and not isinstance(node, CarriedNode):
        return ""
    match node:
        case DrawNode(event=event):
            return event.signature.family.name if event.signature else event.kind
        case DensityNode(signature=signature):
            return signature.family.name
        case TableNode(layout=layout):
            return f"{layout.kind}: {', '.join([*map(repr, layout.keys), *['...'] * layout.is_open])}"
        case CarriedNode(loop=loop) | IndexNode(loop=loop) | GatherNode(loop=loop):
            return f"loop {loop.start}" if loop else ""
        case InputNode(is_frame=is_frame):
            return "frame" if is_frame else ""
        case ConstantNode() | FillNode() | FitNode() | OpaqueNode():
            return ""
    return str(node.payload)
