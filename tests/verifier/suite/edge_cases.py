"""Updates with indirect access to a generator, or a fault that affects few values or records."""

import functools
import logging
import random
import types
from math import exp, log

import numpy as np
import numpy.random as npr
import pandas as pd
from scipy import stats

from .case import COUNT, GAMMA, LEVELS, NORMAL, REAL_LINE, UNIT, Cases, Model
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
DRAW_NORMAL = stats.norm.rvs
SEEDED = stats.t(5, scale=0.8)
SEEDED.random_state = np.random.default_rng(8)
SETTINGS = {"streams": [types.SimpleNamespace(source=random.Random(2))]}


@register_update(NORMAL, "pointwise", drifts="hastings-missing")
def call_scipy_method_alias(x, record, rng, fault):
    return apply_metropolis_test(NORMAL, x, DRAW_NORMAL(x + (0.002 if fault else 0)), record, npr)


@register_update(NORMAL, "pointwise", drifts="hastings-missing")
def use_generator_of_frozen_distribution(x, record, rng, fault):
    return apply_metropolis_test(
        NORMAL, x, x + SEEDED.rvs() + (0.002 if fault else 0), record, np.random.mtrand._rand
    )


@register_update(NORMAL, "pointwise", drifts="hastings-missing")
def read_generator_from_settings(x, record, rng, fault):
    source = SETTINGS["streams"][0].source
    return apply_metropolis_test(
        NORMAL, x, source.normalvariate(x, 1) + (0.002 if fault else 0), record, source
    )


@functools.cache
def get_shared_generator():
    return np.random.default_rng(99)


get_shared_generator()


@register_update(LEVELS, "exact", slightly_off="any")
def use_cached_generator(x, record, rng, fault):
    return get_shared_generator().choice(5, p=compute_posterior(record, 1.001 if fault else 1))


@functools.cache
def get_named_generator(name):
    return np.random.RandomState(5)


@register_update(LEVELS, "exact", slightly_off="any")
def create_generator_on_first_use(x, record, rng, fault):
    return get_named_generator(fault).choice(5, p=compute_posterior(record, 1.001 if fault else 1))


class RandomSubclass(random.Random):
    def draw_bernoulli(self, probability):
        return self.random() < probability


SUBCLASS_GENERATOR = RandomSubclass(1)


@register_update(LEVELS, "exact", slightly_off="any")
def use_generator_subclass(x, record, rng, fault):
    proposed = SUBCLASS_GENERATOR.randrange(5)
    return (
        proposed
        if SUBCLASS_GENERATOR.draw_bernoulli(
            exp(
                (1.001 if fault else 1)
                * (LEVELS.compute_log_target(proposed, record) - LEVELS.compute_log_target(x, record))
            )
        )
        else x
    )


@register_update(LEVELS, "exact", slightly_off="any")
def spawn_child_generator(x, record, rng, fault):
    (child,) = rng.spawn(1)
    return child.choice(5, p=compute_posterior(record, 1.001 if fault else 1))


@register_update(LEVELS, "exact", slightly_off="any")
def seed_legacy_generator(x, record, rng, fault):
    return np.random.RandomState(rng.randint(2**31 - 1)).choice(
        5, p=compute_posterior(record, 1.001 if fault else 1)
    )


@register_update(LEVELS, "exact", slightly_off="any")
def check_generator_type(x, record, rng, fault):
    source = rng if isinstance(rng, np.random.Generator) else np.random.default_rng(rng)
    return source.permuted(np.arange(1))[0] + source.choice(
        5, p=compute_posterior(record, 1.001 if fault else 1)
    )


@register_update(LEVELS, "exact", slightly_off="any")
def log_every_draw(x, record, rng, fault):
    proposed, u = rng.integers(5), rng.random()
    ratio = exp(LEVELS.compute_log_target(proposed, record) - LEVELS.compute_log_target(x, record)) * (
        1.001 if fault else 1
    )
    logging.getLogger(__name__).debug(f"u={u:.3f} ratio={ratio:.3f}")
    record["log"] = [{"u": u, "accepted": bool(u < ratio)}]
    return proposed if u < ratio else x


@register_update(LEVELS, "exact", slightly_off="any")
def accept_on_log10_scale(x, record, rng, fault):
    proposed = rng.choice([k for k in range(5) if k != x])
    change = LEVELS.compute_log_target(proposed, record) - LEVELS.compute_log_target(x, record)
    return int(
        np.where(
            np.less(np.log10(rng.random()), np.minimum(0, change) / (2.3 if fault else log(10))), proposed, x
        )
    )


