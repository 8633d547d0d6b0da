import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.imputation.mice import MICE, MICEData

import auditor

# From R 4.5.3 with mice 3.19.0: summary(pool(as.mira(fits), dfcom = ...), conf.int = TRUE), for the fits of
# lm(y ~ x + z) that the fixture `fits` repeats. Each list is for (Intercept), x and z.
R_COMMON = {
    "estimate": [0.934266665139036, 0.888723141381221, 1.81527346696962],
    "std_error": [0.669167602485549, 0.0901424518218778, 0.71611851677129],
}
R_BY_COMPLETE_DF = {
    9: {
        "df": [6.10884220698359, 5.22037591639973, 3.34482430921327],
        "ci_lower": [-0.69608162117955, 0.659916081926914, -0.336417544738375],
        "ci_upper": [2.56461495145762, 1.11753020083553, 3.96696447867762],
        "p_value": [0.211294280096678, 0.00014335626595219, 0.0764607843160324],
        "fmi": [0.334797929545605, 0.418861994448781, 0.613007100196897],
    },
    None: {
        "df": [137.6111290281, 55.7313598834575, 15.8638135505763],
        "ci_lower": [-0.388913878989144, 0.708126901273036, 0.296110153068323],
        "ci_upper": [2.25744720926722, 1.06931938148941, 3.33443678087092],
        "p_value": [0.16491377376737, 8.03103955104515e-14, 0.0221704782617346],
        "fmi": [0.15977364001593, 0.258164755457717, 0.494784489923826],
    },
    3: {
        "df": [1.68384064175728, 1.4947789884118, 1.05509203168173],
        "ci_lower": [-2.53041474931204, 0.343705355328946, -6.23446591950544],
        "ci_upper": [4.39894807959011, 1.4337409274335, 9.86501285344468],
        "p_value": [0.318360356015556, 0.024395593202092, 0.22859483164072],
        "fmi": [0.511603535712416, 0.573736583782913, 0.71359477387602],
    },
}


@pytest.fixture(scope="module")
def fits():
    y = [2.1, 3.9, 3.2, 6.8, 7.1, 5.5, 8.4, 9.9, 8.7, 12.6, 12.2, 11.3]
    z = [0, 1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 0]
    return [
        smf.ols(
            "y ~ x + z", pd.DataFrame({"y": y, "z": z, "x": [1, a, 3, 4, 5, 6, b, 8, 9, 10, c, 12]})
        ).fit()
        for a, b, c in [(2.5, 6.1, 11.9), (1.2, 7.7, 9.4), (3.8, 5.2, 10.6), (2.0, 8.3, 12.8)]
    ]


@pytest.mark.parametrize("complete_df", R_BY_COMPLETE_DF)
def test_agrees_with_r_mice(fits, complete_df):
    table = auditor.pool(fits, complete_df).to_frame()
    assert table.index.tolist() == ["Intercept", "x", "z"]
    for name, expected in (R_COMMON | R_BY_COMPLETE_DF[complete_df]).items():
        np.testing.assert_allclose(table[name], expected, rtol=1e-8, err_msg=name)


def test_equal_results_agree_with_r_mice(fits):
    pooled = auditor.pool([fits[0]] * 2, complete_df=9)
    np.testing.assert_allclose(pooled.df, 7.5)
    np.testing.assert_allclose(pooled.fmi, 0.19047619047619047)
    np.testing.assert_allclose(
        auditor.pool([fits[0]] * 3).ci_upper, fits[0].params + 1.959963985 * fits[0].bse
    )


def test_agrees_with_statsmodels(data):
    mice = MICE("y ~ x + z", sm.OLS, MICEData(data, rng=np.random.default_rng(0)), n_skip=0)
    expected = mice.fit(n_burnin=1, n_imputations=4)
    pooled = auditor.pool(mice.results_list)
    np.testing.assert_allclose(pooled.estimate, expected.params, rtol=1e-8)
    np.testing.assert_allclose(pooled.std_error, expected.bse, rtol=1e-8)
    np.testing.assert_allclose(pooled.missing_variance_share, expected.frac_miss_info, rtol=1e-8)


def test_monte_carlo_error_and_required_imputations():
    # B = 1, T = 4/3 + 4/3 and λ = 0.5, whose upper limit is expit(1.96 * sqrt(2/3)) = 0.8321.
    row = auditor.pool([(1, 4 / 3), (2, 4 / 3), (3, 4 / 3)]).to_frame().iloc[0]
    assert row.monte_carlo_error == pytest.approx(np.sqrt(1 / 3))
    assert row.required_imputations == 140


@pytest.mark.parametrize(
    "convert",
    [
        lambda fit: (fit.params, fit.cov_params()),
        lambda fit: (fit.params.to_numpy(), fit.bse.to_numpy() ** 2),
        lambda fit: (fit.params.to_dict(), (fit.bse**2).iloc[::-1].to_dict()),
    ],
)
def test_accepts_each_form_of_result(fits, convert):
    np.testing.assert_allclose(auditor.pool(map(convert, fits)).std_error, R_COMMON["std_error"])


def test_aligns_terms_by_name(fits):
    reversed_result = fits[-1].params.iloc[::-1], fits[-1].bse ** 2
    np.testing.assert_allclose(auditor.pool([*fits[:-1], reversed_result]).estimate, R_COMMON["estimate"])


def test_pools_a_multinomial_model(make_data):
    frames = [make_data(seed=seed).assign(y=lambda frame: np.digitize(frame.y, [-1, 1])) for seed in (0, 1)]
    first, second = (smf.mnlogit("y ~ x", frame).fit(disp=0) for frame in frames)
    expected = (first.params + second.params).loc["x", 1] / 2
    assert auditor.pool([first, second]).to_frame().estimate["x[1]"] == pytest.approx(expected)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(st.integers(-99, 99), st.floats(0.01, 99)), min_size=2, max_size=8),
    st.floats(0.1, 100),
    st.integers(2, 500),
)
def test_is_equivariant_to_scale_and_bounded(results, scale, complete_df):
    pooled = auditor.pool(results, complete_df)
    scaled = auditor.pool([(scale * value, scale**2 * variance) for value, variance in results], complete_df)
    assert scaled.ci_upper == pytest.approx(scale * pooled.ci_upper, rel=1e-6)
    assert 0 < pooled.df[0] < complete_df
    assert 0 < pooled.fmi[0] < 1


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ([(1, 1)], {}, "at least 2 results"),
        (1.5, {}, "a single float"),
        ([1.0, 2.0], {}, "a pair"),
        ([(1, 1), (np.nan, 1)], {}, "must be finite"),
        ([(1, 1), (1, -1)], {}, "not be negative"),
        ([([1, 2], [1])] * 2, {}, "2 estimates but 1 variances"),
        ([({"a": 1}, {"a": 1}), ({"b": 1}, {"b": 1})], {}, "differ in their terms"),
        ([(1, 1), (2, 1)], {"complete_df": 0}, "complete_df"),
        ([(1, 1), (2, 1)], {"confidence": 95}, "confidence"),
    ],
)
def test_rejects_invalid_input(results, options, message):
    with pytest.raises(ValueError, match=message):
        auditor.pool(results, **options)
