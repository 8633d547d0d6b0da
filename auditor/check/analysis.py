"""Runs the interpreter and the rules on one file. Importing this module imports libcst."""

import gc
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
lazy import traceback

from auditor.check.file_result import FileResult
from auditor.ir.context import WorkLimitError, open_analysis_context
from auditor.model.program import analyze_module
from auditor.prefilter.entry_filter import Prefilter
from auditor.registry import Rule, load_detectors
from auditor.source.errors import SourceError
from auditor.source.module import ModuleLoader
from auditor.source.project import SourceFile
from auditor.source.stack import run_with_large_stack
from auditor.stubs.library import STUBS

# Syntax trees are reused for later files until this many more memory blocks are allocated: about 100 MB.
_MAX_RETAINED_BLOCKS = 1_200_000


class Analyzer:
    def __init__(self, rules: Sequence[Rule], prefilter: Prefilter) -> None:
        self._rules = rules
        self._prefilter = prefilter
        self._loader = ModuleLoader(prefilter)
        self._initial_blocks = 0

    def analyze_file(self, file: SourceFile) -> tuple[FileResult, set[SourceFile]]:
        """Return the result for `file`, and the source files that the analysis read."""
        self._limit_memory()
        result = FileResult()
        if message := run_guarded(partial(self._run_rules, result), file):
            result.failures[""] = message
        imported = self._loader.find_imported_files(file)
        modules = map(self._loader.get_module, imported)
        result.data_paths = sorted({path for module in modules for path in module.data_files.accessed_paths})
        if result.failures:  # An exception may have left the shared modules partly initialized.
            self._loader = ModuleLoader(self._prefilter)
        return result, imported

    def _limit_memory(self) -> None:
        """Free the IR of earlier files, which has cycles, and then the syntax trees if that is not enough."""
        self._initial_blocks = self._initial_blocks or sys.getallocatedblocks()
        limit = self._initial_blocks + _MAX_RETAINED_BLOCKS
        if sys.getallocatedblocks() > limit:
            gc.collect()
        if sys.getallocatedblocks() > limit:
            self._loader = ModuleLoader(self._prefilter)
            gc.collect()
            self._initial_blocks = sys.getallocatedblocks()

    def _run_rules(self, file_result: FileResult, file: SourceFile) -> None:
        for program in analyze_module(self._loader.get_module(file), STUBS, load_detectors()):
            name = program.execution.entry_function
            result = file_result.function_results.setdefault(name, FileResult()) if name else file_result
            # This runs the shared analyses first, so that an exception in one is not attributed to a rule.
            result.not_understood += program.not_understood
            for rule in self._rules:
                try:
                    result.findings.extend(rule.query(program))
                except Exception as error:
                    file_result.failures.setdefault(rule.code, _describe_error(error, f"rule {rule.code}"))
            result.checked = dict(Counter(result.checked) + Counter(program.checked))
            if program.checked and not (name or program.not_understood):
                result.covered_functions += sorted(program.execution.called_functions)


def run_guarded(function: Callable[[SourceFile], None], file: SourceFile) -> str | None:
    """Call `function(file)` in a new analysis context, on a large stack. Return any error's message."""

    @open_analysis_context()
    def run_analysis() -> None:
        function(file)

    try:
        run_with_large_stack(run_analysis)
    except Exception as error:
        return _describe_error(error, "the analysis")
    return None


def _describe_error(error: Exception, component: str) -> str:
    if isinstance(error, SourceError):
        return str(error)
    if isinstance(error, WorkLimitError):
        return f"too complex: {component} {error}"
    if isinstance(error, RecursionError | MemoryError):
        resource = "memory" if isinstance(error, MemoryError) else "stack"
        return f"too complex: {component} ran out of {resource}"
    frame = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    location = f"{Path(frame.filename).name}:{frame.lineno}"
    return f"{component} crashed, which is a bug in auditor and not in this file: {error!r} at {location}"
