"""The statistical method: start chains from the target, and test that their steps leave it unchanged.

The stages follow Gandy and Scott's sequential test. The ends of the chains are compared with their own starts
and, for a scalar, with the target directly.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise
from math import inf, sqrt
from typing import Any

import numpy as np
from scipy import special

from auditor.verifier import drift, lattice, markov, mixing
from auditor.verifier.chains import CallFailed, Chains, Target, compute_ranks, list_moves
from auditor.verifier.formatting import format_list, format_value
from auditor.verifier.outcomes import (
    NEVER_MOVES,
    Transition,
    explain_constant_component,
    explain_point_mass,
    explain_zero_density,
    find_call_faults,
    find_passive_faults,
)
from auditor.verifier.product_target import ProductTarget
from auditor.verifier.result import Array, Explanation, RecordReport
from auditor.verifier.runner import UpdateRunner
from auditor.verifier.targets import ContinuousTarget, FiniteTarget, ScalarTarget

FALSE_ALARM_RATE = 1e-5
_MAX_STAGES = 7
_FIRST_LEVEL = (FALSE_ALARM_RATE - lattice.FALSE_ALARM_RATE) / _MAX_STAGES
_CONTINUATION_LEVEL = _FIRST_LEVEL ** (1 / _MAX_STAGES)
# Gandy and Scott's stage size. It detects a shift of about 0.05 in a cumulative probability.
_MIN_CHAINS = 4_000
# Runs in one stage, for a scalar and for an update to which the lattice test does not apply.
_SCALAR_STAGE_RUNS, _LARGE_STAGE_RUNS = 20_000, 100_000
_MAX_CHAINS = 40_000
# Rounding alone does not make this many moves end on one value.
_MIN_POINT_MASS_COUNT = 10
# A p-value that rejects may still be too weak to tell causes apart. One more stage is then run.
_DECISIVE_P_VALUE = 1e-20
# A level that this many chains start from is left and entered by a correct update.
_COMMON_LEVEL_COUNT = 30
_MAX_INSPECTED_TRANSITIONS = 40_000


def verify_statistically(runner: UpdateRunner, target: Target, tolerance: float) -> RecordReport:
    try:
        step_count, correlation = mixing.choose_step_count(runner, target, reserved_chains=2 * _MIN_CHAINS)
        stages, p_value, is_rejected = _run_sequential_test(runner, target, step_count)
    except CallFailed as failure:
        explanations = tuple(find_call_faults([failure.transition]))
        return RecordReport(runner.model.record, "fail", "statistical", "A seeded call failed.", explanations)
    report = _build_report(stages, p_value, correlation, is_rejected=is_rejected)
    if report.verdict == "fail" or isinstance(target, ProductTarget) or runner.is_single_row:
        return report
    if shift := lattice.detect_one_step_shift(runner, target, tolerance):
        message = f"One step moves the target by at least {shift:.1g} in total variation."
        summary = (
            "Chains show no error, but a lattice of starts and draws shows a small one. "
            f"The false-alarm rate is {FALSE_ALARM_RATE:g}."
        )
        return replace(
            report, verdict="fail", summary=summary, explanations=(Explanation("unexplained", message),)
        )
    return report


def _run_sequential_test(
    runner: UpdateRunner, target: Target, step_count: int
) -> tuple[list[Chains], float, bool]:
    """Return the chains of each stage, the last p-value, and whether stationarity is rejected."""
    stage_runs = _LARGE_STAGE_RUNS if isinstance(target, ProductTarget) else _SCALAR_STAGE_RUNS
    if runner.batched_record_count:
        stage_runs = _LARGE_STAGE_RUNS // runner.batched_record_count
    stages: list[Chains] = []
    level = _FIRST_LEVEL
    while True:
        affordable = (runner.max_calls - runner.run_count) // 3
        chain_count = min(max(min(stage_runs, affordable) // step_count, _MIN_CHAINS), _MAX_CHAINS)
        stages.append(Chains(runner, target, chain_count).advance_to(step_count))
        p_value = _compute_p_value(stages[-1])
        is_rejected = p_value <= level
        if is_rejected or p_value > _CONTINUATION_LEVEL + level or len(stages) == _MAX_STAGES:
            break
        level /= _CONTINUATION_LEVEL
    extra_count = min(3 * chain_count, _MAX_CHAINS, (runner.max_calls - runner.run_count) // step_count)
    if is_rejected and p_value > _DECISIVE_P_VALUE and extra_count >= _MIN_CHAINS:
        stages.append(Chains(runner, target, extra_count).advance_to(step_count))
    return stages, p_value, is_rejected


def _compute_p_value(chains: Chains) -> float:
    """Return the smallest p-value of several families of tests, with Bonferroni's correction."""
    families = [_test_paired_ranks(chains)]
    if not isinstance(chains.target, ProductTarget):
        families += [_test_bin_counts(chains, chains.target), _test_time_averages(chains, chains.target)]
    return min(1.0, len(families) * min(len(family) * float(family.min(initial=1.0)) for family in families))


