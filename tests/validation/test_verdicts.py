import numpy as np
import pandas as pd
import pytest

import auditor


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("missing_share", [0, 0.3])
def test_proper_imputer_passes_early(make_data, impute, analyze, missing_share, seed):
    report = auditor.validate(impute, make_data(300, seed, missing_share), ["x"], analyze, seed=seed)
    report.assert_ok()
    assert (report.verdict, report.causes) == ("pass", [])
    assert report.replications < 100


@pytest.mark.parametrize("has_analysis", [False, True])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"noise_scale": 0}, "underdispersed"),
        ({"noise_scale": 0.5}, "underdispersed"),
        ({"noise_scale": 2}, "overdispersed"),
        ({"seeds": [1] * 5}, "identical-imputations"),
        ({"seeds": [1, 2, 3, 4, 1]}, "identical-imputations"),
        ({"predictors": ["z"]}, "biased"),
        ({"shift": 0.6}, "biased"),
        ({"shares_noise": True}, "correlated-noise"),
    ],
)
def test_fault_is_named(data, make_imputer, analyze, fault, cause, has_analysis):
    report = auditor.validate(make_imputer(**fault), data, analyze=analyze if has_analysis else None)
    assert report.verdict == "fail"
    assert cause in report.causes
    with pytest.raises(AssertionError, match=cause):
        report.assert_ok()


@pytest.mark.parametrize("count", [2, 20])
@pytest.mark.parametrize("noise_scale", [0.5, 2])
def test_spread_estimates_the_noise_scale_for_any_imputation_count(
    make_data, make_imputer, noise_scale, count
):
    report = auditor.validate(make_imputer(noise_scale, count=count), make_data(2000), ["x"])
    assert report.verdict == "fail"
    assert report.columns["x"].spread_ratio == pytest.approx(noise_scale, rel=0.15)


def test_omitted_predictor_is_named(data, make_imputer):
    [failure] = auditor.validate(make_imputer(predictors=["z"]), data).failures
    assert "model of 'x' includes 'y'" in failure.message


def test_omitted_auxiliary_column_is_no_fault_of_the_analysis(make_data, impute, analyze):
    data = make_data()
    data["auxiliary"] = data.x + np.random.default_rng(1).normal(size=len(data))
    assert auditor.validate(impute, data, ["x"]).verdict == "fail"
    assert auditor.validate(impute, data, ["x"], analyze).verdict == "pass"


@pytest.mark.parametrize("missing_share", [0, 0.3])
def test_figures_of_a_proper_imputer_match_theory(make_data, impute, analyze, missing_share):
    data = make_data(600, missing_share=missing_share)
    report = auditor.validate(impute, data, ["x"], analyze, stop_early=False)
    column, sigma = report.columns["x"], np.sqrt(1 / 1.64)
    assert report.replications == 100
    assert column.coverage.nominal == pytest.approx(4 / 6)
    assert column.coverage.observed == pytest.approx(4 / 6, abs=0.03)
    assert column.score == pytest.approx(sigma / np.sqrt(np.pi), rel=0.1)
    assert column.rmse == pytest.approx(sigma * np.sqrt(1 + 1 / 5), rel=0.1)
    assert column.baseline_rmse == pytest.approx(data.x.std(ddof=0))
    for term in report.terms.values():
        assert term.coverage.observed == pytest.approx(0.95, abs=0.07)
        assert abs(term.bias) < 4 * term.bias_monte_carlo_error


def test_omitted_outcome_attenuates_the_slope_by_the_hidden_fraction(make_data, make_imputer, analyze):
    imputer = make_imputer(predictors=["z"])
    report = auditor.validate(imputer, make_data(1000), ["x"], analyze, replications=30, stop_early=False)
    assert report.terms["x"].bias == pytest.approx(-0.2 * report.terms["x"].estimate, rel=0.15)
    assert "undercoverage" in report.causes


def test_error_of_the_stated_detectable_size_is_found(make_data, make_imputer):
    options = {"columns": ["x"], "replications": 30}
    size = auditor.validate(make_imputer(), make_data(), **options).detectable_errors["dispersion"]
    reports = [
        auditor.validate(make_imputer(noise_scale=size), make_data(seed=seed), seed=seed, **options)
        for seed in range(10)
    ]
    assert 1.15 < size < 1.7
    assert sum(report.verdict == "fail" for report in reports) >= 8


@pytest.mark.parametrize(("row_count", "replications"), [(12, 20), (40, 20), (300, 1), (300, 3)])
def test_little_evidence_is_inconclusive(make_data, impute, analyze, row_count, replications):
    report = auditor.validate(impute, make_data(row_count), ["x"], analyze, replications)
    assert (report.verdict, report.causes) == ("inconclusive", [])
    with pytest.raises(AssertionError, match="pass requires"):
        report.assert_ok()


def test_imputer_that_reads_the_hidden_values_does_not_pass(make_data):
    data = make_data()
    report = auditor.validate(lambda frame, rng: [data, data], data, ["x"], replications=10)
    assert report.verdict == "inconclusive"
    assert "recovered exactly" in report.inconclusive_reasons[0]


def test_analysis_that_ignores_the_masked_column_does_not_pass(data, impute):
    report = auditor.validate(impute, data, analyze=lambda frame: (frame.y.mean(), 0.01), replications=10)
    assert report.inconclusive_reasons == ("No estimate of analyze depends on the imputed values.",)
    assert report.terms["0"].coverage is None


@pytest.mark.parametrize("seed", range(4))
def test_distinct_fixed_seeds_are_no_fault(data, make_imputer, analyze, seed):
    report = auditor.validate(make_imputer(seeds=range(5 * seed, 5 * seed + 5)), data, analyze=analyze)
    assert report.verdict != "fail"
    assert "ignores rng" in report.notes[0]


def test_masking_that_depends_on_a_column_exposes_its_omission(make_data, make_imputer):
    data = make_data(1500)
    assert auditor.validate(make_imputer(), data, ["x"], depends_on=["y"]).verdict == "pass"
    report = auditor.validate(make_imputer(predictors=["z"]), data, ["x"], depends_on=["y"])
    assert "mean" in {failure.check for failure in report.failures}


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
@pytest.mark.parametrize(
    ("method", "causes"),
    [("hot-deck", set()), ("mode", {"identical-imputations"}), ("marginal", {"distorted-association"})],
)
def test_categorical_column(dtype, method, causes):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=400)
    labels = np.array(["low", "middle", "high"])[np.minimum(rng.binomial(1, 0.5, 400) + group, 2)]
    data = pd.DataFrame({"label": pd.Series(labels, dtype=dtype), "group": group})

    def impute(frame, rng):
        missing = frame.label.isna().to_numpy()
        for _ in range(4):
            values = frame.label.to_numpy(object, copy=True)
            for stratum in [True] if method == "marginal" else [group == 0, group == 1]:
                donors = values[stratum & ~missing]
                donors = pd.Series(donors).mode()[:1] if method == "mode" else rng.choice(donors, len(donors))
                values[stratum & missing] = rng.choice(donors, (stratum & missing).sum())
            yield frame.assign(label=values)

    def analyze(frame):
        assert frame.label.dtype == data.label.dtype
        return np.mean((frame.label == "high") & (frame.group == 1)), 0.25 * 0.75 / 400

    report = auditor.validate(impute, data, ["label"], analyze)
    assert report.verdict == ("fail" if causes else "pass")
    assert causes <= set(report.causes)
    assert (report.columns["label"].score_name, report.columns["label"].rmse) == ("brier", None)
