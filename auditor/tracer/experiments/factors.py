"""Checks that each update responds to the outcome model, to its covariate model and to its candidate."""

from collections import defaultdict

import numpy as np

from auditor.tracer.experiments.dependence import select_spread_rows, swap_values
from auditor.tracer.experiments.study import Response, Study
from auditor.tracer.experiments.updates import REJECTION, RESAMPLING, Step, Update
from auditor.tracer.runtime.distributions import FAMILIES
from auditor.tracer.runtime.events import Array, Decision, Draw, Intervention, Reduction
from auditor.tracer.runtime.executor import Execution

# Enough to move every parameter, and too few to move it far.
_SWAPPED_ROW_COUNT = 16
# A likelihood can be flat between two values by chance, but not in this many rows of one group.
_MIN_GROUP_SIZE = 5
_MAX_OUTCOME_LEVELS = 6


def build_record_edits(study: Study, columns: set[int], rows: Array) -> dict[int, dict[int, float]]:
    """Give each of `rows` other values of `columns`, in exchange with a complete row while those last."""
    edits = {}
    for index in columns:
        values, partners = study.dataset.columns[index].values, study.dataset.editable_rows.tolist()
        levels, changes = study.dataset.columns[index].levels, {}
        for row in rows[~np.isnan(values[rows])].tolist():
            position = next((i for i, partner in enumerate(partners) if values[partner] != values[row]), None)
            if position is None:
                changes[row] = float(levels[(np.searchsorted(levels, values[row]) + 1) % len(levels)])
            else:
                partner = partners.pop(position)
                changes |= {row: float(values[partner]), partner: float(values[row])}
        if changes:
            edits[index] = changes
    return edits


def find_record_columns(study: Study) -> set[int]:
    """Return the outcome, or with no outcome every column that is not imputed."""
    return study.outcome or {column.index for column in study.dataset.columns} - study.incomplete


def _build_refit(study: Study, columns: set[int], updates: list[Update]) -> Intervention:
    """Exchange a few values of `columns` among complete rows, and let the parameters follow."""
    data, rows = study.dataset.columns, study.dataset.editable_rows
    return Intervention(
        edits={
            i: swap_values(data[i], select_spread_rows(data[i], rows, _SWAPPED_ROW_COUNT)) for i in columns
        },
        is_unpinned=lambda _: True,
        pins_optima=False,
        follows_parameters=True,
        fixed_locations=study.row_draw_locations,
        last_key=study.find_horizon(updates),
    )


def check_likelihood(study: Study) -> set[Update]:
    """Return the updates that respond to the outcome of their own row only."""
    for update in study.updates:
        if update.library:
            _check_library_predictors(study, update)
    updates = [update for update in study.updates if update.is_random and not update.library]
    if not updates:
        return set()
    edited_rows = np.flatnonzero(~study.dataset.is_complete_row)[::2]
    edits = build_record_edits(study, find_record_columns(study), edited_rows)
    own_run = study.reexecute(Intervention(edits=edits, last_key=study.find_horizon(updates)))
    refit_run, local_updates = None, set()
    for update in updates:
        steps = study.select_steps(update)
        own = study.measure_response(steps, own_run)
        if own and own.responding_rows <= {row for rows in edits.values() for row in rows}:
            local_updates.add(update)
        if not study.outcome:
            if steps[0].row_draws and steps[0].decisions and not (own and own.has_responded):
                study.results.add_unchecked(
                    update.site,
                    "no outcome was found, and this update ignores the record's other data: give --outcome",
                )
            continue
        if not _needs_outcome(study, update):
            continue
        refit = None
        if steps[0].decisions or study.find_outcome_fit(steps[-1]) or not (own and own.has_responded):
            refit_run = refit_run or study.reexecute(_build_refit(study, study.outcome, updates))
            refit = study.measure_response(steps, refit_run)
        if any(response and response.has_responded for response in (own, refit)):
            if not (refit and _find_lost_group(study, update, refit)):
                update.checks.append("responds to the outcome")
        elif own and refit:
            _report_absent_likelihood(study, update)
        else:
            study.results.add_unchecked(
                update.site, "the code raised an exception when the outcome was changed"
            )
    return local_updates


def _needs_outcome(study: Study, update: Update) -> bool:
    index, step = update.column.index, update.steps[0]
    has_outcome_model = study.find_outcome_fit(update.steps[-1]) is not None
    is_analysed = any(index in fit.sources for fit in study.analysis_fits[:1]) or not study.analysis_fits
    has_outcome = any(not study.dataset.columns[other].is_missing[step.rows].all() for other in study.outcome)
    # One imputation, made for prediction, rightly leaves the outcome out.
    is_inferential = study.has_multiple_imputations or has_outcome_model or len(update.steps) > 1
    return (
        index not in study.outcome and has_outcome and is_inferential and (is_analysed or has_outcome_model)
    )


