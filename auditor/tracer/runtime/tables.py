"""Reads and writes the cells of arrays, frames, lists and records as a matrix of floats."""

import dataclasses
import numbers
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from auditor.tracer.runtime.events import Array

_MISSING_LABELS = frozenset({"", "na", "n/a", "nan", "null", "."})
_NUMERIC_KINDS = "fiub"
_SCALAR_CLASSES = float, int, np.number, np.bool


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.Series, pandas.DataFrame))


def unwrap_indexer(value: Any) -> Any:
    """Return the frame or series behind `.loc`, `.iloc`, `.at` or `.iat`, and any other value as it is."""
    return value.obj if type(value).__module__ == "pandas.core.indexing" else value


def convert_to_floats(value: Any) -> Array | None:
    """Return a numeric scalar, array, series or frame as floats, without copying where possible."""
    if isinstance(value, _SCALAR_CLASSES):
        return np.asarray(value, dtype=float)
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in _NUMERIC_KINDS:
            return None
        is_masked = hasattr(value, "mask")
        return np.ma.filled(value.astype(float), np.nan) if is_masked else np.asarray(value, dtype=float)
    if is_pandas(value):
        with suppress(TypeError, ValueError):
            return np.asarray(value.to_numpy(dtype=float))
    elif isinstance(value, list | tuple) and value and isinstance(value[0], numbers.Real):
        with suppress(TypeError, ValueError):
            return np.array(value, dtype=float)
    return None


def get_fields(record: Any) -> list[Any]:
    """Return the keys, indices or attribute names of one record."""
    if isinstance(record, dict):
        return list(record)
    if isinstance(record, list | tuple):
        return list(range(len(record)))
    if dataclasses.is_dataclass(record):
        return [field.name for field in dataclasses.fields(record)]
    return list(getattr(record, "__dict__", None) or getattr(record, "__slots__", ()))


def get_cell(record: Any, name: Any) -> Any:
    if isinstance(record, dict):
        return record.get(name)
    return record[name] if isinstance(record, list | tuple | np.ndarray) else getattr(record, name, None)


def set_cell(record: Any, name: Any, value: Any) -> None:
    if isinstance(record, dict | list | np.ndarray):
        record[name] = value
    else:
        object.__setattr__(record, name, value)


class Codebook:
    """Gives each text label a number, the same in every execution."""

    def __init__(self) -> None:
        self._codes: dict[str, float] = {}

    def encode_cells(self, cells: Sequence[Any]) -> Array:
        with suppress(TypeError, ValueError):
            if (encoded := np.array(cells, dtype=float)).ndim == 1:
                return encoded
        values = np.array([_parse_number(cell) for cell in cells])
        # In a column of numbers, any other text marks a missing value.
        if np.isnan(values).all():
            for index, cell in enumerate(cells):
                if isinstance(cell, str) and cell.strip().lower() not in _MISSING_LABELS:
                    values[index] = self._codes.setdefault(cell, float(len(self._codes)))
        return values

    def decode_value(self, value: float, cells: Sequence[Any]) -> Any:
        """Return `value` in the type that the column of `cells` uses."""
        examples: list[Any] = [cell for cell in cells if isinstance(cell, str | numbers.Real)]
        if not examples or not isinstance(examples[0], str):
            return int(value) if examples and type(examples[0]) is int and value.is_integer() else value
        if any(cell in self._codes for cell in examples):
            return list(self._codes)[int(value)]
        return str(int(value)) if value.is_integer() else repr(value)


def _parse_number(cell: Any) -> float:
    try:
        return float(cell)
    except TypeError, ValueError:
        return np.nan


