import numpy as np
import pytest

import auditor

pytestmark = pytest.mark.filterwarnings("error")

BMI = "bmi = wgt / (hgt / 100) ** 2"


def compute_bmi(frame):
    return frame.wgt / (frame.hgt / 100) ** 2


@pytest.fixture
def build_long(synthetic):
    """Completed data with a derived column: `observed` computes it where it can, and `imputed` elsewhere."""

    def build_data(observed, imputed=None, name="bmi"):
        incomplete = synthetic.generate_incomplete()
        known = observed(incomplete).where(incomplete.notna().all(axis=1))
        completed = [synthetic.impute_randomly(incomplete) for _ in range(3)]
        derived = [
            data_set.assign(**{name: known.fillna((imputed or observed)(data_set))}) for data_set in completed
        ]
        return synthetic.stack_data_sets(incomplete.assign(**{name: known}), derived)

    return build_data


def check_identity(long, formula=BMI):
    (identity,) = auditor.diagnose(long, derived=formula).identities
    return identity


@pytest.mark.parametrize(
    ("observed", "imputed"),
    [
        (compute_bmi, compute_bmi),
        (lambda frame: compute_bmi(frame).round(1), compute_bmi),
        (lambda frame: compute_bmi(frame).round(), None),
        (lambda frame: np.floor(100 * compute_bmi(frame)) / 100, None),
        (lambda frame: compute_bmi(frame.astype({"hgt": "float32", "wgt": "float32"})), None),
    ],
)
def test_rounding_is_no_fault(build_long, observed, imputed):
    assert check_identity(build_long(observed, imputed)).holds


def test_sources_rounded_after_derivation_are_no_fault(build_long):
    assert check_identity(build_long(compute_bmi).round({"hgt": 0, "wgt": 0, "bmi": 3})).holds


def test_a_small_error_beyond_the_observed_rounding_is_a_fault(build_long):
    long = build_long(lambda frame: compute_bmi(frame).round(2), lambda frame: compute_bmi(frame) + 0.02)
    identity = check_identity(long)
    assert identity.holds is False
    assert identity.broken == identity.cells == 3 * long.bmi.isna().sum()
    assert identity.largest_error == pytest.approx(0.02)


def test_errors_in_observed_rows_do_not_widen_the_tolerance(build_long):
    long = build_long(
        lambda frame: compute_bmi(frame).round(2) + 30 * (frame.index < 10),
        lambda frame: compute_bmi(frame) + 1,
    )
    identity = check_identity(long)
    assert identity.broken == identity.cells
    assert "beyond rounding" in identity.message


def test_message_identifies_a_wrong_formula(build_long):
    identity = check_identity(build_long(compute_bmi), "bmi = wgt / hgt ** 2")
    assert identity.holds is False
    assert "check the formula" in identity.message


def test_a_stale_flag_is_a_fault(build_long):
    long = build_long(lambda frame: 1.0 * (frame.wgt > 72), lambda frame: 0 * frame.wgt, name="heavy")
    assert check_identity(long, "heavy = wgt > 72").broken == (long.heavy.eq(0) & (long.wgt > 72)).sum()


def test_a_column_that_was_never_refreshed_is_a_fault(build_long):
    assert check_identity(build_long(compute_bmi, lambda frame: np.nan * frame.wgt)).holds is False


def test_every_recorded_iteration_is_checked_but_not_the_start(synthetic):
    incomplete = synthetic.generate_incomplete().assign(bmi=compute_bmi)

    def record_run(stale):
        recorder = auditor.Recorder(incomplete)
        for iteration in range(4):
            completed = synthetic.impute_randomly(incomplete)
            completed["bmi"] = incomplete.bmi.fillna(25) if iteration == stale else compute_bmi(completed)
            recorder.record(completed, iteration=iteration)
        return recorder

    assert check_identity(record_run(stale=0)).holds
    assert check_identity(record_run(stale=2)).broken == incomplete.bmi.isna().sum()


@pytest.mark.parametrize(
    ("formula", "compute"),
    [
        ("`my d` = I(wgt/(hgt/100)^2)", compute_bmi),
        ("my d = -WGT^2 + 1e-1 * np.log(hgt)", lambda frame: -(frame.wgt**2) + 0.1 * np.log(frame.hgt)),
        (
            "my d = pmax(wgt - 70, 0) * (region == 'north')",
            lambda frame: (frame.wgt - 70).clip(0) * frame.region.eq("north"),
        ),
        (
            "my d = ifelse(wgt > 70 & age < 50, 1, 2)",
            lambda frame: 2.0 - ((frame.wgt > 70) & (frame.age < 50)),
        ),
        ("my d = (wgt > 70) + (hgt > 170)", lambda frame: 1.0 * (frame.wgt > 70) + (frame.hgt > 170)),
        ("my d = round(sqrt(wgt), 1)", lambda frame: np.sqrt(frame.wgt).round(1)),
    ],
)
def test_formulas_accept_python_and_r_syntax(build_long, formula, compute):
    assert check_identity(build_long(compute, name="my d"), formula).holds


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("wgt / hgt", "name=formula"),
        ("bmi = weight", "no column 'weight'"),
        ("bmi = wgt /", "not a formula"),
        ("bmi = 3", "other columns"),
        ("bmi = region * 2", "categories"),
        ("bmi = log(wgt, 2)", "takes 1 argument"),
        ("bmi = open('made', 'w')", "not among the functions"),
        ("bmi = (wgt).real", "only numbers"),
        ("bmi = [wgt for wgt in hgt]", "not a formula"),
        ("bmi = " + "-" * 900 + "wgt", "not a formula"),
        ("bmi = wgt" + "+1" * 5000, "at most"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_formula_is_rejected(build_long, formula, cause):
    with pytest.raises(ValueError, match=cause):
        check_identity(build_long(compute_bmi), formula)


def test_a_huge_power_does_not_hang(build_long):
    assert check_identity(build_long(compute_bmi), "bmi = wgt * 9**9**9**9").holds is False


def test_traces_cannot_show_an_identity(synthetic):
    with pytest.raises(ValueError, match="need the completed data"):
        auditor.diagnose(synthetic.generate_chains(), derived=BMI)
