import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import IterativeImputer
from statsmodels.imputation.mice import MICEData
lazy import miceforest

import auditor


@pytest.fixture
def numeric_data(synthetic):
    return synthetic.generate_incomplete().drop(columns="region")


def test_recorder_copies_its_input(numeric_data):
    data = numeric_data.to_numpy(copy=True)
    is_missing, recorder = np.isnan(data), auditor.Recorder(data)
    for value in (1, 2, 3):
        data[is_missing] = value
        recorder.record(data)
    assert recorder.to_frame().query("variable == 'x1' and summary == 'mean'").value.tolist() == [1, 2, 3]


def test_summaries_cover_the_imputed_cells_in_any_order_of_rows(synthetic):
    incomplete = synthetic.generate_incomplete()
    completed, recorder = synthetic.impute_randomly(incomplete), auditor.Recorder(incomplete)
    recorder.record(completed.sort_values("wgt").iloc[:, ::-1])
    summaries = recorder.to_frame().set_index(["variable", "summary"]).value
    hgt, region = (completed[name][incomplete[name].isna()] for name in ("hgt", "region"))
    assert summaries["hgt"].tolist() == pytest.approx(
        [hgt.mean(), hgt.std(), *hgt.quantile([0.05, 0.5, 0.95])]
    )
    assert summaries["region"]["share of north"] == pytest.approx(region.eq("north").mean())


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda frame: frame.iloc[1:], "shape"),
        (lambda frame: frame.drop(columns="wgt"), "column wgt"),
        (
            lambda frame: frame.assign(age=frame.age + 5),
            "'age' is observed as 20 in record 1, but is 25 in chain 2",
        ),
        (lambda frame: frame.assign(hgt=np.nan), "chain 2 has no value for 'hgt'"),
        (lambda frame: frame.assign(hgt=np.inf), "diverged"),
    ],
)
def test_mismatched_cells_are_rejected(synthetic, numeric_data, corrupt, cause):
    recorder = auditor.Recorder(numeric_data)
    recorder.record(synthetic.impute_randomly(numeric_data), chain=1)
    with pytest.raises(ValueError, match=cause):
        recorder.record(corrupt(synthetic.impute_randomly(numeric_data)), chain=2)
        auditor.diagnose(recorder)


def test_chains_of_different_lengths_are_rejected(synthetic, numeric_data):
    recorder = auditor.Recorder(numeric_data)
    for chain in "aab":
        recorder.record(synthetic.impute_randomly(numeric_data), chain)
    with pytest.raises(ValueError, match="chain a has 2, which chain b lacks"):
        auditor.diagnose(recorder)


@pytest.mark.parametrize("feedback", [False, True])
def test_passive_feedback_preserves_the_identity_and_slows_mixing(synthetic, feedback):
    rng, incomplete = synthetic.rng, synthetic.generate_incomplete(300).drop(columns="region")
    incomplete["bmi"] = incomplete.wgt / (incomplete.hgt / 100) ** 2
    recorder, is_missing = auditor.Recorder(incomplete), incomplete.isna().to_numpy()
    for chain in range(5):
        data = np.column_stack([synthetic.impute_randomly(incomplete).iloc[:, :3], incomplete.bmi.fillna(25)])
        for _ in range(10):
            for column in (1, 2):
                excluded_columns = [column] if feedback else [column, 3]
                design, missing_rows = (
                    np.column_stack([np.ones(300), np.delete(data, excluded_columns, 1)]),
                    is_missing[:, column],
                )
                rows = rng.choice(np.flatnonzero(~missing_rows), (~missing_rows).sum())
                slopes, (squares,), *_ = np.linalg.lstsq(design[rows], data[rows, column])
                data[missing_rows, column] = rng.normal(
                    design[missing_rows] @ slopes, np.sqrt(squares / len(rows))
                )
                data[:, 3] = data[:, 2] / (data[:, 1] / 100) ** 2
            recorder.record(data, chain)
    diagnosis = auditor.diagnose(recorder, derived={"bmi": "wgt / (hgt / 100) ** 2"})
    assert diagnosis.identities[0].holds
    assert diagnosis.ok is not feedback


def test_statsmodels_imputer_is_diagnosed_and_unchanged(numeric_data):
    imputer = MICEData(numeric_data)
    before = imputer.data.copy()
    diagnosis = auditor.diagnose(imputer, chains=3, iterations=8)
    assert diagnosis.settled
    assert diagnosis["hgt"].trace.values.shape[1:] == (3, 8)
    assert diagnosis["hgt"].cell_count == numeric_data.hgt.isna().sum()
    pd.testing.assert_frame_equal(imputer.data, before)


def test_statsmodels_imputers_on_one_seed_are_identical(numeric_data):
    imputers = [MICEData(numeric_data, rng=np.random.default_rng(seed)) for seed in (1, 2, 1)]
    assert "chains 1, 3" in auditor.diagnose(imputers, iterations=5)["hgt"].judgement.reason


def test_scikit_learn_trace_ends_at_the_result_of_fit_transform(numeric_data):
    imputers = [IterativeImputer(sample_posterior=True, random_state=seed) for seed in range(3)]
    diagnosis = auditor.diagnose(imputers, data=numeric_data)
    expected = [
        imputer.fit_transform(numeric_data)[numeric_data.hgt.isna(), 1].mean() for imputer in imputers
    ]
    assert diagnosis["hgt"].trace.values[0, :, -1] == pytest.approx(expected)
    assert diagnosis.settled


def test_several_imputers_without_posterior_draws_are_identical(numeric_data):
    imputers = [IterativeImputer(random_state=seed) for seed in range(3)]
    assert auditor.diagnose(imputers, data=numeric_data)["wgt"].verdict == "identical"


def test_miceforest_stored_iterations_are_read(synthetic):
    incomplete = synthetic.generate_incomplete().astype({"region": "category"})
    with warnings.catch_warnings(action="ignore"):
        kernel = miceforest.ImputationKernel(incomplete, num_datasets=2, random_state=1)
        kernel.mice(4, num_iterations=4, num_threads=1)
    diagnosis = auditor.diagnose(kernel)
    expected = kernel.complete_data(1, 3).hgt[incomplete.hgt.isna()].mean()
    assert diagnosis["hgt"].trace.values[0, 1, 2] == pytest.approx(expected)
    assert "share of north" in diagnosis["region"].trace.summaries
    assert diagnosis.ok


def test_miceforest_impute_new_data_result_is_accepted(synthetic, numeric_data):
    with warnings.catch_warnings(action="ignore"):
        kernel = miceforest.ImputationKernel(numeric_data, num_datasets=2, random_state=0)
        kernel.mice(3, num_iterations=4, num_threads=1)
        new_data = synthetic.generate_incomplete().drop(columns="region")
        imputed = kernel.impute_new_data(new_data, save_all_iterations_data=True)
    variables = auditor.diagnose(imputed).to_dict()["variables"]
    assert {item["name"]: item["iterations"] for item in variables} == {"hgt": [1, 2, 3], "wgt": [1, 2, 3]}


def test_imputers_that_share_a_random_state_are_not_identical(numeric_data):
    random_state = np.random.RandomState(0)
    imputers = [IterativeImputer(sample_posterior=True, random_state=random_state) for _ in range(3)]
    assert auditor.diagnose(imputers, data=numeric_data).ok
    assert random_state.rand() == np.random.RandomState(0).rand()


def test_other_objects_are_rejected():
    with pytest.raises(ValueError, match="cannot diagnose int"):
        auditor.diagnose(3)
