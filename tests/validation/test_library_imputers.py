import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import IterativeImputer
from statsmodels.imputation.mice import MICEData

import auditor
from auditor.validation.adapters import adapt_imputer


def test_iterative_imputer_needs_sample_posterior(data):
    imputer = IterativeImputer(sample_posterior=True, max_iter=1, random_state=0, add_indicator=True)
    original = pickle.dumps(imputer)
    assert auditor.validate(imputer, data, replications=10, imputations=3).verdict == "pass"
    assert pickle.dumps(imputer) == original
    report = auditor.validate(IterativeImputer(max_iter=1), data, imputations=2)
    assert "identical-imputations" in report.causes


def test_iterative_imputer_with_a_missing_value_code_is_rejected(data):
    with pytest.raises(ValueError, match="missing_values=-1"):
        auditor.validate(IterativeImputer(missing_values=-1), data)


def test_mice_data_keeps_its_formulas_and_state(make_data):
    data = make_data(1000, missing_share=0.1)
    imputer = MICEData(data, rng=np.random.default_rng(0))
    imputer.set_imputer("x", "z")
    original, state = imputer.data.copy(), imputer.rng.bit_generator.state
    report = auditor.validate(imputer, data, replications=6, imputations=2, fraction=0.5)
    assert report.causes == ["biased", "distorted-association"]
    pd.testing.assert_frame_equal(imputer.data, original)
    assert imputer.rng.bit_generator.state == state


def test_miceforest_keeps_its_settings_and_state(data):
    import miceforest

    data["label"] = pd.Categorical(np.where(data.z > 0, "high", "low"))
    kernel = miceforest.ImputationKernel(data, num_datasets=2, variable_schema={"x": ["z"]}, random_state=0)
    kernel.mice(1, num_iterations=4, num_threads=1)
    original = kernel.complete_data(1)
    report = auditor.validate(kernel, data.astype({"label": "str"}), ["x", "label"], replications=10)
    assert report.imputation_count == 2
    assert any("model of 'x' includes 'y'" in failure.message for failure in report.failures)
    assert adapt_imputer(kernel, None)[0].model_parameters["x"]["num_iterations"] == 4
    pd.testing.assert_frame_equal(kernel.complete_data(1), original)
