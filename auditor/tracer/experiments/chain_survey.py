"""Walks a Metropolis-Hastings step between four points, and records everything that its checks need."""

import copy
import math
from dataclasses import dataclass, field

import numpy as np

from auditor.tracer.experiments.chain_probe import MAX_SCORE, ChainProbe, Move
from auditor.tracer.runtime.events import Array, Draw, find_differences
from auditor.tracer.runtime.probing import ProbeScript
from auditor.tracer.runtime.tape import ADDITIVE_OPERATIONS, MULTIPLICATIVE_OPERATIONS, PERTURBATION, TapeKey

# The normal scores that lead from point 0 to the others. A bounded proposal must also reach 2 from 1.
_SCORES = (1.1, -0.9, 0.5)
_BOUNDED_SCALE = 0.5
# A term of a log ratio enters with one of these coefficients. Any other value is part of a term.
_TERM_COEFFICIENTS = np.array([1, -1, 0.5, -0.5, 2, -2])
_MAX_TERM_CANDIDATES = 100
_BISECTION_STEPS = 24
# Well above the error of a log density from forward differences.
TOLERANCE = 3e-5
TAIL_SCORES = (2.0, 3.0, 4.0, MAX_SCORE)


@dataclass
class Term:
    """An operand that adds to the log ratio: `coefficient` times its value, or times its logarithm."""

    key: TapeKey
    coefficient: float
    is_factor: bool
    is_nested: bool = False


@dataclass
class Survey:
    probe: ChainProbe
    is_chain: bool = False
    is_complete: bool = False
    has_auxiliary_draws: bool = False
    points: list[Array] = field(default_factory=list)
    moves: dict[tuple[int, int], Move] = field(default_factory=dict)
    # The move from point 0 to point 1, measured again after other moves.
    repeated_move: Move | None = None
    # The move that stays at the initial state, after returning there.
    initial_identity: Move | None = None
    terms: list[Term] = field(default_factory=list)
    # Moves from point 0, by normal score.
    tail_moves: dict[float, Move] = field(default_factory=dict)
    # By point: the log probability that a proposal is valid, where invalid ones are drawn again.
    log_valid_masses: dict[int, Array] = field(default_factory=dict)
    reachable_values: dict[int, Array] = field(default_factory=dict)
    accepts_undefined: bool = False
    start_controls: Array = field(default_factory=lambda: np.zeros(0))

    def get_log_density(self, source: int, target: int) -> Array:
        return np.asarray(self.moves[source, target].log_density - self.log_valid_masses.get(source, 0.0))

    @property
    def is_reversible(self) -> bool:
        """Whether the moves among the first three points satisfy detailed balance for any target at all."""
        cycle = sum(self.compute_implied_target(*pair) for pair in ((0, 1), (1, 2), (2, 0)))
        return not (np.abs(np.asarray(cycle)[self.probe.is_active]) > TOLERANCE).any()

    def has_same_proposal(self, other: Survey) -> bool:
        """Return whether the same draws lead from point 0 to the others, with the same density."""
        differences = [
            self.moves[0, point].log_density - other.moves[0, point].log_density for point in (1, 2, 3)
        ]
        return not (np.abs(differences) > 1e-7).any()

    def compute_correction(self, source: int, target: int) -> Array:
        """Return log q(source | target) - log q(target | source)."""
        return np.asarray(self.get_log_density(target, source) - self.get_log_density(source, target))

    def compute_log_ratio(self, source: int, target: int) -> Array:
        """Return the log of the acceptance probability over that of the reverse move."""
        forward, backward = (
            np.minimum(self.moves[pair].log_acceptance, 0) for pair in ((source, target), (target, source))
        )
        return np.asarray(forward - backward)

    def compute_implied_target(self, source: int, target: int) -> Array:
        """Return the difference of the log density that detailed balance implies."""
        return np.asarray(self.compute_log_ratio(source, target) - self.compute_correction(source, target))


