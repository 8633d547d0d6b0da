"""Renders a report as Markdown, for a pull request comment or a job summary."""

import re
import textwrap
from collections.abc import Iterator

from auditor.findings import Finding, Report
from auditor.report.concise import list_notices
from auditor.report.excerpts import ExcerptReader, SourceReader
from auditor.report.formatting import escape_unprintable, format_location, format_single_line, format_summary

_QUOTED_CODE = re.compile(r"(?<!`)`([^`]+)`(?!`)")
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#@!]")
_MAX_EXCERPT_LINES = 8


def render_report(report: Report, reader: SourceReader | None = None) -> str:
    excerpts = ExcerptReader(reader)
    blocks = ["## Imputation audit", escape_markdown(format_summary(report))]
    for finding in report.findings:
        blocks += _render_finding(finding, excerpts)
    sections: dict[str, list[str]] = {}
    for location, kind, message in list_notices(report):
        sections.setdefault(kind, []).append(f"- {format_inline_code(location)}: {escape_markdown(message)}")
    for kind, items in sections.items():
        blocks += [f"### {kind.capitalize()}", "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def escape_markdown(message: str) -> str:
    """Escape the markup in `message`, except for code that is quoted in backticks."""
    parts = _QUOTED_CODE.split(format_single_line(message))
    return "".join(
        format_inline_code(part) if index % 2 else _MARKUP.sub(r"\\\g<0>", part)
        for index, part in enumerate(parts)
    )


def format_inline_code(code: str) -> str:
    fence = _choose_fence(code, 1)
    return f"{fence} {code} {fence}" if "`" in code else f"`{code}`"


def format_code_block(code: str, language: str) -> str:
    fence = _choose_fence(code, 3)
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


def _choose_fence(code: str, min_length: int) -> str:
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", code))])


def _render_finding(finding: Finding, excerpts: ExcerptReader) -> Iterator[str]:
    location = format_inline_code(format_location(finding.span))
    yield f"### {finding.severity.capitalize()} {finding.code} at {location}"
    yield f"**Finding:** {escape_markdown(finding.message)}"
    if lines := excerpts.get_lines(finding.span)[:_MAX_EXCERPT_LINES]:
        code = "\n".join(escape_unprintable(line.expandtabs(4)) for line in lines)
        yield format_code_block(textwrap.dedent(code), "python")
    if finding.related:
        yield "\n".join(
            f"- {format_inline_code(format_location(note.span))}: {escape_markdown(note.message)}"
            for note in finding.related
        )
    if finding.consequence:
        yield f"**Consequence:** {escape_markdown(finding.consequence)}"
    if finding.advice:
        yield f"**What to do:** {escape_markdown(finding.advice)}"
