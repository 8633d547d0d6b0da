"""Serial replacements for threads and worker pools, so that their tasks are observed in order."""

import copy
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Self

type Caller = Callable[..., Any]
type Iterate = Callable[[Iterable[Any]], Iterable[Any]]

POOL_PACKAGES = frozenset({"multiprocessing", "concurrent", "joblib", "threading"})


class _AsyncResult(Future[Any]):
    def get(self, timeout: float | None = None) -> Any:
        return self.result()

    def wait(self, timeout: float | None = None) -> None:
        return None


class SerialPool:
    """The interfaces of `multiprocessing.Pool`, of an executor and of `joblib.Parallel`."""

    def __init__(
        self, call: Caller, iterate: Iterate, *, uses_processes: bool, is_executor: bool = False
    ) -> None:
        self._call, self._iterate = call, iterate
        self._uses_processes, self._is_executor = uses_processes, is_executor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def close(self, *_: Any, **__: Any) -> None:
        return None

    join = terminate = shutdown = close

    def apply(self, func: Any, args: Iterable[Any] = (), kwds: dict[str, Any] | None = None) -> Any:
        task = func, args, kwds or {}
        # A process gets copies, so that a generator passed to every task repeats its stream.
        func, args, kwds = copy.deepcopy(task) if self._uses_processes else task
        return self._call(func, *args, **kwds)

    def __call__(self, tasks: Iterable[tuple[Any, Any, Any]]) -> list[Any]:
        return [self.apply(*task) for task in tasks]

    def starmap(self, func: Any, iterable: Iterable[Any], chunksize: int | None = None) -> list[Any]:
        return [self.apply(func, args) for args in self._iterate(iterable)]

    def map(self, func: Any, *iterables: Any, **_: Any) -> Any:
        results = self.starmap(func, zip(*(iterables if self._is_executor else iterables[:1]), strict=False))
        return iter(results) if self._is_executor else results

    imap = imap_unordered = map

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> _AsyncResult:
        return self.apply_async(function, args, kwargs)

    def apply_async(
        self, func: Any, args: Any = (), kwds: Any = None, callback: Any = None, **_: Any
    ) -> _AsyncResult:
        return _complete_future(self.apply(func, args, kwds), callback)

    def map_async(self, func: Any, iterable: Any, callback: Any = None, **_: Any) -> _AsyncResult:
        return _complete_future(self.map(func, iterable), callback)

    def starmap_async(self, func: Any, iterable: Any, callback: Any = None, **_: Any) -> _AsyncResult:
        return _complete_future(self.starmap(func, iterable), callback)


def _complete_future(value: Any, callback: Any) -> _AsyncResult:
    future = _AsyncResult()
    future.set_result(value)
    if callback:
        callback(value)
    return future


def replace_pool_call(
    function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], call: Caller, iterate: Iterate
) -> tuple[Any] | None:
    """Return the result of a call that creates or starts workers, in a tuple, or None for any other call."""
    owner = getattr(function, "__self__", None)
    if name == "Parallel":
        uses_threads = (
            kwargs.get("prefer") == "threads" or kwargs.get("backend") == "threading" or kwargs.get("require")
        )
        job_count = args[0] if args else kwargs.get("n_jobs")
        return (SerialPool(call, iterate, uses_processes=not uses_threads and job_count not in (None, 1)),)
    if name.endswith(("Pool", "PoolExecutor")):
        is_executor = name.endswith("Executor")
        if initializer := kwargs.get("initializer", args[1] if len(args) > 1 and not is_executor else None):
            call(initializer, *kwargs.get("initargs", args[2] if len(args) > 2 else ()))
        uses_processes = "Thread" not in name and "dummy" not in function.__module__
        return (SerialPool(call, iterate, uses_processes=uses_processes, is_executor=is_executor),)
    if name in ("start", "join") and hasattr(owner, "run"):
        return (owner.run() if name == "start" else None,)  # type: ignore[union-attr]
    if name.endswith("Process") or name == "get_context":
        return (function(*args, **kwargs),)
    if "multiprocessing" in function.__module__ and name.endswith(("Queue", "Lock")):
        return (queue.Queue() if name.endswith("Queue") else threading.RLock(),)
    return None
