"""Finds the data columns on which each fit depends, and from that the analysis and its outcome."""

import itertools

import numpy as np

from auditor.source.errors import UsageError
from auditor.tracer.experiments.fits import Fit
from auditor.tracer.experiments.study import Study
from auditor.tracer.runtime.dataset import Column
from auditor.tracer.runtime.events import Array, Intervention, Reduction, find_differences
from auditor.tracer.runtime.executor import Execution

# A step function of a column changes in some of this many rows, which span its range.
_MAX_ROWS_PER_COLUMN = 24
_MIN_ROWS_PER_COLUMN = 6
_NONLOCAL = -1


def swap_values(column: Column, rows: Array) -> dict[int, float]:
    """Exchange low and high values among `rows`, so that counts, means and quantiles stay as they are."""
    ordered = rows[np.argsort(column.values[rows], kind="stable")]
    swapped = column.values[np.roll(ordered, len(ordered) // 2)]
    return dict(zip(ordered.tolist(), swapped.tolist(), strict=True))


def select_spread_rows(column: Column, rows: Array, count: int) -> Array:
    """Return `count` of `rows` that span the values of `column`."""
    ordered = rows[np.argsort(column.values[rows], kind="stable")]
    return np.unique(ordered[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)])


def measure_dependence(study: Study) -> None:
    """Change each column in rows of its own. Rows are independent, so one re-execution serves all columns."""
    dataset = study.dataset
    reductions = [event for event in study.events if isinstance(event, Reduction)]
    batch_size = max(1, len(dataset.editable_rows) // _MIN_ROWS_PER_COLUMN)
    for batch in itertools.batched(dataset.columns if study.fits else (), batch_size, strict=False):
        available, owners = dataset.editable_rows, np.full(dataset.row_count, _NONLOCAL)
        count, edits = min(_MAX_ROWS_PER_COLUMN, len(available) // len(batch)), {}
        # A rare level is given out first.
        for column in sorted(batch, key=lambda item: len(item.levels)) if count > 1 else ():
            rows = select_spread_rows(column, available, count)
            edits[column.index], owners[rows] = swap_values(column, rows), column.index
            available = np.setdiff1d(available, rows)
        execution = study.reexecute(Intervention(edits=edits, last_key=reductions[-1].key))
        if execution.error:
            study.results.add_unchecked(
                study.fits[0].anchor.site, f"the code raised {execution.error[0]} on exchanged values"
            )
        _record_sources(study, execution, owners)
    _add_passive_sources(study)
    for fit in study.fits:
        _infer_response(study, fit)


def _record_sources(study: Study, execution: Execution, owners: Array) -> None:
    cache: dict[tuple[int, int], list[set[int]]] = {}
    fits = {event.key: fit for fit in study.fits for event in fit.events}
    for event in study.events:
        other = execution.log.by_key.get(event.key)
        if not (isinstance(event, Reduction) and isinstance(other, Reduction)):
            continue
        fit = fits.get(event.key)
        known = study.operand_sources.setdefault(event.key, [set() for _ in event.operands])
        for index, (first, second) in enumerate(zip(event.operands, other.operands, strict=False)):
            if (
                first.shape != second.shape
                or not event.row_maps
                or len(event.row_maps) != len(other.row_maps)
            ):
                continue
            if (id(first), id(second)) not in cache:
                position = next(
                    (i for i, rows in enumerate(event.row_maps) if fit and np.array_equal(rows, fit.rows)), 0
                )
                row_maps = event.row_maps[position], other.row_maps[position]
                cache[id(first), id(second)] = _compare_operands(first, second, *row_maps, owners)
            sources = cache[id(first), id(second)]
            known[index] |= set().union(*sources) - {_NONLOCAL}
            if fit and event is fit.anchor and index == fit.design_index:
                fit.nonlocal_columns |= {column for column, found in enumerate(sources) if _NONLOCAL in found}
                fit.design_sources = [
                    matched if _NONLOCAL in found or not found else found | (matched - set(owners.tolist()))
                    for matched, found in zip(fit.design_sources, sources, strict=True)
                ]


def _compare_operands(
    first: Array, second: Array, rows: Array, other_rows: Array, owners: Array
) -> list[set[int]]:
    if not np.array_equal(rows, other_rows):
        rows, positions, other_positions = np.intersect1d(rows, other_rows, return_indices=True)
        first, second = first[positions], second[other_positions]
    changes = np.abs(first - second) * find_differences(first, second, 1e-8)
    return [_find_sources(column, owners[rows]) for column in np.nan_to_num(changes).T]


def _find_sources(changes: Array, owners: Array) -> set[int]:
    sources = set(owners[changes > 0].tolist())
    if _NONLOCAL not in sources:
        return sources
    # Through a group mean, a change reaches other rows too, but much less than its own.
    spillover = changes[owners == _NONLOCAL].mean()
    return {_NONLOCAL} | {source for source in sources if changes[owners == source].mean() > 3 * spillover}


def _add_passive_sources(study: Study) -> None:
    """Find the columns of the data whose missing cells the script computes from other imputed columns."""
    columns = study.dataset.columns
    primary = {update.column.index for update in study.updates if update.is_random}
    secondary = {
        write.column
        for update in study.updates
        if update.is_random
        for step in update.steps
        for write in step.writes
        if write.column < len(columns) and write.location != step.writes[0].location
    }
    passives = {
        index
        for index in secondary - primary
        if any(
            set(np.flatnonzero(columns[index].is_missing)) >= set(columns[other].missing_rows)
            for other in primary
        )
    }
    missing_counts = sum(columns[index].is_missing.astype(int) for index in study.incomplete - passives)
    for index in passives:
        changed = np.zeros(study.dataset.row_count, dtype=bool)
        for write in study.get_writes(index)[1:]:
            changed[write.rows[write.is_changed]] = True
        study.passive_sources[index] = {
            other for other in primary if (changed & columns[other].is_missing & (missing_counts == 1)).any()
        }
    for fit in study.fits:
        for sources in fit.design_sources:
            sources |= {other for index in sources for other in study.passive_sources.get(index, ())}


def _infer_response(study: Study, fit: Fit) -> None:
    """Where no operand equals a column, the response is what the fit depends on apart from its design."""
    if fit.responses:
        return
    # A binary outcome can be folded into the design, as the sign of each row.
    if len(fit.design_sources) > 1 and (signs := set.intersection(*fit.design_sources) - study.incomplete):
        fit.response_sources, fit.design_sources = signs, [sources - signs for sources in fit.design_sources]
        return
    events = [event for event in fit.events if event.is_reducing]
    if fit.anchor.response_index is not None:
        fit.response_sources = study.operand_sources.get(fit.anchor.key, [set(), set()])[1]
        return
    operands = [
        pair
        for event in events
        # The first operand of `bincount` holds the groups.
        for pair in list(zip(event.operands, study.operand_sources.get(event.key, ()), strict=False))[
            event.name == "bincount" :
        ]
    ]
    sources = {
        index for operand, found in operands if operand.shape[1] <= fit.design.shape[1] for index in found
    }
    fit.is_response_doubtful = not sources - fit.sources
    if fit.is_response_doubtful:
        sources = {index for _, found in operands for index in found}
    fitted_on = {index for index in sources if study.is_fitted_on_observed(fit, index)}
    fit.response_sources = sources - fit.sources or (fitted_on if len(fitted_on) == 1 else set())


def find_outcome(study: Study, outcome_name: str | None) -> None:
    columns = study.dataset.columns

    def uses_imputations(fit: Fit) -> bool:
        involved = (fit.sources | fit.response_sources) & study.incomplete
        return (
            any(columns[index].is_missing[fit.rows].any() for index in involved)
            and not fit.anchor.is_library_imputer
        )

    terminal = [fit for fit in study.fits if study.is_terminal(fit) and uses_imputations(fit)]
    # A model that is fitted to each imputed data set comes before one that is fitted once.
    repeated = [fit for fit in terminal if fit.events[0].key.occurrence > 1 or len(fit.events) > 1]
    if terminal:
        location = (repeated or terminal)[0].anchor.location
        study.analysis_fits = [fit for fit in terminal if fit.anchor.location == location]
    if outcome_name is not None:
        study.outcome = {column.index for column in columns if column.name == outcome_name}
        if not study.outcome:
            names = ", ".join(column.name for column in columns)
            raise UsageError(f"the outcome {outcome_name!r} is not a column of the data, which has: {names}")
        return
    imputed = {update.column.index for update in study.updates if update.is_random}
    # With no analysis, a model of a complete column on imputed ones is the outcome model.
    models = [
        fit
        for fit in study.fits
        if uses_imputations(fit)
        and not study.is_terminal(fit)
        and fit.response_sources - imputed
        and fit.sources & imputed
    ]
    # A cluster or a weight enters the covariate models as it enters the outcome model.
    shared = {
        index
        for fit in study.fits
        if fit.response_sources & imputed
        for index in fit.response_sources - imputed
    }
    for fit in sorted(
        [*study.analysis_fits[:1], *models[::-1]],
        key=lambda item: (not item.responses, item.is_response_doubtful),
    ):
        study.outcome = study.outcome or set(fit.responses) or fit.response_sources - shared