def _report_absent_likelihood(study: Study, update: Update) -> None:
    step = update.steps[-1]
    fit = study.find_outcome_fit(step)
    code = (
        "LIK006"
        if fit is None and not (step.decisions and step.row_draws)
        else "LIK001"
        if step.decisions
        else "LIK005"
    )
    study.results.add_fault(
        code,
        update.site,
        f"the imputations of `{update.column.name}` do not respond to the "
        f"outcome {study.name_columns(study.outcome)}, "
        f"nor to a model of it, in any of {update.column.missing_rows.size} rows",
        update.column.name,
        *([(fit.anchor.site, "the outcome model is fitted here")] if fit else []),
    )


def _check_library_predictors(study: Study, update: Update) -> None:
    """A library's models are read from the imputer, since its donors respond to any change."""
    step = update.steps[0]
    if not study.outcome or not study.has_multiple_imputations or update.library == "SimpleImputer":
        return
    analysed = study.analysis_fits[0].sources if study.analysis_fits else study.incomplete
    for index in sorted({write.column for write in step.writes} & analysed - study.outcome):
        fit, name = study.find_fit(step, {index}), study.dataset.columns[index].name
        if any((fault.code, fault.subject) == ("LIK006", name) for fault in study.results.faults):
            continue
        if fit and not fit.sources & study.outcome:
            evidence = (
                f"the outcome {study.name_columns(study.outcome)} is not among the predictors of `{name}`"
            )
            study.results.add_fault("LIK006", update.site, f"{evidence} in {update.library}", name)
        elif fit:
            update.checks.append("responds to the outcome")


def _find_lost_group(study: Study, update: Update, response: Response) -> bool:
    """Report an outcome category or missingness pattern in which no row responds to the outcome model."""
    columns = study.dataset.columns
    tested = np.array(sorted(response.tested_rows - {-1}), dtype=int)
    tested = tested[update.column.is_missing[tested]]
    for index in study.outcome:
        tested = tested[~columns[index].is_missing[tested]]
    responds = np.isin(tested, list(response.responding_rows))
    fit = study.find_outcome_fit(update.steps[-1])
    predictors = fit.sources if fit else {column.index for column in columns}
    groups = [
        (f"one category of `{columns[index].name}`", columns[index].values[tested] == level)
        # A censoring status is no predictor, whether or not it was recognised as a part of the outcome.
        for index in sorted(
            {column.index for column in columns} - study.incomplete - predictors | study.outcome
        )
        if len(columns[index].levels) <= _MAX_OUTCOME_LEVELS
        for level in columns[index].levels
    ]
    for index in sorted(study.incomplete - {update.column.index}):
        groups += [
            (f"the rows where `{columns[index].name}` is missing too", columns[index].is_missing[tested])
        ]
        groups += [
            (f"the rows where `{columns[index].name}` is observed", ~columns[index].is_missing[tested])
        ]
    patterns = np.array([columns[index].is_missing[tested] for index in sorted(study.incomplete)]).T
    groups += [
        ("one pattern of missing values", (patterns == item).all(axis=1))
        for item in np.unique(patterns, axis=0)
    ]
    # Where the design holds a continuous column itself, no two of its values have the same likelihood.
    matches = [study.matcher.match_vector(vector, fit.rows) for vector in fit.design.T] if fit else []
    is_continuous = not np.isin(update.steps[0].writes[-1].values, update.column.levels).all()
    if fit and is_continuous and any(match and match[0] == update.column.index for match in matches):
        is_flat = ~responds & np.isin(tested, list(response.informative_rows)) & np.isin(tested, fit.rows)
        groups += [("some rows", is_flat)] * bool(is_flat.mean() > 0.1)
    for label, is_member in groups:
        is_separated = is_member.sum() >= _MIN_GROUP_SIZE and not responds[is_member].any()
        if is_separated and responds[~is_member].mean() > 0.9:
            study.results.add_fault(
                "LIK003",
                update.site,
                f"the imputations of `{update.column.name}` do not respond to the outcome model in {label}: "
                f"0 of {is_member.sum()} rows, against {responds[~is_member].sum()} "
                f"of {(~is_member).sum()} others",
                update.column.name,
            )
            return True
    return False


def check_candidates(study: Study, noise_run: Execution) -> None:
    """`noise_run` drew other candidates, so a rejection sampler's probabilities must differ."""
    for update in study.updates:
        response = study.measure_response(study.select_steps(update), noise_run)
        is_reported = any(fault.site == update.site for fault in study.results.faults)
        if update.kind not in (REJECTION, RESAMPLING) or response is None or is_reported:
            continue
        if response.in_decisions:
            update.checks.append("responds to its candidate")
        elif study.find_outcome_fit(update.steps[-1]):
            evidence = (
                f"the probabilities that decide `{update.column.name}` stay the same for other candidates"
            )
            study.results.add_fault("LIK002", update.site, evidence, update.column.name)


