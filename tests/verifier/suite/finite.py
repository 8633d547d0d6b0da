"""Labelled updates on finite supports."""

import bisect
import itertools
import math
import random

import numpy as np
import pandas as pd
from scipy import stats

from .case import COUNT, LEVELS, PRIOR, Cases, Model

CASES = Cases()
register_update = CASES.register_update
compute_log_covariate, compute_log_likelihood = LEVELS.covariate, LEVELS.likelihood
compute_log_target = LEVELS.compute_log_target
MODULE_GENERATOR = np.random.default_rng(1)


def compute_posterior(record, covariate=1, likelihood=1):
    weights = np.exp(
        [
            covariate * compute_log_covariate(k, record) + likelihood * compute_log_likelihood(k, record)
            for k in range(5)
        ]
    )
    return weights / weights.sum()


@register_update(LEVELS, "exact", no_likelihood="likelihood-omitted", no_covariate="covariate-omitted")
def draw_weighted_choice(x, record, rng, fault):
    return rng.choice(5, p=compute_posterior(record, fault != "no_covariate", fault != "no_likelihood"))


@register_update(LEVELS, "exact", unit_sd="likelihood-misweighted")
def draw_multinomial_level(x, record, rng, fault):
    weights = PRIOR * stats.norm.pdf(record["y"], 0.8 * np.arange(5), 1 if fault else 1.3)
    return np.random.multinomial(1, weights / weights.sum()).argmax()


@register_update(LEVELS, "exact", off_by_one="unreachable")
def invert_cdf(x, record, rng, fault):
    index = int(np.searchsorted(np.cumsum(compute_posterior(record)), rng.random()))
    return min(index, 3) if fault else index


@register_update(LEVELS, "exact")
def bisect_cumulative_weights(x, record, rng, fault):
    return bisect.bisect(list(itertools.accumulate(compute_posterior(record))), random.random())


@register_update(LEVELS, "exact", twice="covariate-counted-twice")
def propose_from_covariate_model(x, record, rng, fault):
    proposed = MODULE_GENERATOR.choice(5, p=PRIOR)
    compute_log_density = compute_log_target if fault else compute_log_likelihood
    return (
        proposed
        if MODULE_GENERATOR.random()
        < np.exp(compute_log_density(proposed, record) - compute_log_density(x, record))
        else x
    )


@register_update(LEVELS, "exact", slightly_off="any")
def propose_nearly_uniform_level(x, record, rng, fault):
    proposed = rng.choice(5, p=[0.2002, 0.1998, 0.2, 0.2, 0.2] if fault else [0.2] * 5)
    return (
        proposed
        if math.log(rng.random()) < compute_log_target(proposed, record) - compute_log_target(x, record)
        else x
    )


@register_update(LEVELS, "exact", no_check="outside-support", even_steps="unreachable")
def accept_by_exponential_draw(x, record, rng, fault):
    proposed = x + rng.choice([-2, 2] if fault == "even_steps" else [-1, 1])
    if not 0 <= proposed <= 4:
        return proposed if fault == "no_check" else x
    return (
        proposed
        if rng.exponential() > compute_log_target(x, record) - compute_log_target(proposed, record)
        else x
    )


@register_update(LEVELS, "exact", missing="hastings-missing", inverted="hastings-inverted")
def accept_by_bernoulli_draw(x, record, rng, fault):
    def list_neighbours(k):
        return [j for j in (k - 1, k + 1) if 0 <= j <= 4]

    proposed = random.choice(list_neighbours(x))
    hastings = (len(list_neighbours(x)) / len(list_neighbours(proposed))) ** {
        None: 1,
        "missing": 0,
        "inverted": -1,
    }[fault]
    ratio = math.exp(compute_log_target(proposed, record) - compute_log_target(x, record)) * hastings
    return proposed if stats.bernoulli.rvs(min(1, ratio)) else x


@register_update(COUNT, "exact", missing="hastings-missing")
def propose_from_poisson(x, record, rng, fault):
    def compute_log_proposal(end, start):
        return end * math.log(start + 0.5) - start - math.lgamma(end + 1)

    proposed = rng.poisson(x + 0.5)
    if proposed >= 25:
        return x
    hastings = 0 if fault else compute_log_proposal(x, proposed) - compute_log_proposal(proposed, x)
    ratio = COUNT.compute_log_target(proposed, record) - COUNT.compute_log_target(x, record) + hastings
    return proposed if np.log(rng.uniform()) < ratio else x


@register_update(LEVELS, "exact", low_bound="rejection-bound-too-low")
def sample_level_by_rejection(x, record, rng, fault):
    while True:
        proposed = rng.choice(5, p=PRIOR)
        if rng.random() * (0.7 if fault else 1) < math.exp(compute_log_likelihood(proposed, record)):
            return proposed


