"""Labelled updates on intervals."""

import math
import random

import numpy as np
from scipy import stats

from .case import GAMMA, NORMAL, REAL_LINE, SHARE, Cases, Model

CASES = Cases()
register_update = CASES.register_update
HASTINGS_EXPONENT = {None: 1, "missing": 0, "inverted": -1}
PRECISION = 1 + 0.7**2 / 1.5**2


def apply_metropolis_test(model, x, proposed, record, rng, hastings=0.0):
    if not model.support.low < proposed < model.support.high:
        return x
    ratio = model.compute_log_target(proposed, record) - model.compute_log_target(x, record) + hastings
    return proposed if np.log(rng.random()) < ratio else x


def compute_posterior_mean(record):
    return (1 + 0.7 * record["y"] / 1.5**2) / PRECISION


def compute_normal_cdf(z):
    return 0.5 * math.erfc(-z / math.sqrt(2))


@register_update(NORMAL, "pointwise", no_likelihood="likelihood-omitted", unit_sd="likelihood-misweighted")
def propose_normal_step(x, record, rng, fault):
    def compute_log_density(value):
        weight = {None: 1, "no_likelihood": 0, "unit_sd": 1.5**2}[fault]
        return NORMAL.covariate(value, record) + weight * NORMAL.likelihood(value, record)

    proposed = x + random.gauss(0, 0.8)
    return (
        proposed
        if random.random() < math.exp(min(0, compute_log_density(proposed) - compute_log_density(x)))
        else x
    )


@register_update(NORMAL, "pointwise", off_centre="hastings-missing")
def propose_uniform_step(x, record, rng, fault):
    return apply_metropolis_test(NORMAL, x, x + rng.uniform(-0.5, 0.501 if fault else 0.5), record, rng)


@register_update(GAMMA, "pointwise", missing="hastings-missing", inverted="hastings-inverted")
def propose_log_scale_step(x, record, rng, fault):
    proposed = np.exp(np.log(x) + 0.4 * np.random.randn())
    return apply_metropolis_test(
        GAMMA, x, proposed, record, np.random, HASTINGS_EXPONENT[fault] * np.log(proposed / x)
    )


@register_update(SHARE, "pointwise", missing="hastings-missing")
def propose_logit_scale_step(x, record, rng, fault):
    proposed = 1 / (1 + np.exp(-np.log(x / (1 - x)) - rng.normal()))
    return apply_metropolis_test(
        SHARE,
        x,
        proposed,
        record,
        rng,
        HASTINGS_EXPONENT[fault] * np.log(proposed * (1 - proposed) / x / (1 - x)),
    )


@register_update(GAMMA, "pointwise", slightly_off="any")
def propose_from_gamma(x, record, rng, fault):
    def compute_log_proposal(end, start):
        return 4 * np.log(end) - 5 * end / start - 5 * np.log(start)

    proposed = rng.gamma(5, x / 5 * (1.001 if fault else 1))
    return apply_metropolis_test(
        GAMMA, x, proposed, record, rng, compute_log_proposal(x, proposed) - compute_log_proposal(proposed, x)
    )


@register_update(SHARE, "pointwise", inverted="hastings-inverted")
def propose_from_beta(x, record, rng, fault):
    def compute_log_proposal(end, start):
        a, b = 1 + 6 * start, 7 - 6 * start
        return (a - 1) * np.log(end) + (b - 1) * np.log1p(-end) - math.lgamma(a) - math.lgamma(b)

    proposed = rng.beta(1 + 6 * x, 7 - 6 * x)
    return apply_metropolis_test(
        SHARE,
        x,
        proposed,
        record,
        rng,
        HASTINGS_EXPONENT[fault] * (compute_log_proposal(x, proposed) - compute_log_proposal(proposed, x)),
    )


FROZEN = stats.norm(1, 1)


@register_update(NORMAL, "pointwise", twice="covariate-counted-twice")
def propose_from_frozen_distribution(x, record, rng, fault):
    proposed = FROZEN.rvs()
    hastings = NORMAL.covariate(x, record) - NORMAL.covariate(proposed, record)
    return apply_metropolis_test(NORMAL, x, proposed, record, rng, 0 if fault else hastings)


@register_update(NORMAL, "pointwise", missing="hastings-missing")
def propose_langevin_step(x, record, rng, fault):
    def compute_proposal_mean(value):
        return value - 0.3 * PRECISION * (value - compute_posterior_mean(record))

    proposed = compute_proposal_mean(x) + math.sqrt(0.6) * rng.standard_normal()
    hastings = ((proposed - compute_proposal_mean(x)) ** 2 - (x - compute_proposal_mean(proposed)) ** 2) / 1.2
    return apply_metropolis_test(NORMAL, x, proposed, record, rng, HASTINGS_EXPONENT[fault] * hastings)


