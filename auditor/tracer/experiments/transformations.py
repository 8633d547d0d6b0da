"""Checks that a term has one definition: in each imputed data set, and in the imputation and the analysis."""

import numpy as np

from auditor.tracer.experiments.fits import Fit, compute_basis, compute_residuals
from auditor.tracer.experiments.study import Study
from auditor.tracer.runtime.events import Array

_TOLERANCE = 1e-6
# Two versions of one term are nearly proportional. Unrelated terms of the same sources rarely are.
_MIN_CORRELATION = 0.6


def check_transformations(study: Study) -> None:
    for write in study.writes:
        if write.is_from_other_scale:
            name = study.dataset.columns[write.column].name
            evidence = (
                f"the values stored in `{name}` come from a back-transformation "
                "that changes its observed values"
            )
            study.results.add_fault("TRF002", write.site, evidence, name)
    if not study.analysis_fits:
        return
    _check_constants(study)
    analysis = study.analysis_fits[0]
    earlier = [
        fit for fit in study.fits if not study.is_terminal(fit) and fit.anchor.time < analysis.anchor.time
    ]
    distinct = {
        (fit.anchor.location, frozenset(fit.response_sources), fit.design.shape[1]): fit for fit in earlier
    }
    for fit in distinct.values():
        _compare_definitions(study, analysis, fit)


def _align_designs(study: Study, first: Fit, second: Fit) -> tuple[Array, Array, Array]:
    """Return the complete rows that both fits use, and both designs on them."""
    rows, positions, other_positions = np.intersect1d(first.rows, second.rows, return_indices=True)
    is_complete = study.dataset.is_complete_row[rows]
    return (
        rows[is_complete],
        first.design[positions[is_complete]],
        second.design[other_positions[is_complete]],
    )


def _is_in_span(basis: Array, values: Array) -> bool:
    return bool(np.abs(compute_residuals(basis, values)).max() <= _TOLERANCE * np.ptp(values))


def _check_constants(study: Study) -> None:
    first, last = study.analysis_fits[0], study.analysis_fits[-1]
    if first.design.shape != last.design.shape or first.design_sources != last.design_sources:
        return
    rows, before, after = _align_designs(study, first, last)
    for index, sources in enumerate(first.design_sources) if len(rows) > 2 else ():
        imputed, changes = sources & study.incomplete, after[:, index] - before[:, index]
        # A shift alone is absorbed by the intercept.
        if (
            imputed
            and index not in first.nonlocal_columns
            and np.ptp(changes) > _TOLERANCE * np.ptp(before[:, index])
        ):
            study.results.add_fault(
                "TRF003",
                first.anchor.site,
                f"design column {index} of the analysis, a function of "
                f"{study.name_columns(imputed)}, differs between "
                f"imputed data sets in rows where nothing was imputed",
                study.dataset.columns[min(imputed)].name,
            )
            return


def _compare_definitions(study: Study, analysis: Fit, fit: Fit) -> None:
    rows, analysed, imputing = _align_designs(study, analysis, fit)
    if len(rows) <= 2 * max(analysed.shape[1], imputing.shape[1]) or not np.isfinite(imputing).all():
        return
    is_outcome_model = bool(fit.response_sources & study.outcome) and not any(
        study.is_fitted_on_observed(fit, index) for index in fit.response_sources
    )
    bases = compute_basis(imputing), compute_basis(analysed)
    for index, sources in enumerate(analysis.design_sources):
        values = analysed[:, index]
        if not sources & study.incomplete or not np.ptp(values):
            continue
        for other_index, other_sources in enumerate(fit.design_sources):
            other = imputing[:, other_index]
            if other_sources != sources or not np.ptp(other):
                continue
            are_derived = all(_is_derived(study, item, rows, sources) for item in (values, other))
            if _is_in_span(bases[0], values) or _is_in_span(bases[1], other):
                problem = _describe_units(values, other) if are_derived and len(sources) > 1 else None
            else:
                is_similar = abs(np.corrcoef(values, other)[0, 1]) > _MIN_CORRELATION
                is_similar |= is_outcome_model and analysed.shape == imputing.shape and index == other_index
                problem = (
                    "is defined differently" if is_similar and (are_derived or is_outcome_model) else None
                )
            if problem:
                study.results.add_fault(
                    "TRF001",
                    analysis.anchor.site,
                    f"design column {index} of the analysis, a function of "
                    f"{study.name_columns(sources)}, {problem} "
                    f"in the imputation model at {study.describe_site(fit.anchor.site)}",
                    study.dataset.columns[min(sources & study.incomplete)].name,
                    (fit.anchor.site, "the other definition is fitted here"),
                )


def _is_derived(study: Study, values: Array, rows: Array, sources: set[int]) -> bool:
    """Return whether a term is more than one column on another scale."""
    if len(sources) > 1:
        return True
    source = study.dataset.columns[min(sources)].values[rows]
    order = np.argsort(source)
    changes = np.diff(values[order])[np.diff(source[order]) > 0]
    return not ((changes > 0).all() or (changes < 0).all())


def _describe_units(values: Array, other: Array) -> str | None:
    """A power of ten above 10 between two versions of a term is a change of units, not a convenient scale."""
    ratios = values[other != 0] / other[other != 0]
    exponent = np.log10(np.abs(ratios[0]))
    is_unit_change = (
        np.allclose(ratios, ratios[0]) and abs(exponent) > 1.5 and np.isclose(exponent, round(exponent))
    )
    return "has other units" if is_unit_change else None
