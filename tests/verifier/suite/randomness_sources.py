"""Updates that use unusual sources of randomness, or have a small fault."""

import copy
import math
import random
import secrets
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from math import exp, log

import numpy as np
from numpy.random import PCG64, Generator, normal, rand
from scipy import optimize, special, stats

from .case import COUNT, GAMMA, LEVELS, NORMAL, POSITIVE, PRIOR, REAL_LINE, UNIT, Cases, Model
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


class Sampler:
    __slots__ = ("draw", "uniform")

    def __init__(self):
        source = Generator(PCG64(5))
        self.draw, self.uniform = source.laplace, source.random

    def __call__(self, x, compute_log_density):
        proposed = self.draw(loc=x, scale=0.7)
        return (x, proposed)[
            int(
                self.uniform() < np.minimum(1, np.exp(compute_log_density(proposed) - compute_log_density(x)))
            )
        ]


SAMPLER = Sampler()


@register_update(NORMAL, "pointwise", no_covariate="covariate-omitted")
def call_bound_methods_in_slots(x, record, rng, fault):
    return SAMPLER(
        x, lambda value: (NORMAL.likelihood if fault else NORMAL.compute_log_target)(value, record)
    )


def generate_uniforms():
    source = np.random.default_rng(11)
    while True:
        yield from source.random(64)


STREAM = generate_uniforms()


@register_update(LEVELS, None, no_covariate="covariate-omitted")
def consume_buffered_uniforms(x, record, rng, fault):
    proposed = rng.integers(5)
    compute_log_density = LEVELS.likelihood if fault else LEVELS.compute_log_target
    return (
        proposed
        if next(STREAM) < exp(compute_log_density(proposed, record) - compute_log_density(x, record))
        else x
    )


@register_update(LEVELS, None, no_likelihood="likelihood-omitted")
def use_system_entropy(x, record, rng, fault):
    return secrets.SystemRandom().choices(range(5), compute_posterior(record, 1, not fault))[0]


@register_update(LEVELS, None, rare_reset="any")
def read_raw_bits(x, record, rng, fault):
    if fault and rng.bit_generator.random_raw() % 100 < 4:
        return 0
    return rng.choice(5, p=compute_posterior(record))


@register_update(LEVELS, None, no_likelihood="likelihood-omitted")
def draw_in_thread(x, record, rng, fault):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(rng.choice, 5, p=compute_posterior(record, 1, not fault)).result()


@register_update(NORMAL, None, wrong_mean="any")
def sample_scipy_random_variable(x, record, rng, fault):
    return stats.Normal(
        mu=compute_posterior_mean(record) + (0.01 if fault else 0), sigma=PRECISION**-0.5
    ).sample(rng=rng)


@register_update(NORMAL, "pointwise", wrong_mean="any")
def draw_one_dimensional_multivariate_normal(x, record, rng, fault):
    return stats.multivariate_normal(
        [compute_posterior_mean(record) + (0.01 if fault else 0)], [[1 / PRECISION]]
    ).rvs()


@register_update(GAMMA, "pointwise", missing="hastings-missing", inverted="hastings-inverted")
def propose_from_frozen_lognormal(x, record, rng, fault):
    def build_proposal(start):
        return stats.lognorm(0.5, scale=start)

    proposed = build_proposal(x).rvs(size=1, random_state=rng)[0]
    hastings = build_proposal(proposed).logpdf(x) - build_proposal(x).logpdf(proposed)
    return apply_metropolis_test(GAMMA, x, proposed, record, rng, HASTINGS_EXPONENT[fault] * hastings)


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def propose_exponential_value(x, record, rng, fault):
    proposed = random.expovariate(0.6)
    return apply_metropolis_test(
        GAMMA, x, proposed, record, random, HASTINGS_EXPONENT[fault] * 0.6 * (proposed - x)
    )


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def propose_square_root_scale_step(x, record, rng, fault):
    root = math.sqrt(x) + normal(0, 0.5)
    if root <= 0:
        return x
    return apply_metropolis_test(
        GAMMA, x, root**2, record, rng, HASTINGS_EXPONENT[fault] * log(root / math.sqrt(x))
    )


