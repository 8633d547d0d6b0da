"""The terms of a surveyed log ratio, as functions of the candidate."""

import itertools
from collections.abc import Iterator

import numpy as np

from auditor.tracer.experiments.chain_survey import TOLERANCE, Survey, Term
from auditor.tracer.runtime.events import Array
from auditor.tracer.runtime.scales import TRANSFORMS
from auditor.tracer.runtime.tape import TapeKey, TapeValue

# The Jacobian of a logit random walk, written out, has four terms.
_MAX_SUBSET_SIZE = 4
_MAX_TERM_COUNT = 30
_DENSITY_FUNCTIONS = ("pdf", "logpdf")


def evaluate_term(term: Term, tape: dict[TapeKey, TapeValue], size: int) -> Array:
    entry = tape.get(term.key)
    values = entry.value.ravel() if entry and entry.value.size == size else np.full(size, np.nan)
    return np.asarray(term.coefficient * (np.log(values) if term.is_factor else values))


def compute_log_derivative(transform: str, points: Array) -> Array:
    """Return log |dt/dx| up to a constant, summed over the components on the last axis of `points`."""
    function, step = TRANSFORMS[transform][0], 1e-5 * np.abs(points) + 1e-12
    return np.asarray(np.log(np.abs(function(points + step) - function(points - step)) / step).sum(axis=-1))


class TermTable:
    """Arrays here have one row for each move from point 0, and one column for each element."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._moves = [survey.moves[0, point] for point in (1, 2, 3)]
        self.values = self.read_terms(survey, survey.terms)
        self.correction = np.array([survey.compute_correction(0, point) for point in (1, 2, 3)])
        self.is_valid = np.isfinite(self.correction) & survey.probe.is_active

    @staticmethod
    def read_terms(survey: Survey, terms: list[Term]) -> list[Array]:
        tapes = [survey.moves[0, point].reading.tape for point in (1, 2, 3)]
        return [np.array([evaluate_term(term, tape, survey.probe.size) for tape in tapes]) for term in terms]

    def is_zero(self, values: Array) -> bool:
        return not (np.abs(values[self.is_valid]) > TOLERANCE).any()

    def is_varying(self, index: int) -> bool:
        return not self.is_zero(self._subtract_first(self.values[index]))

    def _subtract_first(self, values: Array) -> Array:
        """Subtract the value at each element's first valid move."""
        return np.asarray(values - np.take_along_axis(values, self.is_valid.argmax(axis=0)[None], axis=0))

    def find_sum(self, expected: Array) -> tuple[int, ...] | None:
        """Return terms that add up to `expected`, or that vary with the candidate as it does."""
        for is_absolute in (True, False):
            goal, *rows = (
                (item if is_absolute else self._subtract_first(item))[self.is_valid]
                for item in (expected, *self.values)
            )
            if not (np.abs(goal) > 10 * TOLERANCE).any():
                continue
            # Subsets are screened by one projection, and then compared in full.
            direction = np.random.default_rng(0).normal(size=goal.size) / np.sqrt(goal.size)
            usable = [
                index
                for index, row in enumerate(rows)
                if np.isfinite(row).all() and np.abs(row).max() > TOLERANCE
            ]
            projections = {index: float(rows[index] @ direction) for index in usable[-_MAX_TERM_COUNT:]}
            projected_goal = float(goal @ direction)
            for subset in self._iterate_subsets(list(projections)):
                is_near = abs(sum(projections[index] for index in subset) - projected_goal) < 5 * TOLERANCE
                if is_near and np.abs(sum(rows[index] for index in subset) - goal).max() < TOLERANCE:
                    return subset
        return None

    def _iterate_subsets(self, indices: list[int]) -> Iterator[tuple[int, ...]]:
        """Yield any few terms, and then up to two runs of them, as two calls of a density function give."""
        for size in range(1, _MAX_SUBSET_SIZE + 1):
            yield from itertools.combinations(indices, size)
        outer = tuple(index for index in indices if not self._survey.terms[index].is_nested)
        for first, second, third, fourth in itertools.combinations_with_replacement(range(len(outer) + 1), 4):
            if second - first + fourth - third > _MAX_SUBSET_SIZE:
                yield outer[first:second] + outer[third:fourth]

    def compute_log_jacobian(self, transform: str) -> Array:
        """Return the change in log |dt/dx| over each move, for a transform t of each component."""
        logs = compute_log_derivative(transform, np.array(self._survey.points))
        return np.asarray(logs[1:] - logs[0])

    def find_variates(self, *, needs_density_call: bool) -> set[str]:
        """Return the transforms of the candidate that are standardised, or passed to a density function."""
        best = int(self.is_valid.sum(axis=1).argmax())
        move, probe, is_valid = self._moves[best], self._survey.probe, self.is_valid[best]
        term_keys = {term.key for term in self._survey.terms}
        images = {name: function(move.candidates)[is_valid] for name, (function, _) in TRANSFORMS.items()}
        found = set()
        for key, entry in move.reading.tape.items():
            is_density = entry.operation in _DENSITY_FUNCTIONS and key.position in (0, 1)
            is_standardised = (
                entry.operation in ("sub", "pow", "square") and key.position >= 0 and key not in term_keys
            )
            values = probe.read_value(move.reading, key)
            if (is_density or (is_standardised and not needs_density_call)) and values is not None:
                values = values[is_valid]
                found |= {
                    name
                    for name, image in images.items()
                    if values.shape == image.shape and np.allclose(values, image, rtol=1e-9)
                }
        return found
