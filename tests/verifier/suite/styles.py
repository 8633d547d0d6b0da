"""Updates as people write them: classes, frames, library distributions and awkward scales."""

import functools
import math
import random
from dataclasses import dataclass, field
from math import exp, log
from random import uniform

import numpy as np
import pandas as pd
from numpy.random import default_rng
from scipy import special, stats

from .case import COUNT, GAMMA, LEVELS, NORMAL, POSITIVE, PRIOR, REAL_LINE, SHARE, Cases, Model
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


@dataclass
class CountingSampler:
    generator: np.random.RandomState = field(default_factory=lambda: np.random.RandomState(3))
    attempt_count: int = 0
    accepted: list = field(default_factory=list)

    def take_step(self, x, compute_log_density, jacobian):
        self.attempt_count += 1
        proposed = x * exp(self.generator.uniform(-0.7, 0.7))
        keep = log(self.generator.rand()) <= compute_log_density(proposed) - compute_log_density(
            x
        ) + jacobian * log(proposed / x)
        self.accepted.append(keep)
        return proposed if keep else x


COUNTING_SAMPLER = CountingSampler()


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def count_acceptances_in_object(x, record, rng, fault):
    return COUNTING_SAMPLER.take_step(
        x, functools.partial(GAMMA.compute_log_target, record=record), HASTINGS_EXPONENT[fault]
    )


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def propose_from_truncated_normal(x, record, rng, fault):
    proposed = stats.truncnorm.rvs(-x / 0.9, np.inf, loc=x, scale=0.9, random_state=rng)
    return apply_metropolis_test(
        GAMMA,
        x,
        proposed,
        record,
        rng,
        HASTINGS_EXPONENT[fault] * log(compute_normal_cdf(x / 0.9) / compute_normal_cdf(proposed / 0.9)),
    )


@register_update(NORMAL, "pointwise", slightly_off="any")
def propose_steps_for_three_rows(x, record, rng, fault):
    current = np.array([0.3, x, 2.0])
    proposed = current + rng.normal(0.002 if fault else 0, 1, size=3)
    accept = np.log(rng.uniform(size=3)) < NORMAL.compute_log_target(
        proposed, record
    ) - NORMAL.compute_log_target(current, record)
    current[accept] = proposed[accept]
    return current[1]


@register_update(NORMAL, None, no_covariate="covariate-omitted")
def draw_uniform_before_proposal(x, record, rng, fault):
    u = float(uniform(0, 1))
    proposed = x + 0.7 * rng.standard_t(4)
    compute_log_density = NORMAL.likelihood if fault else NORMAL.compute_log_target
    return (
        proposed
        if u < min(1.0, exp(min(50, compute_log_density(proposed, record) - compute_log_density(x, record))))
        else x
    )


INCOME = Model(
    lambda x, r: -0.5 * ((x - 52_000) / 300) ** 2,
    lambda x, r: -0.5 * (r["y"] - x / 500) ** 2,
    POSITIVE,
    ({"y": 103},),
)


@register_update(INCOME, "pointwise", no_likelihood="likelihood-omitted")
def propose_small_step_at_large_value(x, record, rng, fault):
    proposed = x + default_rng().uniform(-2, 2)
    compute_log_density = INCOME.covariate if fault else INCOME.compute_log_target
    return (
        proposed
        if log(default_rng().random())
        < compute_log_density(proposed, record) - compute_log_density(x, record)
        else x
    )


SPIKE = Model(lambda x, r: -0.7 * log(x) - x, lambda x, r: -r["y"] * x, POSITIVE, ({"y": 0.5},))


@register_update(SPIKE, "pointwise", rate_for_scale="any")
def draw_gamma_with_pole(x, record, rng, fault):
    return stats.gamma(0.3, scale=1.5 if fault else 1 / 1.5).rvs()


@register_update(SPIKE, "pointwise", shifted="any")
def reflect_step_at_zero(x, record, rng, fault):
    return apply_metropolis_test(SPIKE, x, abs(x + rng.normal(0.05 if fault else 0, 0.5)), record, rng)


