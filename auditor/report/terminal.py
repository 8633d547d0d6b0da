"""Renders a report for a terminal, with source excerpts.

It writes ANSI codes directly, because importing a terminal library would add 20% to a short run.
"""

import os
import shutil
import textwrap
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, TextIO

from auditor.findings import Finding, Report, Span
from auditor.report.concise import list_notices
from auditor.report.excerpts import ExcerptReader, SourceReader
from auditor.report.formatting import (
    escape_unprintable,
    format_count,
    format_location,
    format_single_line,
    format_summary,
)

_STYLES = {
    "error": "1;31",
    "failed": "1;31",
    "warning": "1;33",
    "evidence": "36",
    "frame": "2",
    "heading": "1",
}
_MAX_TEXT_WIDTH = 110
_MAX_CODE_WIDTH = 160
_MAX_SPAN_LINES = 4


class _Annotation(NamedTuple):
    span: Span
    style: str
    label: str


def write_report(report: Report, stream: TextIO, reader: SourceReader | None = None) -> None:
    """Write `report`, in color if `stream` is a terminal. Without `reader`, source is read from disk."""
    stream.write(
        render_report(report, reader, color=supports_color(stream), width=get_terminal_width(stream))
    )


def get_terminal_width(stream: TextIO) -> int:
    columns = shutil.get_terminal_size((_MAX_TEXT_WIDTH, 0)).columns if stream.isatty() else _MAX_TEXT_WIDTH
    return min(max(columns, 40), _MAX_TEXT_WIDTH)


def apply_style(text: str, style: str) -> str:
    return f"\x1b[{_STYLES.get(style, _STYLES['evidence'])}m{text}\x1b[0m"


