"""Tail probabilities and quantiles of the distribution families, accurate in both tails."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import atan2, exp, expm1, inf, log, log1p, pi, sqrt, tan
from statistics import NormalDist
from typing import NamedTuple

# Lazy, because most updates draw only uniforms and normals.
lazy from scipy import optimize, special

from auditor.catalog import distributions as families
from auditor.catalog.distributions import HALF_LOG_TAU, Distribution, Family, compute_normal_cdf
from auditor.verifier.errors import UnsupportedUpdate

compute_normal_quantile = NormalDist().inv_cdf
# Terms this small change no double-precision sum near 1.
NEGLIGIBLE_TERM = 1e-18
# A draw with more values, such as a seed, is not enumerated.
MAX_DISCRETE_VALUES = 20_000
_MIN_POSITIVE_FLOAT = 5e-324


class TailFunctions(NamedTuple):
    """Functions of a standardised value or a probability, followed by the family's shape parameters."""

    cdf: Callable[..., float]
    sf: Callable[..., float]
    ppf: Callable[..., float]
    isf: Callable[..., float]


def _build_symmetric_tails(cdf: Callable[..., float], ppf: Callable[..., float]) -> TailFunctions:
    return TailFunctions(cdf, lambda x, *s: cdf(-x, *s), ppf, lambda p, *s: -ppf(p, *s))


def _compute_triangular_cdf(x: float, mode: float) -> float:
    return x * x / mode if x < mode else 1 - (1 - x) ** 2 / (1 - mode)


def _compute_triangular_quantile(p: float, mode: float) -> float:
    return sqrt(p * mode) if p < mode else 1 - sqrt((1 - p) * (1 - mode))


def _compute_wald_tail(x: float, shape: float, side: int) -> float:
    root = sqrt(shape / x)
    return compute_normal_cdf(side * root * (x - 1)) + side * exp(
        2 * shape + special.log_ndtr(-root * (x + 1))
    )


def _compute_wald_quantile(p: float, shape: float, side: int) -> float:
    return exp(
        optimize.brentq(
            lambda t: _compute_wald_tail(exp(t), shape, side) - p, -50, 50, xtol=1e-16, maxiter=500
        )
    )


WALD = Family(
    "Wald", lambda x, s: (log(s / x**3) - s * (x - 1) ** 2 / x) / 2 - HALF_LOG_TAU, lambda _: (0.0, inf)
)
_NORMAL = _build_symmetric_tails(compute_normal_cdf, compute_normal_quantile)
_TAIL_FUNCTIONS = {
    families.UNIFORM.name: TailFunctions(
        lambda x: x, lambda x: 1 - x, lambda p: p, lambda p: min(1 - p, 1 - 2**-53)
    ),
    families.NORMAL.name: _NORMAL,
    families.CAUCHY.name: _build_symmetric_tails(lambda x: atan2(1, -x) / pi, lambda p: -1 / tan(pi * p)),
    families.LOGISTIC.name: _build_symmetric_tails(lambda x: special.expit(x), lambda p: log(p) - log1p(-p)),
    families.LAPLACE.name: _build_symmetric_tails(
        lambda x: exp(x) / 2 if x < 0 else 1 - exp(-x) / 2,
        lambda p: log(2 * p) if p < 0.5 else -log(2 - 2 * p),
    ),
    families.STUDENT.name: _build_symmetric_tails(
        lambda x, df: special.stdtr(df, x), lambda p, df: special.stdtrit(df, p)
    ),
    families.EXPONENTIAL.name: TailFunctions(
        lambda x: -expm1(-x), lambda x: exp(-x), lambda p: -log1p(-p), lambda p: -log(p)
    ),
    families.WEIBULL.name: TailFunctions(
        lambda x, c: -expm1(-(x**c)),
        lambda x, c: exp(-(x**c)),
        lambda p, c: (-log1p(-p)) ** (1 / c),
        lambda p, c: (-log(p)) ** (1 / c),
    ),
    families.GUMBEL.name: TailFunctions(
        lambda x: exp(-exp(min(-x, 700))),
        lambda x: -expm1(-exp(min(-x, 700))),
        lambda p: -log(-log(p)),
        lambda p: -log(-log1p(-p)),
    ),
    families.LOGNORMAL.name: TailFunctions(
        lambda x, s: compute_normal_cdf(log(x) / s),
        lambda x, s: compute_normal_cdf(-log(x) / s),
        lambda p, s: exp(s * compute_normal_quantile(p)),
        lambda p, s: exp(-s * compute_normal_quantile(p)),
    ),
    families.GAMMA.name: TailFunctions(
        lambda x, a: special.gammainc(a, x),
        lambda x, a: special.gammaincc(a, x),
        lambda p, a: special.gammaincinv(a, p),
        lambda p, a: special.gammainccinv(a, p),
    ),
    families.BETA.name: TailFunctions(
        lambda x, a, b: special.betainc(a, b, x),
        lambda x, a, b: special.betainc(b, a, 1 - x),
        lambda p, a, b: special.betaincinv(a, b, p),
        lambda p, a, b: 1 - special.betaincinv(b, a, p),
    ),
    WALD.name: TailFunctions(
        *(
            partial(part, side=side)
            for part in (_compute_wald_tail, _compute_wald_quantile)
            for side in (1, -1)
        )
    ),
    families.TRIANGULAR.name: TailFunctions(
        _compute_triangular_cdf,
        lambda x, mode: _compute_triangular_cdf(1 - x, 1 - mode),
        _compute_triangular_quantile,
        lambda p, mode: 1 - _compute_triangular_quantile(p, 1 - mode),
    ),
}


