"""Reads workbooks, Parquet, and the data files of Stata, SAS and SPSS."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pyreadstat
lazy from python_calamine import CalamineWorkbook

from auditor.tables import headers
from auditor.tables.errors import InputError
from auditor.tables.headers import MAX_HEADER_ROW, Schema
from auditor.tables.table import Table, normalize_label, wrap_frame

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_READSTAT_READERS: dict[str, Callable[[Path], Any]] = {
    ".dta": lambda path: pyreadstat.read_dta(path),
    ".sas7bdat": lambda path: pyreadstat.read_sas7bdat(path),
    ".xpt": lambda path: pyreadstat.read_xport(path),
    ".sav": lambda path: pyreadstat.read_sav(path),
    ".zsav": lambda path: pyreadstat.read_sav(path),
    ".por": lambda path: pyreadstat.read_por(path),
}
BINARY_SUFFIXES = (*_WORKBOOK_SUFFIXES, *_PARQUET_SUFFIXES, *_READSTAT_READERS)


def read_binary(path: Path, schema: Schema) -> list[Table]:
    """Return the table of a data file, or one table for each sheet of a workbook that has a header."""
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        return _read_workbook(path, schema)
    with translate_reader_errors(path):
        if suffix in _PARQUET_SUFFIXES:
            return [wrap_frame(pd.read_parquet(path), path.stem)]
        frame, metadata = _READSTAT_READERS[suffix](path)
    for name, labels in metadata.variable_value_labels.items():
        # A measurement often has labels for a few special values, and must stay numeric.
        if frame[name].dropna().isin(list(labels)).all() and len(set(labels.values())) == len(labels):
            frame[name] = frame[name].map(labels)
    return [wrap_frame(frame, path.stem)]


@contextmanager
def translate_reader_errors(path: Path) -> Iterator[None]:
    """Raise `InputError` for a file that a library cannot parse. Each library has its own exception types."""
    try:
        yield
    except ImportError, MemoryError:
        raise
    except Exception as error:
        raise InputError(f"this is not a valid {path.suffix} file: {error}") from error


def _read_workbook(path: Path, schema: Schema) -> list[Table]:
    with translate_reader_errors(path), CalamineWorkbook.from_path(path) as workbook:
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in workbook.sheet_names
        }
    tables = [
        table
        for name, cells in sheets.items()
        if (
            table := _parse_sheet(
                pd.DataFrame(cells, dtype=object), name if len(sheets) > 1 else path.stem, schema
            )
        )
    ]
    if not tables:
        raise InputError(f"no sheet has a header among its first {MAX_HEADER_ROW} rows, and data below it")
    return tables


def _parse_sheet(cells: pd.DataFrame, name: str, schema: Schema) -> Table | None:
    sample = cells.head(3 * MAX_HEADER_ROW).to_numpy()
    rows = [[normalize_label(cell) for cell in row] for row in sample]
    known_indices = (index for index, row in enumerate(rows) if schema.is_header(row))
    index = next(known_indices, headers.infer_header_index(rows))
    if index is None or index + 1 == len(cells):
        return None
    body = cells.mask(cells == "").iloc[index + 1 :].infer_objects().set_axis(rows[index], axis="columns")
    # Only cells that hold text have a decimal mark.
    decimal_mark = headers.infer_decimal_mark(cell for cell in sample.flat if isinstance(cell, str))
    return Table(body.set_axis(pd.RangeIndex(index + 2, len(cells) + 1, name="row")), decimal_mark, name)
