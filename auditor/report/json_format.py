"""Renders a report as JSON."""

import json
from dataclasses import asdict

from auditor.findings import Finding, Note, Report


def render_report(report: Report) -> str:
    document = {
        "findings": [_serialize_finding(finding) for finding in report.findings],
        "not_understood": [_serialize_note(note) for note in report.not_understood],
        "failures": [asdict(failure) for failure in report.failures],
        "unused_suppressions": [_serialize_note(note) for note in report.unused_suppressions],
        "checked": report.checked,
        "left_out": report.left_out,
    }
    return json.dumps(document, indent=2) + "\n"


def _serialize_finding(finding: Finding) -> dict[str, object]:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "message": finding.message,
        **asdict(finding.span),
        "related": [_serialize_note(note) for note in finding.related],
        "consequence": finding.consequence,
        "advice": finding.advice,
        "patch": [{**asdict(edit.span), "action": edit.action, "code": edit.code} for edit in finding.patch],
        "subjects": finding.subjects,
        "fingerprint": finding.fingerprint,
    }


def _serialize_note(note: Note) -> dict[str, object]:
    return {**asdict(note.span), "message": note.message}