@register_update(GAMMA, "pointwise", missing="hastings-missing")
def propose_from_inverse_gamma(x, record, rng, fault):
    proposed = 6 * x / rng.chisquare(8)
    hastings = stats.invgamma.logpdf(x, 4, scale=3 * proposed) - stats.invgamma.logpdf(
        proposed, 4, scale=3 * x
    )
    return apply_metropolis_test(GAMMA, x, proposed, record, rng, HASTINGS_EXPONENT[fault] * hastings)


@register_update(NORMAL, None, skewed="any")
def randomize_step_size(x, record, rng, fault):
    scale = 10 ** rng.uniform(-1, 0.5)
    return apply_metropolis_test(NORMAL, x, x + scale * (rand() - (0.49 if fault else 0.5)) * 4, record, rng)


@register_update(NORMAL, None, skewed="any")
def subtract_two_uniforms(x, record, rng, fault):
    return apply_metropolis_test(NORMAL, x, x + rand() - rand() * (0.98 if fault else 1), record, rng)


@register_update(NORMAL, "pointwise", unequal="hastings-missing")
def draw_sign_and_magnitude(x, record, rng, fault):
    size = rng.exponential(0.8)
    return apply_metropolis_test(
        NORMAL, x, x + (size if rng.random() < (0.501 if fault else 0.5) else -size), record, rng
    )


@register_update(NORMAL, "pointwise", local_uncorrected="any")
def mix_local_and_direct_moves(x, record, rng, fault):
    if rng.random() < 0.9:
        return apply_metropolis_test(
            NORMAL, x, rng.triangular(x - 1, x + (0.01 if fault else 0), x + 1), record, rng
        )
    return rng.normal(compute_posterior_mean(record), PRECISION**-0.5)


@register_update(NORMAL, None, rare_reset="any")
def restart_with_low_probability(x, record, rng, fault):
    if fault and rng.random() < 1e-3:
        return rng.normal(1, 1)
    return apply_metropolis_test(NORMAL, x, rng.normal(x), record, rng)


@register_update(NORMAL, None, ignores_first_stage="any")
def delay_rejection(x, record, rng, fault):
    def compute_acceptance(start, end):
        return min(1, exp(NORMAL.compute_log_target(end, record) - NORMAL.compute_log_target(start, record)))

    first = rng.normal(x, 4)
    if rng.random() < compute_acceptance(x, first):
        return first
    second = rng.normal(x, 1)
    ratio = exp(NORMAL.compute_log_target(second, record) - NORMAL.compute_log_target(x, record))
    if not fault:
        ratio *= (
            exp(((first - x) ** 2 - (first - second) ** 2) / 32)
            * (1 - compute_acceptance(second, first))
            / (1 - compute_acceptance(x, first))
        )
    return second if rng.random() < ratio else x


@register_update(NORMAL, "pointwise", unequal_floor="any", tail_cut="any")
def floor_linear_density(x, record, rng, fault):
    def compute_density(value):
        return exp(NORMAL.compute_log_target(value, record)) + (1e-4 if fault == "unequal_floor" else 1e-300)

    proposed = x + rng.normal()
    ratio = compute_density(proposed) / compute_density(x)
    return proposed if rng.random() < (max(ratio, 1e-3) if fault == "tail_cut" else ratio) else x


CAUCHY = Model(
    lambda x, r: -math.log1p(x * x),
    lambda x, r: log(special.expit(r["y"] * math.atan(x))),
    REAL_LINE,
    ({"y": 1},),
)


@register_update(CAUCHY, "pointwise", bounded="unreachable")
def step_on_cauchy_target(x, record, rng, fault):
    proposed = x + rng.normal(0, 2)
    return x if fault and abs(proposed) > 1_000 else apply_metropolis_test(CAUCHY, x, proposed, record, rng)


@register_update(CAUCHY, "pointwise", no_likelihood="likelihood-omitted")
def reject_cauchy_proposals(x, record, rng, fault):
    while True:
        proposed = math.tan(math.pi * (rng.random() - 0.5))
        if fault or rng.binomial(1, exp(CAUCHY.likelihood(proposed, record))):
            return proposed


