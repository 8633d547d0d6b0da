"""Records the chains of a hand-written imputation loop."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from auditor.convergence import cells, traces
from auditor.convergence.run import Column, FloatArray, Imputations, IntArray, Run
from auditor.tables.errors import InputError, format_list


@dataclass(frozen=True, eq=False)
class _WrittenCells:
    """The cells of one column that one iteration filled or changed."""

    rows: IntArray
    values: FloatArray


class Recorder:
    """Keeps a copy of the imputed cells after each iteration, for `auditor.diagnose`.

        recorder = auditor.Recorder(incomplete)
        for chain in range(5):
            data = starting_values(incomplete)
            for _ in range(20):
                data = one_cycle(data)
                recorder.record(data, chain=chain)

    Data may be a data frame, a series, a dict of columns or an array, with NaN for a missing value.
    """

    def __init__(self, incomplete: Any) -> None:
        frame = _convert_to_frame(incomplete)
        self._index = frame.index
        self._encoders = {name: cells.ColumnEncoder(name, frame[name]) for name in frame.columns}
        self._incomplete = {name: encoder.encode(frame[name]) for name, encoder in self._encoders.items()}
        self._missing_rows = {
            name: np.flatnonzero(np.isnan(values)) for name, values in self._incomplete.items()
        }
        self._tolerances = {
            name: cells.compute_rounding_tolerance(values) for name, values in self._incomplete.items()
        }
        self._history: dict[str, dict[int, dict[str, _WrittenCells]]] = {}
        if not any(rows.size for rows in self._missing_rows.values()):
            raise InputError("the data have no missing values: create the Recorder before filling them")

    def record(self, completed: Any, chain: Hashable = 1, iteration: int | None = None) -> None:
        """Copy one chain's completed data. Iterations count from 1 unless you number them."""
        frame = self._align_frame(completed)
        snapshot = {name: self._extract_written_cells(name, frame[name]) for name in self._encoders}
        history = self._history.setdefault(str(chain), {})
        iteration_number = next(reversed(history), 0) + 1 if iteration is None else int(iteration)
        if iteration_number in history:
            raise InputError(
                f"iteration {iteration_number} of chain {chain} is already recorded: say which chain it is"
            )
        history[iteration_number] = snapshot

    def build_imputations(self) -> Imputations:
        if not self._history:
            raise InputError("nothing was recorded: call record() once in each iteration")
        traces.require_equal_sets(
            "iterations", {chain: set(history) for chain, history in self._history.items()}
        )
        iterations = sorted(next(iter(self._history.values())))
        columns = {name: self._build_column(name, iterations) for name in self._encoders}
        return Imputations(tuple(self._history), np.array(iterations), columns)

    def build_run(self) -> Run:
        imputations = self.build_imputations()
        return Run(tuple(traces.summarise_imputations(imputations)), imputations)

    def to_frame(self) -> pd.DataFrame:
        """Return the tidy trace, which `auditor diagnose` reads once it is saved as CSV."""
        return traces.build_tidy_frame(self.build_run().traces)

    def _align_frame(self, completed: Any) -> pd.DataFrame:
        frame = _convert_to_frame(completed)
        expected_shape = (len(self._index), len(self._encoders))
        is_unlabelled = not hasattr(completed, "keys") or isinstance(completed, pd.Series)
        if len(frame) != expected_shape[0] or (is_unlabelled and frame.shape != expected_shape):
            raise InputError(
                f"the cells do not match: expected data of shape {expected_shape}, not {frame.shape}"
            )
        if is_unlabelled:
            frame = frame.set_axis(list(self._encoders), axis="columns")
        if unmatched_names := sorted(set(frame.columns) ^ set(self._encoders)):
            raise InputError(
                f"the cells do not match: only one of the incomplete and the completed data has column "
                f"{format_list(unmatched_names)}. Give both the same columns, derived ones included"
            )
        is_reordered = isinstance(completed, pd.DataFrame | pd.Series) and not frame.index.equals(self._index)
        if is_reordered and frame.index.is_unique and self._index.is_unique:
            row_indices = frame.index.get_indexer(self._index)
            # A reset index carries no information about the order of the rows.
            if (row_indices >= 0).all() and not isinstance(frame.index, pd.RangeIndex):
                return frame.iloc[row_indices]
        return frame

    def _extract_written_cells(self, name: str, column: pd.Series) -> _WrittenCells:
        values = self._encoders[name].encode(column)
        rows = np.flatnonzero(
            cells.find_written_cells(self._incomplete[name], values, self._tolerances[name])
        )
        # These are usually the missing rows, whose index array all snapshots can share.
        return _WrittenCells(
            self._missing_rows[name] if len(rows) == len(self._missing_rows[name]) else rows, values[rows]
        )

    def _build_column(self, name: str, iterations: list[int]) -> Column:
        snapshots = [
            history[iteration][name] for history in self._history.values() for iteration in iterations
        ]
        overwritten_rows = [
            snapshot.rows for snapshot in snapshots if snapshot.rows is not self._missing_rows[name]
        ]
        rows = np.unique(np.concatenate([self._missing_rows[name], *overwritten_rows]))
        values = np.tile(self._incomplete[name][rows], (len(snapshots), 1))
        for row, snapshot in zip(values, snapshots, strict=True):
            row[np.searchsorted(rows, snapshot.rows)] = snapshot.values
        values_by_chain = values.reshape(len(self._history), len(iterations), len(rows))
        encoder, incomplete = self._encoders[name], self._incomplete[name]
        return cells.build_column(name, encoder, incomplete, rows, values_by_chain, list(self._history))


def _convert_to_frame(data: Any) -> pd.DataFrame:
    """Return `data` as a frame with string column names. Unnamed columns become x0, x1 and so on."""
    frame = pd.DataFrame(data)
    is_unnamed = isinstance(frame.columns, pd.RangeIndex)
    names = [f"x{name}" if is_unnamed else str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise InputError(
            f"columns share a name: {format_list({name for name in names if names.count(name) > 1})}"
        )
    return frame.set_axis(names, axis="columns")
