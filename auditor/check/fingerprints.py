"""Identifies findings independently of line numbers, formatting and other edits to the file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from auditor.findings import Finding, Span
from auditor.source.project import Project
from auditor.source.text import SourceText, compute_hash

_DEFINITION = re.compile(r"(?:async\s+)?(?:def|class)\s+(\w+)")
_FORMATTING = re.compile(r"#.*|[\s\\,()]")


def add_fingerprints(
    findings: Iterable[Finding], project: Project, get_name: Callable[[Path], str]
) -> list[Finding]:
    """Return `findings` with fingerprints. They must be in file order, which distinguishes duplicates.

    `get_name` returns a file's checkout-independent name. Baselines store fingerprints, so a change to their
    inputs requires a new baseline version.
    """
    occurrences: defaultdict[str, dict[Span, int]] = defaultdict(dict)
    result = []
    for finding in findings:
        file = project.get_file(finding.span.path)
        code = _FORMATTING.sub("", _get_span_source(finding.span, file.text)).replace("'", '"')
        identity = compute_hash(
            finding.code, get_name(file.location), *_find_enclosing_names(finding.span, file.text), code
        )
        occurrence = occurrences[identity].setdefault(finding.span, len(occurrences[identity]) + 1)
        result.append(replace(finding, fingerprint=compute_hash(identity, str(occurrence))))
    return result


def get_relative_name(location: Path, root: Path) -> str:
    return (location.relative_to(root) if location.is_relative_to(root) else location).as_posix()


def _get_span_source(span: Span, text: SourceText) -> str:
    lines = text.get_lines(span) or [""]
    lines[-1] = lines[-1][: span.end_column - 1]
    lines[0] = lines[0][span.column - 1 :]
    # Use only the header of a compound statement.
    return lines[0] if lines[0].partition("#")[0].rstrip().endswith(":") else "\n".join(lines)


def _find_enclosing_names(span: Span, text: SourceText) -> list[str]:
    """Return the names of the functions and classes that enclose `span`, inferred from indentation."""
    names, indentation = [], span.column
    for line in reversed(text.lines[: text.get_absolute_line(span.cell, span.line)]):
        content = line.lstrip()
        if content[:1].isalpha() and len(line) - len(content) < indentation:
            indentation = len(line) - len(content)
            names += _DEFINITION.findall(content.partition("(")[0]) if _DEFINITION.match(content) else []
    return names
