"""Faults that no acceptance ratio can correct: point masses and unreachable regions."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from auditor.catalog.distributions import compute_normal_cdf
from auditor.verifier.continuous.densities import (
    CENTRAL_SCORES,
    COARSE_INTERVALS,
    FINE_INTERVALS,
    FINE_SCORES,
    SCORES,
    ZERO_DENSITY,
    ProposalCurve,
    compute_transition_density,
)
from auditor.verifier.continuous.probe import Probe
from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.formatting import format_value
from auditor.verifier.outcomes import explain_point_mass
from auditor.verifier.result import Explanation
from auditor.verifier.targets import NEGLIGIBLE_PROBABILITY

# Steps that halve in length shrink by 1e-9, the criterion for convergence, within 30.
_MAX_STEPS = 40


def _find_atoms(probe: Probe, x: float) -> set[float]:
    """Return the values that a whole interval of scores maps to."""
    atoms = set()
    for score in (*CENTRAL_SCORES, *((-5.4, 5.4) if probe.estimate_local_mass(x) > 0.1 else ())):
        for branch, (value, proposal, acceptance) in probe.evaluate_score(x, score).destinations.items():
            if (
                probe.estimate_local_mass(x) * compute_normal_cdf(-abs(score)) * proposal * acceptance
                < NEGLIGIBLE_PROBABILITY
            ):
                continue
            curve = ProposalCurve(probe, x, branch)
            if curve.estimate_slope(score, value) != 0:
                continue
            if value in (curve(score + 0.05), curve(score - 0.05)):
                atoms.add(value)
            elif abs(score) < 2 and probe.estimate_local_mass(x) > 0.05 and curve(score + 1e-8) == value:
                raise UnsupportedUpdate("its values are rounded too coarsely for a density to be measured")
    return atoms


def find_point_masses(probe: Probe, starts: Sequence[float]) -> Iterator[Explanation]:
    for x in starts:
        if atoms := _find_atoms(probe, x):
            # A deterministic move such as x to -x has no fixed destination, and may be correct.
            fixed = atoms & _find_atoms(probe, x + 1e-3 * probe.target.compute_local_scale(x))
            if not fixed:
                raise UnsupportedUpdate("some of its moves have no continuous noise")
            yield explain_point_mass(min(fixed))
            return


def _find_furthest_destination(probe: Probe, x: float, goal: float, scores: Sequence[float]) -> float:
    """Return the destination from `x` that is furthest in the direction of `goal`."""
    best, side = x, 1 if goal > x else -1
    for score in sorted(scores, key=abs):
        for destination in probe.evaluate_score(x, score).destinations.values():
            if side * destination.value > side * best:
                best = destination.value
        if side * best >= side * goal:
            break
    return best


def _find_barrier(probe: Probe, x: float, goal: float) -> float | None:
    """Return the value at which the longest moves from `x` towards `goal` converge, or `None`."""
    side, step_lengths = 1 if goal > x else -1, [0.0]
    for _ in range(_MAX_STEPS):
        next_value = _find_furthest_destination(probe, x, goal, SCORES)
        if next_value == x:
            next_value = _find_furthest_destination(probe, x, goal, FINE_SCORES)
        if side * next_value >= side * goal:
            return None
        step_lengths.append(abs(next_value - x))
        x = next_value
        if step_lengths[-1] <= 1e-9 * max(step_lengths):
            return x
        if len(step_lengths) > 6 and step_lengths[-1] > max(step_lengths) / 2:
            return None
    return x if step_lengths[-1] < 1e-4 * max(step_lengths) else None


def is_beyond_score_range(probe: Probe, starts: Sequence[float], y: float) -> bool:
    """Return whether an unbounded independence proposal gives `y` only for an untested score."""
    if probe.estimate_local_mass(y) > 1e-3:  # In the bulk, an extreme score is as good as unreachable.
        return False
    middle, other = starts[len(starts) // 2], starts[len(starts) // 2 - 1]
    for scores in (SCORES[2::-1], SCORES[-3:]):
        for branch in probe.evaluate_score(middle, scores[2]).destinations:
            near, far, last = (ProposalCurve(probe, middle, branch)(score) for score in scores)
            if (
                near is None
                or far is None
                or last is None
                or last != ProposalCurve(probe, other, branch)(scores[2])
            ):
                continue
            if abs(last - far) > abs(far - near) > 0 and (y - last) * (last - far) > 0:
                return True
    return False


def _is_barrier_crossed(probe: Probe, starts: Sequence[float], edge: float, goal: float) -> bool:
    """Return whether a move from another start, or a non-monotone one, crosses `edge`."""
    side = 1 if goal > edge else -1
    inside = [x for x in (edge, *starts) if side * x <= side * edge]
    beyond = edge + 0.01 * (goal - edge)
    return any(
        side * _find_furthest_destination(probe, x, goal, SCORES) > side * beyond
        or any(
            compute_transition_density(probe, x, y, FINE_INTERVALS if x == edge else COARSE_INTERVALS)
            is not ZERO_DENSITY
            for y in (beyond, goal)
        )
        for x in inside
    )


def find_barriers(probe: Probe, starts: Sequence[float]) -> Iterator[tuple[Explanation, float]]:
    """Yield an explanation and the position of each barrier between the ascending `starts` that no move
    crosses.
    """
    middle = len(starts) // 2
    for path, side in ((starts[middle:], "above"), (starts[middle::-1], "below")):
        for x, goal in pairwise(path):
            edge = _find_barrier(probe, x, goal)
            if edge is not None and not (
                is_beyond_score_range(probe, starts, goal) or _is_barrier_crossed(probe, starts, edge, goal)
            ):
                region = f"{side} about {round(edge, 9) + 0.0:.3g}"
                yield (
                    Explanation(
                        "unreachable", f"Values {region} are never reached from {format_value(path[0])}."
                    ),
                    edge,
                )
                break
