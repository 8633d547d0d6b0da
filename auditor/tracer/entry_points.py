"""What is traced: a script, notebook or module that runs as `__main__`, or a call of a function."""

import builtins
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, CoroutineType, ModuleType
from typing import Any
lazy import asyncio

from auditor.source.errors import SourceError
from auditor.source.text import SourceText, read_source


@dataclass
class ScriptEntry:
    text: SourceText
    filename: str
    argv: list[str]
    # For `python -m`: the full name of the module.
    module_name: str | None
    working_directory: str = field(default_factory=os.getcwd)
    environment: dict[str, str] = field(default_factory=os.environ.copy)
    root: None = None


@dataclass
class FunctionEntry:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The lines of code that has no file, such as a notebook's cells, by file name.
    sources: dict[str, list[str]]
    # The directory of the function's package, which is project code even where it is installed.
    root: str | None
    # The states of NumPy's and of Python's global generator.
    random_states: tuple[Any, Any]


type Entry = ScriptEntry | FunctionEntry


def locate_script(name: str, arguments: list[str], *, is_module: bool) -> ScriptEntry:
    """Raise `SourceError` if there is no such script or module."""
    module_name, path = _find_module(name) if is_module else (None, name)
    filename = str(Path(path).absolute())
    return ScriptEntry(
        read_source(path), filename, [filename if is_module else path, *arguments], module_name
    )


def _find_module(name: str) -> tuple[str, str]:
    """Return the full name and the path of what `python -m` would run, without importing its packages."""
    locations = [str(Path.cwd()), *sys.path]
    parts = [*name.split("."), "__main__"]
    for count, part in enumerate(parts, 1):
        spec = PathFinder.find_spec(part, locations)
        if spec is None:
            break
        locations = list(spec.submodule_search_locations or ())
        if count >= len(parts) - 1 and not locations and spec.origin:
            return ".".join(parts[:count]), os.path.relpath(spec.origin)
    raise SourceError("there is no module of this name to run")


def format_path(filename: str, directory: Path | None = None) -> str:
    """Return `filename` relative to `directory` or to the working directory, if it lies below that."""
    path, directory = Path(filename), directory or Path.cwd()
    return str(path.relative_to(directory)) if path.is_relative_to(directory) else filename


@cache
def _get_library_directories() -> tuple[str, ...]:
    directories = str(Path(os.__file__).parent), str(Path(__file__).parents[1])
    return tuple(directory + os.sep for directory in directories)


def is_project_file(filename: str, root: str | None = None) -> bool:
    if root and filename.startswith(root):
        return True
    is_library = filename.startswith(_get_library_directories()) or "-packages" + os.sep in filename
    return not is_library and filename.endswith((".py", ".ipynb"))


@contextmanager
def run_as_main(entry: ScriptEntry) -> Iterator[Callable[[Iterable[CodeType]], None]]:
    """Set up the interpreter as Python would for `entry`, and yield a function that executes its code."""
    main = ModuleType("__main__")
    loader = SourceFileLoader(entry.module_name or "__main__", entry.filename)
    spec = ModuleSpec(entry.module_name, loader, origin=entry.filename) if entry.module_name else None
    vars(main).update(
        __loader__=loader,
        __spec__=spec,
        __package__=spec and spec.parent,
        __builtins__=builtins,
        __file__=entry.filename,
    )
    if entry.text.cells:
        vars(main).update(display=print)

    def execute_code(parts: Iterable[CodeType]) -> None:
        if spec and spec.parent:
            import_module(spec.parent)
        for code in parts:
            # A notebook may use `await` at its top level.
            if isinstance(result := eval(code, vars(main)), CoroutineType):
                asyncio.run(result)

    directory = entry.working_directory if spec else str(Path(entry.filename).resolve().parent)
    # A file beside the script comes before a library of its name, which only the auditor may have loaded.
    names = {path.stem for path in Path(directory).glob("*.py")} - {"__main__", *sys.builtin_module_names}
    hidden = {
        name: sys.modules.pop(name)
        for name in names & sys.modules.keys()
        if getattr(sys.modules[name].__spec__, "origin", "") != "frozen"
    }
    saved = sys.argv, sys.path[:], sys.stdout, sys.stderr, sys.modules["__main__"]
    sys.argv, sys.modules["__main__"] = list(entry.argv), main
    if not sys.flags.safe_path:
        sys.path[:1] = [directory]
    try:
        yield execute_code
    finally:
        sys.argv, sys.path[:], sys.stdout, sys.stderr = saved[:4]
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(hidden, __main__=saved[4])
        os.chdir(entry.working_directory)
