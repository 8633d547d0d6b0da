"""The node classes. A node stands for one generic row of an array, or for a parameter.

Nodes are interned, so two computations of the same value are the same object. Create them with
`auditor.ir.builder`. An operation that has a payload has its own class: narrow to it with `isinstance` or
`match` to read the payload.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from auditor.ir.operations import BARRIERS, MISSINGNESS, Op

if TYPE_CHECKING:
    from auditor.catalog.signatures import Signature
    from auditor.ir.events import Draw, Fit, Loop, Site

type TableKind = Literal["vector", "matrix", "frame", "transposed"]
type MissingMarker = Literal["none", "nan"]

# Constants precede everything else in program order, so they belong to no loop.
CONSTANT_ORDER = 0
_TABULAR = frozenset({Op.MISSING_MASK, Op.TABLE})


@dataclass(frozen=True, slots=True)
class Layout:
    """The columns of a table."""

    kind: TableKind
    keys: tuple[Hashable, ...]
    # There are further, unknown columns, and the node's last argument stands for them.
    is_open: bool = False


class Node:
    """The operation `op` applied to `args`."""

    __slots__ = (
        "args",
        "has_columns",
        "has_draw",
        "has_fit",
        "has_missing_mask",
        "label",
        "op",
        "order",
        "payload",
        "site",
    )
    __match_args__ = ("op", "args")

    def __init__(self, op: Op, args: tuple[Node, ...], payload: Hashable, order: int) -> None:
        self.op = op
        self.args = args
        # What distinguishes nodes of equal `op` and `args`. Subclasses give it a name and a type.
        self.payload = payload
        # The position in program order at which the value was first computed.
        self.order = order
        # Whether a node of each kind enters the value directly, with no barrier in between.
        has_draw, has_fit = op is Op.DRAW, op is Op.FIT
        has_missing_mask, has_columns = op in MISSINGNESS, op in _TABULAR
        if op not in BARRIERS:
            for arg in args:
                has_draw = has_draw or arg.has_draw
                has_fit = has_fit or arg.has_fit
                has_missing_mask = has_missing_mask or arg.has_missing_mask
                has_columns = has_columns or arg.has_columns
        self.has_draw: bool = has_draw
        self.has_fit: bool = has_fit
        self.has_missing_mask: bool = has_missing_mask
        self.has_columns: bool = has_columns
        # The location and the name under which the value first appeared. Only messages use them.
        self.site: Site | None = None
        self.label: str | None = None

    def __repr__(self) -> str:
        if self.op is Op.CONSTANT:
            return repr(self.payload)
        return f"<{self.op.name} {self.label or ''}#{self.order}>"

    def narrow[Subclass: Node](self, node_class: type[Subclass]) -> Subclass:
        """Return this node as a `node_class`, where an invariant of the caller says that it is one."""
        if not isinstance(self, node_class):
            raise TypeError(f"expected a {node_class.__name__}, got {self!r}")
        return self


class CarriedNode(Node):
    """A loop-carried value, as it is at the start of an iteration. It is never interned."""

    __slots__ = ("back_edge", "initial", "loop")

    def __init__(self, loop: Loop | None, initial: Node, order: int) -> None:
        super().__init__(Op.CARRIED, (), None, order)
        # `None` for an attribute that is carried from one call of a method to the next.
        self.loop = loop
        self.initial = initial
        # The value at the end of an iteration, set once the body has been interpreted.
        self.back_edge: Node | None = None


class ConstantNode(Node):
    """A literal, or a reference to a library name."""

    __slots__ = ()

    @property
    def value(self) -> Hashable:
        return self.payload


class InputNode(Node):
    """An unknown value. It is never interned, so each one is distinct."""

    __slots__ = ()
    # What it is, if it was read from a file: a whole frame, or a document such as a JSON file.
    payload: Literal["frame", "document"] | None

    @property
    def is_frame(self) -> bool:
        return self.payload == "frame"

    @property
    def is_document(self) -> bool:
        return self.payload == "document"


@dataclass(frozen=True, eq=False)
class OpaqueSource:
    """The identity of an opaque value, and what is known of the code that computed it."""

    callee: str | None
    may_draw: bool


class OpaqueNode(Node):
    """A value that was not understood. Its arguments are its dependencies."""

    __slots__ = ()
    payload: OpaqueSource


class CallNode(Node):
    """An unknown but deterministic function of its arguments."""

    __slots__ = ()

    @property
    def function(self) -> Hashable:
        return self.payload


class IndexNode(Node):
    """The position of a loop. Its argument is the mask of the rows that the loop visits."""

    __slots__ = ()
    payload: Loop

    @property
    def loop(self) -> Loop:
        return self.payload


class GatherNode(Node):
    """An array that holds the value of its argument from each iteration of a loop."""

    __slots__ = ()
    payload: Loop

    @property
    def loop(self) -> Loop:
        return self.payload


class DrawNode(Node):
    """A random draw. Its arguments are the signature's parameters, or the options and weights."""

    __slots__ = ()
    payload: Draw

    @property
    def event(self) -> Draw:
        return self.payload

    def require_signature(self) -> Signature:
        """Return the signature of a draw whose distribution the caller knows to be in the catalog."""
        if self.payload.signature is None:
            raise TypeError(f"expected a draw with a signature, got a `{self.payload.kind}` draw")
        return self.payload.signature


