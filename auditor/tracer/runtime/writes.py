"""Follows the current values of the missing cells, by recognising each column in the values that pass by."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from auditor.tracer.runtime.dataset import Column, Dataset
from auditor.tracer.runtime.events import Array, EmptyMask, EventLog, Key, Write, find_differences
from auditor.tracer.runtime.scales import MATCH_TOLERANCE, Scale, fit_scale
from auditor.tracer.runtime.tables import Table, get_cell, read_table, set_cell

# Enough rows that two unrelated columns rarely agree on all of them. A match is then verified in full.
_SIGNATURE_ROW_COUNT = 8
# Bounds the work for each value in a program that computes much from unfilled columns.
_MAX_DERIVED_COLUMNS = 20
# A back-transformed vector is stored within a few operations on each column.
_RECENT_VECTOR_COUNT = 60


@dataclass(eq=False)
class TrackedColumn:
    column: Column
    # The observed rows that the intervention left alone, and a few of them for a quick test.
    trusted_rows: Array
    signature_rows: Array
    state: Array
    # The values of each known scale in `signature_rows`.
    signatures: dict[Scale, Array] = field(default_factory=dict)
    seen_versions: set[bytes] = field(default_factory=set)
    # Vectors that are known to be no transformation of the column.
    rejected_signatures: set[bytes] = field(default_factory=set)

    def add_scale(self, scale: Scale) -> None:
        self.signatures[scale] = scale.apply(self.column.values[self.signature_rows])

    def match_vectors(self, matrix: Array, *, can_learn: bool) -> Iterator[tuple[int, Scale]]:
        """Yield the index and the scale of each vector of `matrix` that holds this column."""
        block, matched = matrix[self.signature_rows], set()
        for scale, signature in list(self.signatures.items()):
            tolerance = MATCH_TOLERANCE * abs(signature[-1] - signature[0])
            for index in np.flatnonzero(
                (np.abs(block - signature[:, None]) <= tolerance).all(axis=0)
            ).tolist():
                expected = scale.apply(self.column.values[self.trusted_rows])
                if (np.abs(matrix[self.trusted_rows, index] - expected) <= tolerance).all():
                    matched.add(index)
                    yield int(index), scale
        for index in range(matrix.shape[1] if can_learn else 0):
            if index in matched or (key := block[:, index].tobytes()) in self.rejected_signatures:
                continue
            rows = self.trusted_rows
            if fit_scale(self.column.values[self.signature_rows], block[:, index]) and (
                learned := fit_scale(self.column.values[rows], matrix[rows, index])
            ):
                self.add_scale(learned)
                yield index, learned
            else:
                self.rejected_signatures.add(key)


type Match = tuple[TrackedColumn, Scale]


class WriteTracker:
    def __init__(self, dataset: Dataset, log: EventLog) -> None:
        self._dataset, self._log, self.row_count = dataset, log, dataset.row_count
        self._edits = log.intervention.edits
        self.tracked: list[TrackedColumn] = []
        for column in dataset.incomplete_columns:
            self._track_column(column)
        self.has_writes = False
        # By `id`: the object itself, which keeps the id valid, and the columns that its fields hold.
        self._containers: dict[int, tuple[Any, dict[int, Match]]] = {}
        self._records: dict[int, tuple[Any, int, dict[Any, Match]]] = {}
        self._recent_matrices: deque[Array] = deque(maxlen=_RECENT_VECTOR_COUNT)

    def _track_column(self, column: Column) -> None:
        edits = self._edits.values() if column.is_derived else [self._edits.get(column.index, {})]
        trusted = ~column.is_missing
        trusted[[row for rows in edits for row in rows]] = False
        # A column that the script recomputes from edited ones differs from its source in any edited row.
        unedited = trusted.copy()
        unedited[[row for rows in self._edits.values() for row in rows]] = False
        rows = np.flatnonzero(unedited if len(set(column.values[unedited].tolist())) > 1 else trusted)
        ordered = rows[np.argsort(column.values[rows], kind="stable")]
        signature_rows = ordered[np.linspace(0, len(rows) - 1, _SIGNATURE_ROW_COUNT).astype(int)]
        tracked = TrackedColumn(column, rows, signature_rows, column.values.copy())
        for scale in column.scales:
            tracked.add_scale(scale)
        tracked.seen_versions |= {_hash_version(values[column.missing_rows]) for values in column.precursors}
        self.tracked.append(tracked)

    def get_record_row(self, value: Any) -> int | None:
        entry = self._records.get(id(value))
        return entry[1] if entry else None

    def is_known_container(self, value: Any) -> bool:
        return id(value) in self._containers

    def _match_table(self, table: Table, *, can_learn: bool) -> dict[int, Match]:
        has_missing = not self.has_writes and bool(np.isnan(table.matrix).any())
        matches = {
            index: (tracked, scale)
            for tracked in self.tracked
            for index, scale in tracked.match_vectors(table.matrix, can_learn=can_learn or has_missing)
        }
        if has_missing:
            self._add_derived_columns(table, matches)
        if table.is_records:
            fields = {table.names[index]: match for index, match in matches.items()}
            self._containers[id(table.owner)] = table.owner, {}
            if fields:
                self._records |= {id(item): (item, row, fields) for row, item in enumerate(table.owner)}
        return matches

    def _add_derived_columns(self, table: Table, matches: dict[int, Match]) -> None:
        """Track the named columns that were computed from unfilled ones: they may be imputed in their
        turn.
        """
        for index, name in enumerate(table.names):
            values, count = table.matrix[:, index], len(self.tracked) - len(self._dataset.incomplete_columns)
            is_candidate = index not in matches and len(table.names) > 1 and count < _MAX_DERIVED_COLUMNS
            is_missing = np.isnan(values)
            if (
                is_candidate
                and is_missing.any()
                and len(set(values[self._dataset.is_complete_row].tolist())) > 1
            ):
                if is_missing[self._dataset.is_complete_row].any():
                    continue
                label = name if isinstance(name, str) else f"column {name}"
                self._track_column(
                    Column(len(self._dataset.columns) + count, label, values.copy(), is_derived=True)
                )

    def observe_value(
        self, site: int, value: Any, fill_operands: tuple[Any, ...] | None, library: str = ""
    ) -> None:
        """Record a write if `value` holds a new version of a column.

        `fill_operands` are the operands of an operation that fills cells, and so may repeat an old version.
        """
        table = read_table(value, self.row_count, self._dataset.codebook)
        if table is None or not table.matrix.size or not self.tracked:
            return
        matches = self._match_table(table, can_learn=fill_operands is not None)
        written = set()
        for index, (tracked, scale) in matches.items():
            if tracked in written:
                continue
            key, rows = (
                self._log.create_key(f"write {tracked.column.index}", site),
                tracked.column.missing_rows,
            )
            values = scale.invert(table.matrix[rows, index])
            is_new = _hash_version(values) not in tracked.seen_versions
            is_fill = bool(np.isnan(tracked.state[rows]).all())
            is_restart = False
            if fill_operands is not None:
                versions = [
                    version for item in fill_operands for version in self._read_versions(item, tracked)
                ]
                is_fill |= any(np.isnan(version).all() for version in versions)
                is_new |= all(_is_other_version(version, values) for version in versions)
                is_restart = all(_is_other_version(version, tracked.state[rows]) for version in versions)
            if (is_new or key in self._log.baseline) and (
                write := self._add_write(key, site, table, index, (tracked, scale), is_fill=is_fill)
            ):
                write.library, write.is_restart = library, is_restart
                written.add(tracked)
        self._recent_matrices.append(table.matrix)

    def _read_versions(self, value: Any, tracked: TrackedColumn) -> Iterator[Array]:
        if table := read_table(value, self.row_count, self._dataset.codebook):
            for index, scale in tracked.match_vectors(table.matrix, can_learn=False):
                yield scale.invert(table.matrix[tracked.column.missing_rows, index])

    def _add_write(
        self, key: Key, site: int, table: Table, index: int, match: Match, *, is_fill: bool
    ) -> Write | None:
        tracked, scale = match
        rows = tracked.column.missing_rows
        raw_values = table.matrix[rows, index]

        def pin_cells(pinned_rows: Array, values: Array) -> None:
            table.set_cells(index, pinned_rows, values)

        write = self._record_cells(key, site, match, rows, raw_values, pin_cells, is_fill=is_fill)
        tracked.seen_versions.add(_hash_version(tracked.state[rows]))
        if write and not self._log.baseline:
            write.is_from_other_scale = self._is_from_other_scale(tracked, scale, raw_values)
        return write

    def _record_cells(
        self,
        key: Key,
        site: int,
        match: Match,
        rows: Array,
        raw_values: Array,
        pin_cells: Callable[[Array, Array], None],
        *,
        is_fill: bool,
    ) -> Write | None:
        tracked, scale = match
        values, index = scale.invert(raw_values), tracked.column.index
        is_known = ~np.isnan(values)
        is_changed = find_differences(values, tracked.state[rows], MATCH_TOLERANCE) & is_known
        recorded = self._log.get_recorded(key, Write)
        if not (is_changed.any() or recorded or (is_fill and is_known.all())):
            return None
        write = Write(
            column=index,
            rows=rows,
            values=values,
            raw_values=raw_values,
            is_changed=is_changed,
            is_fill=is_fill,
        )
        if recorded and (replacement := self._log.intervention.written_values.get(key)) is not None:
            recorded = replace(recorded, values=replacement, raw_values=scale.apply(replacement))
        is_pinned = recorded and index not in self._log.intervention.unpinned_columns
        if recorded and is_pinned and np.array_equal(recorded.rows, rows):
            differs = find_differences(recorded.raw_values, raw_values, 1e-13) & ~np.isnan(
                recorded.raw_values
            )
            if differs.any():
                pin_cells(rows[differs], recorded.raw_values[differs])
            values = recorded.values
        tracked.state[rows] = np.where(np.isnan(values), tracked.state[rows], values)
        self.has_writes = True
        return self._log.add_event(write, key, site)

    def _is_from_other_scale(self, tracked: TrackedColumn, scale: Scale, raw_values: Array) -> bool:
        rows, observed = tracked.column.missing_rows, tracked.trusted_rows
        expected = scale.apply(tracked.column.values[observed])
        for matrix in self._recent_matrices:
            for index in np.flatnonzero(matrix[rows[0]] == raw_values[0]):
                if np.array_equal(matrix[rows, index], raw_values) and np.ptp(raw_values):
                    other = matrix[observed, index]
                    order = np.argsort(expected, kind="stable")
                    is_monotone = (np.diff(other[order]) >= 0).all() and np.ptp(other) > 0
                    if is_monotone and find_differences(other, expected, 1e-4).mean() > 0.5:
                        return True
        return False

    def find_filled_rows(self, value: Any) -> Array:
        """Return the incomplete rows in which the table `value` holds no missing source value."""
        table = read_table(value, self.row_count, self._dataset.codebook)
        matches = self._match_table(table, can_learn=False) if table else {}
        sources = {
            tracked: index
            for index, (tracked, _) in reversed(matches.items())
            if not tracked.column.is_derived
        }
        if table is None or not sources:
            return np.array([], dtype=int)
        is_incomplete = np.any([tracked.column.is_missing for tracked in sources], axis=0)
        return np.flatnonzero(is_incomplete & ~np.isnan(table.matrix[:, list(sources.values())]).any(axis=1))

    def observe_mask(self, site: int, value: Any) -> None:
        """Record that `value` was tested for missing values."""
        table = read_table(value, self.row_count, self._dataset.codebook)
        for index, (tracked, _) in (self._match_table(table, can_learn=False) if table else {}).items():
            if table and not np.isnan(table.matrix[:, index]).any():
                self._log.add_event(
                    EmptyMask(column=tracked.column.index), self._log.create_key("mask", site), site
                )

    def store_cells(self, site: int, container: Any, index: Any, store: Callable[[], None]) -> None:
        """Perform `store`, which assigns to `index` of `container`, and record what it wrote."""
        if record := self._records.get(id(container)):
            self._store_cell(site, container, index, record[1], record[2].get(index), store)
        elif (cell := _locate_cell(container, index, self.row_count)) and id(container) in self._containers:
            self._store_cell(
                site, container, index, cell[0], self._containers[id(container)][1].get(cell[1]), store
            )
        elif before := read_table(container, self.row_count, self._dataset.codebook):
            previous = before.matrix.copy()
            store()
            self._compare_tables(site, container, previous, is_cell=cell is not None)
        else:
            store()

    def _store_cell(
        self, site: int, container: Any, index: Any, row: int, match: Match | None, store: Callable[[], None]
    ) -> None:
        if match is None or not match[0].column.is_missing[row]:
            store()
            return
        codebook, before = self._dataset.codebook, get_cell(container, index)
        store()
        key, cell = self._log.create_key(f"write {match[0].column.index}", site), get_cell(container, index)
        recorded = self._log.get_recorded(key, Write)
        # A replayed cell is the commonest event of a row-by-row sampler, and needs no arrays of its own.
        if (
            recorded
            and key not in self._log.intervention.written_values
            and recorded.rows.tolist() == [row]
            and recorded.raw_values[0] == cell
        ):
            match[0].state[row] = recorded.values[0]
            self._log.add_event(copy.copy(recorded), key, site)
            return

        def pin_cell(_: Array, values: Array) -> None:
            set_cell(container, index, codebook.decode_value(float(values[0]), [cell]))

        is_fill = bool(np.isnan(codebook.encode_cells([before])[0]))
        self._record_cells(
            key, site, match, np.array([row]), codebook.encode_cells([cell]), pin_cell, is_fill=is_fill
        )

    def _compare_tables(self, site: int, container: Any, previous: Array, *, is_cell: bool) -> None:
        table = read_table(container, self.row_count, self._dataset.codebook)
        if table is None:
            return
        if table.matrix.shape != previous.shape:
            self.observe_value(site, container, None)
            return
        differs = find_differences(table.matrix, previous, 0)
        can_learn = not differs[self._dataset.is_complete_row].any()
        matches = self._match_table(table, can_learn=can_learn)
        for index, match in matches.items():
            key, rows = (
                self._log.create_key(f"write {match[0].column.index}", site),
                match[0].column.missing_rows,
            )
            if differs[rows, index].any() or key in self._log.baseline:
                is_fill = bool(np.isnan(previous[rows, index][differs[rows, index]]).all())
                is_restart = _is_other_version(match[1].invert(previous[rows, index]), match[0].state[rows])
                if write := self._add_write(key, site, table, index, match, is_fill=is_fill):
                    write.is_restart, write.stored_count = is_restart, int(differs[rows, index].sum())
        if is_cell and can_learn:
            self._containers[id(container)] = container, matches


def _locate_cell(container: Any, index: Any, row_count: int) -> tuple[int, int] | None:
    """Return the row and the vector that `index` selects in a list or an array, if it selects one cell."""
    if not isinstance(container, list | np.ndarray) or len(container) != row_count:
        return None
    parts = index if isinstance(index, tuple) else (index,)
    if len(parts) != getattr(container, "ndim", 1) or not all(
        isinstance(part, int | np.integer) for part in parts
    ):
        return None
    return int(parts[0]), int(parts[-1]) if len(parts) == 2 else 0


def _is_other_version(first: Array, second: Array) -> bool:
    return bool(find_differences(first, second, MATCH_TOLERANCE).any())


def _hash_version(values: Array) -> bytes:
    return values.astype(np.float32).tobytes()
