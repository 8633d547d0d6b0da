"""Labelled updates of vectors: finite, continuous and mixed."""

import math
from math import exp, log

import numpy as np
from scipy import special, stats

import auditor

from .case import POSITIVE, REAL_LINE, UNIT, Cases, Model

CASES = Cases()
register_update = CASES.register_update


def is_accepted(log_ratio, rng):
    return np.log(rng.random()) < log_ratio


def compute_change(model, x, proposed, record):
    return model.compute_log_target(proposed, record) - model.compute_log_target(x, record)


def replace_component(x, index, value):
    return (*x[:index], value, *x[index + 1 :])


def build_normal_model(dimension):
    """Return a model with a normal target, and that target's mean and precision."""
    indices = np.arange(dimension)
    prior_precision = np.linalg.inv(0.6 ** np.abs(indices[:, None] - indices))
    slopes = np.linspace(0.9, -0.4, dimension)
    model = Model(
        lambda x, r: -0.5 * (np.array(x) @ prior_precision @ np.array(x)),
        lambda x, r: -0.5 * (r["y"] - slopes @ x) ** 2,
        auditor.Product(*[REAL_LINE] * dimension),
        ({"y": 2.0},),
    )
    precision = prior_precision + np.outer(slopes, slopes)
    return model, np.linalg.solve(precision, 2.0 * slopes), precision


PAIR, PAIR_MEAN, PAIR_PRECISION = build_normal_model(2)
FOUR, FOUR_MEAN, FOUR_PRECISION = build_normal_model(4)
TEN, TEN_MEAN, TEN_PRECISION = build_normal_model(10)
STEP_COVARIANCE = np.array([[0.8, 0.4], [0.4, 1.1]])


@register_update(PAIR, "pointwise", no_likelihood="likelihood-omitted")
def propose_multivariate_normal_step(x, record, rng, fault):
    proposed = rng.multivariate_normal(x, STEP_COVARIANCE)
    compute_log_density = PAIR.covariate if fault else PAIR.compute_log_target
    return (
        proposed
        if is_accepted(compute_log_density(proposed, record) - compute_log_density(x, record), rng)
        else x
    )


@register_update(TEN, "pointwise", no_covariate="covariate-omitted")
def propose_ten_dimensional_cholesky_step(x, record, rng, fault):
    proposed = np.array(x) + 0.6 * np.linalg.cholesky(np.linalg.inv(TEN_PRECISION)) @ rng.standard_normal(10)
    compute_log_density = TEN.likelihood if fault else TEN.compute_log_target
    return (
        proposed
        if is_accepted(compute_log_density(proposed, record) - compute_log_density(x, record), rng)
        else x
    )


@register_update(FOUR, "pointwise", missing="hastings-missing", unadjusted="any")
def propose_vector_langevin_step(x, record, rng, fault):
    def compute_proposal_mean(value):
        return value - 0.2 * FOUR_PRECISION @ (value - FOUR_MEAN)

    x = np.array(x)
    proposed = compute_proposal_mean(x) + math.sqrt(0.4) * rng.normal(size=4)
    hastings = (
        np.sum((proposed - compute_proposal_mean(x)) ** 2 - (x - compute_proposal_mean(proposed)) ** 2) / 0.8
    )
    if fault == "unadjusted":
        return proposed
    return (
        proposed
        if is_accepted(compute_change(FOUR, x, proposed, record) + (0 if fault else hastings), rng)
        else x
    )


@register_update(FOUR, "pointwise", transposed="any")
def draw_normal_by_cholesky(x, record, rng, fault):
    factor = np.linalg.cholesky(np.linalg.inv(FOUR_PRECISION))
    return FOUR_MEAN + (factor.T if fault else factor) @ rng.normal(size=4)


@register_update(FOUR, "pointwise", variance_for_sd="wrong-scale", old_values="stale-state")
def sweep_gibbs_conditionals(x, record, rng, fault):
    new = np.array(x)
    for index, row in enumerate(FOUR_PRECISION):
        given = np.array(x) if fault == "old_values" else new
        mean = given[index] - row @ (given - FOUR_MEAN) / row[index]
        new[index] = rng.normal(mean, row[index] ** (-1 if fault == "variance_for_sd" else -0.5))
    return new


