"""Decides the verdict of the pointwise method from the checks on each step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import inf, isfinite

import numpy as np

from auditor.verifier import causes
from auditor.verifier.caller import create_generator
from auditor.verifier.causes import Move
from auditor.verifier.errors import SuspectedFault, UnsupportedUpdate
from auditor.verifier.formatting import format_value
from auditor.verifier.move_report import build_move_report, build_ratio_rows
from auditor.verifier.outcomes import (
    NEVER_MOVES,
    Transition,
    explain_constant_component,
    explain_zero_density,
    find_call_faults,
    find_passive_faults,
)
from auditor.verifier.product_target import ProductTarget, State
from auditor.verifier.result import Explanation, RecordReport
from auditor.verifier.runner import UpdateRunner
from auditor.verifier.steps import consistency, reachability, retries
from auditor.verifier.steps.balance import MAX_NUMERICAL_ERROR, BalanceTest
from auditor.verifier.steps.branches import Kernel
from auditor.verifier.steps.execution import DrawId, Executor
from auditor.verifier.steps.kernels import StepKernel, WholeKernel
from auditor.verifier.steps.space import StateSpace
from auditor.verifier.steps.structure import (
    Structure,
    StructureFinder,
    UnknownStructure,
    find_accepting_fractions,
)
from auditor.verifier.targets import ContinuousTarget

# A fault that affects 3% of the moves is missed with probability 0.97 ** 150 = 0.01. The rows of a data frame
# run the same code, and share this number.
_MOVE_COUNT = 150
_MIN_MOVES_PER_RECORD, _MIN_MOVES_PER_STEP = 24, 8
# Moves are sampled in rounds, until there are enough violations to tell the causes apart.
_FIRST_ROUND_SIZE, _ROUND_SIZE, _SUFFICIENT_VIOLATIONS = 4, 16, 10
# The values of the first context draw that are checked. The extremes cover rare branches.
_CONTEXT_FRACTIONS = (0.42, 0.001, 0.999, 0.15, 0.28, 0.58, 0.72, 0.86)
# A less precise estimate of the probability of a redraw is no better than the statistical method.
_MAX_NORMALIZATION_ERROR = 0.03
# A barrier is located only to within a step, so less mass than this beyond it may be none.
_BARRIER_RESOLUTION = 1e-4


def verify_steps(
    runner: UpdateRunner, target: ContinuousTarget | ProductTarget, tolerance: float
) -> RecordReport:
    return _StepVerifier(runner, StateSpace(target), tolerance).build_report()


class _StepVerifier:
    def __init__(self, runner: UpdateRunner, space: StateSpace, tolerance: float) -> None:
        self._runner, self._space, self._tolerance = runner, space, tolerance
        self._move_count = max(_MOVE_COUNT // max(runner.batched_record_count, 1), _MIN_MOVES_PER_RECORD)
        self._starts = space.select_starts(self._move_count, runner.generator)
        self._next_start = 0
        self._executor = Executor(runner, space, self._starts)
        self._explanations: list[Explanation] = []
        self._notes: dict[str, None] = {}
        self._tests: list[BalanceTest] = []

    def build_report(self) -> RecordReport:
        changed = self._check_outcomes()
        try:
            if changed:
                self._check_kernels()
                self._check_reachability(changed)
        except UnsupportedUpdate:
            if not self._explanations:
                raise
        moves = [move for test in self._tests for move in test.moves]
        explanations = list({item.cause: item for item in reversed(self._explanations)}.values())[::-1]
        violations = [move for test in self._tests for move, _ in test.violations]
        report = build_move_report(
            self._space.model.record, moves, explanations, is_unbalanced=bool(violations)
        )
        return replace(report, notes=tuple(self._notes), rows=tuple(build_ratio_rows(moves)))

    def _take_starts(self, count: int) -> list[State]:
        self._next_start += count
        return [
            self._starts[index % len(self._starts)]
            for index in range(self._next_start - count, self._next_start)
        ]

    def _check_outcomes(self) -> set[int]:
        """Check what ordinary runs return and store, and return the components that they change."""
        space, executor = self._space, self._executor

        def run_trial(trial: tuple[State, int]) -> Transition:
            start, generator = trial[0], create_generator([trial[1], 3])

            # Wider noise makes proposals outside the support more frequent.
            def draw_value(draw: DrawId, is_noise: bool) -> float:
                return float(
                    np.clip(1.5 * generator.standard_normal(), -4, 4) if is_noise else generator.random()
                )

            return Transition(
                space.unwrap_state(start), executor.run_assignment(start, {}, draw_value).outcome
            )

        starts = self._take_starts(2 * self._move_count)
        transitions = self._runner.map_tasks(run_trial, zip(starts, range(len(starts)), strict=True))
        transitions = [item for item in transitions if item.outcome.problem != "never-ends"]
        if not transitions:
            raise UnsupportedUpdate("its scripted runs do not end")
        self._explanations += [*find_call_faults(transitions), *find_passive_faults(space.model, transitions)]
        changed: set[int] = set()
        for x, (y, _, problem) in transitions:
            if problem is None:
                changed |= space.find_changed(space.wrap_value(x), space.wrap_value(y))
                if space.compute_log_density(space.wrap_value(y)) == -inf:
                    self._explanations.append(explain_zero_density(y))
        if not changed and not self._explanations:
            return set(space.scales)  # A low acceptance rate looks the same, so the moves decide.
        return changed

    def _check_kernels(self) -> None:
        executor = self._executor
        executor.accepting_fractions = find_accepting_fractions(executor)
        try:
            structures = [StructureFinder(executor, _CONTEXT_FRACTIONS[0]).find_structure()]
            if structures[0].has_context:
                structures += [
                    StructureFinder(executor, fraction).find_structure()
                    for fraction in _CONTEXT_FRACTIONS[1:]
                ]
        except UnknownStructure:
            self._check_whole_update(is_known=False, is_gated=False)
            return
        steps = [step for structure in structures for step in structure.steps]
        if executor.has_retries and len(steps) > 1 and not any(step.gate for step in steps):
            self._check_whole_update(is_known=False, is_gated=False)  # A rejection sampler of a vector.
            return
        if all(len(structure.steps) <= 1 for structure in structures):
            self._check_whole_update(is_known=True, is_gated=any(step.gate for step in steps))
            return
        self._notes[
            f"The update takes {len(structures[0].steps)} steps, and each was checked on its own."
        ] = None
        for structure in structures:
            self._check_structure(structure, max(self._move_count // len(steps), _MIN_MOVES_PER_STEP))
            if any(test.violations for test in self._tests):
                break
        if executor.has_retries and not self._explanations:
            raise UnsupportedUpdate("one of its steps has a retry loop")

    def _check_whole_update(self, *, is_known: bool, is_gated: bool) -> None:
        executor, kernel = self._executor, WholeKernel(self._executor)
        is_checked = executor.has_retries
        if is_checked:  # This quickly rules out loops of another kind, as in a slice sampler.
            self._check_retries(kernel)
        test = self._run_balance_test(kernel, self._move_count)
        if executor.has_retries and not is_checked:
            self._check_retries(kernel)
        self._evaluate_test(test, is_known=is_known, is_gated=is_gated)

    def _check_retries(self, kernel: Kernel) -> None:
        draws = self._executor.known_noise_draws
        for start in self._executor.pilot_starts[:2]:
            if fault := retries.check_attempts(kernel, start, draws, self._tolerance):
                self._explanations.append(fault)
                return

    def _check_structure(self, structure: Structure, move_count: int) -> None:
        steps, first = structure.steps, 0
        while first < len(steps):
            last, test = self._find_balanced_block(structure, first, move_count)
            test.is_incomplete |= structure.has_branches or self._executor.has_retries
            is_known = not structure.has_branches and not self._executor.has_retries
            if self._evaluate_test(test, is_known=is_known, is_gated=steps[first].gate is not None):
                changed = {i for move in test.moves for i in self._find_changed_components(move)}
                subject = (
                    f", which moves component {', '.join(map(str, sorted(changed)))}" * self._space.is_vector
                )
                self._notes[f"The fault is in step {first + 1}{subject}."] = None
                if len(self._explanations) > 2 * len(self._space.typical_state) or not self._space.is_vector:
                    break
            elif first:
                starts = self._take_starts(move_count)
                stale = consistency.find_stale_state(
                    self._executor, structure, first, last, starts, self._runner.generator
                )
                self._explanations += filter(None, [stale])
            first = last + 1

    def _find_changed_components(self, move: Move) -> frozenset[int]:
        return self._space.find_changed(*map(self._space.wrap_value, (move.current, move.proposed)))

    def _find_balanced_block(
        self, structure: Structure, first: int, move_count: int
    ) -> tuple[int, BalanceTest]:
        """Test step `first`.

        A draw from a marginal balances only together with the conditional draws after it.
        """
        single = self._run_balance_test(StepKernel(self._executor, structure, first, first), move_count)
        for last in range(first + 1, len(structure.steps)) if single.violations else ():
            if structure.steps[last].gate:
                break
            kernel = StepKernel(self._executor, structure, first, last)
            trial = BalanceTest(kernel, self._tolerance, self._runner.generator)
            trial.sample_moves(self._take_starts(3))
            if not trial.violations:
                block = self._run_balance_test(kernel, move_count * (last - first + 1))
                if not block.violations and len(block.moves) > block.imprecise_count:
                    return last, block
        return first, single

    def _run_balance_test(self, kernel: Kernel, move_count: int) -> BalanceTest:
        test = BalanceTest(kernel, self._tolerance, self._runner.generator)
        for offset, end in pairwise([0, *range(_FIRST_ROUND_SIZE, move_count, _ROUND_SIZE), move_count]):
            test.sample_moves(self._take_starts(end - offset))
            if test.is_conditional and len(test.moves) > 3 and not test.is_explainable():
                return test
            if len(test.violations) >= _SUFFICIENT_VIOLATIONS or test.imprecise_count > _ROUND_SIZE + len(
                test.moves
            ):
                return test
        # More moves from the same starts separate a local fault from a failure of root finding.
        starts = [self._space.wrap_value(move.current) for move, _ in test.violations[:3]]
        test.sample_moves(starts * 6)
        if len(test.violations) == 1 and not isfinite(test.violations[0][0].hastings):
            test.moves.remove(test.violations.pop()[0])
        return test

    def _evaluate_test(self, test: BalanceTest, *, is_known: bool, is_gated: bool) -> bool:
        """Record the faults that `test` proves, and return whether there are any.

        Raise if it decides nothing.
        """
        self._explanations += test.point_masses[:1]
        if not test.violations:
            if not test.point_masses and (
                len(test.moves) < _MIN_MOVES_PER_STEP // 2 or test.imprecise_count > len(test.moves) / 2
            ):
                raise UnsupportedUpdate("its densities could not be measured precisely enough")
            error = max((move.error for move in test.moves), default=0)
            if error > _MAX_NORMALIZATION_ERROR:
                raise UnsupportedUpdate("the probability that it redraws a proposal could only be estimated")
            if error > MAX_NUMERICAL_ERROR:
                self._notes[
                    f"The probability of a redraw was estimated, to within {error:.1g} in the log ratio."
                ] = None
            self._tests.append(test)
            return bool(test.point_masses)
        for move, branch in test.violations[:2]:
            test.require_self_contained(branch, move)
        named = list(self._name_causes(test, is_gated=is_gated))
        is_named = bool(named) and all(isfinite(move.hastings) for move in test.moves)
        start = self._space.wrap_value(test.violations[0][0].current)
        if test.noise_draws:
            is_proven = (
                test.is_explainable()
                or (is_gated and not test.is_conditional and (is_named or not test.is_incomplete))
                or (not test.is_conditional and test.has_consistent_cycle())
            )
        else:
            is_proven = (is_gated and not test.is_incomplete) or consistency.changes_conditional(
                test.kernel, start, self._tolerance
            )
        if not is_proven:
            reason = "its moves are not reversible, so they do not determine its stationary distribution"
            raise (
                SuspectedFault(reason)
                if is_known and not test.is_conditional and test.noise_draws
                else UnsupportedUpdate(reason)
            )
        self._tests.append(test)
        self._explanations += named or (
            [] if test.point_masses else [causes.describe_unexplained(test.moves)]
        )
        return True

    def _name_causes(self, test: BalanceTest, *, is_gated: bool) -> Iterator[Explanation]:
        # The fits allow twice the error of a move, which is too lenient for an estimated redraw probability.
        moves = [m._replace(error=m.error / 2) if m.error > MAX_NUMERICAL_ERROR else m for m in test.moves]
        reversible = [move for move in moves if isfinite(move.hastings)]
        one_way = [move for move in moves if not isfinite(move.hastings)]
        # A start that no move returns to lies in a region that is never reached.
        if one_way and {move.current for move in one_way}.isdisjoint(move.current for move in reversible):
            yield Explanation(
                "unreachable", f"Values such as {format_value(one_way[0].current)} are never reached."
            )
            moves = reversible
        if not (is_gated or any(move.log_acceptance for move in moves)):
            # A draw without an acceptance test is described by its stationary distribution.
            moves = [move._replace(hastings=0.0, log_acceptance=-move.hastings) for move in reversible]
        yield from causes.explain_moves(self._space.model, self._runner.support, moves)

    def _check_reachability(self, changed: set[int]) -> None:
        space = self._space
        changed = changed.union(
            *(self._find_changed_components(move) for test in self._tests for move in test.moves)
        )
        if not any(test.moves for test in self._tests) and not self._explanations:
            self._explanations.append(NEVER_MOVES)
        if constant := sorted(space.scales.keys() - changed):
            self._explanations.append(explain_constant_component(constant[0]))
        if space.scales.keys() - {index for test in self._tests for index in test.spanned_components}:
            raise UnsupportedUpdate(
                "it moves only along curves, so single moves do not show that it reaches every state"
            )
        for explanation, mass in reachability.find_barriers(self._executor):
            if mass > max(self._tolerance, _BARRIER_RESOLUTION):
                self._explanations.append(explanation)
            else:
                self._notes[f"{explanation.message} Their probability is below {_BARRIER_RESOLUTION:g}."] = (
                    None
                )
        kernels: Sequence[Kernel] = [test.kernel for test in self._tests]
        if isinstance(space.target, ProductTarget) and space.levels and not self._explanations:
            self._explanations += filter(None, [reachability.find_unreached_levels(kernels, space.target)])
