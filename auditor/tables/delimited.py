"""Reads delimited text as R, Stata, SAS, SPSS, pandas and spreadsheets save it."""

import csv
import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from auditor.tables import headers
from auditor.tables.errors import InputError
from auditor.tables.headers import MAX_HEADER_ROW, Schema
from auditor.tables.table import MISSING_MARKERS, Table

_ENCODING = "utf-8-sig"
# Commas come last, because they are also decimal marks.
_SEPARATORS = "\t;|,"
# The header, the row names and the decimal mark are inferred from this many leading characters.
_SAMPLE_LENGTH = 500_000


@dataclass(frozen=True)
class _Header:
    line_number: int
    separator: str
    headings: list[str]


def read_delimited(path: Path, schema: Schema) -> Table:
    try:
        return _parse_file(path, schema)
    except UnicodeDecodeError as error:
        raise InputError("the file is not UTF-8 text: save it as CSV in UTF-8") from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise InputError(
            "the rows do not fit the header: look for a decimal comma between commas, or an unclosed "
            f"quotation mark. Counting from below the header: {str(error).strip()}"
        ) from error


def _parse_file(path: Path, schema: Schema) -> Table:
    with path.open(encoding=_ENCODING) as file:
        lines = file.read(_SAMPLE_LENGTH).split("\n")
    if not any(line.strip() for line in lines):
        raise InputError("the file is empty")
    header = _find_known_header(lines, schema) or _infer_header(lines)
    sample = [row for row in _split_lines(lines[header.line_number :], header.separator) if any(row)]
    if not sample:
        raise InputError("there are no rows below the header")
    headings = _add_unnamed_columns(header.headings, sample)
    label_columns = schema.find_label_columns(headings)
    keys = {str(index): index in label_columns for index in range(len(headings))}
    decimal_mark = headers.infer_decimal_mark((field for row in sample for field in row), header.separator)
    with (
        path.open(encoding=_ENCODING) as file,
        warnings.catch_warnings(action="error", category=pd.errors.ParserWarning),
    ):
        # Not `skiprows`, which would continue a quoted field from a quotation mark in a title.
        for _ in range(header.line_number):
            file.readline()
        frame = pd.read_csv(
            file,
            sep=header.separator,
            decimal=decimal_mark,
            names=list(keys),
            index_col=False,
            dtype={key: "category" for key, is_label in keys.items() if is_label},
            na_values={key: [""] if is_label else MISSING_MARKERS for key, is_label in keys.items()},
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    frame.index = pd.RangeIndex(header.line_number + 1, header.line_number + 1 + len(frame), name="line")
    return Table(frame.set_axis(headings, axis="columns"), decimal_mark, path.stem)


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[field.strip() for field in row] for row in rows]


def _split_leading_lines(lines: list[str], separator: str) -> list[list[str]]:
    """Split each line by itself, so that an unclosed quotation mark in a title affects no other line."""
    return [_split_lines([line], separator)[0] for line in lines[: 3 * MAX_HEADER_ROW]]


def _find_known_header(lines: list[str], schema: Schema) -> _Header | None:
    # A title may mention the columns, so spaces separate them only if nothing else does.
    for separators in (_SEPARATORS, " "):
        for line_number, line in enumerate(lines[:MAX_HEADER_ROW], start=1):
            for separator in separators:
                fields = _split_lines([line], separator)[0]
                if sum(map(bool, fields)) > 1 and schema.is_header(fields):
                    return _Header(line_number, separator, fields)
    return None


def _infer_header(lines: list[str]) -> _Header:
    """Use the first separator that splits both the header and the typical row. Otherwise read one column."""
    is_split = False
    for separator in f"{_SEPARATORS} ":
        rows = _split_leading_lines(lines, separator)
        if headers.measure_width(rows) < 2:
            continue
        is_split = True
        index = headers.infer_header_index(rows)
        if index is not None and len(rows[index]) > 1:
            return _Header(index + 1, separator, rows[index])
    rows = _split_leading_lines(lines, ",")
    if is_split or (index := headers.infer_header_index(rows)) is None:
        raise InputError(
            f"there is no header among the first {MAX_HEADER_ROW} lines: add a row of column names, "
            "with the same separator as the data"
        )
    return _Header(index + 1, ",", rows[index])


def _add_unnamed_columns(headings: list[str], sample: list[list[str]]) -> list[str]:
    """Rows are longer than the header if they end in a separator, or start with write.table's row name."""
    # The last row of the sample may be truncated.
    rows = sample[:-1] or sample
    extra_count = min(map(len, rows)) - len(headings)
    if not any(field for row in rows for field in row[len(headings) :]):
        return headings + [""] * extra_count
    has_row_names = extra_count == 1 and len({row[0] for row in rows}) == len(rows)
    return ["", *headings] if has_row_names else headings
