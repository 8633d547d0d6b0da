"""Finds the incomplete data: the table whose missing values the program fills first."""

import weakref
from collections import deque
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from auditor.tracer.runtime.dataset import Dataset, apply_edits, build_dataset, find_live_tables
from auditor.tracer.runtime.events import Array, EventLog, Intervention, Key
from auditor.tracer.runtime.tables import Codebook, Table, count_rows, is_pandas, read_table
from auditor.tracer.runtime.uniforms import ValueTracker
from auditor.tracer.runtime.writes import WriteTracker

# Fewer rows cannot be told from a vector of coefficients or of levels.
MIN_ROW_COUNT = 10
# Results that a comprehension or a call still holds are in no variable yet.
_RECENT_RESULT_COUNT = 500


class DataLocator:
    """Searches for the data, or edits the known `dataset` when it enters the program."""

    def __init__(
        self,
        dataset: Dataset | None,
        log: EventLog,
        project_files: Container[str],
        values: ValueTracker,
        *,
        is_searching: bool,
    ) -> None:
        self.dataset, self._log, self._project_files = dataset, log, project_files
        self._is_searching, self._is_tracked = is_searching, values.get_entry
        # The arguments of a traced function, which are in no frame before it is called.
        self.arguments: list[Any] = []
        self._codebook = dataset.codebook if dataset else Codebook()
        self._recent_results: deque[Callable[[], Any]] = deque(maxlen=_RECENT_RESULT_COUNT)
        # By row count. Each tracker has a log of its own, and only shows whether a fill occurs.
        self._candidates: dict[int, tuple[Dataset, WriteTracker]] = {}

    def observe_value(self, site: int, value: Any, *, adds_data: bool = False) -> bool:
        """Return whether the data has now entered. `adds_data` marks a loader, a join or a stored NaN."""
        row_count = count_rows(value)
        if row_count < MIN_ROW_COUNT:
            return False
        key = self._log.create_key("value", site)
        if not isinstance(value, list):
            self._recent_results.append(weakref.ref(value))
        if self._is_searching:
            self._search_value(key, site, value, row_count, adds_data=adds_data)
            return False
        if self.dataset is None or key != self.dataset.entry_key:
            return False
        if edits := self._log.intervention.edits:
            apply_edits(self.dataset, self._find_tables(value, row_count), edits)
        return True

    def _find_tables(self, value: Any, row_count: int) -> list[tuple[str, Table]]:
        # The tracker of draws keeps values alive that the program has dropped.
        recent = [reference() for reference in self._recent_results]
        roots = [value, *self.arguments, *(item for item in recent if not self._is_tracked(item))]
        return find_live_tables(roots, self._project_files, row_count, self._codebook)

    def _search_value(self, key: Key, site: int, value: Any, row_count: int, *, adds_data: bool) -> None:
        table = read_table(value, row_count, self._codebook)
        if table is None:
            return
        dataset, tracker = self._candidates.get(row_count, (None, None))
        if tracker:
            tracker.observe_value(site, value, () if is_pandas(value) or table.matrix.shape[1] == 1 else None)
            if tracker.has_writes:
                self.dataset, self._log.is_stopped = dataset, True
                return
        patterns = [pattern for pattern in np.isnan(table.matrix).T if pattern.any() and not pattern.all()]
        is_new = any(dataset is None or not _is_union_of_known(pattern, dataset) for pattern in patterns)
        if is_new or (adds_data and (patterns or dataset)):
            found = build_dataset(self._find_tables(value, row_count), key, self._codebook)
            if found and found.incomplete_columns:
                self._candidates[row_count] = found, WriteTracker(found, EventLog(None, Intervention()))


def _is_union_of_known(pattern: Array, dataset: Dataset) -> bool:
    parts = [column.is_missing for column in dataset.incomplete_columns if pattern[column.missing_rows].all()]
    return bool(parts) and bool((np.any(parts, axis=0) == pattern).all())