HINGE = Model(NORMAL.covariate, lambda x, r: -0.5 * (r["y"] - 0.8 * (x > 1.5)) ** 2, REAL_LINE, ({"y": 1.0},))


@register_update(HINGE, "pointwise", other_cut="any")
def score_thresholded_covariate(x, record, rng, fault):
    def compute_log_density(value):
        return (
            NORMAL.covariate(value, record)
            - 0.5 * (record["y"] - 0.8 * (value > (1.51 if fault else 1.5))) ** 2
        )

    proposed = rng.normal(x)
    return proposed if np.log(rng.random()) < compute_log_density(proposed) - compute_log_density(x) else x


@register_update(NORMAL, "pointwise", hole="unreachable")
def exclude_subinterval(x, record, rng, fault):
    proposed = rng.normal(x, 1.5)
    return x if fault and 2.0 < proposed < 2.05 else apply_metropolis_test(NORMAL, x, proposed, record, rng)


BIMODAL = Model(
    lambda x, r: -0.5 * (x / 4) ** 2,
    lambda x, r: -0.5 * ((r["y"] - x * x) / 0.8) ** 2,
    REAL_LINE,
    ({"y": 9.0},),
)


@register_update(BIMODAL, "pointwise", never_flips="unreachable")
def flip_sign_between_modes(x, record, rng, fault):
    proposed = x * rng.lognormal(0, 0.1) * (1 if fault else rng.choice([-1, 1]))
    return apply_metropolis_test(BIMODAL, x, proposed, record, rng, log(abs(proposed / x)))


@register_update(NORMAL, None)
def negate_after_step(x, record, rng, fault):
    x = apply_metropolis_test(NORMAL, x, x + rng.normal(), record, rng)
    return apply_metropolis_test(NORMAL, x, -x, record, rng)


@register_update(NORMAL, "pointwise", missing="hastings-missing")
def scale_step_by_state(x, record, rng, fault):
    forward = stats.norm(x, 0.3 + 0.2 * abs(x))
    proposed = forward.rvs(random_state=rng)
    hastings = stats.norm.logpdf(x, proposed, 0.3 + 0.2 * abs(proposed)) - forward.logpdf(proposed)
    return apply_metropolis_test(NORMAL, x, proposed, record, rng, HASTINGS_EXPONENT[fault] * hastings)


@register_update(SHARE, "pointwise", missing="hastings-missing")
def truncate_window_at_bounds(x, record, rng, fault):
    def compute_bounds(value):
        return max(0, value - 0.2), min(1, value + 0.2)

    proposed = rng.uniform(*compute_bounds(x))
    widths = np.diff([compute_bounds(x), compute_bounds(proposed)]).ravel()
    return apply_metropolis_test(
        SHARE, x, proposed, record, rng, HASTINGS_EXPONENT[fault] * log(widths[0] / widths[1])
    )


@register_update(SHARE, "pointwise", narrow="unreachable")
def propose_uniform_value(x, record, rng, fault):
    return apply_metropolis_test(SHARE, x, random.uniform(0, 0.97 if fault else 1), record, random)


@register_update(SHARE, "pointwise")
def wrap_step_around_interval(x, record, rng, fault):
    return apply_metropolis_test(SHARE, x, (x + rng.uniform(-0.3, 0.3)) % 1, record, rng)


@register_update(SHARE, "pointwise", no_likelihood="likelihood-omitted")
def propose_step_wider_than_support(x, record, rng, fault):
    proposed = rng.normal(x, 25)
    if not 0 < proposed < 1:
        return x
    compute_log_density = SHARE.covariate if fault else SHARE.compute_log_target
    return (
        proposed
        if rng.random()
        < 1 / (1 + exp(compute_log_density(x, record) - compute_log_density(proposed, record)))
        else x
    )


CUT_NORMAL = Model(NORMAL.covariate, NORMAL.likelihood, POSITIVE, NORMAL.records)


