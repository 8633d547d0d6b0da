"""The Hastings term that is derived from a proposal's code, against its closed form."""

import random
from math import log

import pytest
from scipy import stats

from auditor.ir.evaluator import Evaluator
from auditor.model.proposals import Proposal

SAMPLER = """
x = {start}
for _ in range(100):
    {proposal}
    if np.log(rng.random()) < -0.5 * (new**2 - x**2):
        x = new
"""


def draw_positive(rng):
    return rng.uniform(0.6, 1.6)


def draw_proportion(rng):
    return rng.uniform(0.2, 0.8)


# The code, where its states lie, and log q(new | x) up to what is symmetric. `s` is a tuning constant.
CONTINUOUS_PROPOSALS = {
    "symmetric": ("new = x + rng.normal(0, {s})", draw_positive, lambda new, x, s: 0),
    "reflected": ("new = abs(x + rng.normal(0, {s}))", draw_positive, lambda new, x, s: 0),
    "log-normal walk": ("new = x * np.exp(rng.normal(0, {s}))", draw_positive, lambda new, x, s: -log(new)),
    "log-normal draw": ("new = rng.lognormal(np.log(x), {s})", draw_positive, lambda new, x, s: -log(new)),
    "logit walk": (
        "new = special.expit(special.logit(x) + {s} * rng.standard_normal())",
        draw_proportion,
        lambda new, x, s: -log(new * (1 - new)),
    ),
    "gamma": (
        "new = rng.gamma(4 / {s}, x * {s} / 4)",
        draw_positive,
        lambda new, x, s: stats.gamma.logpdf(new, 4 / s, scale=x * s / 4),
    ),
    "beta": (
        "new = rng.beta(10 * {s} * x, 10 * {s} * (1 - x))",
        draw_proportion,
        lambda new, x, s: stats.beta.logpdf(new, 10 * s * x, 10 * s * (1 - x)),
    ),
    "state-dependent scale": (
        "new = rng.normal(x, {s} * (0.5 + abs(x)))",
        draw_positive,
        lambda new, x, s: stats.norm.logpdf(new, x, s * (0.5 + abs(x))),
    ),
    "drift": (
        "new = x - 0.5 * {s} ** 2 * x + {s} * rng.normal()",
        draw_positive,
        lambda new, x, s: stats.norm.logpdf(new, x - 0.5 * s**2 * x, s),
    ),
    "independent": ("new = rng.exponential({s})", draw_positive, lambda new, x, s: -new / s),
    "truncated": (
        "new = stats.truncnorm.rvs(-x / {s}, np.inf, loc=x, scale={s})",
        draw_positive,
        lambda new, x, s: -stats.norm.logcdf(x / s),
    ),
    "redrawn": (
        "new = rng.normal(x, {s})\n    while new <= 0:\n        new = rng.normal(x, {s})",
        draw_positive,
        lambda new, x, s: -stats.norm.logcdf(x / s),
    ),
}


def derive_hastings_term(interpret_script, proposal, start):
    (update,) = interpret_script(SAMPLER.format(proposal=proposal, start=start)).updates
    density = Proposal(update, Evaluator(0, update.facts)).compute_log_density
    return lambda x, new: density((new,), (x,))[0] - density((x,), (new,))[0]


@pytest.mark.parametrize("name", CONTINUOUS_PROPOSALS)
def test_continuous_proposals(interpret_script, name):
    code, draw_state, log_q = CONTINUOUS_PROPOSALS[name]
    rng = random.Random(name)
    for _ in range(3):
        s = round(rng.uniform(0.7, 1.5), 2)
        derived = derive_hastings_term(interpret_script, code.format(s=s), 0.5)
        for _ in range(5):
            x, new = draw_state(rng), draw_state(rng)
            assert derived(x, new) == pytest.approx(log_q(x, new, s) - log_q(new, x, s), abs=1e-5)


@pytest.mark.parametrize("up", [0.2, 0.5, 0.65])
@pytest.mark.parametrize(
    "code",
    [
        "new = x + rng.choice([-1, 1], p=[1 - {up}, {up}])",
        "new = x + 1 if rng.random() < {up} else x - 1",
        "new = x + 2 * rng.binomial(1, {up}) - 1",
    ],
)
def test_biased_discrete_increment(interpret_script, code, up):
    derived = derive_hastings_term(interpret_script, code.format(up=up), 3)
    assert (derived(3, 4), derived(3, 2)) == pytest.approx((log((1 - up) / up), log(up / (1 - up))))


def test_boundary_level_has_one_neighbor(interpret_script):
    derived = derive_hastings_term(
        interpret_script, "new = 1 if x == 0 else 3 if x == 4 else x + rng.choice([-1, 1])", 2
    )
    moves = [(0, 1), (1, 0), (1, 2), (3, 4), (4, 3)]
    assert [derived(*move) for move in moves] == pytest.approx([-log(2), log(2), 0, log(2), -log(2)])


def test_poisson_proposal_centered_on_current_value(interpret_script):
    derived = derive_hastings_term(interpret_script, "new = rng.poisson(x + 0.5)", 2)
    for x, new in [(0, 2), (3, 1), (4, 7)]:
        expected = stats.poisson.logpmf(x, new + 0.5) - stats.poisson.logpmf(new, x + 0.5)
        assert derived(x, new) == pytest.approx(expected)
