"""Samples moves of one kernel, and compares the probability flow of each with that of its reverse."""

from collections.abc import Sequence
from math import inf, isfinite, log

import numpy as np

from auditor.catalog.distributions import compute_normal_cdf
from auditor.verifier.caller import create_generator
from auditor.verifier.causes import Move, is_balanced_for_other_target
from auditor.verifier.continuous.densities import ZERO_DENSITY, TransitionDensity
from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.outcomes import explain_point_mass
from auditor.verifier.product_target import State
from auditor.verifier.result import Explanation
from auditor.verifier.steps import retries
from auditor.verifier.steps.branches import Branch, Kernel, list_branches
from auditor.verifier.steps.densities import (
    Preimage,
    build_preimage,
    compute_involution_term,
    find_preimages,
    generate_auxiliary_choices,
    integrate_density,
    sum_densities,
)
from auditor.verifier.steps.execution import DrawId, Values
from auditor.verifier.targets import NEGLIGIBLE_PROBABILITY

# A comparison with a larger numerical error is dropped, unless its imbalance is ten times that error.
MAX_NUMERICAL_ERROR = 1e-4
# The standard deviations of the sampled scores, which cover small steps and the tails of the proposal.
_SCORE_SCALES = (1.0, 1.0, 0.3, 2.0, 1.0, 2.8)
_MAX_SAMPLED_SCORE = 4.8
# A reverse move that needs a smaller log probability could be lost to underflow or to the range of scores.
_MIN_REVERSE_LOG_PROBABILITY = -22
# These comparisons take hundreds of runs each.
_MAX_INTEGRATED_MOVES, _MAX_NORMALIZED_MOVES = 10, 7
_MIN_PROVEN_VIOLATIONS = 3
_GUESS_FACTORS = (0.03, -0.4, 1.0, -2.0, 0.4, 2.0, -0.003)