@dataclasses.dataclass
class Table:
    """A user's object, seen as a matrix with one row for each row of the data."""

    owner: Any
    matrix: Array
    names: Sequence[Any]
    codebook: Codebook
    is_records: bool = False

    def set_cells(self, index: int, rows: Array, values: Array) -> None:
        owner, name = self.owner, self.names[index]
        if is_pandas(owner):
            series = owner.iloc[:, index] if owner.ndim == 2 else owner
            cells = values if series.dtype.kind in _NUMERIC_KINDS else self._decode(values, series.tolist())
            if series.dtype.kind in "iub" and (values % 1 == 0).all():
                cells = values.astype(bool if series.dtype.kind == "b" else int)
            owner.iloc[(rows, index) if owner.ndim == 2 else rows] = cells
        elif isinstance(owner, np.ndarray):
            _make_writeable(owner)
            if owner.dtype.names:
                vector = owner[name]
            else:
                vector = (
                    owner
                    if owner.ndim == 1
                    else owner[:, index]
                    if len(owner) == len(self.matrix)
                    else owner[index]
                )
            vector[rows] = (
                values if vector.dtype.kind in _NUMERIC_KINDS else self._decode(values, vector.tolist())
            )
        elif self.is_records:
            decoded = self._decode(values, [get_cell(record, name) for record in owner])
            for row, cell in zip(rows.tolist(), decoded, strict=True):
                if isinstance(record := owner[row], tuple):
                    fields = [*record[:name], cell, *record[name + 1 :]]
                    owner[row] = tuple.__new__(type(record), fields)
                else:
                    set_cell(record, name, cell)
        else:
            for row, cell in zip(rows.tolist(), self._decode(values, owner), strict=True):
                owner[row] = cell

    def _decode(self, values: Array, cells: Sequence[Any]) -> list[Any]:
        distinct = list(dict.fromkeys(cell for cell in cells if isinstance(cell, str))) or cells[:50]
        return [self.codebook.decode_value(value, distinct) for value in values.tolist()]


def _make_writeable(array: Array) -> None:
    if isinstance(array.base, np.ndarray):
        _make_writeable(array.base)
    array.flags.writeable = True


def count_rows(value: Any) -> int:
    """Return the length of a value that can be a table, or 0."""
    if isinstance(value, np.ndarray):
        return len(value) if value.ndim in (1, 2) else 0
    return len(value) if type(value) is list or is_pandas(value) else 0


def read_table(value: Any, row_count: int, codebook: Codebook) -> Table | None:
    """Return `value` as a table of `row_count` rows, or None if it is not one."""
    if isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] == row_count != len(value):
        transposed = convert_to_floats(value)
        return None if transposed is None else Table(value, transposed.T, range(len(value)), codebook)
    if count_rows(value) != row_count:
        return None
    if type(value) is list and not isinstance(value[0], str | numbers.Real | None):
        fields = get_fields(value[0])
        if not fields or any(type(record) is not type(value[0]) for record in value):
            return None
        with suppress(IndexError):
            vectors = [codebook.encode_cells([get_cell(record, name) for record in value]) for name in fields]
            return Table(value, np.column_stack(vectors), fields, codebook, is_records=True)
        return None
    matrix = convert_to_floats(value)
    names: Sequence[Any]
    if is_pandas(value):
        names = value.columns if value.ndim == 2 else [value.name]
        if matrix is None:
            parts = [part for _, part in value.items()] if value.ndim == 2 else [value]
            matrix = np.column_stack([_encode_vector(part, codebook) for part in parts])
    elif isinstance(value, np.ndarray) and value.dtype.names:
        names = value.dtype.names
        matrix = np.column_stack([_encode_vector(value[name], codebook) for name in names])
    else:
        if matrix is None:
            is_matrix = isinstance(value, np.ndarray) and value.ndim == 2
            matrix = np.column_stack(
                [_encode_vector(part, codebook) for part in (value.T if is_matrix else [value])]
            )
        names = range(matrix.size // row_count)
    return Table(value, matrix.reshape(row_count, -1), names, codebook)


def _encode_vector(vector: Any, codebook: Codebook) -> Array:
    values = convert_to_floats(vector)
    return codebook.encode_cells(list(vector)) if values is None else values
