"""`auditor.trace`."""

import base64
import functools
import inspect
import linecache
import random
import sys
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
lazy import cloudpickle

from auditor.findings import Failure, Span
from auditor.source.errors import UsageError
from auditor.source.text import SourceText, read_source
from auditor.tracer.coverage import monitor_draws
from auditor.tracer.entry_points import FunctionEntry, format_path
from auditor.tracer.options import DEFAULT_RECORD_COUNT, Options
from auditor.tracer.reporting import audit_entry, build_report
from auditor.tracer.result import TraceReport
from auditor.tracer.written_test import write_function_test


def trace(
    function: Callable[..., Any],
    /,
    *args: Any,
    trace_records: int = DEFAULT_RECORD_COUNT,
    trace_log: str | PathLike[str] | None = None,
    trace_replay: bool = False,
    trace_write_test: str | PathLike[str] | None = None,
    trace_outcome: str | None = None,
    trace_backend: str | None = None,
    **kwargs: Any,
) -> TraceReport:
    """Audit `function(*args, **kwargs)` in another process, and then call it once in this one.

    The result's `value` is what the function returned. If it raises, the exception passes on, with the report
    as its attribute `trace_report`.

    Args:
        function: A Python function or bound method whose source is in a file or a notebook cell.
        trace_records: How many records of each update to log.
        trace_log: A file for their decisions, one JSON line each.
        trace_replay: Also give a verdict on the target of each update.
        trace_write_test: A file in which to save a pytest test that traces this call again.
        trace_outcome: The name of the outcome column, in place of the one that is inferred.
        trace_backend: "fork" or "spawn", to choose how the other process starts.
    """
    log_path, test_path = (
        None if path is None else Path(path).absolute() for path in (trace_log, trace_write_test)
    )
    options = Options(trace_records, log_path, test_path, trace_replay, trace_outcome, trace_backend)
    code, namespace = _find_code(function)
    sources = _collect_cell_sources(code, namespace)
    package = sys.modules.get(str(namespace.get("__name__")).partition(".")[0])
    root = next(iter(getattr(package, "__path__", ())), code.co_filename)
    entry = FunctionEntry(function, args, kwargs, sources, root, (np.random.get_state(), random.getstate()))
    if test_path:
        call = base64.b64encode(cloudpickle.dumps((function, args, kwargs))).decode()
        write_function_test(options, call, Path(root).absolute().parent)

    def read_text(path: str) -> SourceText:
        lines = next((lines for name, lines in sources.items() if format_path(name) == path), None)
        return read_source(path) if lines is None else SourceText(path, "".join(lines), "".join(lines))

    path, line = format_path(code.co_filename), code.co_firstlineno
    result = audit_entry(entry, options, Span(path, None, line, 1, line, 2))
    try:
        with monitor_draws(root, tuple(sources)) as draws:
            value = function(*args, **kwargs)
    except BaseException as error:
        failure = Failure(
            path, f"the function raised {type(error).__name__}; what it did until then was checked"
        )
        vars(error)["trace_report"] = build_report(result, draws, [failure], read_text, options)
        raise
    report = build_report(result, draws, [], read_text, options)
    report.value = value
    return report


def _find_code(function: Any) -> tuple[CodeType, dict[str, Any]]:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    code = getattr(function, "__code__", None)
    if code is None or not linecache.getlines(code.co_filename):
        raise UsageError(
            f"`function` must be a Python function whose source is in a file or a notebook, not {function!r}"
        )
    return code, function.__globals__


def _collect_cell_sources(code: CodeType, namespace: dict[str, Any]) -> dict[str, list[str]]:
    """Return the source of the notebook cells that define the functions and classes of `namespace`."""
    members = [
        *namespace.values(),
        *(item for value in namespace.values() if type(value) is type for item in vars(value).values()),
    ]
    filenames = {
        code.co_filename,
        *(item.__code__.co_filename for item in members if inspect.isfunction(item)),
    }
    return {
        name: lines for name in filenames if not Path(name).is_file() and (lines := linecache.getlines(name))
    }
