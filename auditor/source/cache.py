"""A JSON cache that persists between runs. A corrupt, foreign or outdated entry is a cache miss."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from auditor.source.text import compute_hash

DIRECTORY_NAME = ".auditor_cache"
_MARKER_FILES = {".gitignore": "*\n", "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n"}


class Cache:
    """Stores one entry of each kind for each file. If `directory` is `None`, it stores nothing."""

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory

    def get(self, kind: str, location: Path, key: str) -> Any:
        if self.directory is None:
            return None
        try:
            entry = self.directory / _get_entry_name(kind, location)
            checksum, _, payload = (entry.read_text("ascii") if entry.is_file() else "").partition("\n")
        except OSError, ValueError:
            return None
        return json.loads(payload) if checksum == compute_hash(self._installation_id, key, payload) else None

    def put(self, kind: str, location: Path, key: str, value: object) -> None:
        if self.directory is None:
            return
        payload = json.dumps(value, separators=(",", ":"))
        entry = self.directory / _get_entry_name(kind, location)
        temporary_path = entry.with_suffix(f".{os.urandom(6).hex()}")
        with suppress(OSError):
            _create_directory(self.directory)
            try:
                temporary_path.write_text(
                    f"{compute_hash(self._installation_id, key, payload)}\n{payload}", "ascii"
                )
                temporary_path.replace(entry)
            finally:
                temporary_path.unlink(missing_ok=True)

    @cached_property
    def _installation_id(self) -> str:
        """Identifies this installation, so that a cache committed to a repository is not trusted."""
        parser = find_spec("libcst")
        origin = [parser.origin] if parser and parser.origin else []
        return compute_hash(sys.version, compute_code_version([*origin, Path(__file__).parents[1]]))


def compute_code_version(paths: Iterable[str | Path]) -> str:
    """Return a hash of the size and modification time of the Python files at or below `paths`."""
    parts = []
    for path in map(Path, paths):
        for file in sorted(map(str, path.rglob("*.py"))) if path.is_dir() else [str(path)]:
            with suppress(OSError):
                status = Path(file).stat()
                parts.append(f"{file} {status.st_size} {status.st_mtime_ns}")
    return compute_hash(*parts)


def _get_entry_name(kind: str, location: Path) -> str:
    return f"{kind}-{compute_hash(str(location))}.json"


def _create_directory(directory: Path) -> None:
    with suppress(FileExistsError):
        directory.mkdir(parents=True)
        for name, content in _MARKER_FILES.items():
            (directory / name).write_text(content)
