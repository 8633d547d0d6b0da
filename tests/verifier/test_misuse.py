"""Invalid updates, targets and arguments get a message, and leave no state changed."""

import itertools
import math
import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import auditor

from .suite import finite
from .suite.case import LEVELS, NORMAL

both_supports = pytest.mark.parametrize("model", [LEVELS, NORMAL], ids=["finite", "continuous"])


def draw_forever(x, record, rng):
    while rng.random() < 2:
        pass


def loop_forever(x, record, rng):
    while True:
        pass


@both_supports
@pytest.mark.parametrize(
    ("update", "cause", "message"),
    [
        (lambda x, record, rng: record["absent"], "raises", "KeyError: 'absent' (test_misuse.py, line"),
        (lambda x, record, rng: rng.choice(2, p=[0.5, 0.6]), "raises", "sum to 1"),
        (lambda x, record, rng: math.nan * rng.normal(), "returns-nan", "returns NaN"),
        (lambda x, record, rng: None, "outside-support", "returns None"),
        (lambda x, record, rng: (x, True), "outside-support", "outside the support"),
        (lambda x, record, rng: x, "unreachable", "never moves"),
    ],
)
def test_invalid_update_fails_with_cause(model, update, cause, message):
    report = model.verify_update(update)
    assert (report.verdict, report.causes) == ("fail", [cause])
    assert message in report.records[0].explanations[0].message


@both_supports
def test_endless_draw_loop_is_reported(model):
    assert model.verify_update(draw_forever).causes == ["never-ends"]


def test_endless_loop_times_out():
    report = LEVELS.verify_update(loop_forever, timeout=0.3)
    assert report.verdict == "inconclusive"
    assert "may never end" in report.records[0].summary


@both_supports
@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (lambda x, r: math.nan, "NaN"),
        (lambda x, r: -math.inf, "zero everywhere"),
        (lambda x, r: r["v"], "KeyError"),
    ],
)
def test_invalid_target_is_inconclusive(model, likelihood, message):
    report = model.verify_update(lambda x, record, rng: x, likelihood=likelihood)
    assert report.verdict == "inconclusive"
    assert message in report.records[0].summary


def test_improper_target_is_reported():
    report = NORMAL.verify_update(
        lambda x, record, rng: x, covariate=lambda x, r: 0, likelihood=lambda x, r: 0
    )
    assert "not a distribution" in report.records[0].summary


def test_target_that_is_nan_next_to_its_mass():
    report = NORMAL.verify_update(lambda x, record, rng: x, likelihood=lambda x, r: 0 * np.log(x))
    assert "NaN" in report.records[0].summary


@both_supports
def test_exhausted_call_budget_is_inconclusive(model):
    report = model.verify_update(lambda x, record, rng: int(rng.integers(5)), max_calls=10)
    assert (report.verdict, report.calls) == ("inconclusive", 10)
    with pytest.raises(AssertionError, match="max_calls"):
        report.assert_ok()


def test_an_update_that_ignores_the_script_is_never_exact():
    cycle = itertools.cycle(
        np.random.default_rng(0).choice(5, 50_000, p=finite.compute_posterior(LEVELS.records[0]))
    )
    report = LEVELS.verify_update(lambda x, record, rng: next(cycle))
    assert (report.verdict, report.method) == ("pass", "statistical")
    assert "could not be scripted" in report.records[0].notes[0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"support": []}, ValueError, "from 1 to"),
        ({"support": itertools.count()}, ValueError, "from 1 to"),
        ({"support": [1, 1]}, ValueError, "twice"),
        ({"support": (0, math.inf)}, ValueError, "Interval"),
        ({"support": 3}, TypeError, "`support` must list the values"),
        ({"records": []}, ValueError, "empty"),
        ({"records": [3]}, TypeError, "mapping"),
        ({"covariate": 0.0}, TypeError, "`covariate` must be a function"),
        ({"tolerance": math.nan}, ValueError, "positive"),
    ],
)
def test_invalid_argument_raises(options, error, message):
    with pytest.raises(error, match=message):
        LEVELS.verify_update(lambda x, record, rng: x, **options)


def test_empty_interval_raises():
    with pytest.raises(ValueError, match="low < high"):
        auditor.Interval(1, 1)


def test_records_may_be_a_frame_and_are_never_changed():
    frame = pd.DataFrame({"y": [0.5, 2.0]})

    def update(x, record, rng):
        new = finite.draw_weighted_choice(x, record, rng, None)
        record["y"] = 99
        return new

    report = LEVELS.verify_update(update, records=frame)
    assert [record.record for record in report.records] == [{"y": 0.5}, {"y": 2.0}]
    report.assert_ok()


@pytest.mark.parametrize("interrupted", [False, True])
def test_patches_and_streams_are_restored(interrupted):
    generator = np.random.default_rng(3)

    def update(x, record, rng):
        np.random.seed(1)
        random.seed(1)
        generator.bit_generator.random_raw()
        if interrupted:
            raise KeyboardInterrupt
        return x

    def take_snapshot():
        functions = (
            np.random.normal,
            np.random.default_rng,
            random.Random,
            math.log,
            stats.rv_continuous.rvs,
        )
        return (
            functions,
            generator,
            generator.bit_generator.state,
            random.getstate(),
            np.random.get_state()[1].tolist(),
        )

    before = take_snapshot()
    if interrupted:
        with pytest.raises(KeyboardInterrupt):
            LEVELS.verify_update(update)
    else:
        LEVELS.verify_update(update)
    assert take_snapshot() == before


def test_two_value_support_gets_interval_hint():
    report = NORMAL.verify_update(lambda x, record, rng: rng.uniform(0, 5), support=(0, 5))
    assert "auditor.Interval(0, 5)" in report.records[0].notes[-1]
    assert "Interval" not in str(NORMAL.verify_update(lambda x, record, rng: rng.integers(2), support=(0, 1)))


@pytest.mark.parametrize("support", [range(3), auditor.Interval(0, 3), auditor.Interval()])
def test_densities_in_place_of_their_logs_get_a_hint(support):
    def update(x, record, rng):
        new = rng.integers(3) if support == range(3) else x + rng.normal()
        return new if new in support and math.log(rng.random()) < (x * x - new * new) / 2 else x

    def verify_with_covariate(covariate):
        return auditor.verify(update, covariate=covariate, likelihood=lambda x, r: 0.0, support=support)

    (hint,) = [
        note
        for note in verify_with_covariate(lambda x, r: math.exp(-x * x / 2)).records[0].notes
        if "negative" in note
    ]
    assert hint.startswith("`covariate` was never negative")
    assert "never negative" not in str(verify_with_covariate(lambda x, r: -(abs(x) ** 3)))


@both_supports
def test_wrong_signature_reports_expected_signature(model):
    report = model.verify_update(lambda x, rng: x)
    assert report.causes == ["raises"]
    assert report.records[0].summary == "No call of update(x, record, rng) returned a value."