@register_update(FOUR, "pointwise", stale_cache="stale-state", skips_last="unreachable")
def sweep_metropolis_components(x, record, rng, fault):
    current = FOUR.compute_log_target(x, record)
    for index in range(3 if fault == "skips_last" else 4):
        proposed = replace_component(x, index, x[index] + rng.normal(0, 1.2))
        density = FOUR.compute_log_target(proposed, record)
        if density >= current or rng.random() < exp(density - current):
            x, current = proposed, current if fault == "stale_cache" else density
    return x


@register_update(PAIR, "pointwise", off_centre="hastings-missing")
def update_random_component(x, record, rng, fault):
    index = int(rng.integers(2))
    proposed = replace_component(x, index, x[index] + rng.uniform(-1, 1.3 if fault and index else 1))
    return proposed if is_accepted(compute_change(PAIR, x, proposed, record), rng) else x


@register_update(PAIR, "pointwise", no_likelihood="likelihood-omitted")
def sweep_in_random_order(x, record, rng, fault):
    for index in rng.permutation(2):
        proposed = replace_component(x, index, x[index] + rng.normal())
        compute_log_density = PAIR.covariate if fault and index == 0 else PAIR.compute_log_target
        if is_accepted(compute_log_density(proposed, record) - compute_log_density(x, record), rng):
            x = proposed
    return x


@register_update(PAIR, "pointwise", twice="covariate-counted-twice")
def propose_vector_from_covariate_model(x, record, rng, fault):
    proposed = stats.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]]).rvs(random_state=rng)
    compute_log_density = PAIR.compute_log_target if fault else PAIR.likelihood
    return (
        proposed
        if is_accepted(compute_log_density(proposed, record) - compute_log_density(x, record), rng)
        else x
    )


@register_update(PAIR, "pointwise", missing="hastings-missing")
def propose_multivariate_student_value(x, record, rng, fault):
    def compute_log_proposal(value):
        return -3.5 * math.log1p(np.sum((np.array(value) - PAIR_MEAN) ** 2) / 5)

    proposed = PAIR_MEAN + rng.normal(size=2) / math.sqrt(rng.chisquare(5) / 5)
    hastings = 0 if fault else compute_log_proposal(x) - compute_log_proposal(proposed)
    return proposed if is_accepted(compute_change(PAIR, x, proposed, record) + hastings, rng) else x


@register_update(PAIR, "pointwise", heavy_momentum="any")
def integrate_vector_hamiltonian(x, record, rng, fault):
    position, momentum = np.array(x), rng.normal(0, 1.3 if fault else 1, 2)
    kinetic = momentum @ momentum / 2
    for _ in range(3):
        momentum = momentum - 0.15 * PAIR_PRECISION @ (position - PAIR_MEAN)
        position = position + 0.3 * momentum
        momentum = momentum - 0.15 * PAIR_PRECISION @ (position - PAIR_MEAN)
    log_ratio = compute_change(PAIR, x, position, record) + kinetic - momentum @ momentum / 2
    return position if -rng.exponential() < log_ratio else x


@register_update(PAIR, None, wrong_exponent="any")
def stretch_towards_partner(x, record, rng, fault):
    partner = np.array([[0.0, -0.5], [2.0, 0.3], [1.0, 2.0]])[rng.integers(3)]
    stretch = (1 + 2 * rng.random()) ** 2 / 3
    proposed = partner + stretch * (np.array(x) - partner)
    return (
        proposed
        if is_accepted((3 if fault else 1) * log(stretch) + compute_change(PAIR, x, proposed, record), rng)
        else x
    )


@register_update(
    PAIR, "pointwise", low_bound="rejection-bound-too-low", keeps_rejected="rejected-proposal-kept"
)
def reject_vector_proposals(x, record, rng, fault):
    for _ in range(3 if fault == "keeps_rejected" else 1_000):
        proposed = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]])
        if rng.random() * (0.3 if fault == "low_bound" else 1) < exp(PAIR.likelihood(proposed, record)):
            break
    return proposed


@register_update(PAIR, None, same_noise="any")
def step_along_random_direction(x, record, rng, fault):
    direction = np.ones(2) if fault else rng.normal(size=2)
    proposed = np.array(x) + rng.normal(0, 1.5) * direction / np.linalg.norm(direction)
    log_ratio = (
        PAIR.covariate(proposed, record) - PAIR.covariate(x, record)
        if fault
        else compute_change(PAIR, x, proposed, record)
    )
    return proposed if is_accepted(log_ratio, rng) else x


def compute_bmi(x, record):
    return x[1] / x[0] ** 2