def check_covariate_models(study: Study) -> None:
    for update in study.updates:
        step, index = study.select_steps(update)[-1], update.column.index
        fit = study.find_fit(step, {index})
        earlier = [
            other.last_event.time for other in update.steps if other.last_event.time < step.writes[0].time
        ]
        is_current = fit is not None and fit.anchor.time > max(earlier, default=-1)
        if not (fit and is_current and update.is_random and study.find_outcome_fit(step)) or update.library:
            continue
        intervention = _build_refit(study, {index}, [update])
        # An exchange would leave a model with no predictors as it is, so only the larger values are kept.
        values = update.column.values
        intervention.edits[index] = {
            row: max(value, values[row]) for row, value in intervention.edits[index].items()
        }
        intervention.is_unpinned = lambda event, index=index: has_response(study, event, index)  # type: ignore[misc]
        execution = study.reexecute(intervention)
        response = study.measure_response(study.select_steps(update), execution)

        update.proposes_from_covariate_model = response.in_draws if response else None
        if response is None:
            study.results.add_unchecked(
                update.site, f"the code raised an exception when `{update.column.name}` was changed"
            )
        elif not response.has_responded:
            study.results.add_fault(
                "LIK004",
                update.site,
                f"the imputations of `{update.column.name}` do not respond "
                "to the model that is fitted for it",
                update.column.name,
                (fit.anchor.site, "its covariate model is fitted here"),
            )
        elif response.in_draws and response.in_decisions and _is_counted_twice(step, execution):
            evidence = (
                f"`{update.column.name}` is proposed from its covariate model, "
                "whose density is in the weight too"
            )
            study.results.add_fault("MH006", update.site, evidence, update.column.name)
        else:
            update.checks.append("responds to its covariate model")
            if response.in_decisions and update.kind in (REJECTION, RESAMPLING):
                reason = (
                    "the weights hold the covariate model, and were not compared with the proposal's density"
                )
                study.results.add_unchecked(update.site, reason)


def has_response(study: Study, event: Reduction, index: int) -> bool:
    """Return whether column `index` enters `event` as a response, and not as a predictor."""
    sources = study.operand_sources.get(event.key, [])
    fit = next((fit for fit in study.fits if event in fit.events), None)
    if fit and fit.response_sources:
        return index in fit.response_sources
    return any(index in found for found in sources) and not any(found & study.outcome for found in sources)


def _compute_log_density(draw: Draw, parameters: tuple[Array, ...]) -> Array:
    step, compute_scores = 1e-6 * (1 + np.abs(draw.value)), FAMILIES[draw.family].compute_scores
    slope = (
        compute_scores(draw.value + step, *parameters) - compute_scores(draw.value - step, *parameters)
    ) / step
    return np.asarray(np.log(slope) - compute_scores(draw.value, *parameters) ** 2 / 2)


def _is_counted_twice(step: Step, execution: Execution) -> bool:
    """Return whether the weights changed exactly as the proposal's density did, between candidates of a
    row.
    """
    densities, weights = defaultdict[int, list[float]](list), defaultdict[int, list[float]](list)
    for event in [*step.row_draws, *step.decisions]:
        other = execution.log.by_key.get(event.key)
        if (
            isinstance(event, Draw)
            and isinstance(other, Draw)
            and event.family in FAMILIES.keys() - {"multivariate_normal"}
        ):
            changes = _compute_log_density(event, other.parameters) - _compute_log_density(
                event, event.parameters
            )
            for row, change in zip(event.rows.ravel().tolist(), changes.ravel().tolist(), strict=True):
                densities[row].append(change)
        elif isinstance(event, Decision) and isinstance(other, Decision):
            changes = (other.log_probabilities - event.log_probabilities).reshape(event.rows.size, -1)
            for row, change in zip(event.rows.ravel().tolist(), changes[:, :2].tolist(), strict=True):
                weights[row] += change
    matches = []
    for row in [row for row in weights if len(weights[row]) > 1 and len(densities[row]) > 1][:20]:
        differences = np.subtract.outer(densities[row][:50], densities[row][:50])
        expected = weights[row][1] - weights[row][0]
        if abs(expected) > 1e-4:
            matches.append(
                min(np.abs(differences - value).min() for value in (expected, weights[row][1])) < 1e-7
            )
    return len(matches) >= _MIN_GROUP_SIZE and bool(np.mean(matches) > 0.8)
