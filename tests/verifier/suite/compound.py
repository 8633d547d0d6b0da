"""Updates that combine several draws or loops, each with a variant that has a small error."""

import math
import random
from math import exp, log, sqrt

from .case import GAMMA, LEVELS, NORMAL, PRIOR, SHARE, Cases
from .continuous import PRECISION, apply_metropolis_test, compute_posterior_mean
from .finite import compute_posterior

CASES = Cases()
register_update = CASES.register_update


def apply_level_test(x, proposed, record, rng, hastings=1.0):
    ratio = exp(LEVELS.compute_log_target(proposed, record) - LEVELS.compute_log_target(x, record)) * hastings
    return proposed if ratio >= 1 or rng.random() < ratio else x


@register_update(NORMAL, None, off_centre="any")
def build_student_step(x, record, rng, fault):
    step = rng.normal(0.02 if fault else 0) / sqrt(rng.chisquare(4) / 4)
    return apply_metropolis_test(NORMAL, x, x + step, record, rng)


@register_update(GAMMA, None, weak_jacobian="any")
def randomize_log_step_size(x, record, rng, fault):
    proposed = x * exp(rng.uniform(0.2, 1) * rng.normal())
    return apply_metropolis_test(GAMMA, x, proposed, record, rng, (0.95 if fault else 1) * log(proposed / x))


@register_update(NORMAL, None, too_wide="any")
def draw_mean_then_residual(x, record, rng, fault):
    mean = rng.normal(compute_posterior_mean(record), sqrt(0.3 / PRECISION))
    return mean + rng.normal(0, sqrt((0.73 if fault else 0.7) / PRECISION))


@register_update(SHARE, None, wrong_shape="any")
def propose_beta_from_gammas(x, record, rng, fault):
    first, second = rng.gamma(1.53 if fault else 1.5), rng.gamma(2)
    proposed = first / (first + second)
    ratio = SHARE.likelihood(proposed, record) - SHARE.likelihood(x, record)
    return proposed if log(rng.random()) < ratio else x


@register_update(NORMAL, None, off_centre="any")
def sample_slice_in_window(x, record, rng, fault):
    height = NORMAL.compute_log_target(x, record) - rng.exponential()
    left = x - 2 * rng.random() * (0.97 if fault else 1)
    proposed = rng.uniform(left, left + 2)
    return proposed if NORMAL.compute_log_target(proposed, record) > height else x


@register_update(SHARE, None, low_height="any")
def shrink_slice_interval(x, record, rng, fault):
    height = SHARE.compute_log_target(x, record) - rng.exponential(1.05 if fault else 1)
    left, right = 0.0, 1.0
    while SHARE.compute_log_target(proposed := rng.uniform(left, right), record) <= height:
        left, right = (proposed, right) if proposed < x else (left, proposed)
    return proposed


@register_update(NORMAL, None, lenient="any")
def select_from_two_proposals(x, record, rng, fault):
    def compute_weight(value):
        return exp(NORMAL.compute_log_target(value, record))

    candidates = [rng.normal(x, 1.5) for _ in range(2)]
    total = sum(map(compute_weight, candidates))
    chosen = candidates[0] if rng.random() * total < compute_weight(candidates[0]) else candidates[1]
    reverse_total = compute_weight(x) + compute_weight(rng.normal(chosen, 1.5))
    return chosen if rng.random() * reverse_total < total * (1.1 if fault else 1) else x


@register_update(NORMAL, None, heavy_momentum="any")
def randomize_leapfrog_length(x, record, rng, fault):
    def compute_gradient(value):
        return -PRECISION * (value - compute_posterior_mean(record))

    first, size = rng.normal(0, 1.02 if fault else 1), rng.uniform(0.6, 1.4)
    middle = first + size / 2 * compute_gradient(x)
    proposed = x + size * middle
    last = middle + size / 2 * compute_gradient(proposed)
    return apply_metropolis_test(NORMAL, x, proposed, record, rng, (first**2 - last**2) / 2)


@register_update(NORMAL, None, off_centre="any")
def sum_twelve_uniforms(x, record, rng, fault):
    return apply_metropolis_test(NORMAL, x, x + rng.random(12).sum() - (5.99 if fault else 6), record, rng)


@register_update(NORMAL, None, off_centre="any")
def propose_von_mises_step(x, record, rng, fault):
    return apply_metropolis_test(NORMAL, x, x + rng.vonmises(0.01 if fault else 0, 2), record, rng)


@register_update(GAMMA, None, wrong_mean="any")
def multiply_by_wald_factor(x, record, rng, fault):
    def compute_log_proposal(factor):
        return -1.5 * log(factor) - 2 * (factor - 1) ** 2 / factor

    factor = rng.wald(1.005 if fault else 1, 4)
    return apply_metropolis_test(
        GAMMA,
        x,
        x * factor,
        record,
        rng,
        compute_log_proposal(1 / factor) - compute_log_proposal(factor) - log(factor),
    )


@register_update(LEVELS, None, wrong_scale="any")
def track_maximum_gumbel_key(x, record, rng, fault):
    best, chosen = -math.inf, None
    for level in range(5):
        score = LEVELS.compute_log_target(level, record) + rng.gumbel(0, 1.01 if fault else 1)
        if score > best:
            best, chosen = score, level
    return chosen


@register_update(LEVELS, None, slow_clock="any")
def select_minimum_exponential(x, record, rng, fault):
    rates = compute_posterior(record) * ([1, 1, 1, 0.99, 1] if fault else 1)
    return min((random.expovariate(rate), level) for level, rate in enumerate(rates))[1]


@register_update(LEVELS, None, uneven="any")
def round_uniform_difference(x, record, rng, fault):
    proposed = x + round(2 * (rng.random() - rng.random()) + (0.02 if fault else 0))
    return apply_level_test(x, proposed, record, rng) if 0 <= proposed < 5 else x


@register_update(LEVELS, None, cap_ignored="any")
def redraw_within_each_step(x, record, rng, fault):
    def compute_normalizer(level):
        return (1 - PRIOR[level] ** (1000 if fault else 4)) / (1 - PRIOR[level])

    for _ in range(2):
        for _ in range(4):
            if (proposed := rng.choice(5, p=PRIOR)) != x:
                break
        x = apply_level_test(
            x,
            proposed,
            record,
            rng,
            compute_normalizer(proposed) * PRIOR[x] / (compute_normalizer(x) * PRIOR[proposed]),
        )
    return x


@register_update(LEVELS, None, loosens="any")
def branch_on_attempt_index(x, record, rng, fault):
    for attempt in range(500):
        proposed = rng.choice(5, p=PRIOR)
        if rng.random() < exp(LEVELS.likelihood(proposed, record)):
            return x if fault and attempt == 6 and proposed == 2 else proposed
    return x
