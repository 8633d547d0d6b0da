"""Interrupts an update that neither returns nor draws."""

import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from auditor.verifier.errors import UpdateTimeout

_POLL_SECONDS = 0.25


@contextmanager
def enforce_timeout(
    get_current_call: Callable[[], tuple[int, float] | None], min_timeout: float, on_poll: Callable[[], None]
) -> Iterator[None]:
    """Raise `UpdateTimeout` in this thread when one call runs for longer than its timeout.

    `get_current_call` returns the running call's number and timeout, or `None` between calls. A signal would
    work only in the main thread, and would conflict with the alarm of test runners.
    """
    thread_id = ctypes.c_ulong(threading.get_ident())
    finished = threading.Event()

    def poll_current_call() -> None:
        last_call, start_time = None, time.monotonic()
        while not finished.wait(min(_POLL_SECONDS, min_timeout / 2)):
            on_poll()
            call = get_current_call()
            if call is None or call != last_call:
                last_call, start_time = call, time.monotonic()
            elif time.monotonic() - start_time > call[1]:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(UpdateTimeout))
                last_call = None

    thread = threading.Thread(target=poll_current_call, name="auditor-timeout", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
