"""Builds the log of decisions, from a re-execution that neither shortens loops nor changes anything."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from auditor.tracer.contributions import ChainContributions
from auditor.tracer.experiments.audit import Audit
from auditor.tracer.experiments.chains import Chain
from auditor.tracer.experiments.coefficients import find_coefficients
from auditor.tracer.experiments.gradients import find_candidate_reader, map_levels
from auditor.tracer.experiments.noise import read_written_values
from auditor.tracer.experiments.study import Study
from auditor.tracer.experiments.updates import REJECTION, RESAMPLING, Update
from auditor.tracer.runtime.events import Array, Decision, Draw, Intervention
from auditor.tracer.runtime.executor import Execution, Executor
from auditor.tracer.runtime.loops import LoopPlan
from auditor.tracer.runtime.probing import Watch

LOG_VERSION = 1
# The draws, decisions, fits and writes from the start of the run that the log covers.
LOGGED_EVENT_COUNT = 20_000
# Without a log, the report shows only the first decision of each record.
_REPORTED_EVENT_COUNT = 200
_MAX_OUTCOME_LEVELS = 6

type Entry = dict[str, Any]


@dataclass
class LoggedUpdate:
    site: int
    location: int
    update: Update | None
    chain: Chain | None
    # The label of the group of each logged record. A chain that belongs to no row has the record -1.
    labels: dict[int, str] = field(default_factory=dict)
    first_entries: list[tuple[Entry, str]] = field(default_factory=list)
    decision_count: int = 0
    accepted_count: int = 0
    iteration_count: int = 0


class DecisionLog:
    def __init__(self, audit: Audit, executor: Executor, record_count: int, *, is_full: bool) -> None:
        self._audit, self._executor = audit, executor
        chains = {chain.update: chain for chain in audit.chains if chain.update}
        updates = [
            update for update in (audit.study.updates if audit.study else ()) if update.steps[0].decisions
        ]
        self.updates = [
            LoggedUpdate(test.site, test.location, update, chains.get(update))
            for update in updates
            for test in [chains[update].decisions[0] if update in chains else update.steps[0].decisions[-1]]
        ]
        self.updates += [
            LoggedUpdate(chain.site, chain.decisions[0].location, None, chain, {} if updates else {-1: ""})
            for chain in audit.chains
            if chain.update is None
        ]
        for logged in self.updates:
            if logged.update and audit.study:
                logged.labels = _select_records(audit.study, logged.update, record_count)
        self.entries: list[Entry] = []
        if self.updates:
            self._read_decisions(self._record_run(is_full=is_full), is_full=is_full)

    def _record_run(self, *, is_full: bool) -> Execution:
        surveys = [survey for chain in self._audit.chains for survey in chain.complete_surveys[:1]]
        sites = {
            entry.site
            for survey in surveys
            for key in [
                survey.probe.candidate_key,
                survey.probe.state_key,
                *(term.key for term in survey.terms),
            ]
            if key and (entry := survey.moves[0, 1].reading.tape.get(key))
        }
        loops = {
            survey.probe.decision.iteration.loop.location
            for survey in surveys
            if survey.probe.decision.iteration
        }
        watch = Watch(frozenset(loops), frozenset(sites))
        if is_full:
            return self._executor.record_baseline(LoopPlan(None), LOGGED_EVENT_COUNT, watch)
        # The loops are cut as in the baseline, which reaches every update soon.
        plan, study = self._audit.baseline.plan, self._audit.study
        horizon = max(
            (item.update.steps[0].last_event.time for item in self.updates if item.update), default=0
        )
        count = (
            horizon + (1 if study else _REPORTED_EVENT_COUNT) + len(study.dataset.columns if study else ())
        )
        return self._executor.record_baseline(LoopPlan(None, cuts=plan.cuts), count, watch)

    def _read_decisions(self, run: Execution, *, is_full: bool) -> None:
        study = self._audit.study
        owners = _assign_decisions(run, self.updates, study)
        readers = {
            id(logged): ChainContributions(study, logged.chain)
            if logged.chain
            else _WeightedDraws(study, logged, run, self._executor, is_full)
            for logged in self.updates
        }
        steps = Counter[tuple[int, int]]()
        sites = self._executor.instrumenter.sites
        for decision, logged in owners:
            reader, span = readers[id(logged)], sites[decision.site].span
            is_counted = (
                logged.update.column.is_missing[decision.rows] | (decision.rows < 0)
                if logged.update
                else decision.rows < 1 << 62
            )
            is_accepted = reader.find_acceptances(decision)
            logged.decision_count += int(is_counted.sum())
            logged.accepted_count += int((is_accepted & is_counted).sum())
            logged.iteration_count += 1
            rows = decision.rows.ravel() if logged.update else np.full(decision.outcomes.size, -1)
            for element in np.flatnonzero(np.isin(rows, list(logged.labels)))[
                : None if logged.update else 1
            ].tolist():
                row = int(rows[element])
                step = steps[id(logged), row]
                steps[id(logged), row] += 1
                if step and not is_full:
                    continue
                entry = {
                    "version": LOG_VERSION,
                    "path": span.path,
                    "cell": span.cell,
                    "line": span.line,
                    "step": step,
                }
                entry |= {"record": None if row < 0 else row, "current": None, "proposed": None}
                entry |= {"accepted": bool(is_accepted.flat[element]), "log_ratio": None, "covariate": None}
                entry |= {"likelihood": None, "hastings": None, "explained": False}
                self.entries.append(_convert_to_json(entry | reader.describe_element(decision, element)))
                if not step:
                    logged.first_entries.append((self.entries[-1], logged.labels[row]))


def _assign_decisions(
    run: Execution, updates: list[LoggedUpdate], study: Study | None
) -> list[tuple[Decision, LoggedUpdate]]:
    """One accept test can serve several columns. Each decision belongs to the column that its step writes."""
    columns = {}
    if study:
        steps = Study(study.executor, run, study.dataset, study.results).steps
        columns = {event.key: step.column for step in steps for event in step.events}
    return [
        (event, logged)
        for event in run.log.events
        if isinstance(event, Decision)
        for logged in updates
        if event.location == logged.location
        and (logged.update is None or columns.get(event.key) is logged.update.column)
    ]


def _select_records(study: Study, update: Update, count: int) -> dict[int, str]:
    """Choose rows from each outcome category in turn. A label is a category's rank, never its value."""
    rows = np.unique(np.concatenate([decision.rows.ravel() for decision in update.steps[0].decisions]))
    rows = rows[(rows >= 0) & update.column.is_missing[rows]]
    outcomes = [study.dataset.columns[index] for index in sorted(study.outcome)]
    groups: dict[str, list[int]] = {}
    for row in rows.tolist():
        labels = [
            f"{column.name}: category {np.searchsorted(column.levels, column.values[row]) + 1}"
            for column in outcomes
            if len(column.levels) <= _MAX_OUTCOME_LEVELS and not column.is_missing[row]
        ]
        groups.setdefault(", ".join(labels), []).append(row)
    ranked = sorted(
        (rank, row, label) for label, members in groups.items() for rank, row in enumerate(members)
    )
    return {row: label for _, row, label in sorted(ranked[:count], key=lambda item: item[1])}


