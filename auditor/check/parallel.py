"""Maps a function over paths in worker processes. A worker that crashes loses only its current path."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
lazy import multiprocessing
lazy from multiprocessing.connection import Connection, wait
lazy from multiprocessing.process import BaseProcess


def map_in_processes[Result](
    function: Callable[[str], Result], paths: Sequence[str], jobs: int
) -> Iterator[tuple[str, Result | None]]:
    """Yield each path with its result, in order of completion. The result is `None` if the worker died."""
    if jobs <= 1:
        yield from ((path, function(path)) for path in paths)
        return
    pending = list(reversed(paths))
    processes: dict[Any, BaseProcess] = {}
    running: dict[Any, str] = {}
    idle: list[Connection] = []
    try:
        while pending or running:
            while pending and len(running) < jobs:
                connection = idle.pop() if idle else _start_worker(function, processes)
                running[connection] = pending.pop()
                with suppress(OSError):  # If the worker died, `recv` reports that below.
                    connection.send(running[connection])
            ready: list[Any] = wait(running)
            for connection in ready:
                try:
                    result = connection.recv()
                    idle.append(connection)
                except EOFError, OSError:
                    result = None
                yield running.pop(connection), result
    finally:
        for connection, process in processes.items():
            process.kill()
            process.join()
            connection.close()


def _start_worker(function: Callable[[str], object], processes: dict[Any, BaseProcess]) -> Connection:
    """Start a worker, and add it to `processes` under its connection."""
    # A forked worker inherits the imported modules and the files that were read.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    connection, worker_connection = multiprocessing.Pipe()
    process = context.Process(target=_run_worker, args=(function, worker_connection, connection), daemon=True)
    process.start()
    worker_connection.close()
    processes[connection] = process
    return connection


def _run_worker(function: Callable[[str], object], connection: Connection, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parent.close()  # Otherwise `recv` would block forever if the parent process were killed.
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(function(connection.recv()))