BODY = Model(
    lambda x, r: (
        -log(x[0] * x[1])
        - 0.5 * (log(x[0] / 1.7) / 0.15) ** 2
        - 0.5 * (log(x[1] / (25 * x[0] ** 2)) / 0.3) ** 2
    ),
    lambda x, r: -0.5 * ((r["sbp"] - 100 - r["bmi"]) / 8) ** 2,
    auditor.Product(POSITIVE, POSITIVE),
    ({"sbp": 138},),
    {"bmi": compute_bmi},
)


def compute_body_change(x, proposed, record, *, is_stale=False):
    trial = record if is_stale else record | {"bmi": compute_bmi(proposed, record)}
    return BODY.compute_log_target(proposed, trial) - BODY.compute_log_target(x, record)


@register_update(
    BODY,
    "pointwise",
    one_jacobian="hastings-missing",
    scored_stale="stale-passive",
    not_stored="stale-passive",
)
def propose_height_and_weight(x, record, rng, fault):
    proposed = np.array(x) * np.exp(rng.normal(0, [0.12, 0.35]))
    jacobian = log(proposed[0] / x[0]) + (0 if fault == "one_jacobian" else log(proposed[1] / x[1]))
    if is_accepted(
        compute_body_change(x, proposed, record, is_stale=fault == "scored_stale") + jacobian, rng
    ):
        x = tuple(proposed)
    if fault != "not_stored":
        record["bmi"] = compute_bmi(x, record)
    return x


@register_update(BODY, "pointwise", inverted="hastings-inverted")
def sweep_height_then_weight(x, record, rng, fault):
    for index, scale in enumerate((0.2, 0.4)):
        proposed = replace_component(x, index, x[index] * rng.lognormal(0, scale))
        jacobian = log(proposed[index] / x[index]) * (-1 if fault and index else 1)
        if is_accepted(compute_body_change(x, proposed, record) + jacobian, rng):
            x = proposed
            record["bmi"] = compute_bmi(x, record)
    return x


DOSE = Model(
    lambda x, r: 0.3 * log(x[0]) - x[0] + 0.5 * log(x[1]) + math.log1p(-x[1]),
    lambda x, r: -0.5 * (r["y"] - 2 * x[0] * x[1]) ** 2,
    auditor.Product(POSITIVE, UNIT),
    ({"y": 1.0},),
)


def is_inside(x):
    return x[0] > 0 and 0 < x[1] < 1


@register_update(DOSE, "pointwise", clipped="point-mass", redrawn="hastings-missing")
def reject_out_of_range_step(x, record, rng, fault):
    proposed = x + rng.normal(0, [1.0, 0.3])
    while fault == "redrawn" and not is_inside(proposed):
        proposed = x + rng.normal(0, [1.0, 0.3])
    if fault == "clipped":
        proposed[0] = max(proposed[0], 0.2)
    return (
        proposed if is_inside(proposed) and is_accepted(compute_change(DOSE, x, proposed, record), rng) else x
    )


@register_update(DOSE, "pointwise")
def reflect_both_components(x, record, rng, fault):
    proposed = (abs(x[0] + rng.normal()), 1 - abs((x[1] + rng.normal(0, 0.3)) % 2 - 1))
    return proposed if is_accepted(compute_change(DOSE, x, proposed, record), rng) else x


@register_update(DOSE, None)
def redraw_with_correction(x, record, rng, fault):
    def compute_log_normalizer(value):
        return log(
            special.ndtr(value[0]) * (special.ndtr((1 - value[1]) / 0.3) - special.ndtr(-value[1] / 0.3))
        )

    while not is_inside(proposed := x + rng.normal(0, [1.0, 0.3])):
        pass
    hastings = compute_log_normalizer(x) - compute_log_normalizer(proposed)
    return proposed if is_accepted(compute_change(DOSE, x, proposed, record) + hastings, rng) else x


@register_update(DOSE, "pointwise", no_logit_jacobian="hastings-missing")
def step_on_log_and_logit_scales(x, record, rng, fault):
    steps = rng.standard_normal(2)
    proposed = (x[0] * exp(0.7 * steps[0]), special.expit(special.logit(x[1]) + steps[1]))
    if not is_inside(proposed):
        return x
    jacobian = log(proposed[0] / x[0]) + (
        0 if fault else log(proposed[1] * (1 - proposed[1]) / x[1] / (1 - x[1]))
    )
    return proposed if is_accepted(compute_change(DOSE, x, proposed, record) + jacobian, rng) else x


