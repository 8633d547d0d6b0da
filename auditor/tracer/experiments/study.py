"""What the experiments share: the baseline, its structure, and the results so far."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from auditor.findings import Severity
from auditor.report.formatting import format_location
from auditor.tracer.experiments.fits import ColumnMatcher, Fit, assemble_fits
from auditor.tracer.experiments.updates import Step, Update, assemble_steps, assemble_updates
from auditor.tracer.runtime.dataset import Dataset
from auditor.tracer.runtime.events import (
    Array,
    Decision,
    Event,
    Intervention,
    Key,
    Reduction,
    Write,
    find_differences,
)
from auditor.tracer.runtime.executor import Execution, Executor


@dataclass(frozen=True)
class Fault:
    code: str
    site: int
    evidence: str
    subject: str = ""
    related: tuple[tuple[int, str], ...] = ()
    severity: Severity = "error"


@dataclass
class Results:
    faults: list[Fault] = field(default_factory=list)
    # By site: what was not checked, and why.
    unchecked: list[tuple[int, str]] = field(default_factory=list)

    def add_fault(
        self,
        code: str,
        site: int,
        evidence: str,
        subject: str = "",
        *related: tuple[int, str],
        is_certain: bool = True,
    ) -> None:
        if not any((fault.code[:3], fault.site) == (code[:3], site) for fault in self.faults):
            self.faults.append(
                Fault(code, site, evidence, subject, related, "error" if is_certain else "warning")
            )

    def add_unchecked(self, site: int, reason: str) -> None:
        if (site, reason) not in self.unchecked:
            self.unchecked.append((site, reason))


@dataclass
class Response:
    """Which observables of a step differed from the baseline."""

    has_responded: bool = False
    in_decisions: bool = False
    in_draws: bool = False
    tested_rows: set[int] = field(default_factory=set)
    responding_rows: set[int] = field(default_factory=set)
    # Rows with an accept test whose ratio was neither clipped nor zero.
    informative_rows: set[int] = field(default_factory=set)

    def add_elements(self, rows: Array, differs: Array) -> bool:
        self.tested_rows.update(rows.ravel().tolist())
        self.responding_rows.update(rows[differs].tolist())
        self.has_responded |= bool(differs.any())
        return bool(differs.any())


class Study:
    """The structure of a baseline that has incomplete data."""

    def __init__(self, executor: Executor, baseline: Execution, dataset: Dataset, results: Results) -> None:
        self.executor, self.baseline, self.dataset, self.results = executor, baseline, dataset, results
        self.events = baseline.log.events
        self.matcher = ColumnMatcher(dataset)
        self.fits = assemble_fits(self.events, self.matcher)
        self._all_writes = [event for event in self.events if isinstance(event, Write)]
        self.writes = [write for write in self._all_writes if write.column < len(dataset.columns)]
        self.steps = assemble_steps(self.events, self.fits, dataset)
        self.updates = [update for update in assemble_updates(self.steps) if not update.is_initial]
        self.incomplete = {column.index for column in dataset.incomplete_columns}
        # The data columns on which each operand of a reduction depends.
        self.operand_sources: dict[Key, list[set[int]]] = {}
        self.outcome: set[int] = set()
        self.analysis_fits: list[Fit] = []
        # For each passive column of the data: the columns that it is computed from.
        self.passive_sources: dict[int, set[int]] = {}
        self.has_multiple_imputations = False

    def reexecute(self, intervention: Intervention) -> Execution:
        return self.executor.reexecute(self.baseline, intervention)

    def describe_site(self, site: int) -> str:
        return format_location(self.executor.instrumenter.sites[site].span).rpartition(":")[0]

    def name_columns(self, indices: set[int]) -> str:
        return " and ".join(f"`{self.dataset.columns[index].name}`" for index in sorted(indices))

    def name_design_column(self, fit: Fit, index: int) -> str:
        """Name a design column after the data or derived column that it equals, or else by its index."""
        tracked = self.baseline.tracked_columns
        for column in [*self.dataset.columns, *(item.column for item in tracked)]:
            is_known = ~column.is_missing[fit.rows]
            if is_known.any() and np.allclose(column.values[fit.rows][is_known], fit.design[is_known, index]):
                return f"`{column.name}`"
        return f"design column {index}"

    @cached_property
    def terminal_locations(self) -> set[int]:
        """The locations of the reductions that follow the last write, and so analyse the imputed data."""
        start = self.writes[-1].time if self.writes else len(self.events)
        return {event.location for event in self.events[start:] if isinstance(event, Reduction)}

    def is_terminal(self, fit: Fit) -> bool:
        return fit.anchor.location in self.terminal_locations

    @cached_property
    def parameter_decisions(self) -> list[Decision]:
        """The decisions that belong to no row, such as those of a chain of parameters."""
        row_locations = {event.location for step in self.steps for event in step.decisions}
        start = self.writes[0].time if self.writes else 0
        return [
            event
            for event in self.events[start:]
            if isinstance(event, Decision) and event.location not in row_locations
        ]

    @cached_property
    def row_draw_locations(self) -> frozenset[int]:
        return frozenset(event.location for step in self.steps for event in step.row_events)

    def select_steps(self, update: Update) -> list[Step]:
        """Return the steps of `update` that the experiments examine."""
        return update.steps[-2:] if self.parameter_decisions else update.steps[:2]

    def find_horizon(self, updates: list[Update], step_count: int = 2) -> Key:
        steps = [step for update in updates for step in self.select_steps(update)[:step_count]]
        return max((step.last_event for step in steps), key=lambda event: event.time).key

    def find_fit(self, step: Step, responses: set[int], source: int | None = None) -> Fit | None:
        """Return the latest fit before `step` with one of `responses`, and with `source` in its design."""
        return next(
            (
                fit
                for fit in reversed(self.fits)
                if fit.anchor.time < step.writes[0].time
                and not self.is_terminal(fit)
                and fit.response_sources & responses
                and (source is None or source in fit.sources)
            ),
            None,
        )

    def find_outcome_fit(self, step: Step) -> Fit | None:
        """Return the outcome model of a step, which is fitted on imputed rows too."""
        fit = self.find_fit(step, self.outcome - {step.column.index}, step.column.index)
        imputes_outcome = fit and any(
            self.is_fitted_on_observed(fit, index) for index in fit.response_sources
        )
        has_candidates = bool(step.decisions and step.row_draws)
        own_fit = self.find_fit(step, {step.column.index})
        is_chained = own_fit is None or self.is_fitted_on_observed(own_fit, step.column.index)
        return None if imputes_outcome and is_chained and not has_candidates else fit

    def is_fitted_on_observed(self, fit: Fit, index: int) -> bool:
        column = self.dataset.columns[index]
        return index in self.incomplete and not column.is_missing[fit.rows].any()

    @cached_property
    def _writes_by_column(self) -> dict[int, list[Write]]:
        groups = defaultdict(list)
        for write in self._all_writes:
            groups[write.column].append(write)
        return groups

    def get_writes(self, column: int) -> list[Write]:
        return self._writes_by_column.get(column, [])

    def compute_state(self, time: int) -> Array:
        """Return the data as it stood before event `time`, with one column for each column."""
        state = self.dataset.build_matrix()
        for write in self.writes:
            if write.time >= time:
                break
            is_known = ~np.isnan(write.values)
            state[write.rows[is_known], write.column] = write.values[is_known]
        return state

    def measure_response(self, steps: list[Step], execution: Execution) -> Response | None:
        """Compare `steps` with their re-execution. Return None if that ended before it reached them."""
        response, log = Response(), execution.log
        for step in steps:
            writes = [write for write in step.writes if write.column == step.column.index]
            for event in [*step.decisions, *step.row_draws, *writes]:
                other = log.by_key.get(event.key)
                if other is None and (execution.error or execution.is_over_limit):
                    return response if response.tested_rows else None
                _compare_events(event, other, response, has_decisions=bool(step.decisions))
        return response


def _compare_events(event: Event, other: Event | None, response: Response, *, has_decisions: bool) -> None:
    pairs = zip(_list_observables(event), _list_observables(other), strict=False) if other else ()
    # Another path through the code is a response too.
    response.has_responded |= other is None
    for first, second in pairs:
        if first.shape != second.shape:
            response.has_responded = True
            continue
        differs = find_differences(first, second)
        if isinstance(event, Decision) and not event.is_categorical:
            response.informative_rows.update(event.rows[np.isfinite(first) & (first != 0)].tolist())
        if isinstance(event, Decision):
            response.in_decisions |= response.add_elements(
                event.rows, differs.any(-1) if event.is_categorical else differs
            )
        elif isinstance(event, Write) and not has_decisions:
            response.add_elements(event.rows[event.is_changed], differs[event.is_changed])
            response.has_responded |= bool(differs.any())
        elif differs.any():
            response.has_responded = True
            response.in_draws = True


def _list_observables(event: Event) -> tuple[Array, ...]:
    if isinstance(event, Decision):
        return (event.log_probabilities,)
    return (event.values,) if isinstance(event, Write) else getattr(event, "parameters", ())
