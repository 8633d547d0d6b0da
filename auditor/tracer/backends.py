"""Starts the worker process, by a fork or as a fresh interpreter, and collects its result."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

lazy import cloudpickle

from auditor.source.errors import UsageError
from auditor.tracer.entry_points import Entry, ScriptEntry
from auditor.tracer.options import Options
from auditor.tracer.summaries import WorkerResult
lazy from auditor.tracer.worker import serve_request

# The thread pools of these libraries do not survive a fork.
_FORK_UNSAFE_MODULES = ("lightgbm", "xgboost", "torch", "jax", "tensorflow", "polars", "numba")
# Work is bounded by a count of operations. This only ends a re-execution that blocks, as on a lock.
_BLOCKED_SECONDS = 600
_SPAWN_CODE = (
    "import sys; sys.path[:0] = {path!r}; from auditor.tracer.worker import serve_standard_streams as f; f()"
)


class WorkerError(Exception):
    """The worker ended without a result."""


def _is_fork_safe() -> bool:
    is_threaded = threading.active_count() > 1 or any(name in sys.modules for name in _FORK_UNSAFE_MODULES)
    return sys.platform == "linux" and not is_threaded


def run_worker(entry: Entry, options: Options, report_progress: Callable[[int], None]) -> WorkerResult:
    request = None
    if options.backend == "spawn" or not hasattr(os, "fork") or not (options.backend or _is_fork_safe()):
        try:
            request = (pickle if isinstance(entry, ScriptEntry) else cloudpickle).dumps((entry, options))
        except (TypeError, pickle.PicklingError) as error:
            if options.backend or not hasattr(os, "fork"):
                raise WorkerError(
                    f"the function or its arguments cannot be sent to another process: {error}"
                ) from error
    stream, stop_worker = _fork_worker(entry, options) if request is None else _spawn_worker(entry, request)
    messages = queue.SimpleQueue[Any]()
    reader = threading.Thread(target=_read_messages, args=(stream, messages), daemon=True)
    reader.start()
    try:
        while isinstance(message := messages.get(timeout=_BLOCKED_SECONDS), int):
            report_progress(message)
    except queue.Empty:
        raise WorkerError(f"a re-execution made no progress for {_BLOCKED_SECONDS} seconds") from None
    finally:
        stop_worker()
        reader.join()
    if isinstance(message, WorkerResult):
        return message
    raise message if isinstance(message, UsageError) else WorkerError(message)


def _read_messages(stream: IO[bytes], messages: queue.SimpleQueue[Any]) -> None:
    with stream, suppress(EOFError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(stream))
    messages.put("the worker process ended unexpectedly")


def _fork_worker(entry: Entry, options: Options) -> tuple[IO[bytes], Callable[[], None]]:
    read_end, write_end = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process_id = os.fork()
    if not process_id:
        try:
            serve_request(entry, options, write_end)
        finally:
            os._exit(0)
    os.close(write_end)

    def stop_worker() -> None:
        # The user's code may have asked the system to reap its children.
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(process_id, signal.SIGKILL)
            os.waitpid(process_id, 0)

    return os.fdopen(read_end, "rb"), stop_worker


def _spawn_worker(entry: Entry, request: bytes) -> tuple[IO[bytes], Callable[[], None]]:
    process = subprocess.Popen(
        [
            sys.executable,
            "-P",
            "-c",
            _SPAWN_CODE.format(
                path=[str(Path(item).absolute()) for item in sys.path[1:]]
                if isinstance(entry, ScriptEntry)
                else sys.path
            ),
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(request)

    def stop_worker() -> None:
        process.kill()
        process.wait()

    return process.stdout, stop_worker
