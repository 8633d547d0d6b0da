"""Groups the draws, decisions and writes of a baseline into steps, and equal steps into updates."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from auditor.tracer.experiments.fits import Fit
from auditor.tracer.runtime.dataset import Column, Dataset
from auditor.tracer.runtime.draws import LIBRARY
from auditor.tracer.runtime.events import Array, Decision, Draw, Event, Optimization, Write

METROPOLIS, REJECTION, RESAMPLING = "Metropolis-Hastings", "rejection sampling", "importance resampling"
DIRECT, CATEGORICAL = "direct draw", "direct categorical draw"


@dataclass(eq=False)
class Step:
    """The events that give one column, or one block of columns, new values once."""

    column: Column
    writes: list[Write] = field(default_factory=list)
    events: list[Draw | Decision] = field(default_factory=list)
    # Draws before this time resample the data for a fit.
    last_fit_time: int = -1

    @property
    def last_event(self) -> Event:
        return max([self.writes[-1], *self.events[-1:]], key=lambda event: event.time)

    @cached_property
    def rows(self) -> Array:
        writes = [write for write in self.writes if write.column == self.column.index]
        return np.unique(np.concatenate([write.rows[write.is_changed] for write in writes]))

    @cached_property
    def row_events(self) -> list[Draw | Decision]:
        """The draws and decisions that belong to single rows, and not to a model's parameters."""
        counts = Counter(event.location for event in self.events)
        least_count = min(max(2, len(self.rows) / 2), self.column.missing_rows.size)
        return [
            event
            for event in self.events
            if (isinstance(event, Draw) and event.family == LIBRARY)
            or (event.time > self.last_fit_time and counts[event.location] >= least_count)
            or (event.time > self.last_fit_time and self._is_row_vector(event))
        ]

    def _is_row_vector(self, event: Draw | Decision) -> bool:
        is_coefficients = (
            isinstance(event, Draw) and event.family == "multivariate_normal" and len(event.shape) == 1
        )
        if not event.rows.size or event.rows.min() < 0:
            following = next((write for write in self.writes if write.time > event.time), None)
            return following is not None and event.rows.size == following.stored_count > 1
        if is_coefficients and np.ptp(event.rows):
            return False
        return bool(self.column.is_missing[event.rows].any())

    @cached_property
    def decisions(self) -> list[Decision]:
        return [event for event in self.row_events if isinstance(event, Decision)]

    @cached_property
    def row_draws(self) -> list[Draw]:
        """The row-level draws, apart from the uniform variables that decisions consumed."""
        consumed = {event.uniform for event in self.events if isinstance(event, Decision)}
        return [event for event in self.row_events if isinstance(event, Draw) and event not in consumed]

    @cached_property
    def parameter_draws(self) -> list[Draw]:
        row_events = set(self.row_events)
        return [event for event in self.events if isinstance(event, Draw) and event not in row_events]


@dataclass(eq=False)
class Update:
    steps: list[Step]
    # It only gives starting values, which another update replaces.
    is_initial: bool = False
    kind: str = "imputation"
    # Whether its draws respond to its covariate model, once that is known.
    proposes_from_covariate_model: bool | None = None
    # What the experiments confirmed, for the report.
    checks: list[str] = field(default_factory=list)

    @property
    def column(self) -> Column:
        return self.steps[0].column

    @property
    def library(self) -> str:
        return self.steps[0].writes[0].library

    @property
    def is_random(self) -> bool:
        return bool(self.steps[0].row_events)

    @property
    def site(self) -> int:
        """The site that a finding points at: the last decision or draw of a step, or else its write."""
        step = self.steps[0]
        return (step.decisions or step.row_draws or step.writes[:1])[-1].site


def assemble_steps(events: list[Event], fits: list[Fit], dataset: Dataset) -> list[Step]:
    fit_times = {
        event.time for fit in fits for event in fit.events if event.is_reducing or event is fit.anchor
    }
    steps: list[Step] = []
    pending: list[Draw | Decision] = []
    locations: set[int] = set()
    last_fit_time, has_fit = -1, False
    for event in events:
        if isinstance(event, Draw | Decision):
            pending.append(event)
        elif event.time in fit_times or isinstance(event, Optimization):
            # The last rows of a step may have been rejected, and so not written.
            while (
                steps
                and not has_fit
                and any(isinstance(item, Decision) and item.location in locations for item in pending)
            ):
                steps[-1].events.append(pending.pop(0))
            last_fit_time, has_fit = event.time, True
        elif isinstance(event, Write) and (event.column < len(dataset.columns) or steps):
            if event.column < len(dataset.columns) and (
                has_fit or _starts_step(steps, event, pending, locations)
            ):
                steps.append(Step(dataset.columns[event.column], last_fit_time=last_fit_time))
                locations, has_fit = set(), False
            steps[-1].writes.append(event)
            if event.column < len(dataset.columns):
                steps[-1].events += pending
                locations |= {item.location for item in pending}
                pending = []
    if steps and not has_fit:
        last_time = max((event.time for event in pending if isinstance(event, Decision)), default=-1)
        steps[-1].events += [
            event for event in pending if event.location in locations and event.time <= last_time
        ]
    return steps


def _starts_step(
    steps: list[Step], write: Write, pending: list[Draw | Decision], locations: set[int]
) -> bool:
    if not steps:
        return True
    step = steps[-1]
    if not pending:
        return write.is_fill and bool(locations) and not any(other.is_fill for other in step.writes)
    is_alike = any(event.location in locations for event in pending) or bool(
        locations and not step.writes[0].is_fill
    )
    is_repeat = (write.is_fill or write.is_restart) and len(write.rows) > 1 and write.is_changed.mean() > 0.9
    is_repeat &= write.location == step.writes[0].location and not any(
        isinstance(item, Decision) for item in pending
    )
    return write.column != step.column.index or not is_alike or is_repeat


def assemble_updates(steps: list[Step]) -> list[Update]:
    groups: dict[tuple[int, int], list[Step]] = defaultdict(list)
    for step in steps:
        random_events = step.decisions or step.row_draws
        location = (
            min(event.location for event in random_events) if random_events else step.writes[0].location
        )
        groups[step.column.index, location].append(step)
    updates = [Update(group) for group in groups.values()]
    for update in updates:
        first = update.steps[0]
        update.is_initial = (
            (first.writes[0].is_fill or (first.last_fit_time < 0 and not first.decisions))
            and not update.library
            and any(
                other is not update
                and other.steps[0].writes[0].time > first.writes[0].time
                and (other.is_random or not update.is_random)
                and any(_is_overwritten(first, write) for step in other.steps[:2] for write in step.writes)
                for other in updates
            )
        )
        if update.is_random:
            update.kind = _name_kind(first)
    return updates


def _is_overwritten(step: Step, write: Write) -> bool:
    is_same_column = write.column == step.column.index and not write.is_fill
    return is_same_column and bool(np.isin(write.rows[write.is_changed], step.rows).any())


def _name_kind(step: Step) -> str:
    """Name the scheme by its events. Probing later tells Metropolis-Hastings from rejection sampling."""
    if not step.decisions:
        return DIRECT
    has_candidates = any(draw.time < step.decisions[-1].time for draw in step.row_draws)
    if not has_candidates:
        return CATEGORICAL
    return RESAMPLING if step.decisions[-1].is_categorical else REJECTION
