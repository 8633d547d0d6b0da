"""The histogram bins that the observed values and all chains share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from auditor.convergence.run import Column, FloatArray, IntArray
from auditor.tables.errors import InputError

MAX_CATEGORY_COUNT = 12
_ROUND_WIDTHS = np.array([1, 2, 2.5, 5, 10])


@dataclass(frozen=True, eq=False)
class Bins:
    """Left-closed intervals, of which the first and last are unbounded, or else categories."""

    labels: tuple[str, ...]
    edges: FloatArray | None = None
    # The sorted category codes. Any other value is assigned to an extra, last bin.
    codes: FloatArray | None = None

    def assign_indices(self, values: FloatArray) -> IntArray:
        if self.codes is None:
            assert self.edges is not None
            return np.searchsorted(self.edges, values, side="right")
        indices = np.searchsorted(self.codes, values)
        return np.where(np.append(self.codes, np.nan)[indices] == values, indices, len(self.codes))

    def count_values(self, values: FloatArray) -> IntArray:
        return np.bincount(self.assign_indices(values.ravel()), minlength=len(self.labels))


def choose_histogram_bins(column: Column, imputed: FloatArray) -> Bins:
    """Return categories, or 4 to 10 bins of a round width over the central 96% of the values."""
    if column.levels is not None or (column.is_categorical and (imputed == np.round(imputed)).all()):
        return _build_category_bins(column, imputed)
    low, high = np.quantile(column.observed, (0.02, 0.98))
    # Extreme imputed values go in the unbounded bins, or else one bin would hold every observed value.
    max_extension = (high - low) / 2
    imputed_low, imputed_high = np.clip(
        np.quantile(imputed, (0.02, 0.98)), low - max_extension, high + max_extension
    )
    low, high = min(low, imputed_low), max(high, imputed_high)
    if low == high:
        return build_interval_bins([low, low + max(abs(low) / 100, 1e-3)])
    # Sturges' rule for the smaller sample, since sparse bins show only noise.
    bin_count = np.clip(np.log2(min(len(column.observed), imputed.shape[-1])) + 1, 4, 10)
    exact_width = (high - low) / bin_count
    widths = _ROUND_WIDTHS * 10 ** np.floor(np.log10(exact_width))
    width = widths[np.abs(np.log(widths / exact_width)).argmin()]
    multiples = np.arange(np.floor(low / width) + 1, np.ceil(high / width))
    # Rounded through text, so that an edge of 0.3 equals a value of 0.3 parsed from a file.
    return build_interval_bins(
        sorted({float(f"{multiple * width:.15g}") + 0.0 for multiple in multiples} or {high})
    )


def choose_group_bins(column: Column) -> Bins:
    """Return the categories of `column`, or the intervals between its observed quartiles."""
    if not column.observed.size:
        raise InputError(f"cannot group by '{column.name}', which has no observed values")
    values = np.unique(column.observed)
    has_few_values = len(values) <= MAX_CATEGORY_COUNT
    if (
        column.levels is not None
        or len(values) == 1
        or (has_few_values and np.isin(column.imputed, values).all())
    ):
        return _build_category_bins(column, column.imputed)
    if has_few_values and not column.is_numeric_identifier:
        return build_interval_bins(((values[:-1] + values[1:]) / 2).tolist())
    quartiles = np.quantile(column.observed, (0.25, 0.5, 0.75), method="higher")
    # A quartile is one record's value, so that of an identifier keeps only the leading digit of the spread.
    decimals = (0 if column.is_numeric_identifier else 2) - int(
        np.floor(np.log10(np.ptp(quartiles) or np.ptp(column.observed)))
    )
    if column.is_numeric_identifier:
        return build_interval_bins(np.unique(quartiles.round(decimals)).tolist())
    # If a quartile equals the minimum, as in a zero-inflated column, the minimum is a separate group.
    return build_interval_bins(np.unique(np.maximum(quartiles.round(decimals), values[1])).tolist())


def build_interval_bins(edges: Sequence[float]) -> Bins:
    edge_array = np.array(edges, dtype=float)
    if (
        edge_array.ndim != 1
        or not edge_array.size
        or not np.isfinite(edge_array).all()
        or (np.diff(edge_array) <= 0).any()
    ):
        raise InputError("the edges of bins must be finite numbers in rising order")
    digits = next(
        precision
        for precision in range(6, 18)
        if len({f"{edge:.{precision}g}" for edge in edge_array}) == len(edge_array)
    )
    edge_labels = [f"{edge:.{digits}g}" for edge in edge_array]
    bounded_labels = [f"{low} to {high}" for low, high in pairwise(edge_labels)]
    return Bins((f"below {edge_labels[0]}", *bounded_labels, f"{edge_labels[-1]} up"), edges=edge_array)


def _build_category_bins(column: Column, imputed: FloatArray) -> Bins:
    codes, counts = np.unique(np.concatenate([column.observed, imputed.ravel()]), return_counts=True)
    frequent_codes = np.sort(codes[np.argsort(-counts, kind="stable")[:MAX_CATEGORY_COUNT]])
    overflow_labels = ["(all others)"] if len(frequent_codes) < len(codes) else []
    return Bins((*map(column.format_value, frequent_codes), *overflow_labels), codes=frequent_codes)