@register_update(PAIR, "pointwise", keeps_sign="unreachable")
def multiply_component_with_random_sign(x, record, rng, fault):
    sign = 1 if fault or rng.random() < 0.7 else -1
    proposed = (x[0] + rng.normal(), sign * x[1] * rng.lognormal(0, 0.7))
    return (
        proposed
        if is_accepted(compute_change(PAIR, x, proposed, record) + log(abs(proposed[1] / x[1])), rng)
        else x
    )


SMOKING_LEVELS = ["never", "former", "current"]
SMOKING_PRIOR = np.array([0.5, 0.3, 0.2])
MIXED = Model(
    lambda x, r: (
        log(SMOKING_PRIOR[SMOKING_LEVELS.index(x[0])]) - 0.5 * (x[1] - 0.8 * SMOKING_LEVELS.index(x[0])) ** 2
    ),
    lambda x, r: -0.5 * (r["y"] - x[1] - (x[0] == "current")) ** 2,
    auditor.Product(SMOKING_LEVELS, REAL_LINE),
    ({"y": 2.0},),
)


@register_update(MIXED, "pointwise", level_ignores_outcome="likelihood-omitted", old_level="any")
def draw_level_then_step(x, record, rng, fault):
    compute_log_density = MIXED.covariate if fault == "level_ignores_outcome" else MIXED.compute_log_target
    weights = special.softmax([compute_log_density((level, x[1]), record) for level in SMOKING_LEVELS])
    level = SMOKING_LEVELS[rng.choice(3, p=weights)]
    given, value = x[0] if fault == "old_level" else level, x[1] + rng.normal()
    return level, value if is_accepted(
        compute_change(MIXED, (given, x[1]), (given, value), record), rng
    ) else x[1]


@register_update(MIXED, "pointwise", missing="hastings-missing")
def propose_level_and_value_jointly(x, record, rng, fault):
    index = rng.choice(3, p=SMOKING_PRIOR)
    proposed = (SMOKING_LEVELS[index], rng.normal(x[1], 1.0))
    hastings = 0 if fault else log(SMOKING_PRIOR[SMOKING_LEVELS.index(x[0])] / SMOKING_PRIOR[index])
    return proposed if is_accepted(compute_change(MIXED, x, proposed, record) + hastings, rng) else x


@register_update(MIXED, "pointwise", prior_level="any")
def draw_marginal_level_then_value(x, record, rng, fault):
    residuals = record["y"] - 0.8 * np.arange(3) - [0, 0, 1]
    weights = SMOKING_PRIOR * (1 if fault else np.exp(-(residuals**2) / 4))
    index = int(np.searchsorted(np.cumsum(weights / weights.sum())[:-1], rng.random()))
    return SMOKING_LEVELS[index], rng.normal(0.8 * index + residuals[index] / 2, 0.5**0.5)


@register_update(MIXED, "pointwise", never_current="unreachable")
def choose_level_move_or_value_move(x, record, rng, fault):
    if rng.random() < 0.5:
        proposed = (SMOKING_LEVELS[rng.integers(2 if fault else 3)], x[1])
    else:
        proposed = (x[0], x[1] + 2 * rng.laplace())
    return proposed if is_accepted(compute_change(MIXED, x, proposed, record), rng) else x


TABLE = Model(
    lambda x, r: -0.4 * x[0] - 0.3 * x[1] + 0.5 * x[0] * (x[1] > 1),
    lambda x, r: -0.5 * (r["y"] - x[0] - 0.7 * x[1]) ** 2,
    auditor.Product(range(3), range(4)),
    ({"y": 3.0},),
)


@register_update(TABLE, "exact", old_values="any", no_likelihood="any")
def sweep_finite_conditionals(x, record, rng, fault):
    new = x
    for index, count in enumerate((3, 4)):
        given = x if fault == "old_values" else new
        compute_log_density = (
            TABLE.covariate if fault == "no_likelihood" and index else TABLE.compute_log_target
        )
        weights = special.softmax(
            [compute_log_density(replace_component(given, index, k), record) for k in range(count)]
        )
        new = replace_component(new, index, rng.choice(count, p=weights))
    return list(new)


@register_update(TABLE, "exact", no_covariate="covariate-omitted")
def propose_both_levels(x, record, rng, fault):
    proposed = rng.integers([3, 4])
    compute_log_density = TABLE.likelihood if fault else TABLE.compute_log_target
    return (
        proposed
        if is_accepted(compute_log_density(proposed, record) - compute_log_density(x, record), rng)
        else x
    )
