"""Phrases that every format of a diagnosis shares."""

import math
from collections import Counter

from auditor.convergence.evidence import Verdict
from auditor.convergence.histogram_difference import HistogramDifference, Pattern
from auditor.convergence.identities import IdentityResult
from auditor.convergence.result import RunResult, VariableResult
from auditor.report.formatting import format_count

MIXING_NOTE = (
    "R-hat (rank-normalised, split), the lag-1 autocorrelation and the bulk effective sample size (ESS) "
    "cover the whole run. They do not decide the verdict, which allows for the run's length and the number "
    "of series."
)
_ADVICE = {
    Verdict.IDENTICAL: "give each chain its own seed and its own copy of the data, and draw with noise.",
    Verdict.STUCK: "check that the missing cells are redrawn, with noise, and that proposals get accepted.",
    Verdict.SLOW: "look for a derived variable that predicts its own source, or run far more iterations.",
    Verdict.DRIFTING: "run more iterations. If the drift goes on, look for feedback between variables.",
    Verdict.SEPARATED: "check that every chain runs the same model, and look for feedback.",
    Verdict.TOO_SHORT: "run more iterations, and 20 at least.",
}
_SHARED_FAULT_NOTE = (
    "Variables are imputed from one another, so a fault in one casts doubt on the settled ones."
)


def format_headline(diagnosis: RunResult) -> str:
    verdicts = Counter(
        sorted(
            (variable.verdict for variable in diagnosis.judged_variables), key=lambda verdict: verdict.rank
        )
    )
    tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    broken_count = sum(identity.holds is False for identity in diagnosis.identities)
    identities = (
        f"; {broken_count} broken {'identity' if broken_count == 1 else 'identities'}" if broken_count else ""
    )
    if not diagnosis.ok:
        outcome = "Faults found"
    else:
        outcome = (
            "The chains have settled" if diagnosis.settled else "No fault shown, but settling is not shown"
        )
    return f"{outcome}. Of {format_count(verdicts.total(), 'variable')}: {tally}{identities}."


def describe_run_size(diagnosis: RunResult) -> str:
    traces = [variable.trace for variable in diagnosis.variables.values() if variable.trace]
    if not traces:
        return "Only the final imputations were given, so settling is unknown."
    first, last = min(trace.iterations[0] for trace in traces), max(trace.iterations[-1] for trace in traces)
    series_count = sum(len(trace.summaries) for trace in traces)
    chain_count = max(len(trace.chains) for trace in traces)
    return f"{format_count(chain_count, 'chain')}, iterations {first} to {last}, {series_count:,} series."


def list_advice(diagnosis: RunResult) -> list[str]:
    verdicts = {variable.verdict for variable in diagnosis.variables.values()}
    lines = [f"{verdict.capitalize()}: {text}" for verdict, text in _ADVICE.items() if verdict in verdicts]
    has_settled_and_faulty = Verdict.SETTLED in verdicts and any(verdict.is_fault for verdict in verdicts)
    return [*lines, _SHARED_FAULT_NOTE] if has_settled_and_faulty else lines


def format_verdict(variable: VariableResult) -> str:
    return f"settled from {variable.settled_from}" if variable.settled_from is not None else variable.verdict


def list_reasons(variable: VariableResult) -> list[str]:
    return [fault.sentence for fault in variable.judgement.faults] or [variable.judgement.reason]


def format_identity_status(identity: IdentityResult) -> str:
    return {True: "holds", False: "broken", None: "not checked"}[identity.holds]


def is_negligible(difference: HistogramDifference | None) -> bool:
    return difference is not None and (difference.within_chance or difference.pattern is Pattern.CLOSE)


def describe_difference(difference: HistogramDifference | None) -> str:
    if difference is None:
        return "Not compared: the observed data or some chain has no value here."
    return (
        "No gap beyond sampling noise."
        if difference.within_chance and difference.pattern is not Pattern.CLOSE
        else difference.description
    )


def list_difference_notes(diagnosis: RunResult) -> list[str]:
    """Return the advice on interpreting differences, if the report describes any."""
    comparisons = [variable.comparison for variable in diagnosis.variables.values() if variable.comparison]
    if all(
        is_negligible(difference)
        for comparison in comparisons
        for difference in (comparison.gap, *comparison.groups.values())
        if difference
    ):
        return []
    is_grouped = any(comparison.groups for comparison in comparisons)
    next_step = "Never" if is_grouped else "Compare within the groups of a predictor next, and never"
    return [
        "A gap between imputed and observed values is a clue, not a fault: records with missing values may "
        f"differ. {next_step} force the two to match."
    ]


def format_mixing_statistics(variable: VariableResult) -> tuple[str, str, str]:
    """Format the largest R-hat, the largest autocorrelation and the smallest ESS over the summaries."""
    mixing = variable.judgement.mixing
    sample_sizes = [statistics.ess for statistics in mixing if not math.isnan(statistics.ess)]
    return (
        _format_maximum([statistics.rhat for statistics in mixing]),
        _format_maximum([statistics.autocorrelation for statistics in mixing]),
        f"{min(sample_sizes):,.0f}" if sample_sizes else "–",
    )


def _format_maximum(values: list[float]) -> str:
    defined_values = [value for value in values if not math.isnan(value)]
    if not defined_values:
        return "–"
    return f"{max(defined_values):.2f}" if max(defined_values) < 100 else ">99"
