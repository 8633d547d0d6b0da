"""Runs sequential tasks as coroutines, and serves the requests that they block on in batches."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any

from greenlet import getcurrent, greenlet

from auditor.verifier.errors import Interruption


class BatchScheduler[Request, Response]:
    """Tasks run one at a time and in a fixed order, so that results are reproducible."""

    def __init__(self, serve_batch: Callable[[Sequence[Request]], Sequence[Response]]) -> None:
        self._serve_batch = serve_batch
        self._main = getcurrent()
        self._ready: deque[Callable[[], object]] = deque()
        self._blocked: list[tuple[greenlet, Request]] = []

    def submit_request(self, request: Request) -> Response:
        """Block until every other task has finished or is blocked too, and return the response
        to `request`.
        """
        if getcurrent() is self._main:
            return self._serve_batch([request])[0]
        self._blocked.append((getcurrent(), request))
        response: Response = self._main.switch()
        return response

    def map_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Run `function` on each item as a task.

        Once all have ended, raise the first error if there is one.
        """
        items, caller = list(items), getcurrent()
        if not items or (len(items) == 1 and caller is not self._main):
            return [function(item) for item in items]
        results: dict[int, Any] = {}
        errors: dict[int, BaseException] = {}

        def run_task(index: int) -> None:
            try:
                results[index] = function(items[index])
            except (Exception, Interruption) as error:
                errors[index] = error
            if len(results) + len(errors) == len(items) and caller is not self._main:
                self._ready.append(caller.switch)

        for index in range(len(items)):
            task = greenlet(run_task, self._main)
            task.gr_context = copy_context()  # numpy's error state is a context variable.
            self._ready.append(partial(task.switch, index))
        if caller is self._main:
            self._run_tasks()
        else:
            self._main.switch()
        if errors:
            raise errors[min(errors)]
        return [results[index] for index in range(len(items))]

    def _run_tasks(self) -> None:
        while self._ready:
            while self._ready:
                self._ready.popleft()()
            blocked, self._blocked = self._blocked, []
            try:
                responses = self._serve_batch([request for _, request in blocked])
            except Interruption as error:
                self._ready.extend(partial(task.throw, error) for task, _ in blocked)
            else:
                self._ready.extend(
                    partial(task.switch, response)
                    for (task, _), response in zip(blocked, responses, strict=True)
                )
