"""The files of one run. Each is read once and resolves its own imports."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from auditor.source.cache import Cache
from auditor.source.config import Configuration, Settings
from auditor.source.errors import SourceError
from auditor.source.import_resolver import ImportResolver, SearchPath, is_directory
from auditor.source.text import SourceText, compute_hash, decode_file, read_bytes

# The version of each dependency of a result. A key is a dependency kind, a colon and an absolute path.
Versions = dict[str, str]
_SOURCE, _DIRECTORY, _DATA = "source", "directory", "data"


class SourceFile:
    """A script, a notebook, or the directory of a namespace package.

    `location` is its absolute path without symlinks, and `path` is the path that reports show.
    """

    def __init__(self, project: Project, location: Path, path: str) -> None:
        self.location = location
        self.path = path
        self.project = project
        self.searched_directories: set[Path] = set()
        self._resolved_imports: dict[tuple[str, int], SourceFile | None] = {}

    @cached_property
    def name(self) -> str:
        return self.project.import_resolver.get_module_name(self.location)

    @cached_property
    def is_package(self) -> bool:
        return self.location.name == "__init__.py" or self._is_namespace

    @property
    def text(self) -> SourceText:
        if isinstance(self._text_or_error, str):
            raise SourceError(self._text_or_error)
        return self._text_or_error

    @property
    def code(self) -> str:
        """The file's code, which is empty if it cannot be read."""
        return "" if isinstance(self._text_or_error, str) else self._text_or_error.code

    @cached_property
    def settings(self) -> Settings:
        return self.project.configuration.get_settings(self._directory)

    @cached_property
    def version(self) -> str:
        """A hash of the file's code, reported path, import search path and configured outcomes."""
        text = self._text_or_error
        content = text if isinstance(text, str) else text.content_hash
        return compute_hash(content, self.path, repr(self._search_path), *self.settings.outcomes)

    def resolve_import(self, name: str, level: int) -> SourceFile | None:
        """Return the project's file for the module `name`, which has `level` leading dots."""
        if (name, level) not in self._resolved_imports:
            location = self._find_module(name, level)
            self._resolved_imports[name, level] = self.project.get_file(location) if location else None
        return self._resolved_imports[name, level]

    def _find_module(self, name: str, level: int) -> Path | None:
        resolver = self.project.import_resolver
        if level == 0:
            return resolver.find_absolute_import(name, self._search_path, self.searched_directories)
        bases = (self._directory, *self._directory.parents)
        if level > len(bases):
            return None
        parts = name.strip(".").split(".") if name else []
        return resolver.find_module(bases[level - 1], parts, self.searched_directories)

    @cached_property
    def _is_namespace(self) -> bool:
        return self.location.suffix != ".py" and is_directory(self.location)

    @cached_property
    def _directory(self) -> Path:
        return self.location if self._is_namespace else self.location.parent

    @cached_property
    def _search_path(self) -> SearchPath:
        resolver = self.project.import_resolver
        return resolver.build_search_path(self._directory, self.code, self.settings.source_roots)

    @cached_property
    def _text_or_error(self) -> SourceText | str:
        if self._is_namespace:
            return SourceText(self.path, "", "")
        data = self.project.unsaved.get(self.location)
        try:
            return decode_file(self.path, read_bytes(str(self.location)) if data is None else data)
        except SourceError as error:
            return str(error)


class Project:
    """`paths` are reported as given. Other files are reported as absolute paths if the first path is one.

    `unsaved` maps paths to contents that override those on disk.
    """

    def __init__(
        self,
        paths: Sequence[str],
        *,
        cache: Cache | None = None,
        configuration: Configuration | None = None,
        unsaved: Mapping[str, bytes] | None = None,
    ) -> None:
        self.cache = cache or Cache(None)
        self.configuration = configuration or Configuration()
        self.import_resolver = ImportResolver()
        self.unsaved = {resolve_path(path): data for path, data in (unsaved or {}).items()}
        self._paths = paths
        self._files_by_location: dict[Path, SourceFile] = {}
        self._files_by_path: dict[str | Path, SourceFile] = {}
        self._versions: Versions = {}
        for path in paths:
            location = resolve_path(path)
            file = self._files_by_location.setdefault(location, SourceFile(self, location, path))
            self._files_by_path[path] = file

    def get_file(self, path: str | Path) -> SourceFile:
        if path not in self._files_by_path:
            location = resolve_path(path)
            if location not in self._files_by_location:
                self._files_by_location[location] = SourceFile(self, location, self._format_path(location))
            self._files_by_path[path] = self._files_by_location[location]
        return self._files_by_path[path]

    def get_text(self, path: str) -> SourceText:
        return self.get_file(path).text

    def get_versions(self, files: Iterable[SourceFile], data_paths: Iterable[str] = ()) -> Versions:
        """Return the versions of `files`, the directories searched for their imports, and `data_paths`."""
        keys, directories = [f"{_DATA}:{path}" for path in data_paths], set[Path]()
        for file in files:
            keys.append(f"{_SOURCE}:{file.location}")
            directories |= file.searched_directories
        keys += (f"{_DIRECTORY}:{directory}" for directory in directories)
        return {key: self._get_version(key) for key in keys}

    def is_up_to_date(self, versions: Versions) -> bool:
        return all(self._get_version(key) == version for key, version in versions.items())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the constructor's arguments: another process reads the files itself."""
        unsaved = {str(location): data for location, data in self.unsaved.items()}
        create = partial(Project, cache=self.cache, configuration=self.configuration, unsaved=unsaved)
        return create, (self._paths,)

    def _get_version(self, key: str) -> str:
        if key not in self._versions:
            kind, _, path = key.partition(":")
            if kind == _SOURCE:
                self._versions[key] = self.get_file(path).version
            elif kind == _DIRECTORY:
                self._versions[key] = self.import_resolver.list_directory(Path(path)).version
            else:
                self._versions[key] = _get_data_file_version(Path(path))
        return self._versions[key]

    def _format_path(self, location: Path) -> str:
        if not (self._paths and Path(self._paths[0]).is_absolute()):
            with suppress(ValueError):  # `location` is on another drive.
                return os.path.relpath(location)
        return str(location)


def resolve_path(path: str | Path) -> Path:
    """Return the absolute path without symlinks. A symlink loop does not raise."""
    return Path(os.path.realpath(path))


def _get_data_file_version(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return "absent"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