@register_update(CUT_NORMAL, "pointwise", floored="point-mass", folded="any", unchecked="outside-support")
def draw_truncated_normal(x, record, rng, fault):
    value = rng.normal(compute_posterior_mean(record), PRECISION**-0.5)
    if fault:
        return {"floored": max(value, 0.0), "folded": abs(value), "unchecked": value}[fault]
    return value if value > 0 else draw_truncated_normal(x, record, rng, fault)


@register_update(NORMAL, None, no_likelihood="likelihood-omitted")
def reject_in_batches(x, record, rng, fault):
    while True:
        proposed = rng.normal(1, 1, size=20)
        keep = rng.random(20) < (0.5 if fault else np.exp(NORMAL.likelihood(proposed, record)))
        if keep.any():
            return proposed[keep][0]


@register_update(NORMAL, None, uniform_drawn_once="any")
def reject_in_bounded_loop(x, record, rng, fault):
    u = rng.random()
    for _ in range(500):
        proposed = 1 + rng.standard_normal()
        if (u if fault else rng.random()) < exp(NORMAL.likelihood(proposed, record)):
            return proposed
    return x


@register_update(NORMAL, None, too_wide="any")
def apply_box_muller_transform(x, record, rng, fault):
    z = math.sqrt(-2 * log(1 - random.random())) * math.cos(2 * math.pi * random.random())
    return compute_posterior_mean(record) + z * PRECISION**-0.5 * (1.1 if fault else 1)


@register_update(NORMAL, None, stale_cache="any")
def cache_density_between_steps(x, record, rng, fault):
    steps, uniforms = rng.normal(0, 1, 10), np.log(rng.random(10))
    current = NORMAL.compute_log_target(x, record)
    for step, u in zip(steps, uniforms, strict=True):
        proposed_density = NORMAL.compute_log_target(x + step, record)
        if u < proposed_density - current:
            x, current = x + step, current if fault else proposed_density
    return x


@register_update(NORMAL, None, unadjusted="any")
def integrate_hamiltonian_dynamics(x, record, rng, fault):
    position, momentum = x, rng.normal()
    start = momentum**2 / 2 - NORMAL.compute_log_target(x, record)
    for _ in range(3):
        momentum -= 0.2 * PRECISION * (position - compute_posterior_mean(record))
        position += 0.4 * momentum
        momentum -= 0.2 * PRECISION * (position - compute_posterior_mean(record))
    return (
        position
        if fault or rng.exponential() > momentum**2 / 2 - NORMAL.compute_log_target(position, record) - start
        else x
    )


@register_update(NORMAL, None, no_likelihood="likelihood-omitted")
def propose_in_single_precision(x, record, rng, fault):
    proposed = np.float32(x) + np.float32(rng.normal())
    compute_log_density = NORMAL.covariate if fault else NORMAL.compute_log_target
    return (
        proposed
        if np.log(rng.random()) < compute_log_density(proposed, record) - compute_log_density(x, record)
        else x
    )


@register_update(NORMAL, None, redraws_on_rejection="any")
def repeat_until_accepted(x, record, rng, fault):
    while True:
        new = apply_metropolis_test(NORMAL, x, rng.normal(x, 1.5), record, rng)
        if new != x or not fault:
            return new


@register_update(NORMAL, None, second_step_off="any")
def take_two_different_steps(x, record, rng, fault):
    x = apply_metropolis_test(NORMAL, x, rng.normal(x, 2), record, rng)
    return apply_metropolis_test(NORMAL, x, x + rng.uniform(-0.5, 0.51 if fault else 0.5), record, rng)


@register_update(LEVELS, "exact", no_covariate="covariate-omitted")
def tabulate_candidates_in_frame(x, record, rng, fault):
    frame = pd.DataFrame({"x": range(5), "prior": 1 if fault else PRIOR})
    frame["p"] = frame.prior * np.exp(LEVELS.likelihood(frame.x, record))
    return int((frame.p.cumsum() / frame.p.sum() > np.random.uniform()).idxmax())


@register_update(LEVELS, "exact", no_likelihood="likelihood-omitted")
def draw_scipy_multinomial(x, record, rng, fault):
    return stats.multinomial(1, compute_posterior(record, 1, not fault)).rvs()[0].argmax()


