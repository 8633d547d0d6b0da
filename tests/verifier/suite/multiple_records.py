"""Standard faults in plain code, several records at a time."""

import math
import random

import numpy as np
from scipy import special, stats

from .case import POSITIVE, REAL_LINE, UNIT, Cases, Model

CASES = Cases()
register_update = CASES.register_update
PARITY = Model(
    lambda x, r: stats.poisson.logpmf(x, 1.8),
    lambda x, r: stats.bernoulli.logpmf(r["y"], special.expit(0.6 * x - 1)),
    list(range(13)),
    ({"y": 0}, {"y": 1}),
)
WEIGHTS = {y: np.exp(PARITY.compute_log_target(np.arange(13), {"y": y})) for y in (0, 1)}
LIKELIHOODS = {y: np.exp(PARITY.likelihood(np.arange(13), {"y": y})) for y in (0, 1)}


@register_update(PARITY, "exact", only_cases="likelihood-omitted", wrong_bound="rejection-bound-too-low")
def reject_poisson_proposals(x, record, rng, fault):
    while True:
        proposed = np.random.poisson(1.8)
        if proposed > 12:
            continue
        if fault == "only_cases" and not record["y"]:
            return proposed
        if np.random.rand() * (0.6 if fault == "wrong_bound" else 1) <= LIKELIHOODS[record["y"]][proposed]:
            return proposed


@register_update(PARITY, "exact", bounced="hastings-missing", upwards="unreachable")
def propose_adjacent_count(x, record, rng, fault):
    proposed = x + (1 if fault == "upwards" or random.random() > 0.5 else -1)
    proposed = abs(proposed) if fault == "bounced" else proposed
    weights = WEIGHTS[record["y"]]
    return proposed if 0 <= proposed <= 12 and random.random() * weights[x] < weights[proposed] else x


@register_update(PARITY, "exact", exclusive_end="unreachable", inclusive_end="raises")
def propose_uniform_count(x, record, rng, fault):
    proposed = rng.randint(0, {None: 13, "exclusive_end": 12, "inclusive_end": 14}[fault])
    weights = WEIGHTS[record["y"]]
    return [x, proposed][
        rng.choice(2, p=np.array([weights[x], weights[proposed]]) / (weights[x] + weights[proposed]))
    ]


@register_update(PARITY, "exact", missing="hastings-missing", inverted="hastings-inverted")
def propose_by_local_weights(x, record, rng, fault):
    weights = WEIGHTS[record["y"]]

    def compute_proposal_probabilities(start):
        near = np.sqrt(weights) * (np.abs(np.arange(13) - start) <= 2)
        return near / near.sum()

    proposed = rng.multinomial(1, compute_proposal_probabilities(x)).nonzero()[0][0]
    hastings = (
        compute_proposal_probabilities(proposed)[x] / compute_proposal_probabilities(x)[proposed]
    ) ** {None: 1, "missing": 0, "inverted": -1}[fault]
    return proposed if rng.uniform() < weights[proposed] / weights[x] * hastings else x


@register_update(PARITY, "exact", most_likely="any")
def decode_one_hot_draw(x, record, rng, fault):
    weights = WEIGHTS[record["y"]]
    return (
        weights.argmax()
        if fault
        else int(rng.multinomial(1, weights / weights.sum(), size=1)[0] @ np.arange(13))
    )


@register_update(PARITY, "exact", noise_reversed="any")
def transform_uniforms_to_gumbel(x, record, rng, fault):
    noise = -np.log(-np.log(rng.uniform(size=13)))
    return (np.log(WEIGHTS[record["y"]]) + (-noise if fault else noise)).argmax()


DOSE = Model(
    lambda x, r: -np.log(x) - 0.5 * ((np.log(x) - r["m"]) / 0.6) ** 2,
    lambda x, r: r["y"] * np.log(0.5 + 0.3 * x) - 0.3 * x,
    POSITIVE,
    ({"y": 0, "m": 0.2}, {"y": 7, "m": 1.5}),
)


def apply_acceptance_test(x, proposed, ratio, rng):
    return proposed if ratio > np.log(rng.uniform(0, 1)) else x


@register_update(DOSE, "pointwise", twice="covariate-counted-twice", skipped="likelihood-omitted")
def propose_from_lognormal_covariate(x, record, rng, fault):
    proposed = rng.lognormal(mean=record["m"], sigma=0.6)
    compute_log_density = {
        None: DOSE.likelihood,
        "twice": DOSE.compute_log_target,
        "skipped": lambda x, r: 0,
    }[fault]
    return apply_acceptance_test(
        x, proposed, compute_log_density(proposed, record) - compute_log_density(x, record), rng
    )


@register_update(DOSE, "pointwise", missing="hastings-missing", doubled="hastings-misweighted")
def multiply_by_log_uniform_factor(x, record, rng, fault):
    factor = 2 ** rng.uniform(-1, 1)
    hastings = {None: 1, "missing": 0, "doubled": 2}[fault] * math.log(factor)
    return apply_acceptance_test(
        x,
        x * factor,
        DOSE.compute_log_target(x * factor, record) - DOSE.compute_log_target(x, record) + hastings,
        rng,
    )


@register_update(DOSE, "pointwise", missing="hastings-missing")
def multiply_by_uniform_factor(x, record, rng, fault):
    factor = rng.uniform(0.5, 2)
    return apply_acceptance_test(
        x,
        x * factor,
        DOSE.compute_log_target(x * factor, record)
        - DOSE.compute_log_target(x, record)
        - (0 if fault else math.log(factor)),
        rng,
    )


