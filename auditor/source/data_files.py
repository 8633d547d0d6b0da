"""Reads the settings files and table headers that the analyzed code opens. It never reads data rows."""

import codecs
import os
from pathlib import Path
lazy import csv

from auditor.source.limits import MAX_HEADER_CHARACTERS, MAX_SETTINGS_BYTES
from auditor.source.project import SourceFile

SETTINGS_SUFFIXES = frozenset({".json", ".toml", ".yaml", ".yml", ".ini", ".cfg", ".conf"})


class DataFileReader:
    """Reads files on behalf of the script `file`. A file that is absent or unreadable gives `None`.

    The working directory of a run is unknown, so a relative path is tried in the script's directory, then in
    each parent up to the project root. Within a project, paths outside its root are not read.
    """

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        # Every path that was tried, whether or not it exists. These are dependencies of the cached result.
        self.accessed_paths: set[str] = set()

    def read_settings(self, path: str) -> str | None:
        """Return the text of the JSON, TOML, YAML or INI file at `path`."""
        location = self._find_file(path) if Path(path).suffix.lower() in SETTINGS_SUFFIXES else None
        try:
            if location is None or location.stat().st_size > MAX_SETTINGS_BYTES:
                return None
            return location.read_text(_detect_encoding(location, "utf-8"))
        except OSError, UnicodeError:
            return None

    def read_header(self, path: str, *, delimiter: str = ",", encoding: str = "utf-8") -> list[str] | None:
        """Return the fields of the first non-blank row of the delimited text file at `path`."""
        location = self._find_file(path)
        if location is None or len(delimiter) != 1:
            return None
        try:
            encoding = _detect_encoding(location, encoding)
            # The stream decodes ahead of the header, where an invalid byte must not matter.
            with location.open(encoding=encoding, errors="replace", newline="") as stream:
                lines = iter(lambda: stream.readline(MAX_HEADER_CHARACTERS), "")
                header = next(filter(None, csv.reader(lines, delimiter=delimiter)), [])
        except OSError, LookupError, ValueError, csv.Error:
            return None
        text = "".join(header)
        is_binary = "\0" in text or "\N{REPLACEMENT CHARACTER}" in text
        is_placeholder = text.startswith("version https://git-lfs")
        is_truncated = len(text) + len(header) >= MAX_HEADER_CHARACTERS
        return header if header and not (is_binary or is_placeholder or is_truncated) else None

    def _find_file(self, path: str) -> Path | None:
        if "\0" in path:
            return None
        directory = self._file.location.parent
        resolver = self._file.project.import_resolver
        root = resolver.find_project_root(directory)
        package = resolver.find_top_package(directory)
        top = root or (package.parent if package else directory)
        for base in (directory, *directory.parents):
            # Symlinks are not resolved, because a data directory is often a link to another disk.
            location = Path(os.path.normpath(base / path))
            if base.is_relative_to(top) and (root is None or location.is_relative_to(root)):
                self.accessed_paths.add(str(location))
                if os.path.isfile(location):  # noqa: PTH113
                    return location
        return None


def _detect_encoding(location: Path, default: str) -> str:
    """Return the encoding that the file's byte order mark indicates, or `default`."""
    with location.open("rb") as stream:
        prefix = stream.read(len(codecs.BOM_UTF8))
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if prefix == codecs.BOM_UTF8 else default
