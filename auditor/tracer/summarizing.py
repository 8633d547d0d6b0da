"""Turns an audit into the plain data that the worker sends back."""

import numpy as np

from auditor.findings import Note, Span
from auditor.tracer.decision_log import DecisionLog, LoggedUpdate
from auditor.tracer.experiments.audit import Audit
from auditor.tracer.experiments.study import Study
from auditor.tracer.experiments.updates import METROPOLIS, Update
from auditor.tracer.options import Options
from auditor.tracer.runtime.events import Decision, Draw
from auditor.tracer.runtime.executor import Executor
from auditor.tracer.summaries import Evidence, ImputationSummary, Replay, UpdateSummary, WorkerResult

_VALUE_KEYS = ("current", "proposed", "levels")


def summarize_audit(audit: Audit, executor: Executor, options: Options) -> WorkerResult:
    sites, study = executor.instrumenter.sites, audit.study
    result = WorkerResult(
        evidence=[
            Evidence(
                fault.code,
                fault.severity,
                sites[fault.site].span,
                fault.evidence,
                fault.subject,
                tuple(Note(sites[site].span, text) for site, text in fault.related if site != fault.site),
            )
            for fault in audit.results.faults
        ],
        not_understood=[Note(sites[site].span, reason) for site, reason in audit.results.unchecked],
        outcome=[study.dataset.columns[index].name for index in sorted(study.outcome)] if study else [],
    )
    _add_coverage(audit, executor, result)
    log = DecisionLog(audit, executor, options.record_count, is_full=options.log_path is not None)
    result.log_entries = log.entries if options.log_path else []
    result.updates = [_summarize_update(audit, sites[logged.site].span, logged) for logged in log.updates]
    for update in study.updates if study else ():
        if study and not update.steps[0].decisions:
            result.imputations += _summarize_imputations(study, sites[update.site].span, update)
    distinct = {(item.subject, item.span): item for item in result.imputations}
    drawn = {item.subject for item in result.updates} | {
        item.subject for item in result.imputations if item.is_random
    }
    result.imputations = [item for item in distinct.values() if item.is_random or item.subject not in drawn]
    reported = {item.subject for item in result.evidence}
    confirmed = {item.subject for item in result.imputations if item.checks}
    result.not_understood += [
        Note(
            item.span,
            f"no experiment applies to this imputation of `{item.subject}`: no fit uses it or informs it",
        )
        for item in result.imputations
        if item.subject not in confirmed | reported
    ]
    return result


def _add_coverage(audit: Audit, executor: Executor, result: WorkerResult) -> None:
    """List the draws that were reached, and what kept the re-execution from reaching all of the program."""
    baseline, sites = audit.baseline, executor.instrumenter.sites
    result.reached_draws = {sites[site].position for site in baseline.hooks.draw_sites}
    if baseline.hooks.skipped_calls:
        names = ", ".join(f"`{name}`" for name in sorted(baseline.hooks.skipped_calls)[:5])
        result.divergence = f"it skips calls that may have side effects ({names})"
    if baseline.is_over_limit:
        result.divergence = "it reached its limit on operations"
    if baseline.error:
        name, filename, line = baseline.error
        site = next((site for site in sites if site.position == (filename, line)), sites[0])
        cause = f", where {result.divergence}" if result.divergence else ""
        result.divergence = f"it raised {name} at {site.span.path}:{site.span.line}{cause}"
    study = audit.study
    if study and (baseline.error or baseline.is_over_limit) and not study.analysis_fits:
        message = f"what follows this imputation was not checked: in a re-execution, {result.divergence}"
        result.not_understood.append(Note(sites[study.updates[-1].site].span, message))
    checked = {event.location for chain in audit.chains for event in chain.decisions}
    checked |= {event.location for step in (study.steps if study else ()) for event in step.events}
    start = study.writes[0].time if study else baseline.hooks.entry_time
    noted = {note.span for note in result.not_understood}
    for event in baseline.log.events[start:] if study or (executor.dataset and not audit.chains) else ():
        is_weighted = isinstance(event, Decision) and event.location not in checked
        is_lost = isinstance(event, Draw) and not study and event.rows.size and event.rows.min() >= 0
        if (is_weighted or is_lost) and (span := sites[event.site].span) not in noted:
            noted.add(span)
            result.not_understood.append(
                Note(span, "this draw was not seen to reach a missing value, so it was not checked")
            )


def _summarize_update(audit: Audit, span: Span, logged: LoggedUpdate) -> UpdateSummary:
    update, chain = logged.update, logged.chain
    checks = list(
        dict.fromkeys(
            update.checks if update else ["satisfies detailed balance"] * bool(chain and chain.is_verified)
        )
    )
    subject = update.column.name if update else "the state"
    summary = UpdateSummary(
        span, update.kind if update else METROPOLIS, subject, checks, _judge_target(audit, logged)
    )
    summary.decisions, summary.accepted = logged.decision_count, logged.accepted_count
    summary.passes = summary.watched_passes = logged.iteration_count
    summary.first_entries = [
        ({key: value for key, value in entry.items() if key not in _VALUE_KEYS}, label)
        for entry, label in logged.first_entries
    ]
    return summary


def _judge_target(audit: Audit, logged: LoggedUpdate) -> Replay:
    """A pass needs a target from the script's fits. One that only repeats the sampler's ratio is
    inconclusive.
    """
    update, chain = logged.update, logged.chain
    is_finite = chain.surveys[0].probe.is_discrete if chain else not (update and update.steps[0].row_draws)
    method = "exact" if is_finite else "pointwise"
    subjects = {update.column.name} if update else set()
    codes = sorted(
        {
            fault.code
            for fault in audit.results.faults
            if fault.site == logged.site and (fault.subject in subjects or not update)
        }
    )
    if codes:
        return Replay("fail", f"see {', '.join(codes)}", method, tuple(codes))
    is_open = any(site == logged.site for site, _ in audit.results.unchecked)
    if (
        update
        and not is_open
        and {"responds to the outcome", "scores the design row of its fit"} <= set(update.checks)
    ):
        return Replay("pass", "its target has the factors that the script fitted", method)
    return Replay("inconclusive", "no fit in the script confirms the whole target of this update", method)


def _summarize_imputations(study: Study, span: Span, update: Update) -> list[ImputationSummary]:
    columns = study.dataset.columns
    first = update.steps[0].writes[0]
    indices = {write.column for write in update.steps[0].writes if write.location == first.location}
    summaries = []
    for index in sorted(indices & study.incomplete):
        versions = [write for step in update.steps for write in step.writes if write.column == index]
        state = study.compute_state(versions[-1].time + 1)[:, index]
        summaries.append(
            ImputationSummary(
                span,
                update.library or update.kind,
                columns[index].name,
                list(dict.fromkeys(update.checks)),
                update.is_random,
                passes=len(update.steps),
                changes=len({step.writes[-1].values.tobytes() for step in update.steps}) - 1,
                has_gaps=bool(np.isnan(state).any()),
            )
        )
    return summaries
