"""Compares the update's transition densities with the target, at probes in the bulk and in both tails."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from auditor.verifier import causes
from auditor.verifier.causes import Move
from auditor.verifier.continuous import reachability, retries
from auditor.verifier.continuous.comparisons import Comparison, DirectDrawComparison, ReversibilityComparison
from auditor.verifier.continuous.densities import CENTRAL_SCORES
from auditor.verifier.continuous.noise import build_step_probes, find_noise_draws
from auditor.verifier.continuous.probe import Probe
from auditor.verifier.continuous.retries import MultipleNoiseDraws
from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.independent_draws import find_independent_draws
from auditor.verifier.move_report import build_move_report
from auditor.verifier.outcomes import NEVER_MOVES, explain_point_mass, find_call_faults, find_passive_faults
from auditor.verifier.paths.explorer import PathExplorer, Strategy, SymbolicMismatch
from auditor.verifier.paths.scan import ContinuousDependence
from auditor.verifier.result import Explanation, RecordReport
from auditor.verifier.runner import UpdateRunner
from auditor.verifier.targets import ContinuousTarget

# A quarter of the default `max_calls`, which leaves enough for the statistical method.
_MAX_CALLS = 100_000
# Each restart adds one noise draw.
_MAX_RESTARTS = 8
# Fewer moves would fit any cause that has a free parameter.
_MIN_MOVES = 3
_BULK_PROBE_COUNT = 15


def verify_pointwise(runner: UpdateRunner, target: ContinuousTarget, tolerance: float) -> RecordReport:
    starts = target.select_probe_values(_BULK_PROBE_COUNT)
    independent_draws = find_independent_draws(runner, [target.typical_value, *starts[4:-4:3]], min_rows=2)
    strategy = Strategy(trial_styles=(), independent_draws=independent_draws)
    explorer = PathExplorer(runner, strategy, _MAX_CALLS)
    # Use numeric draws here: when two symbolic draws are combined, either may be materialized.
    numeric_explorer = PathExplorer(runner, replace(strategy, is_symbolic=False), _MAX_CALLS)
    noise = find_noise_draws(numeric_explorer, [target.typical_value, *starts[5:-5:12]])
    for _ in range(_MAX_RESTARTS):
        try:
            return _verify_steps(Probe(explorer, target, noise), starts, tolerance)
        except ContinuousDependence as error:
            noise |= {error.draw}
            explorer.scans.clear()
        except SymbolicMismatch:
            if not explorer.strategy.is_symbolic:
                raise
            explorer.strategy = replace(explorer.strategy, is_symbolic=False)
    raise MultipleNoiseDraws


def _verify_steps(probe: Probe, starts: list[float], tolerance: float) -> RecordReport:
    if not probe.noise:
        return _report_missing_noise(probe, starts)
    results = [probe.evaluate_score(starts[len(starts) // 2], score) for score in CENTRAL_SCORES]
    if any(result.destinations or not result.retry_probability for result in results):
        return _verify_single_step(probe, starts, tolerance)
    for step in build_step_probes(probe):
        report = _verify_single_step(step, starts, tolerance)
        # Another step may reach what this one cannot.
        if step.max_test_count > 1 or "unreachable" in report.causes:
            raise MultipleNoiseDraws
        if report.verdict == "fail":
            note = f"The update takes several steps. This is step {step.position + 1}, checked on its own."
            return replace(report, notes=(*report.notes, note))
    # State passed between steps, such as a cached density, is left to `verify_steps`.
    raise MultipleNoiseDraws


def _report_missing_noise(probe: Probe, starts: list[float]) -> RecordReport:
    """Fail an update without continuous noise, which can visit only countably many values."""
    results = [probe.evaluate_score(x, 0.0) for x in starts]
    if any(result.retry_probability for result in results):
        raise UnsupportedUpdate("it goes on drawing without end")
    for style, x in enumerate(starts):
        probe.explorer.replay_default_path(x, style)
    values = Counter(
        value
        for result in results
        for value in {destination.value for destination in result.destinations.values()}
    )
    explanations = list(_find_outcome_faults(probe))
    if values:
        ((value, count),) = values.most_common(1)
        fixed_steps = Explanation(
            "unreachable", "The update only jumps by fixed steps, and reaches nothing between."
        )
        explanations.append(explain_point_mass(value) if count > 2 else fixed_steps)
    summary = "The update makes no continuous draw that affects its new value."
    return RecordReport(
        probe.target.model.record, "fail", "pointwise", summary, tuple(explanations or [NEVER_MOVES])
    )


def _verify_single_step(probe: Probe, starts: list[float], tolerance: float) -> RecordReport:
    """Verify one step.

    Four probes suffice if a named cause explains them all; a pass requires every probe.
    """
    count = len(starts)
    initial_starts = sorted({starts[int(fraction * count)] for fraction in (0.09, 0.3, 0.5, 0.87)})
    initial_comparison = _build_comparison(probe, initial_starts, tolerance, is_thorough=False)
    if find_call_faults(probe.transitions) and all(outcome.problem for _, outcome in probe.transitions):
        return _build_report(initial_comparison, [], find_call_faults(probe.transitions))
    moves = initial_comparison.measure_moves()
    if (
        len(moves) >= _MIN_MOVES
        and all(map(initial_comparison.is_unbalanced, moves))
        and initial_comparison.requires_detailed_balance()
    ):
        named_causes = causes.explain_moves(probe.target.model, probe.target.interval, moves)
        if (
            named_causes
            and not initial_comparison.explanations
            and not initial_comparison.has_missed_preimages(moves)
        ):
            return _build_report(initial_comparison, moves, [*_find_outcome_faults(probe), *named_causes])

    probe.target.search_distant_modes()
    starts = probe.target.select_probe_values(_BULK_PROBE_COUNT)
    comparison = _build_comparison(probe, starts, tolerance, is_thorough=True)
    moves = comparison.measure_refined_moves()
    explanations = [*_find_outcome_faults(probe), *comparison.explanations]
    if any(map(comparison.is_unbalanced, moves)):
        if not (explanations or comparison.requires_detailed_balance() or comparison.changes_target()):
            raise UnsupportedUpdate(
                "it is not reversible, so single moves do not determine its stationary distribution"
            )
        explanations += causes.explain_moves(probe.target.model, probe.target.interval, moves) or (
            [] if explanations else [causes.describe_unexplained(moves)]
        )
    if not explanations and len(moves) < max(count // 2, _MIN_MOVES):
        raise UnsupportedUpdate("its densities could not be measured precisely enough")
    return _build_report(comparison, moves, explanations)


def _build_comparison(
    probe: Probe, starts: list[float], tolerance: float, *, is_thorough: bool
) -> Comparison:
    results = [[probe.evaluate_score(x, score) for score in CENTRAL_SCORES] for x in starts]
    for x in list(probe.retries)[::4]:
        retries.require_identical_attempts(probe, x, 1)
    is_direct = all(
        result.is_close(first) for row in results for result, first in zip(row, results[0], strict=True)
    )
    comparison = (DirectDrawComparison if is_direct else ReversibilityComparison)(
        probe, starts, tolerance, is_thorough=is_thorough
    )
    comparison.add_explanations(*reachability.find_point_masses(probe, starts))
    if (
        is_thorough
        and not any(result.destinations for row in results for result in row)
        and not find_call_faults(probe.transitions)
    ):
        raise UnsupportedUpdate("no probe made it move")
    return comparison


def _find_outcome_faults(probe: Probe) -> Iterator[Explanation]:
    yield from find_call_faults(probe.transitions)
    yield from find_passive_faults(probe.target.model, probe.transitions)


def _build_report(
    comparison: Comparison, moves: Sequence[Move], explanations: Sequence[Explanation]
) -> RecordReport:
    is_unbalanced = any(map(comparison.is_unbalanced, moves))
    report = build_move_report(
        comparison.target.model.record, moves, explanations, is_unbalanced=is_unbalanced
    )
    rows = tuple(comparison.build_rows(moves))
    return replace(report, notes=tuple(comparison.notes), rows=rows, rows_hold=comparison.rows_hold)
