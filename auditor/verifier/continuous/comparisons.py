"""Selects and compares pairs of values, for a Markov move and for a draw that ignores the current value."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, pairwise
from math import exp, inf, isfinite, log

import numpy as np

from auditor.catalog.distributions import compute_normal_cdf
from auditor.verifier.causes import Move
from auditor.verifier.continuous import reachability, retries
from auditor.verifier.continuous.densities import (
    COARSE_INTERVALS,
    FINE_INTERVALS,
    ZERO_DENSITY,
    TransitionDensity,
    compute_transition_density,
)
from auditor.verifier.continuous.discontinuities import find_irregular_values
from auditor.verifier.continuous.probe import Probe
from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.formatting import format_list, format_value
from auditor.verifier.move_report import build_ratio_rows, select_table_moves
from auditor.verifier.outcomes import Transition, explain_zero_density
from auditor.verifier.result import Explanation, Row
from auditor.verifier.targets import NEGLIGIBLE_PROBABILITY
lazy from auditor.verifier.continuous.quadrature import compute_net_inflow

# A comparison with a larger numerical error is dropped, unless its imbalance is ten times that error.
_MAX_NUMERICAL_ERROR = 1e-4
# Enough unbalanced moves to fill the table and to tell the causes apart.
_SUFFICIENT_VIOLATIONS = 12
# The scan between probes would about double this cost.
_MAX_CALLS_BEFORE_SEARCH = 30_000
# Very small, ordinary and very large steps. A score of 5.2 has a tail probability of 1e-7.
_DESTINATION_SCORES = (-5.2, -4.0, -2.9, -1.5, -0.7, -0.02, -1e-3, 1e-3, 0.02, 0.8, 1.6, 3.0, 4.1, 5.2)


class Comparison(ABC):
    rows_hold: str

    def __init__(self, probe: Probe, starts: list[float], tolerance: float, *, is_thorough: bool) -> None:
        self.probe, self.starts, self.tolerance, self.is_thorough = probe, starts, tolerance, is_thorough
        self.target = probe.target
        self.compute_terms = self.target.model.compute_terms
        # Faults that are found without comparing densities.
        self.explanations: list[Explanation] = []
        self.notes: dict[str, None] = {}
        self._intervals = COARSE_INTERVALS
        tail = min(tolerance, 0.25)
        self._tail_bounds: list[float] = self.target.compute_quantile(np.array([tail, 1 - tail])).tolist()
        self._irregular_pairs: list[tuple[float, float]] = []

    @abstractmethod
    def measure_moves(self) -> list[Move]: ...

    @abstractmethod
    def build_rows(self, moves: Sequence[Move]) -> Iterator[Row]: ...

    @abstractmethod
    def _list_scan_segments(self, low: float, high: float) -> list[tuple[float, float, float]]:
        """Return (start, first, last) for each scan of the values between two adjacent probes."""

    @abstractmethod
    def _list_density_pairs(self, move: Move) -> list[tuple[float, float]]: ...

    def requires_detailed_balance(self) -> bool:
        """Return whether a violation of detailed balance proves a fault."""
        return True

    def changes_target(self) -> bool:
        return False

    def add_explanations(self, *explanations: Explanation) -> None:
        known = {explanation.cause for explanation in self.explanations}
        self.explanations += [explanation for explanation in explanations if explanation.cause not in known]

    def is_unbalanced(self, move: Move) -> bool:
        return abs(move.imbalance) > self.tolerance + move.error

    def has_missed_preimages(self, moves: Sequence[Move]) -> bool:
        """Return whether a finer grid of scores finds another preimage of an unbalanced move or of its
        reverse.
        """
        unbalanced = sorted(filter(self.is_unbalanced, moves), key=lambda move: abs(move.imbalance))
        if not self.is_thorough:
            # If the proposal is monotone, a missed preimage appears as a move without a reverse.
            return self.probe.has_multiple_preimages or not all(
                isfinite(move.imbalance) for move in unbalanced
            )
        return self._intervals is COARSE_INTERVALS and any(
            compute_transition_density(self.probe, x, y, FINE_INTERVALS).move
            > compute_transition_density(self.probe, x, y).move + self.tolerance / 10
            for move in dict.fromkeys(unbalanced[:1] + unbalanced[-1:])
            for x, y in self._list_density_pairs(move)
        )

    def measure_refined_moves(self) -> list[Move]:
        """Measure the moves, then scan between the probes if all balance, or else refine the grid."""
        moves = self.measure_moves()
        if self.probe.explorer.runner.run_count > _MAX_CALLS_BEFORE_SEARCH:
            self.notes["Each probe took many calls, so the intervals between them were not scanned."] = None
        elif not self.explanations and not any(map(self.is_unbalanced, moves)):
            self._irregular_pairs = [
                (x, y)
                for low, high in pairwise(self.starts[2:-2])
                for x, first, last in self._list_scan_segments(low, high)
                for y in find_irregular_values(self.probe, x, first, last)
            ]
            moves = self.measure_moves()
        if self.has_missed_preimages(moves):
            self._intervals = FINE_INTERVALS
            return self.measure_refined_moves()
        if (
            self._intervals is FINE_INTERVALS
            and self.probe.has_multiple_preimages
            and any(map(self.is_unbalanced, moves))
        ):
            raise UnsupportedUpdate("its proposal has too many preimages for all to be found")
        return moves

    def _generate_destinations(self, x: float) -> Iterator[float]:
        """Yield probable new values from `x`, which may be far from the bulk of the target."""
        low, high = self.target.interval.low, self.target.interval.high
        for score in _DESTINATION_SCORES:
            for value, proposal, acceptance in self.probe.evaluate_score(x, score).destinations.values():
                if (
                    proposal * acceptance * compute_normal_cdf(-abs(score)) < NEGLIGIBLE_PROBABILITY
                    or not low < value < high
                ):
                    continue
                if self.target.compute_log_density(value) > -inf:
                    yield value
                elif (
                    self.probe.estimate_local_mass(x)
                    * proposal
                    * acceptance
                    * compute_normal_cdf(-abs(score))
                    > NEGLIGIBLE_PROBABILITY
                ):
                    self.add_explanations(explain_zero_density(value))

    def _find_relevant_limit(self, x: float, retry: float) -> retries.RetryLimit | None:
        """Return the retry limit if its probability exceeds the tolerance and it returns a value of the
        support.
        """
        limit = retries.find_retry_limit(self.probe, x, retry)
        if limit is None:
            return None
        self.notes[f"A loop has a limit of {limit.attempt_count:,} attempts."] = None
        if limit.probability <= self.tolerance:
            return None
        self.probe.transitions[Transition(x, limit.outcome)] = None
        return None if limit.outcome.problem else limit

    def _is_negligible(self, value: float) -> bool:
        """Return whether `value` is in a tail whose probability is at most the tolerance."""
        return not self._tail_bounds[0] <= value <= self._tail_bounds[1]

    def _add_unreachable(self, explanation: Explanation, *, is_negligible: bool) -> None:
        if is_negligible:
            self.notes[f"{explanation.message} Their probability is below the tolerance."] = None
        else:
            self.add_explanations(explanation)

    def _report_unreachable(self, values: Sequence[float]) -> None:
        unreachable = list(islice(filter(self._is_unreachable, sorted(values, key=self._is_negligible)), 4))
        if unreachable and all(map(self._is_negligible, unreachable)):
            # The unreachable region may extend further into the bulk than the probes in it.
            sides = {value > self.target.typical_value for value in unreachable}
            unreachable += filter(self._is_unreachable, (self._tail_bounds[side] for side in sides))
        if unreachable:
            explanation = Explanation(
                "unreachable", f"Values such as {format_list(unreachable)} are never reached."
            )
            self._add_unreachable(explanation, is_negligible=all(map(self._is_negligible, unreachable)))

    def _list_origins(self, y: float) -> list[float]:
        """Return starts from which `y` may be reachable, the most promising first."""
        scale = self.target.compute_local_scale(y)
        return [
            y + side * fraction * scale for fraction in (1e-4, 1e-2, 0.3) for side in (-1, 1)
        ] + self.starts

    def _is_unreachable(self, y: float) -> bool:
        origins = self._list_origins(y)
        return (
            self.target.compute_log_density(y) > -inf
            and all(compute_transition_density(self.probe, x, y) is ZERO_DENSITY for x in origins if x != y)
            and all(
                compute_transition_density(self.probe, x, y, FINE_INTERVALS) is ZERO_DENSITY
                for x in origins[:4]
            )
        )


class DirectDrawComparison(Comparison):
    """For a draw that ignores the current value, whose density is therefore its stationary distribution."""

    rows_hold = "density"
    # The probability that one attempt returns a value.
    _success_probability = 1.0

    @property
    def _origin(self) -> float:
        """A start that no probe coincides with."""
        return self.target.typical_value + 1e-3 * self.target.compute_local_scale(self.target.typical_value)

    def measure_moves(self) -> list[Move]:
        values = {*self.starts, *(y for _, y in self._irregular_pairs)}
        if self.is_thorough:
            values |= {*self.target.select_probe_values(30), *self._generate_destinations(self._origin)}
        densities = {
            y: compute_transition_density(self.probe, self._origin, y, self._intervals)
            for y in sorted(values)
            if self.target.compute_log_density(y) > -inf
        }
        self._report_unreachable([y for y, result in densities.items() if result is ZERO_DENSITY])
        densities = {
            y: result
            for y, result in densities.items()
            if result.move > -inf and result.error < _MAX_NUMERICAL_ERROR
        }
        if not densities:
            return []
        base = min(densities, key=lambda y: abs(y - self.target.typical_value))
        self._log_base = densities[base].move
        if self.probe.retries or self.probe.max_test_count:
            typical = [y for y in densities if self.probe.estimate_local_mass(y) > 0.05] or [base]
            ratios = [densities[y].move - self.target.compute_log_density(y) for y in typical]
            self._success_probability = min(float(np.exp(np.median(ratios))), 1.0)
        if self._origin in self.probe.retries:
            self._check_retry_limit()
        return [
            Move(
                base,
                y,
                self.compute_terms(base),
                self.compute_terms(y),
                0.0,
                result.move - self._log_base,
                0.0,
                0.0,
                error,
            )
            for y, result in densities.items()
            if y != base and (error := result.error + densities[base].error) < _MAX_NUMERICAL_ERROR
        ]

    def build_rows(self, moves: Sequence[Move]) -> Iterator[Row]:
        for move in select_table_moves(moves):
            actual = exp(move.log_acceptance + self._log_base) / self._success_probability
            yield Row(
                move.proposed,
                *move.proposed_terms,
                exp(self.target.compute_log_density(move.proposed)),
                actual,
            )

    def _check_retry_limit(self) -> None:
        x = self._origin
        limit = self._find_relevant_limit(x, 1 - self._success_probability)
        if limit is None or self.target.is_same_value(x, limit.outcome.value):
            return
        tried = self.probe.evaluate_score(x, self.probe.retries[x].scores[0]).destinations.values()
        if all(destination.value != limit.outcome.value for destination in tried):
            raise UnsupportedUpdate("it switches to another method at its retry limit")
        message = (
            f"After {limit.attempt_count:,} attempts, which happens with probability "
            f"{limit.probability:.2g}, "
            "the update keeps a proposal that it rejected."
        )
        self.add_explanations(Explanation("rejected-proposal-kept", message))

    def _list_scan_segments(self, low: float, high: float) -> list[tuple[float, float, float]]:
        return [(self._origin, low, high)]

    def _list_density_pairs(self, move: Move) -> list[tuple[float, float]]:
        return [(self._origin, move.proposed)]

    def _list_origins(self, y: float) -> list[float]:
        return [self._origin]


class ReversibilityComparison(Comparison):
    """Compares each move with its reverse."""

    rows_hold = "log ratio"

    def __init__(self, probe: Probe, starts: list[float], tolerance: float, *, is_thorough: bool) -> None:
        super().__init__(probe, starts, tolerance, is_thorough=is_thorough)
        self._get_retry_probability = cache(lambda x: retries.compute_retry_probability(probe, x))
        self._max_attempts = inf
        self._densities: dict[tuple[float, float, bool], TransitionDensity] = {}

    def measure_moves(self) -> list[Move]:
        for x in sorted(
            self.probe.retries.keys() & self.starts, key=lambda x: self._get_retry_probability(x)[0]
        )[-2:]:
            if limit := self._find_relevant_limit(x, self._get_retry_probability(x)[0]):
                if not self.target.is_same_value(x, limit.outcome.value):
                    raise UnsupportedUpdate("it switches to another method at its retry limit")
                self._max_attempts = limit.attempt_count
        moves: list[Move] = []
        for move in filter(None, self._generate_moves()):
            moves.append(move)
            if (
                sum(self.is_unbalanced(move) and isfinite(move.hastings) for move in moves)
                >= _SUFFICIENT_VIOLATIONS
            ):
                break
        for explanation, edge in reachability.find_barriers(self.probe, self.starts):
            self._add_unreachable(explanation, is_negligible=self._is_negligible(edge))
        connected = {move.proposed for move in moves} | {
            move.current for move in moves if isfinite(move.hastings)
        }
        isolated = [y for y in (*self.starts, *(y for _, y in self._irregular_pairs)) if y not in connected]
        self._report_unreachable(
            [y for y in isolated if not reachability.is_beyond_score_range(self.probe, self.starts, y)]
        )
        if any(result.cause == "unreachable" for result in self.explanations):
            return [move for move in moves if isfinite(move.hastings)]
        return [move for move in moves if isfinite(move.hastings) or not self._is_negligible(move.current)]

    def build_rows(self, moves: Sequence[Move]) -> Iterator[Row]:
        return build_ratio_rows(moves)

    def requires_detailed_balance(self) -> bool:
        return bool(self.probe.max_test_count or self.probe.retries) and not self.probe.is_sweep

    def changes_target(self) -> bool:
        """Return whether one step changes the target density. This test does not assume reversibility."""
        ends = [*self.starts[:4:3], *self.starts[-4::3]]
        for y in self.target.compute_quantile(np.array([0.9, 0.45, 0.1])).tolist():
            change, error = compute_net_inflow(self.probe, self._compute_density, y, ends)
            if abs(change) > self.tolerance + error:
                self.notes[f"One step changes the density at {format_value(y)} by {100 * change:.3g}%."] = (
                    None
                )
                return True
        return False

    def _list_scan_segments(self, low: float, high: float) -> list[tuple[float, float, float]]:
        # Scan from both sides, because a move that is always accepted carries no information on the ratio.
        inset = (high - low) / 100
        return [(low, low + inset, high), (high, high - inset, low)]

    def _list_density_pairs(self, move: Move) -> list[tuple[float, float]]:
        return [(move.current, move.proposed), (move.proposed, move.current)]

    def _generate_moves(self) -> Iterator[Move | None]:
        """Yield moves in an order that covers the whole support early."""
        starts, count = self.starts, len(self.starts)
        for index in sorted(range(count - 1), key=lambda index: (index + 1) % 4):
            x = starts[index]
            neighbouring = self._measure_move(x, starts[index + 1])
            yield from (
                [neighbouring] if neighbouring else self._generate_proposed_moves(x, (1.6, -1.5)[index % 2])
            )
            if self.is_thorough and index % 3 == 0:
                yield self._measure_move(x, starts[(7 * index + 3) % count])
        if not self.is_thorough:
            return
        for index, score in zip((5, -6, 8, -9, 1, -2), (4.1, -4.0, -0.3, 0.3, 0.9, -0.9), strict=True):
            yield from self._generate_proposed_moves(starts[index % count], score)
        for x in (*starts[:3:2], starts[count // 5], starts[-1 - count // 5], *starts[-3::2]):
            yield from (self._measure_move(x, y) for y in list(self._generate_destinations(x))[1::7])
        yield from (self._measure_move(x, y) for x, y in self._irregular_pairs)

    def _generate_proposed_moves(self, x: float, score: float) -> Iterator[Move | None]:
        for destination in self.probe.evaluate_score(x, score).destinations.values():
            if (
                self.probe.estimate_local_mass(destination.value) > 0
                and destination.acceptance > NEGLIGIBLE_PROBABILITY
            ):
                yield self._measure_move(x, destination.value)

    def _compute_density(self, x: float, y: float) -> TransitionDensity:
        key = (x, y, self._intervals is FINE_INTERVALS)
        if key not in self._densities:
            result = compute_transition_density(self.probe, x, y, self._intervals)
            if self.probe.retries and result.move > -inf:
                retry, error = self._get_retry_probability(x)
                success = max(1 - retry, 1e-300) / (1 - min(retry, 1 - 1e-9) ** self._max_attempts)
                result = TransitionDensity(
                    result.proposal - log(success), result.move - log(success), result.error + error / success
                )
            self._densities[key] = result
        return self._densities[key]

    def _measure_move(self, x: float, y: float) -> Move | None:
        """Return the move between `x` and `y` in a direction that occurs, or `None` if it cannot be measured
        precisely.
        """
        if (
            self.target.is_same_value(x, y)
            or min(self.target.compute_log_density(x), self.target.compute_log_density(y)) == -inf
        ):
            return None
        forward, reverse = self._compute_density(x, y), self._compute_density(y, x)
        if forward.move == -inf:
            x, y, forward, reverse = y, x, reverse, forward
        error = (
            forward.error
            + reverse.error
            + 1e-15 * sum(map(abs, (*self.compute_terms(x), *self.compute_terms(y))))
        )
        if forward.move == -inf or not error < 100 * _MAX_NUMERICAL_ERROR:
            return None
        reverse_acceptance = reverse.move - reverse.proposal
        if reverse is ZERO_DENSITY:
            required = forward.move + self.compute_terms(x).total - self.compute_terms(y).total
            if required + log(min(abs(x - y), self.target.compute_local_scale(x))) < -22:
                return None  # A correct reverse move would be too improbable to find.
            reverse_acceptance = -inf
        hastings, acceptance = reverse.proposal - forward.proposal, forward.move - forward.proposal
        move = Move(
            x,
            y,
            self.compute_terms(x),
            self.compute_terms(y),
            hastings,
            acceptance,
            reverse_acceptance,
            forward.proposal,
            error,
        )
        return move if error < _MAX_NUMERICAL_ERROR or 10 * error < abs(move.imbalance) < inf else None
