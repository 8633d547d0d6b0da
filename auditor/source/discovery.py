"""Finds the scripts and notebooks under the given paths."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from auditor.findings import Failure
from auditor.source.config import Configuration
from auditor.source.import_resolver import is_directory
from auditor.source.project import resolve_path
from auditor.source.text import SUFFIXES
lazy from auditor.source.git import find_ignored_paths

_SKIPPED_DIRECTORIES = frozenset(
    {
        ".git",
        ".hg",
        ".svn",
        ".tox",
        ".nox",
        ".eggs",
        ".venv",
        ".ipynb_checkpoints",
        "__pycache__",
        "__pypackages__",
        "node_modules",
        "site-packages",
        "dist-packages",
    }
)
_ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})


@dataclass
class DiscoveryResult:
    files: list[str] = field(default_factory=list)
    # The subset of `files` that was passed explicitly, not found in a directory.
    explicit_files: list[str] = field(default_factory=list)
    # The number of explicit paths that the configuration excludes.
    excluded_count: int = 0
    failures: list[Failure] = field(default_factory=list)


def discover_files(paths: Iterable[str], configuration: Configuration) -> DiscoveryResult:
    result = DiscoveryResult()
    for path in paths:
        location = resolve_path(path)
        if configuration.get_settings(location if is_directory(path) else location.parent).is_excluded(
            location
        ):
            result.excluded_count += 1
        elif is_directory(path):
            result.files += walk_source_files(Path(path), configuration, result.failures)
        else:
            result.files.append(str(Path(path)))
            result.explicit_files.append(result.files[-1])
    return result


def walk_source_files(top: Path, configuration: Configuration, failures: list[Failure]) -> Iterator[str]:
    """Yield the source files below `top`, except in environments, symlinked directories, and ignored or
    excluded paths.
    """

    def record_failure(error: OSError) -> None:
        failures.append(Failure(str(error.filename), f"cannot be read: {error.strerror}"))

    real_top = resolve_path(top)
    ignored = find_ignored_paths(real_top)
    for name, directories, files in os.walk(top, onerror=record_failure):
        directory = real_top / Path(name).relative_to(top)
        if directory != real_top:
            if not _ENVIRONMENT_MARKERS.isdisjoint([*directories, *files]):
                directories.clear()
                continue
            if ".git" in directories or ".git" in files:
                ignored |= find_ignored_paths(directory)
        settings = configuration.get_settings(directory)
        sources = [file for file in files if file.lower().endswith(SUFFIXES)]
        skipped = _SKIPPED_DIRECTORIES.union(
            entry
            for entry in [*directories, *sources]
            if directory / entry in ignored or settings.is_excluded(directory / entry)
        )
        directories[:] = sorted(set(directories) - skipped)
        yield from (str(Path(name, file)) for file in sorted(set(sources) - skipped))