def _test_paired_ranks(chains: Chains) -> Array:
    """Test for a mean change, from start to end, in the location, spread and dependence of the components."""
    *positions, covariate, likelihood = np.moveaxis(chains.compute_features(), 2, 0)
    centred = [2 * compute_ranks(position) - 1 for position in positions]
    statistics = [compute_ranks(terms) for terms in (covariate, likelihood, covariate + likelihood)]
    statistics += [ranks / 2 for ranks in centred] + [np.abs(ranks) for ranks in centred]
    statistics += [first * second / 2 for first, second in combinations(centred, 2)]
    if isinstance(chains.target, ProductTarget):
        statistics += [(side * ranks > 0.95).astype(float) for ranks in centred for side in (-1, 1)]
        for index, levels in chains.target.support.levels.items():
            statistics += [(positions[index] == level).astype(float) for level in range(len(levels))]
    changes = np.array([end - start for start, end in statistics])
    # The added 1 allows for a rare, large change that has not been observed.
    p_values: Array = 2 * special.ndtr(-np.abs(changes.sum(axis=1)) / np.sqrt((changes**2).sum(axis=1) + 1))
    return p_values


def _test_bin_counts(chains: Chains, target: ScalarTarget) -> Array:
    """Apply exact binomial tests to the bin counts of the ends, and to their cumulative sums."""
    expected, chain_count = target.probabilities, len(chains.states[-1])
    counts = np.bincount(target.assign_bins(chains.states[-1]), minlength=len(expected))
    counts = np.r_[counts, np.cumsum(counts)[1:-2]]
    expected = np.r_[expected, np.cumsum(expected)[1:-2]].clip(0, 1)
    lower, upper = (
        special.bdtr(counts, chain_count, expected),
        special.bdtrc(counts - 1, chain_count, expected),
    )
    p_values: Array = 2 * np.minimum(lower, upper)
    return p_values


def _test_time_averages(chains: Chains, target: ScalarTarget) -> Array:
    """Test averages over all steps, which have more power than the ends if the chains mix quickly."""
    probabilities = target.probabilities
    visited = np.array([target.assign_bins(states) for states in chains.states[1:]])
    midpoints = np.cumsum(probabilities) - probabilities / 2
    indicators = [np.arange(len(probabilities)) == index for index in np.flatnonzero(probabilities > 0.02)]
    scores = [midpoints, np.abs(midpoints - 0.5), *indicators]
    errors = np.array([score[visited].mean(axis=0) - score @ probabilities for score in scores])
    p_values: Array = 2 * special.ndtr(-np.abs(errors.sum(axis=1)) / np.sqrt((errors**2).sum(axis=1) + 4))
    return p_values


def _build_report(
    stages: Sequence[Chains], p_value: float, correlation: float, *, is_rejected: bool
) -> RecordReport:
    target, model, step_count = stages[0].target, stages[0].runner.model, stages[0].step_count
    ends = [x for chains in stages for x in chains.states[-1]]
    transitions = [transition for chains in stages for transition in chains.transitions]
    inspected = transitions[:_MAX_INSPECTED_TRANSITIONS]
    moves = list_moves(target, inspected)
    explanations = [*find_passive_faults(model, inspected), *_find_point_masses(target, moves)]
    notes = []
    for explanation, is_certain in _find_unreachable(target, moves, len(stages[0].states[0])):
        if is_certain:
            explanations.append(explanation)
        else:
            notes.append(f"{explanation.message} The chains may only be slow to cross.")
    features = np.concatenate([chains.compute_features() for chains in stages], axis=1)
    if len(impossible := np.flatnonzero(features[1, :, -2:].sum(axis=1) == -inf)):
        explanations.append(explain_zero_density(ends[impossible[0]]))
    if is_rejected:
        explanations += drift.explain_drift(features, target) or ([] if explanations else [drift.UNEXPLAINED])

    has_mixed = correlation <= mixing.MAX_CORRELATION
    detectable_error = _compute_detectable_error(stages[0], correlation) if has_mixed else None
    summary = f"After {step_count} step{'s' * (step_count > 1)}, {len(ends):,} chains from the target "
    if is_rejected:
        summary += f"no longer follow it (p = {p_value:.1g})."
    elif has_mixed:
        summary += (
            f"still seem to follow it. An error of {detectable_error:.2f} in a stationary cumulative "
            "probability would have been detected; a smaller one may not."
        )
    else:
        summary += (
            f"have a correlation of {correlation:.2f} with their starts, so they have not moved far enough "
            "to show an error. Use larger steps, or raise `max_calls`."
        )
    report = RecordReport(
        model.record,
        "fail" if explanations else "pass" if has_mixed and not notes else "inconclusive",
        "statistical",
        f"{summary} The false-alarm rate is {FALSE_ALARM_RATE:g}.",
        tuple(explanations),
        tuple(notes),
        rows_hold=f"share after {step_count} steps",
        false_alarm_rate=FALSE_ALARM_RATE,
        detectable_error=detectable_error,
    )
    if isinstance(target, ProductTarget):
        return report
    frequencies = np.bincount(target.assign_bins(ends), minlength=len(target.probabilities)) / len(ends)
    report = replace(report, rows=target.build_rows(frequencies))
    return _add_kernel_estimates(report, target, transitions) if isinstance(target, FiniteTarget) else report