class DensityNode(Node):
    """A log density. Its arguments are the point, then the signature's parameters."""

    __slots__ = ()
    payload: Signature

    @property
    def signature(self) -> Signature:
        return self.payload


class IncompleteNode(Node):
    """Data that the code made incomplete. Its arguments are the data and a `BLANKING_MASK`."""

    __slots__ = ()
    payload: MissingMarker

    @property
    def marker(self) -> MissingMarker:
        return self.payload


class PositionsNode(Node):
    """The positions that its argument, a mask, selects. `length` is known for `arange`."""

    __slots__ = ()
    payload: int | None

    @property
    def length(self) -> int | None:
        return self.payload


class TableNode(Node):
    """An array or frame whose arguments are its columns."""

    __slots__ = ()
    payload: Layout

    @property
    def layout(self) -> Layout:
        return self.payload


class WithoutNode(Node):
    """A table of unknown columns, less the columns that `keys` names."""

    __slots__ = ()
    payload: tuple[Hashable, ...]

    @property
    def keys(self) -> tuple[Hashable, ...]:
        return self.payload


class FillNode(Node):
    """A constant array. Its arguments are the value and the length."""

    __slots__ = ()


class SumNode(Node):
    """The sum of its argument along `axis`."""

    __slots__ = ()

    @property
    def axis(self) -> Hashable:
        return self.payload


class StatisticNode(Node):
    """A named summary of its arguments, such as a mean."""

    __slots__ = ()
    payload: str

    @property
    def name(self) -> str:
        return self.payload


class SizeNode(Node):
    """The length along `axis` of what its argument selects, or the whole shape if `axis` is "shape"."""

    __slots__ = ()

    @property
    def axis(self) -> Hashable:
        return self.payload


class FitNode(Node):
    """The estimated coefficients of a regression. Its arguments are the design and the response."""

    __slots__ = ()
    payload: Fit

    @property
    def event(self) -> Fit:
        return self.payload


# The class of each operation that has a payload.
NODE_CLASSES: frozendict[Op, type[Node]] = frozendict(
    {
        Op.CARRIED: CarriedNode,
        Op.CONSTANT: ConstantNode,
        Op.INPUT: InputNode,
        Op.OPAQUE: OpaqueNode,
        Op.CALL: CallNode,
        Op.INDEX: IndexNode,
        Op.GATHER: GatherNode,
        Op.DRAW: DrawNode,
        Op.DENSITY: DensityNode,
        Op.INCOMPLETE: IncompleteNode,
        Op.POSITIONS: PositionsNode,
        Op.TABLE: TableNode,
        Op.WITHOUT: WithoutNode,
        Op.FILL: FillNode,
        Op.SUM: SumNode,
        Op.STATISTIC: StatisticNode,
        Op.SIZE: SizeNode,
        Op.FIT: FitNode,
    }
)

# All analyses share these constants, so that modules can compare nodes with them by identity.
SHARED_CONSTANTS: frozendict[tuple[Hashable, type], ConstantNode] = frozendict(
    ((value, type(value)), ConstantNode(Op.CONSTANT, (), value, CONSTANT_ORDER))
    for value in (True, False, None, math.nan, 0, 1, 2, "each column")
)
TRUE: Node = SHARED_CONSTANTS[True, bool]
FALSE: Node = SHARED_CONSTANTS[False, bool]
NONE: Node = SHARED_CONSTANTS[None, type(None)]
NAN: Node = SHARED_CONSTANTS[math.nan, float]
ZERO: Node = SHARED_CONSTANTS[0, int]
ONE: Node = SHARED_CONSTANTS[1, int]
TWO: Node = SHARED_CONSTANTS[2, int]
# The key of the one column that stands for all those that a loop visits in a table of unknown columns.
EACH_COLUMN = SHARED_CONSTANTS["each column", str]
