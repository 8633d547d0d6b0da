"""Loads a single file for the interpreter."""

from pathlib import Path

from auditor.prefilter.entry_filter import Prefilter
from auditor.source.errors import SourceError
from auditor.source.module import ModuleLoader, SourceModule
from auditor.source.project import Project


def load_module(path: str | Path, *, prefilter: bool = False) -> SourceModule:
    """Open the file at `path` within its project. Raise `SourceError` if it cannot be read or parsed.

    Unless `prefilter` is set, every function is an entry point.
    """
    file = Project([str(path)]).get_file(str(path))
    index = Prefilter(is_enabled=prefilter)
    if message := index.get_error(file):
        raise SourceError(message)
    return ModuleLoader(index).get_module(file)
