"""Checks what must differ between imputations: the data sets, the parameters and the noise."""

import numpy as np

from auditor.tracer.experiments.fits import Fit
from auditor.tracer.experiments.study import Study
from auditor.tracer.experiments.updates import Step, Update
from auditor.tracer.runtime.draws import LIBRARY, SELECTION
from auditor.tracer.runtime.events import (
    Array,
    Decision,
    Draw,
    EmptyMask,
    Intervention,
    Reduction,
    find_differences,
)


def count_analyses(study: Study) -> tuple[Reduction | None, int, bool]:
    """Return a reduction of the analysis, how many data sets it saw, and whether they were all the same."""
    if study.analysis_fits:
        locations = {event.location for fit in study.analysis_fits for event in fit.events}
    else:
        locations = {event.location for event in _find_column_summaries(study)[:1]}
    events = [event for event in study.events if isinstance(event, Reduction) and event.location in locations]
    # What first runs after the last analysis, such as a report, is no part of it.
    end = max((event.time for event in events if event.location == events[0].location), default=0)
    repeated = {event.location for event in events if event.key.occurrence > 1}
    repeated &= {event.location for event in events if event.time < end}
    events = [event for event in events if event.location in repeated] or events
    if not events:
        return None, 0, False
    sequence = [(event.location, *map(id, event.operands)) for event in events]
    for period in range(1, len(sequence) // 2 + 1):
        if sequence[period:] == sequence[:-period] and not len(sequence) % period:
            return events[0], len(sequence) // period, True
    designs = {
        (id(fit.design), *(values.tobytes() for values, _ in fit.responses.values()))
        for fit in study.analysis_fits
    }
    return events[0], len(designs) if study.analysis_fits else len(set(sequence)), False


def count_restarts(study: Study) -> int:
    """Return how many times the cells of the first write were filled from no value."""
    fills = [
        write.rows[~np.isnan(write.values)]
        for write in study.get_writes(study.writes[0].column)
        if write.is_fill
    ]
    return sum(np.array_equal(rows, fills[0]) for rows in fills)


def _find_column_summaries(study: Study) -> list[Reduction]:
    """Return the reductions after the last write that read imputed values."""

    def holds_imputations(vector: Array, rows: Array) -> bool:
        match = study.matcher.match_vector(vector, rows) if np.isfinite(vector).all() else None
        return match is not None and bool(study.dataset.columns[match[0]].is_missing[rows].any())

    return [
        event
        for event in study.events[study.writes[-1].time :]
        if isinstance(event, Reduction) and event.operands and event.row_maps
        if any(holds_imputations(vector, event.row_maps[0]) for vector in event.operands[0].T)
    ]


def check_imputations(study: Study) -> None:
    analysis, count, is_identical = count_analyses(study)
    if _check_late_mask(study, is_identical=is_identical) or _check_averaging(study):
        return
    if analysis and is_identical:
        _report_identical(study, analysis, count)
    elif study.has_multiple_imputations:
        for update in study.updates:
            _check_noise_is_drawn(study, update)
        _check_parameter_draws(study)


def _check_late_mask(study: Study, *, is_identical: bool) -> bool:
    for mask in (event for event in study.events if isinstance(event, EmptyMask)):
        if mask.column not in study.incomplete:
            continue
        later = study.events[mask.time :]
        is_redrawn = any(not write.is_fill for write in study.get_writes(mask.column))
        is_modelled = any(
            update.column.index == mask.column and study.find_fit(update.steps[0], {mask.column})
            for update in study.updates
        )
        has_later_model = any(
            fit.anchor.time > mask.time and mask.column in fit.response_sources - study.outcome
            for fit in study.fits
        ) and any(isinstance(event, Draw) for event in later)
        name = study.dataset.columns[mask.column].name
        # Starting values that were never replaced do not respond to the outcome.
        symptoms = [
            fault for fault in study.results.faults if (fault.code, fault.subject) == ("LIK006", name)
        ]
        is_library = any(
            write.library not in ("", "SimpleImputer") for write in study.get_writes(mask.column)
        )
        if not (is_redrawn or is_library or (is_modelled and not has_later_model)) and (
            is_identical or has_later_model or symptoms
        ):
            study.results.faults = [fault for fault in study.results.faults if fault not in symptoms]
            evidence = (
                f"this mask finds no missing value in `{name}`, which keeps its starting values from then on"
            )
            study.results.add_fault(
                "FCS005", mask.site, evidence, name, (study.get_writes(mask.column)[0].site, "filled here")
            )
            return True
    return False


def _list_versions(study: Study, index: int) -> Array:
    """Return the distinct values that the missing cells of a column held after its steps, one version a
    column.
    """
    column = study.dataset.columns[index]
    steps = [step for step in study.steps if any(write.column == index for write in step.writes)]
    times = [
        write.time + 1
        for step in steps
        for write in step.writes
        if write.column == index and len(write.rows) > 1
    ]
    times += [step.last_event.time + 1 for step in steps]
    versions = [study.compute_state(time)[column.missing_rows, index] for time in sorted(set(times))[-200:]]
    return (
        np.unique(np.column_stack(versions), axis=1) if versions else np.empty((column.missing_rows.size, 0))
    )


def _check_averaging(study: Study) -> bool:
    """Look for an analysis whose imputed values are the mean of several earlier versions."""
    if len({id(fit.design) for fit in study.analysis_fits}) != 1 or not any(
        update.is_random for update in study.updates
    ):
        return False
    fit = study.analysis_fits[0]
    for vector in [*fit.design.T, *(values for values, _ in fit.responses.values())]:
        match = study.matcher.match_vector(vector, fit.rows)
        if not match or match[0] not in study.incomplete:
            continue
        column, analysed = study.dataset.columns[match[0]], np.full(study.dataset.row_count, np.nan)
        analysed[fit.rows] = match[1].invert(vector)
        target, versions = analysed[column.missing_rows], _list_versions(study, column.index)
        versions = versions[
            :,
            find_differences(versions, target[:, None], 1e-6).any(axis=0) & np.isfinite(versions).all(axis=0),
        ]
        if not np.isfinite(target).all() or not 2 <= versions.shape[1] < len(target) - 1:
            continue
        weights = np.linalg.lstsq(versions, target)[0]
        used = weights[np.abs(weights) > 1e-6]
        if np.allclose(versions @ weights, target) and len(used) > 1 and np.allclose(used, used[0]):
            evidence = f"the analysis is fitted once, on the mean of several imputations of `{column.name}`"
            study.results.add_fault("FCS006", fit.anchor.site, evidence, column.name)
            return True
    return False


def _report_identical(study: Study, analysis: Reduction, count: int) -> None:
    updates = [update for update in study.updates if update.is_random]
    evidence = "the analysis gets the same imputed values each time"
    if not updates:
        update = study.updates[-1]
        study.results.add_fault(
            "FCS002", update.site, f"`{update.column.name}` is imputed with no draw, so {evidence}"
        )
        return
    draws = [
        event for step in updates[0].steps for event in step.events if isinstance(event, Draw | Decision)
    ]
    writes = [step.writes[-1].values.tobytes() for step in updates[0].steps]
    if len(set(writes)) < len(writes) or (
        len(writes) == 1 and draws and draws[0].key.occurrence < _count_library_draws(study)
    ):
        evidence = f"the draws of `{updates[0].column.name}` repeat, or are not read, so {evidence}"
        study.results.add_fault("FCS003", updates[0].site, evidence, "", (analysis.site, "analysed here"))
    else:
        evidence = f"{evidence}, although `{updates[0].column.name}` was imputed with other values in between"
        study.results.add_fault(
            "FCS004", analysis.site, evidence, "", (updates[0].steps[0].writes[-1].site, "imputed here")
        )


def _count_library_draws(study: Study) -> int:
    return sum(isinstance(event, Draw) and event.family == LIBRARY for event in study.events)


def _check_noise_is_drawn(study: Study, update: Update) -> None:
    step, column = update.steps[-1], update.column
    if update.is_random or column.index in study.passive_sources:
        return
    is_modelled = update.library in ("IterativeImputer", "KNNImputer") or study.find_fit(step, {column.index})
    is_drawn_elsewhere = any(
        other.is_random and any(write.column == column.index for write in other.steps[0].writes)
        for other in study.updates
    )
    # Predictive mean matching with one donor adds no noise either.
    is_donated = np.isin(step.writes[0].values, column.levels).all()
    if not is_modelled or is_drawn_elsewhere or is_donated:
        return
    shared = [
        draw for draw in step.parameter_draws if draw.family == "normal" and not np.prod(draw.shape) > 1
    ]
    if shared and shared[-1] is step.events[-1] and len(shared) == 1:
        evidence = f"one draw is added to all {len(step.rows)} missing values of `{column.name}`"
        study.results.add_fault("FCS008", shared[-1].site, evidence, column.name)
    else:
        study.results.add_fault(
            "FCS002", update.site, f"`{column.name}` is imputed with no draw for each row", column.name
        )


def _is_scale_draw(draw: Draw) -> bool:
    return (
        draw.family in ("gamma", "scipy chi2", "scipy invgamma", "scipy gamma") and np.prod(draw.shape) == 1
    )


def _check_parameter_draws(study: Study) -> None:
    """Redraw the parameters and refit. An update that rests on a fit must respond."""
    fitted = {
        update: fits
        for update in study.updates
        if update.is_random
        and not update.library
        and (fits := _list_models(study, study.select_steps(update)[-1]))
    }
    if not fitted or study.parameter_decisions:
        return
    draws = [
        event
        for event in study.events
        if isinstance(event, Draw) and event.location not in study.row_draw_locations
    ]
    start = min(event.time for event in [*(fit.anchor for fit in study.fits), study.writes[0]])
    resamples_early = [
        draw for draw in draws if draw.time < start and draw.family in (SELECTION, "integers", "dirichlet")
    ]
    draws = [
        draw
        for draw in draws
        if (draw.time > start or draw in resamples_early[-1:]) and not _is_scale_draw(draw)
    ]
    execution = study.reexecute(
        Intervention(
            is_unpinned=lambda _: True,
            pins_optima=False,
            follows_parameters=True,
            fixed_locations=study.row_draw_locations,
            resampled_locations=frozenset(draw.location for draw in draws),
            last_key=study.find_horizon(list(fitted)),
        )
    )
    for update, fits in fitted.items():
        response = study.measure_response(study.select_steps(update), execution)
        name = update.column.name
        if response and not response.has_responded:
            evidence = (
                f"the imputations of `{name}` use the estimates of this fit, and no draw of its coefficients"
            )
        elif _is_drawn_once(study, update, draws):
            evidence = f"the coefficients for `{name}` are drawn once, and serve every imputed data set"
        elif _has_undrawn_model(study, study.select_steps(update)[-1], fits):
            evidence = f"of the two models behind `{name}`, only one has its coefficients drawn"
        else:
            update.checks.append("parameters are drawn")
            continue
        study.results.add_fault("FCS001", fits[-1].anchor.site, evidence, name, (update.site, "imputed here"))


def _list_models(study: Study, step: Step) -> list[Fit]:
    return [fit for fit in (study.find_outcome_fit(step), study.find_fit(step, {step.column.index})) if fit]


def _is_drawn_once(study: Study, update: Update, draws: list[Draw]) -> bool:
    first, last = update.steps[0].writes[0].time, update.steps[-1].writes[0].time
    return len(update.steps) > 1 and not any(first < draw.time < last for draw in draws)


def _has_undrawn_model(study: Study, step: Step, fits: list[Fit]) -> bool:
    """Return whether `step` fits two models, and draws enough coefficients for only one of them."""
    previous = study.steps[study.steps.index(step) - 1]
    draws = [draw for draw in step.parameter_draws if not _is_scale_draw(draw)]
    if len(fits) < 2 or len(draws) != 1 or any(fit.anchor.time < previous.last_event.time for fit in fits):
        return False
    is_normal = draws[0].family in ("normal", "multivariate_normal")
    return is_normal and bool(np.prod(draws[0].shape) <= max(fit.design.shape[1] for fit in fits))
