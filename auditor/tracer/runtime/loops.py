"""Shortens the loops that repeat an imputation, and repeats the iterations that a probe targets."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from auditor.tracer.runtime.events import Decision, Event, EventLog, Iteration, Key, StopExecution, Write
from auditor.tracer.runtime.instrumentation import Site
from auditor.tracer.runtime.probing import Prober
from auditor.tracer.runtime.rows import RowTracker
from auditor.tracer.runtime.tables import count_rows

# A loop with an early exit may bound the attempts of a rejection sampler, which rarely needs this many.
_MIN_ITERATIONS_WITH_EXIT = 200
# A loop over the missing rows keeps enough of them to hold each common outcome category several times.
_KEPT_ROW_COUNT = 30


@dataclass
class LoopPlan:
    """How loops are shortened. The baseline decides, and every re-execution follows it."""

    # The number of iterations that a repeating loop keeps. With None, no loop is shortened.
    kept_count: int | None
    excluded_sites: frozenset[int] = frozenset()
    # By loop: the first iteration that may be skipped.
    cuts: dict[Key, int] = field(default_factory=dict)
    # The index of the first event of each iteration.
    start_times: dict[Iteration, int] = field(default_factory=dict)
    # A loop skipped iterations according to conditions on its variable, such as thinning.
    has_conditional_cut: bool = False
    sites: dict[Key, int] = field(default_factory=dict)
    lengths: dict[Key, int] = field(default_factory=dict)

    def get_start_time(self, event: Event) -> int:
        """Return the time at which the iteration of `event` began."""
        return self.start_times[event.iteration] if event.iteration else event.time


class LoopController:
    def __init__(
        self,
        log: EventLog,
        plan: LoopPlan,
        prober: Prober,
        sites: list[Site],
        get_rows: Callable[[], RowTracker],
    ) -> None:
        self._log, self._plan, self._prober, self._sites, self._get_rows = log, plan, prober, sites, get_rows
        self.can_shorten = self._has_cut = False
        # By `id`: the length of the latest `zip` or `enumerate`.
        self.known_lengths: dict[int, int] = {}
        self._probed_iteration: Iteration | None = None

    @property
    def is_probing(self) -> bool:
        return self._probed_iteration is not None and self._log.iteration == self._probed_iteration

    def iterate(
        self, site: int, iterable: Iterable[Any], conditions: Any, observe_item: Callable[[Any], None]
    ) -> Iterator[Any]:
        log, plan, rows = self._log, self._plan, self._get_rows()
        key, outer, outer_row = log.create_key("loop", site), log.iteration, rows.current_row
        length = len(iterable) if isinstance(iterable, Sized) else self.known_lengths.pop(id(iterable), None)
        loop_rows = (
            rows.get_missing_rows(length) if outer_row is None and not isinstance(iterable, range) else None
        )
        is_deciding = not log.baseline and plan.kept_count is not None and site not in plan.excluded_sites
        is_sampling_rows = is_deciding and length in rows.missing_counts
        is_deciding &= length is None or not rows.is_row_count(length)
        if not log.baseline:
            plan.sites[key] = site
        written: set[tuple[int, int]] = set()
        earlier_items: list[Any] = []
        signatures = Counter[Any]()
        items = iter(iterable)
        try:
            for number, item in enumerate(items):
                log.work += 1
                signature = _evaluate_conditions(conditions, item)
                if key in plan.cuts and number >= plan.cuts[key]:
                    self._has_cut = True
                    if signature is None:
                        return
                    plan.has_conditional_cut = True
                    is_usual = (
                        signatures[signature] >= 2 if length else signature == signatures.most_common(1)[0][0]
                    )
                    if is_usual:
                        self._check_skipping(number)
                        continue
                if length or number < plan.cuts.get(key, number + 1):
                    signatures[signature] += 1
                log.iteration, start = Iteration(key, number), len(log.events)
                self._get_rows().current_row = outer_row if loop_rows is None else int(loop_rows[number])
                if not log.baseline:
                    plan.start_times[log.iteration], plan.lengths[key] = start, length or number + 1
                if not isinstance(item, int | str):
                    observe_item(item)
                if self._prober.targets and log.iteration in self._prober.targets:
                    yield from self._repeat_iteration(log.iteration, item, items)
                if is_watched := self._prober.watch and key.location in self._prober.watch.loops:
                    self._prober.start_watched_tape()
                yield item
                if is_watched:
                    self._prober.start_watched_tape()
                if is_sampling_rows and number == _KEPT_ROW_COUNT - 1 and self._redraws_rows(key):
                    plan.cuts[key] = _KEPT_ROW_COUNT
                if is_deciding and len(log.events) > start and self.can_shorten and key not in plan.cuts:
                    is_alike = _is_seed(item) or (isinstance(item, str) and item in earlier_items)
                    if self._is_repetition(site, number, start, written) and is_alike:
                        plan.cuts[key] = number + 1
                    earlier_items += [item] * isinstance(item, str)
        finally:
            log.iteration, self._get_rows().current_row = outer, outer_row

    def adjust_burn_in(self, container: Any, index: slice) -> slice:
        """Keep all of a chain that was cut short before the end of its burn-in."""
        is_beyond = (
            self._has_cut and isinstance(index.start, int) and index.start >= count_rows(container) > 0
        )
        return slice(None) if is_beyond and index.stop is None else index

    def _redraws_rows(self, key: Key) -> bool:
        """Return whether each iteration replaces the value of its own row, so that later rows can keep
        theirs.
        """
        events = self._log.events[self._plan.start_times[Iteration(key, 0)] :]
        writes = [event for event in events if isinstance(event, Write)]
        rows = {row for write in writes for row in write.rows[write.is_changed].tolist()}
        return len(rows) > _KEPT_ROW_COUNT / 4 and not any(write.is_fill for write in writes)

    def _check_skipping(self, number: int) -> None:
        if number > 100_000_000:
            raise StopExecution

    def _is_repetition(self, site: int, number: int, start: int, written: set[tuple[int, int]]) -> bool:
        """Return whether the iteration that began at event `start` only repeated the work of earlier ones."""
        events, loop = self._log.events[start:], self._sites[site]
        cells = {
            (event.column, row)
            for event in events
            if isinstance(event, Write)
            for row in event.rows[event.is_changed].tolist()
        }
        is_rewritten = bool(cells) and cells <= written
        written |= cells
        has_sampling = any(isinstance(event, Write | Decision) for event in events)
        kept_count = self._plan.kept_count or 0
        if loop.has_exit and not (is_rewritten and len(cells) > 1):
            kept_count = max(kept_count, _MIN_ITERATIONS_WITH_EXIT)
        is_data_free = self._get_rows().row_count < 0
        return number + 1 >= kept_count and (
            is_rewritten or (has_sampling and (loop.ignores_variable or is_data_free))
        )

    def _repeat_iteration(self, iteration: Iteration, item: Any, items: Iterator[Any]) -> Iterator[Any]:
        log, target = self._log, self._prober.targets.pop(iteration)
        counts, event_count, row = log.counts.copy(), len(log.events), self._get_rows().current_row
        self._probed_iteration = iteration
        try:
            for _ in self._prober.run_script(target):
                yield item
                if target.advances and (item := next(items, None)) is None:
                    break
                log.counts, log.iteration, self._get_rows().current_row = counts.copy(), iteration, row
                del log.events[event_count:]
        finally:
            self._probed_iteration = None
            log.is_stopped |= not self._prober.targets or target.advances


def _evaluate_conditions(conditions: Any, item: Any) -> Any:
    try:
        return conditions and conditions(item)
    except Exception:  # A condition can use a variable that the body has yet to assign.
        return None


def _is_seed(item: Any) -> bool:
    """Return whether `item` can only number an iteration or seed it."""
    if isinstance(item, tuple):
        return all(map(_is_seed, item))
    return item is None or isinstance(item, int | np.integer | np.random.SeedSequence | np.random.Generator)
