"""Updates from substantive-model-compatible imputation, with realistic models."""

import math
import random
from math import exp, log

import numpy as np
import pandas as pd
from scipy import special, stats

import auditor

from .case import COUNT, GAMMA, LEVELS, NORMAL, PRIOR, REAL_LINE, SHARE, Cases, Model
from .continuous import (
    HASTINGS_EXPONENT,
    PRECISION,
    apply_metropolis_test,
    compute_normal_cdf,
    compute_posterior_mean,
)
from .finite import compute_posterior

CASES = Cases()
register_update = CASES.register_update

COX = Model(
    lambda x, r: -0.5 * (x - 0.4 * r["z"]) ** 2,
    lambda x, r: r["d"] * 0.7 * x - r["h"] * np.exp(0.7 * x),
    REAL_LINE,
    ({"z": 1, "d": 0, "h": 0.6}, {"z": -1, "d": 1, "h": 0.1}),
)


@register_update(COX, "pointwise", censored_skipped="likelihood-omitted", short_cap="rejected-proposal-kept")
def reject_by_cox_likelihood(x, record, rng, fault):
    for _ in range(20 if fault == "short_cap" else 1_000):
        proposed = rng.normal(0.4 * record["z"])
        hazard = record["h"] * exp(0.7 * proposed)
        probability = (
            hazard * exp(1 - hazard) if record["d"] else 1 if fault == "censored_skipped" else exp(-hazard)
        )
        if rng.uniform() <= probability:
            break
    return proposed


PRECISE = Model(
    lambda x, r: -0.5 * ((x - 27) / 5) ** 2,
    lambda x, r: -0.5 * ((r["y"] - 2 * x) / 0.05) ** 2,
    REAL_LINE,
    ({"y": 70},),
)


@register_update(PRECISE, None, low_cap="any")
def reject_with_low_acceptance(x, record, rng, fault):
    for _ in range(1_000 if fault else 100_000):
        proposed = rng.normal(27, 5)
        if np.log(rng.random()) < PRECISE.likelihood(proposed, record):
            break
    return proposed


@register_update(PRECISE, "pointwise", twice="covariate-counted-twice")
def propose_independently_with_low_acceptance(x, record, rng, fault):
    proposed = rng.normal(27, 5)
    compute_log_density = PRECISE.compute_log_target if fault else PRECISE.likelihood
    return (
        proposed
        if np.log(rng.random()) < compute_log_density(proposed, record) - compute_log_density(x, record)
        else x
    )


@register_update(PRECISE, "pointwise", no_covariate="covariate-omitted")
def propose_step_wider_than_target(x, record, rng, fault):
    proposed = rng.normal(x, 5)
    compute_log_density = PRECISE.likelihood if fault else PRECISE.compute_log_target
    return (
        proposed
        if rng.random() < np.exp(compute_log_density(proposed, record) - compute_log_density(x, record))
        else x
    )


@register_update(NORMAL, "pointwise", no_likelihood="likelihood-omitted")
def propose_step_narrower_than_target(x, record, rng, fault):
    proposed = rng.normal(x, 1e-3)
    compute_log_density = NORMAL.covariate if fault else NORMAL.compute_log_target
    return (
        proposed
        if rng.random() < np.exp(compute_log_density(proposed, record) - compute_log_density(x, record))
        else x
    )


LOGISTIC = Model(
    lambda x, r: np.log(stats.norm.pdf(x, 120, 15)),
    lambda x, r: np.log(special.expit((2 * r["y"] - 1) * 0.05 * (x - 125))),
    auditor.Interval(60, 220),
    ({"y": 1},),
)


