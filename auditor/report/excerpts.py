"""Reads the source lines that findings refer to."""

from collections.abc import Callable
from functools import cache

from auditor.findings import Span
from auditor.source.errors import SourceError
from auditor.source.text import SourceText, read_source

# Returns the text of the file at a reported path, or raises `SourceError`.
SourceReader = Callable[[str], SourceText]


class ExcerptReader:
    def __init__(self, reader: SourceReader | None) -> None:
        self._read = cache(reader or read_source)

    def get_lines(self, span: Span) -> list[str]:
        """Return the complete lines that `span` overlaps, or no lines if its file cannot be read."""
        try:
            return self._read(span.path).get_lines(span)
        except SourceError:
            return []
