"""Starts the traced script, module or function afresh, with instrumented code."""

import copy
import gc
import linecache
import os
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Protocol

import numpy as np

from auditor.source.text import SourceText, read_source
from auditor.tracer.entry_points import FunctionEntry, ScriptEntry, format_path, is_project_file, run_as_main
from auditor.tracer.runtime.instrumentation import Instrumenter
from auditor.tracer.runtime.tables import is_pandas


class Program(Protocol):
    def run(self, observe_arguments: Callable[[Any], None]) -> None: ...


class ProjectImporter:
    """Gives the import system instrumented code for the project's modules."""

    def __init__(self, instrumenter: Instrumenter, root: str | None) -> None:
        self._instrumenter, self._root, self._directory = instrumenter, root, Path.cwd()
        self.module_names = {"__main__"}

    def compile_file(self, filename: str) -> CodeType:
        code = self._instrumenter.code_by_filename.get(filename)
        return code or self._instrumenter.compile_text(
            replace(read_source(filename), path=format_path(filename, self._directory)), filename
        )

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if (
            spec
            and isinstance(spec.loader, SourceFileLoader)
            and is_project_file(spec.loader.path, self._root)
        ):
            filename = spec.loader.path
            spec.loader.get_code = lambda _: self.compile_file(filename)  # type: ignore[method-assign, assignment]
            self.module_names.add(name)
        return spec


class ScriptProgram:
    def __init__(self, entry: ScriptEntry, instrumenter: Instrumenter, importer: ProjectImporter) -> None:
        self._entry, self._importer = entry, importer
        self._code = instrumenter.compile_text(entry.text, entry.filename)

    def run(self, observe_arguments: Callable[[Any], None]) -> None:
        for name in self._importer.module_names - {"__main__"}:
            sys.modules.pop(name, None)
        os.chdir(self._entry.working_directory)
        os.environ.clear()
        os.environ.update(self._entry.environment)
        np.random.seed(0)
        random.seed(0)
        with run_as_main(self._entry) as execute:
            execute([self._code])


class FunctionProgram:
    def __init__(self, entry: FunctionEntry, instrumenter: Instrumenter, importer: ProjectImporter) -> None:
        self._entry = entry
        self._namespaces: dict[int, dict[str, Any]] = {}
        self._closures: list[Any] = []
        for filename, lines in entry.sources.items():
            linecache.cache[filename] = 0, None, lines, filename
        for function in [item for item in gc.get_objects() if type(item) is FunctionType]:
            filename = function.__code__.co_filename
            is_traced = filename in entry.sources or is_project_file(filename, entry.root)
            if is_traced and self._instrument_function(function, instrumenter):
                importer.module_names.add(function.__module__)
        self._random_states = entry.random_states

    def _instrument_function(self, function: FunctionType, instrumenter: Instrumenter) -> bool:
        original = function.__code__
        filename = original.co_filename
        if filename not in instrumenter.code_by_filename:
            source = "".join(linecache.getlines(filename))
            try:
                instrumenter.compile_text(SourceText(format_path(filename), source, source), filename)
            except SyntaxError:
                return False
        for code in _walk_code(instrumenter.code_by_filename[filename]):
            identity = (
                code.co_name,
                code.co_firstlineno,
                code.co_freevars,
                code.co_varnames[: code.co_argcount],
            )
            if identity == (
                original.co_name,
                original.co_firstlineno,
                original.co_freevars,
                original.co_varnames[: original.co_argcount],
            ):
                function.__code__ = code
                self._namespaces[id(function.__globals__)] = function.__globals__
                return True
        return False

    def run(self, observe_arguments: Callable[[Any], None]) -> None:
        """Call the function on copies of its arguments and of the data in its modules' globals."""
        entry = self._entry
        originals = [
            (namespace, name, value)
            for namespace in self._namespaces.values()
            for name, value in namespace.items()
            if not name.startswith("_") and _is_mutable_data(value)
        ]
        memo: dict[int, Any] = {}
        function, args, kwargs = (
            _copy_value(part, memo) for part in (entry.function, entry.args, entry.kwargs)
        )
        np.random.set_state(self._random_states[0])
        random.setstate(self._random_states[1])
        try:
            for namespace, name, value in originals:
                namespace[name] = _copy_value(value, memo)
            copies = [namespace[name] for namespace, name, _ in originals]
            observe_arguments([getattr(function, "__self__", None), *args, *kwargs.values(), *copies])
            function(*args, **kwargs)
        finally:
            for namespace, name, value in originals:
                namespace[name] = value


def _copy_value(value: Any, memo: dict[int, Any]) -> Any:
    """Return a deep copy. An object that cannot be copied, such as an open file, is shared."""
    if type(value) is tuple:
        return tuple(_copy_value(item, memo) for item in value)
    try:
        return copy.deepcopy(value, memo)
    except TypeError:
        return {key: _copy_value(item, memo) for key, item in value.items()} if type(value) is dict else value


def _is_mutable_data(value: Any) -> bool:
    generators = np.random.Generator | np.random.RandomState | random.Random
    is_container = isinstance(value, np.ndarray | list | dict | generators) or is_pandas(value)
    return is_container and not isinstance(value, ModuleType)


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)