@register_update(LEVELS, "exact", missing="hastings-missing")
def propose_from_binomial(x, record, rng, fault):
    forward = stats.binom(4, (x + 1) / 6)
    proposed = forward.rvs()
    hastings = stats.binom.logpmf(x, 4, (proposed + 1) / 6) - forward.logpmf(proposed)
    ratio = (
        LEVELS.compute_log_target(proposed, record)
        - LEVELS.compute_log_target(x, record)
        + HASTINGS_EXPONENT[fault] * hastings
    )
    return proposed if stats.uniform.rvs() < np.exp(ratio) else x


@register_update(COUNT, "exact", truncated="hastings-missing")
def round_normal_step(x, record, rng, fault):
    proposed = int(x + rng.normal(0, 1.5)) if fault else int(np.round(x + rng.normal(0, 1.5)))
    if proposed not in range(25):
        return x
    return (
        proposed
        if rng.random()
        < exp(COUNT.compute_log_target(proposed, record) - COUNT.compute_log_target(x, record))
        else x
    )


@register_update(LEVELS, None, slightly_off="any")
def minimize_exponential_keys(x, record, rng, fault):
    weights = compute_posterior(record) * ([1, 1.01, 1, 1, 1] if fault else 1)
    return int(np.argmin(rng.exponential(size=5) / weights))


@register_update(LEVELS, None, few_candidates="any")
def resample_candidate_levels(x, record, rng, fault):
    candidates = rng.choice(5, size=3, p=PRIOR)
    if not fault:
        candidates[0] = x
    return rng.choice(candidates, p=special.softmax(LEVELS.likelihood(candidates, record)))


@register_update(LEVELS, "exact", shares_a_uniform="any")
def reuse_uniform_for_acceptance(x, record, rng, fault):
    u = rng.random()
    proposed = int(5 * u)
    u = u if fault else rng.random()
    return (
        proposed
        if u < exp(LEVELS.compute_log_target(proposed, record) - LEVELS.compute_log_target(x, record))
        else x
    )


@register_update(LEVELS, None, rarely_resets="any")
def seed_child_generator(x, record, rng, fault):
    child = np.random.default_rng(rng.integers(2**32))
    return 0 if fault and child.random() < 1e-4 else child.choice(5, p=compute_posterior(record))


BINARY = Model(
    lambda x, r: log(0.3 if x else 0.7),
    lambda x, r: -np.logaddexp(0, -(x - 0.2) * r["y"]),
    [False, True],
    ({"y": 1},),
)


@register_update(BINARY, "exact", odds_for_probability="any")
def draw_binary_level(x, record, rng, fault):
    odds = exp(BINARY.compute_log_target(1, record) - BINARY.compute_log_target(0, record))
    return rng.binomial(1, min(1, odds) if fault else odds / (1 + odds), size=1)


@register_update(LEVELS, "exact", short_cap="rejected-proposal-kept")
def count_rejection_attempts(x, record, rng, fault):
    attempt_count, done = 0, False
    while not done and attempt_count < (12 if fault else 5_000):
        attempt_count += 1
        proposed = random.choices(range(5), PRIOR)[0]
        done = log(random.random()) < LEVELS.likelihood(proposed, record) - 1
    return proposed


@register_update(LEVELS, "exact", no_likelihood="likelihood-omitted")
def store_thirty_steps(x, record, rng, fault):
    chain = [x]
    compute_log_density = LEVELS.covariate if fault else LEVELS.compute_log_target
    for _ in range(30):
        proposed = (chain[-1] + rng.choice([-1, 1])) % 5
        accept = rng.random() < exp(
            compute_log_density(proposed, record) - compute_log_density(chain[-1], record)
        )
        chain.append(proposed if accept else chain[-1])
    return chain[-1]


@register_update(LEVELS, None, no_likelihood="likelihood-omitted")
def sample_discrete_slice(x, record, rng, fault):
    weights = compute_posterior(record, 1, not fault)
    return rng.choice(np.flatnonzero(weights >= rng.uniform(0, weights[x])))
