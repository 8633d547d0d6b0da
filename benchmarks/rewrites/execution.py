"""Runs a script in this process and captures the numbers that it prints."""

import contextlib
import io
import math
import re
import runpy
import signal
import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.rewrites.syntax import MAIN

_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan\b|inf\b)")
_CPU_TIMEOUT_SECONDS = 20


def write_script(script, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for name, code in script.items():
        (directory / name).write_text(code, "utf-8")


@contextlib.contextmanager
def create_temporary_script(script):
    with tempfile.TemporaryDirectory() as directory:
        write_script(script, Path(directory))
        yield Path(directory)


def _raise_timeout(*_):
    raise TimeoutError(f"still running after {_CPU_TIMEOUT_SECONDS} s of CPU time")


def run_script(script):
    """Return the numbers that `script` prints, ignoring words, which a rewrite may rename."""
    with (
        create_temporary_script(script) as directory,
        contextlib.chdir(directory),
        contextlib.redirect_stdout(io.StringIO()) as output,
        warnings.catch_warnings(action="ignore"),
    ):
        arguments, sys.argv = sys.argv, [MAIN]
        sys.path.insert(0, str(directory))
        signal.signal(signal.SIGVTALRM, _raise_timeout)
        signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_TIMEOUT_SECONDS)
        try:
            runpy.run_path(str(directory / MAIN), run_name="__main__")
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            sys.argv = arguments
            sys.path.remove(str(directory))
            for name in script.keys() - {MAIN}:
                sys.modules.pop(name.removesuffix(".py"), None)
    return [float(number) for number in _NUMBER.findall(output.getvalue())]


def are_close(first, second):
    """Compare two lists of numbers, allowing for rounding from a different order of operations."""
    return len(first) == len(second) and all(
        math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))
        for a, b in zip(first, second, strict=True)
    )
