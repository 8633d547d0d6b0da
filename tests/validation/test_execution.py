"""Masks, isolation, reproducibility and parallel execution."""

import random

import joblib
import numpy as np
import pandas as pd
import pytest

import auditor
from auditor.report import progress


def record_inputs(impute, data, **options):
    frames = []

    def record_frame(frame, rng):
        frames.append(frame.copy())
        return impute(frame, rng)

    auditor.validate(record_frame, data, stop_early=False, **options)
    # The first replication calls the imputer twice, to detect fixed seeds.
    return frames[1:]


def impute_marginally(frame, rng):
    for _ in range(3):
        yield frame.apply(lambda series: series.mask(series.isna(), rng.choice(series.dropna(), len(series))))


def test_each_cycle_hides_every_observed_cell_once(data, impute):
    frames = record_inputs(impute, data, replications=5)
    missing_counts = sum(frame.isna().astype(int) for frame in frames)
    assert missing_counts.x.tolist() == np.where(data.x.isna(), 5, 1).tolist()
    assert not missing_counts[["y", "z"]].any(axis=None)


def test_masking_probability_rises_with_depends_on(make_data, impute):
    data = make_data()
    frames = record_inputs(impute, data, columns="x", depends_on="y", fraction=0.3, replications=20)
    shares = pd.concat([frame.x.isna() for frame in frames], axis=1).mean(axis=1)
    assert shares.mean() == pytest.approx(0.3, abs=0.01)
    assert shares[data.y > data.y.median()].mean() == pytest.approx(0.42, abs=0.02)


def test_no_row_is_hidden_entirely(make_data):
    frames = record_inputs(
        impute_marginally, make_data(), columns=["x", "y", "z"], fraction=0.5, replications=4
    )
    assert not any(frame.isna().all(axis=1).any() for frame in frames)


def test_result_does_not_depend_on_the_number_of_jobs(data, impute, analyze):
    def impute_with_global_generator(frame, rng):
        return impute(frame, np.random.default_rng([np.random.randint(10**9), random.randrange(10**9)]))

    serial, parallel = (
        auditor.validate(impute_with_global_generator, data, analyze=analyze, n_jobs=n_jobs).to_dict()
        for n_jobs in (1, 2)
    )
    assert serial == parallel


@pytest.mark.filterwarnings("error")
def test_configured_backend_with_more_jobs_than_a_batch_gives_the_same_result(data, impute):
    with joblib.parallel_config("threading", n_jobs=12):
        threaded = auditor.validate(impute, data)
    assert threaded.to_dict() == auditor.validate(impute, data).to_dict()
    assert threaded.to_dict()["columns"] != auditor.validate(impute, data, seed=1).to_dict()["columns"]


def test_data_imputer_and_global_generator_are_unchanged(data, impute, analyze):
    class InPlaceImputer:
        call_count = 0

        def __call__(self, frame, rng):
            self.call_count += 1
            for imputed in list(impute(frame, rng)):
                frame.loc[:, :] = imputed
                yield frame

    def analyze_and_overwrite(frame):
        result = analyze(frame)
        frame.loc[:, :] = 0.0
        return result

    original, imputer, state = data.copy(), InPlaceImputer(), random.getstate()
    report = auditor.validate(imputer, data, analyze=analyze_and_overwrite)
    assert report.to_dict() == auditor.validate(impute, data, analyze=analyze).to_dict()
    pd.testing.assert_frame_equal(data, original)
    assert imputer.call_count == 0
    assert random.getstate() == state


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_numpy(),
        lambda frame: frame.reset_index(drop=True),
        lambda frame: frame.sort_values("y"),
        lambda frame: frame[["z", "y", "x"]].assign(square=frame.x**2),
        lambda frame: frame.astype("float32"),
    ],
)
def test_equivalent_return_values_give_the_same_figures(data, impute, analyze, convert):
    data = data.sample(frac=1, random_state=0)
    options = {"analyze": analyze, "replications": 3}
    report = auditor.validate(lambda frame, rng: map(convert, impute(frame, rng)), data, **options)
    expected = auditor.validate(impute, data, **options)
    assert report.columns["x"].score == pytest.approx(expected.columns["x"].score, rel=1e-4)
    assert report.terms["x"].bias == pytest.approx(expected.terms["x"].bias, rel=1e-3)


@pytest.mark.parametrize(
    "dtype", ["int64", "Int64", "bool", "boolean", "Float64", "float32", "int64[pyarrow]"]
)
def test_column_types_beside_identifiers_and_dates(make_data, impute, analyze, dtype):
    data = make_data().assign(
        x=lambda frame: (frame.x > 0).astype(int).astype(dtype),
        identifier=[f"person {index}" for index in range(300)],
        visit=pd.date_range("2020-01-01", periods=300),
        constant=1,
    )
    data.index = pd.Index([7] * 300)

    def impute_numbers(frame, rng):
        return impute(frame.astype({"x": float}), rng)

    report = auditor.validate(impute_numbers, data, ["x"], lambda frame: analyze(frame.astype({"x": float})))
    assert report.verdict == "pass"


@pytest.mark.parametrize("is_shown", [True, False])
def test_long_run_shows_progress(data, impute, capsys, monkeypatch, is_shown):
    clock = iter(range(0, 10**6, 60))
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    auditor.validate(impute, data, replications=3, progress=is_shown)
    output = capsys.readouterr()
    assert ("2 of 3 replications" in output.err, output.out) == (is_shown, "")
