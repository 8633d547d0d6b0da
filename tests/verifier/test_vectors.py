"""Vector states, and scalar proposals that are built from several draws."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import auditor
from auditor.verifier.model import RecordModel
from auditor.verifier.product_target import ProductTarget

from .suite import vectors
from .suite.case import NORMAL, POSITIVE, REAL_LINE
from .suite.continuous import apply_metropolis_test
from .suite.simulation import CRITICAL_Z, measure_drift

CASES = {case.name: case for case in vectors.CASES}


def verify_case(name):
    return CASES[name].model.verify_update(CASES[name].update)


@pytest.mark.parametrize("name", ["draw_level_then_step-right", "draw_level_then_step-level_ignores_outcome"])
def test_simulation_confirms_label(name):
    assert (measure_drift(CASES[name]) > CRITICAL_Z) == bool(CASES[name].cause)


def test_finite_product_kernel_is_product_of_conditional_kernels():
    record = verify_case("sweep_finite_conditionals-right").records[0]
    joint = record.target.reshape(3, 4)
    first = np.einsum("cb,a,bd->abcd", joint / joint.sum(axis=0), np.ones(3), np.eye(4)).reshape(12, 12)
    second = np.einsum(
        "ad,b,ac->abcd", joint / joint.sum(axis=1, keepdims=True), np.ones(4), np.eye(3)
    ).reshape(12, 12)
    np.testing.assert_allclose(record.kernel, first @ second, atol=1e-12)


def test_table_shows_missing_jacobian_of_named_component():
    report = verify_case("propose_height_and_weight-one_jacobian")
    assert report.records[0].explanations[0].message == "The Jacobian of component 1 is missing."
    for (current, proposed), _, _, expected, actual in report.records[0].rows:
        assert expected - actual == pytest.approx(math.log(proposed[1] / current[1]), abs=1e-6)
    assert report.to_dict()["records"][0]["rows"][0]["value"].keys() == {"current", "proposed"}


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    log_scales=st.lists(st.floats(-4, 5), min_size=2, max_size=3),
    step=st.floats(0.01, 1),
    exponent=st.sampled_from([1, 0, 1.001]),
)
def test_generated_log_scale_block_proposals_get_expected_verdict(log_scales, step, exponent):
    scales = 10 ** np.array(log_scales)

    def compute_log_density(x, record):
        return np.sum(3 * np.log(x) - x / scales)

    def update(x, record, rng):
        steps = rng.normal(0, step, len(x))
        log_ratio = compute_log_density(x * np.exp(steps), record) - compute_log_density(x, record)
        return (
            x * np.exp(steps)
            if np.log(rng.random()) < log_ratio + steps[:-1].sum() + exponent * steps[-1]
            else x
        )

    support = auditor.Product(*[POSITIVE] * len(scales))
    report = auditor.verify(update, covariate=compute_log_density, likelihood=lambda x, r: 0, support=support)
    assert (report.verdict, report.method) == ("pass" if exponent == 1 else "fail", "pointwise"), report
    assert exponent == 1 or f"component {len(scales) - 1}" in report.records[0].explanations[0].message


def test_product_target_draws_match_scipy():
    def compute_log_density(x, record):
        level, rate, value = x
        return math.log((0.2, 0.8)[level]) + 2 * math.log(rate) - rate / 500 - abs(value - 170 - 5 * level)

    model = RecordModel(compute_log_density, lambda x, record: 0.0, {}, {})
    generator = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        target = ProductTarget(model, auditor.Product([0, 1], POSITIVE, REAL_LINE), generator)
        levels, rates, values = np.array(target.draw_values(generator, 10_000)).T
    assert stats.binomtest(int(levels.sum()), len(levels), 0.8).pvalue > 1e-3
    assert stats.kstest(rates, stats.gamma(3, scale=500).cdf).pvalue > 1e-3
    assert stats.kstest(values - 170 - 5 * levels, stats.laplace.cdf).pvalue > 1e-3


@pytest.mark.parametrize(("degrees", "verdict"), [(5, "pass"), (5.1, "fail")])
def test_student_proposal_from_two_draws_is_checked_pointwise(degrees, verdict):
    def update(x, record, rng):
        proposed = 1 + rng.normal() / math.sqrt(rng.chisquare(degrees) / degrees)
        hastings = 3 * (math.log1p((proposed - 1) ** 2 / 5) - math.log1p((x - 1) ** 2 / 5))
        return apply_metropolis_test(NORMAL, x, proposed, record, rng, hastings)

    report = NORMAL.verify_update(update)
    assert (report.verdict, report.method) == (verdict, "pointwise"), report


@pytest.mark.parametrize("result", [0.5, (0.5,), (0.5, 0.5, 0.5), (0.5, "a")])
def test_result_of_wrong_length_or_type_is_outside_support(result):
    assert vectors.PAIR.verify_update(lambda x, record, rng: result).causes == ["outside-support"]


@pytest.mark.parametrize(
    ("build_support", "error_type", "message"),
    [
        (lambda: auditor.Interval(np.zeros(2), np.ones(2)), TypeError, "`low` .* auditor.Product"),
        (lambda: auditor.Interval(0, None), TypeError, "`high` .* math.inf"),
        (lambda: [POSITIVE, POSITIVE], TypeError, "`support` .* auditor.Product"),
        (lambda: [[0, 1], [0, 1]], TypeError, "`support` .* auditor.Product"),
        (lambda: auditor.Product(), ValueError, "one support for each component"),
        (lambda: auditor.Product(POSITIVE, 3), TypeError, "component 1 of the Product must list"),
        (lambda: auditor.Product([POSITIVE, POSITIVE]), TypeError, "component 0 of the Product"),
        (lambda: auditor.Product(*[POSITIVE] * 11), ValueError, "up to 10 intervals"),
        (lambda: auditor.Product(range(50), range(50)), ValueError, "up to 2,000 combinations"),
    ],
)
def test_invalid_support_names_parameter(build_support, error_type, message):
    with pytest.raises(error_type, match=message):
        NORMAL.verify_update(lambda x, record, rng: x, support=build_support())
