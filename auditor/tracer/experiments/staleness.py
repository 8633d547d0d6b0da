"""Checks that every fit sees the current values of the imputed columns, and of what is derived from them."""

import itertools

import numpy as np

from auditor.tracer.experiments.fits import Fit
from auditor.tracer.experiments.study import Study
from auditor.tracer.experiments.twins import TwinRun, count_available_twins, run_twins
from auditor.tracer.experiments.updates import DIRECT, METROPOLIS, Step, Update
from auditor.tracer.runtime.events import Array, Draw, Intervention, Write, find_differences

_TOLERANCE = 1e-5
# The last candidate of a row-by-row sampler can be taken for the state of that one row.
_MIN_STALE_ROWS = 2


def check_staleness(study: Study) -> None:
    _check_dropped_rows(study)
    _check_passive_order(study)
    _check_feedback(study)
    _check_group_terms(study)
    targets = _select_fits(study)
    if not targets:
        return
    states = {fit: [study.compute_state(fit.anchor.time)] for fit in targets}
    for fit in filter(study.is_terminal, targets):
        states[fit].append(study.compute_state(study.steps[-1].writes[0].time))
    rows, records = _select_records(study, [state for group in states.values() for state in group])
    twins = run_twins(study, records, targets[-1].anchor.key)
    for fit in targets:
        design = twins.read_design(fit, study.dataset.row_count)
        if design is None or not rows:
            study.results.add_unchecked(
                fit.anchor.site, "this fit was not checked for stale values: twin rows did not reach it"
            )
            continue
        _judge_fit(
            study, fit, design, [_read_twins(twins, design, state, rows) for state in states[fit]], rows
        )


def _select_fits(study: Study) -> list[Fit]:
    """Return the fits of the first two iterations, and the analysis of the last imputed data set."""
    if not study.updates:
        return []
    horizon = max(update.steps[:2][-1].writes[0].time for update in study.updates)
    selected = []
    for fit in study.fits:
        later_writes = (write for write in study.writes if write.time > fit.anchor.time)
        following = next(later_writes, None)
        is_early = following and fit.anchor.time < horizon and not study.is_terminal(fit)
        # Before a restart, the fit may belong to the next chain, whose state is not known yet.
        is_current = following is None or (is_early and not following.is_restart)
        is_filled = fit.anchor.time > study.writes[0].time and not fit.anchor.is_library_imputer
        if (
            is_current
            and is_filled
            and any(study.dataset.columns[i].is_missing[fit.rows].any() for i in fit.sources)
        ):
            selected.append(fit)
    last_by_location = {fit.anchor.location: fit for fit in selected if study.is_terminal(fit)}
    return [
        fit for fit in selected if not study.is_terminal(fit) or last_by_location[fit.anchor.location] is fit
    ]


def _select_records(study: Study, states: list[Array]) -> tuple[list[int], list[Array]]:
    """Choose incomplete rows from each column in turn, until their distinct states use up the twins."""
    capacity = count_available_twins(study)
    rows: list[int] = []
    records: dict[bytes, Array] = {}
    for row in itertools.chain(
        *itertools.zip_longest(*(column.missing_rows for column in study.dataset.incomplete_columns))
    ):
        if row is None or row in rows:
            continue
        added = records | {state[row].tobytes(): state[row] for state in states}
        if len(added) > capacity:
            break
        records = added
        rows.append(int(row))
    return rows, list(records.values())


def _read_twins(twins: TwinRun, design: Array, state: Array, rows: list[int]) -> tuple[Array, Array]:
    return design[[twins.twin_rows[state[row].tobytes()] for row in rows]], state[rows]


def _judge_fit(
    study: Study, fit: Fit, design: Array, expectations: list[tuple[Array, Array]], rows: list[int]
) -> None:
    columns, exempt = study.dataset.columns, _find_imputed_derived_values(study, fit)
    baseline = np.full(design.shape, np.nan)
    baseline[fit.rows] = fit.design
    expected, state = expectations[0]
    stale, fresh = {}, []
    for index, sources in enumerate(fit.design_sources):
        imputed = sources & study.incomplete
        if not imputed or index in exempt or index in fit.nonlocal_columns:
            continue
        is_tested = np.any([columns[source].is_missing[rows] for source in imputed], axis=0)
        is_tested &= ~np.isnan(state[:, list(sources)]).any(axis=1) & ~np.isnan(
            expected[:, index] + design[rows, index]
        )
        # A transformation that learns its constants from the data also moves the originals.
        is_tested &= ~find_differences(baseline[rows, index], design[rows, index], _TOLERANCE)
        scale = _TOLERANCE * np.nanstd(fit.design[:, index])
        differs = is_tested & (np.abs(design[rows, index] - expected[:, index]) > scale)
        if differs.sum() >= _MIN_STALE_ROWS:
            stale[index] = differs, is_tested
        elif is_tested.any():
            fresh.append(index)
    if (
        stale
        and study.is_terminal(fit)
        and not _is_of_last_dataset(study, fit, design[rows], expectations, stale, fresh)
    ):
        return
    for index, (differs, is_tested) in stale.items():
        _report_stale_column(study, fit, index, np.array(rows)[differs], int(is_tested.sum()))
    for update in study.updates if not stale else ():
        if any(update.column.index in fit.design_sources[index] for index in fresh):
            update.checks.append("fits see its current values")


