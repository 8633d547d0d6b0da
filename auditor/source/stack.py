"""Runs functions that recurse over syntax trees on a thread with a large stack."""

import sys
import threading
from collections.abc import Callable

# Sufficient for libcst's parser, its code generator and the interpreter at `MAX_CHAINED_TERMS`.
_STACK_BYTES = 255 << 20
_RECURSION_LIMIT = 50_000


def run_with_large_stack[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, or raise the exception that it raised."""
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)

    previous_limit, previous_size = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
    sys.setrecursionlimit(_RECURSION_LIMIT)
    try:
        # A daemon thread does not delay the exit after a `KeyboardInterrupt`.
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join()
    finally:
        threading.stack_size(previous_size)
        sys.setrecursionlimit(previous_limit)
    if errors:
        raise errors.pop()
    return results[0]
