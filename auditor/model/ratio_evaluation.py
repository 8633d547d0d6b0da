"""Evaluates the terms of an update's log ratio at transitions that its proposal can make."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, permutations

from auditor.ir import graph
from auditor.ir.builder import substitute_nodes
from auditor.ir.draws import get_family_name
from auditor.ir.evaluator import Evaluator, Point, PointFunction, is_close
from auditor.ir.nodes import Node
from auditor.ir.notation import format_number
from auditor.ir.operations import Op
from auditor.model.algebra import Term
from auditor.model.profiles import TOLERANCE, Profile, add_profiles, are_profiles_close
from auditor.model.proposals import Proposal, State, UnknownProposalError
from auditor.model.quadrature import find_roots
from auditor.model.ratios import LogRatio
from auditor.model.updates import Update

# Different functions agree at the nine transitions of three cycles only by coincidence.
_CYCLE_COUNT = 3
# These bound the work, which is cubic in the number of states and exponential in the number of terms.
_MAX_DISCRETE_STATES = 8
_MAX_SUBSET_SIZE = 10
_BOUNDED_FAMILIES = ("uniform", "exponential", "half-normal", "gamma")
_DRIFT_SEARCH_GRID = sorted(sign * 2.0**power for sign in (-1, 1) for power in range(-2, 10))
_TAIL_QUANTILES = (0.04, 0.5, 0.96)
# Irregular values in (0, 1), above 1 and below 0, so that some lie in each common support.
_DEFAULT_START_VALUES = (0.37, 0.62, 0.81, 1.7, 4.3, 23.0, -0.6)
# The proposal quantiles of the three states of a cycle, in the order that they are tried.
_CYCLE_QUANTILES = ((0.68, 0.41, 0.55), (0.56, 0.47, 0.52), (0.9, 0.7, 0.8))


@dataclass(frozen=True)
class Transition:
    """A transition that the proposal can make, with the evaluation points of both directions."""

    start: State
    end: State
    forward: Point
    reverse: Point
    # log q(start | end) − log q(end | start)
    required_correction: float

    @property
    def irreversibility_message(self) -> str:
        start, end = format_number(self.start[0]), format_number(self.end[0])
        return f"it can move from {start} to {end} but not back, and the ratio ignores that"


class RatioEvaluator:
    """Evaluates an update's log ratio under one assignment of data and parameters."""

    def __init__(self, update: Update, evaluator: Evaluator, log_ratio: LogRatio) -> None:
        self.update, self.evaluator, self.log_ratio = update, evaluator, log_ratio
        self._functions: dict[Node, PointFunction] = {}
        self.terms = [
            term
            for term in log_ratio.terms
            if update.varies(term.expression) and evaluator.evaluate_node(term.weight)
        ]
        self.constant_terms = [term for term in log_ratio.terms if not update.varies(term.expression)]

    def evaluate(self, node: Node, point: Point) -> float:
        if node not in self._functions:
            self._functions[node] = self.evaluator.compile_function(node, self.update.varies)
        return self._functions[node](point)

    def evaluate_sum(self, point: Point, terms: Iterable[Term] | None = None) -> float:
        return sum(
            self.evaluate(term.value, point) for term in (self.log_ratio.terms if terms is None else terms)
        )

    def build_point(self, start: float, end: float) -> dict[Node, float]:
        """Return a point with the current value `start` and the proposal `end`, and no draws."""
        return {**dict.fromkeys(self.update.currents, start), **dict.fromkeys(self.update.proposals, end)}

    def can_accept(self, point: Point) -> bool:
        """Return whether the acceptance probability at `point` is positive."""
        return not self.is_rejected_by_guard(point) and math.isfinite(self.evaluate_sum(point))

    def is_rejected_by_guard(self, point: Point) -> bool:
        """Return whether a support check rejects `point`."""
        update = self.update
        gates = (
            update.simplify(substitute_nodes(gate, update.assume_outcome(True)))
            for gate in update.accept_conditions
        )
        return self._is_outside_support(point) or not all(self.evaluate(gate, point) for gate in gates)

    def _is_outside_support(self, point: Point) -> bool:
        selected_arms = (
            test.args[1 if self.evaluate(test.args[0], point) else 2] for test in self._support_tests
        )
        return any(arm.op is Op.CONSTANT for arm in selected_arms)

    @cached_property
    def _support_tests(self) -> list[Node]:
        """The selections that give some states zero density."""
        varies, states = self.update.varies, {*self.update.proposals, *self.update.currents}
        parts = graph.walk_nodes(
            [self.update.test], lambda candidate: not varies(candidate) or candidate in states
        )
        choices = (
            part for part in parts if part.op is Op.WHERE and part not in states and varies(part.args[0])
        )
        return [choice for choice in choices if any(map(_is_zero_density_constant, choice.args[1:]))]

    @cached_property
    def start_values(self) -> list[float]:
        """Default start values, and values near each constant that the state is compared with."""
        roots = [self.update.test, *self.update.proposals, *(move.condition for move in self.update.moves)]
        parts = graph.walk_nodes(roots, lambda candidate: not self.update.varies(candidate))
        bounds = sorted(
            {
                self.evaluator.evaluate_node(arg)
                for part in parts
                if part.op in (Op.LT, Op.LE, Op.MIN, Op.MAX) and self.update.varies(part)
                for arg in part.args
                if not self.update.varies(arg) and not arg.has_draw
            }
        )
        bounds = [bound for bound in bounds if math.isfinite(bound)][:6]
        return [
            *self._unclipped_start_values,
            *self._hinge_start_values,
            *_DEFAULT_START_VALUES,
            *(
                low + (high - low) * fraction
                for low, high in combinations(bounds, 2)
                for fraction in (0.4, 0.6)
            ),
            *(bound + offset for bound in bounds for offset in (0.7, -0.7, 2.1)),
        ]

    @property
    def _unclipped_start_values(self) -> list[float]:
        """A value at which a clipped drift is 0. Where the clip is active, its formula has no effect."""
        update = self.update
        nodes = graph.walk_nodes(
            map(update.simplify, (arg for node in update.proposals for arg in node.args)),
            lambda node: not update.varies(node),
        )
        clips = (node for node in nodes if node.op in (Op.MIN, Op.MAX) and not update.uses_proposal(node))
        drifts = [
            arg
            for clip in clips
            for arg in clip.args
            if update.varies(arg) and arg.op not in (Op.MIN, Op.MAX)
        ]
        if len(update.moves) != 1 or not drifts or drifts[0] in update.currents:
            return []

        def evaluate_drift(value: float) -> float:
            return self.evaluate(drifts[0], {update.currents[0]: value})

        return find_roots(evaluate_drift, _DRIFT_SEARCH_GRID, [*map(evaluate_drift, _DRIFT_SEARCH_GRID)])[:1]

    @property
    def _hinge_start_values(self) -> list[float]:
        """A value above the first positive knot of a hinge term, where that term is not constant."""
        hinges = (
            part
            for part in graph.walk_direct(self.update.test)
            if part.op in (Op.MAX, Op.LT, Op.LE) and self.update.uses_proposal(part)
        )
        shifts = (
            arg.args[1]
            for hinge in hinges
            for arg in hinge.args
            if arg.op is Op.SUB and arg.args[0] in self.update.proposals
        )
        return [
            number + 2.0 for shift in shifts if (number := graph.get_numeric_constant(shift)) and number > 0
        ][:1]

    @cached_property
    def proposal(self) -> Proposal:
        return Proposal(self.update, self.evaluator)

    def build_transition(self, start: State, end: State) -> Transition | None:
        """Return the transition, or None if the proposal cannot make it or either state is outside the
        support.
        """
        try:
            forward_density, forward = self.proposal.compute_log_density(start, end)
            reverse_density, reverse = self.proposal.compute_log_density(end, start)
        except ArithmeticError, ValueError:
            return None
        if (
            math.isfinite(forward_density)
            and not math.isnan(reverse_density)
            and self.can_accept(forward)
            and self.can_accept(reverse)
        ):
            return Transition(start, end, forward, reverse, reverse_density - forward_density)
        return None

    def build_state(self, value: float) -> State:
        """Return a state near `value` whose coordinates are distinct."""
        return tuple(value * (1 - 0.07 * index) for index in range(len(self.update.moves)))

    def propose_at_quantile(self, start: State, probability: float) -> State:
        try:
            return self.proposal.propose_at_quantile(start, probability)
        except ArithmeticError, ValueError:
            return (math.nan,) * len(start)

    @cached_property
    def is_discrete(self) -> bool:
        return any(coordinate.is_discrete for coordinate in self.proposal.coordinates)

    @cached_property
    def cycles(self) -> list[list[Transition]]:
        """Cycles of three transitions. Over a cycle, any difference f(x′) − f(x) sums to zero."""
        if self.is_discrete:
            return self._find_discrete_cycles()
        # Where an independent proposal starts makes no difference.
        starts = self.start_values[:1] if self.update.is_independent else self.start_values
        candidates = (
            self._build_cycle(self.build_state(value), probabilities)
            for probabilities in _CYCLE_QUANTILES
            for value in starts
        )
        return list(islice(filter(None, candidates), _CYCLE_COUNT))

    def _build_cycle(
        self, start: State, probabilities: tuple[float, float, float]
    ) -> list[Transition] | None:
        a, b = (
            self.propose_at_quantile(start, probabilities[0]),
            self.propose_at_quantile(start, probabilities[1]),
        )
        c = self.propose_at_quantile(start, probabilities[2]) if self.update.is_independent else start
        cycle = []
        for source, target in ((c, a), (a, b), (b, c)):
            transition = (
                self.build_transition(source, target)
                if source != target and all(map(math.isfinite, source + target))
                else None
            )
            if transition is None or not math.isfinite(transition.required_correction):
                return None
            cycle.append(transition)
        return cycle

    def _find_discrete_cycles(self) -> list[list[Transition]]:
        reversible = {
            (transition.start, transition.end): transition
            for transition in self.transitions
            if math.isfinite(transition.required_correction)
        }
        triples = combinations(sorted({transition.start for transition in self.transitions}), 3)
        cycles = (((a, b), (b, c), (c, a)) for a, b, c in triples)
        return [[reversible[edge] for edge in cycle] for cycle in cycles if reversible.keys() >= set(cycle)]

    @cached_property
    def transitions(self) -> list[Transition]:
        """The sampled transitions. A profile has one value for each."""
        if not self.is_discrete:
            return [transition for cycle in self.cycles for transition in cycle]
        return self._find_discrete_transitions() if len(self.proposal.coordinates) == 1 else []

    def _find_discrete_transitions(self) -> list[Transition]:
        """Return the transitions among the first `_MAX_DISCRETE_STATES` states that the proposal reaches."""
        first = 1.0
        if self.update.is_independent:
            first = next((value for value, mass, _ in self._list_outcomes(first) if mass > 0), first)
        states, transitions = [first], []
        for state in states:
            likely = (
                value for value, mass, _ in self._list_outcomes(state) if mass > 1e-4 and value != state
            )
            for value in dict.fromkeys(likely):
                is_within_limit = value in states or len(states) < _MAX_DISCRETE_STATES
                is_plausible = value >= 0 or self.proposal.coordinates[0].clip_bounds
                if (
                    is_within_limit
                    and is_plausible
                    and (transition := self.build_transition((state,), (value,)))
                ):
                    transitions.append(transition)
                    if value not in states:
                        states.append(value)
        return transitions

    def _list_outcomes(self, state: float) -> list[tuple[float, float, dict[Node, float]]]:
        try:
            return list(self.proposal.coordinates[0].iter_outcomes(self.proposal.build_start_point((state,))))
        except ArithmeticError, ValueError:
            return []

    @cached_property
    def required_correction(self) -> Profile:
        return [transition.required_correction for transition in self.transitions]

    @cached_property
    def reads_both_states(self) -> bool:
        """Whether some term is computed from both the current value and the proposal."""
        update = self.update
        return any(
            update.uses_current(term.expression) and update.uses_proposal(term.expression)
            for term in self.terms
        )

    @cached_property
    def tail_transitions(self) -> list[Transition]:
        """The transitions to the median and both tails of an uncorrected, bounded proposal."""
        update = self.update
        is_bounded = any(get_family_name(draw) in _BOUNDED_FAMILIES for draw in update.noise)
        if self.is_discrete or update.is_independent or not is_bounded or self.reads_both_states:
            return []
        for coordinate in self.proposal.coordinates:
            if coordinate.has_multiple_draws or coordinate.clip_bounds or len(coordinate.components) > 1:
                return []
        for start in map(self.build_state, self.start_values):
            ends = [self.propose_at_quantile(start, probability) for probability in _TAIL_QUANTILES]
            finite_ends = (end for end in ends if all(map(math.isfinite, end)))
            transitions = [
                transition for end in finite_ends if (transition := self.build_transition(start, end))
            ]
            if len(transitions) == len(ends):
                return transitions
        return []

    def sums_to_zero_over_cycles(self, weight: float) -> bool:
        """Return whether the log ratio minus `weight` times the required correction has the form f(x′) −
        f(x).
        """
        for cycle in self.cycles:
            parts = [
                self.evaluate_sum(transition.forward) - weight * transition.required_correction
                for transition in cycle
            ]
            if abs(sum(parts)) > TOLERANCE + 1e-9 * sum(map(abs, parts)):
                return False
        return True

    @cached_property
    def is_correction_separable(self) -> bool:
        """Whether the required correction has the form f(x′) − f(x), as a factor of the target does."""
        return all(
            abs(sum(transition.required_correction for transition in cycle)) <= TOLERANCE
            for cycle in self.cycles
        )

    def compute_profile(self, term: Term) -> Profile:
        """Return what `term` and its counterpart in the current value add to the log ratio of each
        transition.
        """
        # The counterpart of a mixed term is also in `terms`, so each counts for half.
        weight = 0.5 if term in self.mixed_terms else 1.0
        return [
            weight
            * (self.evaluate(term.value, transition.forward) - self.evaluate(term.value, transition.reverse))
            for transition in self.transitions
        ]

    def _varies_with(self, term: Term, *, proposal: bool) -> bool:
        """Return whether `term` varies with the proposal (or, if `proposal` is False, the current value)
        while the other is fixed.
        """
        if self.is_discrete or not self.cycles:
            return (
                self.update.uses_proposal(term.expression)
                if proposal
                else self.update.uses_current(term.expression)
            )
        for cycle in self.cycles:
            for transition, next_transition in zip(cycle, cycle[1:] + cycle[:1], strict=True):
                # Two transitions from the shared state, or two transitions to it.
                first_point, second_point = (
                    (transition.reverse, next_transition.forward)
                    if proposal
                    else (transition.forward, next_transition.reverse)
                )
                if not is_close(
                    self.evaluate(term.expression, first_point),
                    self.evaluate(term.expression, second_point),
                    1e-9,
                ):
                    return True
        return False

    @cached_property
    def proposal_terms(self) -> list[Term]:
        return [term for term in self.terms if self._varies_with(term, proposal=True)]

    @cached_property
    def mixed_terms(self) -> list[Term]:
        """The terms that vary with both the current value and the proposal."""
        return [term for term in self.proposal_terms if self._varies_with(term, proposal=False)]

    def find_matching_terms(self, terms: list[Term], expected: Profile) -> list[Term] | None:
        """Return the smallest subset of `terms` whose profiles sum to `expected`."""
        profiles = [(term, self.compute_profile(term)) for term in terms[-_MAX_SUBSET_SIZE - 2 :]]
        for size in range(1, min(len(profiles), _MAX_SUBSET_SIZE) + 1):
            for group in combinations(profiles, size):
                # The first transition excludes most subsets cheaply.
                matches_first = is_close(sum(profile[0] for _, profile in group), expected[0], 1e-4)
                if matches_first and are_profiles_close(
                    add_profiles(*(profile for _, profile in group)), expected
                ):
                    return [term for term, _ in group]
        return None

    @cached_property
    def identity_point(self) -> Point:
        return self.build_point(0.62, 0.62)

    def iter_identity_points(self) -> Iterator[Point]:
        """Yield points at which the proposal equals the current value."""
        update = self.update
        parts = graph.walk_nodes(
            [update.test], lambda candidate: candidate in update.proposals or candidate.op is Op.DRAW
        )
        reads_noise = any(part in update.noise and part not in update.proposals for part in parts)
        for value in (*self.start_values, 1.0, 2.0):
            state = self.build_state(value)
            density, point = (
                self.proposal.compute_log_density(state, state)
                if reads_noise
                else (0.0, self.build_point(value, value))
            )
            if math.isfinite(density + self.evaluate_sum(point)) and not self._is_outside_support(point):
                yield point

    def iter_transition_points(self) -> Iterator[Point]:
        """Yield points at which the proposal differs from the current value."""
        with suppress(UnknownProposalError):
            yield from (transition.forward for transition in self.transitions)
        yield from (self.build_point(a, b) for a, b in permutations((0.37, 0.62, 1.0, 2.0), 2))


def _is_zero_density_constant(arm: Node) -> bool:
    """Return whether `arm` encodes zero density: a log density of -1e6 or less, or an infinite loss."""
    value = graph.get_numeric_constant(arm)
    return value is not None and (value <= -1e6 or value == math.inf)
