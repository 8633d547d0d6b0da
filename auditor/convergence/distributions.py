"""Compares a variable's imputed values with its observed values, excluding the burn-in."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from auditor.convergence import bins
from auditor.convergence.bins import Bins
from auditor.convergence.evidence import Verdict
from auditor.convergence.histogram_difference import HistogramDifference
from auditor.convergence.run import Column, FloatArray, Imputations
from auditor.convergence.verdicts import Judgement
from auditor.tables.errors import format_list
from auditor.tables.table import MAX_CODE_COUNT

# An imputed value is an outlier if it meets three conditions. It exceeds the observed range by this fraction
# of the range's width.
_OUTLIER_RANGE_FRACTION = 0.5
# It exceeds the range by this multiple of the width of the outer decile, which allows for a heavy tail.
_OUTLIER_TAIL_LENGTHS = 2
# It is this many standard deviations from the mean, which allows for the narrow range of a small sample.
_OUTLIER_Z_SCORE = 5


@dataclass(frozen=True)
class Anomaly:
    """Imputed values unlike any observed one. `kind` is "out of range" or "unobserved category"."""

    kind: str
    count: int
    message: str


@dataclass(frozen=True, eq=False)
class Comparison:
    """`basis` states which iterations were used, or why `gap` is None.

    A group maps to None if the observed data or some chain has no value in it.
    """

    basis: str
    gap: HistogramDifference | None = None
    groups: dict[str, HistogramDifference | None] = field(default_factory=dict)
    oddities: tuple[Anomaly, ...] = ()


@dataclass(frozen=True, eq=False)
class Grouping:
    column: Column
    bins: Bins


def compare_distributions(
    column: Column,
    imputations: Imputations,
    judgement: Judgement,
    grouping: Grouping | None,
    edges: Sequence[float] | None,
) -> Comparison:
    if not column.observed.size:
        return Comparison("It has no observed values to compare with.")
    window, basis = _select_iterations(imputations, judgement)
    imputed = column.imputed[:, window]
    anomalies = _find_anomalies(column, imputed)
    if judgement.verdict.is_fault or judgement.is_borderline:
        return Comparison(basis, oddities=anomalies)
    histogram_bins = (
        bins.choose_histogram_bins(column, imputed) if edges is None else bins.build_interval_bins(edges)
    )

    def build_difference(
        observed: FloatArray, imputed_by_chain: Sequence[FloatArray]
    ) -> HistogramDifference | None:
        if not observed.size or not all(values.size for values in imputed_by_chain):
            return None
        counts = np.array([histogram_bins.count_values(values) for values in imputed_by_chain])
        return HistogramDifference(
            histogram_bins.labels,
            imputations.chains,
            histogram_bins.count_values(observed),
            counts,
            imputed.shape[1],
        )

    groups = {}
    if grouping and grouping.column is not column:
        group_column = grouping.column
        is_observed = column.observed_mask & group_column.observed_mask
        observed_group = grouping.bins.assign_indices(group_column.incomplete[is_observed])
        # If the grouping column is imputed too, each chain's own value determines the cell's group.
        values = group_column.get_completed_values(column.rows)[:, window]
        imputed_group = np.where(np.isnan(values), -1, grouping.bins.assign_indices(values))
        for group_index, label in enumerate(grouping.bins.labels):
            group_cells = [
                cells[group == group_index] for cells, group in zip(imputed, imputed_group, strict=True)
            ]
            if any(cells.size for cells in group_cells):
                groups[f"{group_column.name}: {label}"] = build_difference(
                    column.incomplete[is_observed][observed_group == group_index], group_cells
                )
    return Comparison(basis, build_difference(column.observed, list(imputed)), groups, anomalies)


def _select_iterations(imputations: Imputations, judgement: Judgement) -> tuple[slice, str]:
    """Return the slice of iterations to compare, and a sentence that explains it."""
    final, iterations, start = slice(-1, None), imputations.iterations, judgement.settled_from
    if judgement.verdict.is_fault:
        return final, "Distributions are not compared, because the chains have not settled."
    if judgement.is_borderline:
        return final, "Distributions are not compared, because the chains may not have settled."
    if judgement.verdict is not Verdict.SETTLED:
        return final, "Compared on the final imputations only: settling is unknown."
    if iterations is None or start is None:
        return final, "Compared on the final imputations, which lie in the settled window."
    window = slice(int(np.searchsorted(iterations, start)), None)
    return window, f"Compared on the settled window, iterations {start} to {iterations[-1]}."


def _find_anomalies(column: Column, imputed: FloatArray) -> tuple[Anomaly, ...]:
    observed = column.observed
    if column.is_categorical:
        unobserved = imputed[~np.isin(imputed, observed)]
        if not unobserved.size:
            return ()
        codes = np.unique(unobserved)
        message = f"{unobserved.size:,} of {imputed.size:,} imputed values are categories never observed"
        # Many distinct values are continuous draws. Listing them would disclose single cells.
        has_few_values = len(codes) <= MAX_CODE_COUNT
        listing = f": {format_list(map(column.format_value, codes))}" if has_few_values else ""
        return (Anomaly("unobserved category", unobserved.size, f"{message}{listing}."),)
    low, first_decile, last_decile, high = np.quantile(observed, (0, 0.1, 0.9, 1))
    excess = np.maximum(low - imputed, imputed - high)
    tail_length = np.where(imputed < low, first_decile - low, high - last_decile)
    is_outlier = (
        excess > np.maximum(_OUTLIER_RANGE_FRACTION * (high - low), _OUTLIER_TAIL_LENGTHS * tail_length)
    ) & (np.abs(imputed - observed.mean()) > _OUTLIER_Z_SCORE * observed.std())
    if not is_outlier.any():
        return ()
    limits = f" of {low:.4g} to {high:.4g}, reaching {imputed.flat[excess.argmax()]:.4g}"
    message = (
        f"{is_outlier.sum():,} of {imputed.size:,} imputed values lie far outside the observed range"
        f"{'' if column.is_numeric_identifier else limits}."
    )
    return (Anomaly("out of range", int(is_outlier.sum()), message),)
