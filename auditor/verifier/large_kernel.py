"""The transition matrix of one proposal and one acceptance test, on a support too large to run every pair.

Every row's proposal probabilities are read exactly. The acceptance probabilities are assumed to have the form
rule(g(y) - g(x) + h * log Hastings ratio), with g measured between neighbouring levels. That form is then
tested on a sample of the pairs in every row, and is used only if it reproduces each of them.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from auditor.verifier.outcomes import Transition
from auditor.verifier.paths.explorer import PathExplorer, TooManyPaths
from auditor.verifier.result import Array
from auditor.verifier.targets import FiniteTarget

Indices = NDArray[np.intp]
# Maps the indices of starts and of options to those of the proposed levels, which may be out of range.
ProposalMap = Callable[[Any, Any], Any]

# Running every pair up to this number takes a few seconds.
MAX_ENUMERATED_PAIRS = 100_000
# With 1,000 levels, a deviation in 0.02% of the pairs is missed with probability 0.9998 ** 40,000 = 3e-4.
_RANDOM_OPTIONS_PER_ROW = 40
_REJECTION_INTERVAL, _REPLAY_INTERVAL = 5, 100


class InferredKernel(NamedTuple):
    kernel: Array
    proposals: Array
    transitions: list[Transition]


class _Observation(NamedTuple):
    start: int
    option: int
    end: int
    # The probability of the observed branch of the acceptance test, which is 1 if there was no fork.
    probability: float


class _PairSampler:
    def __init__(self, explorer: PathExplorer, target: FiniteTarget) -> None:
        self._explorer, self._levels = explorer, target.levels
        self.transitions: list[Transition] = []
        self.observations: list[_Observation] = []
        self.option_probabilities: dict[int, tuple[float, ...]] = {}

    def observe_option(self, start: int, option: int, branch: int) -> _Observation:
        x = self._levels.values[start]
        run = self._explorer.run_path(x, (option, branch), horizon=0)
        forks = [fork.probabilities or () for fork in run.script.route.forks]
        if not forks or not forks[0] or [len(probabilities) for probabilities in forks[1:]] not in ([], [2]):
            raise TooManyPaths
        self.option_probabilities[start] = forks[0]
        self.transitions.append(Transition(x, run.outcome))
        if len(self.transitions) % _REPLAY_INTERVAL == 1:
            self._explorer.replay_numerically(x, run)
        end = start if run.outcome.problem else self._levels.find_index(run.outcome.value)
        self.observations.append(
            _Observation(start, min(option, len(forks[0]) - 1), end, forks[1][branch] if forks[1:] else 1.0)
        )
        return self.observations[-1]


def infer_kernel(explorer: PathExplorer, target: FiniteTarget) -> InferredKernel:
    """Raise `TooManyPaths` if the update does not have the assumed form."""
    level_count, generator = len(target.levels), explorer.runner.generator
    sampler = _PairSampler(explorer, target)
    mode = int(target.probabilities.argmax())
    sampler.observe_option(mode, 0, 0)
    options = range(len(sampler.option_probabilities[mode]))
    rows = [[sampler.observe_option(mode, option, branch) for option in options] for branch in (0, 1)]
    accepting = int(np.argmax([sum(item.end != mode for item in row) for row in rows]))
    for start in generator.integers(level_count, size=_RANDOM_OPTIONS_PER_ROW).tolist():
        sampler.observe_option(start, int(generator.integers(len(options))), accepting)
    map_proposal = _find_proposal_map(sampler.observations, level_count)

    proposals = np.zeros((level_count, level_count))
    for start in range(level_count):
        sampler.observe_option(start, 0, accepting)
        probabilities = sampler.option_probabilities[start]
        ends = map_proposal(start, np.arange(len(probabilities)))
        np.add.at(proposals[start], np.where((ends >= 0) & (ends < level_count), ends, start), probabilities)
        for option in (*np.flatnonzero(np.abs(ends - start) <= 1).tolist(), len(probabilities) - 1):
            sampler.observe_option(start, option, accepting)
        for index, option in enumerate(
            generator.integers(len(probabilities), size=_RANDOM_OPTIONS_PER_ROW).tolist()
        ):
            sampler.observe_option(start, option, accepting if index % _REJECTION_INTERVAL else 1 - accepting)

    starts, options_taken, ends = np.array([item[:3] for item in sampler.observations]).T
    observed = np.array([item.probability for item in sampler.observations])
    proposed = map_proposal(starts, options_taken)
    proposed = np.where((proposed >= 0) & (proposed < level_count), proposed, starts)
    if np.any((ends != starts) & (ends != proposed)):
        raise TooManyPaths
    is_move = proposed != starts
    pairs, is_accepted = (starts[is_move], proposed[is_move]), (ends == proposed)[is_move]
    for acceptance in _generate_acceptance_matrices(
        proposals, pairs[0][is_accepted], pairs[1][is_accepted], observed[is_move][is_accepted]
    ):
        predicted = np.where(is_accepted, acceptance[pairs], 1 - acceptance[pairs])
        if np.allclose(predicted, observed[is_move], rtol=1e-8, atol=1e-12):
            kernel = proposals * acceptance
            np.fill_diagonal(kernel, 0)
            np.fill_diagonal(kernel, np.maximum(1 - kernel.sum(axis=1), 0))
            return InferredKernel(kernel, proposals, sampler.transitions)
    raise TooManyPaths


def _find_proposal_map(observations: list[_Observation], level_count: int) -> ProposalMap:
    """Return the map that fits the observed moves: options are levels, other levels, or steps
    from the start.
    """
    moves = [item[:3] for item in observations if item.end != item.start]
    if not moves:
        raise TooManyPaths
    starts, options, ends = np.array(moves).T
    level_offset, step_offset = ends[0] - options[0], ends[0] - options[0] - starts[0]
    candidates: list[ProposalMap] = [
        lambda start, option: option + level_offset,
        lambda start, option: option + (option >= start),
        lambda start, option: start + option + step_offset,
        lambda start, option: (start + option + step_offset) % level_count,
    ]
    for map_proposal in candidates:
        if np.array_equal(map_proposal(starts, options), ends):
            return map_proposal
    raise TooManyPaths


def _generate_acceptance_matrices(
    proposals: Array, starts: Indices, ends: Indices, probabilities: Array
) -> Iterator[Array]:
    """Yield the matrix for each exponent of the Hastings ratio, under Metropolis's rule and
    under Barker's.
    """
    log_acceptances = np.full(proposals.shape, np.nan)
    log_acceptances[starts, ends] = np.log(probabilities)
    neighbour_ratios = np.diag(log_acceptances, 1) - np.diag(log_acceptances, -1)
    hastings = np.nan_to_num(np.log(proposals.T) - np.log(proposals), nan=0.0)
    for exponent, is_barker in product((0, 1, -1), (False, True)):
        potential = np.r_[0, np.cumsum(neighbour_ratios - exponent * np.diag(hastings, 1))]
        log_ratios = potential - potential[:, None] + exponent * hastings
        yield np.exp(-np.logaddexp(0, -log_ratios) if is_barker else np.minimum(log_ratios, 0))
