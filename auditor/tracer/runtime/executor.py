"""Runs the program under the hooks: to find its data, to record a baseline, and once for each
intervention.
"""

import builtins
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor.tracer.entry_points import Entry, ScriptEntry
from auditor.tracer.runtime.callables import CallClassifier
from auditor.tracer.runtime.dataset import Dataset
from auditor.tracer.runtime.discovery import DataLocator
from auditor.tracer.runtime.events import EventLog, Intervention, Iteration, StopExecution
from auditor.tracer.runtime.hooks import Hooks
from auditor.tracer.runtime.instrumentation import HOOKS_NAME, Instrumenter
from auditor.tracer.runtime.loops import LoopPlan
from auditor.tracer.runtime.probing import Prober, ProbeTarget, Watch
from auditor.tracer.runtime.programs import FunctionProgram, Program, ProjectImporter, ScriptProgram
from auditor.tracer.runtime.writes import TrackedColumn

# The operations of one execution. It bounds work, not time, so that results are the same on every machine.
WORK_LIMIT = 3_000_000
# Two iterations show whether the first leaves anything stale for the second.
KEPT_ITERATIONS = 2
# A chain of parameters needs a few accepted steps to leave its starting values.
KEPT_CHAIN_ITERATIONS = 12
# A sampler with no incomplete data would otherwise be searched to its end.
_MAX_SEARCHED_EVENTS = 10_000


@dataclass
class Execution:
    hooks: Hooks
    plan: LoopPlan
    # The class of the exception that ended it, and the file name and line where that was raised.
    error: tuple[str, str, int] | None = None
    is_over_limit: bool = False

    @property
    def log(self) -> EventLog:
        return self.hooks.log

    @property
    def tracked_columns(self) -> list[TrackedColumn]:
        return self.hooks.writes.tracked if self.hooks.writes else []


class Executor:
    def __init__(self, entry: Entry, report_progress: Callable[[], None]) -> None:
        self.instrumenter, self._report_progress = Instrumenter(), report_progress
        importer = ProjectImporter(self.instrumenter, entry.root)
        self._program: Program = (
            ScriptProgram(entry, self.instrumenter, importer)
            if isinstance(entry, ScriptEntry)
            else FunctionProgram(entry, self.instrumenter, importer)
        )
        sys.meta_path.insert(0, importer)
        self._classifier = CallClassifier(self.instrumenter.code_by_filename, importer.module_names)
        self.dataset: Dataset | None = None

    def find_data(self) -> None:
        intervention = Intervention(max_event_count=_MAX_SEARCHED_EVENTS)
        self.dataset = self._execute(
            None, intervention, LoopPlan(None), Prober({}), is_searching=True
        ).hooks.locator.dataset

    def record_baseline(
        self, plan: LoopPlan, max_event_count: int | None = None, watch: Watch | None = None
    ) -> Execution:
        return self._execute(None, Intervention(max_event_count=max_event_count), plan, Prober({}, watch))

    def reexecute(
        self,
        baseline: Execution,
        intervention: Intervention,
        targets: dict[Iteration, ProbeTarget] | None = None,
    ) -> Execution:
        return self._execute(
            baseline.log, intervention, baseline.plan, Prober(targets or {}), work_limit=2 * WORK_LIMIT
        )

    def _execute(
        self,
        baseline: EventLog | None,
        intervention: Intervention,
        plan: LoopPlan,
        prober: Prober,
        *,
        is_searching: bool = False,
        work_limit: int = WORK_LIMIT,
    ) -> Execution:
        self._report_progress()
        log, files = EventLog(baseline, intervention), self.instrumenter.code_by_filename
        locator = DataLocator(self.dataset, log, files, prober.values, is_searching=is_searching)
        hooks = Hooks(log, self.instrumenter, self._classifier, locator, plan, prober, work_limit)
        hooks.loops.can_shorten = self.dataset is None and not is_searching
        setattr(builtins, HOOKS_NAME, hooks)
        execution = Execution(hooks, plan)

        def observe_arguments(values: list[Any]) -> None:
            locator.arguments = values
            for value in values:
                hooks.observe_value(0, value, adds_data=True)

        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                self._program.run(observe_arguments)
        except StopExecution:
            execution.is_over_limit = log.work > work_limit
        except (Exception, SystemExit) as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
            if not frames:
                raise
            if not (isinstance(error, SystemExit) and not error.code):
                execution.error = type(error).__name__, frames[-1].filename, frames[-1].lineno or 1
        return execution
