"""Renders the output of `auditor explain` as terminal text or Markdown."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from auditor.explain.entry import Entry, Row
from auditor.findings import Report, Span
from auditor.report.concise import list_notices
from auditor.report.formatting import escape_unprintable, format_location, format_single_line, format_summary
from auditor.report.markdown import escape_markdown, format_inline_code
from auditor.report.terminal import apply_style

_HEADINGS = {"update": "Updates", "derived term": "Derived terms", "imputation model": "Imputation models"}
# In a narrower column most lines would hold a single word.
_MIN_TEXT_WIDTH = 20
_FINDINGS_HEADING = "Reported by check"
_EMPTY_MESSAGE = "No update, derived term or imputation model was recognised."


def render_text(entries: Sequence[Entry], report: Report, *, color: bool, width: int) -> str:
    def style_text(text: str, style: str) -> str:
        return apply_style(text, style) if color else text

    def wrap_text(text: str, indent: int) -> str:
        lines = textwrap.wrap(
            format_single_line(text),
            max(width - indent, _MIN_TEXT_WIDTH),
            break_long_words=False,
            break_on_hyphens=False,
        )
        return f"\n{' ' * indent}".join(lines)

    blocks = [] if entries else [_EMPTY_MESSAGE]
    for heading, group in _group_entries(entries):
        blocks.append(style_text(heading.upper(), "heading"))
        label_width = max(len(row.label) for entry in group for row in entry.rows)
        for entry in group:
            lines = [
                f"{style_text(format_single_line(_remove_backticks(entry.title)), 'heading')}  "
                f"{style_text(format_location(entry.span), 'frame')}"
            ]
            for row in entry.rows:
                text = _remove_backticks(row.text) + (
                    f" [{_format_locations(row, entry)}]" if row.locations else ""
                )
                label = style_text(row.label.ljust(label_width), "evidence")
                lines.append(f"  {label}  {wrap_text(text, label_width + 4)}")
            blocks.append("\n".join(lines))
    if reported := [
        f"{location}: {kind}\n  {wrap_text(message, 2)}" for location, kind, message in _list_reported(report)
    ]:
        blocks += [style_text(_FINDINGS_HEADING.upper(), "heading"), "\n".join(reported)]
    return "\n\n".join([*blocks, style_text(format_summary(report), "heading")]) + "\n"


def render_markdown(entries: Sequence[Entry], report: Report) -> str:
    blocks = [
        "# What the code computes",
        *([] if entries else [_EMPTY_MESSAGE]),
        escape_markdown(format_summary(report)),
    ]
    for heading, group in _group_entries(entries):
        blocks.append(f"## {heading}")
        for entry in group:
            rows = (
                f"- **{row.label.capitalize()}:** {escape_markdown(row.text)}"
                + (f" ({escape_markdown(_format_locations(row, entry))})" if row.locations else "")
                for row in entry.rows
            )
            blocks += [
                f"### {escape_markdown(entry.title)}",
                f"At {format_inline_code(format_location(entry.span))}.",
                "\n".join(rows),
            ]
    if reported := [
        f"- {format_inline_code(location)}: {escape_markdown(kind)}: {escape_markdown(text)}"
        for location, kind, text in _list_reported(report)
    ]:
        blocks += [f"## {_FINDINGS_HEADING}", "\n".join(reported)]
    return "\n\n".join(blocks) + "\n"


def _group_entries(entries: Sequence[Entry]) -> Iterator[tuple[str, list[Entry]]]:
    for kind, heading in _HEADINGS.items():
        if group := [entry for entry in entries if entry.kind == kind]:
            yield heading, group


def _list_reported(report: Report) -> list[tuple[str, str, str]]:
    findings = [
        (format_location(finding.span), f"{finding.severity}[{finding.code}]", finding.message)
        for finding in report.findings
    ]
    return [*findings, *list_notices(report)]


def _format_locations(row: Row, entry: Entry) -> str:
    callers: dict[str, dict[str, None]] = {}
    for span, caller in row.locations:
        line_callers = callers.setdefault(_format_line(span, entry.span), {})
        if caller:
            line_callers[_format_line(caller, entry.span)] = None
    return "; ".join(
        f"{line}, called from {' and '.join(calls)}" if calls else line for line, calls in callers.items()
    )


def _format_line(span: Span, reference: Span) -> str:
    path = (
        ""
        if span.path == reference.path
        else f"{escape_unprintable(os.path.relpath(span.path, Path(reference.path).parent))} "
    )
    return f"{path}{'' if span.cell is None else f'cell {span.cell} '}line {span.line}"


def _remove_backticks(text: str) -> str:
    return text.replace("`", "")
