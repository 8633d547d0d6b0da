"""Rewrites the paths in a report, for services that resolve them against the repository root."""

from collections.abc import Callable
from dataclasses import replace

from auditor.findings import Finding, Note, Report


def map_paths(report: Report, convert: Callable[[str], str]) -> Report:
    """Return a copy of `report` in which `convert` was applied to the path of each entry."""

    def convert_entry[Entry: (Finding, Note)](entry: Entry) -> Entry:
        return replace(entry, span=replace(entry.span, path=convert(entry.span.path)))

    return replace(
        report,
        findings=[
            replace(convert_entry(finding), related=tuple(map(convert_entry, finding.related)))
            for finding in report.findings
        ],
        not_understood=[convert_entry(note) for note in report.not_understood],
        unused_suppressions=[convert_entry(note) for note in report.unused_suppressions],
        failures=[replace(failure, path=convert(failure.path)) for failure in report.failures],
    )
