"""Opens the files that `trace` and `diagnose` write. Only an earlier output of that kind is ever replaced."""

import errno
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from auditor.report.formatting import escape_unprintable
from auditor.source.errors import UsageError

WRITTEN_TEST_START = '"""Written by `auditor trace`'

# Each kind is known by how its files begin and end.
DIAGNOSIS_PAGE = re.compile(
    r'(?s)<!doctype html>\n.*<title>Imputation chains</title>.*<main class="auditor">'
)
VALIDATION_PAGE = re.compile(
    r'(?s)<!doctype html>\n.*<title>Imputation validation</title>.*<main class="auditor">'
)
TRACE_LOG = re.compile(r'\{"version": \d+, "path": ".*", "cell": \w+, "line": \d+, "step": ')
_JSON_REPORT = r'\{\n  "findings": \[(\],\n  "not_understood": |\n    \{\n      "code": )'
_TEXT_REPORT = (
    r"(?=.+:\d+:\d+: |.+: failed: |(error|warning)\[|No update, imputation |Checked )"
    r"(?s:.*)^Checked .+: (no findings|\d+ (error|warning)).*\.\n\Z"
)
TRACE_REPORT = re.compile(f"{_JSON_REPORT}|{_TEXT_REPORT}", re.MULTILINE)

# The shell may have sent one of these to a regular file, which is then added to.
_OPEN_STREAM = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+")
_END_BYTES = 8192
_CHECKSUM_PREFIX = "\n\n# Checksum, by which `auditor trace` detects edits: "


def require_replaceable(path: Path, kind: re.Pattern[str]) -> None:
    if _is_open_stream(path) or not path.is_file():
        return
    with path.open("rb") as stream:
        ends = stream.read(_END_BYTES)
        stream.seek(max(len(ends), path.stat().st_size - _END_BYTES))
        ends += stream.read(_END_BYTES)
    if ends and not kind.match(ends.decode(errors="replace").replace("\r\n", "\n")):
        reason = "that would overwrite a file which is not an earlier output of this kind"
        raise FileExistsError(errno.EEXIST, f"{reason}; choose another name, or delete it first", str(path))


def open_output(path: Path, kind: re.Pattern[str]) -> TextIO:
    """Each line is written whole, so that a killed or forked script leaves a log sound."""
    require_replaceable(path, kind)
    return path.open("a" if _is_open_stream(path) else "w", encoding="utf-8", buffering=1)


def require_unedited(path: Path) -> None:
    """Raise `FileExistsError` unless `path` is absent, empty, or just as `write_with_checksum` wrote it."""
    if _is_open_stream(path) or not path.is_file() or not (text := path.read_text("utf-8", "replace")):
        return
    if text != _append_checksum(text.rpartition(_CHECKSUM_PREFIX)[0]):
        reason = "that would overwrite a file which was edited, or which `trace` did not write"
        raise FileExistsError(errno.EEXIST, f"{reason}; choose another name, or delete it first", str(path))


def write_with_checksum(path: Path, text: str) -> None:
    require_unedited(path)
    path.write_text(_append_checksum(text), "utf-8")


def _append_checksum(text: str) -> str:
    return f"{text}{_CHECKSUM_PREFIX}{hashlib.sha256(text.encode()).hexdigest()[:16]}\n"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {escape_unprintable(str(path))}: {error.strerror}") from error


def _is_open_stream(path: Path) -> bool:
    return bool(_OPEN_STREAM.fullmatch(os.path.normpath(path.absolute())))
