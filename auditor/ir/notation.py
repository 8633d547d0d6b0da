"""Nodes in mathematical notation, for messages and for `explain`."""

from collections.abc import Callable, Iterable

from auditor.ir import coefficients, graph, tables
from auditor.ir.draws import get_family_name
from auditor.ir.nodes import (
    NONE,
    TRUE,
    CallNode,
    ConstantNode,
    DensityNode,
    DrawNode,
    Node,
    StatisticNode,
    TableNode,
)
from auditor.ir.operations import SCALAR_FUNCTIONS, Op

type NameLookup = Callable[[Node], str | None]

_SUM_PRECEDENCE, _PRODUCT_PRECEDENCE, _FUNCTION_PRECEDENCE, _POWER_PRECEDENCE, _ATOM_PRECEDENCE = (
    4,
    5,
    6,
    7,
    9,
)
# The symbol and precedence of each infix operator.
_INFIX_OPERATORS = {
    Op.OR: (" or ", 1),
    Op.AND: (" and ", 2),
    Op.LT: (" < ", 3),
    Op.LE: (" ≤ ", 3),
    Op.EQ: (" = ", 3),
    Op.ADD: (" + ", _SUM_PRECEDENCE),
    Op.SUB: (" − ", _SUM_PRECEDENCE),
    Op.MUL: ("·", _PRODUCT_PRECEDENCE),
    Op.MATMUL: (" @ ", _PRODUCT_PRECEDENCE),
    Op.DIV: ("/", _PRODUCT_PRECEDENCE),
    Op.FLOORDIV: ("//", _PRODUCT_PRECEDENCE),
    Op.MOD: (" mod ", _PRODUCT_PRECEDENCE),
    Op.POW: ("^", _POWER_PRECEDENCE),
}
_SUPERSCRIPTS: dict[float | None, str] = {2: "²", 3: "³"}
# These operations are printed as their first argument.
_TRANSPARENT = frozenset({Op.ROWS, Op.FILL, Op.GATHER, Op.WITHOUT, Op.INCOMPLETE})
_FUNCTION_NAMES = {
    Op.SUM: "Σ",
    Op.LEVELS: "categorical",
    Op.FINITE: "isfinite",
    Op.MISSING_MASK: "isna",
    Op.FILLED_MASK: "isna",
    Op.NDTR: "Φ",
    Op.NDTRI: "Φ⁻¹",
}
# The names that the stubs give to functions and that a user recognises.
_FAMILIAR_FUNCTIONS = frozenset({"bs", "cholesky", "cr", "diag", "eye", "inverse", "pinv"})
_SYMBOLS = {Op.FIT: "β", Op.INDEX: "i"}
# A formula fills at most two lines of a terminal. Shared subexpressions can make its tree exponentially
# large, so the depth and the number of visited nodes are limited too.
_MAX_LENGTH = 160
_MAX_DEPTH = 9
_MAX_NODES = 200


def format_number(value: float) -> str:
    return f"{value:.4g}".replace("-", "−")


def format_expression(node: Node, get_name: NameLookup = lambda _: None) -> str:
    """Return `node` as a formula. `get_name` takes precedence over the names that the code gave."""
    text = NotationPrinter(get_name).format_operand(node, 0, 0)
    return text if len(text) <= _MAX_LENGTH else f"{text[: _MAX_LENGTH - 1]}…"


