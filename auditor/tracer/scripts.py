"""Traces a script, a notebook or a module: runs it as Python would, and then audits it."""

import ast
import atexit
import linecache
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from auditor.findings import Failure, Report, Span
from auditor.source.errors import SourceError
from auditor.source.text import read_source
from auditor.tracer.coverage import monitor_draws
from auditor.tracer.entry_points import ScriptEntry, is_project_file, locate_script, run_as_main
from auditor.tracer.options import Options
from auditor.tracer.reporting import audit_entry, build_report
from auditor.tracer.result import TraceReport
from auditor.tracer.written_test import write_script_test

_INTERRUPTED = "the script was interrupted"
_OWN_DIRECTORY = str(Path(__file__).parent)


def trace_script(
    name: str, arguments: Sequence[str], options: Options, *, is_module: bool = False
) -> TraceReport:
    try:
        entry = locate_script(name, list(arguments), is_module=is_module)
        code = compile(entry.text.code, entry.filename, "exec", _get_flags(entry), dont_inherit=True)
    except (SourceError, SyntaxError) as error:
        return TraceReport(Report(failures=[Failure(name, str(error))]))
    if entry.text.cells:
        linecache.cache[entry.filename] = 0, None, [f"{line}\n" for line in entry.text.lines], entry.filename
    loaded, threads = set(sys.modules), set(threading.enumerate())
    with monitor_draws(None) as draws, run_as_main(entry) as execute_code:
        problem = _run_script(lambda: execute_code([code]), threads)
        main, directory = sys.modules["__main__"], Path.cwd()
        modules = {
            key: module
            for key, module in sys.modules.copy().items()
            if key not in loaded and is_project_file(str(getattr(module, "__dict__", {}).get("__file__")))
        }
    # The worker must import these again, with instrumented code.
    for key in modules:
        sys.modules.pop(key, None)
    atexit.register(_restore_script_state, {**modules, "__main__": main}, directory, entry.argv)
    failures = [Failure(entry.text.path, problem)] if problem else []
    if problem == _INTERRUPTED:
        return TraceReport(Report(failures=failures))
    result = audit_entry(entry, options, Span(entry.text.path, *entry.text.locate_line(1), 1, 1, 2))
    report = build_report(result, draws, failures, read_source, options)
    if options.test_path:
        write_script_test(options, [*["-m"] * is_module, name, *arguments])
    return report


def _get_flags(entry: ScriptEntry) -> int:
    return ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if entry.text.cells else 0


def _restore_script_state(modules: dict[str, object], directory: Path, argv: list[str]) -> None:
    """Run before the script's own exit handlers, which expect the interpreter as the script left it."""
    sys.modules.update(modules)  # type: ignore[arg-type]
    sys.argv = argv
    with suppress(OSError):
        os.chdir(directory)


def _run_script(execute: Callable[[], None], earlier_threads: set[threading.Thread]) -> str | None:
    """Return what went wrong, if anything did."""
    try:
        execute()
        # Python waits for these too, before it exits.
        for thread in set(threading.enumerate()) - earlier_threads:
            if (
                type(thread) is threading.Thread
                and not thread.daemon
                and "ThreadPoolExecutor" not in thread.name
            ):
                thread.join()
    except SystemExit as request:
        if request.code in (None, 0):
            return None
        if not isinstance(request.code, int):
            print(request.code, file=sys.stderr)
        return f"the script exited with status {request.code if isinstance(request.code, int) else 1}"
    except BaseException as error:
        error.__traceback__ = _remove_own_frames(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        if isinstance(error, KeyboardInterrupt):
            return _INTERRUPTED
        problem = f"the script raised {type(error).__name__}; what it did until then was checked"
        if isinstance(error, ModuleNotFoundError):
            problem += (
                f". `trace` runs it with {sys.executable}, which lacks `{error.name or 'a module'}`: install "
                "auditor in the script's own environment, and run it from there"
            )
        return problem
    finally:
        with suppress(ValueError, OSError):  # The script may have closed it.
            sys.stdout.flush()
    return None


def _remove_own_frames(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_code.co_filename.startswith(_OWN_DIRECTORY):
        traceback = traceback.tb_next
    return traceback
