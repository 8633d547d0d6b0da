"""The input of a rule: one entry point of a module, with the shared analyses of it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from auditor.findings import Note
from auditor.interpreter import entry_points
from auditor.ir.context import WorkLimitError, reset_visit_count
from auditor.ir.events import Fit, Loop, Unsupported
from auditor.model.budget import BudgetExceededError
from auditor.model.coverage import iter_unchecked_sites
from auditor.model.definitions import DefinitionAnalysis
from auditor.model.direct_draws import DirectDraw, find_direct_draws
from auditor.model.fault import NOT_UNDERSTOOD, Fault, build_unknown, merge_duplicates
from auditor.model.multiple_imputation import find_multiple_imputations
from auditor.model.passives import PassiveAnalysis
from auditor.model.review import UpdateReview
from auditor.model.roles import RoleAnalysis
from auditor.model.stale_reads import StaleRead
from auditor.model.steps import ImputationStep, build_steps
from auditor.model.term_mismatch import TermMismatch
from auditor.model.term_mismatches import find_term_mismatches
from auditor.model.update_recognition import find_updates
from auditor.model.updates import Update
from auditor.model.variables import VariableAnalysis

if TYPE_CHECKING:
    from auditor.interpreter.interpreter import LibraryStubs, Observer
    from auditor.model.detector import Detector
    from auditor.source.module import SourceModule


_NEXT_STEP = "run `auditor trace` to check it"
_UPDATE_NEXT_STEP = "run `auditor trace`, or test it with `auditor.verify`"


class Program:
    def __init__(
        self,
        execution: entry_points.Execution,
        detectors: Sequence[Detector],
        outcome_names: Collection[str] = (),
    ) -> None:
        self.stubs, self.events = execution.stubs, execution.events
        self.detectors = tuple(sorted(detectors, key=lambda detector: detector.rank))
        self.execution = execution
        self.variables = VariableAnalysis(self.events)
        self.roles = RoleAnalysis(self.events, self.variables, outcome_names)
        self.definitions = DefinitionAnalysis(self.variables)
        self.updates = find_updates(self.events)
        # One for each write that imputes.
        self.steps = build_steps(self.roles, self.updates)

    @property
    def fits(self) -> list[Fit]:
        return self.roles.fits

    @cached_property
    def stale_reads(self) -> list[StaleRead]:
        analysis = PassiveAnalysis(self.roles, self.steps, self.events, self.execution.escaped)
        return list(analysis.iter_stale_reads())

    @cached_property
    def term_mismatches(self) -> list[TermMismatch]:
        return find_term_mismatches(self.steps, self.roles, self.events, self.definitions)

    @cached_property
    def multiple_imputations(self) -> dict[Loop, list[ImputationStep]]:
        return find_multiple_imputations(self.steps, self.events)

    @cached_property
    def reviews(self) -> list[UpdateReview]:
        return [self._review_update(update) for update in self.updates]

    def faults(self, *kinds: str) -> Iterator[Fault]:
        """Yield the faults of the built-in rules with these names, after precedence is applied."""
        return (fault for fault in self._faults if fault.kind in kinds)

    def _review_update(self, update: Update) -> UpdateReview:
        review = UpdateReview(update, self.roles, self.events)

        def check_update(detector: Detector) -> Iterator[Fault | None]:
            with review.catch_unknown_proposal():
                yield detector.check_update(review)

        if review.ratio_evaluator:
            review.fault = self._find_root_cause(check_update)
        if review.fault is None and (reason := review.describe_unknown()):
            review.fault = build_unknown(update.site, reason, update)
        return review

    def _iter_faults(self, check: Callable[[Detector], Iterable[Fault | None]]) -> Iterator[Fault]:
        for detector in self.detectors:
            for fault in filter(None, check(detector)):
                yield replace(fault, kind=fault.kind or detector.name)

    def _find_root_cause(self, check: Callable[[Detector], Iterable[Fault | None]]) -> Fault | None:
        """Return the fault with the highest precedence, or else the first undecided check."""
        unknown = None
        for fault in self._iter_faults(check):
            if fault.kind != NOT_UNDERSTOOD:
                return fault
            unknown = unknown or fault
        return unknown

    def _check_direct_draw(self, draw: DirectDraw) -> Fault | None:
        return self._find_root_cause(lambda detector: [detector.check_direct_draw(draw)])

    def _check_multiple_imputation(self, loop: Loop) -> Fault | None:
        steps = self.multiple_imputations[loop]
        return self._find_root_cause(
            lambda detector: (detector.check_multiple_imputation(step, loop) for step in steps)
        )

    def _iter_imputation_faults(self) -> Iterator[Fault]:
        try:
            with self.variables.budget.enforce_limit():
                yield from filter(None, map(self._check_direct_draw, find_direct_draws(self.steps)))
                yield from filter(None, map(self._check_multiple_imputation, self.multiple_imputations))
                yield from self._iter_faults(lambda detector: detector.check_program(self))
        except BudgetExceededError, WorkLimitError:
            # The updates, and the other entry points of the file, can still be reported.
            reset_visit_count()
            event = self.steps[-1].imputation.event if self.steps else self.events[-1]
            reason = "the code around this imputation has too many cases, so it was not fully checked"
            yield build_unknown(event.site, reason)

    @cached_property
    def _faults(self) -> list[Fault]:
        faults = [review.fault for review in self.reviews if review.fault]
        faults += self._iter_imputation_faults()
        reported = {site for fault in faults for site in (fault.site, *(site for site, _ in fault.evidence))}
        unchecked = iter_unchecked_sites(self.events, self.steps, self.reviews, self.variables)
        faults += (fault for fault in unchecked if fault.site not in reported)
        kinds = {fault.kind for fault in faults}
        superseded = {
            kind for detector in self.detectors if detector.name in kinds for kind in detector.supersedes
        }
        return merge_duplicates([fault for fault in faults if not _is_superseded(fault, superseded)])

    @property
    def not_understood(self) -> list[Note]:
        """Each location that was not fully checked, with the cause and the next step."""
        notes = [
            fault.site.note(
                f"this update was not fully checked: {fault.detail}; {_UPDATE_NEXT_STEP}"
                if fault.update
                else f"{fault.detail}; {_NEXT_STEP}"
            )
            for fault in self.faults(NOT_UNDERSTOOD)
        ]
        is_relevant = bool(self.updates or self.steps or self.execution.is_truncated)
        return notes + [
            event.site.note(f"{event.message}; {_NEXT_STEP}")
            for event in self.events
            if isinstance(event, Unsupported) and is_relevant
        ]

    @property
    def checked(self) -> dict[str, int]:
        counts = {
            "update": len({update.site.syntax for update in self.updates}),
            "imputation": len(
                {step.imputation.event.site.statement for step in self.steps if not step.update}
            ),
        }
        return {noun: count for noun, count in counts.items() if count}


def _is_superseded(fault: Fault, kinds: set[str]) -> bool:
    """Return whether `fault` is of one of `kinds`. Of the undecided checks, only those of updates can be."""
    return fault.kind in kinds and (fault.kind != NOT_UNDERSTOOD or fault.update is not None)


def analyze_module(
    module: SourceModule,
    stubs: LibraryStubs,
    detectors: Sequence[Detector] = (),
    observer: Observer | None = None,
) -> Iterator[Program]:
    return (
        Program(execution, detectors, module.outcome_names)
        for execution in entry_points.interpret_module(module, stubs, observer)
    )
