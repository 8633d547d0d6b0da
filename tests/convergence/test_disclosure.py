"""No report holds a value that identifies a record, whatever its column is called."""

import json

import numpy as np
import pandas as pd
import pytest

import auditor

ROW_COUNT = 120
SURNAMES = [f"Surname{index:03d}" for index in range(ROW_COUNT)]
IDENTIFIERS = {
    "unique text": SURNAMES,
    "repeated measurements": SURNAMES[:24] * 5,
    "sparse free text": SURNAMES[:6] + ["none"] * (ROW_COUNT - 6),
    "dates": list(pd.date_range("1961-03-04", periods=ROW_COUNT, freq="37D")),
    "numbers": np.random.default_rng(0).integers(10**8, 10**9, ROW_COUNT).tolist(),
}


def find_disclosed_values(values, text):
    return [value for value in values if value != "none" and str(value)[:10] in text]


def render_reports(diagnosis):
    return json.dumps(diagnosis.to_dict()) + diagnosis.to_html() + str(diagnosis)


def create_data_sets(synthetic, values, donor_indices):
    """Return incomplete data whose first `v` is missing, and one completed data set for each donor."""
    incomplete = synthetic.generate_incomplete()[["hgt"]].assign(v=[None, *values[1:]])
    completed = [
        synthetic.impute_randomly(incomplete).assign(v=[values[i], *values[1:]]) for i in donor_indices
    ]
    return incomplete, completed


@pytest.mark.parametrize("kind", IDENTIFIERS)
def test_reports_of_completed_data_omit_identifiers(synthetic, kind):
    values = IDENTIFIERS[kind]
    long = synthetic.stack_data_sets(*create_data_sets(synthetic, values, range(3)))
    assert not find_disclosed_values(values, render_reports(auditor.diagnose(long, by="v")))


@pytest.mark.parametrize("kind", IDENTIFIERS)
def test_reports_of_recorded_chains_omit_identifiers(synthetic, kind):
    values = IDENTIFIERS[kind]
    incomplete, completed = create_data_sets(synthetic, values, range(2))
    recorder = auditor.Recorder(incomplete)
    for chain, _ in np.ndindex(2, 4):
        recorder.record(completed[chain], chain)
    text = render_reports(auditor.diagnose(recorder)) + recorder.to_frame().to_csv()
    assert not find_disclosed_values(values, text)


def test_error_messages_omit_identifiers(synthetic):
    long = synthetic.stack_data_sets(*create_data_sets(synthetic, SURNAMES, range(3)))
    for data, formulas, cause in [
        (long, "hgt = v == 'x'", "has no category"),
        (long.assign(v=long.v.mask(long.index == 125, SURNAMES[9])), (), "is observed as"),
        (long.assign(**{".id": SURNAMES * 4})[:-1], (), "lacks the record of row 120"),
    ]:
        with pytest.raises(ValueError, match=cause) as error:
            auditor.diagnose(data, derived=formulas)
        assert not find_disclosed_values(SURNAMES, str(error.value))


def test_common_categories_keep_their_labels(synthetic):
    long = synthetic.generate_long().rename(columns={"region": "patient_id"})
    assert auditor.diagnose(long)["patient_id"].comparison.gap.bins == ("None", "north", "south")