@register_update(LOGISTIC, "pointwise", clipped="point-mass", one_bounce="any")
def reflect_blood_pressure(x, record, rng, fault):
    proposed = x + 40 * rng.standard_normal()
    if fault == "clipped":
        proposed = min(max(proposed, 60), 220)
    elif fault:
        proposed = 120 - proposed if proposed < 60 else 430 - proposed if proposed > 220 else proposed
    while not 60 <= proposed <= 220:
        proposed = 120 - proposed if proposed < 60 else 440 - proposed
    return (
        proposed
        if np.log(rng.random())
        < LOGISTIC.compute_log_target(proposed, record) - LOGISTIC.compute_log_target(x, record)
        else x
    )


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def redraw_at_most_hundred_times(x, record, rng, fault):
    for _ in range(100):
        proposed = x + rng.uniform(-1.5, 1.5)
        if proposed > 0:
            break
    else:
        return x
    return apply_metropolis_test(
        GAMMA,
        x,
        proposed,
        record,
        rng,
        HASTINGS_EXPONENT[fault] * log(min(3, x + 1.5) / min(3, proposed + 1.5)),
    )


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def redraw_at_most_three_times(x, record, rng, fault):
    def compute_normalizer(value):
        return 1 + compute_normal_cdf(-value / 2) + compute_normal_cdf(-value / 2) ** 2

    for _ in range(3):
        proposed = rng.normal(x, 2)
        if proposed > 0:
            return apply_metropolis_test(
                GAMMA,
                x,
                proposed,
                record,
                rng,
                HASTINGS_EXPONENT[fault] * log(compute_normalizer(proposed) / compute_normalizer(x)),
            )
    return x


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def return_back_transformed_value(x, record, rng, fault):
    theta = np.log(x)
    proposed = theta + rng.normal(scale=0.6)

    def compute_log_density(value):
        return GAMMA.compute_log_target(np.exp(value), record) + HASTINGS_EXPONENT[fault] * value

    return np.exp(
        proposed
        if np.log(rng.uniform()) < compute_log_density(proposed) - compute_log_density(theta)
        else theta
    )


@register_update(NORMAL, "pointwise", missing="hastings-missing")
def step_on_standardized_scale(x, record, rng, fault):
    z = (x - 1000) / 37
    proposed = 0.9 * (z + 27) - 27 + 0.02 * rng.normal()
    hastings = ((proposed + 27 - 0.9 * (z + 27)) ** 2 - (z + 27 - 0.9 * (proposed + 27)) ** 2) / 0.0008
    ratio = (
        NORMAL.compute_log_target(proposed * 37 + 1000, record)
        - NORMAL.compute_log_target(x, record)
        + HASTINGS_EXPONENT[fault] * hastings
    )
    return (proposed if log(rng.random()) < ratio else z) * 37 + 1000


@register_update(NORMAL, "pointwise", no_likelihood="likelihood-omitted")
def multiply_step_by_indicator(x, record, rng, fault):
    step = rng.normal(size=1)
    compute_log_density = NORMAL.covariate if fault else NORMAL.compute_log_target
    return x + step * (
        rng.random(1) < np.exp(compute_log_density(x + step, record) - compute_log_density(x, record))
    )


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def reject_nan_ratio(x, record, rng, fault):
    def compute_log_density(value):
        return 2 * np.log(value) - 1.5 * value + GAMMA.likelihood(value, record)

    proposed = np.float64(rng.normal(x + 0.3, 1))
    hastings = ((proposed - x - 0.3) ** 2 - (x - proposed - 0.3) ** 2) / 2
    return (
        proposed
        if np.log(rng.random())
        < compute_log_density(proposed) - compute_log_density(x) + HASTINGS_EXPONENT[fault] * hastings
        else x
    )


@register_update(GAMMA, "pointwise", nan_accepts="outside-support")
def take_minimum_of_nan_ratio(x, record, rng, fault):
    proposed = np.float64(x + rng.normal())
    ratio = np.exp(
        2 * np.log(proposed / x)
        - 1.5 * (proposed - x)
        + GAMMA.likelihood(proposed, record)
        - GAMMA.likelihood(x, record)
    )
    return proposed if rng.random() < (min(1, ratio) if fault else min(ratio, 1)) else x


@register_update(NORMAL, None, coarse="any")
def propose_from_grid(x, record, rng, fault):
    grid = np.linspace(-7, 9, 41)
    weights = special.softmax(NORMAL.compute_log_target(grid, record))
    proposed = rng.choice(grid, p=weights) + rng.uniform(-0.2, 0.2)
    if fault:
        return proposed
    cell = np.abs(grid[:, None] - [x, proposed]).argmin(axis=0)
    return apply_metropolis_test(NORMAL, x, proposed, record, rng, log(weights[cell[0]] / weights[cell[1]]))


@register_update(NORMAL, None, five_candidates="any")
def resample_candidate_values(x, record, rng, fault):
    candidates = rng.normal(1, 1, 5)
    if not fault:
        candidates[0] = x
    return rng.choice(candidates, p=special.softmax(NORMAL.likelihood(candidates, record)))


