"""Integrals over the noise and over the starts, for updates that single moves cannot decide."""

from collections.abc import Callable, Iterable
from math import exp

from scipy.integrate import quad

from auditor.catalog.distributions import HALF_LOG_TAU
from auditor.verifier.continuous.densities import TransitionDensity
from auditor.verifier.continuous.probe import Probe, ProbeResult


def _integrate_function(
    function: Callable[[float], float], points: Iterable[float], error: float
) -> tuple[float, float]:
    low, *inner, high = sorted(set(points))
    value, estimate, *_ = quad(
        function, low, high, points=inner, epsabs=error, epsrel=0, limit=30, full_output=True
    )
    return value, 10 * estimate


def integrate_probability(
    probe: Probe, x: float, event: Callable[[ProbeResult], float]
) -> tuple[float, float]:
    """Return the probability of `event`, integrated over the score, and its error."""

    def compute_integrand(score: float) -> float:
        return event(probe.evaluate_score(x, score)) * exp(-score * score / 2 - HALF_LOG_TAU)

    return _integrate_function(compute_integrand, (-6.5, -1.6, 0.003, 1.7, 6.5), 1e-6)


def compute_net_inflow(
    probe: Probe,
    compute_density: Callable[[float, float], TransitionDensity],
    y: float,
    ends: Iterable[float],
) -> tuple[float, float]:
    """Return the relative change in the density at `y` after one step from the target, and its error."""
    target, ends = probe.target, sorted(ends)
    log_density = target.compute_log_density(y)

    def compute_inflow_density(x: float) -> float:
        return exp(min(target.compute_log_density(x) - log_density + compute_density(x, y).move, 700))

    neighbours = [
        destination.value
        for score in (-7.4, 7.5)
        for destination in probe.evaluate_score(y, score).destinations.values()
    ]
    points = [x for x in (y, *neighbours, *(2 * y - x for x in neighbours)) if ends[0] < x < ends[-1]]
    inflow, error = _integrate_function(compute_inflow_density, (*ends, *points), 1e-6)
    outflow, outflow_error = integrate_probability(probe, y, lambda result: 1 - result.stay_probability)
    # The last term is for the tails beyond the probes, and starts too near an edge to be resolved.
    return inflow - outflow, error + outflow_error + 2e-5
