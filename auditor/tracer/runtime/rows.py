"""Follows which rows of the data a vector or a scalar belongs to, from the subscripts that select them."""

from typing import Any

import numpy as np

from auditor.tracer.runtime.dataset import Dataset
from auditor.tracer.runtime.events import Array
from auditor.tracer.runtime.tables import count_rows, is_pandas, unwrap_indexer


class RowTracker:
    def __init__(self, dataset: Dataset | None) -> None:
        self._dataset = dataset
        self.row_count = dataset.row_count if dataset else -1
        columns = dataset.incomplete_columns if dataset else []
        self.missing_counts = {column.missing_rows.size for column in columns}
        self._all_rows = np.arange(max(self.row_count, 0))
        self._observed_sets = [np.flatnonzero(~column.is_missing) for column in columns]
        self._observed_sets += [np.flatnonzero(dataset.is_complete_row)] if dataset else []
        self._fit_lengths = {self.row_count, *(len(rows) for rows in self._observed_sets)} - {0}
        # The latest selection of each length.
        self._selections = {column.missing_rows.size: column.missing_rows for column in columns}
        # The row that a row-by-row loop is working on.
        self.current_row: int | None = None

    def observe_subscript(self, container: Any, index: Any, result: Any) -> None:
        if self._dataset is None:
            return
        owner = unwrap_indexer(container)
        length = count_rows(owner) or (len(owner) if isinstance(owner, np.ndarray) and owner.ndim else 0)
        base = self._all_rows if length == self.row_count else self._selections.get(length)
        if base is None:
            return
        selector = index[0] if type(index) is tuple and index else index
        if isinstance(selector, int | np.integer):
            if length == self.row_count or length in self.missing_counts:
                uses_labels = is_pandas(owner) and (owner is container or not container.name.startswith("i"))
                position = owner.index.get_indexer_for([selector])[0] if uses_labels else selector
                self.current_row = int(base[position])
        elif not self.observe_labels(result) and (
            isinstance(selector, np.ndarray | list) or is_pandas(selector)
        ):
            positions = np.asarray(selector)
            if positions.ndim == 1 and (
                len(positions) == length
                if positions.dtype.kind == "b"
                else positions.dtype.kind in "iu" and (np.abs(positions) < length).all()
            ):
                rows = base[positions]
                self._selections[len(rows)] = rows

    def get_missing_rows(self, length: int | None) -> Array | None:
        """Return the rows that a loop of `length` iterations goes through, if it is one over missing rows."""
        return self._selections.get(length) if length in self.missing_counts else None

    def locate_labels(self, labels: Any) -> Array | None:
        """Return the data rows that a pandas index names, if it is a part of the data's own index."""
        known = self._dataset.row_labels if self._dataset else None
        if known is None or labels is None or (labels.nlevels, labels.dtype) != (known.nlevels, known.dtype):
            return None
        if len(labels) == self.row_count and labels.equals(known):
            return self._all_rows
        rows = known.get_indexer(labels)
        return None if (rows < 0).any() else rows

    def observe_labels(self, value: Any) -> bool:
        """Register the rows of a pandas object by its index, and return whether that was possible."""
        # A plain range is what `reset_index` leaves, and names no rows.
        if not is_pandas(value) or type(value.index).__name__ == "RangeIndex":
            return False
        rows = self.locate_labels(value.index)
        if rows is not None and rows is not self._all_rows:
            self._selections[len(rows)] = rows
        return rows is not None

    def locate_elements(self, shape: tuple[int, ...]) -> Array:
        """Return the data row of each element of an array of `shape`, or -1 where it is unknown."""
        if not shape:
            return np.asarray(-1 if self.current_row is None else self.current_row)
        if self.current_row is None or shape[0] in self.missing_counts:
            for axis, length in sorted(enumerate(shape), key=lambda item: item[1] not in self.missing_counts):
                rows = self._all_rows if length == self.row_count else self._selections.get(length)
                if rows is not None:
                    return np.broadcast_to(rows.reshape((-1,) + (1,) * (len(shape) - axis - 1)), shape)
        return np.broadcast_to(-1 if self.current_row is None else self.current_row, shape)

    def is_fit_length(self, length: int) -> bool:
        """Return whether an axis of `length` runs over rows that a model can be fitted on."""
        if length in self._fit_lengths:
            return True
        rows = self._selections.get(length) if self.current_row is None else None
        return (
            self._dataset is not None and rows is not None and bool(self._dataset.is_complete_row[rows].any())
        )

    def forget_short_selections(self, coefficient_count: int) -> None:
        """Keep a draw of coefficients from being taken for rows that an earlier step happened to select."""
        for length in range(1, coefficient_count + 2):
            if length not in self.missing_counts:
                self._selections.pop(length, None)

    def get_row_maps(self, length: int) -> list[Array]:
        maps = [self._all_rows, self._selections.get(length), *self._observed_sets]
        return [rows for rows in maps if rows is not None and len(rows) == length]

    def is_row_count(self, length: int) -> bool:
        return length in self._fit_lengths or length in self.missing_counts
