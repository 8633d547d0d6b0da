"""The quantile maps and the recognition of scales, against SciPy and against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from auditor.tracer.runtime.distributions import FAMILIES, compute_support
from auditor.tracer.runtime.scales import TRANSFORMS, Scale, fit_scale

ORACLES = {
    "normal": lambda a, b: stats.norm(a, b),
    "lognormal": lambda a, b: stats.lognorm(b, scale=np.exp(a)),
    "gamma": lambda a, b: stats.gamma(a, scale=b),
    "beta": lambda a, b: stats.beta(a, b),
    "logistic": lambda a, b: stats.logistic(a, b),
    "gumbel": lambda a, b: stats.gumbel_r(a, b),
    "laplace": lambda a, b: stats.laplace(a, b),
}
QUICK = settings(max_examples=20, derandomize=True, deadline=None)


@pytest.mark.parametrize("name", ORACLES)
@QUICK
@given(st.floats(-3, 3), st.floats(1, 4), st.floats(1, 4))
def test_scores_map_to_the_quantiles_of_scipy(name, score, first, second):
    value = FAMILIES[name].compute_values(score, first, second)

    assert value == pytest.approx(ORACLES[name](first, second).ppf(stats.norm.cdf(score)), abs=1e-8)
    assert FAMILIES[name].compute_scores(value, first, second) == pytest.approx(score, abs=1e-7)


@pytest.mark.parametrize(
    ("family", "parameters", "oracle"),
    [
        ("poisson", [2.5], stats.poisson(2.5)),
        ("binomial", [4, 0.3], stats.binom(4, 0.3)),
        ("integers", [-1, 3], stats.randint(-1, 3)),
    ],
)
def test_support_has_the_probabilities_of_scipy(family, parameters, oracle):
    values, probabilities = compute_support(
        family, tuple(np.array(item, dtype=float) for item in parameters), ()
    )

    np.testing.assert_allclose(probabilities, oracle.pmf(values), atol=1e-12)
    assert probabilities.sum() == pytest.approx(1)


@QUICK
@given(st.sampled_from(sorted(TRANSFORMS)), st.floats(0.1, 50), st.floats(-50, 50))
def test_fitted_scale_inverts_new_values(transform, slope, offset):
    source, other = np.random.default_rng(0).uniform(0.05, 0.95, (2, 40))
    scale = Scale(transform, slope, offset)

    np.testing.assert_allclose(
        fit_scale(source, scale.apply(source)).invert(scale.apply(other)), other, rtol=1e-5
    )


@pytest.mark.filterwarnings("ignore:invalid value")
def test_unrelated_vector_has_no_scale():
    assert fit_scale(*np.random.default_rng(0).uniform(1, 2, (2, 40))) is None