class Surveyor:
    """Fills in `survey`. With `reference`, it visits the points of that earlier survey and no more."""

    def __init__(self, survey: Survey, reference: Survey | None = None) -> None:
        self._survey, self._probe, self._reference = survey, survey.probe, reference
        self._position = 0

    def run_survey(self, *, is_brief: bool = False) -> ProbeScript[None]:
        """A brief survey measures only the moves from point 0."""
        survey, probe = self._survey, self._probe
        if self._reference:
            probe = self._probe = survey.probe = copy.copy(self._reference.probe)
            # The first repetition lets the other updates of the iteration settle.
            yield from probe.propose(self._reference.start_controls)
        else:
            survey.is_chain = yield from probe.identify_state()
            if not survey.is_chain or not (yield from self._match_dimensions()):
                return
            # A repeat starts from the initial state, and must be able to reach point 0 from there.
            if probe.initial_state is not None:
                back = yield from probe.reach_point(probe.initial_state, probe.build_controls(0))
                yield from probe.propose(back.controls, np.isfinite(back.log_density), is_forced=True)
        yield from self._choose_points()
        if self._reference is None:
            yield from self._measure_terms()
        elif is_brief or survey.has_same_proposal(self._reference):
            survey.is_complete = True
            return
        for point in (1, 2, 3):
            yield from self._move_to(point)
            others = (0,) if self._reference else {1: (0, 2, 1), 2: (0, 1), 3: (0,)}[point]
            for other in others:
                survey.moves[point, other] = yield from self._reach(other)
            yield from self._move_to(0)
        survey.repeated_move = yield from self._reach(1)
        survey.is_complete = True
        if self._reference is None and not probe.is_discrete:
            yield from self._inspect_tails()

    def _match_dimensions(self) -> ProbeScript[bool]:
        """Keep the draws that determine the candidate. Any others stay pinned."""
        probe = self._probe
        move = yield from probe.propose(probe.build_controls(0.1))
        width = move.candidates.shape[1]
        if probe.is_discrete:
            return max(probe.widths) == 1
        draws = [event for event in probe.proposal if isinstance(event, Draw) and not event.is_enumerable]
        self._survey.has_auxiliary_draws = len(draws) < len(probe.proposal)
        probe.proposal = list(draws)
        if sum(probe.widths) != width:
            self._survey.has_auxiliary_draws = True
            matching = [draw for draw, size in zip(draws, probe.widths, strict=True) if size == width]
            probe.proposal = list(sorted(matching, key=lambda draw: draw.family != "normal")[:1])
        return bool(probe.proposal)

    def _reach(self, target: int) -> ProbeScript[Move]:
        survey, source = self._survey, self._position
        known = (self._reference or survey).moves
        if (source, target) in known:
            guess = known[source, target].controls
        elif self._probe.is_independent:
            guess = known[0, target].controls if target else survey.start_controls
        else:
            origin = known[0, source].controls if source else 0
            guess = np.asarray((known[0, target].controls if target else 0) - origin)
        return (yield from self._probe.reach_point(survey.points[target], guess))

    def _move_to(self, target: int) -> ProbeScript[None]:
        """Accept the move to point `target`. An element that cannot get there takes no further part."""
        survey, probe = self._survey, self._probe
        move = survey.moves[self._position, target]
        is_reached = np.isfinite(move.log_density + move.log_acceptance)
        if self._position:
            # An element stays at point 0 if it could not leave it.
            has_left = np.isfinite(
                survey.moves[0, self._position].log_density + survey.moves[0, self._position].log_acceptance
            )
            move.log_density = np.where(has_left, move.log_density, np.nan)
            is_reached = np.isfinite(move.log_density)
            for pair, other in survey.moves.items():
                if pair[0] == self._position:
                    other.log_density = np.where(has_left, other.log_density, np.nan)
                    other.is_unreachable = other.is_unreachable & has_left
            probe.is_active = probe.is_active & (is_reached | ~has_left)
        yield from probe.propose(move.controls, is_reached, is_forced=True)
        self._position = target

    def _choose_points(self) -> ProbeScript[None]:
        survey, probe, reference = self._survey, self._probe, self._reference
        if reference:
            start = yield from probe.reach_point(reference.points[0], reference.start_controls)
            probe.is_active = probe.is_active & np.isfinite(start.log_density)
        else:
            start = yield from self._find_valid_move(0.2)
        survey.start_controls = start.controls
        probe.is_active = probe.is_active & np.isfinite(start.log_acceptance)
        yield from probe.propose(start.controls, probe.is_active)
        survey.points = [start.candidates]
        if reference:
            survey.points = reference.points
            for target in (1, 2, 3):
                survey.moves[0, target] = yield from self._reach(target)
        elif probe.is_discrete:
            yield from self._choose_discrete_points()
        else:
            is_bounded = any(
                isinstance(event, Draw) and event.family == "uniform" for event in probe.proposal
            )
            for target, score in enumerate(_SCORES, 1):
                move = yield from self._find_valid_move(score * (_BOUNDED_SCALE if is_bounded else 1))
                survey.points.append(
                    np.where(np.isfinite(move.log_acceptance)[:, None], move.candidates, np.nan)
                )
                survey.moves[0, target] = yield from probe.reach_point(survey.points[-1], move.controls)

    def _find_valid_move(self, score: float) -> ProbeScript[Move]:
        """Propose with `score`, or with a smaller one where the candidate would have no density."""
        probe = self._probe
        controls = probe.build_controls(score)
        for _ in range(4):
            move = yield from probe.propose(controls)
            # A candidate that was drawn again is the median, which for a random walk is the state itself.
            state = probe.read_value(move.reading, probe.state_key)
            is_redrawn = (
                state is not None and not probe.is_discrete and (state == move.candidates).all(axis=1)
            )
            is_invalid = ((~np.isfinite(move.log_acceptance) | is_redrawn) & probe.is_active)[:, None]
            if not is_invalid.any():
                break
            controls = (
                controls + is_invalid if probe.is_discrete else np.where(is_invalid, controls / 3, controls)
            )
        return move

    def _choose_discrete_points(self) -> ProbeScript[None]:
        survey, probe = self._survey, self._probe
        moves = yield from probe.enumerate_moves()
        survey.reachable_values[0] = np.array(
            [np.where(np.isfinite(move.log_density), move.candidates[:, 0], np.nan) for move in moves]
        )
        for target in (1, 2, 3):
            point = np.full(survey.points[0].shape, np.nan)
            for move in reversed(moves):
                is_new = ~np.any([(move.candidates == other).all(axis=1) for other in survey.points], axis=0)
                is_chosen = is_new & np.isfinite(move.log_density + move.log_acceptance)
                point = np.where(is_chosen[:, None], move.candidates, point)
            survey.points.append(point)
            survey.moves[0, target] = yield from probe.select_combination(point, moves)

    def _measure_terms(self) -> ProbeScript[None]:
        """Perturb each operand of a sum, and then of a product, to find those that add to the log ratio."""
        survey, probe = self._survey, self._probe
        move = survey.moves[0, 1]
        tape = dict(list(move.reading.tape.items())[: move.reading.decision_position])
        is_valid = np.isfinite(move.log_acceptance) & probe.is_active
        is_linear = not probe.decision.is_log_scale
        perturbed_tapes = {}
        keys = [key for key, entry in tape.items() if key.position >= 0 and entry.value.size == probe.size]
        for key in keys[-3 * _MAX_TERM_CANDIDATES :] if is_valid.any() else ():
            entry = tape[key]
            is_factor = entry.operation in MULTIPLICATIVE_OPERATIONS
            if is_factor:
                is_candidate = (
                    entry.value.size == move.candidates.size
                    and (entry.value.ravel() == move.candidates.ravel()).all()
                )
                is_leaf = entry.origin not in MULTIPLICATIVE_OPERATIONS and (is_linear or is_candidate)
                is_leaf &= bool((entry.value.ravel()[is_valid] > 0).all())
            else:
                is_leaf = (
                    entry.operation in ADDITIVE_OPERATIONS
                    and entry.origin not in ADDITIVE_OPERATIONS - {"sum"}
                )
            # An integer in a sum may be an index.
            if not is_leaf or (entry.is_integer and not is_factor):
                continue
            perturbed = yield from probe.propose(move.controls, perturbed_key=key)
            slopes = ((perturbed.log_acceptance - move.log_acceptance) / PERTURBATION)[is_valid]
            for coefficient in _TERM_COEFFICIENTS[
                (np.abs(slopes[:, None] - _TERM_COEFFICIENTS) < 1e-4).all(axis=0)
            ]:
                survey.terms.append(Term(key, float(coefficient), is_factor))
                perturbed_tapes[key] = perturbed.reading.tape

        def is_part_of(term: Term, other: Term) -> bool:
            changed = perturbed_tapes[term.key].get(other.key)
            is_changed = changed and find_differences(changed.value, tape[other.key].value, 1e-13).any()
            return other is not term and bool(is_changed)

        # The result of `sum` is a term only where its addends are not.
        survey.terms = [
            term
            for term in survey.terms
            if tape[term.key].origin != "sum" or not any(is_part_of(other, term) for other in survey.terms)
        ]
        for term in survey.terms:
            term.is_nested = any(is_part_of(term, other) for other in survey.terms)

    def _inspect_tails(self) -> ProbeScript[None]:
        """Propose far from point 0, where clipping, redrawing and undefined densities show."""
        survey, probe = self._survey, self._probe
        ones = np.ones_like(survey.moves[0, 1].controls)
        if (
            probe.initial_state is not None
            and np.nanmax(np.abs(survey.moves[1, 1].log_acceptance), initial=0) > 1e-6
        ):
            back = yield from probe.reach_point(probe.initial_state, 0 * ones)
            yield from probe.propose(back.controls, np.isfinite(back.log_density), is_forced=True)
            survey.initial_identity = yield from probe.reach_point(
                probe.initial_state, back.controls * probe.is_independent
            )
            return
        for score in (0.0, *(sign * score for score in TAIL_SCORES for sign in (1, -1))):
            survey.tail_moves[score] = yield from probe.propose(score * ones)
        if ones.shape[1] == 1 and any(
            self._is_redrawn(survey.tail_moves[sign * MAX_SCORE], survey.tail_moves[0.0]).any()
            for sign in (1, -1)
        ):
            yield from self._measure_valid_masses()
        for move in survey.tail_moves.values():
            decision = move.reading.decision
            if decision and decision.is_undefined is not None and abs(move.controls[0, 0]) <= 4:
                # A comparison with NaN is false, whichever outcome that stands for.
                is_undefined = decision.is_undefined.ravel() & probe.is_active & (move.log_acceptance >= 0)
                if is_undefined.any():
                    yield from probe.propose(move.controls, is_undefined, is_forced=True)
                    state = probe.read_value((yield from probe.propose(0 * ones)).reading, probe.state_key)
                    survey.accepts_undefined = state is not None and bool(
                        (state == move.candidates)[is_undefined].any()
                    )
                    return

    def _is_redrawn(self, move: Move, median: Move) -> Array:
        return np.asarray((move.candidates == median.candidates).all(axis=1) & self._probe.is_active)

    def _measure_valid_masses(self) -> ProbeScript[None]:
        """Find by bisection, from each point, the scores beyond which the proposal is drawn again."""
        probe, masses = self._probe, {}
        for point in (0, 1, 2, 3):
            if point:
                yield from self._move_to(point)
            median = yield from probe.propose(np.zeros((probe.size, 1)))
            mass = np.ones(probe.size)
            for sign in (1, -1):
                low, high = np.zeros(probe.size), np.full(probe.size, MAX_SCORE)
                if not self._is_redrawn((yield from probe.propose(sign * high[:, None])), median).any():
                    continue
                for _ in range(_BISECTION_STEPS):
                    middle = (low + high) / 2
                    is_redrawn = self._is_redrawn((yield from probe.propose(sign * middle[:, None])), median)
                    low, high = np.where(is_redrawn, low, middle), np.where(is_redrawn, middle, high)
                mass -= [math.erfc(score / math.sqrt(2)) / 2 for score in high]
            masses[point] = np.log(mass)
            if point:
                yield from self._move_to(0)
        self._survey.log_valid_masses = masses
