"""Renders a report as SARIF 2.1.0, for code-scanning services."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from auditor.findings import Finding, Note, Report, Span
from auditor.report.formatting import format_single_line

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"

Json = dict[str, Any]


class Rule(Protocol):
    """The metadata of a rule."""

    @property
    def code(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def family(self) -> str: ...
    @property
    def summary(self) -> str: ...
    @property
    def documentation(self) -> str: ...


def render_report(report: Report, rules: Sequence[Rule], version: str) -> str:
    codes = [rule.code for rule in rules]
    failures = [
        {
            "level": "error",
            "message": _serialize_message(failure.message),
            "locations": [{"physicalLocation": {"artifactLocation": _serialize_path(failure.path)}}],
        }
        for failure in report.failures
    ]
    notifications = [
        *(_serialize_notification("Not understood", note) for note in report.not_understood),
        *(_serialize_notification("Unused suppression", note) for note in report.unused_suppressions),
        *failures,
    ]
    run = {
        "tool": {
            "driver": {
                "name": "imputation-auditor",
                "version": version,
                "rules": [*map(_serialize_rule, rules)],
            }
        },
        "columnKind": "unicodeCodePoints",
        "results": [
            _serialize_finding(finding, codes.index(finding.code) if finding.code in codes else -1)
            for finding in report.findings
        ],
        "invocations": [{"executionSuccessful": not failures, "toolExecutionNotifications": notifications}],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _serialize_rule(rule: Rule) -> Json:
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.summary},
        "help": {"text": rule.documentation, "markdown": rule.documentation},
        "properties": {"tags": ["correctness", rule.family]},
    }


def _serialize_finding(finding: Finding, rule_index: int) -> Json:
    sentences = filter(None, [finding.message, finding.consequence, finding.advice])
    text = " ".join(part if part.endswith(".") else f"{part}." for part in sentences)
    return {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": _serialize_message(text, finding.span),
        "locations": [_serialize_location(finding.span)],
        "relatedLocations": [
            {
                "id": index,
                **_serialize_location(note.span),
                "message": _serialize_message(note.message, note.span),
            }
            for index, note in enumerate(finding.related, 1)
        ],
        # GitHub matches results between runs only by `primaryLocationLineHash`.
        "partialFingerprints": {
            "auditor/v1": finding.fingerprint,
            "primaryLocationLineHash": f"{finding.fingerprint}:1",
        },
    }


def _serialize_notification(kind: str, note: Note) -> Json:
    message = _serialize_message(f"{kind}: {note.message}", note.span)
    return {"level": "note", "message": message, "locations": [_serialize_location(note.span)]}


def _serialize_message(text: str, span: Span | None = None) -> Json:
    if span and span.cell is not None:
        text = f"Cell {span.cell}, line {span.line}: {text}"
    # In SARIF, braces mark placeholders and `[text](target)` is a link.
    text = re.sub(r"[{}]", r"\g<0>\g<0>", format_single_line(text))
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text) if "](" in text else text}


def _serialize_location(span: Span) -> Json:
    artifact = _serialize_path(span.path)
    if span.cell is not None:  # A region would count the lines of the notebook's JSON.
        return {
            "physicalLocation": {"artifactLocation": artifact, "region": {"startLine": 1}},
            "properties": {"cell": span.cell, "line": span.line, "column": span.column},
        }
    region = {
        "startLine": span.line,
        "startColumn": span.column,
        "endLine": span.end_line,
        "endColumn": span.end_column,
    }
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _serialize_path(path: str) -> Json:
    file = Path(path)
    return {"uri": file.as_uri() if file.is_absolute() else quote(os.fsencode(file.as_posix()))}
