"""A table as read from a file, and the conversion of its columns to numbers and labels."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype

from auditor.tables.errors import InputError, format_list

MISSING_MARKERS = [
    *("", ".", "NA", "na", "Na", "<NA>", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "#NULL!"),
    # The extended missing values of Stata and SAS.
    *(f".{letter}" for letter in string.ascii_letters),
]
# Also matches a number with a currency sign, a percent sign, digit grouping or either decimal mark.
NUMBER_PATTERN = re.compile(r"[^\w(\[<>]{0,2}\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s?\W?")
# A column with at most this many distinct whole numbers may hold category codes, as on a 10-point scale.
MAX_CODE_COUNT = 10
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}
# Far below 2**53, so that conversion from a float is exact.
_MAX_COUNT = 10**12


def normalize_label(label: object) -> str:
    """Return one spelling for labels that display alike. A whole float, such as 1.0, becomes "1"."""
    text = str(int(label) if isinstance(label, float) and label.is_integer() else label)
    return unicodedata.normalize("NFC", text.replace("\N{NO-BREAK SPACE}", " ").strip())


@dataclass(frozen=True, eq=False)
class Table:
    """Unconverted cells. The index of `frame` locates each row in its source, and is named "line" or "row".

    `name` is the stem of the file name, or the name of the sheet in a workbook that has several.
    """

    frame: pd.DataFrame
    decimal_mark: str = "."
    name: str | None = None

    def rename_columns(self, headings: Sequence[str]) -> Self:
        """Apply `headings`, then drop empty rows, and unnamed columns, which hold row names or nothing."""
        if duplicates := [heading for heading, count in Counter(headings).items() if heading and count > 1]:
            raise InputError(f"columns share a name: {format_list(duplicates)}")
        frame = self.frame.set_axis(list(headings), axis="columns").drop(columns="", errors="ignore")
        frame = frame.dropna(how="all")
        if frame.empty:
            raise InputError("there are no rows below the header")
        return replace(self, frame=frame)

    def parse_labels(self, column: str, transform: Callable[[str], str] = str) -> pd.Series:
        """Return `column` as categorical text, with `transform` applied to each distinct label."""
        codes, labels = pd.factorize(self.frame[column])
        texts = np.array([*(transform(normalize_label(label)) for label in labels), ""], dtype=object)
        self.reject_cells((texts == "")[codes], column, "is empty")
        merged_codes, categories = pd.factorize(texts[:-1])
        return pd.Series(pd.Categorical.from_codes(merged_codes[codes], pd.Index(categories, dtype=object)))

    def parse_numbers(self, column: str) -> NDArray[np.float64]:
        values, is_invalid = self._convert_to_floats(column)
        self._reject_non_numbers(is_invalid, column)
        return values

    def parse_counts(self, column: str) -> NDArray[np.int64]:
        values = self.parse_numbers(column)
        self.reject_cells(np.isnan(values), column, "is empty")
        is_invalid = (values != np.round(values)) | (values < 0) | (values > _MAX_COUNT)
        self.reject_cells(is_invalid, column, "is not a count")
        return values.astype(np.int64)

    def parse_variable(self, column: str) -> pd.Series:
        """Return `column` as numbers or as categories. Text in a column of measurements is an error."""
        series = self.frame[column]
        if is_numeric_dtype(series) or isinstance(series.dtype, pd.CategoricalDtype):
            return series
        values, is_invalid = self._convert_to_floats(column)
        if not is_invalid.any():
            return pd.Series(values, series.index)
        codes, labels = pd.factorize(series)
        texts = pd.Series([normalize_label(label) for label in labels], dtype=object)
        is_number = texts.str.fullmatch(NUMBER_PATTERN)
        fraction_count = texts[is_number].str.contains(r"[.,]\d").sum()
        if is_number.mean() > 0.5 and (is_number.sum() > MAX_CODE_COUNT or fraction_count > 1):
            self._reject_non_numbers(is_invalid, column)
        categories = np.append(texts.mask(texts.isin(MISSING_MARKERS)), np.nan)
        return pd.Series(categories[codes], series.index, dtype=object)

    def reject_cells(self, is_invalid: NDArray[np.bool_], column: str, problem: str) -> None:
        """Raise `InputError` with the location and value of the first invalid cell, if there is one."""
        if is_invalid.any():
            row = int(is_invalid.argmax())
            value = self.frame[column].iloc[row]
            excerpt = "" if pd.isna(value) else f" ('{normalize_label(value)[:40]}')"
            raise InputError(f"{self.format_location(row)}: {column}{excerpt} {problem}")

    def format_location(self, row: int) -> str:
        return f"{self.frame.index.name} {self.frame.index[row]}"

    def _reject_non_numbers(self, is_invalid: NDArray[np.bool_], column: str) -> None:
        problem = f"is not a plain number with '{self.decimal_mark}' as its decimal mark, nor NA"
        self.reject_cells(is_invalid, column, problem)

    def _convert_to_floats(self, column: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return `column` as floats, and a mask of the cells that are neither numbers nor missing."""
        series = self.frame[column]
        if is_numeric_dtype(series):
            return series.to_numpy(dtype=float, na_value=np.nan), np.zeros(len(series), dtype=bool)
        codes, labels = pd.factorize(series)
        texts = pd.Series([*map(normalize_label, labels), ""], dtype=object)
        # The two marks are swapped, so that a point among decimal commas is rejected and not misread.
        translation = str.maketrans(",.−", ".,-") if self.decimal_mark == "," else str.maketrans("−", "-")
        numerals = texts.str.lower().replace(_BOOLEAN_DIGITS).str.translate(translation)
        is_missing = texts.isin(MISSING_MARKERS).to_numpy()
        values = pd.to_numeric(numerals.mask(is_missing), errors="coerce").to_numpy(dtype=float)
        return values[codes], (np.isnan(values) & ~is_missing)[codes]


def wrap_frame(frame: pd.DataFrame, name: str | None = None) -> Table:
    """Return a table whose rows are numbered from 1. Named index levels become columns."""
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    flat = frame.reset_index(levels) if levels else frame
    return Table(flat.set_axis(pd.RangeIndex(1, len(flat) + 1, name="row")), name=name)
