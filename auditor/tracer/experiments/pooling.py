"""Checks that the pooled variance holds the between-imputation variance of the estimates."""

import numpy as np

from auditor.tracer.experiments.fits import compute_residuals
from auditor.tracer.experiments.study import Study
from auditor.tracer.runtime.events import Array


def check_pooling(study: Study, dataset_count: int) -> None:
    """Look among the final values for a mean of variances plus (1 + 1/m) times a variance of estimates."""
    plan, summary = study.baseline.plan, study.baseline.hooks.summary
    if not study.has_multiple_imputations:
        return
    counts = {dataset_count, *plan.cuts.values(), *(() if study.analysis_fits else plan.lengths.values())}
    suspects: list[int] = []
    for count in sorted(counts & {len(matrix) for _, matrix in summary.averages} - {1}):
        averaged = [(site, matrix) for site, matrix in summary.averages if len(matrix) == count]
        series = np.hstack([matrix for _, matrix in averaged])
        sites = np.concatenate([[site] * matrix.shape[1] for site, matrix in averaged])
        is_usable = np.isfinite(series).all(axis=0) & (np.ptp(series, axis=0) > 0)
        between = np.unique(series[:, is_usable].var(axis=0, ddof=1))
        is_variance = is_usable & (series > 0).all(axis=0)
        if _has_total_variance(study, series[:, is_variance], between):
            for update in study.updates:
                update.checks.append("pooled variance holds the between-imputation part")
            return
        suspects += sites[is_variance][_find_standard_errors(study, series[:, is_variance], between)].tolist()
    if suspects:
        evidence = (
            "variances are averaged here, and nothing adds (1 + 1/m) times the variance of the estimates"
        )
        study.results.add_fault("FCS007", suspects[0], evidence)


def _has_total_variance(study: Study, variances: Array, between: Array) -> bool:
    results = np.unique(np.concatenate(study.baseline.hooks.summary.results))
    additions = np.outer(list(_list_factors(study, len(variances))), between).ravel()
    # The variances may also be given as standard errors.
    for within in [*variances.mean(axis=0), *(variances**2).mean(axis=0)]:
        totals = within + additions[additions > 1e-7 * within]
        if _contains(results, totals).any() or _contains(results, np.sqrt(totals)).any():
            return True
    return False


def _find_standard_errors(study: Study, series: Array, between: Array) -> Array:
    """Return which series end as a standard error: as the root of their mean, or as a mean of roots."""
    roots = np.unique(np.concatenate([[np.inf], *study.baseline.hooks.summary.square_roots]))
    additions = np.concatenate([[0], *(between / count for count in _list_counts(study, len(series)))])
    return np.array(
        [
            (_contains(roots, np.sqrt(mean + additions)).any() and not _is_data_spread(study, np.sqrt(mean)))
            or (_contains(roots, values[-1:]).any() and not _is_data_spread(study, mean))
            for values, mean in zip(series.T, series.mean(axis=0), strict=True)
        ],
        dtype=bool,
    )


def _list_counts(study: Study, dataset_count: int) -> set[int]:
    """Return the possible values of m: the loop over imputations may have been shortened."""
    plan = study.baseline.plan
    return {dataset_count, *(plan.lengths[key] for key in plan.cuts)}


def _list_factors(study: Study, dataset_count: int) -> set[float]:
    """The variance of the estimates may be divided by m - 1 for the shortened or for the full m."""
    counts = _list_counts(study, dataset_count) | set(range(dataset_count, 201))
    factors = {1 + 1 / count for count in counts}
    return factors | {(1 + 1 / count) * (dataset_count - 1) / (count - 1) for count in counts if count > 1}


def _contains(sorted_values: Array, queries: Array) -> Array:
    positions = np.clip(np.searchsorted(sorted_values, queries * (1 - 1e-13)), 0, len(sorted_values) - 1)
    return np.asarray(np.abs(sorted_values[positions] - queries) <= 1e-13 * queries)


def _is_data_spread(study: Study, value: float) -> bool:
    """Return whether `value` is about the spread of a column or of residuals, and so no standard error."""
    spreads = [np.nanstd(column.values) for column in study.dataset.columns]
    for fit in study.analysis_fits[:1] or study.fits[-2:]:
        spreads += [compute_residuals(fit.basis, values).std() for values, _ in fit.responses.values()]
    return any(abs(np.log(value / spread)) < 0.15 for spread in spreads)