class NotationPrinter:
    """Formats one formula, with parentheses only where precedence requires them."""

    def __init__(self, get_name: NameLookup) -> None:
        self._get_name = get_name
        self._remaining_nodes = _MAX_NODES

    def format_operand(self, node: Node, outer_precedence: int, depth: int) -> str:
        self._remaining_nodes -= 1
        if depth >= _MAX_DEPTH or self._remaining_nodes <= 0:
            return "…"
        text, precedence = self._format_node(node, depth + 1)
        return f"({text})" if precedence < outer_precedence else text

    def _format_node(self, node: Node, depth: int) -> tuple[str, int]:
        """Return the text of `node` and the precedence of its outermost operator."""
        op, args = node.op, node.args
        if name := self._get_name(node) or (op is not Op.CONSTANT and self._get_label(node)):
            return name, _ATOM_PRECEDENCE
        if isinstance(node, ConstantNode):
            number = graph.get_numeric_constant(node)
            if number is None:
                return repr(node.value), _ATOM_PRECEDENCE
            return format_number(number), _ATOM_PRECEDENCE if number >= 0 else _SUM_PRECEDENCE
        if op in _TRANSPARENT:
            return self._format_node(args[0], depth)
        if op is Op.TRANSPOSE:
            return self.format_operand(args[0], _ATOM_PRECEDENCE, depth) + "ᵀ", _POWER_PRECEDENCE
        if op is Op.POW and (superscript := _SUPERSCRIPTS.get(graph.get_numeric_constant(args[1]))):
            return self.format_operand(args[0], _POWER_PRECEDENCE + 1, depth) + superscript, _POWER_PRECEDENCE
        if op in _INFIX_OPERATORS:
            symbol, precedence = _INFIX_OPERATORS[op]
            left = self.format_operand(args[0], precedence + (op is Op.POW), depth)
            right = self.format_operand(args[1], precedence + (op not in (Op.ADD, Op.MUL)), depth)
            return left + symbol + right, precedence
        if op in (Op.NEG, Op.NOT):
            return ("−" if op is Op.NEG else "not ") + self.format_operand(
                args[0], _PRODUCT_PRECEDENCE, depth
            ), _SUM_PRECEDENCE
        if op is Op.WHERE:
            condition, if_true, if_false = (self.format_operand(arg, 1, depth) for arg in args)
            return f"{if_true} if {condition} else {if_false}", 0
        if isinstance(node, DensityNode):
            point, *parameters = (self.format_operand(arg, 0, depth) for arg in args)
            return (
                f"log {node.signature.family.name}({point} | {', '.join(parameters)})",
                _FUNCTION_PRECEDENCE,
            )
        return self._format_atom(node, depth), _ATOM_PRECEDENCE

    def _format_atom(self, node: Node, depth: int) -> str:
        def format_list(operands: Iterable[Node]) -> str:
            return ", ".join(
                self.format_operand(operand, 0, depth) for operand in operands if operand is not NONE
            )

        match node:
            case DrawNode():
                return f"{get_family_name(node)}({format_list(node.args)})"
            case TableNode():
                return f"[{format_list(node.args)}]"
            case Node(Op.ITEM, (container, key)):
                return f"{self.format_operand(container, _ATOM_PRECEDENCE, depth)}[{format_list([key])}]"
            case Node(Op.POSITIONS | Op.BLANKING_MASK, (mask,)):
                return "all rows" if mask is TRUE else f"{{rows where {format_list([mask])}}}"
            case Node(Op.POSITION_MASK, (position,)):
                return f"{{row {format_list([position])}}}"
            case CallNode(function="function", args=(callee, *arguments)):
                return f"{self.format_operand(callee, _ATOM_PRECEDENCE, depth)}({format_list(arguments)})"
            case CallNode(function="slice"):
                return ":".join(format_list([bound]) for bound in node.args).removesuffix(":")
            case CallNode(function=str(name)) if "." not in name and name not in _FAMILIAR_FUNCTIONS:
                # The stubs chose this name, and the user has never seen it.
                return _format_source(node)
            case CallNode(function=str(name)) | StatisticNode(name=name):
                return f"{name.rpartition('.')[2]}({format_list(node.args)})"
            case Node(op) if op in _FUNCTION_NAMES:
                return f"{_FUNCTION_NAMES[op]}({format_list(node.args)})"
            case Node(op) if op in SCALAR_FUNCTIONS:
                return f"{op.value}({format_list(node.args)})"
        return _SYMBOLS.get(node.op) or _format_source(node)

    def _get_label(self, node: Node) -> str | None:
        if location := coefficients.locate_coefficient(node):
            fit, position = location
            key = list(tables.get_columns(fit.design))[position]
            return f"{node.args[0].label or 'β'}[{key}]" if node.op is Op.ITEM else node.label
        if node.op is Op.SIZE:
            return "n"
        # A value that has a named dependency is expanded, so that the name appears.
        if any(self._get_name(part) for part in graph.walk_direct(node)):
            return None
        return node.label


def _format_source(node: Node) -> str:
    """Return the user's name or code for a value that has no mathematical notation."""
    if node.label:
        return node.label
    code = " ".join(node.site.code.split()) if node.site else ""
    return f"⟨{code if 0 < len(code) <= _MAX_LENGTH else 'unknown value'}⟩"
