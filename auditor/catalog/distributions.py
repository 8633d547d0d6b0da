"""Distribution families with their log densities and supports. Only `math` is used, so that `check` starts
quickly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from math import exp, inf, lgamma, log, log1p, pi, sqrt

HALF_LOG_TAU = 0.5 * log(2 * pi)


@dataclass(frozen=True)
class Family:
    """A family in standard form. `log_density` takes the point and the shape parameters, and `support` the
    shape parameters.
    """

    name: str
    log_density: Callable[..., float]
    support: Callable[..., tuple[float, float]]
    discrete: bool = False


@dataclass(frozen=True)
class Distribution:
    """One member of a family, shifted and scaled as in `scipy.stats`."""

    family: Family
    shapes: tuple[float, ...] = ()
    loc: float = 0.0
    scale: float = 1.0

    @property
    def support(self) -> tuple[float, float]:
        low, high = self.family.support(*self.shapes)
        return self.loc + self.scale * low, self.loc + self.scale * high

    def log_density(self, value: float) -> float:
        standard = (value - self.loc) / self.scale
        low, high = self.family.support(*self.shapes)
        if not low <= standard <= high:
            return -inf
        return self.family.log_density(standard, *self.shapes) - log(self.scale)


def compute_xlogy(weight: float, value: float) -> float:
    """Return `weight * log(value)`, which is 0 if `weight` is 0."""
    if weight == 0:
        return 0.0
    return weight * (log(value) if value else -inf)


def compute_normal_cdf(value: float) -> float:
    return 0.5 * math.erfc(-value / sqrt(2))


def compute_log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def _compute_normal_log_density(x: float) -> float:
    return -0.5 * x * x - HALF_LOG_TAU


def _compute_binomial_log_mass(k: float, n: float, p: float) -> float:
    return (
        lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) + compute_xlogy(k, p) + compute_xlogy(n - k, 1 - p)
    )


def _compute_student_log_density(x: float, df: float) -> float:
    return -compute_log_beta(0.5, df / 2) - 0.5 * log(df) - (df + 1) / 2 * log1p(x * x / df)


def _compute_triangular_log_density(x: float, peak: float) -> float:
    return compute_xlogy(1, 2 * x / peak if x < peak else 2 * (1 - x) / (1 - peak))


def _get_real_support(*_: float) -> tuple[float, float]:
    return -inf, inf


def _get_positive_support(*_: float) -> tuple[float, float]:
    return 0.0, inf


def _get_unit_support(*_: float) -> tuple[float, float]:
    return 0.0, 1.0


NORMAL = Family("normal", _compute_normal_log_density, _get_real_support)
UNIFORM = Family("uniform", lambda x: 0.0, _get_unit_support)
EXPONENTIAL = Family("exponential", lambda x: -x, _get_positive_support)
LOGNORMAL = Family(
    "log-normal",
    lambda x, s: _compute_normal_log_density(log(x) / s) - log(s * x) if x else -inf,
    _get_positive_support,
)
GAMMA = Family("gamma", lambda x, a: compute_xlogy(a - 1, x) - x - lgamma(a), _get_positive_support)
INVGAMMA = Family(
    "inverse gamma", lambda x, a: -(a + 1) * log(x) - 1 / x - lgamma(a) if x else -inf, _get_positive_support
)
BETA = Family(
    "beta",
    lambda x, a, b: compute_xlogy(a - 1, x) + compute_xlogy(b - 1, 1 - x) - compute_log_beta(a, b),
    _get_unit_support,
)
STUDENT = Family("Student t", _compute_student_log_density, _get_real_support)
CAUCHY = Family("Cauchy", lambda x: _compute_student_log_density(x, 1), _get_real_support)
LAPLACE = Family("Laplace", lambda x: -abs(x) - log(2), _get_real_support)
LOGISTIC = Family("logistic", lambda x: -abs(x) - 2 * log1p(exp(-abs(x))), _get_real_support)
GUMBEL = Family("Gumbel", lambda x: -x - exp(-x), _get_real_support)
HALFNORMAL = Family("half-normal", lambda x: _compute_normal_log_density(x) + log(2), _get_positive_support)
HALFCAUCHY = Family(
    "half-Cauchy", lambda x: _compute_student_log_density(x, 1) + log(2), _get_positive_support
)
TRUNCNORMAL = Family(
    "truncated normal",
    lambda x, a, b: _compute_normal_log_density(x) - log(compute_normal_cdf(b) - compute_normal_cdf(a)),
    lambda a, b: (a, b),
)
WEIBULL = Family("Weibull", lambda x, c: log(c) + compute_xlogy(c - 1, x) - x**c, _get_positive_support)
TRIANGULAR = Family("triangular", _compute_triangular_log_density, _get_unit_support)
POISSON = Family(
    "Poisson",
    lambda k, rate: compute_xlogy(k, rate) - rate - lgamma(k + 1),
    _get_positive_support,
    discrete=True,
)
BINOMIAL = Family("binomial", _compute_binomial_log_mass, lambda n, p: (0.0, n), discrete=True)
GEOMETRIC = Family(
    "geometric", lambda k, p: compute_xlogy(k - 1, 1 - p) + log(p), lambda p: (1.0, inf), discrete=True
)
NEGBINOMIAL = Family(
    "negative binomial",
    lambda k, n, p: lgamma(k + n) - lgamma(k + 1) - lgamma(n) + n * log(p) + compute_xlogy(k, 1 - p),
    _get_positive_support,
    discrete=True,
)
INTEGERS = Family(
    "uniform integer", lambda k, count: -log(count), lambda count: (0.0, count - 1), discrete=True
)
