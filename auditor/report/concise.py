"""Renders a report with one line for each entry."""

from auditor.findings import Report
from auditor.report.formatting import escape_unprintable, format_location, format_single_line, format_summary


def render_report(report: Report) -> str:
    findings = [
        f"{format_location(finding.span)}: {finding.severity}[{finding.code}]: "
        f"{format_single_line(finding.message)}"
        for finding in report.findings
    ]
    notices = [f"{location}: {kind}: {message}" for location, kind, message in list_notices(report)]
    return "".join(f"{line}\n" for line in [*findings, *notices, format_summary(report)])


def list_notices(report: Report) -> list[tuple[str, str, str]]:
    """Return the location, kind and message of every entry of `report` that is not a finding."""
    notes = {"not understood": report.not_understood, "unused suppression": report.unused_suppressions}
    return [
        *(
            (format_location(note.span), kind, format_single_line(note.message))
            for kind, group in notes.items()
            for note in group
        ),
        *(
            (escape_unprintable(failure.path), "failed", format_single_line(failure.message))
            for failure in report.failures
        ),
    ]
