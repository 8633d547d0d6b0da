import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import auditor

pytestmark = pytest.mark.filterwarnings("error")


def test_only_the_settled_window_is_counted(synthetic):
    incomplete = synthetic.generate_incomplete()
    recorder, is_missing = auditor.Recorder(incomplete), incomplete.hgt.isna()
    for chain, iteration in np.ndindex(5, 20):
        completed = synthetic.impute_randomly(incomplete)
        completed.loc[is_missing, "hgt"] += 500 * (iteration < 4)
        recorder.record(completed, chain)
    variable = auditor.diagnose(recorder, bins={"hgt": [300]})["hgt"]
    assert variable.settled_from >= 5
    assert (
        variable.comparison.gap.imputed.tolist() == [[is_missing.sum() * (21 - variable.settled_from), 0]] * 5
    )
    assert not variable.comparison.oddities


def test_final_imputations_leave_settling_unknown(synthetic):
    diagnosis = auditor.diagnose(synthetic.generate_long())
    assert {variable.verdict for variable in diagnosis.variables.values()} == {"unknown"}
    assert "settling is unknown" in diagnosis["hgt"].comparison.basis
    assert diagnosis.ok and not diagnosis.settled
    assert not any(variable.comparison.oddities for variable in diagnosis.variables.values())


def test_groups_explain_a_difference_caused_by_missingness(synthetic):
    old = np.arange(4000) % 2

    def draw_data():
        return pd.DataFrame({"old": old, "x": synthetic.rng.normal(3 * old)})

    incomplete = draw_data()
    incomplete.loc[synthetic.rng.random(4000) < 0.2 + 0.6 * old, "x"] = np.nan
    long = synthetic.stack_data_sets(incomplete, [incomplete.fillna(draw_data()) for _ in range(3)])
    comparison = auditor.diagnose(long, by="OLD")["x"].comparison
    assert comparison.gap.pattern == "shared" and not comparison.gap.within_chance
    assert list(comparison.groups) == ["old: 0", "old: 1"]
    assert all(np.abs(difference.mean_difference).max() < 0.06 for difference in comparison.groups.values())


@pytest.mark.parametrize("by", ["age", "wgt", "region"])
def test_groups_partition_the_imputed_cells(synthetic, by):
    comparison = auditor.diagnose(synthetic.generate_long(), by=by)["hgt"].comparison
    assert np.array_equal(
        sum(difference.imputed for difference in comparison.groups.values()), comparison.gap.imputed
    )


def test_outliers_and_unobserved_categories_are_reported_but_not_faults(synthetic):
    incomplete = synthetic.generate_incomplete()
    completed = [synthetic.impute_randomly(incomplete) for _ in range(3)]
    completed[1].loc[incomplete.wgt.isna().idxmax(), "wgt"] = 355
    completed[2].loc[incomplete.region.isna().idxmax(), "region"] = "moon"
    diagnosis = auditor.diagnose(synthetic.stack_data_sets(incomplete, completed))
    (outlier,), (new_category,) = (
        diagnosis["wgt"].comparison.oddities,
        diagnosis["region"].comparison.oddities,
    )
    assert (outlier.kind, outlier.count) == ("out of range", 1) and "355" in outlier.message
    assert (new_category.kind, new_category.count) == (
        "unobserved category",
        1,
    ) and "moon" in new_category.message
    assert diagnosis.ok


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.data(), st.sampled_from([st.integers(0, 3), st.floats(-1e9, 1e9), st.floats(1, 1 + 1e-12)]))
def test_every_value_is_counted_once_and_the_parts_add_up(data, numbers):
    observed = data.draw(st.lists(numbers, min_size=1, max_size=30))
    chains = data.draw(st.lists(st.lists(numbers, min_size=3, max_size=3), min_size=1, max_size=3))
    group = np.resize(observed, len(observed) + 3)
    recorder = auditor.Recorder({"x": [*observed, *[np.nan] * 3], "g": group})
    for chain, values in enumerate(chains):
        recorder.record({"x": [*observed, *values], "g": group}, chain)
    variable = auditor.diagnose(recorder, by="g")["x"]
    if difference := variable.comparison.gap:
        assert difference.observed.sum() == len(observed) and (difference.imputed.sum(axis=1) == 3).all()
        assert difference.shared_part + difference.chain_part == pytest.approx(
            (difference.differences**2).mean(axis=0)
        )
        assert difference.description
    else:
        assert variable.verdict == "identical"