AGE = Model(
    lambda x, r: stats.uniform.logpdf(x, 18, 47),
    lambda x, r: -0.5 * ((r["y"] - 0.1 * x) / 2) ** 2,
    REAL_LINE,
    ({"y": 6},),
)


@register_update(AGE, "pointwise", too_wide="any")
def reject_outside_age_range(x, record, rng, fault):
    proposed = rng.normal(x, 8)
    if not 18 <= proposed <= (65.2 if fault else 65):
        return x
    return proposed if log(rng.random()) < AGE.likelihood(proposed, record) - AGE.likelihood(x, record) else x


ARCSINE = Model(
    lambda x, r: stats.beta.logpdf(x, 0.5, 0.5), lambda x, r: r["y"] * log(x), UNIT, ({"y": 0}, {"y": 1})
)


@register_update(ARCSINE, "pointwise", swapped="any")
def draw_conjugate_beta(x, record, rng, fault):
    return rng.beta(*[0.5 + record["y"], 0.5][:: -1 if fault else 1])


@register_update(ARCSINE, "pointwise", half_a_jacobian="any")
def propose_wide_logit_step(x, record, rng, fault):
    proposed = special.expit(special.logit(x) + 4 * rng.normal())
    if not 0 < proposed < 1:
        return x
    return apply_metropolis_test(
        ARCSINE, x, proposed, record, rng, log(proposed / x) + (0 if fault else log((1 - proposed) / (1 - x)))
    )


TINY = Model(
    lambda x, r: -0.5 * (log(x / 1e-9)) ** 2 - log(x), lambda x, r: -x * 1e8 * r["y"], POSITIVE, ({"y": 2},)
)


@register_update(TINY, "pointwise", missing="hastings-missing")
def step_at_nanomolar_scale(x, record, rng, fault):
    proposed = 10 ** (math.log10(x) + rng.normal(0, 0.3))
    return apply_metropolis_test(TINY, x, proposed, record, rng, HASTINGS_EXPONENT[fault] * log(proposed / x))


@register_update(NORMAL, "pointwise", wrong_level="any")
def invert_cdf_numerically(x, record, rng, fault):
    u = rng.uniform(0.001, 0.999) if fault else rng.random()
    return optimize.brentq(
        lambda v: compute_normal_cdf((v - compute_posterior_mean(record)) * PRECISION**0.5) - u,
        -50,
        50,
        xtol=1e-14,
    )


LOGGED = Model(
    GAMMA.covariate,
    lambda x, r: -0.5 * (r["y"] - r["log_x"] - 0.5 * r["high"]) ** 2,
    POSITIVE,
    ({"y": 1.0},),
    {"log_x": lambda x, r: np.log(x), "high": lambda x, r: x > 3},
)


@register_update(
    LOGGED,
    "pointwise",
    log1p="transform-mismatch",
    other_cut="transform-mismatch",
    flag_forgotten="stale-passive",
)
def refresh_two_passives(x, record, rng, fault):
    proposed = x * exp(rng.normal(0, 0.6))
    trial = {**record, "log_x": log(proposed), "high": proposed > 3}
    if log(rng.random()) < LOGGED.compute_log_target(proposed, trial) - LOGGED.compute_log_target(
        x, record
    ) + log(proposed / x):
        record["log_x"] = math.log1p(proposed) if fault == "log1p" else log(proposed)
        if fault != "flag_forgotten":
            record["high"] = int(proposed > (3.02 if fault == "other_cut" else 3))
        return proposed
    return x


class Stage(Enum):
    EARLY, MIDDLE, LATE = range(3)


STAGES = Model(lambda x, r: -0.4 * x.value, lambda x, r: -abs(r["y"] - x.value), list(Stage), ({"y": 1.7},))


@register_update(STAGES, "exact", cyclic="any")
def propose_other_category(x, record, rng, fault):
    others = [stage for stage in Stage if stage is not x]
    random.shuffle(others)
    proposed = Stage((x.value + 1) % 3) if fault else others[0]
    accept = min(1, exp(STAGES.compute_log_target(proposed, record) - STAGES.compute_log_target(x, record)))
    return rng.choice([proposed, x], p=[accept, 1 - accept])


