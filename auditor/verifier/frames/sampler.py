"""Builds the frame for one call of `update(frame, rng)`, and reads the new values from its result."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from auditor.verifier.caller import UpdateCaller
from auditor.verifier.model import RecordModel
from auditor.verifier.runner import UNFINISHED, Outcome, build_error_outcome, build_outcome, make_hashable
from auditor.verifier.scripting.draws import DrawSource
from auditor.verifier.scripting.script import RunStopped
from auditor.verifier.support import Product, Support

# `timeout` applies to a call with up to this many rows, and grows in proportion beyond it.
_ROWS_PER_TIMEOUT = 100


class FrameRow(NamedTuple):
    record_index: int
    x: Any


class FrameSampler:
    def __init__(
        self,
        caller: UpdateCaller,
        records: pd.DataFrame,
        columns: Sequence[Hashable],
        models: Sequence[RecordModel],
        support: Support,
    ) -> None:
        self.caller, self.models, self._support = caller, models, support
        self._columns = list(columns)
        self._arrays: dict[Hashable, Any] = {
            name: series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
            for name, series in records.items()
        }
        self._passive_names = list(models[0].passive)
        self.has_returned = False

    def run_rows(self, rows: Sequence[FrameRow], source: DrawSource | None, max_draws: int) -> list[Outcome]:
        """Call the update on a frame of `rows`. If the call fails, every row has that outcome."""
        frame = self._build_frame(rows)
        self.caller.timeout_factor = max(1.0, len(rows) / _ROWS_PER_TIMEOUT)
        try:
            values, updated = self._read_result(
                frame, self.caller.call_update((frame,), source, max_draws), len(rows)
            )
            stored = [
                list(map(make_hashable, updated[name].tolist()))
                for name in self._passive_names
                if updated is not None
            ]
        except RunStopped:
            return [UNFINISHED] * len(rows)
        except (Exception, SystemExit) as error:
            return [build_error_outcome(error)] * len(rows)
        self.has_returned = True
        passives = zip(*stored, strict=True) if stored else [()] * len(rows)
        return [build_outcome(self._support, *pair) for pair in zip(values, passives, strict=True)]

    def _build_frame(self, rows: Sequence[FrameRow]) -> pd.DataFrame:
        indices = [row.record_index for row in rows]
        columns = {name: array.take(indices) for name, array in self._arrays.items()}
        states = [row.x if isinstance(self._support, Product) else (row.x,) for row in rows]
        for name, values in zip(self._columns, zip(*states, strict=True), strict=True):
            columns[name] = self._build_column(name, values)
        records = [self.models[index].build_record(x) for index, x in rows] if self._passive_names else []
        for name in self._passive_names:
            columns[name] = self._build_column(name, [record[name] for record in records])
        return pd.DataFrame(columns, copy=False)

    def _build_column(self, name: Hashable, values: Sequence[Any]) -> Any:
        """Return `values` as a column, which keeps a categorical dtype of `records` that has them all."""
        dtype = getattr(self._arrays.get(name), "dtype", None)
        if isinstance(dtype, pd.CategoricalDtype) and set(values) <= set(dtype.categories):
            return pd.Categorical(values, dtype=dtype)
        return np.array(values) if isinstance(values[0], float) else list(values)

    def _read_result(
        self, frame: pd.DataFrame, result: Any, row_count: int
    ) -> tuple[list[Any], pd.DataFrame | None]:
        """Return the new values, and the frame that holds the passives if the update maintains one."""
        result = frame if result is None else result
        if isinstance(result, pd.DataFrame | pd.Series) and result.index.sort_values().equals(
            pd.RangeIndex(row_count)
        ):
            result = result.sort_index()  # A grouped update may return the rows in another order.
        updated = None
        if isinstance(result, pd.DataFrame):
            updated = result if set(self._passive_names) <= set(result.columns) else None
            columns = [result[name].tolist() for name in self._columns]
        elif isinstance(result, tuple) and len(result) == len(self._columns) > 1:
            columns = [np.asarray(column).tolist() for column in result]
        else:
            array = np.array(result, dtype=object) if isinstance(result, list) else np.asarray(result)
            if array.size != row_count * len(self._columns) or (array.ndim and len(array) != row_count):
                raise ValueError(f"its result has shape {array.shape} for a frame of {row_count} rows")
            columns = array.reshape(row_count, -1).T.tolist()
        if any(len(column) != row_count for column in columns):
            raise ValueError(f"its result has {len(columns[0])} rows for a frame of {row_count} rows")
        columns = [list(map(make_hashable, column)) for column in columns]
        return (
            list(zip(*columns, strict=True)) if isinstance(self._support, Product) else columns[0]
        ), updated
