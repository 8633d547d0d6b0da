"""Resolves imports to files: script directories, packages, `src` layouts and additions to `sys.path`."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from auditor.source.text import compute_hash

_ROOT_MARKERS = frozenset({".git", "pyproject.toml", "setup.py", "setup.cfg"})
# A project file with one of these names usually wraps the library and does not replace it.
_LIBRARIES = {
    "random",
    "math",
    "numpy",
    "scipy",
    "pandas",
    "sklearn",
    "statsmodels",
    "patsy",
    "formulaic",
    "miceforest",
    "matplotlib",
    "torch",
    "jax",
    "numba",
    "tensorflow",
}
_PATH_ADDITION = re.compile(r"sys\.path(?:\.insert|\.append|\.extend| *\+=)(.*)")
_QUOTED = re.compile(r"""["']([^"'\0]*)["']""")


class DirectoryListing(NamedTuple):
    """The entries of a directory that affect import resolution."""

    modules: frozenset[str]
    directories: frozenset[str]
    is_root: bool
    # The directory contains installed packages, which are third-party to each other.
    is_installation: bool

    @property
    def is_package(self) -> bool:
        return "__init__" in self.modules

    @property
    def version(self) -> str:
        return compute_hash(*sorted(self.modules), "/", *sorted(self.directories))


class SearchPath(NamedTuple):
    directories: tuple[Path, ...]
    # The top-level package of the importing file, which may shadow a library.
    package: str | None
    # Whether the first directory contains installed packages, of which only `package` is the project's.
    is_installed: bool


class ImportResolver:
    def __init__(self) -> None:
        self._listings: dict[Path, DirectoryListing] = {}

    def list_directory(self, directory: Path) -> DirectoryListing:
        if directory not in self._listings:
            self._listings[directory] = _read_directory(directory)
        return self._listings[directory]

    def find_project_root(self, directory: Path) -> Path | None:
        """Return the root of the repository or, outside one, of the nearest Python project."""
        roots = list(self._find_enclosing_roots(directory))
        return next((root for root in roots if (root / ".git").exists()), roots[0] if roots else None)

    def find_top_package(self, directory: Path) -> Path | None:
        top = None
        for candidate in (directory, *directory.parents):
            if not self.list_directory(candidate).is_package:
                break
            top = candidate
        return top

    def get_module_name(self, location: Path) -> str:
        package = self.find_top_package(location.parent)
        parts = location.with_suffix("").relative_to(package.parent if package else location.parent).parts
        return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)

    def build_search_path(self, directory: Path, code: str, source_roots: Sequence[Path]) -> SearchPath:
        package = self.find_top_package(directory)
        import_root = package.parent if package else directory
        name = package.name if package else None
        if package and self.list_directory(import_root).is_installation:
            return SearchPath((import_root,), name, is_installed=True)

        # Scripts and notebooks are often run from a parent directory.
        root = self.find_project_root(directory)
        ancestors = [parent for parent in import_root.parents if root and parent.is_relative_to(root)]
        candidates = [import_root, *source_roots, *_find_sys_path_additions(code, directory, ancestors)]
        for parent in (import_root, *ancestors):
            candidates += [parent, parent / "src"]
        candidates.append(directory)
        directories = dict.fromkeys([import_root, *filter(self._contains_code, candidates)])
        return SearchPath(tuple(directories), name, is_installed=False)

    def find_absolute_import(self, name: str, search: SearchPath, searched: set[Path]) -> Path | None:
        parts = name.split(".")
        if parts[0] != search.package and (search.is_installed or parts[0] in _LIBRARIES):
            return None
        if parts[0] != search.package and parts[0] in sys.stdlib_module_names:
            # Only a module in a script's own directory can shadow a standard module.
            location = None if search.package else self.find_module(search.directories[0], parts, searched)
            return location if location and location.suffix == ".py" else None
        # As in Python, a module or regular package anywhere comes before a namespace package.
        heads = [(base, self.find_module(base, parts[:1], searched)) for base in search.directories]
        regular = [base for base, head in heads if head and head.suffix == ".py"]
        bases = regular[:1] or [base for base, head in heads if head]
        return next(filter(None, (self.find_module(base, parts, searched) for base in bases)), None)

    def find_module(self, base: Path, parts: Sequence[str], searched: set[Path]) -> Path | None:
        """Return the file of the module `parts` below `base`, or the directory of a namespace package.

        Every directory that affects the result is added to `searched`.
        """
        searched.add(base)
        listing = self.list_directory(base)
        if not parts:
            return base / "__init__.py" if listing.is_package else base
        name, *rest = parts
        inner = self.list_directory(base / name) if name in listing.directories else None
        if inner:
            searched.add(base / name)
        if name in listing.modules and not (inner and inner.is_package):
            return None if rest else base / f"{name}.py"
        return (
            self.find_module(base / name, rest, searched)
            if self._contains_code(base / name) and inner
            else None
        )

    def _contains_code(self, directory: Path) -> bool:
        listing = self.list_directory(directory)
        return bool(listing.modules or listing.directories)

    def _find_enclosing_roots(self, directory: Path) -> Iterator[Path]:
        for candidate in (directory, *directory.parents):
            if self.list_directory(candidate).is_installation:
                return
            if self.list_directory(candidate).is_root:
                yield candidate


def is_directory(path: str | os.PathLike[str]) -> bool:
    """Unlike `Path.is_dir`, return `False` if `path` is too long or access is denied."""
    return os.path.isdir(path)  # noqa: PTH112


def _read_directory(directory: Path) -> DirectoryListing:
    try:
        with os.scandir(directory) as iterator:
            entries = list(iterator)
    except OSError:
        entries = []
    names = {entry.name for entry in entries}
    return DirectoryListing(
        modules=frozenset(name.removesuffix(".py") for name in names if name.endswith(".py")),
        directories=frozenset(
            entry.name
            for entry in entries
            if entry.name.isidentifier() and entry.name != "__pycache__" and is_directory(entry)
        ),
        is_root=not _ROOT_MARKERS.isdisjoint(names),
        is_installation=_ROOT_MARKERS.isdisjoint(names)
        and any(name.endswith(".dist-info") for name in names),
    )


def _find_sys_path_additions(code: str, directory: Path, ancestors: Sequence[Path]) -> Iterator[Path]:
    """Yield the directories that `code` may add to `sys.path`, inferred from its string literals."""
    for addition in _PATH_ADDITION.findall(code):
        parts = _QUOTED.findall(addition)
        for base in (directory, directory.parent, *ancestors):
            yield Path(os.path.realpath(base.joinpath(*parts)))