@register_update(LEVELS, None, slightly_off="any")
def maximize_weighted_keys(x, record, rng, fault):
    weights = compute_posterior(record) * ([1, 1, 1.02, 1, 1] if fault else 1)
    return max(range(5), key=lambda k: random.random() ** (1 / weights[k]))


@register_update(LEVELS, "exact", rounded="any")
def round_weights_to_counts(x, record, rng, fault):
    weights = compute_posterior(record)
    return (
        rng.choice(np.repeat(range(5), np.round(weights * 1000).astype(int)))
        if fault
        else np.digitize(rng.random(), np.cumsum(weights))
    )


@register_update(LEVELS, "exact", no_likelihood="likelihood-omitted")
def invert_cdf_for_twelve_rows(x, record, rng, fault):
    table = np.tile(compute_posterior(record, 1, not fault), (12, 1))
    return (rng.random((12, 1)) > table.cumsum(axis=1)).sum(axis=1)[3]


@register_update(LEVELS, "exact", no_likelihood="likelihood-omitted")
def reject_pending_rows(x, record, rng, fault):
    values, is_pending = np.zeros(2, dtype=int), np.ones(2, dtype=bool)
    while is_pending.any():
        values[is_pending] = rng.choice(5, is_pending.sum(), p=PRIOR)
        is_pending[is_pending] = rng.random(is_pending.sum()) > (
            0.6 if fault else np.exp(LEVELS.likelihood(values[is_pending], record))
        )
    return values[0]


@register_update(COUNT, "exact", floored="hastings-missing")
def propose_geometric_step(x, record, rng, fault):
    proposed = x + rng.geometric(0.6) * (2 * rng.integers(2) - 1)
    proposed = max(proposed, 0) if fault else proposed
    if not 0 <= proposed < 25:
        return x
    return (
        proposed
        if -rng.standard_exponential()
        < COUNT.compute_log_target(proposed, record) - COUNT.compute_log_target(x, record)
        else x
    )


@register_update(COUNT, "exact", no_likelihood="likelihood-omitted")
def propose_from_frozen_poisson(x, record, rng, fault):
    proposed = stats.poisson(2.5).rvs()
    if proposed >= 25:
        return x
    return (
        proposed
        if fault or rng.random() < exp(COUNT.likelihood(proposed, record) - COUNT.likelihood(x, record))
        else x
    )


@register_update(LEVELS, None, wrong_side="any")
def accept_by_logistic_draw(x, record, rng, fault):
    proposed = (x + rng.integers(1, 5)) % 5
    change = LEVELS.compute_log_target(proposed, record) - LEVELS.compute_log_target(x, record)
    return proposed if rng.logistic() < (-change if fault else change) else x


@register_update(LEVELS, None, slightly_off="any")
def compare_two_uniforms(x, record, rng, fault):
    proposed = (x + (1 if rng.random() < rng.random() * (1.02 if fault else 1) else -1)) % 5
    return (
        proposed
        if rng.random()
        < exp(LEVELS.compute_log_target(proposed, record) - LEVELS.compute_log_target(x, record))
        else x
    )


@register_update(LEVELS, "exact", late_fault="any")
def discard_burn_in(x, record, rng, fault):
    chain = np.empty(8, dtype=int)
    chain[0] = x
    for step in range(1, 8):
        proposed = rng.integers(5)
        exponent = 1.01 if fault and step == 7 else 1
        ratio = exponent * (
            LEVELS.compute_log_target(proposed, record) - LEVELS.compute_log_target(chain[step - 1], record)
        )
        chain[step] = proposed if np.log(rng.random()) < ratio else chain[step - 1]
    return chain[-1]


@register_update(LEVELS, None, reseeded="any")
def reseed_global_generator(x, record, rng, fault):
    if fault:
        np.random.seed(x + 1)
    return np.random.choice(5, p=compute_posterior(record))


@register_update(LEVELS, None, copied="any")
def copy_generator_per_call(x, record, rng, fault):
    source = copy.deepcopy(MODULE_GENERATOR) if fault else MODULE_GENERATOR
    return source.choice(5, p=compute_posterior(record))


MODULE_GENERATOR = np.random.default_rng(4)
