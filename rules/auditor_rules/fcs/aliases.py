from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from auditor.ir import graph, tables
from auditor.ir.events import Event, Loop, Record, Use
from auditor.ir.nodes import CarriedNode, DrawNode, Node
from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor.model.roles import RoleAnalysis
from auditor.model.steps import ImputationStep
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class Aliases(BuiltinRule):
    """The stored imputed data sets are all one object.

    Why it is bad: Each iteration overwrites the data sets that were stored before it.

    Use instead: Store a copy.
    """

    code, name = "FCS004", "aliases"
    message = "the same object is stored in every iteration and then overwritten"
    consequence = "All stored data sets equal the last one."
    advice = "Store a copy."

    def check_program(self, program: Program) -> Iterator[Fault | None]:
        steps_by_version = {step.imputation.event.choice: step for step in program.steps}
        for event in program.events:
            if isinstance(event, Record) and _stores_same_object(event, program.events):
                yield _check_overwritten_object(event, steps_by_version)
        for step in program.steps:
            if _is_last_draw_analyzed_repeatedly(step, program.roles):
                yield Fault(step.imputation.event.site, step.name)


def _stores_same_object(record: Record, events: list[Event]) -> bool:
    """Return whether each iteration stores the same pre-existing object in a container that is read after the
    loop.
    """
    if record.stored_object is None:
        return False
    loop = record.context.loops[-1]
    uses = (event for event in events if isinstance(event, Use) and event.container == record.container)
    return (
        record.stored_object <= loop.start
        and not loop.iterates_rows
        and any(use.order > loop.end for use in uses)
    )


def _check_overwritten_object(record: Record, steps_by_version: dict[Node, ImputationStep]) -> Fault | None:
    loop = record.context.loops[-1]
    for value in record.values:
        parts = graph.walk_nodes([value])
        initial_values = (
            part.initial for part in parts if isinstance(part, CarriedNode) and part.loop is loop
        )
        step = next(
            (
                steps_by_version[node]
                for node in (value, *graph.walk_nodes(initial_values))
                if node in steps_by_version
            ),
            None,
        )
        if step and _is_drawn_in_loop(loop, value):
            evidence = ((value.site, "the same object is overwritten here"),)
            return Fault(record.site, step.name, evidence=evidence)
    return None


def _is_drawn_in_loop(loop: Loop, value: Node) -> bool:
    draws = (part for part in graph.walk_nodes([value]) if isinstance(part, DrawNode))
    return loop.contains(value.order) and any(loop.contains(draw.order) for draw in draws)


def _is_last_draw_analyzed_repeatedly(step: ImputationStep, roles: RoleAnalysis) -> bool:
    """Return whether one statement overwrites its own draws m times, and the last draw is then analysed m
    times.
    """
    write = step.imputation.event
    writes = [
        imputation
        for imputation in roles.variables.iter_imputations(step.imputation.variable)
        if imputation.event.site == write.site
    ]
    overwrites = all(later.old is earlier.event.choice for earlier, later in pairwise(writes))
    if len(writes) < 2 or not overwrites or writes[-1].event is not write:
        return False
    analyses = Counter(
        (fit.site.syntax, fit.design, fit.response, fit.rows)
        for fit in roles.fits
        if write.choice in map(graph.strip_row_selection, (*tables.flatten_columns(fit.design), fit.response))
    )
    return len(writes) in analyses.values()
