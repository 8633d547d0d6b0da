"""Each signature in the catalog gives the distribution that its library gives."""

import math
import random
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

from auditor.catalog.signatures import NUMPY_DRAWS, SCIPY_DISTRIBUTIONS, STDLIB_DRAWS


def sample_parameters(signature, rng):
    """Return valid values, by the library's parameter names."""
    discrete = signature.family.discrete
    values = {}
    for name in signature.parameters:
        if name in ("p", "mode") or (name, signature.family.name) == ("c", "triangular"):
            values[name] = rng.uniform(0.1, 0.9)
        elif name == "n" or (discrete and name in ("high", "b", "stop")):
            values[name] = rng.randint(4, 12)
        elif discrete and name in ("loc", "low", "a", "start"):
            values[name] = rng.randint(-3, 2)
        elif name in ("loc", "low", "left") or (
            name == "a" and signature.family.name.startswith(("tr", "un"))
        ):
            values[name] = rng.uniform(-2, 0)
        else:
            values[name] = rng.uniform(1, 4)
    return values


@pytest.mark.parametrize("name", SCIPY_DISTRIBUTIONS)
def test_log_densities_and_supports_are_scipys(name):
    signature, rng = SCIPY_DISTRIBUTIONS[name], random.Random(name)
    for _ in range(8):
        values = sample_parameters(signature, rng).values()
        distribution, oracle = signature.build_distribution(*values), getattr(stats, name)(*values)
        log_density = oracle.logpmf if signature.family.discrete else oracle.logpdf
        random_points = [
            rng.randint(-5, 15) if signature.family.discrete else rng.uniform(-6, 12) for _ in range(10)
        ]
        points = [*oracle.rvs(size=10, random_state=rng.randrange(2**32)).tolist(), *random_points]
        assert [distribution.log_density(x) for x in points] == pytest.approx(
            log_density(points), rel=1e-8, abs=1e-9
        )
        if name != "multivariate_normal":
            assert distribution.support == pytest.approx(oracle.support())


@pytest.mark.parametrize("name", SCIPY_DISTRIBUTIONS)
def test_parameters_have_scipys_names_and_defaults(name):
    signature = SCIPY_DISTRIBUTIONS[name]
    values = sample_parameters(signature, random.Random(name))
    required = {key: value for key, value in values.items() if signature.parameters[key] is None}
    for arguments in (values, required):
        distribution, oracle = (
            signature.build_distribution(*(signature.parameters | arguments).values()),
            getattr(stats, name)(**arguments),
        )
        x = float(oracle.rvs(random_state=1))
        assert distribution.log_density(x) == pytest.approx(
            (oracle.logpmf if distribution.family.discrete else oracle.logpdf)(x)
        )


def assert_sample_matches(sample, distribution):
    """Assert that the mass between the sample's quantiles equals the fraction of the sample there."""
    edges = np.unique(np.quantile(sample, np.linspace(0.1, 0.9, 5), method="lower"))
    for low, high in pairwise(edges):
        width = 1 if distribution.family.discrete else (high - low) / 100
        points = (
            np.arange(low + 1, high + 1)
            if distribution.family.discrete
            else low + width * (np.arange(100) + 0.5)
        )
        mass = width * sum(math.exp(distribution.log_density(float(x))) for x in points)
        assert mass == pytest.approx(np.mean((sample > low) & (sample <= high)), abs=0.015)
    assert len(edges) > 1
    assert distribution.support[0] <= sample.min() <= sample.max() <= distribution.support[1]


@pytest.mark.parametrize("name", NUMPY_DRAWS)
def test_numpy_draws_follow_their_distributions(name):
    signature = NUMPY_DRAWS[name]
    values = sample_parameters(signature, random.Random(name))
    np.random.seed(0)
    draw = getattr(np.random.default_rng(0), name, None) or getattr(np.random, name)
    if name == "multivariate_normal":
        sample = draw(mean=[values["mean"]], cov=[[values["cov"]]], size=20_000)[:, 0]
    else:
        sample = draw(**values, size=20_000) if values else draw(20_000)
    assert_sample_matches(sample, signature.build_distribution(*values.values()))


@pytest.mark.parametrize("name", STDLIB_DRAWS)
def test_standard_library_draws_follow_their_distributions(name):
    signature, rng = STDLIB_DRAWS[name], random.Random(name)
    values = sample_parameters(signature, rng)
    sample = np.array([getattr(rng, name)(**values) for _ in range(20_000)])
    assert_sample_matches(sample, signature.build_distribution(*values.values()))