def _is_of_last_dataset(
    study: Study,
    fit: Fit,
    observed: Array,
    expectations: list[tuple[Array, Array]],
    stale: dict[int, tuple[Array, Array]],
    fresh: list[int],
) -> bool:
    """Return whether the analysis `fit` was meant for the latest state, and not for an earlier data set."""
    is_single = all(len(update.steps) == 1 for update in study.updates)
    derived = [index for index in stale if not _is_plain_column(study, fit, index)]
    if any(fit.design_sources[index] & study.incomplete for index in fresh) and derived:
        return True
    if len(derived) < len(stale):
        return False
    # Every stale column is derived. It may lag by one step, or be the same in every data set.
    others = [other.design for other in study.analysis_fits if other.design.shape == fit.design.shape]
    is_frozen = len(others) > 1 and all(
        np.array_equal(other[:, derived], fit.design[:, derived]) for other in others
    )
    previous = expectations[1][0]
    is_lagging = not study.baseline.plan.has_conditional_cut and all(
        (find_differences(observed[differs, index], previous[differs, index], _TOLERANCE)).mean() < 0.5
        for index, (differs, _) in stale.items()
    )
    return is_single or is_frozen or is_lagging


def _is_plain_column(study: Study, fit: Fit, index: int) -> bool:
    match = study.matcher.match_vector(fit.design[:, index], fit.rows)
    return match is not None and match[1] in study.dataset.columns[match[0]].scales


def _find_derived_writes(study: Study, fit: Fit, index: int) -> list[Write]:
    """Return the writes to the derived column that design column `index` holds."""
    tracked = study.baseline.tracked_columns
    for column in (item.column for item in tracked if item.column.is_derived):
        known = ~column.is_missing[fit.rows]
        if abs(np.corrcoef(column.values[fit.rows][known], fit.design[known, index])[0, 1]) > 1 - 1e-9:
            return study.get_writes(column.index)
    return []


def _find_imputed_derived_values(study: Study, fit: Fit) -> set[int]:
    """Return the design columns that are imputed as variables of their own, and so follow no formula."""

    def is_drawn(write: Write) -> bool:
        earlier = study.events[: write.time][::-1]
        previous = next((event for event in earlier if isinstance(event, Write | Draw)), None)
        return bool(write.library and np.ptp(write.values)) or (
            isinstance(previous, Draw) and not write.is_fill
        )

    return {
        index
        for index, sources in enumerate(fit.design_sources)
        if sources & study.incomplete and any(map(is_drawn, _find_derived_writes(study, fit, index)[-2:]))
    }


def _report_stale_column(study: Study, fit: Fit, index: int, rows: Array, tested_count: int) -> None:
    columns = study.dataset.columns
    sources = fit.design_sources[index] & study.incomplete
    source = max(sorted(sources), key=lambda item: columns[item].is_missing[rows].sum())
    write = next(item for item in reversed(study.get_writes(source)) if item.time < fit.anchor.time)
    derived = [item for item in _find_derived_writes(study, fit, index) if item.time < fit.anchor.time]
    update = next((item for item in study.updates if item.column.index == source), None)
    code = "PAS001"
    if derived and derived[-1].is_fill and not np.ptp(derived[-1].values):
        code = "PAS004"
    elif update and update.kind == METROPOLIS and _were_rejected(study, update, fit, rows):
        code = "PAS003"
    name = study.name_design_column(fit, index)
    study.results.add_fault(
        code,
        fit.anchor.site,
        f"{name} in the fit at {study.describe_site(fit.anchor.site)} does "
        f"not follow `{columns[source].name}`, "
        f"imputed at {study.describe_site(write.site)}, in {len(rows)} of {tested_count} rows",
        columns[source].name,
        (write.site, "imputed here"),
    )


def _were_rejected(study: Study, update: Update, fit: Fit, rows: Array) -> bool:
    """Return whether the latest decision in each of `rows` was a rejection."""
    latest = {
        row: outcome
        for step in update.steps
        for decision in step.decisions
        if decision.time < fit.anchor.time
        for row, outcome in zip(
            decision.rows.ravel().tolist(), decision.outcomes.ravel().tolist(), strict=True
        )
    }
    return all(latest.get(row) is False for row in rows.tolist())


