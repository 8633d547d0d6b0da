"""Small examples with known expected results."""

import numpy as np
import pytest

import auditor


def get_first_summary(diagnosis):
    return diagnosis.to_dict()["variables"][0]["summaries"][0]


@pytest.fixture
def compute_difference(synthetic):
    """Return a function that compares the given counts in the bins below 40, 40 to 50 and so on."""

    def compare_counts(observed, chains):
        values = 35.5 + 10 * np.arange(len(observed))
        observed_values = np.repeat(values, observed)
        completed = [{"x": np.append(observed_values, np.repeat(values, counts))} for counts in chains]
        long = synthetic.stack_data_sets(
            {"x": np.append(observed_values, np.full(sum(chains[0]), np.nan))}, completed
        )
        diagnosis = auditor.diagnose(long, bins={"x": values[1:] - 5.5})
        assert diagnosis.ok
        return diagnosis["x"].comparison.gap

    return compare_counts


def test_early_drift_settles(synthetic):
    means = [(42, 49, 54, 57, 56, 57), (45, 50, 53, 56, 57, 56), (40, 46, 52, 55, 56, 57)]
    diagnosis = auditor.diagnose(synthetic.build_tidy_trace(means, [1, 5, 10, 15, 20, 25]))
    assert (diagnosis["x"].verdict, diagnosis["x"].settled_from) == ("settled", 15)
    assert get_first_summary(diagnosis)["settled_level"] == pytest.approx(56, abs=0.5)
    assert get_first_summary(diagnosis)["endpoint_slopes"][0] == 0.625


@pytest.mark.parametrize(
    "offsets",
    [
        [(0.5,) * 4, (-0.5,) * 4],
        [(0.3, -0.2, 0.4, -0.1), (-0.4, 0.3, -0.2, 0.5)],
        [(0.5, -0.5, 0.5, -0.5), (-0.5, 0.5, -0.5, 0.5)],
        [(0.5, 0.5, 0, -0.5), (-0.5, -0.5, 0.5, 0)],
        [(-0.5, -0.5, -0.5, -0.5), (0.5, 0.5, 0.5, 0)],
    ],
)
def test_a_late_rise_is_drift_and_gets_no_comparison(offsets):
    means = np.array([68, 70.5, 72, 73.5]) + np.array([(0,) * 4, *offsets])
    recorder = auditor.Recorder({"x": [60, 65, 70, np.nan]})
    for chain, chain_means in enumerate(means):
        for iteration, mean in zip((10, 20, 30, 40), chain_means, strict=True):
            recorder.record({"x": [60, 65, 70, mean]}, chain, iteration)
    variable = auditor.diagnose(recorder)["x"]
    assert variable.verdict == "drifting"
    assert variable.comparison.gap is None


def test_disjoint_chains_are_separated(synthetic):
    diagnosis = auditor.diagnose(synthetic.build_tidy_trace([(10, 12, 11, 13, 12), (18, 17, 19, 18, 20)]))
    assert diagnosis["x"].verdict == "separated"
    assert get_first_summary(diagnosis)["chain_means"] == pytest.approx([11.6, 18.4])
    assert "a gap of 6.8, and their ranges are disjoint" in diagnosis["x"].judgement.reason


def test_a_short_overlap_is_limited_evidence(synthetic):
    diagnosis = auditor.diagnose(
        synthetic.build_tidy_trace([(4.8, 5.2, 4.9, 5.1, 5.0), (5.1, 4.9, 5.2, 4.8, 5.0)])
    )
    assert diagnosis["x"].verdict == "too short"
    assert diagnosis.ok and not diagnosis.settled
    assert get_first_summary(diagnosis)["chain_means"] == pytest.approx([5, 5])


def test_a_mean_against_a_median_is_rejected(synthetic):
    tidy = synthetic.build_tidy_trace(synthetic.generate_chains(2))
    with pytest.raises(ValueError, match=r"same summary.*mean.*median"):
        auditor.diagnose(tidy.assign(summary=tidy.chain.map({1: "mean", 2: "median"})))


def test_distribution_difference_is_no_fault(compute_difference):
    difference = compute_difference((24, 42, 36, 18), [(4, 8, 16, 12)])
    assert difference.bins == ("below 40", "40 to 50", "50 to 60", "60 up")
    assert difference.observed_shares[2:].sum() == pytest.approx(0.45)
    assert difference.imputed_shares[0, 2:].sum() == pytest.approx(0.70)


def test_common_difference_has_the_shared_pattern(compute_difference):
    difference = compute_difference((20, 50, 30), [(10, 60, 30), (12, 58, 30), (11, 59, 30)])
    assert difference.pattern == "shared"
    assert difference.mean_difference == pytest.approx([-0.09, 0.09, 0])


def test_opposing_chains_cancel(compute_difference):
    difference = compute_difference((25, 50, 25), [(15, 55, 30), (25, 50, 25), (35, 45, 20)])
    assert difference.pattern == "opposing"
    assert difference.mean_difference == pytest.approx([0, 0, 0])
    assert difference.shared_part[0] + difference.chain_part[0] == pytest.approx(0.00667, abs=5e-6)


def test_one_chain_dominates_the_difference(compute_difference):
    difference = compute_difference((20, 60, 20), [(40, 20, 40), (18, 64, 18), (22, 56, 22)])
    assert difference.pattern == "one chain"
    assert difference.description.startswith("Chain 1 drives")
    assert difference.mean_difference == pytest.approx([0.067, -0.133, 0.067], abs=5e-4)


def test_identical_chains_pass_rhat_but_not_the_verdict(synthetic):
    variable = auditor.diagnose({"x": np.tile(synthetic.generate_chains(1, autocorrelation=0), (5, 1))})["x"]
    assert variable.judgement.mixing[0].rhat < 1.1
    assert variable.verdict == "identical"