@register_update(NORMAL, None, no_covariate="covariate-omitted")
def take_twenty_five_steps(x, record, rng, fault):
    compute_log_density = NORMAL.likelihood if fault else NORMAL.compute_log_target
    for _ in range(25):
        proposed = x + rng.normal()
        if log(rng.random()) < compute_log_density(proposed, record) - compute_log_density(x, record):
            x = proposed
    return x


@register_update(NORMAL, None, slightly_off="any")
def skip_uniform_when_ratio_exceeds_one(x, record, rng, fault):
    for _ in range(3):
        proposed = rng.normal(x + (0.001 if fault else 0))
        change = NORMAL.compute_log_target(proposed, record) - NORMAL.compute_log_target(x, record)
        if change >= 0 or rng.random() < exp(change):
            x = proposed
    return x


@register_update(SHARE, None, slightly_off="any")
def repeat_independence_proposals(x, record, rng, fault):
    for _ in range(4):
        proposed = rng.beta(1.5, 2.002 if fault else 2)
        if rng.random() < exp(SHARE.likelihood(proposed, record) - SHARE.likelihood(x, record)):
            x = proposed
    return x


@register_update(GAMMA, None, first_only="any")
def take_log_step_then_linear_step(x, record, rng, fault):
    proposed = x * exp(0.15 * rng.normal())
    x = apply_metropolis_test(GAMMA, x, proposed, record, rng, 0 if fault else log(proposed / x))
    return apply_metropolis_test(GAMMA, x, x + 2 * rng.normal(), record, rng)


@register_update(NORMAL, None, wrong_angle="any")
def sample_elliptical_slice(x, record, rng, fault):
    other, level = rng.normal(), NORMAL.likelihood(x, record) + log(rng.random())
    angle = rng.uniform(0, 2 * math.pi)
    low, high = angle - 2 * math.pi, angle
    while True:
        proposed = 1 + (x - 1) * math.cos(angle) + other * math.sin(angle) * (0.8 if fault else 1)
        if NORMAL.likelihood(proposed, record) > level:
            return proposed
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = rng.uniform(low, high)


@register_update(NORMAL, "pointwise", wrong_weights="any")
def draw_directly_or_stay(x, record, rng, fault):
    if rng.random() < (0.5 + 0.01 * (x > 1) if fault else 0.5):
        return x
    return compute_posterior_mean(record) + stats.norm.ppf(rng.random()) * PRECISION**-0.5


MIXED = Model(
    lambda x, r: np.logaddexp(log(0.7) - 0.5 * x**2, log(0.3 / 0.05) - 0.5 * ((x - 40) / 0.05) ** 2),
    lambda x, r: 0.0,
    REAL_LINE,
    ({},),
)


@register_update(MIXED, "pointwise", one_mode="any", weights="any")
def draw_mixture_with_distant_mode(x, record, rng, fault):
    first = rng.random() < {None: 0.7, "one_mode": 1, "weights": 0.701}[fault]
    return rng.normal(0, 1) if first else rng.normal(40, 0.05)


NEGATIVE = Model(
    lambda x, r: x, lambda x, r: -0.5 * (r["y"] - x) ** 2, auditor.Interval(-math.inf, 3), ({"y": 2},)
)


@register_update(NEGATIVE, "pointwise", inverted="hastings-inverted")
def step_below_upper_bound(x, record, rng, fault):
    proposed = 3 - (3 - x) * random.lognormvariate(0, 0.7)
    return apply_metropolis_test(
        NEGATIVE, x, proposed, record, random, HASTINGS_EXPONENT[fault] * log((3 - proposed) / (3 - x))
    )


INTERACTION = Model(
    lambda x, r: -0.5 * x * x,
    lambda x, r: -0.5 * (r["y"] - np.dot([0.5, 0.2], r["row"])) ** 2,
    REAL_LINE,
    ({"y": 1, "z": 2.0},),
    {"row": lambda x, r: np.array([x, x * r["z"]])},
)


@register_update(INTERACTION, "pointwise", half_restored="stale-passive")
def overwrite_design_row(x, record, rng, fault):
    before, proposed = INTERACTION.compute_log_target(x, record), rng.normal(x)
    record["row"][:] = proposed, proposed * record["z"]
    if log(rng.random()) < INTERACTION.compute_log_target(proposed, record) - before:
        return proposed
    record["row"][0] = x
    if not fault:
        record["row"][1] = x * record["z"]
    return x