@register_update(LEVELS, "exact", keeps_rejected="rejected-proposal-kept")
def limit_rejection_attempts(x, record, rng, fault):
    for _ in range(6):
        proposed = rng.choice(5, p=PRIOR)
        if rng.random() < math.exp(compute_log_likelihood(proposed, record)):
            return proposed
    return proposed if fault else x


@register_update(LEVELS, "exact", missing="hastings-missing")
def redraw_until_valid(x, record, rng, fault):
    proposed = -1
    while not 0 <= proposed <= 4:
        proposed = x + random.choice([-1, 1])
    hastings = 1 if fault else (2 - (x in (0, 4))) / (2 - (proposed in (0, 4)))
    ratio = math.exp(compute_log_target(proposed, record) - compute_log_target(x, record)) * hastings
    return proposed if random.random() < ratio else x


@register_update(LEVELS, "exact", stale_cache="any")
def repeat_uniform_proposals(x, record, rng, fault):
    current = compute_log_target(x, record)
    for _ in range(4):
        proposed = rng.randint(5)
        proposed_density = compute_log_target(proposed, record)
        if np.log(rng.rand()) < proposed_density - current:
            x, current = proposed, current if fault else proposed_density
    return x


@register_update(LEVELS, "exact", skips_a_pair="unreachable")
def sweep_adjacent_pairs(x, record, rng, fault):
    """A correct update that is not reversible."""
    for low in range(3 if fault else 4):
        if x in (low, low + 1):
            proposed = 2 * low + 1 - x
            if rng.random() < 1 / (
                1 + math.exp(compute_log_target(x, record) - compute_log_target(proposed, record))
            ):
                x = proposed
    return x


@register_update(LEVELS, "exact", no_covariate="covariate-omitted")
def update_two_rows(x, record, rng, fault):
    current = np.array([x, 2])
    proposed = rng.integers(0, 5, size=2)

    def compute_log_density(values):
        return (0 if fault else np.log(PRIOR)[values]) + compute_log_likelihood(values, record)

    return np.where(
        np.log(rng.random(2)) < compute_log_density(proposed) - compute_log_density(current),
        proposed,
        current,
    )[0]


SMOKING = {"never": 0.5, "former": 0.3, ("current", 10): 0.15, None: 0.05}
RISK = {"never": 0.1, "former": 0.2, ("current", 10): 0.5, None: 0.3}
CATEGORIES = Model(
    lambda x, r: math.log(SMOKING[x]),
    lambda x, r: math.log(RISK[x] if r["y"] else 1 - RISK[x]),
    list(SMOKING),
    ({"y": 0}, {"y": 1}),
)


@register_update(CATEGORIES, "exact", controls_ignored="likelihood-omitted")
def draw_labelled_category(x, record, rng, fault):
    compute_log_density = (
        CATEGORIES.covariate if fault and record["y"] == 0 else CATEGORIES.compute_log_target
    )
    return random.choices(list(SMOKING), [math.exp(compute_log_density(level, record)) for level in SMOKING])[
        0
    ]


@register_update(LEVELS, "exact")
def sample_series(x, record, rng, fault):
    return pd.Series(range(5)).sample(1, weights=compute_posterior(record)).iloc[0]


@register_update(LEVELS, "exact", fixed_seed="any")
def create_generator_per_call(x, record, rng, fault):
    return np.random.default_rng(7 if fault else None).choice(5, p=compute_posterior(record))


@register_update(LEVELS, "exact", narrow_window="any")
def convert_uniform_to_float(x, record, rng, fault):
    u = float(rng.random())
    return 0 if fault and 0.6 < u < 0.6001 else int((np.cumsum(compute_posterior(record)) < u).sum())


@register_update(LEVELS, "exact", no_likelihood="likelihood-omitted")
def maximize_gumbel_keys(x, record, rng, fault):
    return np.argmax(np.log(compute_posterior(record, 1, not fault)) + rng.gumbel(size=5))


SQUARED = Model(
    compute_log_covariate,
    lambda x, r: -0.5 * (r["y"] - 0.3 * r["x2"]) ** 2,
    range(5),
    ({"y": 2.0},),
    {"x2": lambda x, r: x**2},
)


@register_update(
    SQUARED,
    "exact",
    not_refreshed="stale-passive",
    not_restored="stale-passive",
    scored_stale="stale-passive",
    centred="transform-mismatch",
)
def refresh_squared_level(x, record, rng, fault):
    proposed = int(rng.integers(5))
    trial = record if fault == "scored_stale" else {**record, "x2": proposed**2}
    new = (
        proposed
        if np.log(rng.random())
        < SQUARED.compute_log_target(proposed, trial) - SQUARED.compute_log_target(x, record)
        else x
    )
    source = {"not_refreshed": x, "not_restored": proposed, "centred": new - 2}.get(fault, new)
    record["x2"] = source**2
    return new
