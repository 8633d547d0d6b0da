"""Merges the results of files into one report, applying the configuration and suppression comments."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache

from auditor.check.file_result import FileResult
from auditor.findings import Failure, Finding, Note, Report, Span
from auditor.source.project import Project, SourceFile
from auditor.source.suppressions import NOT_UNDERSTOOD, Suppression, parse_suppressions


class ReportBuilder:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._get_suppressions = cache(lambda file: parse_suppressions(file.text) if file.code else [])
        self._used_suppressions: set[Suppression] = set()
        self._left_out = Counter[str]()

    def build_report(
        self, results: Mapping[SourceFile, FileResult], requested: Collection[SourceFile]
    ) -> Report:
        """Merge `results`. Its files that are not in `requested` are importers of those that are."""
        failures = [
            Failure(file.path, message)
            for file, result in results.items()
            for code, message in result.failures.items()
            if not code or file.settings.is_rule_enabled(code, file.location)
        ]
        failed = {failure.path for failure in failures}
        findings = deduplicate_findings(finding for result in results.values() for finding in result.findings)
        notes = {note for result in results.values() for note in result.not_understood}
        notes.update(_report_import_errors(results.values(), failed))

        findings = [finding for finding in findings if self._should_report(finding.code, finding.span)]
        # Several callers can report different notes at one location. Keep the first.
        notes_by_span = {note.span: note for note in reversed(_sort_notes(notes))}
        not_understood = [
            note
            for note in _sort_notes(notes_by_span.values())
            if self._should_report(NOT_UNDERSTOOD, note.span)
        ]
        finished = [file for file in results if file.path not in failed]
        checked = Counter(file=len(finished))
        for result in results.values():
            checked.update(result.checked)
        unused = [
            note for file in finished if file in requested for note in self._find_unused_suppressions(file)
        ]
        return Report(
            findings, not_understood, failures, dict(checked), _sort_notes(unused), dict(self._left_out)
        )

    def _should_report(self, code: str, span: Span) -> bool:
        file = self._project.get_file(span.path)
        if not self._is_enabled(code, file):
            return False
        matching = {
            suppression for suppression in self._get_suppressions(file) if suppression.applies_to(code, span)
        }
        if matching:
            self._used_suppressions |= matching
            self._left_out["suppressed"] += 1
        return not matching

    def _is_enabled(self, code: str, file: SourceFile) -> bool:
        settings = file.settings
        return not settings.is_excluded(file.location) and (
            code == NOT_UNDERSTOOD or settings.is_rule_enabled(code, file.location)
        )

    def _find_unused_suppressions(self, file: SourceFile) -> Iterator[Note]:
        for suppression in self._get_suppressions(file):
            if not suppression.code[-1:].isdigit() and suppression.code != NOT_UNDERSTOOD:
                yield Note(
                    suppression.comment, "this names no rule's code; write `# auditor: ignore[CODE] reason`"
                )
            elif suppression not in self._used_suppressions and self._is_enabled(suppression.code, file):
                yield Note(suppression.comment, f"there is no {suppression.code} here to suppress")


def deduplicate_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Keep one finding per rule, location and subject, in file order. Prefer errors, then more evidence."""

    def get_sort_key(finding: Finding) -> tuple[object, ...]:
        return (
            finding.span.sort_key,
            finding.code,
            finding.severity != "error",
            -len(finding.related),
            repr(finding),
        )

    kept, seen = [], set[tuple[str, Span, str]]()
    for finding in sorted(findings, key=get_sort_key):
        keys = {(finding.code, finding.span, subject) for subject in finding.subjects or [""]}
        if not keys <= seen:
            kept.append(finding)
            seen |= keys
    return kept


def _sort_notes(notes: Iterable[Note]) -> list[Note]:
    return sorted(notes, key=lambda note: (note.span.sort_key, note.message))


def _report_import_errors(results: Iterable[FileResult], failed: Collection[str]) -> Iterator[Note]:
    for result in results:
        for path, message in result.import_errors.items():
            if path not in failed:
                yield Note(
                    Span(path, None, 1, 1, 1, 1), f"calls into this module were not followed: {message}"
                )
