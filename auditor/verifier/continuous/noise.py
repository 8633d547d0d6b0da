"""Identifies the noise draws, and isolates one step of an update that takes several."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import chain, pairwise, product
from typing import NamedTuple

from auditor.verifier.continuous.densities import CENTRAL_SCORES
from auditor.verifier.continuous.probe import MAX_DEPTH, History, Probe
from auditor.verifier.continuous.retries import MultipleNoiseDraws
from auditor.verifier.paths.explorer import PathExplorer, TooManyPaths
from auditor.verifier.paths.graph import Node, Vertex
from auditor.verifier.runner import UNFINISHED, Outcome
from auditor.verifier.scripting.call_stack import Site
from auditor.verifier.scripting.script import ALWAYS_HIGHEST, ALWAYS_LOWEST, Choice, DrawKey, Noise, Script

# With more steps or step sites, probing each costs more than the statistical method.
MAX_STEPS = 200
_MAX_STEP_SITES = 4
# Scores at which to try for a rejectable proposal, in order of their usual success.
_REJECTED_SCORES = (2.1, -2.1, 4.3, -4.3, 0.6, -0.6, 6.5, -6.5, 3.2, -3.2)


def find_noise_draws(explorer: PathExplorer, starts: Sequence[float]) -> frozenset[DrawKey]:
    """Return the draws for which a small perturbation changes the run. A threshold scan detects any that are
    missed.
    """
    noise_draws: set[DrawKey] = set()
    for style, x in enumerate(starts):
        run = explorer.run_path(x, (), style, horizon=MAX_STEPS)
        choices, tested = run.script.route.choices, set(noise_draws)
        for depth, (fork, choice) in enumerate(zip(run.script.route.forks, choices, strict=False)):
            if fork.probabilities is None and fork.draw not in tested:
                tested.add(fork.draw)
                perturbed = [*choices[:depth], choice * (1 - 1e-6), *choices[depth + 1 :]]
                if explorer.run_path(x, perturbed, horizon=0).get_suffix(0) != run.get_suffix(0):
                    if not noise_draws:
                        explorer.require_reproducible(x, run)
                    noise_draws.add(fork.draw)
    return frozenset(noise_draws)


class RejectedRun(NamedTuple):
    """A run in which every step was rejected."""

    score: float
    style: int
    # Each step's call site, and its choices.
    sites: list[Site]
    choices: list[tuple[Choice, ...]]


def _find_step_boundaries(script: Script) -> list[int] | None:
    """Return the first fork index of each step, if all steps are identical or have at most one fork."""
    # Draws made ahead of the loop are one call's elements, and so the element is left out.
    forks = [(fork.draw[0], fork.probabilities) for fork in script.route.forks]
    steps = len(script.noise_draws)
    fork_count = len(forks) // steps
    if forks == forks[:fork_count] * steps:
        return [step * fork_count for step in range(steps + 1)]
    boundaries = [*(before for _, before in script.noise_draws), len(forks)]
    is_sequential = boundaries[0] == 0 and not any(element for (_, element), _ in script.noise_draws)
    return (
        boundaries
        if is_sequential and all(last - first <= 1 for first, last in pairwise(boundaries))
        else None
    )


def reject_all_steps(probe: Probe, x: float) -> RejectedRun:
    for score, style in product(_REJECTED_SCORES, (ALWAYS_HIGHEST, ALWAYS_LOWEST)):
        probe.explorer.noise = Noise(probe.noise, (score,) * MAX_STEPS)
        script, outcome = probe.explorer.run_path(x, (), style)
        if outcome.problem or len(script.noise_draws) < 2 or not probe.target.is_same_value(x, outcome.value):
            continue
        if boundaries := _find_step_boundaries(script):
            choices = [tuple(script.route.choices[first:last]) for first, last in pairwise(boundaries)]
            return RejectedRun(score, style, [site for (site, _), _ in script.noise_draws], choices)
    raise MultipleNoiseDraws


def build_step_probes(parent: Probe) -> list[SingleStepProbe]:
    """Return a probe for the last step at each call site that draws noise."""
    x = parent.target.typical_value
    _, _, sites, choices = reject_all_steps(parent, x)
    last_positions = sorted({site: position for position, site in enumerate(sites)}.values(), reverse=True)
    untested = [position for position, forks in enumerate(choices) if not forks]
    steps = {position: SingleStepProbe(parent, position) for position in (*last_positions, *untested[:2])}
    # A draw that cannot move x by itself is only an input of a later proposal.
    if len(last_positions) > _MAX_STEP_SITES or not all(
        any(step.evaluate_score(x, score).destinations for score in sorted(CENTRAL_SCORES, key=abs))
        for step in steps.values()
    ):
        raise MultipleNoiseDraws
    return [steps[position] for position in last_positions]


class SingleStepProbe(Probe):
    """Probes one step by rejecting the others.

    Each has its own acceptance test, and must be correct alone.
    """

    def __init__(self, parent: Probe, position: int) -> None:
        super().__init__(parent.explorer, parent.target, parent.noise)
        self.position = position
        self._rejections = cache(partial(reject_all_steps, parent))

    def get_history(self, x: float) -> History:
        score, _, _, choices = self._rejections(x)
        return History((score,) * self.position, tuple(chain.from_iterable(choices[: self.position])))

    def complete_graph(
        self, x: float, scores: tuple[float, ...], choices: tuple[Choice, ...], vertex: Vertex, depth: int = 0
    ) -> Vertex:
        if type(vertex) is Node:
            if depth > MAX_DEPTH:
                raise TooManyPaths
            vertex.children = [
                self.complete_graph(x, scores, (*choices, option.choice), child, depth + 1)
                for option, child in zip(vertex.options, vertex.children, strict=True)
            ]
        return self._reject_later_steps(x, scores, choices) if vertex is UNFINISHED else vertex

    def _reject_later_steps(
        self, x: float, scores: tuple[float, ...], choices: tuple[Choice, ...]
    ) -> Outcome:
        """Return the outcome with all later steps rejected, as shown by two scores that give the same
        outcome.
        """
        _, style, _, steps = self._rejections(x)
        later = steps[self.position + 1 :]
        outcomes = set()
        for score in _REJECTED_SCORES:
            self.explorer.noise = Noise(self.noise, scores + (score,) * len(later))
            script, outcome = self.explorer.run_path(x, choices, style)
            if outcome is UNFINISHED or len(script.route.forks) > len(choices) + sum(
                len(step) or 1 for step in later
            ):
                break
            if outcome in outcomes:
                return outcome
            outcomes.add(outcome)
        raise MultipleNoiseDraws
