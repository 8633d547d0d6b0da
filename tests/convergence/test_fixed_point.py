"""A deterministic imputer is judged by whether its changes shrink."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import IterativeImputer
from sklearn.tree import ExtraTreeRegressor

import auditor

pytestmark = pytest.mark.filterwarnings("error")


def generate_correlated_data(noise_sd):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(120, 1)) + rng.normal(0, noise_sd, (120, 3)), columns=list("xzy"))


@pytest.fixture
def incomplete():
    return generate_correlated_data(1).mask(np.random.default_rng(1).random((120, 3)) < [0.2, 0.2, 0])


def diagnose_sequence(offsets, unit=1):
    """Diagnose one cell that takes the values `offsets`, in standard deviations of the observed values."""
    recorder = auditor.Recorder({"x": [-unit, unit, np.nan]})
    for offset in offsets:
        recorder.record({"x": [-unit, unit, offset * unit]})
    return auditor.diagnose(recorder, deterministic=True)["x"]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
@pytest.mark.parametrize(
    ("offsets", "verdict"),
    [
        (0.5 ** np.arange(20), "settled"),
        ((-0.5) ** np.arange(20), "settled"),
        (np.ones(20), "settled"),
        (0.9 ** np.arange(20), "too short"),
        (0.995 ** np.arange(20), "too short"),
        (0.002 * np.arange(20), "too short"),
        (np.arange(3), "too short"),
        (np.ones(1), "too short"),
        (np.arange(20), "drifting"),
        (1.1 ** np.arange(20), "drifting"),
        ((-1) ** np.arange(20), "drifting"),
    ],
)
def test_verdict_follows_the_changes_in_any_unit(offsets, verdict, unit):
    assert diagnose_sequence(offsets, unit).verdict == verdict


def test_settled_window_starts_within_one_percent_of_the_fixed_point():
    offsets = 0.8 ** np.arange(1, 41)
    assert diagnose_sequence(offsets).settled_from == np.argmax(offsets <= 0.01) + 1
    assert "about 12 more iterations" in diagnose_sequence(offsets[:10]).judgement.reason


@pytest.mark.parametrize("order", ["ascending", "random"])
def test_converged_iterative_imputer_is_settled(incomplete, order):
    diagnosis = auditor.diagnose(IterativeImputer(imputation_order=order), data=incomplete, chains=3)
    assert diagnosis.settled
    assert "single imputation" in diagnosis.notes[-1]


def test_unconverged_iterative_imputer_is_neither_identical_nor_settled():
    data = generate_correlated_data(0.3)[["x", "z"]]
    data.loc[:56, "x"] = data.loc[63:, "z"] = np.nan
    diagnosis = auditor.diagnose(IterativeImputer(max_iter=10), data=data, chains=2)
    assert diagnosis.ok and not diagnosis.settled


def test_randomised_estimator_is_judged_as_a_stochastic_chain(incomplete):
    imputer = IterativeImputer(ExtraTreeRegressor(random_state=0), imputation_order="random")
    assert not auditor.diagnose(imputer, data=incomplete, chains=3).notes


def test_traces_alone_cannot_be_judged_as_deterministic(synthetic):
    with pytest.raises(ValueError, match="use a Recorder"):
        auditor.diagnose(synthetic.generate_chains(), deterministic=True)
