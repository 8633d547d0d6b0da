"""Scans between the probes for a local fault, which appears as a discontinuity in a smooth series."""

from collections.abc import Iterator
from itertools import islice
from math import inf

import numpy as np

from auditor.verifier.continuous.densities import UnresolvedRoot, find_preimages
from auditor.verifier.continuous.probe import Probe
from auditor.verifier.result import Array
from auditor.verifier.targets import ContinuousTarget

# With 15 probes in the bulk, this resolves 1 / (15 * 24) = 0.3% of the mass.
_SCAN_POINTS = 24


def _find_discontinuity(series: Array) -> int | None:
    """Return the index of an outlying fourth difference of `series`, or `None`."""
    differences = np.abs(np.diff(series, 4))
    max_index = int(differences.argmax())
    baseline = np.sort(differences)[len(differences) // 3]
    return max_index + 2 if differences[max_index] > 30 * baseline + 1e-9 * np.abs(series).max() else None


def _bracket_jump(target: ContinuousTarget, low: float, high: float) -> tuple[float, float]:
    """Return values on both sides of the largest second difference of the log target between `low` and
    `high`.
    """
    for _ in range(6):
        points = np.linspace(low, high, 9)
        second_differences = np.abs(
            np.diff([max(target.compute_log_density(x), -1e6) for x in points.tolist()], 2)
        )
        low, high = points[second_differences.argmax()], points[second_differences.argmax() + 2]
    return float(low), float(high)


def find_irregular_values(probe: Probe, x: float, first: float, last: float) -> Iterator[float]:
    """Yield values from `first` to `last` at which the moves from `x`, or the target, are not smooth."""
    try:
        starts, ends = (dict(reversed(list(find_preimages(probe, x, y)))) for y in (first, last))
    except UnresolvedRoot:
        return
    for branch in islice((branch for branch in starts if branch in ends), 2):
        scores = np.linspace(starts[branch], ends[branch], _SCAN_POINTS)
        destinations = [probe.evaluate_score(x, score).destinations.get(branch) for score in scores.tolist()]
        accepted_indices = [
            index for index, destination in enumerate(destinations) if destination and destination.acceptance
        ]
        if not accepted_indices:
            continue
        values, proposals, acceptances = np.array([destinations[index] for index in accepted_indices]).T
        if len(accepted_indices) < _SCAN_POINTS:
            yield from np.interp(
                np.delete(np.arange(_SCAN_POINTS), accepted_indices)[:2], accepted_indices, values
            ).tolist()
            continue
        log_densities = np.array([probe.target.compute_log_density(y) for y in values.tolist()])
        if log_densities.min() == -inf:
            yield float(values[log_densities.argmin()])
            continue
        for series in (values, np.log(proposals * acceptances) - log_densities):
            if (index := _find_discontinuity(series)) is not None:
                yield from values[index - 1 : index + 2].tolist()
                yield float(values[index - 1 : index + 1].mean())
        if (index := _find_discontinuity(log_densities)) is not None:
            yield from _bracket_jump(probe.target, *sorted((values[index - 2], values[index + 2])))
