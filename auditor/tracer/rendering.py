"""A traced run, as text and as JSON. Neither shows a value of the data."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from auditor.findings import Report
from auditor.report import json_format, terminal
from auditor.report.excerpts import SourceReader
from auditor.report.formatting import format_count, format_location, format_single_line
from auditor.tracer.summaries import ImputationSummary, UpdateSummary

_MAX_TABLE_ROWS = 12
_HEADINGS = ("record", "covariate", "likelihood", "needed", "applied", "log ratio", "outcome", "group")
_NOTHING_SEEN = "No update or imputation was seen to run, so this says nothing of the sampler."


def render_text(
    report: Report,
    reader: SourceReader | None,
    updates: list[UpdateSummary],
    imputations: list[ImputationSummary],
    outcome: list[str],
    *,
    color: bool,
    width: int,
) -> str:
    lines = [f"Outcome: {', '.join(f'`{format_single_line(name)}`' for name in outcome)}", ""] * bool(outcome)
    items: list[UpdateSummary | ImputationSummary] = [*updates, *imputations]
    for item in items:
        lines.append(f"{format_location(item.span)}: {item.kind} of `{format_single_line(item.subject)}`")
        checks = f"checked: {'; '.join(item.checks)}" if item.checks else "no check confirmed it"
        lines += textwrap.wrap(checks, width, initial_indent="  ", subsequent_indent="    ")
        lines += [*(_describe_decisions(item) if isinstance(item, UpdateSummary) else ()), ""]
    lines += [_NOTHING_SEEN] * (not (updates or imputations or report.failures))
    return "".join(f"{line}\n" for line in lines) + terminal.render_report(
        report, reader, color=color, width=width
    )


def _describe_decisions(update: UpdateSummary) -> Iterator[str]:
    is_test = update.kind.startswith(("Metropolis", "rejection"))
    if update.first_entries:
        rate = f"{update.acceptance_rate:.1%} accepted of " * is_test
        yield (
            f"  {rate}{format_count(update.decisions, 'observed decision')}. The first of each logged record:"
        )
    rows = [
        _HEADINGS,
        *(_build_row(*first, is_test=is_test) for first in update.first_entries[:_MAX_TABLE_ROWS]),
    ]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    for row in zip(*columns, strict=True):
        cells = (cell.ljust(max(map(len, column))) for cell, column in zip(row, columns, strict=True))
        yield f"  {'  '.join(cells)}".rstrip()
    if replay := update.replay:
        yield f"  replay: {replay.verdict} ({replay.method}): {replay.summary}"


def _build_row(entry: dict[str, Any], label: str, *, is_test: bool) -> tuple[str, ...]:
    hastings = entry["hastings"] or {}
    return (
        "" if entry["record"] is None else str(entry["record"]),
        *(_format_contribution(entry, name) for name in ("covariate", "likelihood")),
        *(
            _format_number(value)
            for value in (hastings.get("needed"), hastings.get("applied"), entry["log_ratio"])
        ),
        "drawn" if not is_test else "accepted" if entry["accepted"] else "rejected",
        format_single_line(label),
    )


def _format_contribution(entry: dict[str, Any], name: str) -> str:
    if entry[name] is None:
        return "not in ratio" if entry["explained"] else ""
    return " → ".join(_format_number(value) for value in entry[name].values() if value is not None)


def _format_number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{round(value, 3) + 0.0:.3f}" if abs(value) < 1e6 else f"{value:.3g}"


def render_json(
    report: Report, updates: list[UpdateSummary], imputations: list[ImputationSummary], outcome: list[str]
) -> str:
    document = json.loads(json_format.render_report(report))
    document["outcome"] = outcome
    document["updates"] = [
        {
            **asdict(update.span),
            "kind": update.kind,
            "subject": update.subject,
            "checks": update.checks,
            "decisions": update.decisions,
            "accepted": update.accepted,
            "acceptance_rate": update.acceptance_rate,
            "passes": update.passes,
            "watched_passes": update.watched_passes,
            "records": [{"record": entry["record"], "group": label} for entry, label in update.first_entries],
            "replay": update.replay and asdict(update.replay),
        }
        for update in updates
    ]
    document["draws"] = [
        {**asdict(item.span), "subject": item.subject} for item in imputations if item.is_random
    ]
    document["imputations"] = [
        {
            **asdict(item.span),
            "kind": item.kind,
            "subject": item.subject,
            "checks": item.checks,
            "passes": item.passes,
            "changes": item.changes,
            "has_gaps": item.has_gaps,
            "checked": bool(item.checks),
        }
        for item in imputations
    ]
    return json.dumps(document, indent=2) + "\n"
