"""Enumerates the outcomes of the update for one start and one noise score."""

from collections.abc import Hashable
from math import isclose
from typing import NamedTuple

from auditor.catalog.distributions import compute_normal_cdf
from auditor.verifier.outcomes import Transition
from auditor.verifier.paths.explorer import PathExplorer, TooManyPaths
from auditor.verifier.paths.graph import Node, Vertex
from auditor.verifier.runner import UNFINISHED, Outcome
from auditor.verifier.scripting.script import Choice, DrawKey, Noise
from auditor.verifier.targets import NEGLIGIBLE_PROBABILITY, ContinuousTarget

# Keeps the recursive traversal of a graph well within the recursion limit.
MAX_DEPTH = 200
# The first probes are all replayed with floats, and later ones at this interval.
_INITIAL_REPLAYS, _REPLAY_INTERVAL = 6, 16


class Destination(NamedTuple):
    """A new value, with the probability of proposing it for this noise and then of accepting it."""

    value: float
    proposal: float
    acceptance: float


class ProbeResult(NamedTuple):
    # By branch: the discrete choices, other than accept tests, that lead there.
    destinations: dict[Hashable, Destination]
    paths: dict[Hashable, tuple[Choice, ...]]
    stay_probability: float
    # The probability of drawing more noise, and the choices of one path that does.
    retry_probability: float
    retry_path: tuple[Choice, ...]

    def is_close(self, other: ProbeResult) -> bool:
        first_values, second_values = (
            [
                result.stay_probability,
                result.retry_probability,
                *(n for destination in sorted(result.destinations.values()) for n in destination),
            ]
            for result in (self, other)
        )
        return len(first_values) == len(second_values) and all(
            isclose(first, second, rel_tol=1e-10)
            for first, second in zip(first_values, second_values, strict=True)
        )


class History(NamedTuple):
    """The scores and choices of earlier attempts or steps that left the state unchanged."""

    scores: tuple[float, ...] = ()
    choices: tuple[Choice, ...] = ()


class _Leaf(NamedTuple):
    outcome: Outcome
    choices: tuple[Choice, ...]
    branch: tuple[Hashable, ...]
    proposal: float
    acceptance: float
    test_count: int


