"""Names the cause of a failed statistical test from the direction in which the chains drifted.

Chains start from the target. If the update is reversible for target·exp(g), a chain that connects x and y
goes from x to y with log odds g(y) − g(x). Each fault has its own g, and therefore its own likelihood.
"""

from collections.abc import Iterator
from itertools import combinations
from math import isfinite

import numpy as np
from scipy import special

from auditor.verifier.causes import FAULTS, describe_faults, describe_jacobian_fault
from auditor.verifier.chains import Target
from auditor.verifier.product_target import ProductTarget
from auditor.verifier.result import Array, Explanation
from auditor.verifier.support import Interval
from auditor.verifier.targets import ContinuousTarget

UNEXPLAINED = Explanation(
    "unexplained", "No standard fault explains the direction in which the chains drift."
)
# The log likelihood by which a fault may trail the best fault, which is a likelihood ratio of 20.
_MAX_DEFICIT = 3.0
# The same for the free fit, beyond its expected gain of 1/2 for each parameter.
_MAX_DEFICIT_TO_FREE_FIT = 6.5


def explain_drift(features: Array, target: Target) -> list[Explanation]:
    """Return the faults that fit `features`, as given by `Chains.compute_features`."""
    features = features[:, np.isfinite(features).all(axis=(0, 2))]
    *positions, covariate, likelihood = np.moveaxis(features, 2, 0)
    terms = [end - start for start, end in (covariate, likelihood)]
    candidates = [
        (list(describe_faults([fault])), (fault.weight - 1) * terms[fault.term])
        for fault in FAULTS
        if fault.term < 2
    ]
    jacobians = list(_generate_jacobian_changes(positions, target))
    for components, change in jacobians:
        for weight in (0, -1):
            candidates.append(([describe_jacobian_fault(weight, components)], (weight - 1) * change))
    scores = [float(special.log_expit(log_odds).sum()) for _, log_odds in candidates]
    bounded = [np.tanh((values - np.median(values)) / (2 * values.std() + 1e-300)) for values in positions]
    shapes = [*bounded, *(values**2 for values in bounded), *(a * b for a, b in combinations(bounded, 2))]
    design = np.array(
        [*terms, *(change for _, change in jacobians), *(end - start for start, end in shapes)]
    ).T
    free_score = _fit_logistic_regression(design) - design.shape[1] / 2
    threshold = max(free_score - _MAX_DEFICIT_TO_FREE_FIT, max(scores) - _MAX_DEFICIT)
    ranked = sorted(zip(scores, candidates, strict=True), key=lambda pair: pair[0])
    fitting = {item.cause: item for score, (items, _) in ranked if score >= threshold for item in items}
    return list(fitting.values())[::-1]


def _generate_jacobian_changes(positions: list[Array], target: Target) -> Iterator[tuple[list[int], Array]]:
    """Yield components, and the change in their log Jacobian under a walk on the log or logit scale."""
    intervals: dict[int, Interval] = {}
    if isinstance(target, ContinuousTarget):
        intervals = {0: target.interval}
    elif isinstance(target, ProductTarget):
        intervals = target.support.intervals
    changes = {}
    for index, interval in intervals.items():
        change = 0.0 * positions[index][0]
        for bound in filter(isfinite, (interval.low, interval.high)):
            start, end = np.log(np.maximum(np.abs(positions[index] - bound), 1e-300))
            changes[index] = change = change + end - start
            yield [index] * isinstance(target, ProductTarget), change
    if len(changes) > 1:
        yield list(changes), np.sum(list(changes.values()), axis=0)


def _fit_logistic_regression(design: Array) -> float:
    """Return the maximum log likelihood of a ridge logistic regression in which every response is 1."""
    design = design / (design.std(axis=0) + 1e-300)
    weights = np.zeros(design.shape[1])
    for _ in range(25):
        probabilities = special.expit(design @ weights)
        hessian = (design.T * probabilities * (1 - probabilities)) @ design + 1e-3 * np.eye(len(weights))
        weights += np.linalg.solve(hessian, design.T @ (1 - probabilities) - 1e-3 * weights)
    return float(special.log_expit(design @ weights).sum())
