"""The parameters of each library's draws and distributions, and the family that each one means."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import exp, sqrt

from auditor.catalog.distributions import (
    BETA,
    BINOMIAL,
    CAUCHY,
    EXPONENTIAL,
    GAMMA,
    GEOMETRIC,
    GUMBEL,
    HALFCAUCHY,
    HALFNORMAL,
    INTEGERS,
    INVGAMMA,
    LAPLACE,
    LOGISTIC,
    LOGNORMAL,
    NEGBINOMIAL,
    NORMAL,
    POISSON,
    STUDENT,
    TRIANGULAR,
    TRUNCNORMAL,
    UNIFORM,
    WEIBULL,
    Distribution,
    Family,
)


@dataclass(frozen=True, eq=False)
class Signature:
    """One library's parameterisation of a family. `parameters` maps each name, in call order, to its default,
    and `standardise` converts their values to shapes, location and scale.
    """

    family: Family
    parameters: Mapping[str, float | None]
    standardise: Callable[..., tuple[tuple[float, ...], float, float]]
    # The parameter that a linear predictor goes into, where there is one.
    location: str | None = None

    def build_distribution(self, *values: float) -> Distribution:
        return Distribution(self.family, *self.standardise(*values))


def _build_shape_signature(family: Family, *shapes: str) -> Signature:
    return Signature(family, dict.fromkeys(shapes), lambda *values: (values, 0.0, 1.0))


def _build_location_scale_signature(
    family: Family, *shapes: str, loc: str = "loc", scale: str = "scale"
) -> Signature:
    parameters = {**dict.fromkeys(shapes), loc: 0.0, scale: 1.0}
    return Signature(family, parameters, lambda *values: (values[:-2], values[-2], values[-1]), loc)


def _build_location_signature(family: Family, *shapes: str) -> Signature:
    return Signature(
        family, {**dict.fromkeys(shapes), "loc": 0.0}, lambda *values: (values[:-1], values[-1], 1.0)
    )


def _build_uniform_signature(low: str, high: str) -> Signature:
    return Signature(UNIFORM, {low: 0.0, high: 1.0}, lambda a, b: ((), a, b - a))


def _build_integer_signature(low: str, high: str, *, closed: bool = False) -> Signature:
    return Signature(INTEGERS, {low: None, high: None}, lambda a, b: ((b - a + closed,), a, 1.0))


def _build_lognormal_signature(mean: str, sigma: str) -> Signature:
    return Signature(LOGNORMAL, {mean: 0.0, sigma: 1.0}, lambda m, s: ((s,), 0.0, exp(m)), mean)


def _build_gamma_signature(shape: str, scale: str) -> Signature:
    return Signature(GAMMA, {shape: None, scale: 1.0}, lambda a, s: ((a,), 0.0, s))


def _build_marginal_normal_signature(mean: str, variance: str) -> Signature:
    """Return the signature of a multivariate normal, reduced to one coordinate."""
    return Signature(NORMAL, {mean: 0.0, variance: 1.0}, lambda m, v: ((), m, sqrt(v)), mean)


UNIT_UNIFORM = _build_shape_signature(UNIFORM)
STANDARD_NORMAL = _build_shape_signature(NORMAL)
BERNOULLI = Signature(BINOMIAL, {"p": None}, lambda p: ((1.0, p), 0.0, 1.0))

# Methods of `Generator` and `RandomState`, and functions of `numpy.random`.
NUMPY_DRAWS: Mapping[str, Signature] = {
    **dict.fromkeys(("random", "rand", "random_sample", "ranf", "sample"), UNIT_UNIFORM),
    **dict.fromkeys(("standard_normal", "randn"), STANDARD_NORMAL),
    "standard_exponential": _build_shape_signature(EXPONENTIAL),
    "standard_cauchy": _build_shape_signature(CAUCHY),
    "standard_gamma": _build_shape_signature(GAMMA, "shape"),
    "standard_t": _build_shape_signature(STUDENT, "df"),
    "normal": _build_location_scale_signature(NORMAL),
    "laplace": _build_location_scale_signature(LAPLACE),
    "logistic": _build_location_scale_signature(LOGISTIC),
    "gumbel": _build_location_scale_signature(GUMBEL),
    "multivariate_normal": _build_marginal_normal_signature("mean", "cov"),
    "uniform": _build_uniform_signature("low", "high"),
    "lognormal": _build_lognormal_signature("mean", "sigma"),
    "exponential": Signature(EXPONENTIAL, {"scale": 1.0}, lambda s: ((), 0.0, s)),
    "gamma": _build_gamma_signature("shape", "scale"),
    "chisquare": Signature(GAMMA, {"df": None}, lambda df: ((df / 2,), 0.0, 2.0)),
    "beta": _build_shape_signature(BETA, "a", "b"),
    "weibull": _build_shape_signature(WEIBULL, "a"),
    "triangular": Signature(
        TRIANGULAR, dict.fromkeys(("left", "mode", "right")), lambda a, c, b: (((c - a) / (b - a),), a, b - a)
    ),
    "poisson": Signature(POISSON, {"lam": 1.0}, lambda rate: ((rate,), 0.0, 1.0)),
    "binomial": _build_shape_signature(BINOMIAL, "n", "p"),
    "geometric": _build_shape_signature(GEOMETRIC, "p"),
    "negative_binomial": _build_shape_signature(NEGBINOMIAL, "n", "p"),
    **dict.fromkeys(("integers", "randint"), _build_integer_signature("low", "high")),
}

# Functions of `random`, and methods of `random.Random`.
STDLIB_DRAWS: Mapping[str, Signature] = {
    "random": UNIT_UNIFORM,
    "uniform": _build_uniform_signature("a", "b"),
    **dict.fromkeys(
        ("gauss", "normalvariate"), _build_location_scale_signature(NORMAL, loc="mu", scale="sigma")
    ),
    "lognormvariate": _build_lognormal_signature("mu", "sigma"),
    "expovariate": Signature(EXPONENTIAL, {"lambd": 1.0}, lambda rate: ((), 0.0, 1 / rate)),
    "gammavariate": _build_gamma_signature("alpha", "beta"),
    "betavariate": _build_shape_signature(BETA, "alpha", "beta"),
    "randint": _build_integer_signature("a", "b", closed=True),
    "randrange": _build_integer_signature("start", "stop"),
}

# Distributions of `scipy.stats`; `jax.scipy.stats` copies these.
SCIPY_DISTRIBUTIONS: Mapping[str, Signature] = {
    "norm": _build_location_scale_signature(NORMAL),
    "uniform": _build_location_scale_signature(UNIFORM),
    "expon": _build_location_scale_signature(EXPONENTIAL),
    "cauchy": _build_location_scale_signature(CAUCHY),
    "laplace": _build_location_scale_signature(LAPLACE),
    "logistic": _build_location_scale_signature(LOGISTIC),
    "gumbel_r": _build_location_scale_signature(GUMBEL),
    "halfnorm": _build_location_scale_signature(HALFNORMAL),
    "halfcauchy": _build_location_scale_signature(HALFCAUCHY),
    "lognorm": _build_location_scale_signature(LOGNORMAL, "s"),
    "gamma": _build_location_scale_signature(GAMMA, "a"),
    "invgamma": _build_location_scale_signature(INVGAMMA, "a"),
    "beta": _build_location_scale_signature(BETA, "a", "b"),
    "t": _build_location_scale_signature(STUDENT, "df"),
    "truncnorm": _build_location_scale_signature(TRUNCNORMAL, "a", "b"),
    "weibull_min": _build_location_scale_signature(WEIBULL, "c"),
    "triang": _build_location_scale_signature(TRIANGULAR, "c"),
    "chi2": Signature(GAMMA, {"df": None, "loc": 0.0, "scale": 1.0}, lambda df, m, s: ((df / 2,), m, 2 * s)),
    "multivariate_normal": _build_marginal_normal_signature("mean", "cov"),
    "poisson": _build_location_signature(POISSON, "mu"),
    "binom": _build_location_signature(BINOMIAL, "n", "p"),
    "geom": _build_location_signature(GEOMETRIC, "p"),
    "nbinom": _build_location_signature(NEGBINOMIAL, "n", "p"),
    "bernoulli": BERNOULLI,
    "randint": _build_integer_signature("low", "high"),
}

# The random variable classes of `scipy.stats`.
SCIPY_RANDOM_VARIABLES: Mapping[str, Signature] = {
    "Normal": _build_location_scale_signature(NORMAL, loc="mu", scale="sigma"),
    "Uniform": _build_uniform_signature("a", "b"),
    "Logistic": _build_shape_signature(LOGISTIC),
    "Binomial": _build_shape_signature(BINOMIAL, "n", "p"),
}

# Classes of `torch.distributions`; numpyro and TensorFlow Probability copy these.
TENSOR_DISTRIBUTIONS: Mapping[str, Signature] = {
    "Normal": _build_location_scale_signature(NORMAL),
    "Cauchy": _build_location_scale_signature(CAUCHY),
    "Laplace": _build_location_scale_signature(LAPLACE),
    "StudentT": _build_location_scale_signature(STUDENT, "df"),
    "MultivariateNormal": _build_marginal_normal_signature("loc", "covariance_matrix"),
    "LogNormal": _build_lognormal_signature("loc", "scale"),
    "Uniform": _build_uniform_signature("low", "high"),
    "Exponential": Signature(EXPONENTIAL, {"rate": 1.0}, lambda rate: ((), 0.0, 1 / rate)),
    "Gamma": Signature(GAMMA, {"concentration": None, "rate": 1.0}, lambda a, rate: ((a,), 0.0, 1 / rate)),
    "Beta": _build_shape_signature(BETA, "concentration1", "concentration0"),
    "Poisson": _build_shape_signature(POISSON, "rate"),
    "Bernoulli": Signature(BINOMIAL, {"probs": None}, BERNOULLI.standardise),
}

# Functions of `jax.random`, after their key.
JAX_DRAWS: Mapping[str, Signature] = {
    "normal": STANDARD_NORMAL,
    "uniform": _build_uniform_signature("minval", "maxval"),
    "exponential": _build_shape_signature(EXPONENTIAL),
    "cauchy": _build_shape_signature(CAUCHY),
    "laplace": _build_shape_signature(LAPLACE),
    "gamma": _build_shape_signature(GAMMA, "a"),
    "beta": _build_shape_signature(BETA, "a", "b"),
    "t": _build_shape_signature(STUDENT, "df"),
    "poisson": _build_shape_signature(POISSON, "lam"),
    "bernoulli": BERNOULLI,
    "multivariate_normal": _build_marginal_normal_signature("mean", "cov"),
}

TORCH_DRAWS: Mapping[str, Signature] = {
    **dict.fromkeys(("rand", "rand_like"), UNIT_UNIFORM),
    **dict.fromkeys(("randn", "randn_like"), STANDARD_NORMAL),
    "normal": _build_location_scale_signature(NORMAL, loc="mean", scale="std"),
    "bernoulli": BERNOULLI,
    "poisson": _build_shape_signature(POISSON, "input"),
}
