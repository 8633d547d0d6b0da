"""Transition matrices against hand calculation and against simulation."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import auditor

from .suite import finite
from .suite.case import LEVELS, PRIOR

RECORD = LEVELS.records[0]
TARGET = finite.compute_posterior(RECORD)
ACCEPT = np.exp(LEVELS.likelihood(np.arange(5), RECORD))


def compute_kernel(update, fault=None):
    return LEVELS.verify_update(lambda x, record, rng: update(x, record, rng, fault)).records[0].kernel


def build_metropolis_matrix(target, proposal):
    flow = target[:, None] * proposal
    kernel = np.minimum(flow, flow.T) / target[:, None]
    return kernel + np.diag(1 - kernel.sum(axis=1))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def test_metropolis_kernel_matches_closed_form():
    expected = build_metropolis_matrix(TARGET, np.tile(PRIOR, (5, 1)))
    assert_close(compute_kernel(finite.propose_from_covariate_model), expected)


def test_inner_steps_are_a_matrix_power():
    one_step = build_metropolis_matrix(TARGET, np.full((5, 5), 0.2))
    assert_close(compute_kernel(finite.repeat_uniform_proposals), np.linalg.matrix_power(one_step, 4))


@pytest.mark.parametrize(
    "update", [finite.sample_level_by_rejection, finite.maximize_gumbel_keys, finite.convert_uniform_to_float]
)
def test_direct_draw_kernel_equals_target(update):
    assert_close(compute_kernel(update), np.tile(TARGET, (5, 1)))


@pytest.mark.parametrize(
    "update",
    [
        lambda x, record, rng: max(range(5), key=lambda k: rng.random() ** (1 / TARGET[k])),
        lambda x, record, rng: max(range(5), key=lambda k: math.log(TARGET[k]) + rng.gumbel()),
        lambda x, record, rng: min(range(5), key=lambda k: rng.exponential() / TARGET[k]),
        lambda x, record, rng: max(range(5), key=lambda k: np.log(rng.random()) / TARGET[k]),
    ],
)
def test_pairwise_key_comparison_kernel_equals_target(update):
    assert_close(LEVELS.verify_update(update).records[0].kernel, np.tile(TARGET, (5, 1)))


def test_kernel_includes_proposal_kept_at_retry_limit():
    failure = 1 - PRIOR @ ACCEPT
    row = (1 - failure**5) * TARGET + failure**5 * np.array(PRIOR)
    assert_close(compute_kernel(finite.limit_rejection_attempts, "keeps_rejected"), np.tile(row, (5, 1)))


def test_correct_sweep_is_not_reversible():
    flow = TARGET[:, None] * compute_kernel(finite.sweep_adjacent_pairs)
    assert np.abs(flow - flow.T).max() > 0.01
    assert_close(flow.sum(axis=0), TARGET)


def test_report_has_stationary_distribution_and_distance():
    record = LEVELS.verify_update(lambda x, record, rng: rng.choice(5, p=PRIOR)).records[0]
    assert_close(record.stationary, PRIOR)
    assert_close(record.target, TARGET)
    assert record.distance == pytest.approx(np.abs(TARGET - PRIOR).sum() / 2)


def test_stationary_distribution_is_none_if_not_unique():
    report = LEVELS.verify_update(lambda x, record, rng: x)
    assert report.records[0].stationary is None
    assert report.causes == ["unreachable"]


def test_tolerance_bounds_the_distance():
    def update(x, record, rng):
        return finite.propose_nearly_uniform_level(x, record, rng, "slightly_off")

    distance = LEVELS.verify_update(update).records[0].distance
    assert LEVELS.verify_update(update, tolerance=distance * 1.1).verdict == "pass"
    assert LEVELS.verify_update(update, tolerance=distance * 0.9).verdict == "fail"


ACCEPT_TESTS = [
    lambda rng, ratio: rng.random() < ratio,
    lambda rng, ratio: math.log(rng.uniform()) <= math.log(ratio),
    lambda rng, ratio: -rng.exponential() < np.log(ratio),
    lambda rng, ratio: rng.binomial(1, min(ratio, 1)),
    lambda rng, ratio: float(rng.random()) > 1 - ratio,
]
WEIGHTS = st.lists(st.floats(0.05, 1), min_size=3, max_size=3).map(lambda row: np.array(row) / sum(row))


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    target=WEIGHTS,
    proposal=st.lists(WEIGHTS, min_size=3, max_size=3).map(np.array),
    accepts=st.sampled_from(ACCEPT_TESTS),
    power=st.sampled_from([1, 0, -1]),
    steps=st.integers(1, 3),
    max_attempts=st.integers(1, 3),
)
def test_generated_updates_agree_with_simulation(target, proposal, accepts, power, steps, max_attempts):
    def update(x, record, rng):
        for _ in range(steps):
            for _ in range(max_attempts):
                proposed = rng.choice(3, p=proposal[x])
                if proposed != x:
                    break
            hastings = (proposal[proposed, x] / proposal[x, proposed]) ** power
            x = proposed if accepts(rng, target[proposed] / target[x] * hastings) else x
        return x

    report = auditor.verify(
        update, covariate=lambda x, r: math.log(target[x]), likelihood=lambda x, r: 0, support=range(3)
    )
    assert report.method == "exact"
    kernel, rng = report.records[0].kernel, np.random.default_rng(0)
    for x in range(3):
        counts = np.bincount([update(x, {}, rng) for _ in range(300)], minlength=3)
        assert stats.chisquare(counts, 300 * kernel[x]).pvalue > 1e-5
    if power == max_attempts == 1:
        assert_close(kernel, np.linalg.matrix_power(build_metropolis_matrix(target, proposal), steps))


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    target=WEIGHTS,
    proposal=st.lists(WEIGHTS, min_size=3, max_size=3).map(np.array),
    accepts=st.sampled_from([ACCEPT_TESTS[0], ACCEPT_TESTS[3], lambda rng, r: r >= 1 or rng.random() < r]),
    steps=st.integers(2, 3),
    max_attempts=st.integers(2, 5),
)
def test_nested_loops_agree_with_the_closed_form(target, proposal, accepts, steps, max_attempts):
    def update(x, record, rng):
        for _ in range(steps):
            for _ in range(max_attempts):
                proposed = rng.choice(3, p=proposal[x])
                if proposed != x:
                    break
            ratio = target[proposed] * proposal[proposed, x] / (target[x] * proposal[x, proposed])
            x = proposed if accepts(rng, ratio) else x
        return x

    retry_probability = np.diag(proposal)
    moves = (
        build_metropolis_matrix(target, proposal)
        * (1 - np.eye(3))
        * ((1 - retry_probability**max_attempts) / (1 - retry_probability))[:, None]
    )
    report = auditor.verify(
        update, covariate=lambda x, r: math.log(target[x]), likelihood=lambda x, r: 0, support=range(3)
    )
    assert_close(
        report.records[0].kernel, np.linalg.matrix_power(moves + np.diag(1 - moves.sum(axis=1)), steps)
    )


@pytest.mark.parametrize(("low_limit", "high_limit"), [(2, 4), (2, 5), (3, 4), (15, 20), (15, 1000)])
def test_retry_limit_held_only_by_iterator_is_found(low_limit, high_limit):
    def update(x, record, rng):
        for _ in range(low_limit if rng.random() < 0.4 else high_limit):
            proposed = rng.choice(5, p=PRIOR)
            if proposed == 0:
                return proposed
        return x

    stay = 0.4 * 0.9**low_limit + 0.6 * 0.9**high_limit
    assert_close(LEVELS.verify_update(update).records[0].kernel, stay * np.eye(5) + (1 - stay) * np.eye(5)[0])
