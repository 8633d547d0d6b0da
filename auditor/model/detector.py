"""The interface through which a program runs the detection code of the built-in rules."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from auditor.ir.events import Loop
from auditor.model.direct_draws import DirectDraw
from auditor.model.fault import Fault
from auditor.model.review import UpdateReview
from auditor.model.steps import ImputationStep

if TYPE_CHECKING:
    from auditor.model.program import Program


class Detector:
    """Override the methods for the kinds of code that the rule examines.

    Of the faults in one update, direct draw or multiple-imputation loop, only that with the lowest `rank` is
    reported. A method that cannot decide returns `build_unknown(...)`.
    """

    # The `kind` of its faults.
    name: str
    rank: int
    # The kinds of fault that are not reported in a program in which this detector finds one.
    supersedes: frozenset[str] = frozenset()

    def check_update(self, review: UpdateReview) -> Fault | None:
        """Check a Metropolis-Hastings update or a rejection sampler."""
        return None

    def check_direct_draw(self, draw: DirectDraw) -> Fault | None:
        """Check an imputation that is drawn without an acceptance test."""
        return None

    def check_multiple_imputation(self, step: ImputationStep, loop: Loop) -> Fault | None:
        """Check a step of a `loop` that creates several imputed data sets."""
        return None

    def check_program(self, program: Program) -> Iterable[Fault | None]:
        """Check anything else."""
        return ()
