"""The common representation of an imputer's run: traces and imputed cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from auditor.convergence import disclosure
from auditor.tables.errors import InputError, format_list
from auditor.tables.table import MAX_CODE_COUNT

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]

MAX_MAGNITUDE = 1e100


def require_bounded_values(name: str, values: FloatArray) -> None:
    """Raise `InputError` if the squares of `values` could overflow when summed."""
    if (np.abs(values) > MAX_MAGNITUDE).any():
        raise InputError(
            f"'{name}' has diverged: it holds values that are infinite or beyond {MAX_MAGNITUDE:g}"
        )


@dataclass(frozen=True, eq=False)
class Trace:
    """Summaries of one variable's imputed cells. `values` is summary × chain × iteration."""

    variable: str
    summaries: tuple[str, ...]
    chains: tuple[str, ...]
    iterations: IntArray
    values: FloatArray


@dataclass(frozen=True, eq=False)
class Column:
    """One variable's cells. A categorical variable holds indices into `levels`; a numeric one has no levels.

    `incomplete` is the column before imputation. `imputed` is chain × iteration × cell, for the records at
    `rows`.
    """

    name: str
    levels: tuple[str, ...] | None
    incomplete: FloatArray
    rows: IntArray
    imputed: FloatArray

    @property
    def observed_mask(self) -> BoolArray:
        is_observed = ~np.isnan(self.incomplete)
        is_observed[self.rows] = False
        return is_observed

    @property
    def observed(self) -> FloatArray:
        return self.incomplete[self.observed_mask]

    @cached_property
    def is_categorical(self) -> bool:
        """Whether the column has levels, or a few whole numbers that occur 3 times each on average."""
        codes = np.unique(self.observed)
        has_few_values = 0 < len(codes) <= min(MAX_CODE_COUNT, len(self.observed) / 3)
        return self.levels is not None or (has_few_values and bool((codes == np.round(codes)).all()))

    @cached_property
    def common_values(self) -> frozenset[float]:
        return disclosure.find_common_values(self.observed)

    @cached_property
    def distinct_values(self) -> FloatArray:
        """The sorted distinct values among the observed cells."""
        return np.unique(self.observed)

    @cached_property
    def is_numeric_identifier(self) -> bool:
        """Whether the column holds long whole numbers, none of which is common."""
        return (
            self.levels is None
            and not self.common_values
            and disclosure.could_be_identifier(self.incomplete[~np.isnan(self.incomplete)])
            and disclosure.could_be_identifier(self.imputed)
        )

    def is_withheld(self, value: float) -> bool:
        """Return whether printing `value` could identify a record."""
        if value in self.common_values or (self.levels is None and not disclosure.could_be_identifier(value)):
            return False
        # A value never observed is safe only in a column whose observed values are all common.
        return not 0 < len(self.common_values) == len(self.distinct_values)

    def format_value(self, value: float) -> str:
        """Return the text for `value`, or a placeholder. Every report prints data values through this."""
        if not self.is_withheld(value):
            return f"{value:.10g}" if self.levels is None else self.levels[int(value)]
        index = int(value) if self.levels else int(np.searchsorted(self.distinct_values, value))
        return f"(withheld value {index + 1})"

    def get_completed_values(self, rows: IntArray) -> FloatArray:
        """Return the observed and imputed values at the sorted `rows`, as chain × iteration × row."""
        values = np.tile(self.incomplete[rows], (*self.imputed.shape[:2], 1))
        values[..., np.isin(rows, self.rows)] = self.imputed[..., np.isin(self.rows, rows)]
        return values


@dataclass(frozen=True, eq=False)
class Imputations:
    """Imputed data sets. `iterations` is None if only the final iteration is known."""

    chains: tuple[str, ...]
    iterations: IntArray | None
    columns: dict[str, Column]

    @property
    def imputed_columns(self) -> list[Column]:
        return [column for column in self.columns.values() if column.rows.size]

    def resolve_name(self, name: str) -> str:
        """Return the only column name that equals `name` in any letter case, or else `name`."""
        matches = [candidate for candidate in self.columns if candidate.casefold() == name.casefold()]
        return matches[0] if len(matches) == 1 else name

    def get_column(self, name: str) -> Column:
        if (column := self.columns.get(self.resolve_name(name))) is None:
            raise InputError(f"there is no column '{name}' among {format_list(self.columns, 20)}")
        return column


@dataclass(frozen=True, eq=False)
class Run:
    """`is_deterministic` means that the imputer draws no noise, so that it iterates to a fixed point.

    `has_own_chains` is false if the chains are copies that `diagnose` made of one imputer.
    """

    traces: tuple[Trace, ...] = ()
    imputations: Imputations | None = None
    is_deterministic: bool = False
    has_own_chains: bool = True
