"""Faults with a free parameter, faults in pairs, negligible regions, and large finite supports."""

import math

import numpy as np
import pytest
from scipy import special

import auditor

from .suite.case import GAMMA, NORMAL, POSITIVE, Model
from .suite.continuous import PRECISION, apply_metropolis_test, compute_posterior_mean

SQUARED = Model(
    GAMMA.covariate,
    lambda x, r: -0.5 * (r["y"] - 0.2 * x - 0.1 * r["x2"]) ** 2,
    POSITIVE,
    ({"y": 1.0},),
    {"x2": lambda x, r: x**2},
)
CONJUGATE_GAMMA = Model(lambda x, r: 2 * math.log(x) - x, lambda x, r: -r["y"] * x, POSITIVE, ({"y": 1.5},))


@pytest.mark.parametrize(
    ("model", "update", "cause", "message"),
    [
        (
            NORMAL,
            lambda x, r, rng: rng.normal(compute_posterior_mean(r), 2 * PRECISION**-0.5),
            "wrong-scale",
            "is 2 times",
        ),
        (
            NORMAL,
            lambda x, r, rng: rng.normal(compute_posterior_mean(r) + 0.25, PRECISION**-0.5),
            "wrong-location",
            "by 0.25",
        ),
        (
            CONJUGATE_GAMMA,
            lambda x, r, rng: rng.gamma(3, 2.5 / 100),
            "likelihood-misweighted",
            "wrong weight",
        ),
        (
            Model(CONJUGATE_GAMMA.covariate, lambda x, r: math.log(x) - 1.5 * x, POSITIVE, ({},)),
            lambda x, r, rng: rng.gamma(4, 2.5),
            "wrong-scale",
            "factor of 6.25",
        ),
    ],
)
def test_wrong_parameter_of_direct_draw_is_named(model, update, cause, message):
    (explanation,) = model.verify_update(update).records[0].explanations
    assert explanation.cause == cause
    assert message in explanation.message


def test_stale_scoring_and_missing_jacobian_are_both_named():
    def update(x, record, rng):
        new = apply_metropolis_test(SQUARED, x, x * rng.lognormal(0, 0.5), record, rng)
        record["x2"] = new**2
        return new

    assert SQUARED.verify_update(update).causes == ["stale-passive", "hastings-missing"]


def test_wrong_standard_deviation_and_missing_jacobian_are_both_named():
    def update(x, record, rng):
        proposed = x * rng.lognormal(0, 0.5)
        extra = GAMMA.likelihood(proposed, record) - GAMMA.likelihood(x, record)
        return apply_metropolis_test(GAMMA, x, proposed, record, rng, 0.7 * extra)

    assert GAMMA.verify_update(update).causes == ["hastings-missing", "likelihood-misweighted"]


def test_likelihood_lost_for_some_moves_is_named():
    def update(x, record, rng):
        proposed = rng.normal(x)
        change = NORMAL.likelihood(proposed, record) - NORMAL.likelihood(x, record)
        return apply_metropolis_test(NORMAL, x, proposed, record, rng, -change * (min(x, proposed) > 1))

    (explanation,) = NORMAL.verify_update(update).records[0].explanations
    assert explanation.cause == "likelihood-omitted"
    assert "for some moves" in explanation.message


@pytest.mark.parametrize(("bound", "verdict"), [(5.0, "pass"), (4.3, "fail")])
@pytest.mark.parametrize("is_direct", [False, True])
def test_unreachable_tail_fails_only_above_tolerance(bound, verdict, is_direct):
    def update(x, record, rng):
        mean, scale = compute_posterior_mean(record), PRECISION**-0.5
        if is_direct:
            return mean + scale * special.ndtri(rng.uniform(0, special.ndtr(bound)))
        proposed = rng.normal(x)
        return (
            x if proposed > mean + bound * scale else apply_metropolis_test(NORMAL, x, proposed, record, rng)
        )

    record = NORMAL.verify_update(update).records[0]
    assert (record.verdict, record.causes) == (verdict, ["unreachable"] * (verdict == "fail"))
    assert any("never reached" in note for note in record.notes) == (verdict == "pass")


@pytest.mark.parametrize(("level_count", "verdict"), [(16, "pass"), (12, "fail")])
def test_unreachable_levels_fail_only_above_tolerance(level_count, verdict):
    def update(x, record, rng):
        return rng.choice(level_count, p=special.softmax(-np.arange(level_count)))

    record = auditor.verify(
        update, covariate=lambda x, r: -x, likelihood=lambda x, r: 0, support=range(20)
    ).records[0]
    assert record.verdict == verdict
    assert any("never reached" in note for note in record.notes) == (verdict == "pass")


@pytest.mark.parametrize(("weight", "causes"), [(1, []), (0, ["likelihood-omitted"])])
def test_inferred_kernel_of_large_support_matches_closed_form(weight, causes):
    levels = np.arange(330)
    covariates, likelihoods = -0.5 * (levels / 80 - 2) ** 2, np.sin(levels / 20)
    log_weights = (covariates + weight * likelihoods).tolist()

    def update(x, record, rng):
        proposed = rng.integers(330)
        return proposed if math.log(rng.random()) < log_weights[proposed] - log_weights[x] else x

    report = auditor.verify(
        update,
        covariate=lambda x, r: covariates[x],
        likelihood=lambda x, r: likelihoods[x],
        support=range(330),
    )
    assert (report.method, report.causes) == ("exact", causes)
    assert report.calls < 330**2 / 4
    expected = np.exp(np.minimum(-np.subtract.outer(log_weights, log_weights), 0)) / 330
    np.testing.assert_allclose(
        report.records[0].kernel, expected + np.diag(1 - expected.sum(axis=1)), atol=1e-12
    )


def test_large_support_with_deviating_pairs_is_not_inferred():
    def update(x, record, rng):
        proposed = rng.integers(330)
        return proposed if rng.random() < (0.5 if proposed == x + 7 else 1) else x

    report = auditor.verify(update, covariate=lambda x, r: 0, likelihood=lambda x, r: 0, support=range(330))
    assert report.method == "statistical"
