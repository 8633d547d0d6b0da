"""Decides which data values a report may print. The decision uses only how many records hold a value."""

import numpy as np
from numpy.typing import NDArray

# The threshold rule of statistical disclosure control: a value that one or two records hold identifies them.
MIN_RECORD_COUNT = 3
# An identifier recurs in repeated measurements, but then each of its many values has a small share of the
# records. Among more than this many categories, only those with at least 1 / this share are printed.
_MAX_LABEL_COUNT = 20
# A whole number of up to three digits is a code, a measurement or a row number. None of these names a person.
_MIN_NUMERIC_IDENTIFIER = 1000


def find_common_values(observed: NDArray[np.float64]) -> frozenset[float]:
    """Return the values that enough records hold for their labels to identify nobody."""
    values, counts = np.unique(observed, return_counts=True)
    is_common = counts >= MIN_RECORD_COUNT
    if len(values) > _MAX_LABEL_COUNT:
        is_common &= counts * _MAX_LABEL_COUNT >= len(observed)
    return frozenset(values[is_common].tolist())


def could_be_identifier(values: NDArray[np.float64] | float) -> bool:
    """Return whether all `values` are whole numbers with enough digits to identify a record."""
    return bool(np.all((values == np.round(values)) & (np.abs(values) >= _MIN_NUMERIC_IDENTIFIER)))
