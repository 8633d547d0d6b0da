"""Measures how the probabilities and draws of an update change with the coefficients of a fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from auditor.tracer.experiments.chain_survey import Survey
from auditor.tracer.experiments.chains import Chain
from auditor.tracer.experiments.noise import read_written_values
from auditor.tracer.experiments.study import Study
from auditor.tracer.experiments.updates import Step, Update
from auditor.tracer.runtime.dataset import Column
from auditor.tracer.runtime.events import Array, Decision, Draw
from auditor.tracer.runtime.executor import Execution
from auditor.tracer.runtime.scales import Scale

_MAX_ROW_COUNT = 40
_MAX_LEVEL_COUNT = 4


@dataclass
class Gradient:
    row: int
    # The record at each point, and last at the state in which the step began.
    records: list[Array]
    # One row for each observable: the sign with which each point enters it.
    signs: Array
    # One row for each observable, and one column for each direction.
    values: Array


def list_scales(column: Column) -> list[Scale]:
    return [*column.scales, *(Scale(name) for name in ("log", "log1p", "logit", "sqrt"))]


def _build_records(base: Array, indices: list[int], points: list[Array]) -> list[Array]:
    records = [base.copy() for _ in points]
    for record, point in zip(records, points, strict=True):
        record[indices] = point
    return [*records, base]


def _contrast_with_first(count: int) -> Array:
    return np.column_stack([-np.ones(count - 1), np.eye(count - 1)])


def match_state(study: Study, chain: Chain, survey: Survey) -> list[tuple[int, Scale]] | None:
    """Return the column and the scale of each component of a chain's state."""
    probe = survey.probe
    rows, is_used = probe.decision.rows.ravel(), probe.is_active
    if probe.initial_state is None or chain.update is None or not is_used.any() or rows.min() < 0:
        return None
    first_time = study.baseline.plan.get_start_time(probe.decision)
    state = study.compute_state(first_time)[rows[is_used]]
    matches: list[tuple[int, Scale]] = []
    columns = [chain.update.column, *study.dataset.incomplete_columns]
    for values in probe.initial_state[is_used].T:
        found = [
            (column.index, scale)
            for column in columns
            if column.is_missing[rows[is_used]].all() and column.index not in dict(matches)
            for scale in [*list_scales(column), *_list_tracked_scales(study, column)]
            if np.allclose(scale.apply(state[:, column.index]), values, rtol=1e-6)
        ]
        if not found:
            return None
        matches.append(found[0])
    return matches


def _list_tracked_scales(study: Study, column: Column) -> list[Scale]:
    tracked = study.baseline.tracked_columns
    return [scale for item in tracked if item.column is column for scale in item.signatures]


def measure_chain_gradients(
    study: Study, chain: Chain, repeats: list[list[Survey]], step: float
) -> list[Gradient]:
    gradients = []
    tracked = chain.execution.tracked_columns if chain.execution else []
    for survey, *others in zip(chain.surveys, *repeats, strict=True):
        matches = (
            match_state(study, chain, survey) if all(item.is_complete for item in (survey, *others)) else None
        )
        if matches is None:
            continue
        state = study.compute_state(study.baseline.plan.get_start_time(survey.probe.decision))
        indices = [index for index, _ in matches]
        # Repeating the iteration gave the other columns the values that they have at its end.
        for item in tracked:
            if item.column.index not in indices and not item.column.is_derived:
                state[:, item.column.index] = item.state
        is_direct = all(other.has_same_proposal(survey) for other in others)
        if not is_direct and any((1, 0) not in other.moves for other in others):
            continue
        base, *moved = (
            np.array(
                [
                    item.moves[0, point].log_acceptance
                    if is_direct
                    else item.compute_implied_target(0, point)
                    for point in (1, 2, 3)
                ]
            )
            for item in (survey, *others)
        )
        values = np.stack([(item - base) / step for item in moved], axis=-1)
        for element in np.flatnonzero(survey.probe.is_active)[:_MAX_ROW_COUNT]:
            points = [
                np.array([scale.invert(point[element, i]) for i, (_, scale) in enumerate(matches)])
                for point in survey.points
            ]
            # A ratio that the code clipped at 1 shows no gradient.
            is_used = (
                np.isfinite(values[:, element]).all(axis=1)
                & (base[:, element] != 0)
                & np.isfinite(np.array(points[1:])).all(axis=1)
            )
            row = int(survey.probe.decision.rows.flat[element])
            if is_used.any() and np.isfinite(state[row]).all():
                used = [
                    points[0],
                    *(point for point, is_kept in zip(points[1:], is_used, strict=True) if is_kept),
                ]
                records = _build_records(state[row], indices, used)
                gradients.append(
                    Gradient(row, records, _contrast_with_first(len(used)), values[is_used, element])
                )
    return sorted(gradients, key=lambda gradient: -len(gradient.records))


