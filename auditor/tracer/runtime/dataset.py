"""The incomplete data: found by value among the program's live objects, and edited there."""

import dataclasses
import itertools
import sys
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from auditor.tracer.runtime.events import MAX_STORED_ROWS, Array, Key
from auditor.tracer.runtime.scales import IDENTITY, Scale, fit_scale
from auditor.tracer.runtime.tables import Codebook, Table, is_pandas, read_table

# Data is rarely nested deeper than an attribute of an item of a variable.
_MAX_SEARCH_DEPTH = 3
_UNNAMED = "<data>"


@dataclass(eq=False)
class Column:
    index: int
    name: str
    values: Array
    # The transformations of the column that the program holds beside it.
    scales: list[Scale] = field(default_factory=lambda: [IDENTITY])
    # The program computed it from other columns, before their missing values were filled.
    is_derived: bool = False
    # Complete vectors with the same observed values: simulated true values, or the column with its missing
    # codes.
    precursors: list[Array] = field(default_factory=list)

    @cached_property
    def is_missing(self) -> Array:
        return np.isnan(self.values)

    @cached_property
    def missing_rows(self) -> Array:
        return np.flatnonzero(self.is_missing)

    @cached_property
    def levels(self) -> Array:
        return np.unique(self.values[~self.is_missing])


@dataclass
class Dataset:
    columns: list[Column]
    # The event after which the data has all its columns and all its missing values.
    entry_key: Key
    codebook: Codebook
    # The pandas index of the data, if it has one with unique labels.
    row_labels: Any = None

    @property
    def row_count(self) -> int:
        return len(self.columns[0].values)

    def build_matrix(self) -> Array:
        return np.column_stack([column.values for column in self.columns])

    @cached_property
    def incomplete_columns(self) -> list[Column]:
        return [column for column in self.columns if column.missing_rows.size]

    @cached_property
    def is_complete_row(self) -> Array:
        return np.asarray(~np.any([column.is_missing for column in self.columns], axis=0))

    @cached_property
    def editable_rows(self) -> Array:
        """The complete rows that an experiment may change, in a fixed random order.

        A fifth of them stays as it is, so that columns can still be recognised.
        """
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.is_complete_row[:MAX_STORED_ROWS]))
        return rows[len(rows) // 5 :]


def find_live_tables(
    roots: Iterable[Any], project_files: Container[str], row_count: int, codebook: Codebook
) -> list[tuple[str, Table]]:
    """Return the tables among `roots` and the variables of the project's running frames, with their names."""
    named = [*_iterate_variables(project_files), *(("", root) for root in roots)]
    tables, visited = [], set()
    for _ in range(_MAX_SEARCH_DEPTH + 1):
        children: list[tuple[str, Any]] = []
        for name, value in named:
            if id(value) in visited or isinstance(value, type | ModuleType) or callable(value):
                continue
            visited.add(id(value))
            if table := read_table(value, row_count, codebook):
                tables.append((name, table))
            elif isinstance(value, dict):
                children += [(key if isinstance(key, str) else name, item) for key, item in value.items()]
            elif isinstance(value, list | tuple):
                children += [(name, item) for item in value if not isinstance(item, float | int | str)]
            elif dataclasses.is_dataclass(value):
                children += [
                    (item.name, getattr(value, item.name, None)) for item in dataclasses.fields(value)
                ]
            elif not is_pandas(value):
                children += getattr(value, "__dict__", {}).items()
        named = children
    return tables


def _iterate_variables(project_files: Container[str]) -> Iterator[tuple[str, Any]]:
    frame: FrameType | None = sys._getframe()
    # The frames below the re-execution hold the caller's own data, which must stay as it is.
    while frame and frame.f_globals.get("__name__") != f"{__package__}.programs":
        if frame.f_code.co_filename in project_files:
            variables = {**frame.f_globals, **frame.f_locals}
            yield from ((name, value) for name, value in variables.items() if not name.startswith("__"))
        frame = frame.f_back


def build_dataset(tables: list[tuple[str, Table]], entry_key: Key, codebook: Codebook) -> Dataset | None:
    """Merge the vectors of `tables` into distinct columns. Return None if none of them is incomplete."""
    vectors = [
        (label if isinstance(label, str) else _name_vector(name, label, table), table.matrix[:, index].copy())
        for name, table in sorted(tables, key=lambda item: not any(isinstance(n, str) for n in item[1].names))
        for index, label in enumerate(table.names)
    ]
    vectors = [
        (name, values) for name, values in vectors if len(set(values[np.isfinite(values)].tolist())) > 1
    ]
    is_complete = ~np.any([np.isnan(values) for _, values in vectors], axis=0)
    if is_complete.all():
        return None
    columns: list[Column] = []
    by_ranks: dict[bytes, list[Column]] = {}
    for name, values in vectors:
        is_mask = set(values.tolist()) == {0, 1} and len(set(values[is_complete].tolist())) == 1
        is_identifier = (values % 1 == 0).all() and (np.diff(values) > 0).all()
        if is_mask or is_identifier:
            continue
        similar = by_ranks.setdefault(np.argsort(values, kind="stable").tobytes(), [])
        for column in similar:
            if (np.isnan(values) == column.is_missing).all() and (scale := fit_scale(column.values, values)):
                column.scales += [scale] * (scale not in column.scales)
                break
        else:
            columns.append(Column(len(columns), name, values))
            similar.append(columns[-1])
    columns = _merge_precursors(columns)
    indices = [
        table.owner.index for _, table in tables if is_pandas(table.owner) and np.isnan(table.matrix).any()
    ]
    return Dataset(
        columns, entry_key, codebook, next((index for index in indices[::-1] if index.is_unique), None)
    )


def _merge_precursors(columns: list[Column]) -> list[Column]:
    kept = list(columns)
    for column, other in itertools.product(columns, repeat=2):
        is_pair = column.missing_rows.size and not other.missing_rows.size and other in kept
        if is_pair and np.array_equal(column.values[~column.is_missing], other.values[~column.is_missing]):
            column.precursors.append(other.values)
            column.name = other.name if column.name.startswith(_UNNAMED) else column.name
            kept.remove(other)
    for index, column in enumerate(kept):
        column.index = index
    return kept


def _name_vector(variable: str, label: Any, table: Table) -> str:
    return (variable or _UNNAMED) + (f"[:, {label}]" if len(table.names) > 1 else "")


def apply_edits(
    dataset: Dataset, tables: list[tuple[str, Table]], edits: dict[int, dict[int, float]]
) -> None:
    """Write `edits` into every live copy of their columns."""
    images = {
        _compute_signature(scale.apply(dataset.columns[index].values)): (index, scale)
        for index in edits
        for scale in dataset.columns[index].scales
    }
    # Tables can share memory, so all are matched before any is changed.
    matches = [
        (table, position, *match)
        for _, table in tables
        for position, vector in enumerate(table.matrix.T)
        if (match := images.get(_compute_signature(vector)))
    ]
    for table, position, index, scale in matches:
        rows, values = np.array(list(edits[index])), np.array(list(edits[index].values()))
        table.set_cells(position, rows, scale.apply(values))


def _compute_signature(vector: Array) -> bytes:
    """Return bytes that are equal for vectors which differ only by rounding or by the sign of NaN or zero."""
    return np.where(np.isnan(vector), np.inf, vector.round(12) + 0.0).astype(np.float32).tobytes()
