"""Compares measured densities with scipy's, and checks the calibration of the statistical method."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import auditor
from auditor.verifier.model import RecordModel
from auditor.verifier.targets import ContinuousTarget

from .suite import continuous
from .suite.case import GAMMA, NORMAL


@pytest.mark.parametrize(
    "distribution",
    [stats.norm(170, 0.01), stats.gamma(0.4, scale=1e6), stats.beta(0.5, 3), stats.t(2)],
    ids=str,
)
def test_grid_quantiles_match_scipy(distribution):
    with np.errstate(all="ignore"):
        model = RecordModel(lambda x, record: distribution.logpdf(x), lambda x, record: 5.0, {}, {})
        target = ContinuousTarget(model, auditor.Interval(*map(float, distribution.support())))
        target.refine_grid(0.004)
    probabilities = np.array([0.01, 0.2, 0.5, 0.9, 0.99])
    np.testing.assert_allclose(
        distribution.cdf(target.compute_quantile(probabilities)), probabilities, atol=1e-3
    )


def test_direct_draw_table_contains_its_density():
    record = GAMMA.verify_update(lambda x, record, rng: rng.gamma(2.5, 0.9)).records[0]
    values, densities = np.array([(row.value, row.update) for row in record.rows]).T
    np.testing.assert_allclose(densities, stats.gamma.pdf(values, 2.5, scale=0.9), rtol=1e-6)


def test_random_walk_table_shows_missing_jacobian():
    record = GAMMA.verify_update(
        lambda x, record, rng: continuous.propose_log_scale_step(x, record, rng, "missing")
    ).records[0]
    assert record.rows
    for (current, proposed), covariate, likelihood, expected_ratio, actual_ratio in record.rows:
        assert actual_ratio == pytest.approx(covariate + likelihood, abs=1e-6)
        assert expected_ratio - actual_ratio == pytest.approx(math.log(proposed / current), abs=1e-6)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    shape=st.floats(0.5, 40),
    log_scale=st.floats(-6, 6),
    step=st.floats(0.02, 3),
    noise=st.sampled_from(["normal", "laplace", "logistic"]),
    power=st.sampled_from([1, 1, 0, -1, 1.001]),
)
def test_generated_log_scale_proposals_get_expected_verdict(shape, log_scale, step, noise, power):
    def covariate(x, record):
        return (shape - 1) * np.log(x)

    def likelihood(x, record):
        return -x / 10**log_scale

    def update(x, record, rng):
        proposed = x * np.exp(getattr(rng, noise)(0, step))
        change = sum(f(proposed, record) - f(x, record) for f in (covariate, likelihood))
        return proposed if np.log(rng.random()) < change + power * np.log(proposed / x) else x

    report = auditor.verify(update, covariate=covariate, likelihood=likelihood, support=GAMMA.support)
    assert (report.verdict, report.method) == ("pass" if power == 1 else "fail", "pointwise"), report
    if power in (0, -1):
        assert ("hastings-missing", "hastings-inverted")[-power] in report.causes


def build_normal_sum_update(shift):
    def update(x, record, rng):
        noise = rng.normal(size=4).sum() / 2
        return continuous.compute_posterior_mean(record) + (noise + shift) * continuous.PRECISION**-0.5

    return update


def test_statistical_method_is_seeded_and_detects_stated_error():
    first, repeated, other = (
        NORMAL.verify_update(build_normal_sum_update(0), seed=seed).records[0] for seed in (1, 1, 2)
    )
    assert (first.verdict, first.method, first.false_alarm_rate) == ("pass", "statistical", 1e-5)
    assert first.rows == repeated.rows != other.rows
    shift = 2 * stats.norm.ppf(0.5 + first.detectable_error / 2)
    assert NORMAL.verify_update(build_normal_sum_update(shift)).verdict == "fail"


def test_statistical_method_detects_update_that_keeps_its_sign():
    def update(x, record, rng):
        for _ in range(2):
            proposed = x * math.exp(rng.normal() + rng.normal())
            x = continuous.apply_metropolis_test(NORMAL, x, proposed, record, rng, math.log(proposed / x))
        return x

    report = NORMAL.verify_update(update)
    assert (report.method, report.causes) == ("statistical", ["unreachable"])
