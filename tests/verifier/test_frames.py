"""Data-frame samplers: batching, dependence between rows, and the forms of the result."""

import numpy as np
import pandas as pd
import pytest

import auditor

from .suite import frames
from .suite.frames import GRADE, LINEAR, RECORDS

CASES = {case.name: case for case in frames.CASES}


def test_probes_of_independent_rows_share_calls():
    row_counts = []

    def update(frame, rng):
        row_counts.append(len(frame))
        return frames.return_series_after_step(frame, rng, None)

    report = LINEAR.verify_update(update)
    assert (report.verdict, report.calls) == ("pass", len(row_counts))
    assert sum(row_counts) > 10 * len(row_counts)


def test_each_record_gets_its_own_exact_kernel():
    report = GRADE.verify_update(CASES["invert_row_cdfs-right"].update)
    for record, expected in zip(report.records, frames.compute_grade_probabilities(RECORDS), strict=True):
        np.testing.assert_allclose(record.kernel, np.tile(expected, (4, 1)), atol=1e-12)


def test_records_that_lose_likelihood_are_described():
    case = CASES["take_three_vectorised_steps-controls_skipped"]
    assert "Only records with case = 0 fail." in str(case.model.verify_update(case.update))


def test_dependence_on_other_rows_values_is_noted_and_does_not_pass():
    def update(frame, rng):
        probabilities = frames.compute_grade_probabilities(frame)
        is_updated = rng.random(len(frame)) < 0.2 + 0.25 * np.roll(frame["x"], 1)
        drawn = (rng.random((len(frame), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
        return np.where(is_updated, drawn, frame["x"])

    report = GRADE.verify_update(update, records=RECORDS[:2])
    assert report.verdict == "inconclusive"
    assert "current values of other rows" in report.records[0].notes[0]


def test_categorical_column_keeps_its_dtype_and_records_are_unchanged():
    records = pd.DataFrame({"smoking": pd.Categorical([None], ["never", "current"]), "site": ["north"]})
    original = records.copy()

    def update(frame, rng):
        frame["smoking"] = frame["smoking"].cat.categories[rng.integers(2, size=len(frame))]
        frame["site"] = "changed"

    report = auditor.verify(
        update,
        column="smoking",
        covariate=lambda x, r: 0,
        likelihood=lambda x, r: 0,
        support=["never", "current"],
        records=records,
    )
    assert (report.verdict, report.method) == ("pass", "exact")
    pd.testing.assert_frame_equal(records, original)


@pytest.mark.parametrize(
    ("update", "cause", "message"),
    [
        (lambda frame, rng: frame["absent"], "raises", "KeyError"),
        (lambda frame, rng: np.zeros(len(frame) + 1), "raises", "result has shape"),
        (lambda x, record, rng: x, "raises", "update(frame, rng)"),
        (lambda frame, rng: frame.fillna({"x": 1}), "unreachable", "must redraw every row"),
    ],
)
def test_invalid_sampler_fails_with_cause(update, cause, message):
    report = GRADE.verify_update(update, records=RECORDS[:1])
    assert report.causes == [cause]
    assert message in " ".join(str(report).split())


def test_endless_sampler_times_out():
    def update(frame, rng):
        while True:
            pass

    assert GRADE.verify_update(update, timeout=0.2).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"column": ["x", "y"]}, ValueError, "`column` must name 1 distinct column"),
        ({"column": RECORDS["x"]}, TypeError, "`column` must be a column name"),
        ({"passive": {"x": abs}}, ValueError, "must not also be in `passive`"),
        ({"records": RECORDS[["y", "y"]]}, ValueError, "more than one column named 'y'"),
        ({"records": "data.csv"}, TypeError, "`records` must be a data frame"),
        ({"passive": ["x_squared"]}, TypeError, "`passive` must be a dict"),
        ({"seed": np.random.default_rng(0)}, TypeError, "`seed` must be a non-negative integer"),
    ],
)
def test_invalid_argument_names_parameter(options, error_type, message):
    with pytest.raises(error_type, match=message):
        GRADE.verify_update(lambda frame, rng: None, **options)
