from collections.abc import Iterator

from auditor.ir.events import Event, Selection
from auditor.ir.operations import Op
from auditor.model import algebra
from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor.model.steps import ImputationStep
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class MaskAfterFill(BuiltinRule):
    """The missingness mask is computed after the data was filled.

    Why it is bad: The mask is empty, so the starting values are never replaced.

    Use instead: Compute the mask before any fill.
    """

    code, name = "FCS005", "mask-after-fill"
    message = "the mask is computed after `{subject}` was filled, so it selects no rows"
    consequence = "The starting values are never replaced."
    advice = "Compute the mask from the data before filling it."

    def check_program(self, program: Program) -> Iterator[Fault]:
        for step in program.steps:
            yield from _iter_empty_masks(step, program.events)


def _iter_empty_masks(step: ImputationStep, events: list[Event]) -> Iterator[Fault]:
    """Yield a fault for each mask that is computed from filled data, and so selects no rows."""
    imputation, site = step.imputation, step.imputation.event.site
    if imputation.is_constant or not (imputation.new.has_draw or imputation.event.context.loops):
        return
    for test, _ in algebra.iter_atomic_conditions(imputation.condition):
        if test.op is Op.FILLED_MASK:
            fills = (
                event.site
                for event in events
                if isinstance(event, Selection) and event.choice is test.args[0]
            )
            evidence = ((next(fills, None), "filled here"), (site, "so this replaces nothing"))
            yield Fault(test.site or site, step.name, "", evidence)
