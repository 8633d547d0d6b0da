"""Faulty updates that scripted draws or short chains could hide never pass."""

import math
import random

import numpy as np
import pytest
from scipy import stats

from .suite.case import GAMMA, LEVELS, NORMAL
from .suite.continuous import apply_metropolis_test
from .suite.finite import compute_posterior


def apply_level_test(x, proposed, record, rng):
    log_ratio = LEVELS.compute_log_target(proposed, record) - LEVELS.compute_log_target(x, record)
    return proposed if math.log(rng.random()) < log_ratio else x


@pytest.mark.parametrize(
    "draw_step",
    [
        lambda: stats.norm.rvs(random_state=42),
        lambda: stats.t(5).rvs(random_state=42),
        lambda: stats.multivariate_normal([0]).rvs(random_state=42),
        lambda: np.random.default_rng(42).normal(),
        lambda: random.Random(42).gauss(),
    ],
)
def test_constant_continuous_proposal_fails(draw_step):
    report = NORMAL.verify_update(
        lambda x, record, rng: apply_metropolis_test(NORMAL, x, x + draw_step(), record, rng)
    )
    assert report.verdict == "fail"
    assert "seeds a generator" in report.records[0].notes[0]


def test_constant_discrete_proposal_fails():
    def update(x, record, rng):
        return apply_level_test(x, int(stats.randint.rvs(0, 5, random_state=42)), record, rng)

    assert LEVELS.verify_update(update).verdict == "fail"


def test_constant_seed_on_one_branch_fails():
    def update(x, record, rng):
        generator = np.random.default_rng(3) if x == 4 else rng
        return apply_level_test(x, int(generator.integers(5)), record, rng)

    assert LEVELS.verify_update(update).verdict == "fail"


LEVEL_COLUMN = np.arange(5).reshape(-1, 1)


@pytest.mark.parametrize(
    ("draw_level", "error_type"),
    [
        (
            lambda rng: np.random.choice(LEVEL_COLUMN, p=compute_posterior(LEVELS.records[0])).item(),
            ValueError,
        ),
        (lambda rng: random.sample(np.arange(5), 1)[0], TypeError),
        (lambda rng: random.randrange(5.0), TypeError),
        (lambda rng: rng.integers(0, 5, size=1.0)[0], TypeError),
        (lambda rng: np.random.randint(5, dtype=float), TypeError),
        (lambda rng: np.random.choice(5, axis=0), TypeError),
    ],
)
def test_call_that_the_library_rejects_is_reported_as_raising(draw_level, error_type):
    with pytest.raises(error_type):
        draw_level(np.random.default_rng(0))
    report = LEVELS.verify_update(
        lambda x, record, rng: apply_level_test(x, int(draw_level(rng)), record, rng)
    )
    assert report.causes == ["raises"]
    assert error_type.__name__ in report.records[0].explanations[0].message


def apply_covariate_test(x, proposed, record, rng):
    log_ratio = NORMAL.covariate(proposed, record) - NORMAL.covariate(x, record)
    return proposed if math.log(rng.random()) < log_ratio else x


@pytest.mark.parametrize(
    "propose",
    [
        lambda x, rng: x + 0.03 * rng.normal() / math.sqrt(rng.chisquare(5) / 5),
        lambda x, rng: float(np.float32(x + 0.03 * rng.normal())),
        lambda x, rng: x + 0.01 * rng.vonmises(0, 1),
    ],
    ids=["student", "float32", "vonmises"],
)
def test_omitted_likelihood_with_small_steps_does_not_pass(propose):
    report = NORMAL.verify_update(
        lambda x, record, rng: apply_covariate_test(x, propose(x, rng), record, rng)
    )
    assert report.verdict != "pass"


def test_missing_jacobian_with_small_random_steps_does_not_pass():
    def update(x, record, rng):
        return apply_metropolis_test(
            GAMMA, x, x * math.exp(rng.uniform(0.01, 0.03) * rng.normal()), record, rng
        )

    assert GAMMA.verify_update(update).verdict != "pass"


@pytest.mark.parametrize(("scale", "verdict"), [(0.01, "inconclusive"), (0.25, "pass")])
def test_statistical_pass_requires_chains_that_mix(scale, verdict):
    def update(x, record, rng):
        return apply_metropolis_test(NORMAL, x, x + scale * rng.vonmises(0, 1), record, rng)

    report = NORMAL.verify_update(update)
    assert (report.verdict, report.method) == (verdict, "statistical")
    assert ("not moved far enough" in report.records[0].summary) == (verdict == "inconclusive")
