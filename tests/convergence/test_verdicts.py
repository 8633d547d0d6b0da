import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.signal import lfilter

import auditor

pytestmark = pytest.mark.filterwarnings("error")

ITERATIONS = np.arange(40)
IS_FIRST_CHAIN = np.arange(5)[:, np.newaxis] == 0
FAULTS = {
    "trend": (lambda x: x + ITERATIONS / 5, "drifting"),
    "level shift": (lambda x: x + 4 * (ITERATIONS >= 28), "drifting"),
    "level shift at the half": (lambda x: x + 4 * (ITERATIONS >= 20), "drifting"),
    "level shift at the end": (lambda x: x + 8 * (ITERATIONS == 39), "drifting"),
    "late variance increase": (lambda x: x * (1 + 4 * (ITERATIONS >= 28)), "drifting"),
    "late variance decrease": (lambda x: x / (1 + 7 * (ITERATIONS >= 28)), "drifting"),
    "common oscillation": (lambda x: x + 4 * (-1) ** ITERATIONS, "drifting"),
    "one chain offset": (lambda x: x + 4 * IS_FIRST_CHAIN, "separated"),
    "one chain with high variance": (
        lambda x: x * (1 + 15 * IS_FIRST_CHAIN * (ITERATIONS > 20)),
        "separated",
    ),
    "random walks": (lambda x: x.cumsum(axis=1), "slow"),
    "one chain stops": (lambda x: np.where(IS_FIRST_CHAIN & (ITERATIONS > 25), x[:, 25:26], x), "stuck"),
    "all chains constant": (lambda x: x[:, :1] + 0 * ITERATIONS, "stuck"),
    "duplicate chains": (lambda x: np.where(IS_FIRST_CHAIN, x[1], x), "identical"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_in_its_variable_alone(synthetic, name):
    inject_fault, verdict = FAULTS[name]
    diagnosis = auditor.diagnose(
        {"bad": inject_fault(synthetic.generate_chains(5, 40)), "good": synthetic.generate_chains(5, 40)}
    )
    assert (diagnosis["bad"].verdict, diagnosis["good"].verdict) == (verdict, "settled")
    with pytest.raises(AssertionError, match=f"bad: {verdict}"):
        diagnosis.assert_ok()


@pytest.mark.parametrize(("length", "variable_count"), [(5, 4), (10, 4), (20, 4), (20, 40), (150, 4)])
def test_false_alarm_rate_is_at_most_five_percent(synthetic, length, variable_count):
    def generate_run():
        burn_in = 4 * 0.4 ** np.arange(length)
        return {index: synthetic.generate_chains(5, length, 0.3) + burn_in for index in range(variable_count)}

    assert sum(not auditor.diagnose(generate_run()).ok for _ in range(100)) <= 5


def test_the_burn_in_is_outside_the_settled_window(synthetic):
    variable = auditor.diagnose({"x": synthetic.generate_chains(5, 40) + 6 * np.maximum(10 - ITERATIONS, 0)})[
        "x"
    ]
    assert 11 <= variable.settled_from <= 13


def test_drifting_spread_is_detected_under_a_constant_mean(synthetic):
    incomplete = np.append(synthetic.rng.normal(size=50), np.full(100, np.nan))
    recorder = auditor.Recorder(incomplete)
    for chain, iteration in np.ndindex(4, 20):
        draws = synthetic.rng.normal(size=150) * (1 + iteration / 20)
        recorder.record(np.where(np.isnan(incomplete), draws, incomplete), chain)
    judgement = auditor.diagnose(recorder)["x0"].judgement
    assert judgement.verdict == "drifting"
    assert judgement.faults[0].summary != "mean"


def test_chains_that_seldom_move_are_stuck(synthetic):
    assert auditor.diagnose(synthetic.generate_chains(4, 8).repeat(50, axis=1))["x0"].verdict == "stuck"


def test_constant_category_is_not_stuck(synthetic):
    diagnosis = auditor.diagnose({"certain": np.ones((5, 20)), "x": synthetic.generate_chains()})
    assert diagnosis.ok
    assert diagnosis["certain"].verdict == "unknown"


def test_copied_final_imputations_are_identical(synthetic):
    incomplete = synthetic.generate_incomplete()
    first, second = synthetic.impute_randomly(incomplete), synthetic.impute_randomly(incomplete)
    variable = auditor.diagnose(synthetic.stack_data_sets(incomplete, [first, second, first]))["hgt"]
    assert variable.verdict == "identical"
    assert "chains 1, 3" in variable.judgement.reason


@pytest.mark.parametrize("shape", [(2, 4), (5, 5), (5, 20), (3, 101)])
@pytest.mark.parametrize("decimals", [0, 9])
def test_mixing_statistics_match_arviz(synthetic, shape, decimals):
    values = (3 * synthetic.generate_chains(*shape, autocorrelation=0.6)).round(decimals)
    (mixing,) = auditor.diagnose({"x": values})["x"].judgement.mixing
    assert mixing.rhat == pytest.approx(float(array_stats.rhat(values, chain_axis=0, draw_axis=1)))
    assert mixing.ess == pytest.approx(float(array_stats.ess(values, chain_axis=0, draw_axis=1)))
    assert mixing.autocorrelation == pytest.approx(array_stats.autocorr(values)[:, 1].mean())


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(4, 60), st.sampled_from([-0.8, 0, 0.5, 0.98]))
def test_effective_sample_size_matches_arviz(seed, chain_count, length, autocorrelation):
    values = lfilter(
        [1], [1, -autocorrelation], np.random.default_rng(seed).normal(size=(chain_count, length))
    )
    (summary,) = auditor.diagnose(values).to_dict()["variables"][0]["summaries"]
    assert summary["ess"] == pytest.approx(
        float(array_stats.ess(values, chain_axis=0, draw_axis=1)), rel=1e-9
    )


def test_every_form_of_array_is_read_alike(synthetic):
    values = synthetic.generate_chains()
    forms = [values, values[..., np.newaxis], values.tolist(), list(values), {"x0": values}]
    assert len({repr(auditor.diagnose(form)) for form in forms}) == 1


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(0, 10**6), st.sampled_from([-1e-30, -3, 0.001, 1e30]), st.sampled_from([0, 0.6, 0.95]))
def test_units_and_the_order_of_chains_do_not_matter(seed, unit, autocorrelation):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(4, 20)) @ np.triu(
        autocorrelation ** np.abs(ITERATIONS[:20] - ITERATIONS[:20, np.newaxis])
    )
    original, transformed = (
        auditor.diagnose(array)["x0"] for array in (values, rng.permutation(values + 50) * unit)
    )
    assert (original.verdict, original.settled_from) == (transformed.verdict, transformed.settled_from)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=24),
        elements=st.floats(-1e99, 1e99) | st.sampled_from([0.0, 1.0]),
    )
)
def test_any_array_gets_a_verdict_and_only_a_settled_one_a_window(values):
    (variable,) = auditor.diagnose(values).to_dict()["variables"]
    assert (variable["settled_from"] is not None) == (variable["verdict"] == "settled")
