"""The value of each evaluated expression, in program order. It maps nodes back to the user's names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import libcst as cst

from auditor.ir import graph
from auditor.ir.context import allocate_order
from auditor.ir.events import ControlContext, Site
from auditor.ir.nodes import Node
from auditor.model.detector import Detector
from auditor.model.program import Program, analyze_module

if TYPE_CHECKING:
    from auditor.interpreter.interpreter import LibraryStubs
    from auditor.source.module import SourceModule


@dataclass(frozen=True, eq=False, slots=True)
class Observation:
    """One evaluation of one expression."""

    site: Site
    context: ControlContext
    # The value with its row selection, if it has one.
    selected_value: Node
    # The position in program order.
    order: int

    @property
    def value(self) -> Node:
        return graph.strip_row_selection(self.selected_value)

    @property
    def is_lookup(self) -> bool:
        """Whether the expression only reads a stored value."""
        return is_lvalue(self.site.syntax)

    @property
    def target(self) -> cst.BaseExpression | None:
        """The assignment target, if this expression is the statement's whole right-hand side."""
        match self.site.statement:
            case (
                cst.Assign(targets=[cst.AssignTarget(target=target)], value=value)
                | cst.AnnAssign(target=target, value=value)
            ):
                return target if value is self.site.syntax and is_lvalue(target) else None
        return None


def is_lvalue(syntax: cst.CSTNode) -> bool:
    """Return whether `syntax` is a name, or a chain of attributes and subscripts on one."""
    while isinstance(syntax, cst.Attribute | cst.Subscript):
        syntax = syntax.value
    return isinstance(syntax, cst.Name)


def analyze_with_journal(
    module: SourceModule, stubs: LibraryStubs, detectors: Sequence[Detector]
) -> Iterator[tuple[Program, list[Observation]]]:
    """Yield the program of each entry point of `module`, with the journal that all of them share."""
    journal: list[Observation] = []

    def record_observation(site: Site, context: ControlContext, value: Node) -> None:
        journal.append(Observation(site, context, value, allocate_order()))

    return ((program, journal) for program in analyze_module(module, stubs, detectors, record_observation))
