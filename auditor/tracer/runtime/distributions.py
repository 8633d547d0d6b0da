"""The distribution of a draw, with a vectorised map between its values and standard normal scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import special

from auditor.tracer.runtime.events import Array

# An enumeration stops at this many values of one draw.
MAX_SUPPORT_SIZE = 64
_NEGLIGIBLE_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Family:
    """Both functions take the parameters after their first argument."""

    compute_values: Callable[..., Any]
    compute_scores: Callable[..., Any]


def _build_family(quantile: Callable[..., Any], cdf: Callable[..., Any]) -> Family:
    return Family(
        lambda scores, *parameters: quantile(special.ndtr(scores), *parameters),
        lambda values, *parameters: special.ndtri(cdf(values, *parameters)),
    )


def _build_location_scale(quantile: Callable[..., Any], cdf: Callable[..., Any]) -> Family:
    return _build_family(
        lambda u, loc, scale: loc + scale * quantile(u), lambda x, loc, scale: cdf((x - loc) / scale)
    )


FAMILIES = {
    "normal": Family(lambda s, mean, sd: mean + sd * s, lambda x, mean, sd: (x - mean) / sd),
    "lognormal": Family(
        lambda s, mean, sd: np.exp(mean + sd * s), lambda x, mean, sd: (np.log(x) - mean) / sd
    ),
    "multivariate_normal": Family(
        lambda s, mean, covariance: mean + s @ np.linalg.cholesky(covariance).T,
        lambda x, mean, covariance: (x - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T,
    ),
    "uniform": _build_family(
        lambda u, low, high: low + u * (high - low), lambda x, low, high: (x - low) / (high - low)
    ),
    "gamma": _build_family(
        lambda u, shape, scale: scale * special.gammaincinv(shape, u),
        lambda x, shape, scale: special.gammainc(shape, x / scale),
    ),
    "beta": _build_family(
        lambda u, a, b: special.betaincinv(a, b, u), lambda x, a, b: special.betainc(a, b, x)
    ),
    "t": _build_family(lambda u, df: special.stdtrit(df, u), lambda x, df: special.stdtr(df, x)),
    "logistic": _build_location_scale(lambda u: special.logit(u), lambda z: special.expit(z)),
    "gumbel": _build_location_scale(lambda u: -np.log(-np.log(u)), lambda z: np.exp(-np.exp(-z))),
    "laplace": _build_location_scale(
        lambda u: -np.sign(u - 0.5) * np.log1p(-2 * np.abs(u - 0.5)),
        lambda z: 0.5 - 0.5 * np.sign(z) * np.expm1(-np.abs(z)),
    ),
}

type Signature = Callable[..., tuple[Any, ...]]

# Each binds the arguments of a method, and returns the family and its parameters.
NUMPY_SIGNATURES: dict[str, Signature] = {
    **dict.fromkeys(
        ("random", "random_sample", "rand", "ranf", "sample"), lambda *_, **__: ("uniform", 0, 1)
    ),
    **dict.fromkeys(("standard_normal", "randn"), lambda *_, **__: ("normal", 0, 1)),
    "standard_exponential": lambda *_, **__: ("gamma", 1, 1),
    "standard_cauchy": lambda size=None: ("t", 1),
    "standard_t": lambda df, size=None: ("t", df),
    "standard_gamma": lambda shape, *_, **__: ("gamma", shape, 1),
    "uniform": lambda low=0, high=1, size=None: ("uniform", low, high),
    "normal": lambda loc=0, scale=1, size=None: ("normal", loc, scale),
    "lognormal": lambda mean=0, sigma=1, size=None: ("lognormal", mean, sigma),
    "multivariate_normal": lambda mean, cov, *_, **__: ("multivariate_normal", mean, cov),
    "exponential": lambda scale=1, size=None: ("gamma", 1, scale),
    "gamma": lambda shape, scale=1, size=None: ("gamma", shape, scale),
    "chisquare": lambda df, size=None: ("gamma", np.divide(df, 2), 2),
    "beta": lambda a, b, size=None: ("beta", a, b),
    "logistic": lambda loc=0, scale=1, size=None: ("logistic", loc, scale),
    "laplace": lambda loc=0, scale=1, size=None: ("laplace", loc, scale),
    "gumbel": lambda loc=0, scale=1, size=None: ("gumbel", loc, scale),
    "poisson": lambda lam=1, size=None: ("poisson", lam),
    "binomial": lambda n, p, size=None: ("binomial", n, p),
    **dict.fromkeys(
        ("integers", "randint"),
        lambda low, high=None, size=None, dtype=None, endpoint=False: (
            "integers",
            0 if high is None else low,
            np.add(low if high is None else high, endpoint),
        ),
    ),
}
STDLIB_SIGNATURES: dict[str, Signature] = {
    **dict.fromkeys(("gauss", "normalvariate"), lambda mu=0, sigma=1: ("normal", mu, sigma)),
    "random": lambda: ("uniform", 0, 1),
    "uniform": lambda a, b: ("uniform", a, b),
    "lognormvariate": lambda mu, sigma: ("lognormal", mu, sigma),
    "expovariate": lambda lambd=1: ("gamma", 1, 1 / lambd),
    "gammavariate": lambda alpha, beta: ("gamma", alpha, beta),
    "betavariate": lambda alpha, beta: ("beta", alpha, beta),
    "binomialvariate": lambda n=1, p=0.5: ("binomial", n, p),
    "randint": lambda a, b: ("integers", a, b + 1),
    "randrange": lambda start, stop=None: (
        ("integers", 0, start) if stop is None else ("integers", start, stop)
    ),
}
_SCIPY_SIGNATURES: dict[str, Signature] = {
    "norm": lambda loc, scale: ("normal", loc, scale),
    "uniform": lambda loc, scale: ("uniform", loc, np.add(loc, scale)),
    "bernoulli": lambda p, loc, scale: ("binomial", 1, p),
    "binom": lambda n, p, loc, scale: ("binomial", n, p),
    "poisson": lambda mu, loc, scale: ("poisson", mu),
    "randint": lambda low, high, loc, scale: ("integers", low, high),
}


def bind_scipy(
    owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Family | None, tuple[Any, ...]]:
    """Return the family of `owner.rvs(*args, **kwargs)` if it is not in `FAMILIES`, its name and its
    parameters.
    """
    keywords = {name: value for name, value in kwargs.items() if name not in ("size", "random_state")}
    if "multivariate_normal" in type(owner).__name__:
        frozen = owner(*args[:2], **keywords) if callable(owner) else owner
        return None, ("multivariate_normal", frozen.mean, frozen.cov)
    if hasattr(owner, "dist"):
        owner, args, keywords = owner.dist, owner.args, owner.kwds
    is_continuous = hasattr(owner, "pdf")
    shapes, loc, scale = owner._parse_args(*args[: owner.numargs + 1 + is_continuous], **keywords)
    if signature := _SCIPY_SIGNATURES.get(owner.name):
        return None, signature(*shapes, loc, scale)
    return _build_family(owner.ppf, owner.cdf) if is_continuous else None, (owner.name, *shapes, loc, scale)


def compute_support(
    family: str, parameters: tuple[Array, ...], shape: tuple[int, ...]
) -> tuple[Array, Array] | None:
    """Return the likely values of a discrete draw and their probabilities, along a new last axis."""
    steps = np.arange(MAX_SUPPORT_SIZE + 1.0)
    first, *others = (parameter[..., None] for parameter in parameters) if parameters else (steps,)
    if family == "integers":
        values = first + steps
        probabilities = (values < others[0]) / (others[0] - first)
    elif family == "poisson":
        values, probabilities = (
            steps,
            np.exp(special.xlogy(steps, first) - first - special.gammaln(steps + 1)),
        )
    elif family == "binomial":
        values, successes = steps, others[0] ** steps
        probabilities = (
            special.binom(first, steps) * successes * (1 - others[0]) ** np.maximum(first - steps, 0)
        )
    else:
        return None
    if np.abs(probabilities[..., :-1].sum(axis=-1) - 1).max() > _NEGLIGIBLE_PROBABILITY * MAX_SUPPORT_SIZE:
        return None
    size = (
        np.flatnonzero((probabilities > _NEGLIGIBLE_PROBABILITY).reshape(-1, steps.size).any(axis=0))[-1] + 1
    )
    return np.broadcast_to(values[..., :size], (*shape, size)), np.broadcast_to(
        probabilities[..., :size], (*shape, size)
    )