class Probe:
    def __init__(self, explorer: PathExplorer, target: ContinuousTarget, noise: frozenset[DrawKey]) -> None:
        self.explorer, self.target, self.noise = explorer, target, noise
        # The outcome of each call that has non-negligible probability.
        self.transitions: dict[Transition, None] = {}
        # The largest number of acceptance tests observed between a start and a new value.
        self.max_test_count = 0
        # Whether the noise changed the relative probability of two new values, as in a sweep of two steps.
        self.is_sweep = False
        # Whether several scores led to one value along one branch, as with a reflection.
        self.has_multiple_preimages = False
        self._proposal_probabilities: dict[Hashable, float] = {}
        self.retries: dict[float, History] = {}
        self._results: dict[tuple[float, float], ProbeResult] = {}
        self._values: dict[Hashable, float | None] = {}
        self._local_masses: dict[float, float] = {}

    def get_history(self, x: float) -> History:
        """Return the scores and choices that precede the probed noise."""
        return History()

    def complete_graph(
        self, x: float, scores: tuple[float, ...], choices: tuple[Choice, ...], vertex: Vertex
    ) -> Vertex:
        """Return the graph from `vertex`, with each unfinished path completed where possible."""
        return vertex

    def estimate_local_mass(self, x: float) -> float:
        """Estimate the target probability of a neighbourhood of `x`."""
        if x not in self._local_masses:
            self._local_masses[x] = self.target.estimate_local_mass(x)
        return self._local_masses[x]

    def evaluate_score(self, x: float, score: float) -> ProbeResult:
        if (result := self._results.get((x, score))) is None:
            result = self._results[x, score] = self.evaluate_after_history(
                self.get_history(x), x, score, compute_normal_cdf(-abs(score))
            )
            known = self.retries.get(x)
            # Prefer an attempt that could have succeeded, because it shows which value was rejected.
            if (
                result.retry_probability
                and abs(score) < 7
                and not (known and self._results[x, known.scores[0]].destinations)
            ):
                self.retries[x] = History((score,), result.retry_path)
        return result

    def evaluate_offset(self, x: float, score: float, step: float, branch: Hashable) -> float | None:
        """Return the destination of `branch` at `score + step`, replaying its single path where possible."""
        key = (x, score + step, branch)
        if key not in self._values:
            choices = self.evaluate_score(x, score).paths[branch]
            self.explorer.noise = Noise(self.noise, (*self.get_history(x).scores, score + step))
            script, outcome = self.explorer.run_path(x, choices, horizon=0)
            if (
                len(script.route.forks) == len(choices)
                and outcome.problem is None
                and not self._is_unchanged(x, outcome)
            ):
                self._values[key] = outcome.value
            else:
                destination = self.evaluate_score(x, score + step).destinations.get(branch)
                self._values[key] = destination.value if destination else None
        return self._values[key]

    def evaluate_after_history(
        self, history: History, x: float, score: float, probability: float = 0.0
    ) -> ProbeResult:
        """Enumerate the outcomes for `score` after `history`.

        `probability` is that of reaching this point.
        """
        explorer = self.explorer
        explorer.noise = noise = Noise(self.noise, scores := (*history.scores, score))
        root = self.complete_graph(x, scores, history.choices, explorer.explore_paths(x, history.choices))
        leaves = self._collect_leaves(x, root, history.choices)
        destinations: dict[Hashable, Destination] = {}
        paths: dict[Hashable, tuple[Choice, ...]] = {}
        stay = retry = 0.0
        retry_path: tuple[Choice, ...] = ()
        for leaf in leaves:
            mass = leaf.proposal * leaf.acceptance
            if leaf.outcome is UNFINISHED:
                retry, retry_path = retry + mass, leaf.choices
                continue
            if probability * mass * self.estimate_local_mass(x) > NEGLIGIBLE_PROBABILITY:
                self.transitions[Transition(x, leaf.outcome)] = None
            if self._is_unchanged(x, leaf.outcome):
                stay += mass
            elif leaf.outcome.problem is None:
                destinations[leaf.branch] = Destination(leaf.outcome.value, leaf.proposal, leaf.acceptance)
                paths[leaf.branch] = leaf.choices
                self.max_test_count = max(self.max_test_count, leaf.test_count)
                self.is_sweep |= (
                    self._proposal_probabilities.setdefault((x, leaf.branch), leaf.proposal) != leaf.proposal
                )
        count = len(self._results)
        if explorer.noise is noise and (count < _INITIAL_REPLAYS or count % _REPLAY_INTERVAL == 0):
            explorer.replay_path(x, leaves[count % len(leaves)].choices, leaves[count % len(leaves)].outcome)
        return ProbeResult(destinations, paths, stay, retry, retry_path)

    def _is_unchanged(self, x: float, end: Vertex) -> bool:
        return type(end) is Outcome and end.problem is None and self.target.is_same_value(x, end.value)

    def _collect_leaves(self, x: float, root: Vertex, history: tuple[Choice, ...]) -> list[_Leaf]:
        leaves = []
        pending: list[tuple[Vertex, tuple[Choice, ...], tuple[Hashable, ...], float, float, int]]
        pending = [(root, history, (), 1.0, 1.0, 0)]
        while pending:
            vertex, choices, branch, proposal, acceptance, test_count = pending.pop()
            if type(vertex) is Outcome:
                leaves.append(_Leaf(vertex, choices, branch, proposal, acceptance, test_count))
            elif type(vertex) is Node:
                if len(choices) > len(history) + MAX_DEPTH:
                    raise TooManyPaths
                ends = vertex.children
                is_test = len(ends) == 2 and (
                    self._is_unchanged(x, ends[0]) or self._is_unchanged(x, ends[1])
                )
                is_retry = len(ends) == 2 and (ends[0] is UNFINISHED or ends[1] is UNFINISHED)
                for index in reversed(range(len(ends))):
                    option = vertex.options[index]
                    probability, path = option.probability, (*choices, option.choice)
                    if is_test:
                        pending.append(
                            (ends[index], path, branch, proposal, acceptance * probability, test_count + 1)
                        )
                    else:
                        next_branch = branch if is_retry else (*branch, vertex.fork.draw, index)
                        pending.append(
                            (ends[index], path, next_branch, proposal * probability, acceptance, test_count)
                        )
        return leaves
