"""Calls `auditor.verify` on the named update, as a user's own script would. Each update is right."""

import math
import random
import sys

import numpy as np

import auditor


def simulate_records(count):
    rng = np.random.default_rng(count)
    return [{"age": rng.normal(), "y": rng.normal(1, 1.5), "case": row % 2} for row in range(count)]


def build_ordinal_model(levels):
    def covariate(x, record):
        return -0.5 * (4 * x / levels - 2 - 0.4 * record["age"]) ** 2

    def likelihood(x, record):
        return -0.5 * (record["y"] - 2 * x / levels) ** 2

    return covariate, likelihood, range(levels)


def build_biomarker_model():
    def covariate(x, record):
        return -0.5 * ((math.log(x) - 0.3 * record["age"]) / 0.6) ** 2 - math.log(x)

    def likelihood(x, record):
        score = 0.7 * x - 1
        return record["case"] * score - np.logaddexp(0, score)

    return covariate, likelihood, auditor.Interval(0, math.inf)


def build_linear_model():
    def covariate(x, record):
        return -0.5 * (x - 0.5 * record["age"]) ** 2

    def likelihood(x, record):
        return -0.5 * (record["y"] - 0.6 * x) ** 2

    return covariate, likelihood, auditor.Interval()


def build_scipy_model():
    from scipy import stats

    def covariate(x, record):
        return stats.t.logpdf(x, 5, 0.5 * record["age"])

    def likelihood(x, record):
        return stats.norm.logpdf(record["y"], 0.6 * x + 0.1 * x**2, 1.2)

    return covariate, likelihood, auditor.Interval()


def enumerate_levels(x, record, rng):
    weights = np.exp([compute_log_target(level, record) for level in support])
    return rng.choice(len(support), p=weights / weights.sum())


def apply_metropolis_test(x, proposed, record, rng, hastings=0.0):
    ratio = compute_log_target(proposed, record) - compute_log_target(x, record) + hastings
    return proposed if np.log(rng.uniform()) < ratio else x


def propose_uniform_level(x, record, rng):
    return apply_metropolis_test(x, rng.integers(len(support)), record, rng)


def propose_neighbouring_level(x, record, rng):
    proposed = x + random.choice((-2, -1, 1, 2))
    return apply_metropolis_test(x, proposed, record, rng) if proposed in support else x


def take_ten_steps(x, record, rng):
    for _ in range(10):
        x = propose_uniform_level(x, record, rng)
    return x


def sample_level_by_rejection(x, record, rng):
    prior = np.exp([covariate(level, record) for level in support])
    for _ in range(1000):
        proposed = rng.choice(len(support), p=prior / prior.sum())
        if rng.random() < math.exp(likelihood(proposed, record)):
            return proposed
    return x


def propose_normal_step(x, record, rng):
    return apply_metropolis_test(x, rng.normal(x, 0.9), record, rng)


def propose_log_scale_step(x, record, rng):
    proposed = x * math.exp(0.5 * rng.standard_normal())
    return apply_metropolis_test(x, proposed, record, rng, math.log(proposed / x))


def take_five_normal_steps(x, record, rng):
    for _ in range(5):
        x = propose_normal_step(x, record, rng)
    return x


def draw_conjugate_normal(x, record, rng):
    return rng.normal((0.5 * record["age"] + 0.6 * record["y"]) / 1.36, 1.36**-0.5)


def sample_value_by_rejection(x, record, rng):
    while True:
        proposed = rng.lognormal(0.3 * record["age"], 0.6)
        if math.log(rng.random()) < likelihood(proposed, record):
            return proposed


def sample_slice(x, record, rng):
    height = compute_log_target(x, record) + math.log(rng.random())
    left = x - rng.random()
    right = left + 1
    while compute_log_target(left, record) > height:
        left -= 1
    while compute_log_target(right, record) > height:
        right += 1
    while compute_log_target(proposed := rng.uniform(left, right), record) <= height:
        left, right = (proposed, right) if proposed < x else (left, proposed)
    return proposed


def compute_log_target(x, record):
    return covariate(x, record) + likelihood(x, record)


# The update, its model and how many records.
INPUTS = {
    "2 levels, direct draw, 1 record": (enumerate_levels, lambda: build_ordinal_model(2), 1),
    "4 levels, Metropolis, 500 records": (propose_uniform_level, lambda: build_ordinal_model(4), 500),
    "6 levels, rejection, 50 records": (sample_level_by_rejection, lambda: build_ordinal_model(6), 50),
    "12 levels, 10 steps, 5 records": (take_ten_steps, lambda: build_ordinal_model(12), 5),
    "200 levels, direct draw, 2 records": (enumerate_levels, lambda: build_ordinal_model(200), 2),
    "300 levels, Metropolis, 1 record": (propose_uniform_level, lambda: build_ordinal_model(300), 1),
    "1,000 levels, Metropolis, 1 record": (propose_uniform_level, lambda: build_ordinal_model(1_000), 1),
    "800 levels, neighbours, 2 records": (propose_neighbouring_level, lambda: build_ordinal_model(800), 2),
    "walk, 1 record": (propose_normal_step, build_linear_model, 1),
    "log walk, 100 records": (propose_log_scale_step, build_biomarker_model, 100),
    "walk scored by scipy, 3 records": (propose_normal_step, build_scipy_model, 3),
    "conjugate draw, 100 records": (draw_conjugate_normal, build_linear_model, 100),
    "continuous rejection, 20 records": (sample_value_by_rejection, build_biomarker_model, 20),
    "5 walks, 5 records": (take_five_normal_steps, build_linear_model, 5),
    "slice sampler, 5 records": (sample_slice, build_linear_model, 5),
}

if __name__ == "__main__":
    update, model, count = INPUTS[sys.argv[1]]
    covariate, likelihood, support = model()
    report = auditor.verify(
        update, covariate=covariate, likelihood=likelihood, support=support, records=simulate_records(count)
    )
    print(report)
    report.assert_ok()
