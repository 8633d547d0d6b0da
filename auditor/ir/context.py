"""The mutable state of one analysis. Nodes of different analyses must not be combined."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from auditor.ir.nodes import ConstantNode, Node

# The node visits allowed for interpreting one entry point, and again for all its analyses and rules.
MAX_VISITS = 30_000_000


class WorkLimitError(Exception):
    """A limit on counted work was exceeded. Unlike a timeout, this is the same on every machine."""


class AnalysisContext:
    """Owns the intern tables, the program order and the step count of one analysis."""

    __slots__ = ("_last_order", "_results", "conjunctions", "constants", "nodes", "step_count", "visit_count")

    def __init__(self) -> None:
        self.nodes: dict[tuple[Hashable, ...], Node] = {}
        self.constants: dict[tuple[Hashable, type], ConstantNode] = {}
        self.conjunctions: dict[tuple[Node, ...], Node] = {}
        # A machine-independent measure of work, which the interpreter compares with its budget.
        self.step_count = 0
        # The nodes that graph traversals and evaluations have visited since `reset_visit_count`.
        self.visit_count = 0
        self._last_order = 0
        self._results: dict[Hashable, object] = {}

    def allocate_order(self) -> int:
        """Return the next position in program order, at the cost of one step."""
        self.step_count += 1
        self._last_order += 1
        return self._last_order

    def compute_once[Result](self, function: Callable[..., Result], *args: object) -> Result:
        """Return `function(*args)`, cached until the analysis ends."""
        key = (function, args)
        if key not in self._results:
            self._results[key] = function(*args)
        return cast(Result, self._results[key])


_ACTIVE_CONTEXT: ContextVar[AnalysisContext] = ContextVar("analysis context, set by open_analysis_context")

# Returns the context of the enclosing `open_analysis_context` block, or raises `LookupError`.
get_context = _ACTIVE_CONTEXT.get


@contextmanager
def open_analysis_context() -> Iterator[AnalysisContext]:
    """Make a new context the active one of this thread, for the duration of the block."""
    context = AnalysisContext()
    with _ACTIVE_CONTEXT.set(context):
        yield context


def allocate_order() -> int:
    """Return the next position in the program order that nodes, events and heap objects share."""
    return get_context().allocate_order()


def count_step() -> int:
    """Count one step of work that allocates nothing, and return the step count."""
    context = get_context()
    context.step_count += 1
    return context.step_count


def count_visits(count: int) -> AnalysisContext:
    """Add `count` node visits to the context and return it. Raise `WorkLimitError` past `MAX_VISITS`."""
    context = get_context()
    context.visit_count += count
    if context.visit_count > MAX_VISITS:
        raise WorkLimitError(f"visited more than {MAX_VISITS:,} values")
    return context


def reset_visit_count() -> None:
    get_context().visit_count = 0
