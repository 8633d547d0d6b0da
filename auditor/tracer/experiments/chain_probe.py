"""Queries a Metropolis-Hastings step for its proposal density and acceptance probability between chosen
points.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np

from auditor.tracer.runtime.distributions import MAX_SUPPORT_SIZE
from auditor.tracer.runtime.events import Array, Decision, Draw, find_differences
from auditor.tracer.runtime.probing import Probe, ProbeScript, Reading
from auditor.tracer.runtime.tape import TapeKey

# A forward difference of this size has a relative error of about the same size.
_DIFFERENCE_STEP = 1e-6
# The normal distribution function is still below 1 here, in double precision.
MAX_SCORE = 7.0
_NEWTON_ITERATIONS = 12
_COPYING_OPERATIONS = frozenset(
    {"", "load", "copy", "to_numpy", "asarray", "array", "float", "astype", "getattr"}
)
_IDENTIFYING_OUTCOMES = (False, False, True, True, False, True, True, False, False)
# Each repeats its first probe from another state, which shows whether a proposal depends on the state.
_IDENTIFYING_INDICES = (0, 1, 1, 0, 2, 3, 0, 0, 1)
_IDENTIFYING_SCORES = (0.11, -0.23, 0.31, -0.17, 0.05, -0.29, 0.19, 0.11, -0.07)


@dataclass
class Move:
    """A proposal from the current state. Each array has one entry for each element of the decision."""

    controls: Array
    candidates: Array
    reading: Reading
    # Not clipped at 0, where the code's own clipping could be undone.
    log_acceptance: Array
    log_density: Array = field(default_factory=lambda: np.asarray(np.nan))
    is_unreachable: Array = field(default_factory=lambda: np.asarray(False))


class ChainProbe:
    """Each method is a script for the prober: it yields probes, and is sent their readings."""

    def __init__(self, decision: Decision, proposal: list[Draw | Decision]) -> None:
        self.decision, self.proposal = decision, proposal
        self.size = decision.outcomes.size
        self.is_discrete = all(isinstance(event, Decision) or event.is_enumerable for event in proposal)
        self.candidate_key: TapeKey | None = None
        self.state_key: TapeKey | None = None
        self.accepted_outcome = True
        self.is_independent = self.counts_acceptances = False
        self.initial_state: Array | None = None
        self.is_active = np.ones(self.size, dtype=bool)
        # Whether the state was appended to a list after an acceptance, and after a rejection.
        self.append_counts: dict[bool, int] = {}

    @property
    def widths(self) -> list[int]:
        return [max(1, event.rows.size // self.size) for event in self.proposal]

    def read_value(
        self, reading: Reading, key: TapeKey | None, decision: Decision | None = None
    ) -> Array | None:
        """Return the value at `key` with one row for each element of the decision, if it has that form."""
        entry, outcomes = reading.tape.get(key) if key else None, (decision or self.decision).outcomes
        if entry is None or not entry.value.size:
            return None
        is_aligned = outcomes.size == 1 or entry.value.shape[: outcomes.ndim] == outcomes.shape
        return entry.value.reshape(outcomes.size, -1) if is_aligned else None

    def _build_probe(self, controls: Array, outcomes: Array) -> Probe:
        parts = np.split(controls, np.cumsum(self.widths)[:-1], axis=1)
        by_location = {event.location: part for event, part in zip(self.proposal, parts, strict=True)}
        return Probe(by_location, np.broadcast_to(outcomes, self.size).reshape(self.decision.outcomes.shape))

    def build_controls(self, score: float, number: int = 0) -> Array:
        """Return controls that differ between the components of a block."""
        width = sum(self.widths)
        if self.is_discrete:
            return np.tile(
                _IDENTIFYING_INDICES[number] + np.arange(width) * (number in (2, 6)), (self.size, 1)
            )
        return np.tile(score * np.cos(np.arange(width) * (1 + 7 * score)), (self.size, 1))

    def propose(
        self,
        controls: Array,
        accepts: Array | bool = False,
        perturbed_key: TapeKey | None = None,
        *,
        is_forced: bool = False,
    ) -> ProbeScript[Move]:
        probe = self._build_probe(controls, np.asarray(accepts) == self.accepted_outcome)
        probe.perturbed_key, probe.allows_invalid = perturbed_key, is_forced or not self.accepted_outcome
        reading = yield probe
        candidates = self.read_value(reading, self.candidate_key)
        if candidates is None:
            candidates = np.full((self.size, 1), np.nan)
        log_acceptance = np.full(self.size, -np.inf)
        if reading.decision and reading.decision.outcomes.size == self.size:
            log_acceptance = reading.decision.log_probabilities.ravel()
            if not self.accepted_outcome:
                log_acceptance = np.log1p(-np.exp(np.minimum(log_acceptance, 0)))
        return Move(controls, candidates, reading, log_acceptance)

    def identify_state(self) -> ProbeScript[bool]:
        """Find the value that an acceptance hands to the next step. Return whether there is one."""
        readings, controls = [], []
        for number, (score, outcome) in enumerate(
            zip(_IDENTIFYING_SCORES, _IDENTIFYING_OUTCOMES, strict=True)
        ):
            controls.append(self.build_controls(score, number))
            readings.append((yield self._build_probe(controls[-1], np.asarray(outcome))))
        decided = [reading for reading in readings if reading.decision]
        if not decided or any(
            reading.decision and reading.decision.outcomes.size != self.size for reading in decided
        ):
            return False
        order = {
            key: position
            for position, key in enumerate(list(decided[0].tape)[: decided[0].decision_position])
        }
        pairs = [
            (*pair, outcome)
            for outcome in (True, False)
            for pair in self._find_handovers(readings, order, outcome)
        ]
        if not pairs:
            return False
        # A flag can follow a discrete candidate by chance, in a few elements.
        _, self.candidate_key, self.state_key, self.is_active, self.accepted_outcome = min(
            pairs, key=lambda pair: (-pair[3].sum(), _is_recomputed(readings, pair[2]), order[pair[0]])
        )
        self.initial_state = self.read_value(readings[0], self.state_key)
        self.counts_acceptances = self.size == 1 and self._is_loop_bounded_by_acceptances(readings)
        for reading in decided:
            is_accepted = bool(
                reading.decision and (reading.decision.outcomes == self.accepted_outcome).any()
            )
            self.append_counts[is_accepted] = reading.append_count
        candidates = [self.read_value(reading, self.candidate_key) for reading in readings]
        first, repeated = candidates[0], candidates[3 if self.is_discrete else 7]
        self.is_independent = (
            first is not None
            and repeated is not None
            and not find_differences(first, repeated)[self.is_active].any()
        )
        if self.is_independent and not self.is_discrete and not self._is_monotone(candidates):
            # Only a cached density is handed over, so the draw itself stands for the state.
            self.candidate_key = next(
                key
                for key, entry in decided[0].tape.items()
                if entry.operation == "draw" and key.position < 0
            )
            self.state_key = self.initial_state = None
        return True

    def _is_loop_bounded_by_acceptances(self, readings: list[Reading]) -> bool:
        """Return whether the first comparison of the iteration tests a count that only an acceptance
        raises.
        """
        entries = list(readings[0].tape.items())[:3]
        key = next((key for key, entry in entries if entry.operation in ("lt", "le")), None)
        counts = self._stack_values(readings, key) if key else None
        is_accepted = [
            bool(item.decision and item.decision.outcomes == self.accepted_outcome) for item in readings
        ]
        return counts is not None and np.array_equal(np.diff(counts.ravel()), is_accepted[:-1])

    def _is_monotone(self, candidates: list[Array | None]) -> bool:
        ordered = [candidates[index] for index in np.argsort(_IDENTIFYING_SCORES[:7])]
        changes = np.diff([values[self.is_active, 0] for values in ordered if values is not None], axis=0)
        return sum(self.widths) > 1 or bool(((changes > 0).all(axis=0) | (changes < 0).all(axis=0)).all())

    def _stack_values(self, readings: list[Reading], key: TapeKey) -> Array | None:
        values = [self.read_value(reading, key) for reading in readings]
        shapes = {item.shape for item in values if item is not None}
        if len(shapes) != 1:
            return None
        shape = shapes.pop()
        return np.array([np.full(shape, np.nan) if item is None else item for item in values])

    def _find_handovers(
        self, readings: list[Reading], order: dict[TapeKey, int], accepted_outcome: bool
    ) -> list[tuple[TapeKey, TapeKey, TapeKey, Array]]:
        """Find a state that takes a candidate's value after each acceptance, and only then.

        Return the first and the last key of the candidate, the key of the state, and the elements that move.
        """
        is_accepted = np.array(
            [
                reading.decision.outcomes.ravel() == accepted_outcome
                if reading.decision
                else np.zeros(self.size, bool)
                for reading in readings[:-1]
            ]
        )
        stacks = {
            key: stack
            for key in dict.fromkeys(itertools.chain(*(reading.tape for reading in readings)))
            if (stack := self._stack_values(readings, key)) is not None
        }
        pairs = []
        for state_key, states in stacks.items():
            is_known = ~np.isnan(states[1:] + states[:-1]).any(axis=-1)
            has_moved = find_differences(states[1:], states[:-1]).any(axis=-1) & is_known
            if state_key.position < 0 or has_moved.sum() < 2 or (has_moved & ~is_accepted).any():
                continue
            is_active = has_moved.any(axis=0)
            is_compared = is_accepted & is_active & is_known
            for key in order:
                candidates = stacks.get(key)
                is_result = key.position < 0 or self.is_discrete
                if not is_result or candidates is None or candidates.shape != states.shape:
                    continue
                if not find_differences(candidates[:-1], states[1:])[is_compared].any():
                    # A later copy also reflects any clipping or redrawing of the candidate.
                    copies = [
                        item
                        for item in order
                        if item in stacks and _is_copy(stacks[item], candidates, is_compared)
                    ]
                    pairs.append((key, copies[-1], state_key, is_active))
                    break
        return pairs

    def reach_point(self, point: Array, guess: Array) -> ProbeScript[Move]:
        """Find the draws that propose `point` from the current state, and the density of that proposal."""
        if self.is_discrete:
            return (yield from self.select_combination(point, (yield from self.enumerate_moves())))
        controls, width = guess.copy(), guess.shape[1]
        is_wanted = np.isfinite(point).all(axis=1) & self.is_active
        for _ in range(_NEWTON_ITERATIONS):
            move = yield from self.propose(controls)
            columns = []
            for component in range(width):
                shifted = yield from self.propose(
                    controls + _DIFFERENCE_STEP * (np.arange(width) == component)
                )
                columns.append((shifted.candidates - move.candidates) / _DIFFERENCE_STEP)
            jacobians = np.stack(columns, axis=-1)
            log_determinants = np.linalg.slogdet(np.nan_to_num(jacobians)).logabsdet
            is_regular = is_wanted & np.isfinite(log_determinants) & np.isfinite(move.candidates).all(axis=1)
            steps = np.zeros_like(controls)
            steps[is_regular] = np.linalg.solve(
                jacobians[is_regular], (point - move.candidates)[is_regular, :, None]
            )[..., 0]
            is_solved = is_regular & (np.abs(steps).max(axis=1) < 1e-8)
            if (is_solved == is_regular).all():
                break
            controls = np.clip(
                controls + steps / np.maximum(1, np.abs(steps).max(axis=1, keepdims=True)),
                -MAX_SCORE,
                MAX_SCORE,
            )
        move.log_density = np.where(is_solved, -0.5 * (controls**2).sum(axis=1) - log_determinants, np.nan)
        move.is_unreachable = is_wanted & ~is_solved & (np.abs(controls).max(axis=1) > 4)
        return move

    def enumerate_moves(self) -> ProbeScript[list[Move]]:
        """Propose every combination of the discrete draws. `log_density` is that of the combination."""
        first = yield from self.propose(np.zeros((self.size, len(self.proposal)), dtype=int))
        tables = [first.reading.probabilities.get(event.location) for event in self.proposal]
        sizes = [1 if table is None else table.shape[-1] for table in tables]
        moves = []
        for combination in itertools.islice(itertools.product(*map(range, sizes)), MAX_SUPPORT_SIZE):
            move = yield from self.propose(np.tile(combination, (self.size, 1)))
            move.log_density = np.zeros(self.size)
            for event, index in zip(self.proposal, combination, strict=True):
                table = move.reading.probabilities.get(event.location, np.ones((1, 1)))
                is_listed = index < table.shape[-1]
                move.log_density = move.log_density + np.log(table[..., index].ravel() if is_listed else 0.0)
            moves.append(move)
        return moves

    def select_combination(self, point: Array, moves: list[Move]) -> ProbeScript[Move]:
        masses = np.array(
            [np.exp(move.log_density) * (move.candidates == point).all(axis=1) for move in moves]
        )
        move = yield from self.propose(
            np.array([moves[index].controls[0] for index in masses.argmax(axis=0)])
        )
        is_wanted = np.isfinite(point).all(axis=1) & self.is_active
        move.is_unreachable = is_wanted & (masses.sum(axis=0) == 0)
        move.log_density = np.where(is_wanted & ~move.is_unreachable, np.log(masses.sum(axis=0)), np.nan)
        return move


def _is_recomputed(readings: list[Reading], key: TapeKey) -> bool:
    """Return whether the value at `key` is a function of the state, such as its logarithm, and no copy
    of it.
    """
    return any(
        key in reading.tape and reading.tape[key].origin not in _COPYING_OPERATIONS for reading in readings
    )


def _is_copy(values: Array, original: Array, is_compared: Array) -> bool:
    return values.shape == original.shape and bool((values == original)[:-1][is_compared].all())