@register_update(LEVELS, "exact", percent="any")
def accept_by_integer_draw(x, record, rng, fault):
    proposed = rng.integers(5)
    ratio = exp(LEVELS.compute_log_target(proposed, record) - LEVELS.compute_log_target(x, record))
    return (
        proposed if (random.randint(1, 100) / 100 if fault else random.getrandbits(53) / 2**53) < ratio else x
    )


@register_update(LEVELS, "exact", slightly_off="any")
def sample_alias_table(x, record, rng, fault):
    weights = list(5 * compute_posterior(record))
    small, large = ([k for k in range(5) if (weights[k] < 1) == side] for side in (True, False))
    other = list(range(5))
    while small and large:
        low, high = small.pop(), large.pop()
        other[low], weights[high] = high, weights[high] + weights[low] - 1
        (small if weights[high] < 1 else large).append(high)
    column, rest = divmod(5 * rng.random(), 1)
    return int(column) if rest < weights[int(column)] * (0.999 if fault else 1) else other[int(column)]


@register_update(COUNT, None, off_by_one="any")
def multiply_uniforms_for_poisson(x, record, rng, fault):
    proposed, product = 0, rng.random()
    while product > exp(-2.5):
        proposed, product = proposed + 1, product * rng.random()
    proposed = max(proposed - 1, 0) if fault else proposed
    if proposed >= 25:
        return x
    return (
        proposed
        if rng.random() < exp(COUNT.likelihood(proposed, record) - COUNT.likelihood(x, record))
        else x
    )


@register_update(LEVELS, "exact", missing="hastings-missing")
def propose_from_hypergeometric(x, record, rng, fault):
    proposed = rng.hypergeometric(6, 7, 4)
    hastings = stats.hypergeom.logpmf([x, proposed], 13, 6, 4) @ [1, -1]
    return (
        proposed
        if log(rng.random())
        < LEVELS.compute_log_target(proposed, record)
        - LEVELS.compute_log_target(x, record)
        + HASTINGS_EXPONENT[fault] * hastings
        else x
    )


@register_update(GAMMA, "pointwise", slightly_off="any")
def propose_from_rayleigh(x, record, rng, fault):
    proposed = rng.rayleigh(2.002 if fault else 2)
    return apply_metropolis_test(
        GAMMA, x, proposed, record, rng, log(x / proposed) + (proposed**2 - x**2) / 8
    )


@register_update(GAMMA, None, slightly_off="any")
def propose_from_wald(x, record, rng, fault):
    proposed = rng.wald(2.002 if fault else 2, 1)
    return apply_metropolis_test(
        GAMMA, x, proposed, record, rng, stats.invgauss.logpdf([x, proposed], 2) @ [1, -1]
    )


@register_update(GAMMA, "pointwise", slightly_off="any")
def propose_from_weibull(x, record, rng, fault):
    proposed = random.weibullvariate(2.002 if fault else 2, 1.5)
    return apply_metropolis_test(
        GAMMA, x, proposed, record, rng, 0.5 * log(x / proposed) + (proposed / 2) ** 1.5 - (x / 2) ** 1.5
    )


@register_update(NORMAL, "pointwise", slightly_off="any")
def pass_keyword_arguments(x, record, rng, fault):
    step = rng.standard_normal(size=(), dtype=np.float64) + (0.002 if fault else 0)
    accept = np.log(rng.random(size=None, dtype=np.float64)) < NORMAL.compute_log_target(
        x + step, record
    ) - NORMAL.compute_log_target(x, record)
    return x + step if accept else x


@register_update(NORMAL, "pointwise", slightly_off="any")
def draw_step_and_test_together(x, record, rng, fault):
    first, second = rng.random(2)
    proposed = x + 3 * (first - (0.499 if fault else 0.5))
    return (
        proposed
        if second < exp(NORMAL.compute_log_target(proposed, record) - NORMAL.compute_log_target(x, record))
        else x
    )


@register_update(NORMAL, "pointwise", slightly_off="any")
def update_frame_column(x, record, rng, fault):
    frame = pd.DataFrame({"x": [x, 0.5, 1.5, 2.5], "y": record["y"]})
    proposed = frame.x + rng.normal(0.002 if fault else 0, 1, len(frame))
    accept = np.log(rng.random(len(frame))) < NORMAL.compute_log_target(
        proposed, frame
    ) - NORMAL.compute_log_target(frame.x, frame)
    return frame.x.mask(accept, proposed).iloc[0]


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def redraw_invalid_elements(x, record, rng, fault):
    current = np.array([x])
    proposed = rng.normal(current, 1)
    while (bad := proposed <= 0).any():
        proposed[bad] = rng.normal(current[bad], 1)
    return apply_metropolis_test(
        GAMMA,
        x,
        proposed[0],
        record,
        rng,
        HASTINGS_EXPONENT[fault] * log(compute_normal_cdf(x) / compute_normal_cdf(proposed[0])),
    )