def _compute_detectable_error(chains: Chains, correlation: float) -> float:
    """Return the error in a stationary probability of 1/2 that the first stage rejects with power 0.9."""
    # About 150 tests share the level, and 1.34 is the normal quantile of the power.
    standard_errors = 1.34 - float(special.ndtri(_FIRST_LEVEL / 150))
    # A paired test has twice the variance of a test against a known probability.
    variance = (0.5 if isinstance(chains.target, ProductTarget) else 0.25) / len(chains.states[0])
    return standard_errors * sqrt(variance) / (1 - correlation)


def _find_point_masses(target: Target, moves: list[tuple[Any, Any]]) -> Iterator[Explanation]:
    ends: dict[int | None, list[float]] = {}
    if isinstance(target, ContinuousTarget):
        ends = {None: [y for _, y in set(moves)]}
    elif isinstance(target, ProductTarget):
        ends = {
            i: [y for x, y in {(x[i], y[i]) for x, y in moves} if x != y] for i in target.support.intervals
        }
    for component, values in ends.items():
        for value, count in Counter(values).most_common(1):
            if count >= _MIN_POINT_MASS_COUNT:
                yield explain_point_mass(value, component)


def _find_unreachable(
    target: Target, moves: list[tuple[Any, Any]], chain_count: int
) -> Iterator[tuple[Explanation, bool]]:
    """Yield each region that no chain entered, and whether that is certainly a fault."""
    if not moves:
        if isinstance(target, ProductTarget) or target.probabilities.max() < 0.99:
            yield NEVER_MOVES, True
    elif isinstance(target, FiniteTarget):
        yield from _find_closed_levels(target, moves, chain_count)
    elif isinstance(target, ContinuousTarget):
        yield from _find_uncrossed_gap(target, moves)
    else:
        for index in range(len(target.support.components)):
            if len({x[index] for x, _ in moves}) > 1 and all(x[index] == y[index] for x, y in moves):
                yield explain_constant_component(index), index in target.support.intervals


def _count_transitions(target: FiniteTarget, pairs: list[tuple[Any, Any]]) -> Array:
    counts = np.zeros((len(target.probabilities), len(target.probabilities)))
    np.add.at(counts, tuple(target.assign_bins(values) for values in zip(*pairs, strict=True)), 1)
    return counts


def _add_kernel_estimates(
    report: RecordReport, target: FiniteTarget, transitions: list[Transition]
) -> RecordReport:
    """Add the estimated kernel, in which the row of a value that no chain visited is NaN."""
    counts = _count_transitions(target, [(x, outcome.value) for x, outcome in transitions])
    kernel = counts / counts.sum(axis=1, keepdims=True)
    distributions = [
        distribution
        for distribution in markov.compute_stationary_distributions(np.nan_to_num(kernel))
        if counts[distribution > 0].any()
    ]
    distances = [markov.compute_total_variation(item, target.probabilities) for item in distributions]
    return replace(
        report,
        kernel=kernel,
        stationary=distributions[0] if len(distributions) == 1 else None,
        target=target.probabilities,
        distance=max(distances, default=None),
    )


def _find_closed_levels(
    target: FiniteTarget, moves: list[tuple[Any, Any]], chain_count: int
) -> Iterator[tuple[Explanation, bool]]:
    common = np.flatnonzero(target.probabilities * chain_count > _COMMON_LEVEL_COUNT)
    reachable = markov.compute_reachability(_count_transitions(target, moves))[np.ix_(common, common)]
    if not reachable.all():
        is_reached = reachable[reachable.sum(axis=1).argmin()]
        inside, outside = (
            [target.levels.values[i] for i in common[mask]] for mask in (is_reached, ~is_reached)
        )
        message = f"No chain went from {format_list(inside, 'or')} to {format_list(outside, 'or')}."
        is_certain = len(common) == np.count_nonzero(target.probabilities) and len(moves) > chain_count / 2
        yield Explanation("unreachable", message), is_certain


def _find_uncrossed_gap(
    target: ContinuousTarget, moves: list[tuple[float, float]]
) -> Iterator[tuple[Explanation, bool]]:
    """Yield an interval of the bulk that no move crosses.

    It is a barrier if it is narrow compared with moves.
    """
    lows, highs = np.array(sorted(map(sorted, moves))).T
    covered = np.maximum.accumulate(highs)
    first, last = target.compute_quantile(np.array([0.01, 0.99]))
    bounds = [-inf, *np.column_stack([covered[:-1], lows[1:]])[covered[:-1] < lows[1:]].ravel(), inf]
    gaps = [(-inf, lows[0]), *list(pairwise(bounds))[1::2], (covered[-1], inf)]
    gaps = [(low, high) for low, high in gaps if high > first and low < last]
    if gaps:
        low, high = gaps[0]
        is_certain = len(gaps) == 1 and high - low < 0.1 * np.median(highs - lows) and len(moves) > 1_000
        message = f"No chain crossed the interval from {format_value(low)} to {format_value(high)}."
        yield Explanation("unreachable", message), bool(is_certain)
