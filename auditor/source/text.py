"""Reads and decodes scripts and notebooks, and maps their lines to cells."""

import hashlib
import stat
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path

from auditor.findings import Span
from auditor.source.errors import SourceError
from auditor.source.limits import MAX_CODE_CHARACTERS, MAX_FILE_BYTES
from auditor.source.marimo import convert_marimo_notebook
lazy from auditor.source import notebook

SUFFIXES = (".py", ".ipynb")
# Files in other languages can parse as Python by accident: `x <- 1` does.
_NON_PYTHON_SUFFIXES = (
    ".r",
    ".rmd",
    ".qmd",
    ".jl",
    ".m",
    ".do",
    ".sas",
    ".stan",
    ".csv",
    ".tsv",
    ".json",
    ".md",
)


def compute_hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


@dataclass(frozen=True)
class SourceText:
    """`code` is the text to parse; `original` has the same lines, with a notebook's own syntax intact."""

    path: str
    code: str
    original: str
    # For a notebook, each code cell's number and its first line in `code`.
    cells: tuple[tuple[int, int], ...] = ()

    @cached_property
    def content_hash(self) -> str:
        return compute_hash(self.original, repr(self.cells))

    @cached_property
    def lines(self) -> list[str]:
        return self.original.split("\n")

    @cached_property
    def code_lines(self) -> list[str]:
        return self.lines if self.code is self.original else self.code.split("\n")

    def locate_line(self, line: int) -> tuple[int | None, int]:
        """Return the cell that contains `line` of `code`, and the line number within that cell."""
        if not self.cells:
            return None, line
        cell, first = self.cells[max(bisect_right(self.cells, line, key=lambda cell: cell[1]) - 1, 0)]
        return cell, line - first + 1

    def get_absolute_line(self, cell: int | None, line: int) -> int:
        return line + next((first - 1 for number, first in self.cells if number == cell), 0)

    def create_span(self, line: int, column: int, end_line: int, end_column: int) -> Span:
        """Return the span between two positions in `code`, whose columns count from 0."""
        cell, first = self.locate_line(line)
        return Span(self.path, cell, first, column + 1, first + end_line - line, end_column + 1)

    def get_lines(self, span: Span) -> list[str]:
        first = self.get_absolute_line(span.cell, span.line)
        return self.lines[first - 1 : first + span.end_line - span.line]

    def describe_line(self, line: int) -> str:
        cell, cell_line = self.locate_line(line)
        return f"line {cell_line}" if cell is None else f"cell {cell}, line {cell_line}"


def read_bytes(location: str) -> bytes:
    try:
        status = Path(location).stat()
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise SourceError(f"larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
        return Path(location).read_bytes()
    except OSError as error:
        raise SourceError(f"cannot be read: {error.strerror}") from error


def decode_file(path: str, data: bytes) -> SourceText:
    if path.lower().endswith(_NON_PYTHON_SUFFIXES):
        raise SourceError("not a Python script or notebook")
    if is_notebook(path):
        text = SourceText(path, *notebook.convert_notebook(data))
    else:
        try:
            code = decode_source(data)
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise SourceError(f"not Python source text: {error}") from error
        text = SourceText(path, convert_marimo_notebook(code), code)
    if len(text.code) > MAX_CODE_CHARACTERS:
        raise SourceError(f"contains more code than the limit of {MAX_CODE_CHARACTERS:,} characters")
    if "\0" in text.code:
        raise SourceError("not Python source text: it contains null bytes")
    return text


def read_source(path: str) -> SourceText:
    return decode_file(path, read_bytes(path))