class _WeightedDraws:
    """Describes the decisions of rejection samplers, categorical draws and importance resampling."""

    def __init__(
        self, study: Study | None, logged: LoggedUpdate, run: Execution, executor: Executor, is_full: bool
    ) -> None:
        assert study and logged.update
        self._update, self._run = logged.update, run
        step = logged.update.steps[0]
        written = read_written_values(step, study.baseline)
        self._read_candidates = find_candidate_reader(step, written) if step.row_draws else None
        final = study.compute_state(step.last_event.time + 1)[:, step.column.index]
        self._levels = None if step.row_draws else map_levels(step, final)
        self._without_likelihood = None
        fit = study.find_outcome_fit(step)
        key = fit and find_coefficients(study, fit, step)
        self._has_outcome_model = fit is not None
        if fit and key and is_full and not step.row_draws:
            # With no coefficient on the imputed column, the likelihood is the same for every level.
            is_zeroed = np.array([step.column.index in sources for sources in fit.design_sources])
            offsets = {
                event.key: -np.ravel(getattr(event, "value", 0)) * is_zeroed
                for event in run.log.events
                if event.key[:2] == key[:2] and np.size(getattr(event, "value", 0)) == is_zeroed.size
            }
            intervention = Intervention(coefficient_offsets=offsets, last_key=run.log.events[-1].key)
            self._without_likelihood = executor.reexecute(run, intervention)

    def find_acceptances(self, decision: Decision) -> Array:
        return (
            decision.outcomes
            if self._update.kind == REJECTION
            else np.ones(decision.outcomes.shape, dtype=bool)
        )

    def _find_candidates(self, decision: Decision, row: int) -> Array | None:
        locations = {draw.location for draw in self._update.steps[0].row_draws}
        for time in range(decision.time, 0, -1) if self._read_candidates else ():
            event = self._run.log.events[time]
            if (
                isinstance(event, Draw)
                and event.location in locations
                and (event.rows == row).any()
                and self._read_candidates
            ):
                return np.asarray(self._read_candidates(event)[event.rows == row])
        return None

    def describe_element(self, decision: Decision, element: int) -> Entry:
        row, outcome = int(decision.rows.flat[element]), int(decision.outcomes.flat[element])
        candidates = self._find_candidates(decision, row)
        if self._update.steps[0].row_draws and not decision.is_categorical:
            position = int((decision.rows.ravel()[:element] == row).sum())
            score = decision.log_probabilities.flat[element]
            entry = {
                "log_ratio": score,
                "proposed": None
                if candidates is None or position >= len(candidates)
                else candidates[position],
            }
            if self._update.kind == REJECTION:
                entry |= {
                    "likelihood": {"current": None, "proposed": score},
                    "explained": True,
                    "proposal_is_a_factor": True,
                }
            return entry
        scores = _read_level_scores(decision, element)
        if self._update.kind == RESAMPLING:
            return {
                "proposed": None if candidates is None or outcome >= len(candidates) else candidates[outcome],
                "likelihood": {"current": None, "proposed": scores[outcome]},
                "explained": True,
                "proposal_is_a_factor": True,
                "approximate": True,
                "effective_candidates": 1 / np.exp(2 * scores).sum(),
            }
        other = self._without_likelihood.log.by_key.get(decision.key) if self._without_likelihood else None
        covariate = (
            _read_level_scores(other, element)
            if isinstance(other, Decision)
            else scores + (np.nan if self._has_outcome_model else 0)
        )
        values = (
            self._levels
            if self._levels is not None and len(self._levels) == len(scores)
            else np.arange(len(scores))
        )
        likelihood = scores - covariate
        return {
            "proposed": values[outcome],
            "covariate": {"current": None, "proposed": covariate[outcome]},
            "likelihood": {"current": None, "proposed": likelihood[outcome]}
            if self._has_outcome_model
            else None,
            "explained": bool(np.isfinite(covariate[outcome])),
            "levels": [
                {
                    "value": values[i],
                    "probability": np.exp(scores[i]),
                    "covariate": covariate[i],
                    "likelihood": likelihood[i],
                }
                for i in range(len(scores))
            ],
        }


def _read_level_scores(decision: Decision, element: int) -> Array:
    scores = decision.log_probabilities.reshape(decision.outcomes.size, -1)[element]
    return scores if decision.is_categorical else np.array([np.log1p(-np.exp(scores[0])), scores[0]])


def _convert_to_json(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value + 0.0 if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _convert_to_json(item) for key, item in value.items()}
    return [_convert_to_json(item) for item in value] if isinstance(value, list) else value
