"""Gives complete rows the current values of incomplete ones. Each twin must enter a fit as its original
does.
"""

from dataclasses import dataclass

import numpy as np

from auditor.tracer.experiments.fits import Fit
from auditor.tracer.experiments.study import Study
from auditor.tracer.runtime.events import Array, Intervention, Key, Reduction, find_differences
from auditor.tracer.runtime.executor import Execution

# Twins of complete rows show which design columns are functions of the row alone.
_CONTROL_COUNT = 3
_MAX_TWIN_COUNT = 150
# A twin keeps its own value in a column with so few levels where possible, so that groups keep their sizes.
_MAX_GROUP_LEVELS = 4


@dataclass
class TwinRun:
    execution: Execution
    # The twin row of each requested record, by its bytes.
    twin_rows: dict[bytes, int]
    control_pairs: list[tuple[int, int]]

    def read_design(self, fit: Fit, row_count: int) -> Array | None:
        """Return the design of `fit` in this run, with one row for each data row, and NaN where it has
        none.
        """
        event = self.execution.log.by_key.get(fit.anchor.key)
        if not isinstance(event, Reduction) or len(event.row_maps) != len(fit.anchor.row_maps):
            return None
        design = event.operands[fit.design_index]
        rows = event.row_maps[
            next(i for i, rows in enumerate(fit.anchor.row_maps) if np.array_equal(rows, fit.rows))
        ]
        if design.shape[1] != fit.design.shape[1]:
            return None
        expanded = np.full((row_count, design.shape[1]), np.nan)
        expanded[rows] = design
        # A record that has several different rows, such as one for each period, has no single twin row.
        is_ambiguous = find_differences(expanded[rows], design).any(axis=0)
        for source, twin in self.control_pairs:
            is_ambiguous |= find_differences(expanded[source], expanded[twin], 1e-6) & ~np.isnan(
                expanded[source] + expanded[twin]
            )
        expanded[:, is_ambiguous] = np.nan
        return expanded

    def has_moved_design(self, fit: Fit, design: Array) -> bool:
        """Return whether rows that are no twins changed, as they do where the data set a spline's knots."""
        is_kept = ~np.isin(fit.rows, list(self.twin_rows.values()))
        return bool(
            (
                np.abs(design[fit.rows[is_kept]] - fit.design[is_kept])
                > 1e-6 * fit.design.std(axis=0) + 1e-12
            ).any()
        )


def count_available_twins(study: Study) -> int:
    return min(_MAX_TWIN_COUNT, len(study.dataset.editable_rows) - 2 * _CONTROL_COUNT)


def run_twins(study: Study, records: list[Array], last_key: Key) -> TwinRun:
    """Re-execute with one complete row set to each of `records`. NaN leaves a cell as it is."""
    dataset = study.dataset
    data = dataset.build_matrix()
    sources, available = dataset.editable_rows[:_CONTROL_COUNT], dataset.editable_rows[_CONTROL_COUNT:]
    is_grouping = np.array([len(column.levels) <= _MAX_GROUP_LEVELS for column in dataset.columns])
    weights = is_grouping * np.array(
        [10 if column.index in study.outcome else 1 for column in dataset.columns]
    )
    edits: dict[int, dict[int, float]] = {column.index: {} for column in dataset.columns}
    twin_rows: dict[bytes, int] = {}
    for record in [*data[sources], *records]:
        if record.tobytes() in twin_rows or not available.size:
            continue
        position = ((data[available] == record) @ weights).argmax()
        twin_rows[record.tobytes()] = row = int(available[position])
        available = np.delete(available, position)
        for index in np.flatnonzero(~np.isnan(record)).tolist():
            edits[index][row] = float(record[index])
    execution = study.reexecute(Intervention(edits={k: v for k, v in edits.items() if v}, last_key=last_key))
    return TwinRun(execution, twin_rows, [(int(row), twin_rows[data[row].tobytes()]) for row in sources])
