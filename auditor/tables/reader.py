"""Reads a table file of any supported format. The suffix of its name selects the format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from auditor.tables.binary import BINARY_SUFFIXES, read_binary
from auditor.tables.delimited import read_delimited
from auditor.tables.errors import InputError, format_list
from auditor.tables.headers import Schema
from auditor.tables.table import Table, normalize_label

MAX_FILE_BYTES = 2 * 10**9
_BINARY_SIGNATURES = {
    b"PK\x03\x04": "an Excel workbook (.xlsx) or another zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls)",
    b"\x1f\x8b": "a compressed file, as R's .rds and .RData are",
    b"PAR1\x15": "a Parquet file (.parquet)",
    b"<stata_dta>": "a Stata file (.dta)",
    b"$FL2@(#)": "an SPSS file (.sav)",
}


def read_table(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read delimited text, a workbook, Parquet, or a Stata, SAS or SPSS file into a data frame.

    The frame has a default index, and each column holds numbers or categories, with NaN for a missing value.
    Title rows, empty rows and unnamed columns are dropped.

    Raises:
        InputError: The file is unreadable or ambiguous. The message names the path and the cause.
    """
    with attribute_errors_to(path):
        tables = read_raw_tables(Path(path), Schema())
        # A sheet of one column beside a wider one holds notes.
        table, *other_tables = [sheet for sheet in tables if sheet.frame.shape[1] > 1] or tables
        if other_tables:
            names = format_list(sheet.name for sheet in (table, *other_tables))
            raise InputError(f"several sheets hold a table ({names}): save the data in a file of their own")
        table = table.rename_columns([normalize_label(heading) for heading in table.frame.columns])
        columns = {name: table.parse_variable(name) for name in table.frame.columns}
    return pd.DataFrame(columns).reset_index(drop=True).infer_objects()


def read_raw_tables(path: Path, schema: Schema) -> list[Table]:
    """Return the unconverted tables of a file. Only a workbook can have more than one."""
    try:
        require_readable_file(path)
        if path.suffix.lower() in BINARY_SUFFIXES:
            return read_binary(path, schema)
        _reject_binary_content(path)
        return [read_delimited(path, schema)]
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from error


def require_readable_file(path: Path) -> None:
    if not path.is_file():
        raise InputError("this is not a regular file" if path.exists() else "there is no such file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"the file is over the limit of {MAX_FILE_BYTES // 10**9} GB")


@contextmanager
def attribute_errors_to(source: object) -> Iterator[None]:
    """Set the `path` of an `InputError` raised in the block, if `source` is a path."""
    try:
        yield
    except InputError as error:
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        raise InputError(error.message, path) from error.__cause__


def _reject_binary_content(path: Path) -> None:
    with path.open("rb") as file:
        prefix = file.read(16)
    for signature, description in _BINARY_SIGNATURES.items():
        if prefix.startswith(signature):
            raise InputError(
                f"this is {description}, not delimited text: correct the suffix of its name, or save the "
                "table as CSV in UTF-8"
            )
