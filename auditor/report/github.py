"""Renders a report as GitHub Actions workflow commands, which become annotations on a pull request."""

from auditor.findings import Finding, Report, Span
from auditor.report.formatting import format_location, format_single_line, format_summary


def render_report(report: Report) -> str:
    lines = [
        *(
            _format_annotation(finding.severity, finding.code, finding.span, _format_finding(finding))
            for finding in report.findings
        ),
        *(
            _format_annotation("notice", "not understood", note.span, format_single_line(note.message))
            for note in report.not_understood
        ),
        *(
            _format_annotation("notice", "unused suppression", note.span, format_single_line(note.message))
            for note in report.unused_suppressions
        ),
        *(
            _format_command(
                "error",
                {"title": "auditor: failed", "file": failure.path},
                format_single_line(failure.message),
            )
            for failure in report.failures
        ),
        format_summary(report),
    ]
    return "".join(f"{line}\n" for line in lines)


def _format_finding(finding: Finding) -> str:
    evidence = [f"{format_location(note.span)}: {note.message}" for note in finding.related]
    return "\n".join(
        map(
            format_single_line,
            filter(None, [finding.message, *evidence, finding.consequence, finding.advice]),
        )
    )


def _format_annotation(level: str, title: str, span: Span, message: str) -> str:
    properties: dict[str, object] = {"title": f"auditor: {title}", "file": span.path}
    # GitHub counts the lines of a notebook's JSON, so only the message has a cell's location.
    if span.cell is None:
        properties |= {"line": span.line, "endLine": span.end_line}
        if span.line == span.end_line:
            properties |= {"col": span.column, "endColumn": span.end_column}
    return _format_command(level, properties, f"{format_location(span)}: {message}")


def _format_command(level: str, properties: dict[str, object], message: str) -> str:
    fields = ",".join(
        f"{key}={_escape_data(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{level} {fields}::{_escape_data(message)}"


def _escape_data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