@register_update(NORMAL, "pointwise", far_tail="any", large_steps="any", small_steps="any")
def skip_test_in_small_region(x, record, rng, fault):
    proposed = rng.normal(x, 1)
    skips = {
        "far_tail": proposed < -2.5,
        "large_steps": proposed - x > 3.5,
        "small_steps": 0 < proposed - x < 0.01,
    }
    return proposed if skips.get(fault) else apply_metropolis_test(NORMAL, x, proposed, record, rng)


@register_update(NORMAL, "pointwise", clipped="any")
def clip_log_ratio(x, record, rng, fault):
    proposed = rng.normal(x, 0.3)
    change = np.clip(
        NORMAL.compute_log_target(proposed, record) - NORMAL.compute_log_target(x, record),
        -3 if fault else -700,
        0,
    )
    return proposed if rng.random() < np.exp(change) else x


@register_update(NORMAL, "pointwise", one_side="any")
def offset_log_ratio(x, record, rng, fault):
    proposed = rng.normal(x, 1)
    return (
        proposed
        if log(rng.random())
        < NORMAL.compute_log_target(proposed, record)
        - NORMAL.compute_log_target(x, record)
        + (0.001 if fault else 0)
        else x
    )


@register_update(NORMAL, "pointwise", reversed_test="any")
def accept_by_energy_difference(x, record, rng, fault):
    proposed = x + rng.logistic()
    rise = NORMAL.compute_log_target(x, record) - NORMAL.compute_log_target(proposed, record)
    return x if (rng.random() < exp(-max(rise, 0))) == bool(fault) else proposed


@register_update(NORMAL, "pointwise", log_against_ratio="any")
def mix_log_and_linear_scales(x, record, rng, fault):
    proposed = x + rng.normal()
    change = NORMAL.compute_log_target(proposed, record) - NORMAL.compute_log_target(x, record)
    return proposed if rng.random() < (change if fault else exp(change)) else x


@register_update(NORMAL, "pointwise", always="any")
def accept_every_small_step(x, record, rng, fault):
    return (
        x + rng.normal(0, 0.05)
        if fault
        else apply_metropolis_test(NORMAL, x, x + rng.normal(0, 0.05), record, rng)
    )


@register_update(GAMMA, "pointwise", unadjusted="any")
def propose_log_scale_langevin_step(x, record, rng, fault):
    def compute_proposal_mean(t):
        return t + 0.01 * (3 - 1.5 * exp(t) + 0.4 * exp(t) * (record["y"] - 0.4 * exp(t)))

    old = log(x)
    new = rng.normal(compute_proposal_mean(old), 0.02**0.5)
    if fault:
        return exp(new)
    return apply_metropolis_test(
        GAMMA,
        x,
        exp(new),
        record,
        rng,
        new
        - old
        + ((new - compute_proposal_mean(old)) ** 2 - (old - compute_proposal_mean(new)) ** 2) / 0.04,
    )


@register_update(NORMAL, None, rounded="any")
def round_result(x, record, rng, fault):
    return round(rng.normal(compute_posterior_mean(record), PRECISION**-0.5), 1 if fault else 12)


@register_update(NORMAL, None, mean_imputation="any", integer_steps="any")
def omit_continuous_noise(x, record, rng, fault):
    if fault == "mean_imputation":
        return compute_posterior_mean(record)
    return apply_metropolis_test(NORMAL, x, x + (rng.choice([-1, 1]) if fault else rng.normal()), record, rng)


FLAT = Model(lambda x, r: 0.0, lambda x, r: 0.0, UNIT, ({},))


@register_update(FLAT, "pointwise", clipped="point-mass", redrawn="any")
def step_on_flat_target(x, record, rng, fault):
    proposed = x + rng.uniform(-0.2, 0.2)
    while fault == "redrawn" and not 0 < proposed < 1:
        proposed = x + rng.uniform(-0.2, 0.2)
    return min(max(proposed, 0), 1) if fault == "clipped" else proposed if 0 < proposed < 1 else x


HUGE = Model(NORMAL.covariate, lambda x, r: NORMAL.likelihood(x, r) - 1e7, REAL_LINE, NORMAL.records)


@register_update(HUGE, "pointwise", no_covariate="covariate-omitted")
def score_with_large_constant(x, record, rng, fault):
    proposed = rng.normal(x)
    compute_log_density = HUGE.likelihood if fault else HUGE.compute_log_target
    return (
        proposed
        if log(rng.random()) < compute_log_density(proposed, record) - compute_log_density(x, record)
        else x
    )