@register_update(SHARE, "pointwise", clipped="point-mass")
def reflect_proposal(x, record, rng, fault):
    proposed = x + rng.normal(0, 0.4)
    proposed = np.clip(proposed, 0.01, 0.99) if fault else 1 - abs(proposed % 2 - 1)
    return apply_metropolis_test(SHARE, x, proposed, record, rng)


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def redraw_until_positive(x, record, rng, fault):
    proposed = rng.normal(x, 1.2)
    while proposed <= 0:
        proposed = rng.normal(x, 1.2)
    return apply_metropolis_test(
        GAMMA,
        x,
        proposed,
        record,
        rng,
        HASTINGS_EXPONENT[fault] * math.log(compute_normal_cdf(x / 1.2) / compute_normal_cdf(proposed / 1.2)),
    )


@register_update(NORMAL, "pointwise", variance_for_sd="any", no_likelihood="likelihood-omitted")
def draw_conjugate_normal(x, record, rng, fault):
    if fault == "no_likelihood":
        return rng.normal(1, 1)
    return rng.normal(compute_posterior_mean(record), PRECISION ** (-1 if fault else -0.5))


@register_update(
    NORMAL, "pointwise", low_bound="rejection-bound-too-low", keeps_rejected="rejected-proposal-kept"
)
def sample_normal_by_rejection(x, record, rng, fault):
    for _ in range(5 if fault == "keeps_rejected" else 1_000):
        proposed = rng.normal(1, 1)
        if rng.random() < math.exp(NORMAL.likelihood(proposed, record)) / (
            0.8 if fault == "low_bound" else 1
        ):
            break
    return proposed


@register_update(NORMAL, "pointwise", one_sided="unreachable", no_far_tail="unreachable")
def propose_cauchy_step(x, record, rng, fault):
    proposed = x * math.exp(rng.normal()) if fault == "one_sided" else x + rng.standard_cauchy()
    if fault == "no_far_tail" and proposed > 4.5:
        return x
    return apply_metropolis_test(
        NORMAL, x, proposed, record, rng, math.log(proposed / x) if fault == "one_sided" else 0
    )


@register_update(NORMAL, "pointwise", depends_on_x="hastings-missing")
def mix_step_sizes(x, record, rng, fault):
    wide = rng.random() < (0.2 + 0.5 * (x > 1) if fault else 0.3)
    return apply_metropolis_test(NORMAL, x, rng.normal(x, 3.0 if wide else 0.3), record, rng)


@register_update(NORMAL, "pointwise", slightly_wide="any")
def draw_autoregressive_step(x, record, rng, fault):
    mean = compute_posterior_mean(record)
    return mean + 0.6 * (x - mean) + rng.normal() * 0.8 / math.sqrt(PRECISION) * (1.001 if fault else 1)


@register_update(NORMAL, "statistical")
def rotate_quantile(x, record, rng, fault):
    """A correct update that is not reversible."""
    mean, sd = compute_posterior_mean(record), PRECISION**-0.5
    return mean + sd * stats.norm._ppf((compute_normal_cdf((x - mean) / sd) + rng.uniform(0, 0.4)) % 1)


@register_update(GAMMA, None, missing="hastings-missing")
def repeat_log_scale_steps(x, record, rng, fault):
    for _ in range(3):
        proposed = x * rng.lognormal(0, 0.5)
        x = apply_metropolis_test(
            GAMMA, x, proposed, record, rng, HASTINGS_EXPONENT[fault] * math.log(proposed / x)
        )
    return x


@register_update(NORMAL, "statistical", no_likelihood="likelihood-omitted")
def sample_slice(x, record, rng, fault):
    compute_log_density = NORMAL.covariate if fault else NORMAL.compute_log_target
    level = compute_log_density(x, record) - rng.exponential()
    left = x - 6 * rng.random()
    right = left + 6
    while True:
        proposed = rng.uniform(left, right)
        if compute_log_density(proposed, record) > level:
            return proposed
        left, right = (proposed, right) if proposed < x else (left, proposed)


QUADRATIC = Model(
    NORMAL.covariate,
    lambda x, r: -0.5 * (r["y"] - 0.5 * r["x2"]) ** 2,
    REAL_LINE,
    ({"y": 1.0},),
    {"x2": lambda x, r: x**2},
)


@register_update(
    QUADRATIC,
    "pointwise",
    not_refreshed="stale-passive",
    scored_stale="stale-passive",
    centred="transform-mismatch",
)
def refresh_squared_passive(x, record, rng, fault):
    proposed = rng.normal(x, 1)
    trial = record if fault == "scored_stale" else {**record, "x2": proposed**2}
    new = (
        proposed
        if np.log(rng.random())
        < QUADRATIC.compute_log_target(proposed, trial) - QUADRATIC.compute_log_target(x, record)
        else x
    )
    record["x2"] = {"not_refreshed": x, "centred": new - 1}.get(fault, new) ** 2
    return new
