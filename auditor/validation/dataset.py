"""The user's data frame and its encoding as a matrix of floats."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_any_real_numeric_dtype, is_bool_dtype

from auditor.validation.arrays import BoolArray, FloatArray
from auditor.validation.errors import ValidationError

MAX_COLUMNS = 2000
MIN_OBSERVED = 4
# The code of a label that the categorical column does not have.
UNKNOWN_LEVEL = -1


@dataclass(frozen=True, eq=False)
class Dataset:
    """A private copy of the data.

    `values` is row × column, with level codes in categorical columns and NaN in missing cells.
    `levels` has an entry for each categorical column index.
    """

    frame: pd.DataFrame
    values: FloatArray
    levels: dict[int, pd.Index]
    masked_columns: tuple[int, ...]
    notes: tuple[str, ...]

    @property
    def observed(self) -> BoolArray:
        return ~np.isnan(self.values)

    def get_name(self, column: int) -> str:
        return str(self.frame.columns[column])

    def get_observed_values(self, column: int) -> FloatArray:
        values = self.values[:, column]
        return values[~np.isnan(values)]


def build_dataset(data: pd.DataFrame, columns: Iterable[Hashable] | None) -> Dataset:
    _check_frame(data)
    frame = data.copy()
    for index, (_, series) in enumerate(data.items()):
        if series.dtype == object and infer_dtype(series) in ("integer", "floating", "mixed-integer-float"):
            frame.isetitem(index, series.to_numpy(dtype=float, na_value=np.nan))
    try:
        levels = {
            index: _get_levels(series)
            for index, (_, series) in enumerate(frame.items())
            if not (is_any_real_numeric_dtype(series) or is_bool_dtype(series))
            or isinstance(series.dtype, pd.CategoricalDtype)
        }
    except TypeError as error:
        raise ValidationError(f"data must hold numbers or labels: {error}") from error
    values = encode_frame(frame, levels)
    if (is_infinite := np.isinf(values).any(axis=0)).any():
        raise ValidationError(f"data has infinite values in {frame.columns[is_infinite].tolist()}")
    if (is_empty := np.isnan(values).all(axis=0)).any():
        raise ValidationError(
            f"data has no observed values in {frame.columns[is_empty].tolist()}: remove them"
        )
    masked_columns, notes = _select_columns(frame, columns)
    for index in masked_columns:
        dtype = frame.dtypes.iloc[index]
        # NumPy's integers cannot hold NaN, and Booleans cannot hold the output of a numeric imputer.
        if dtype.kind == "b" or (isinstance(dtype, np.dtype) and dtype.kind in "iu"):
            frame.isetitem(index, values[:, index].copy())
    notes += tuple(
        f"Column {frame.columns[index]!r} has labels that differ only in letter case or surrounding spaces. "
        "They count as different levels."
        for index, labels in levels.items()
        if len({str(label).strip().casefold() for label in labels}) < len(labels)
    )
    return Dataset(frame, values, levels, masked_columns, notes)


def encode_frame(frame: pd.DataFrame, levels: dict[int, pd.Index]) -> FloatArray:
    """Raise `ValueError` or `TypeError` if a numeric column holds anything but numbers."""
    if not levels:
        return frame.to_numpy(dtype=float, na_value=np.nan, copy=True)
    values = np.empty(frame.shape)
    for index, (_, series) in enumerate(frame.items()):
        if index in levels:
            values[:, index] = np.where(series.isna(), np.nan, levels[index].get_indexer(pd.Index(series)))
        else:
            values[:, index] = series.to_numpy(dtype=float, na_value=np.nan)
    return values


def find_columns(frame: pd.DataFrame, names: Iterable[Hashable], parameter: str) -> tuple[int, ...]:
    """Return the sorted indices of the columns `names`. A string is one name."""
    requested = [names] if isinstance(names, str) else list(names)
    indices: dict[Hashable, int] = {name: index for index, name in enumerate(frame.columns)}
    if not requested:
        raise ValidationError(f"{parameter} is empty")
    if unknown := [name for name in requested if name not in indices]:
        raise ValidationError(f"{parameter} names {unknown}, but data has the columns {list(indices)[:30]}")
    return tuple(sorted({indices[name] for name in requested}))


def _check_frame(data: object) -> None:
    if not isinstance(data, pd.DataFrame):
        raise ValidationError(f"data must be a pandas DataFrame, got {type(data).__name__}")
    if data.empty:
        raise ValidationError(f"data is empty: its shape is {data.shape}")
    if data.shape[1] > MAX_COLUMNS:
        raise ValidationError(f"data has {data.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}")
    if data.columns.has_duplicates:
        raise ValidationError(
            f"data has duplicate columns: {data.columns[data.columns.duplicated()].tolist()}"
        )


def _get_levels(series: pd.Series) -> pd.Index:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.categories
    return pd.factorize(series)[1]


def _select_columns(
    frame: pd.DataFrame, columns: Iterable[Hashable] | None
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Return the columns to mask, and a note for each incomplete column that cannot be masked."""
    if columns is not None:
        candidates = find_columns(frame, columns, "columns")
    elif not (candidates := tuple(np.flatnonzero(frame.isna().any()).tolist())):
        raise ValidationError("data has no missing values, so columns must name the columns to mask")
    problems = {
        index: f"Column {frame.columns[index]!r} cannot be masked: {reason}."
        for index in candidates
        if (reason := _explain_unmaskable(frame.iloc[:, index]))
    }
    if problems and (columns is not None or len(problems) == len(candidates)):
        raise ValidationError(" ".join(problems.values()))
    return tuple(index for index in candidates if index not in problems), tuple(problems.values())


def _explain_unmaskable(series: pd.Series) -> str | None:
    if series.dtype.kind in "mM":
        return "it holds dates or durations, which must be converted to numbers"
    if series.count() < MIN_OBSERVED:
        return f"it has {series.count()} observed values, fewer than {MIN_OBSERVED}"
    return "its observed values are all equal" if series.nunique() < 2 else None
