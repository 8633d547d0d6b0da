"""Extracts the imputed cells from incomplete and completed columns."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from auditor.convergence.run import (
    BoolArray,
    Column,
    FloatArray,
    Imputations,
    IntArray,
    require_bounded_values,
)
from auditor.tables.errors import InputError, format_list

# An observed value that changes by less than this fraction of its column's standard deviation counts as
# rounded, not as overwritten.
_ROUNDING_SD_FRACTION = 0.01
_NUMERIC_INFERRED_DTYPES = ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty")


class ColumnEncoder:
    """Encodes the values of one variable as floats: numbers unchanged, and categories as indices."""

    def __init__(self, name: str, sample: pd.Series) -> None:
        self._name = name
        self._level_codes: dict[object, int] | None = None
        if isinstance(sample.dtype, pd.CategoricalDtype):
            self._level_codes = {level: code for code, level in enumerate(sample.cat.categories)}
        elif not is_numeric_dtype(sample) and infer_dtype(sample) not in _NUMERIC_INFERRED_DTYPES:
            levels = sorted(sample.dropna().unique(), key=str)
            self._level_codes = {level: code for code, level in enumerate(levels)}

    @property
    def levels(self) -> tuple[str, ...] | None:
        return None if self._level_codes is None else tuple(map(str, self._level_codes))

    def encode(self, values: pd.Series) -> FloatArray:
        """Return a new array, which shares no memory with `values`."""
        if self._level_codes is not None:
            codes, levels = pd.factorize(values)
            level_codes = [self._level_codes.setdefault(level, len(self._level_codes)) for level in levels]
            return np.array([*level_codes, np.nan])[codes]
        try:
            return values.to_numpy(dtype=float, na_value=np.nan, copy=True)
        except (TypeError, ValueError) as error:
            raise InputError(f"column '{self._name}' held numbers, and now holds other values") from error


def compute_rounding_tolerance(incomplete: FloatArray) -> float:
    """Return the largest change that counts as rounding. 1e-7 is the precision of float32."""
    observed = incomplete[np.isfinite(incomplete)]
    return (
        float(_ROUNDING_SD_FRACTION * observed.std() + 1e-7 * np.abs(observed).mean())
        if observed.size
        else 0.0
    )


def find_written_cells(incomplete: FloatArray, completed: FloatArray, tolerance: float) -> BoolArray:
    """Return a mask of the cells that were missing, or that differ from their observed value."""
    return ~np.isclose(completed, incomplete, rtol=0, atol=tolerance)


def build_column(
    name: str,
    encoder: ColumnEncoder,
    incomplete: FloatArray,
    rows: IntArray,
    values: FloatArray,
    chains: Sequence[str],
) -> Column:
    """Build a column from `values` (chain × iteration × cell), omitting cells that no chain imputed."""
    is_missing = np.isnan(values)
    is_imputed = ~is_missing.all(axis=(0, 1))
    if (is_incomplete_chain := is_missing[..., is_imputed].any(axis=(1, 2))).any():
        chain = int(is_incomplete_chain.argmax())
        record_numbers = rows[is_imputed & is_missing[chain].any(axis=0)] + 1
        raise InputError(
            f"the cells do not match: chain {chains[chain]} has no value for '{name}' in record "
            f"{format_list(record_numbers)}, which other chains or iterations fill"
        )
    require_bounded_values(name, values)
    require_bounded_values(name, incomplete)
    return Column(name, encoder.levels, incomplete, rows[is_imputed], values[..., is_imputed])


def require_observed_unchanged(imputations: Imputations, derived_names: set[str]) -> None:
    """Raise `InputError` if an observed value changes in a column that is not among `derived_names`."""
    for column in imputations.imputed_columns:
        original = column.incomplete[column.rows]
        was_observed = ~np.isnan(original)
        if column.name in derived_names or not was_observed.any():
            continue
        is_changed = find_written_cells(
            original[was_observed],
            column.imputed[..., was_observed],
            compute_rounding_tolerance(column.incomplete),
        )
        chain, iteration, cell = np.argwhere(is_changed)[0]
        old_value, new_value = (
            original[was_observed][cell],
            column.imputed[chain, iteration, was_observed][cell],
        )
        record_number = column.rows[was_observed][cell] + 1
        raise InputError(
            f"the cells do not match: '{column.name}' is observed as "
            f"{column.format_value(old_value)} in record "
            f"{record_number}, but is {column.format_value(new_value)} in chain {imputations.chains[chain]}. "
            "Give every chain the same records in the same order; if the column is recomputed from others, "
            "declare it as derived"
        )


def describe_unimputed_cells(imputations: Imputations) -> list[str]:
    counts = {
        column.name: np.count_nonzero(np.isnan(np.delete(column.incomplete, column.rows)))
        for column in imputations.columns.values()
    }
    descriptions = [f"{name} ({count})" for name, count in counts.items() if count]
    return (
        [f"Missing cells that were never imputed are left out: {format_list(descriptions)}."]
        if descriptions
        else []
    )


def describe_similar_labels(imputations: Imputations) -> list[str]:
    """Return a note on imputed columns in which one category may be spelled in several ways."""
    names = [
        column.name
        for column in imputations.imputed_columns
        if column.levels and len(set(map(_fold_label, column.levels))) < len(column.levels)
    ]
    note = "Labels that differ only in letter case, width or a final period count as different categories"
    return [f"{note}: check {format_list(names)}."] if names else []


def _fold_label(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")