EDUCATION = ["none", "school", "college"]
DUMMIES = Model(
    lambda x, r: -0.5 * EDUCATION.index(x),
    lambda x, r: -0.5 * (r["y"] - r["school"] - 2 * r["college"]) ** 2,
    EDUCATION,
    ({"y": 1.2},),
    {name: (lambda x, r, name=name: float(x == name)) for name in EDUCATION[1:]},
)


@register_update(DUMMIES, "exact", never_cleared="stale-passive", swapped="transform-mismatch")
def refresh_dummy_variables(x, record, rng, fault):
    scores = [-0.5 * k - 0.5 * (record["y"] - k) ** 2 for k in range(3)]
    new = rng.choice(EDUCATION, p=special.softmax(scores))
    if fault == "never_cleared":
        record[new] = 1
    else:
        record["school"], record["college"] = [new == "school", new == "college"][:: -1 if fault else 1]
    return new


DOSES = Model(lambda x, r: -x, lambda x, r: -((r["y"] - 3 * x) ** 2), np.linspace(0, 1, 11), ({"y": 1},))


@register_update(DOSES, "exact", clipped_unevenly="hastings-missing")
def step_between_decimal_levels(x, record, rng, fault):
    proposed = x + rng.choice([-0.2, -0.1, 0.1, 0.2])
    proposed = np.clip(proposed, 0, 1) if fault else proposed
    if not -0.01 < proposed < 1.01:
        return x
    return (
        proposed
        if rng.random()
        < exp(DOSES.compute_log_target(proposed, record) - DOSES.compute_log_target(x, record))
        else x
    )


OPEN_COUNT = Model(COUNT.covariate, COUNT.likelihood, range(40), COUNT.records)


@register_update(OPEN_COUNT, "exact", absorbed="any")
def propose_unbounded_count(x, record, rng, fault):
    proposed = rng.poisson(x if fault else x + 1)
    rate = (lambda v: v) if fault else (lambda v: v + 1)
    hastings = stats.poisson.logpmf([x, proposed], [rate(proposed), rate(x)]) @ [1, -1]
    return (
        proposed
        if np.log(rng.random())
        < COUNT.compute_log_target(proposed, record) - COUNT.compute_log_target(x, record) + hastings
        else x
    )


GAPPED = Model(lambda x, r: -math.inf if x == 2 else 0.0, LEVELS.likelihood, range(5), LEVELS.records)


@register_update(GAPPED, "exact", cannot_jump="unreachable")
def skip_impossible_level(x, record, rng, fault):
    proposed = x + rng.choice([-1, 1] if fault else [-2, -1, 1, 2])
    if proposed not in range(5):
        return x
    return (
        proposed
        if np.log(rng.random())
        < GAPPED.compute_log_target(proposed, record) - GAPPED.compute_log_target(x, record)
        else x
    )


@register_update(LEVELS, "exact", no_likelihood="likelihood-omitted")
def draw_sequential_bernoullis(x, record, rng, fault):
    left = list(compute_posterior(record, 1, not fault))
    for level in range(4):
        if rng.random() * sum(left[level:]) < left[level]:
            return level
    return 4


@register_update(LEVELS, "exact", unnormalised="any")
def subtract_weights_from_uniform(x, record, rng, fault):
    weights = 1.01 * compute_posterior(record)
    u = rng.uniform(0, 1 if fault else weights.sum())
    for level, weight in enumerate(weights):
        u -= weight
        if u <= 0:
            return level
    return 4


@register_update(LEVELS, None, wrong_cut="any")
def discretize_latent_normal(x, record, rng, fault):
    cuts = stats.norm.ppf(np.cumsum(compute_posterior(record))[:-1]) + (0.001 if fault else 0)
    return int(pd.cut([rng.normal()], [-np.inf, *cuts, np.inf], labels=False)[0])


@register_update(LEVELS, "exact", no_likelihood="likelihood-omitted")
def randomize_step_count(x, record, rng, fault):
    compute_log_density = LEVELS.covariate if fault else LEVELS.compute_log_target
    for _ in range(rng.integers(1, 4)):
        proposed = rng.integers(5)
        x = (
            proposed
            if rng.random() < exp(compute_log_density(proposed, record) - compute_log_density(x, record))
            else x
        )
    return x


@register_update(LEVELS, None, first_or_last="any")
def reject_batch_of_levels(x, record, rng, fault):
    proposed = rng.choice(5, 60, p=PRIOR)
    keep = rng.random(60) < np.exp(LEVELS.likelihood(proposed, record))
    return proposed[keep.argmax() - (1 if fault else 0)]
