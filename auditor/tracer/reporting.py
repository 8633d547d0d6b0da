"""Runs the worker, and builds the report of a traced run from what it returns."""

import json
import sys
from collections import Counter
from dataclasses import replace
from functools import cache

from auditor.findings import Failure, Finding, Note, Report, Span
from auditor.registry import load_rules
from auditor.report import outputs
from auditor.report.excerpts import SourceReader
from auditor.report.progress import ProgressLine
from auditor.source.errors import SourceError
from auditor.source.suppressions import NOT_UNDERSTOOD, parse_suppressions
from auditor.tracer.backends import WorkerError, run_worker
from auditor.tracer.entry_points import Entry, format_path
from auditor.tracer.options import Options
from auditor.tracer.result import TraceReport
from auditor.tracer.summaries import Evidence, WorkerResult


def audit_entry(entry: Entry, options: Options, origin: Span) -> WorkerResult:
    """Return what the experiments showed. If they could not run, that is noted at `origin`."""
    progress = ProgressLine(sys.stderr, "re-executions")
    try:
        return run_worker(entry, options, lambda count: progress("auditor", count))
    except WorkerError as error:
        return WorkerResult(not_understood=[Note(origin, f"nothing was checked: {error}")], has_failed=True)
    finally:
        progress.clear()


def build_report(
    result: WorkerResult,
    executed_draws: set[tuple[str, int]],
    failures: list[Failure],
    reader: SourceReader,
    options: Options,
) -> TraceReport:
    if options.log_path and not result.has_failed:
        with (
            outputs.writing(options.log_path),
            outputs.open_output(options.log_path, outputs.TRACE_LOG) as stream,
        ):
            stream.writelines(json.dumps(entry) + "\n" for entry in result.log_entries)
    notes = result.not_understood + (
        [] if result.has_failed else _list_missed_draws(result, executed_draws, reader)
    )
    left_out = Counter[str]()

    @cache
    def is_kept(code: str, span: Span) -> bool:
        try:
            is_suppressed = any(item.applies_to(code, span) for item in parse_suppressions(reader(span.path)))
        except SourceError:
            return True
        left_out.update(["suppressed"] * is_suppressed)
        return not is_suppressed

    checked = Counter(update=len(result.updates), imputation=len(result.imputations))
    report = Report(
        findings=sorted(
            (_build_finding(item) for item in result.evidence if is_kept(item.code, item.span)),
            key=lambda finding: finding.span.sort_key,
        ),
        not_understood=sorted(
            (note for note in notes if is_kept(NOT_UNDERSTOOD, note.span)),
            key=lambda note: note.span.sort_key,
        ),
        failures=failures,
        checked=dict(+checked),
    )
    report.left_out = dict(left_out)
    is_replayed = options.replay or options.test_path
    updates = [update if is_replayed else replace(update, replay=None) for update in result.updates]
    return TraceReport(report, reader, updates, result.imputations, result.outcome)


def _list_missed_draws(
    result: WorkerResult, executed_draws: set[tuple[str, int]], reader: SourceReader
) -> list[Note]:
    """The user's run is the reference: a draw that only it executed has not been checked."""
    notes = []
    cause = (
        f": {result.divergence}"
        if result.divergence
        else ", which has shorter loops, and sees the files that the run left"
    )
    for filename, line in sorted(executed_draws - result.reached_draws):
        try:
            text = reader(format_path(filename))
        except SourceError:
            continue
        code = text.lines[line - 1]
        span = text.create_span(line, len(code) - len(code.lstrip()), line, len(code))
        notes.append(
            Note(span, f"this draw ran, but was not checked. The re-execution did not reach it{cause}")
        )
    return notes


def _build_finding(evidence: Evidence) -> Finding:
    """Take the consequence and the advice from the rule's own documentation."""
    rule = next(rule for rule in load_rules() if rule.code == evidence.code)
    paragraphs = dict(
        " ".join(paragraph.split()).partition(": ")[::2] for paragraph in rule.details.split("\n\n")
    )
    return Finding(
        evidence.code,
        evidence.severity,
        evidence.message,
        evidence.span,
        evidence.related,
        consequence=paragraphs.get("Why it is bad", ""),
        advice=paragraphs.get("Use instead", ""),
        subjects=(evidence.subject,) if evidence.subject else (),
    )
