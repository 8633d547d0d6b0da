"""Combines the tests of a whole run into verdicts, controlling the family-wise false alarm rate."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from auditor.convergence import mixing_statistics, mixing_tests, repetition_tests, stationarity_tests
from auditor.convergence.evidence import CROSS_CORRELATION, Evidence, Verdict
from auditor.convergence.run import Imputations, Trace
from auditor.convergence.series_batch import SeriesBatch, find_settled_iterations

# The false alarm rate of a run. It is divided among the series, and then among the tests.
FAMILY_ALPHA = 0.05
# A p-value within this factor of its threshold is not a fault, but prevents the verdict "settled".
_BORDERLINE_FACTOR = 3


@dataclass(frozen=True)
class MixingStatistics:
    """The standard statistics of one summary, over the whole run. They do not decide the verdict."""

    summary: str
    rhat: float
    autocorrelation: float
    ess: float


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    settled_from: int | None = None
    faults: tuple[Evidence, ...] = ()
    mixing: tuple[MixingStatistics, ...] = ()
    # Whether some test is close to significance.
    is_borderline: bool = False


def judge_variables(traces: Sequence[Trace], imputations: Imputations | None = None) -> dict[str, Judgement]:
    """Judge every variable that has a trace or imputed cells."""
    columns = imputations.imputed_columns if imputations else []
    names = dict.fromkeys([trace.variable for trace in traces] + [column.name for column in columns])
    varying_traces = {trace.variable: trace for trace in traces if not repetition_tests.is_constant(trace)}
    series_count = sum(len(trace.summaries) for trace in varying_traces.values())
    alpha = FAMILY_ALPHA / max(series_count, len(names), 1)

    evidence: dict[str, list[Evidence]] = {name: [] for name in names}
    for trace in traces:
        if trace.variable in varying_traces:
            evidence[trace.variable] += repetition_tests.find_repetitions(trace)
        else:
            evidence[trace.variable] += repetition_tests.check_constant_trace(
                trace, other_traces_vary=bool(varying_traces)
            )
    if imputations:
        for name, duplicate_evidence in repetition_tests.find_duplicate_imputations(
            columns, imputations.chains
        ):
            evidence[name].append(duplicate_evidence)

    judgements: dict[str, Judgement] = {}
    for group in _group_by_shape(varying_traces.values()):
        judgements |= _judge_varying_traces(group, evidence, alpha)
    traces_by_name = {trace.variable: trace for trace in traces}
    return {
        name: judgements.get(name)
        or judge_faults(evidence[name], alpha)
        or _judge_untestable(traces_by_name.get(name))
        for name in names
    }


def _group_by_shape(traces: Iterable[Trace]) -> list[list[Trace]]:
    groups = defaultdict(list)
    for trace in traces:
        groups[trace.chains, trace.iterations.tobytes()].append(trace)
    return list(groups.values())


def _judge_varying_traces(
    traces: list[Trace], evidence: dict[str, list[Evidence]], alpha: float
) -> dict[str, Judgement]:
    batch = SeriesBatch(
        np.concatenate([trace.values for trace in traces]), traces[0].chains, traces[0].iterations
    )
    series_labels = [(trace.variable, summary) for trace in traces for summary in trace.summaries]
    evidence_by_name = {trace.variable: list(evidence[trace.variable]) for trace in traces}
    for result in (*mixing_tests.run_tests(batch), *stationarity_tests.run_tests(batch)):
        for series in np.flatnonzero(
            result.p_values < alpha * result.test.alpha_fraction * _BORDERLINE_FACTOR
        ):
            variable, summary = series_labels[series]
            evidence_by_name[variable].append(result.build_evidence(int(series), summary))

    statistics = defaultdict(list)
    rhats, sample_sizes = mixing_statistics.compute_rhat_and_ess(batch.values)
    rows = np.column_stack([rhats, mixing_statistics.compute_autocorrelation(batch.scaled), sample_sizes])
    for (variable, summary), row in zip(series_labels, rows.tolist(), strict=True):
        statistics[variable].append(MixingStatistics(summary, *row))

    window_starts: dict[str, int] = {}
    if batch.exceeds_burn_in:
        for (variable, _), start in zip(series_labels, find_settled_iterations(batch).tolist(), strict=True):
            window_starts[variable] = max(start, window_starts.get(variable, start))

    return {
        name: replace(
            judge_faults(evidence_by_name[name], alpha)
            or _judge_without_faults(batch, evidence_by_name[name], alpha, window_starts.get(name)),
            mixing=tuple(statistics[name]),
        )
        for name in evidence_by_name
    }


def judge_faults(evidence: list[Evidence], alpha: float) -> Judgement | None:
    """Return the most severe significant verdict, with the strongest evidence for each verdict, or None."""
    strongest: dict[Verdict, Evidence] = {}
    for item in sorted(evidence, key=_get_precedence):
        if item.is_significant(alpha):
            strongest.setdefault(item.verdict, item)
    if not strongest:
        return None
    first, *others = strongest.values()
    # The stationarity tests assume independent chains that are not constant.
    if first.verdict in (Verdict.IDENTICAL, Verdict.STUCK):
        others = [item for item in others if item.verdict is Verdict.STUCK]
    return Judgement(first.verdict, first.sentence, faults=(first, *others))


def _get_precedence(item: Evidence) -> tuple[bool, float, float]:
    rank = Verdict.STUCK.rank + 0.5 if item.is_dominant else item.verdict.rank
    # Other faults also correlate the chains, and have more specific messages.
    return item.test is CROSS_CORRELATION, rank, item.p_value


def _judge_without_faults(
    batch: SeriesBatch, evidence: list[Evidence], alpha: float, start: int | None
) -> Judgement:
    if borderline_evidence := [item for item in evidence if item.is_significant(alpha * _BORDERLINE_FACTOR)]:
        strongest = min(borderline_evidence, key=lambda item: item.p_value)
        return Judgement(
            Verdict.TOO_SHORT,
            f"{strongest.sentence} That may be chance: run more iterations.",
            is_borderline=True,
        )
    if start is None:
        return _judge_too_short(len(batch.iterations))
    single_chain_note = " One chain cannot show separation: run several." if len(batch.chains) == 1 else ""
    return Judgement(
        Verdict.SETTLED, f"Settled from iteration {start}.{single_chain_note}", settled_from=start
    )


def _judge_too_short(iteration_count: int) -> Judgement:
    description = f"{iteration_count} recorded iteration{'s' if iteration_count > 1 else ''}"
    return Judgement(Verdict.TOO_SHORT, f"Limited evidence from {description}: no problem shown.")


def _judge_untestable(trace: Trace | None) -> Judgement:
    if trace is None:
        return Judgement(Verdict.UNKNOWN, "Only the final imputations were given, so settling is unknown.")
    if len(trace.iterations) <= repetition_tests.MIN_REPEAT_COUNT:
        return _judge_too_short(len(trace.iterations))
    return Judgement(
        Verdict.UNKNOWN, "It never changes. That is right only if one category is all but certain."
    )
