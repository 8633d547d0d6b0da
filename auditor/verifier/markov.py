"""Stationary distributions of a finite transition matrix."""

import numpy as np
from numpy.typing import NDArray

from auditor.verifier.result import Array


def compute_reachability(kernel: Array) -> NDArray[np.bool_]:
    """Return whether each column's state is reachable from each row's state in zero or more steps."""
    reachable = (kernel > 0) | np.eye(len(kernel), dtype=bool)
    while not reachable.all():
        steps = reachable.astype(np.float32)
        extended = steps @ steps > 0
        if (extended == reachable).all():
            break
        reachable = extended
    return reachable


def find_closed_classes(reachable: NDArray[np.bool_]) -> list[NDArray[np.intp]]:
    """Return the state indices of each closed communicating class."""
    recurrent = np.flatnonzero((reachable <= reachable.T).all(axis=1))
    return [np.flatnonzero(reachable[state]) for state in recurrent if reachable[state].argmax() == state]


def compute_class_distribution(kernel: Array, members: NDArray[np.intp]) -> Array:
    """Return the stationary distribution of the closed class `members`, by Grassmann-Taksar-Heyman
    elimination.

    The algorithm has no subtraction, so it stays accurate for a nearly reducible chain.
    """
    matrix = kernel[np.ix_(members, members)]
    for last in range(len(members) - 1, 0, -1):
        matrix[:last, last] /= max(matrix[last, :last].sum(), 1e-300)
        matrix[:last, :last] += matrix[:last, last, None] * matrix[last, :last]
    weights = np.ones(len(members))
    for state in range(1, len(members)):
        weights[state] = weights[:state] @ matrix[:state, state]
        weights[: state + 1] /= max(weights[state], 1.0)
    distribution = np.zeros(len(kernel))
    distribution[members] = weights / weights.sum()
    return distribution


def compute_stationary_distributions(kernel: Array) -> list[Array]:
    """Return one stationary distribution for each closed class of `kernel`, whose rows are current states."""
    classes = find_closed_classes(compute_reachability(kernel))
    return [compute_class_distribution(kernel, members) for members in classes]


def normalize_log_weights(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def compute_total_variation(first: Array, second: Array) -> float:
    return float(np.abs(first - second).sum() / 2)