def _check_dropped_rows(study: Study) -> None:
    """A formula leaves out the rows in which a derived column is still missing."""
    for fit in filter(study.is_terminal, study.fits):
        dropped, columns = fit.anchor.dropped_rows, study.dataset.columns
        sources = fit.sources & study.incomplete
        for source in sorted(sources) if dropped is not None else ():
            rows = columns[source].missing_rows
            if dropped is not None and np.isin(rows, dropped).all():
                study.results.add_fault(
                    "PAS001",
                    fit.anchor.site,
                    f"this fit leaves out all {len(rows)} rows in which "
                    f"`{columns[source].name}` was imputed, "
                    "because a column derived from it is still missing there",
                    columns[source].name,
                    (study.get_writes(source)[-1].site, "imputed here"),
                )


def _check_passive_order(study: Study) -> None:
    """A column that the file holds already has no twin, so its writes are compared with those of its
    sources.
    """
    columns = study.dataset.columns
    for index, sources in study.passive_sources.items():
        writes = study.get_writes(index)
        for fit, source in itertools.product(study.fits, sources):
            own = [write for write in writes if write.time < fit.anchor.time]
            changes = [write for write in study.get_writes(source) if write.time < fit.anchor.time]
            is_read = index in fit.sources and columns[source].is_missing[fit.rows].any()
            if (
                is_read
                and own
                and not own[-1].is_fill
                and not changes[-1].is_fill
                and changes[-1].time > own[-1].time
            ):
                study.results.add_fault(
                    "PAS001",
                    fit.anchor.site,
                    f"`{columns[index].name}` is read by this fit, but was computed before "
                    f"`{columns[source].name}` was last imputed",
                    columns[source].name,
                    (own[-1].site, "computed here"),
                    (changes[-1].site, "imputed again here"),
                )


def _check_group_terms(study: Study) -> None:
    """A term such as a group mean must be refreshed between rows, so later rows forget the values
    replaced.
    """
    for update in study.updates:
        fits = [fit for fit in study.analysis_fits[:1] if update.column.index in fit.sources]
        # A term that spans rows is no column of the data, and follows no imputed cell of its own row.
        has_group_term = any(
            np.ptp(vector)
            and not sources & study.incomplete
            and not study.matcher.match_vector(vector, fit.rows)
            for fit in fits
            for vector, sources in zip(fit.design.T, fit.design_sources, strict=True)
        )
        if update.kind != DIRECT or len(update.steps) < 2 or not has_group_term:
            continue
        earlier, later = (
            [write for write in step.writes if write.rows.size == 1] for step in update.steps[:2]
        )
        # The rows after a split must share a group with some row before it, in sorted and in shuffled data.
        for split in sorted({2, 5, len(later) // 2} & set(range(1, len(later)))):
            rows = _find_rows_with_memory(study, update, earlier, later[:split], later[split:])
            if rows:
                name = update.column.name
                evidence = (
                    f"the draws of `{name}` in {len(rows)} rows depend on values of other rows "
                    "that had already been replaced, through a term that spans rows"
                )
                study.results.add_fault(
                    "PAS001", update.site, evidence, name, (later[0].site, "imputed here")
                )
                break


def _find_rows_with_memory(
    study: Study, update: Update, earlier: list[Write], replacing: list[Write], observed: list[Write]
) -> set[int]:
    """Shift the `earlier` values that `replacing` overwrites, and return the `observed` rows that respond."""
    replaced, shift = {int(write.rows[0]) for write in replacing}, np.nanstd(update.column.values)
    intervention = Intervention(
        written_values={
            write.key: write.values + shift for write in earlier if int(write.rows[0]) in replaced
        },
        is_unpinned=lambda event: event.row_count < study.dataset.row_count,
        follows_parameters=True,
        fixed_locations=frozenset(draw.location for step in study.steps for draw in step.parameter_draws),
        last_key=observed[-1].key,
    )
    response = study.measure_response([Step(update.column, observed)], study.reexecute(intervention))
    return response.responding_rows if response else set()


def _check_feedback(study: Study) -> None:
    for update in study.updates:
        index = update.column.index
        fit = study.find_fit(update.steps[-1], {index})
        if fit is None or fit.anchor.is_library_imputer or fit.response_sources != {index}:
            continue
        exempt = _find_imputed_derived_values(study, fit)
        for position, sources in enumerate(fit.design_sources):
            if index in sources and position not in exempt:
                study.results.add_fault(
                    "PAS005",
                    fit.anchor.site,
                    f"{study.name_design_column(fit, position)} predicts "
                    f"`{update.column.name}`, and changes when "
                    f"`{update.column.name}` does",
                    update.column.name,
                    (update.site, "imputed here"),
                )
