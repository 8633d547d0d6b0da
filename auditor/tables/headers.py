"""Finds the header row and the decimal mark in a sample of rows, from text or from a sheet."""

import re
from collections.abc import Iterable, Sequence
from statistics import median_high

from auditor.tables.table import MISSING_MARKERS, NUMBER_PATTERN

# The header must be among this many leading rows.
MAX_HEADER_ROW = 50
_COMMA_NUMBER = re.compile(r"[-+−]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)
_POINT_NUMBER = re.compile(r"[-+−]?\d*\.\d+(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")


class Schema:
    """What a caller knows about the headings of its tables. This base class knows nothing."""

    def is_header(self, fields: Sequence[str]) -> bool:
        """Return whether `fields` are certainly the header row."""
        return False

    def find_label_columns(self, headings: Sequence[str]) -> set[int]:
        """Return the indices of the columns whose text is kept verbatim, even if it is "NA" or "007"."""
        return set()


def measure_width(rows: Iterable[Sequence[str]]) -> int:
    """Return the median number of fields in the rows that are not empty."""
    return median_high([len(row) for row in rows if any(row)] or [0])


def infer_header_index(rows: Sequence[Sequence[str]]) -> int | None:
    """Return the index of the header among title rows and data rows, or None if there is no header.

    A header names most of the columns that hold values, and is not mostly numbers. If several such rows
    precede a body of numbers, the last is the header and the others are titles.
    """
    body = [row for row in rows if any(row)][1:]
    width = len({index for row in body[len(body) // 2 :] for index, field in enumerate(row) if field})
    has_numbers = any(_count_numbers(row) for row in body[len(body) // 2 :])
    header_index = None
    for index, row in enumerate(rows[:MAX_HEADER_ROW]):
        fields = [field for field in row if field]
        if header_index is not None:
            is_data = _count_numbers(fields) or any(field in MISSING_MARKERS for field in fields)
            if fields and (is_data or not has_numbers):
                break
            if len(fields) >= sum(map(bool, rows[header_index])):
                header_index = index
        elif 2 * len(fields) > width or (len(row) == 2 and fields and not row[0]):
            # pandas names the columns of an array 0, 1, 2 and so on.
            if 2 * _count_numbers(fields) > len(fields) and fields != list(map(str, range(len(fields)))):
                return None
            header_index = index
    return header_index


def infer_decimal_mark(fields: Iterable[str], separator: str = "") -> str:
    """Return the mark that most of the distinct fractional numbers among `fields` use."""
    distinct_fields = set(fields)
    comma_numbers = [field for field in distinct_fields if _COMMA_NUMBER.fullmatch(field)]
    if len(comma_numbers) <= sum(bool(_POINT_NUMBER.fullmatch(field)) for field in distinct_fields):
        return "."
    # 1,234 may have a thousands separator, except in a file that is separated by semicolons.
    return "," if separator == ";" or not all(map(_GROUPED_THOUSANDS.fullmatch, comma_numbers)) else "."


def _count_numbers(fields: Sequence[str]) -> int:
    return sum(bool(NUMBER_PATTERN.fullmatch(field)) for field in fields)