@register_update(DOSE, "pointwise", floored="point-mass")
def clip_proposal_from_below(x, record, rng, fault):
    proposed = x + rng.normal(0, 1.5)
    proposed = max(proposed, 0.3) if fault else proposed
    return (
        x
        if proposed <= 0
        else apply_acceptance_test(
            x, proposed, DOSE.compute_log_target(proposed, record) - DOSE.compute_log_target(x, record), rng
        )
    )


@register_update(DOSE, "pointwise", same_parameters="any")
def propose_from_stdlib_gamma(x, record, rng, fault):
    def compute_log_proposal(end, start):
        shape = 2 * start + 1
        return (shape - 1) * math.log(2 * end) - 2 * end - math.lgamma(shape)

    proposed = random.gammavariate(2 * x + 1, 0.5)
    hastings = compute_log_proposal(x, x if fault else proposed) - compute_log_proposal(proposed, x)
    return apply_acceptance_test(
        x,
        proposed,
        DOSE.compute_log_target(proposed, record) - DOSE.compute_log_target(x, record) + hastings,
        random,
    )


@register_update(DOSE, "pointwise", at_the_current="likelihood-omitted")
def scale_step_by_current_value(x, record, rng, fault):
    proposed = rng.normal(x, 0.4 * x)
    if proposed <= 0:
        return x
    hastings = math.log(x / proposed) + (x - proposed) ** 2 / 0.32 * (x**-2 - proposed**-2)
    change = (
        DOSE.covariate(proposed, record)
        + DOSE.likelihood(x if fault else proposed, record)
        - DOSE.compute_log_target(x, record)
    )
    return apply_acceptance_test(x, proposed, change + hastings, rng)


@register_update(DOSE, None, no_covariate="covariate-omitted")
def expand_slice_interval(x, record, rng, fault):
    def compute_log_density(value):
        return (
            -math.inf
            if value <= 0
            else (DOSE.likelihood if fault else DOSE.compute_log_target)(value, record)
        )

    level = compute_log_density(x) + math.log(rng.random())
    left = x - 4 * rng.random()
    right = left + 4
    while compute_log_density(left) > level:
        left -= 4
    while compute_log_density(right) > level:
        right += 4
    while compute_log_density(proposed := rng.uniform(left, right)) <= level:
        left, right = (proposed, right) if proposed < x else (left, proposed)
    return proposed


RATE = Model(
    lambda x, r: np.log(x) + 3 * np.log1p(-x),
    lambda x, r: r["k"] * np.log(x) + (10 - r["k"]) * np.log1p(-x),
    UNIT,
    ({"k": 0}, {"k": 9}),
)


@register_update(RATE, None, no_covariate="covariate-omitted")
def normalize_two_gammas(x, record, rng, fault):
    a, b = rng.gamma(record["k"] + (1 if fault else 2)), rng.gamma(10 - record["k"] + (1 if fault else 4))
    return a / (a + b)


@register_update(RATE, "pointwise", no_likelihood="likelihood-omitted")
def invert_beta_cdf(x, record, rng, fault):
    return special.betaincinv(*((2, 4) if fault else (2 + record["k"], 14 - record["k"])), rng.random())


@register_update(RATE, "pointwise", missing="hastings-missing")
def propose_probit_scale_step(x, record, rng, fault):
    old = special.ndtri(x)
    new = old + 0.5 * rng.randn()
    proposed = special.ndtr(new)
    return apply_acceptance_test(
        x,
        proposed,
        RATE.compute_log_target(proposed, record)
        - RATE.compute_log_target(x, record)
        + (0 if fault else (old**2 - new**2) / 2),
        rng,
    )


@register_update(RATE, "pointwise", low="rejection-bound-too-low")
def sample_under_envelope(x, record, rng, fault):
    top = math.exp(RATE.likelihood(min(max(record["k"] / 10, 1e-300), 1), record)) * (0.5 if fault else 1)
    while True:
        proposed, height = rng.beta(2, 4), rng.uniform(0, top)
        if height < math.exp(RATE.likelihood(proposed, record)):
            return proposed


SPLINE = Model(
    lambda x, r: -0.5 * ((x - 26) / 4) ** 2,
    lambda x, r: -0.5 * (r["y"] - 0.2 * r["excess"] - 0.1 * r["by_age"]) ** 2,
    REAL_LINE,
    ({"y": 2.0, "age": 0.5},),
    {"excess": lambda x, r: max(x - 25, 0), "by_age": lambda x, r: x * r["age"]},
)


@register_update(
    SPLINE, "pointwise", one_of_two="stale-passive", knot="transform-mismatch", upwards_only="stale-passive"
)
def refresh_passives_in_helper(x, record, rng, fault):
    def compute_passives(value, knot=25):
        return {"excess": max(value - knot, 0), "by_age": value * record["age"]}

    proposed = x + 3 * rng.standard_normal()
    trial = (
        record | compute_passives(proposed) | ({"by_age": record["by_age"]} if fault == "one_of_two" else {})
    )
    new = apply_acceptance_test(
        x, proposed, SPLINE.compute_log_target(proposed, trial) - SPLINE.compute_log_target(x, record), rng
    )
    if fault != "upwards_only" or new > x:
        record.update(compute_passives(new, 30 if fault == "knot" else 25))
    return new
