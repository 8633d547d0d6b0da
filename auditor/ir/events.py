"""The events that the interpreter records in program order, and their source and control context."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from auditor.findings import Note, Span
from auditor.ir.context import allocate_order
from auditor.ir.nodes import FALSE, TRUE, DrawNode, Node, TableNode
from auditor.ir.operations import Op
from auditor.ir.tables import is_column_block

if TYPE_CHECKING:
    import libcst as cst

    from auditor.catalog.signatures import Signature
    from auditor.source.module import SourceModule


@dataclass(frozen=True, slots=True)
class Site:
    """A syntax node and its enclosing statement. Positions are computed on demand."""

    module: SourceModule
    syntax: cst.CSTNode
    statement: cst.CSTNode

    @property
    def span(self) -> Span:
        return self.module.get_span(self.syntax)

    @property
    def code(self) -> str:
        return self.module.get_code(self.syntax)

    def note(self, message: str) -> Note:
        return Note(self.span, message)


@dataclass(eq=False)
class Loop:
    """A loop whose body was interpreted once, for a generic iteration."""

    site: Site
    # The interval of program order that the body occupies. `end` is 0 while the body is being interpreted.
    start: int = field(default_factory=allocate_order)
    end: int = 0
    # Each iteration handles another record.
    iterates_rows: bool = False
    # The loop iterates over a list of values, as opposed to consecutive integers.
    iterates_values: bool = False
    # The loop's position selects a column, a key or a list entry.
    selects_entries: bool = False
    # The condition on which the loop stops early or, for a `while` loop, stops at all.
    exit_condition: Node = FALSE
    exit_is_checked_first: bool = False
    # The number of iterations, if it is known.
    count: int | None = None
    # The containers that are written at the loop's position. Their entries are not loop-carried.
    indexed_containers: set[object] = field(default_factory=set)
    # Parameter draws that were made before the loop, one for each iteration.
    parameter_draws: set[DrawNode] = field(default_factory=set)
    # The row mask of each record that is accessed through the loop's position.
    record_masks: dict[object, Node] = field(default_factory=dict)

    def contains(self, order: int) -> bool:
        """Return whether the node, event or object at `order` was created in the loop's body."""
        return self.start < order and (not self.end or order < self.end)


class ControlContext(NamedTuple):
    """The enclosing loops, path condition and call stack of a program point, outermost first."""

    loops: tuple[Loop, ...] = ()
    guard: Node = TRUE
    calls: tuple[Site, ...] = ()


@dataclass(eq=False)
class Event:
    site: Site
    context: ControlContext
    order: int = field(default_factory=allocate_order, kw_only=True)


@dataclass(eq=False)
class Seeding(Event):
    """A random generator was created or reseeded."""

    seed: Node
    # The seed is the index of an imputed data set that a library has stored.
    is_dataset_index: bool = False


@dataclass(eq=False)
class Read(Event):
    """Values were consumed. After the first imputation, the event records which values were current."""

    # The table that each column was last read from.
    tables: dict[Node, Node] = field(default_factory=dict, kw_only=True)
    # The values of all variables, attributes and keys.
    stored: frozenset[Node] = field(default=frozenset(), kw_only=True)


@dataclass(eq=False)
class Summary(Read):
    """A column was summarised, written to a file or returned by an entry point."""

    value: Node
    # The table that is written or returned.
    exported_table: Node | None = None


@dataclass(eq=False)
class Draw(Read):
    """A random value was drawn. This is the payload of a `DrawNode`."""

    signature: Signature | None
    seeding: Seeding | None
    # For a draw without a signature: "choice", "resample" or the name of the library function.
    kind: str = ""
    # The `size` argument, if there was one.
    size: Node | None = None
    # The draw is in a function that a method such as `apply` calls for each row or cell.
    is_in_callback: bool = field(default=False, kw_only=True)
    value: DrawNode | None = None


@dataclass(eq=False)
class Fit(Read):
    """A regression was fitted, by a library or by hand. This is the payload of a `FitNode`."""

    design: Node
    response: Node
    rows: Node
    # The response is linear in the coefficients, on the scale on which it was given.
    linear: bool
    binary: bool
    # The data was a bootstrap sample.
    resampled: bool
    # A library's imputer made the fit internally.
    by_imputer: bool = False
    # The columns of the cross-product matrix of the normal equations.
    gram: tuple[Node, ...] = ()
    # A library's `predict` was called on the result.
    predicts: bool = False

    @property
    def has_known_width(self) -> bool:
        """Whether each column of `design` has exactly one coefficient."""
        is_closed = isinstance(self.design, TableNode) and not self.design.layout.is_open
        return (
            is_closed and bool(self.design.args) and not any(map(_has_several_coefficients, self.design.args))
        )


def _has_several_coefficients(column: Node) -> bool:
    return column.op is Op.LEVELS or is_column_block(column)


@dataclass(eq=False)
class Selection(Event):
    """A masked write, a fill, a branch or a call created the `WHERE` node `choice`."""

    choice: Node
    masked_write: bool
    # The write is a pandas chained assignment. It is modelled as the write that it is meant to be.
    is_chained_assignment: bool = False


@dataclass(eq=False)
class Overwrite(Event):
    """A variable, key or column was reassigned."""

    old: Node
    new: Node


@dataclass(eq=False)
class Record(Event):
    """A value was appended to a list, stored at a loop's position, or yielded."""

    # Heap objects are identified by the program order of their creation.
    container: int
    values: tuple[Node, ...]
    # The stored object, if it was stored without a copy.
    stored_object: int | None


@dataclass(eq=False)
class Use(Event):
    """A list or array was read as a whole."""

    container: int


@dataclass(eq=False)
class Density(Event):
    """A library evaluated a density."""

    value: Node


@dataclass(eq=False)
class Comparison(Event):
    """A random value was compared with another value."""

    test: Node


@dataclass(eq=False)
class Unsupported(Event):
    """The interpreter met code that it does not model."""

    message: str