class Point(NamedTuple):
    """A value with its lower and upper tail probabilities. The smaller of the two is the accurate one."""

    value: float
    below: float
    above: float


class ContinuousDistribution:
    """A continuous distribution with its tail functions and support bounds."""

    __slots__ = ("_loc", "_scale", "_shapes", "_tails", "high", "low")

    def __init__(self, distribution: Distribution) -> None:
        self._tails, self._shapes = _TAIL_FUNCTIONS[distribution.family.name], distribution.shapes
        self._loc, self._scale = distribution.loc, distribution.scale
        low, high = distribution.support
        self.low, self.high = Point(low, 0.0, 1.0), Point(high, 1.0, 0.0)

    def build_point(self, value: float) -> Point:
        """`value` must lie strictly inside the support."""
        tails, shapes, standard = self._tails, self._shapes, (value - self._loc) / self._scale
        return Point(value, float(tails.cdf(standard, *shapes)), float(tails.sf(standard, *shapes)))

    def compute_quantile(self, below: float, above: float) -> float:
        if below < above:
            standard = self._tails.ppf(below if below > 0 else _MIN_POSITIVE_FLOAT, *self._shapes)
        else:
            standard = self._tails.isf(above if above > 0 else _MIN_POSITIVE_FLOAT, *self._shapes)
        return self._loc + self._scale * float(standard)

    def transform_score(self, score: float) -> float:
        """Return the value whose cumulative probability is that of `score` under the standard normal."""
        if self._tails is _NORMAL:
            return self._loc + self._scale * score
        return self.compute_quantile(compute_normal_cdf(score), compute_normal_cdf(-score))


class ExtremeDistribution(ContinuousDistribution):
    """The distribution of the maximum or minimum of `count` draws. `count` need not be an integer."""

    def __init__(self, distribution: ContinuousDistribution, count: float, *, largest: bool) -> None:
        self._base, self._count, self._largest = distribution, count, largest
        self.low, self.high = distribution.low, distribution.high

    def build_point(self, value: float) -> Point:
        _, below, above = self._base.build_point(value)
        return Point(value, *self._exponentiate_tails(below, above, self._count))

    def compute_quantile(self, below: float, above: float) -> float:
        return self._base.compute_quantile(*self._exponentiate_tails(below, above, 1 / self._count))

    def _exponentiate_tails(self, below: float, above: float, power: float) -> tuple[float, float]:
        inner, outer = (below, above) if self._largest else (above, below)
        exponent = power * (log(max(inner, _MIN_POSITIVE_FLOAT)) if inner < outer else log1p(-outer))
        return (exp(exponent), -expm1(exponent)) if self._largest else (-expm1(exponent), exp(exponent))


def compute_mass_between(low: Point, high: Point) -> float:
    return high.below - low.below if low.below < 0.5 else low.above - high.above


@lru_cache(maxsize=1024)
def tabulate_counts(distribution: Distribution) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the values of a count distribution and their probabilities, without the negligible tails."""
    masses: dict[int, float] = {}
    low, total = int(distribution.support[0]), 0.0
    for count in range(low, low + MAX_DISCRETE_VALUES):
        term = exp(distribution.log_density(count))
        if term > NEGLIGIBLE_TERM:
            masses[count] = term
            total += term
        elif total > 1 - 1e-9:
            return tuple(masses), tuple(mass / total for mass in masses.values())
    raise UnsupportedUpdate(f"one of its draws has more than {MAX_DISCRETE_VALUES:,} likely values")
