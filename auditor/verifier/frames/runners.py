"""Runners that turn the probes of one record into rows of a frame."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from typing import Any, NamedTuple

from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.frames.layout import Layout, LayoutMismatch, RowRouter
from auditor.verifier.frames.sampler import FrameRow, FrameSampler
from auditor.verifier.frames.scheduler import BatchScheduler
from auditor.verifier.runner import MAX_DRAWS, Outcome, UpdateRunner
from auditor.verifier.scripting.draws import DrawSource
from auditor.verifier.support import Support

# Beyond these sizes the fixed cost of a call is negligible, and a larger frame only takes more memory.
_MAX_SCRIPTED_ROWS, _MAX_UNSCRIPTED_ROWS = 2_000, 5_000
# After this many batches that do not follow the layout, each probe gets its own call.
_MAX_LAYOUT_MISMATCHES = 3


class _Request(NamedTuple):
    row: FrameRow
    source: DrawSource
    max_draws: int


class RowBatcher:
    """Serves the scripted probes of all records, many in one call if there is a `layout`."""

    def __init__(self, sampler: FrameSampler, layout: Layout | None) -> None:
        self.sampler, self._layout = sampler, layout
        self.scheduler = BatchScheduler(self._serve_requests)
        # A call that several records share is attributed to the one in its first row.
        self.call_counts: Counter[int] = Counter()
        self._mismatch_count = 0

    @property
    def is_batching(self) -> bool:
        return self._layout is not None and self._mismatch_count < _MAX_LAYOUT_MISMATCHES

    def run_rows(
        self,
        rows: Sequence[FrameRow],
        source: DrawSource | None,
        max_draws: int,
        record_index: int | None = None,
    ) -> list[Outcome]:
        self.call_counts[rows[0].record_index if record_index is None else record_index] += 1
        return self.sampler.run_rows(rows, source, max_draws)

    def _serve_requests(self, requests: Sequence[_Request]) -> list[Outcome | UnsupportedUpdate]:
        return [
            item
            for batch in batched(requests, _MAX_SCRIPTED_ROWS, strict=False)
            for item in self._serve_batch(batch)
        ]

    def _serve_batch(self, requests: Sequence[_Request]) -> Sequence[Outcome | UnsupportedUpdate]:
        """If a call fails, bisect the batch to find the rows that are responsible."""
        if len(requests) == 1:
            try:
                return self.run_rows([requests[0].row], requests[0].source, requests[0].max_draws)
            except UnsupportedUpdate as error:
                return [error]
        if self._layout is not None and self.is_batching:
            router = RowRouter(self._layout, [request.source for request in requests])
            try:
                outcomes = self.run_rows([request.row for request in requests], router, MAX_DRAWS)
                if outcomes[0].problem not in ("raises", "never-ends"):
                    if not router.is_complete():
                        raise LayoutMismatch
                    return outcomes
            except LayoutMismatch:
                self._mismatch_count += 1
            except UnsupportedUpdate:
                pass
            router.reset_draws()
        middle = len(requests) // 2
        return [*self._serve_batch(requests[:middle]), *self._serve_batch(requests[middle:])]


class FrameRunner(UpdateRunner):
    """Runs a sampler whose rows do not affect each other, or runs one row alone."""

    signature = "update(frame, rng)"
    is_single_row = True

    def __init__(self, batcher: RowBatcher, index: int, support: Support, max_calls: int, seed: int) -> None:
        sampler = batcher.sampler
        super().__init__(sampler.caller, sampler.models[index], support, max_calls, (seed, index))
        self._batcher, self._index = batcher, index
        self.batched_record_count = len(sampler.models)

    @property
    def call_count(self) -> int:
        return self._batcher.call_counts[self._index]

    def run_update(
        self,
        x: Any,
        source: DrawSource | None = None,
        max_draws: int = MAX_DRAWS,
        *,
        is_batchable: bool = True,
    ) -> Outcome:
        self._consume_budget(1)
        row = FrameRow(self._index, x)
        if source is None or not is_batchable or not self._batcher.is_batching:
            outcome = self._run_alone(row, source, max_draws)
        elif isinstance(
            response := self._batcher.scheduler.submit_request(_Request(row, source, max_draws)), Outcome
        ):
            outcome = response
        else:
            raise response
        self.has_returned = self._batcher.sampler.has_returned
        return outcome

    def run_unscripted(self, starts: Sequence[Any]) -> list[Outcome]:
        if not self.batched_record_count:
            return super().run_unscripted(starts)
        self._consume_budget(len(starts))
        outcomes: list[Outcome] = []
        for batch in batched(starts, _MAX_UNSCRIPTED_ROWS, strict=False):
            outcomes += self._batcher.run_rows([FrameRow(self._index, x) for x in batch], None, MAX_DRAWS)
        self.has_returned = self._batcher.sampler.has_returned
        return outcomes

    def map_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        if self._batcher.is_batching:
            return self._batcher.scheduler.map_tasks(function, items)
        return super().map_tasks(function, items)

    def _run_alone(self, row: FrameRow, source: DrawSource | None, max_draws: int) -> Outcome:
        return self._batcher.run_rows([row], source, max_draws)[0]


class EmbeddedRowRunner(FrameRunner):
    """Runs one probe in its own row of `context`, for a sampler whose rows affect each other."""

    is_single_row = False

    def __init__(
        self,
        batcher: RowBatcher,
        index: int,
        support: Support,
        max_calls: int,
        seed: int,
        context: Sequence[FrameRow],
    ) -> None:
        super().__init__(batcher, index, support, max_calls, seed)
        self.batched_record_count = 0
        self._context = context
        self._position = [row.record_index for row in context].index(index)

    def _run_alone(self, row: FrameRow, source: DrawSource | None, max_draws: int) -> Outcome:
        rows = [*self._context[: self._position], row, *self._context[self._position + 1 :]]
        return self._batcher.run_rows(rows, source, max_draws, self._index)[self._position]