class BalanceTest:
    def __init__(self, kernel: Kernel, tolerance: float, generator: np.random.Generator) -> None:
        self.kernel, self._tolerance, self._generator = kernel, tolerance, generator
        self._space = kernel.executor.space
        self.moves: list[Move] = []
        self.point_masses: list[Explanation] = []
        self.imprecise_count = 0
        # The continuous components that were changed by a move that has a density.
        self.spanned_components: set[int] = set()
        # Whether some move was measured for fixed auxiliary draws only, so that it need not balance.
        self.is_conditional = False
        # Whether preimages may have been missed, as when one branch leads to a state from several scores.
        self.is_incomplete = False
        # The unbalanced moves that are known to have non-negligible probability, with their branches.
        self.violations: list[tuple[Move, Branch]] = []
        self.noise_draws: list[DrawId] = []
        # Whether attempts ignore the current state, so that their probability of success cancels.
        self._is_independent: bool | None = None
        self._last_auxiliary: list[DrawId] = []
        self._integrated_count = self._normalized_count = 0

    def is_unbalanced(self, move: Move) -> bool:
        return abs(move.imbalance) > self._tolerance + move.error

    def is_explainable(self) -> bool:
        """Return whether the moves so far balance for a variant of the target, which would prove a fault."""
        return is_balanced_for_other_target(self.kernel.executor.runner.support, self.moves)

    def sample_moves(self, starts: Sequence[State]) -> None:
        """Measure one move from each of `starts`."""
        seeds = self._generator.integers(2**32, size=len(starts)).tolist()
        self.kernel.executor.runner.map_tasks(
            lambda pair: self._sample_move(*pair), zip(starts, seeds, strict=True)
        )

    def sample_branch(self, start: State, seed: int, scale: float = 1.0) -> Branch | None:
        """Draw the noise, and choose uniformly among the branches that change the state."""
        generator, known = create_generator([seed, 1]), self.kernel.executor.known_noise_draws
        scores = np.clip(
            scale * generator.standard_normal(len(known)), -_MAX_SAMPLED_SCORE, _MAX_SAMPLED_SCORE
        )
        branches = [
            branch
            for branch in list_branches(self.kernel, start, dict(zip(known, scores.tolist(), strict=True)))
            if (state := branch.run.state)
            and branch.probability > 1e-200
            and self._space.find_changed(start, state)
            and self._space.compute_log_density(state) > -inf
        ]
        return branches[generator.integers(len(branches))] if branches else None

    def _sample_move(self, start: State, seed: int) -> None:
        scale = _SCORE_SCALES[seed % len(_SCORE_SCALES)]
        # A step that is much wider than the support is in range only for small scores.
        candidates = (self.sample_branch(start, seed + attempt, scale / 3**attempt) for attempt in range(4))
        if (branch := next(filter(None, candidates), None)) is None:
            return
        move = self.measure_branch(start, branch)
        if move is None:
            return
        self.moves.append(move)
        if self.is_unbalanced(move):
            self.violations.append((move, branch))

    def measure_branch(self, start: State, branch: Branch) -> Move | None:
        """Return the move that `branch` makes, or `None` if it cannot be compared with its reverse."""
        sampled = build_preimage(self.kernel, start, branch)
        draws, components = sampled.effective_draws, sampled.noise_map.components
        self.noise_draws = self.noise_draws or draws
        if not np.isfinite(sampled.jacobian).all() or self._detect_point_mass(sampled):
            return None
        if len(draws) < len(components):
            move = self._measure_involution(sampled)
        elif len(draws) == len(components):
            move = self._measure_preimages(sampled, [])
        else:
            move = self._measure_with_auxiliary(sampled)
        if move is None:
            return None
        if not (move.error < MAX_NUMERICAL_ERROR or 10 * move.error < abs(move.imbalance) < inf):
            self.imprecise_count += 1
            return None
        if len(draws) >= len(components):
            self.spanned_components.update(components)
        return self._normalize_attempts(move, sampled) if self.kernel.executor.has_retries else move

    def measure_pair(self, start: State, goal: State, template: Branch) -> Move | None:
        """Return the move between two given states, if the kernel makes it."""
        guesses = [template.run.values, *self._scale_guesses(template.run.values, template.run.noise_draws)]
        preimages = find_preimages(self.kernel, start, goal, guesses)
        return self.measure_branch(start, preimages[0].branch) if preimages else None

    def _detect_point_mass(self, sampled: Preimage) -> bool:
        """Record a component whose new value depends neither on the noise nor on its current value."""
        noise_map, scores = sampled.noise_map, sampled.noise_map.initial_scores
        constant = np.flatnonzero(~sampled.jacobian.any(axis=1))
        if not len(constant):
            return False
        constant = constant[~noise_map.compute_start_jacobian(scores)[constant].any(axis=1)]
        tail = compute_normal_cdf(-float(np.linalg.norm(scores[np.abs(scores) > 1])))
        log_weight = self._space.compute_log_density(noise_map.start) - self._space.compute_log_density(
            self._space.typical_state
        )
        if len(constant) and log(sampled.branch.probability * tail + 1e-300) + min(log_weight, 0) > log(
            NEGLIGIBLE_PROBABILITY
        ):
            index, state = noise_map.components[int(constant[0])], sampled.branch.run.state
            assert state is not None
            self.point_masses.append(
                explain_point_mass(state[index], index if self._space.is_vector else None)
            )
        return bool(len(constant))

    @staticmethod
    def _scale_guesses(values: Values, draws: Sequence[DrawId]) -> list[Values]:
        scaled = [{draw: factor * values[draw] for draw in draws} for factor in _GUESS_FACTORS]
        return [
            {**values, **part} for part in (*scaled, *(dict.fromkeys(draws, score) for score in (1.5, -1.5)))
        ]

    def _list_reverse_guesses(self, sampled: Preimage, auxiliary: Sequence[DrawId]) -> list[Values]:
        """Return starting values for the reverse move. The first is exact for a symmetric random walk."""
        values = sampled.branch.run.values
        draws = [draw for draw in sampled.effective_draws if draw not in auxiliary]
        negated = {draw: -values[draw] for draw in draws}
        # A component that was reflected at a bound returns with the same score.
        slopes = dict(zip(sampled.noise_map.draws, sampled.jacobian.sum(axis=0).tolist(), strict=True))
        reflected = {draw: values[draw] for draw in draws if slopes[draw] < 0}
        return [values | negated | reflected, values | negated, *self._scale_guesses(values, draws)]

    def _measure_preimages(
        self, sampled: Preimage, auxiliary: Sequence[DrawId], *, is_quick: bool = False
    ) -> Move | None:
        """Compare the sampled preimage with a reverse one and, unless they balance, the sums over all."""
        start, goal = sampled.noise_map.start, sampled.branch.run.state
        assert goal is not None
        own_density = sampled.compute_density(auxiliary)
        if not own_density.error < MAX_NUMERICAL_ERROR:
            self.imprecise_count += 1
            return None
        guesses = self._list_reverse_guesses(sampled, auxiliary)
        # Once exhaustive searches have proved a fault, further moves only serve to name it.
        is_proven = len(self.violations) >= _MIN_PROVEN_VIOLATIONS and not self.is_incomplete
        for is_exhaustive in (False,) if is_proven or is_quick else (False, True):
            reverse = find_preimages(
                self.kernel, goal, start, guesses, auxiliary, is_exhaustive=is_exhaustive
            )
            reverse_densities = [preimage.compute_density() for preimage in reverse]
            for density in reverse_densities:
                move = self._build_move(start, goal, own_density, density)
                if move and move.error < MAX_NUMERICAL_ERROR and not self.is_unbalanced(move):
                    return move
        forward = find_preimages(
            self.kernel,
            start,
            goal,
            [sampled.branch.run.values, *guesses],
            auxiliary,
            is_exhaustive=is_exhaustive,
        )
        self.is_incomplete |= any(
            len({p.branch.signature for p in found}) < len(found) for found in (forward, reverse)
        )
        forward_density = (
            sum_densities([preimage.compute_density() for preimage in forward]) if forward else own_density
        )
        return self._build_move(start, goal, forward_density, sum_densities(reverse_densities))

    def _measure_with_auxiliary(self, sampled: Preimage) -> Move | None:
        """A mixture of balanced kernels is balanced. Otherwise a single auxiliary draw is integrated out."""
        start, goal = sampled.noise_map.start, sampled.branch.run.state
        assert goal is not None
        conditional: list[tuple[list[DrawId], Move]] = []
        if self._integrated_count >= _MAX_INTEGRATED_MOVES:
            return None
        choices = sorted(
            generate_auxiliary_choices(sampled), key=lambda choice: choice != self._last_auxiliary
        )
        for auxiliary in choices:
            # A move that can be integrated needs no exhaustive search for fixed auxiliary draws.
            if move := self._measure_preimages(sampled, auxiliary, is_quick=len(auxiliary) == 1):
                if not self.is_unbalanced(move):
                    self._last_auxiliary = auxiliary
                    return move
                conditional.append((auxiliary, move))
        if not conditional:
            return None
        conditional.sort(key=lambda pair: not isfinite(pair[1].hastings))
        for auxiliary, _ in conditional:
            if len(auxiliary) == 1:
                self._integrated_count += 1
                guesses = self._list_reverse_guesses(sampled, auxiliary)[1:4]
                forward = integrate_density(
                    self.kernel, start, goal, [sampled.branch.run.values, *guesses[1:]], auxiliary[0]
                )
                reverse = integrate_density(self.kernel, goal, start, guesses, auxiliary[0])
                move = self._build_move(start, goal, forward, reverse)
                if move and (move.error < MAX_NUMERICAL_ERROR or 10 * move.error < abs(move.imbalance) < inf):
                    return move
        self.is_conditional = True
        return conditional[0][1]

    def _measure_involution(self, sampled: Preimage) -> Move | None:
        """Measure a move along a curve, such as a stretch move or a swap, by Green's formula."""
        start, goal = sampled.noise_map.start, sampled.branch.run.state
        assert goal is not None
        reverse = find_preimages(self.kernel, goal, start, self._list_reverse_guesses(sampled, []))
        if not reverse:
            self.is_conditional = True
            return self._build_move(start, goal, sampled.compute_density(), ZERO_DENSITY)
        term, error = compute_involution_term(sampled, reverse[0])
        forward = find_preimages(self.kernel, start, goal, [sampled.branch.run.values]) or [sampled]
        forward_density, density = (
            sum_densities([item.compute_density() for item in found]) for found in (forward, reverse)
        )
        density = TransitionDensity(density.proposal + term, density.move + term, density.error + error)
        return self._build_move(start, goal, forward_density, density)

    def _normalize_attempts(self, move: Move, sampled: Preimage) -> Move | None:
        start, goal, draws = sampled.noise_map.start, sampled.branch.run.state, list(sampled.noise_map.draws)
        assert goal is not None
        if not isfinite(move.hastings):
            return move
        if self._is_independent is None:
            self._is_independent = retries.is_state_independent(self.kernel, draws)
        if self._is_independent or not any(retries.may_retry(self.kernel, x, draws) for x in (start, goal)):
            return move
        self._normalized_count += 1
        if self._normalized_count > _MAX_NORMALIZED_MOVES:
            return None
        (forward, forward_error), (reverse, reverse_error) = (
            retries.estimate_success(self.kernel, x, draws) for x in (start, goal)
        )
        return move._replace(
            hastings=move.hastings + log(forward / reverse), error=move.error + forward_error + reverse_error
        )

    def _build_move(
        self, start: State, goal: State, forward: TransitionDensity, reverse: TransitionDensity
    ) -> Move | None:
        x, y = map(self._space.unwrap_state, (start, goal))
        current, proposed = map(self._space.model.compute_terms, (x, y))
        error = forward.error + reverse.error + 1e-15 * sum(map(abs, (*current, *proposed))) + 1e-8
        if not isfinite(error):
            return Move(x, y, current, proposed, 0.0, 0.0, 0.0, 0.0, inf)
        log_acceptance = forward.move - forward.proposal
        if reverse.move == -inf:
            volume = sum(
                log(abs(start[i] - goal[i]))
                for i in self._space.select_continuous(self._space.find_changed(start, goal))
            )
            typical = self._space.model.compute_terms(self._space.unwrap_state(self._space.typical_state))
            is_negligible = current.total < typical.total + log(self._tolerance) - len(start)
            if (
                is_negligible
                or forward.move + current.total - proposed.total + volume < _MIN_REVERSE_LOG_PROBABILITY
            ):
                return None
            return Move(x, y, current, proposed, -inf, log_acceptance, -inf, forward.proposal, error)
        hastings = reverse.proposal - forward.proposal
        return Move(
            x,
            y,
            current,
            proposed,
            hastings,
            log_acceptance,
            reverse.move - reverse.proposal,
            forward.proposal,
            error,
        )

    def require_self_contained(self, branch: Branch, move: Move) -> None:
        """Require that the probability of `move` does not depend on draws that were not accounted for."""
        start, goal = map(self._space.wrap_value, (move.current, move.proposed))
        probabilities = []
        for fraction in (0.21, 0.52, 0.83):
            values = branch.run.values | dict.fromkeys(branch.run.selectors, fraction)
            branches = list_branches(self.kernel, start, values)
            probabilities.append(
                sum(
                    b.probability for b in branches if b.run.state and self._space.is_close(b.run.state, goal)
                )
            )
        if not np.allclose(probabilities, probabilities[0], rtol=1e-6, atol=0):
            raise UnsupportedUpdate("its acceptance probability depends on further draws")

    def has_consistent_cycle(self) -> bool:
        """Apply Kolmogorov's criterion: whether the kernel is reversible for some other distribution."""
        cycle_count = 0
        for seed, (move, branch) in enumerate(self.violations[:6]):
            start, middle = map(self._space.wrap_value, (move.current, move.proposed))
            changed = self._space.find_changed(start, middle)
            for attempt in range(12):
                other = self.sample_branch(start, 100 * seed + attempt)
                end = other and other.run.state
                if (
                    other
                    and end
                    and self._space.find_changed(start, end) == changed
                    and not self._space.is_close(end, middle)
                ):
                    direct, second = self.measure_branch(start, other), self.measure_pair(middle, end, branch)
                    if (
                        direct
                        and second
                        and isfinite(residual := move.imbalance + second.imbalance - direct.imbalance)
                    ):
                        if abs(residual) > 1e-6 + move.error + second.error + direct.error:
                            return False
                        cycle_count += 1
                    break
        return cycle_count >= min(2, len(self.violations))
