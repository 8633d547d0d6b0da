"""Reads and writes the baseline, a file of accepted findings."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from auditor.source.atomic_write import replace_files
from auditor.source.errors import UsageError

VERSION = 2
# Version 1 had no subjects.
_SUPPORTED_VERSIONS = (1, VERSION)


class BaselineEntry(NamedTuple):
    path: str
    code: str
    fingerprint: str
    # For human readers only.
    message: str
    # If empty, every finding with this fingerprint is accepted.
    subjects: tuple[str, ...] = ()


def read_baseline(path: Path) -> list[BaselineEntry]:
    try:
        document = json.loads(path.read_bytes())
        if document["version"] not in _SUPPORTED_VERSIONS:
            raise UsageError(
                f"the baseline {path} has version {document['version']!r}; this release reads up to {VERSION}"
            )
        return [_parse_entry(entry) for entry in document["findings"]]
    except OSError as error:
        raise UsageError(f"cannot read the baseline {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is not a baseline that `--write-baseline` made: {error!r}") from error


def _parse_entry(entry: dict[str, Any]) -> BaselineEntry:
    path, code, fingerprint, message = (str(entry[key]) for key in BaselineEntry._fields[:4])
    return BaselineEntry(path, code, fingerprint, message, tuple(map(str, entry.get("subjects", ()))))


def write_baseline(
    path: Path, new_entries: Iterable[BaselineEntry], rechecked: Collection[tuple[str, str]]
) -> None:
    """Write `new_entries`, and keep each existing entry whose path and code are not in `rechecked`."""
    old_entries = read_baseline(path) if path.exists() and path.stat().st_size else []
    kept = [entry for entry in old_entries if (entry.path, entry.code) not in rechecked]
    entries = sorted({(entry.fingerprint, entry.subjects): entry for entry in [*kept, *new_entries]}.values())
    document = {"version": VERSION, "findings": [entry._asdict() for entry in entries]}
    try:
        replace_files({path: (json.dumps(document, indent=2) + "\n").encode()})
    except OSError as error:
        raise UsageError(f"cannot write the baseline {path}: {error.strerror}") from error
