import sys

import numpy as np
import pandas as pd
import pytest

import auditor
from auditor.validation.errors import AnalysisError, ImputerError, ValidationError


def yield_forever(frame, rng):
    filled = frame.fillna(0).to_numpy()
    while True:
        yield filled


@pytest.mark.parametrize(
    ("imputer", "message"),
    [
        (
            lambda frame, rng: 1 / 0,
            "replication 1: the imputer raised ZeroDivisionError at test_misuse",
        ),
        (lambda frame, rng: sys.exit(0), "raised SystemExit"),
        (lambda frame: [frame], "takes 1 positional argument"),
        (lambda frame, rng: None, "returned NoneType"),
        (lambda frame, rng: [], "no data set"),
        (lambda frame, rng: frame.fillna(0), "only one data set"),
        (lambda frame, rng: [frame.fillna(0)], "only one data set"),
        (lambda frame, rng: [frame, frame], "left missing values in column 'x'"),
        (lambda frame, rng: [frame.fillna(np.inf)] * 2, "infinite values in column 'x'"),
        (lambda frame, rng: [frame.fillna(0).round(2)] * 2, "changed observed cells in column 'x'"),
        (lambda frame, rng: [frame.fillna(0).assign(z=0)] * 2, "changed observed cells in column 'z'"),
        (lambda frame, rng: [frame.dropna()] * 2, "rows for data with 300 rows"),
        (lambda frame, rng: [frame[["x"]].fillna(0)] * 2, r"without the columns \['y', 'z'\]"),
        (lambda frame, rng: [frame.assign(x="text")] * 2, "wrong type"),
        (lambda frame, rng: [frame.x, frame.x], "a Series in place of"),
        (lambda frame, rng: [frame.fillna(0)] * rng.integers(2, 9), "must be constant"),
        (yield_forever, "limit of 1,000"),
    ],
)
def test_misbehaving_imputer_is_reported(data, imputer, message):
    with pytest.raises(ImputerError, match=message):
        auditor.validate(imputer, data)


def test_unknown_label_is_reported():
    data = pd.DataFrame({"label": ["a", "b", None] * 20, "index": range(60)})
    with pytest.raises(ImputerError, match="not levels of column 'label'"):
        auditor.validate(lambda frame, rng: [frame.fillna("missing")] * 2, data)


def test_inconsistent_labels_give_a_note(data, impute):
    report = auditor.validate(impute, data.assign(site=["north", "North ", "south"] * 100), replications=1)
    assert "'site' has labels that differ only in letter case" in report.notes[0]


def test_change_of_a_small_value_beside_large_ones_is_reported(data, impute):
    data["z"] += 1e7
    with pytest.raises(ImputerError, match="changed observed cells in column 'y'"):
        auditor.validate(lambda frame, rng: [frame.fillna(0).assign(y=frame.y + 0.001)] * 2, data)


@pytest.mark.parametrize(
    ("analyze", "message"),
    [
        (lambda frame: frame["absent"], "analyze raised KeyError"),
        (lambda frame: frame.x.mean(), "a pair"),
        (lambda frame: (frame.x.mean(), 0), "variance of 0"),
    ],
)
def test_misbehaving_analysis_is_reported(data, impute, analyze, message):
    with pytest.raises(AnalysisError, match=message):
        auditor.validate(impute, data, analyze=analyze)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"impute": "mice"}, "must be a function"),
        ({"data": np.ones((9, 2))}, "pandas DataFrame"),
        ({"data": pd.DataFrame()}, "empty"),
        ({"data": pd.DataFrame({"x": range(9)})}, "no missing values"),
        ({"data": pd.DataFrame({"x": [1, 1, 1, 1, None]})}, "all equal"),
        ({"data": pd.DataFrame({"x": [1, 2, None]})}, "2 observed values"),
        ({"data": pd.DataFrame({"x": [np.inf, None]})}, "infinite"),
        ({"data": pd.DataFrame([[1, 2]], columns=["x", "x"])}, "duplicate columns"),
        ({"data": pd.DataFrame(np.ones((2, 2001)))}, "limit is 2,000"),
        ({"data": pd.DataFrame({"x": [np.nan] * 9})}, "no observed values"),
        ({"columns": ["X"]}, r"columns names \['X'\]"),
        ({"columns": []}, "columns is empty"),
        ({"depends_on": ["x"]}, "not at random"),
        ({"fraction": 20}, "fraction"),
        ({"replications": 0}, "replications"),
        ({"seed": -1}, "seed"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"imputations": 5}, "library imputers only"),
        ({"analyze": "y ~ x"}, "analyze must be a function"),
    ],
)
def test_invalid_argument_is_rejected(data, impute, options, message):
    with pytest.raises(ValidationError, match=message):
        auditor.validate(**{"impute": impute, "data": data} | options)
