"""Three-valued answers. The absence of something is definite only if no unresolved code could supply it."""

from enum import Enum, auto

from auditor.catalog.library_names import may_draw
from auditor.ir.nodes import CallNode, Node, OpaqueNode
from auditor.ir.operations import ELEMENTWISE, Op


class Answer(Enum):
    YES = auto()
    NO = auto()
    UNKNOWN = auto()


def is_unresolved(node: Node) -> bool:
    """Return whether `node` is the result of code that may draw, or may read more than its arguments."""
    if not isinstance(node, CallNode):
        return isinstance(node, OpaqueNode) and node.payload.may_draw
    function = str(node.function)
    if function.startswith("."):
        # The methods of a computed array are deterministic. Any other receiver may be a model or a generator.
        return node.args[0].op not in ELEMENTWISE | {Op.CALL, Op.MATMUL, Op.ITEM} or is_unresolved(
            node.args[0]
        )
    return function == "function" or may_draw(function)


def describe_unresolved(node: Node) -> str:
    function = node.payload.callee if isinstance(node, OpaqueNode) else node.payload
    if isinstance(function, str) and function != "function":
        return f"`{function}`, which is not modelled"
    return f"unresolved code on line {node.site.span.line}" if node.site else "unresolved code"
