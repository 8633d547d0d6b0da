"""The density with which a kernel moves between two states: the sum of φ(scores) / |Jacobian|
over preimages.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import inf, log
from typing import NamedTuple

import numpy as np

from auditor.catalog.distributions import HALF_LOG_TAU
from auditor.verifier.continuous.densities import UNKNOWN_DENSITY, ZERO_DENSITY, TransitionDensity
from auditor.verifier.product_target import State
from auditor.verifier.result import Array
from auditor.verifier.steps.branches import Branch, Kernel, list_branches
from auditor.verifier.steps.execution import DrawId, Values
from auditor.verifier.steps.roots import NoiseMap

# The trapezoidal rule on these scores integrates a smooth function times φ to about 1e-10.
_QUADRATURE_STEP = 0.25
_QUADRATURE_SCORES = np.arange(-6.9, 7, _QUADRATURE_STEP).tolist()
_MAX_AUXILIARY_CHOICES = 4
# The error of a determinant that is assembled from four one-step finite differences.
_INVOLUTION_ERROR = 2e-5


class Preimage(NamedTuple):
    """A branch that leads to a given state, with the derivative of that state with respect to the noise."""

    branch: Branch
    noise_map: NoiseMap
    jacobian: Array
    jacobian_error: Array

    @property
    def effective_draws(self) -> list[DrawId]:
        return [
            draw for draw, column in zip(self.noise_map.draws, self.jacobian.T, strict=True) if column.any()
        ]

    def compute_density(self, auxiliary: Sequence[DrawId] = ()) -> TransitionDensity:
        """Return the density given the `auxiliary` draws.

        With fewer draws than components, it is the density of the scores, without a Jacobian.
        """
        is_used = np.array(
            [draw in self.effective_draws and draw not in auxiliary for draw in self.noise_map.draws], bool
        )
        scores, jacobian = self.noise_map.initial_scores[is_used], self.jacobian[:, is_used]
        log_density = log(self.branch.proposal) - float(scores @ scores) / 2 - len(scores) * HALF_LOG_TAU
        error = self.branch.error
        if not np.isfinite(jacobian).all() or len(scores) > len(jacobian):
            return UNKNOWN_DENSITY
        if len(scores) == len(jacobian) > 0:
            sign, log_determinant = np.linalg.slogdet(jacobian)
            if not sign:
                return UNKNOWN_DENSITY
            log_density -= float(log_determinant)
            error += float((np.abs(np.linalg.inv(jacobian).T) * self.jacobian_error[:, is_used]).sum())
        return TransitionDensity(
            log_density, log_density + log(self.branch.acceptance), error if error == error else inf
        )


def build_preimage(
    kernel: Kernel, start: State, branch: Branch, auxiliary: Sequence[DrawId] = ()
) -> Preimage:
    """Differentiate the state that `branch` leads to."""
    space, state = kernel.executor.space, branch.run.state
    assert state is not None
    components = space.select_continuous(space.find_changed(start, state))
    noise_map = NoiseMap(
        kernel,
        start,
        branch.run.values,
        _list_noise(kernel, branch, auxiliary) if components else [],
        components,
    )
    return Preimage(
        branch,
        noise_map,
        *noise_map.compute_jacobian(noise_map.initial_scores, noise_map.select_components(state)),
    )


def _list_noise(kernel: Kernel, branch: Branch, auxiliary: Sequence[DrawId]) -> list[DrawId]:
    return [draw for draw in branch.run.noise_draws if kernel.owns_draw(draw) and draw not in auxiliary]


def find_preimages(
    kernel: Kernel,
    start: State,
    goal: State,
    guesses: Sequence[Values],
    auxiliary: Sequence[DrawId] = (),
    *,
    is_exhaustive: bool = False,
) -> list[Preimage]:
    """Search every branch for noise that leads to `goal`, from the first of `guesses` that
    works or from all.
    """
    space = kernel.executor.space
    changed = space.find_changed(start, goal)
    components = space.select_continuous(changed)
    matches: list[Branch] = []

    def add_matches(branches: Sequence[Branch]) -> None:
        for branch in branches:
            state, draws = branch.run.state, _list_noise(kernel, branch, auxiliary) if components else []
            is_match = state and space.is_close(state, goal) and space.find_changed(start, state) == changed
            if is_match and not any(_is_same_root(known, branch, draws) for known in matches):
                matches.append(branch)

    def search_branch(branch: Branch) -> None:
        noise_map = NoiseMap(
            kernel, start, branch.run.values, _list_noise(kernel, branch, auxiliary), components
        )
        if (scores := noise_map.find_root(goal)) is not None:
            root = branch.run.values | dict(zip(noise_map.draws, scores.tolist(), strict=True))
            add_matches(list_branches(kernel, start, root))

    def search_guess(guess: Values) -> None:
        branches = list_branches(kernel, start, guess)
        add_matches(branches)
        candidates = [
            branch
            for branch in branches
            if components
            and (state := branch.run.state)
            and not space.is_close(state, goal)
            and space.find_changed(start, state) == changed
            and space.extract_levels(state) == space.extract_levels(goal)
        ]
        map_tasks(search_branch, candidates)

    map_tasks = kernel.executor.runner.map_tasks
    if is_exhaustive and components:
        map_tasks(search_guess, guesses)
    else:
        for guess in guesses if components else guesses[:1]:
            search_guess(guess)
            if matches:
                break
    return map_tasks(lambda branch: build_preimage(kernel, start, branch, auxiliary), matches)


def _is_same_root(first: Branch, second: Branch, draws: Sequence[DrawId]) -> bool:
    return first.signature == second.signature and all(
        abs(first.run.values.get(draw, inf) - second.run.values[draw]) < 1e-4 for draw in draws
    )


def sum_densities(densities: Sequence[TransitionDensity]) -> TransitionDensity:
    if not densities:
        return ZERO_DENSITY
    if UNKNOWN_DENSITY in densities:
        return UNKNOWN_DENSITY
    proposals, moves, errors = np.array(densities).T
    move = float(np.logaddexp.reduce(moves))
    return TransitionDensity(
        float(np.logaddexp.reduce(proposals)), move, float(np.exp(moves - move) @ np.minimum(errors, 10))
    )


def generate_auxiliary_choices(preimage: Preimage) -> Iterator[list[DrawId]]:
    """Yield sets of draws that, once fixed, leave as many draws as there are moving components."""
    draws, dimension = preimage.effective_draws, len(preimage.jacobian)
    sites = list(dict.fromkeys(draw[0] for draw in draws))
    choices = [
        [draw for draw in draws if draw[0] not in subset]
        for size in range(1, min(len(sites), 3) + 1)
        for subset in combinations(reversed(sites), size)
    ]
    choices = [choice for choice in choices if len(choice) == len(draws) - dimension]
    for choice in (choices or [draws[:-dimension], draws[dimension:]])[:_MAX_AUXILIARY_CHOICES]:
        if preimage.compute_density(choice).error < 1:
            yield choice


def integrate_density(
    kernel: Kernel, start: State, goal: State, guesses: Sequence[Values], auxiliary: DrawId
) -> TransitionDensity:
    """Integrate the density of moving to `goal` over one `auxiliary` draw."""

    def compute_term(score: float) -> TransitionDensity:
        preimages = find_preimages(
            kernel, start, goal, [{**guess, auxiliary: score} for guess in guesses], [auxiliary]
        )
        proposal, move, error = sum_densities([preimage.compute_density() for preimage in preimages])
        log_weight = log(_QUADRATURE_STEP) - score * score / 2 - HALF_LOG_TAU
        return TransitionDensity(proposal + log_weight, move + log_weight, error)

    terms = kernel.executor.runner.map_tasks(compute_term, _QUADRATURE_SCORES)
    total, coarse = (
        sum_densities([term for term in part if term.move > -inf]) for part in (terms, terms[::2])
    )
    if total.move == -inf:
        return UNKNOWN_DENSITY
    # The integrand is cut off wherever a term is next to one that was not found, or to the end of the range.
    moves = np.exp(np.array([-inf, *(term.move for term in terms), -inf]) - total.move)
    truncation = float(np.where(moves[1:] * moves[:-1] == 0, moves[1:] + moves[:-1], 0).sum())
    return total._replace(error=total.error + abs(coarse.move + log(2) - total.move) + 2 * truncation)


def compute_involution_term(forward: Preimage, reverse: Preimage) -> tuple[float, float]:
    """Return log |∂(y, reverse scores) / ∂(x, scores)| and its error, for a move with too few draws for a
    density.
    """
    (forward_state, forward_noise), (reverse_state, reverse_noise) = (
        (
            item.noise_map.compute_start_jacobian(item.noise_map.initial_scores),
            item.jacobian[:, item.jacobian.any(axis=0)],
        )
        for item in (forward, reverse)
    )
    if forward_noise.shape != reverse_noise.shape:
        return 0.0, inf
    state_rows = np.hstack([forward_state, forward_noise])
    # Differentiating x = reverse(y, reverse scores) gives the derivative of the reverse scores.
    residual = np.eye(*state_rows.shape) - reverse_state @ state_rows
    if not (np.isfinite(residual).all() and np.isfinite(reverse_noise).all()):
        return 0.0, inf
    sign, log_determinant = np.linalg.slogdet(
        np.vstack([state_rows, np.linalg.pinv(reverse_noise) @ residual])
    )
    relative_error = sum(
        float(item.jacobian_error.sum() / (np.abs(item.jacobian).sum() + 1e-300))
        for item in (forward, reverse)
    )
    return (float(log_determinant), _INVOLUTION_ERROR + 10 * relative_error) if sign else (0.0, inf)