def measure_step_gradients(
    study: Study, update: Update, runs: list[Execution], step_size: float
) -> list[Gradient]:
    step = study.select_steps(update)[0]
    state, index = study.compute_state(step.writes[0].time), update.column.index
    written = read_written_values(step, study.baseline)
    rows = step.rows[np.isfinite(np.delete(state[step.rows], index, axis=1)).all(axis=1)]
    # A candidate or a conjugate draw may cover the row's other missing cells too.
    missing_counts = np.sum([column.is_missing for column in study.dataset.incomplete_columns], axis=0)
    is_conjugate = not step.decisions and study.find_outcome_fit(step) is not None
    if (
        is_conjugate
        or len({draw.location for draw in step.row_draws}) > 1
        or len({write.column for write in step.writes} & study.incomplete) > 1
    ):
        rows = rows[missing_counts[rows] == 1]
    if not step.decisions:
        return _measure_draws(step, state, rows, written, runs, step_size)
    levels = (
        None if step.row_draws else map_levels(step, study.compute_state(step.last_event.time + 1)[:, index])
    )
    read_candidates = find_candidate_reader(step, written) if step.row_draws else None
    gradients = []
    for row in rows[:_MAX_ROW_COUNT].tolist():
        decision = next((item for item in step.decisions if (item.rows == row).any()), None)
        events = [run.log.by_key.get(decision.key) for run in runs] if decision else []
        others = [item for item in events if isinstance(item, Decision)]
        if decision is None or [item.rows.shape for item in others] != [decision.rows.shape] * len(runs):
            continue
        base, *moved = (
            _read_scores(item, row, has_candidates=bool(step.row_draws)) for item in (decision, *others)
        )
        draw = next(
            (
                item
                for item in reversed(step.row_draws)
                if item.time < decision.time and (item.rows == row).any()
            ),
            None,
        )
        points = read_candidates(draw)[draw.rows == row] if read_candidates and draw else levels
        if points is None or len(points) != len(base):
            continue
        is_absolute = bool(step.row_draws) and not decision.is_categorical
        chosen = np.flatnonzero(np.isfinite(base + points) & (base > -30))[:_MAX_LEVEL_COUNT]
        values = np.stack([(item - base)[chosen] / step_size for item in moved], axis=-1)
        if len(chosen) > (not is_absolute):
            signs = np.eye(len(chosen)) if is_absolute else _contrast_with_first(len(chosen))
            records = _build_records(state[row], [index], list(points[chosen]))
            gradients.append(Gradient(row, records, signs, values if is_absolute else values[1:] - values[0]))
    return sorted(gradients, key=lambda gradient: -len(gradient.records))


def _measure_draws(
    step: Step, state: Array, rows: Array, written: Array, runs: list[Execution], step_size: float
) -> list[Gradient]:
    """A conjugate draw depends on the design at any two values, between which that is linear."""
    changes = np.column_stack([read_written_values(step, run) - written for run in runs]) / step_size
    gradients = []
    for row in rows[np.isfinite(changes[rows]).all(axis=1) & (changes[rows] != 0).all(axis=1)][
        :_MAX_ROW_COUNT
    ].tolist():
        points = [np.asarray(written[row]), np.asarray(np.median(step.column.levels))]
        values = changes[row][None] / np.linalg.norm(changes[row])
        gradients.append(
            Gradient(row, _build_records(state[row], [step.column.index], points), np.ones((1, 2)), values)
        )
    return gradients


def _read_scores(decision: Decision, row: int, *, has_candidates: bool) -> Array:
    """Return the log probability of each candidate or level of `row`."""
    scores = decision.log_probabilities[decision.rows == row]
    if decision.is_categorical:
        return np.asarray(scores[0])
    return scores if has_candidates else np.array([np.log1p(-np.exp(scores[0])), scores[0]])


def map_levels(step: Step, written: Array) -> Array | None:
    """Return the value that each outcome of a categorical draw stands for."""
    pairs = {
        (int(outcome), float(written[row]))
        for decision in step.decisions
        for row, outcome in zip(
            decision.rows.ravel().tolist(), decision.outcomes.ravel().tolist(), strict=True
        )
        if row >= 0 and step.column.is_missing[row]
    }
    first = step.decisions[0]
    count = first.log_probabilities.shape[-1] if first.is_categorical else 2
    return (
        np.array([dict(pairs).get(level, np.nan) for level in range(count)])
        if len(dict(pairs)) == len(pairs)
        else None
    )


def find_candidate_reader(step: Step, written: Array) -> Callable[[Draw], Array] | None:
    """Find the value, among a draw and what was computed from it, and the scale that hold the written
    values.
    """
    for position in range(5):
        for scale in list_scales(step.column):

            def read_candidates(draw: Draw, position: int = position, scale: Scale = scale) -> Array:
                versions = [draw.value, *draw.derived_values]
                has_version = position < len(versions) and versions[position] is not None
                return (
                    scale.invert(np.asarray(versions[position], dtype=float))
                    if has_version
                    else np.full(draw.shape, np.nan)
                )

            matched = {
                row
                for draw in step.row_draws
                if draw.rows.shape == draw.shape
                for row in draw.rows[
                    np.isclose(read_candidates(draw), written[draw.rows], rtol=1e-9)
                ].tolist()
            }
            if matched >= set(step.rows.tolist()):
                return read_candidates
    return None