def supports_color(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def render_report(
    report: Report, reader: SourceReader | None = None, *, color: bool = False, width: int = _MAX_TEXT_WIDTH
) -> str:
    renderer = _FindingRenderer(ExcerptReader(reader), color, width)
    lines = [line for finding in report.findings for line in (*renderer.render_finding(finding), "")]
    notices = [
        f"{location}: {renderer.apply_style(kind, kind)}: {message}"
        for location, kind, message in list_notices(report)
    ]
    lines += [*notices, ""] if notices else []
    lines.append(renderer.apply_style(format_summary(report), "heading"))
    if patch_count := sum(bool(finding.patch) for finding in report.findings):
        subject = format_count(patch_count, "finding")
        lines.append(f"To try a patch for {subject}, run `auditor check --diff`; `--fix` applies it.")
    if report.failures and "file" in report.checked:
        lines.append("To leave a file out, list it in `exclude` under [tool.auditor] in pyproject.toml.")
    return "".join(f"{line}\n" for line in lines)


class _FindingRenderer:
    def __init__(self, excerpts: ExcerptReader, color: bool, width: int) -> None:
        self._excerpts = excerpts
        self._color = color
        self._width = width

    def apply_style(self, text: str, style: str) -> str:
        return apply_style(text, style) if self._color else text

    def render_finding(self, finding: Finding) -> Iterator[str]:
        tag = f"{finding.severity}[{finding.code}]"
        first, *rest = self._wrap_text(finding.message, len(tag) + 2)
        yield f"{self.apply_style(tag, finding.severity)}: {self.apply_style(first, 'heading')}"
        yield from (" " * (len(tag) + 2) + self.apply_style(line, "heading") for line in rest)

        primary_label = " ".join(note.message for note in finding.related if note.span == finding.span)
        annotations = [_Annotation(finding.span, finding.severity, primary_label)]
        annotations += [
            _Annotation(note.span, "evidence", note.message)
            for note in finding.related
            if note.span != finding.span
        ]
        margin = max(len(str(annotation.span.end_line)) for annotation in annotations)
        snippets: dict[tuple[str, int | None], list[_Annotation]] = {}
        for annotation in dict.fromkeys(annotations):
            snippets.setdefault((annotation.span.path, annotation.span.cell), []).append(annotation)
        for snippet in snippets.values():
            yield f"{' ' * margin}{self.apply_style('-->', 'frame')} {format_location(snippet[0].span)}"
            yield from self._render_snippet(snippet, margin)

        for title, text in (("consequence", finding.consequence), ("help", finding.advice)):
            if text:
                prefix = f"{' ' * margin} = {title}: "
                first, *rest = self._wrap_text(text, margin + 3, len(title) + 2)
                yield self.apply_style(prefix, "heading") + first
                yield from (" " * (margin + 3) + line for line in rest)

    def _render_snippet(self, annotations: list[_Annotation], margin: int) -> Iterator[str]:
        def format_row(line_number: object, content: str) -> str:
            return f"{self.apply_style(f'{line_number:>{margin}} |', 'frame')} {content}".rstrip()

        last_line_number = 0
        yield format_row("", "")
        ordered = sorted(annotations, key=lambda annotation: annotation.span.sort_key)
        for line_number, group in groupby(ordered, lambda annotation: annotation.span.line):
            if last_line_number and line_number > last_line_number + 1:
                yield self.apply_style("...", "frame")
            previous_code = None
            for annotation in group:
                first, *following = self._excerpts.get_lines(annotation.span)[:_MAX_SPAN_LINES] or [""]
                code, start, length = _format_excerpt(first, annotation.span)
                if code != previous_code:
                    yield format_row(line_number, previous_code := code)
                yield from (
                    format_row("", line) for line in self._render_underline(annotation, start, length, margin)
                )
            last_line_number = line_number
            # Show continuation lines, but not a block's body or a line that has its own annotation.
            for line in [] if first.rstrip().endswith(":") else following:
                if any(other.span.line == last_line_number + 1 for other in annotations):
                    break
                last_line_number += 1
                yield format_row(last_line_number, _escape_code(line[:_MAX_CODE_WIDTH]))
        yield format_row("", "")

    def _render_underline(
        self, annotation: _Annotation, start: int, length: int, margin: int
    ) -> Iterator[str]:
        line = " " * start + self.apply_style(
            ("-" if annotation.style == "evidence" else "^") * length, annotation.style
        )
        label = format_single_line(annotation.label)
        if not label or margin + 4 + start + length + len(label) <= self._width:
            yield f"{line} {self.apply_style(label, annotation.style)}" if label else line
            return
        yield line
        indent = min(start, self._width // 3)
        yield from (
            " " * indent + self.apply_style(part, annotation.style)
            for part in self._wrap_text(label, margin + 3 + indent)
        )

    def _wrap_text(self, text: str, indent: int, first_indent: int = 0) -> list[str]:
        lines = textwrap.wrap(
            format_single_line(text),
            max(self._width - indent, 20),
            initial_indent=" " * first_indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        return [line.lstrip() for line in lines] or [""]


def _format_excerpt(line: str, span: Span) -> tuple[str, int, int]:
    """Return `line` as displayed, with the offset and width of `span` in terminal columns."""
    start = span.column - 1
    end = span.end_column - 1 if span.end_line == span.line else len(line)
    before, marked, after = line[:start], line[start:end], line[end:]
    if len(line) > _MAX_CODE_WIDTH:
        context_width = _MAX_CODE_WIDTH // 4
        before = f"...{before[-context_width:]}" if len(before) > context_width else before
        marked = (
            f"{marked[:context_width]} ... {marked[-context_width:]}"
            if len(marked) > 2 * context_width
            else marked
        )
        after = f"{after[:context_width]}..." if len(after) > context_width else after
    return (
        _escape_code(before + marked + after),
        _measure_width(_escape_code(before)),
        max(_measure_width(_escape_code(marked)), 1),
    )


def _escape_code(code: str) -> str:
    return escape_unprintable(code.replace("\t", "    "))


def _measure_width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
    )
