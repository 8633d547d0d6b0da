"""The layouts of Stata, SAS, SPSS and ArviZ give the same result as R's."""

import arviz_base
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import auditor


def convert_to_stata_flong(long):
    is_incomplete = long[["hgt", "wgt", "region"]].isna().any(axis=1)
    stata = long.assign(_mi_miss=is_incomplete.astype(float).where(long[".imp"] == 0))
    return stata.rename(columns={".imp": "_mi_m", ".id": "_mi_id"})


def convert_to_stata_mlong(long):
    flong = convert_to_stata_flong(long)
    return flong[(flong._mi_m == 0) | flong._mi_id.isin(flong._mi_id[flong._mi_miss == 1])]


def convert_to_stata_wide(long):
    incomplete, *completed = (
        frame.set_index("_mi_id") for _, frame in convert_to_stata_flong(long).groupby("_mi_m")
    )
    imputed = [frame[["hgt", "wgt", "region"]].add_prefix(f"_{m}_") for m, frame in enumerate(completed, 1)]
    return pd.concat([incomplete.drop(columns="_mi_m"), *imputed], axis=1).reset_index(drop=True)


def convert_to_spss(long):
    return long.drop(columns=".id").rename(columns={".imp": "Imputation_"})


def split_for_sas(long):
    data = long.drop(columns=".id").rename(columns={".imp": "_Imputation_"})
    return data[data._Imputation_ > 0], data[data._Imputation_ == 0].drop(columns="_Imputation_")


LAYOUTS = {
    "r": lambda long: [long],
    "stata-flong": lambda long: [convert_to_stata_flong(long)],
    "stata-mlong": lambda long: [convert_to_stata_mlong(long)],
    "stata-wide": lambda long: [convert_to_stata_wide(long)],
    "stata-ice": lambda long: [long.rename(columns={".imp": "_mj", ".id": "_mi"})],
    "sas": split_for_sas,
    "sas-stacked": lambda long: [convert_to_spss(long).rename(columns={"Imputation_": "_IMPUTATION_"})],
    "spss": lambda long: [convert_to_spss(long)],
    "spss-labelled": lambda long: [convert_to_spss(long).replace({"Imputation_": {0: "Original data"}})],
}
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False, na_rep="."),
    "txt": lambda frame, path: path.write_text("Study 7, wave 2\n\n" + frame.to_csv(sep=";", decimal=",")),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "xpt": pyreadstat.write_xport,
    "sav": lambda frame, path: pyreadstat.write_sav(
        frame, path, variable_value_labels={"Imputation_": {0: "Original data"}}
    ),
}
CASES = [
    *((layout, suffix) for layout in LAYOUTS for suffix in ("csv", "txt")),
    *((layout, "dta") for layout in LAYOUTS if layout.startswith("stata")),
    *[("r", "parquet"), ("sas", "xlsx"), ("spss-labelled", "xlsx"), ("sas", "xpt"), ("spss", "sav")],
]


@pytest.mark.parametrize(("layout", "suffix"), CASES)
def test_layout_gives_the_same_result_as_r_layout(tmp_path, synthetic, layout, suffix):
    long, paths = synthetic.generate_long(), []
    for index, frame in enumerate(LAYOUTS[layout](long)):
        paths.append(tmp_path / f"table{index}.{suffix}")
        WRITERS[suffix](frame, paths[-1])
    actual, expected = (auditor.diagnose(source, by="age").to_dict() for source in (paths, long))
    assert sorted(actual["variables"], key=str) == sorted(expected["variables"], key=str)
    assert actual["notes"] == []


def test_incomplete_data_may_come_first_in_upper_case_with_an_empty_record(tmp_path, synthetic):
    long = synthetic.generate_long().drop(columns="age")
    long.loc[5, ["hgt", "wgt", "region"]] = np.nan
    imputed, incomplete = split_for_sas(long)
    incomplete.rename(columns=str.upper).to_csv(tmp_path / "raw.csv", index=False)
    assert auditor.diagnose(tmp_path / "raw.csv", imputed).to_dict() == auditor.diagnose(long).to_dict()


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda incomplete: [], "no rows with _Imputation_ 0.*second file"),
        (lambda incomplete: [incomplete[1:]], "have 119 records"),
        (lambda incomplete: [incomplete[::-1]], "same order"),
        (lambda incomplete: [incomplete.drop(columns="wgt")], "no column wgt"),
        (lambda incomplete: [incomplete, incomplete], "give one"),
    ],
)
def test_mismatched_incomplete_data_are_rejected(synthetic, corrupt, cause):
    imputed, incomplete = split_for_sas(synthetic.generate_long())
    with pytest.raises(ValueError, match=cause):
        auditor.diagnose(imputed, *corrupt(incomplete))


def test_column_added_after_the_imputation_does_not_change_the_result(synthetic):
    imputed, incomplete = split_for_sas(synthetic.generate_long())
    expected = auditor.diagnose(imputed, incomplete).to_dict()
    assert auditor.diagnose(imputed.assign(remarks="checked"), incomplete).to_dict() == expected


def test_labels_that_differ_only_in_letter_case_get_a_note(synthetic):
    wide = convert_to_stata_wide(synthetic.generate_long())
    (note,) = auditor.diagnose(wide.assign(_1_region=wide.region.fillna("NORTH"))).notes
    assert "letter case" in note and "region" in note


def test_truncated_stata_mlong_data_are_rejected(synthetic):
    with pytest.raises(ValueError, match="_mi_m 5 lacks _mi_id"):
        auditor.diagnose(convert_to_stata_mlong(synthetic.generate_long())[:-1])


def test_workbook_sheets_form_one_run(tmp_path, synthetic):
    imputed, incomplete = split_for_sas(synthetic.generate_long())
    with pd.ExcelWriter(tmp_path / "run.xlsx") as workbook:
        incomplete.to_excel(workbook, sheet_name="raw")
        imputed.to_excel(workbook, sheet_name="imputed")
    assert (
        auditor.diagnose(tmp_path / "run.xlsx").to_dict() == auditor.diagnose(imputed, incomplete).to_dict()
    )


def test_stata_and_spss_traces_match_the_tidy_trace(synthetic):
    mean, sd = (synthetic.build_tidy_trace(synthetic.generate_chains() + 5) for _ in range(2))
    tidy = pd.concat([mean.assign(summary="mean"), sd.assign(summary="sd")])
    stata = pd.DataFrame({"iter": mean.iteration, "m": mean.chain, "x_mean": mean.value, "x_sd": sd.value})
    labels = tidy.summary.map({"mean": "Mean", "sd": "Std. Deviation"})
    spss = pd.DataFrame(
        {
            "Imputation_": tidy.chain,
            "Iteration_": tidy.iteration,
            "SummaryStatistic_": labels,
            "x": tidy.value,
        }
    )
    spss["remarks"] = "checked"
    expected = auditor.diagnose(tidy).to_dict()
    assert auditor.diagnose(stata).to_dict() == auditor.diagnose(spss).to_dict() == expected


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
def test_arviz_data_match_arrays(tmp_path, synthetic):
    arrays = {name: synthetic.generate_chains() for name in ("mu", "x[0]", "x[1]")}
    tree = arviz_base.from_dict(
        {"posterior": {"mu": arrays["mu"], "x": np.dstack([arrays["x[0]"], arrays["x[1]"]])}},
        dims={"x": ["patient"]},
        coords={"patient": ["Adams", "Baker"]},
    )
    tree.to_netcdf(tmp_path / "run.nc", engine="netcdf4")
    dataset = tree.posterior.to_dataset()
    for source in (tree, dataset, dataset.transpose("draw", "patient", "chain"), tmp_path / "run.nc"):
        assert auditor.diagnose(source).to_dict() == auditor.diagnose(arrays).to_dict()
    assert list(auditor.diagnose(dataset.mu).variables) == ["mu"]
    with pytest.raises(ValueError, match="needs the dimensions chain and draw"):
        auditor.diagnose(dataset.mean("chain"))


def test_derived_column_without_a_trace_does_not_change_the_headline(synthetic):
    incomplete = synthetic.generate_incomplete()
    recorder, final = auditor.Recorder(incomplete), {}
    for chain, _ in np.ndindex(3, 12):
        final[chain] = synthetic.impute_randomly(incomplete)
        recorder.record(final[chain], chain + 1)
    trace, long = recorder.to_frame(), synthetic.stack_data_sets(incomplete, final.values())
    expected = auditor.diagnose(trace, long)
    actual = auditor.diagnose(trace, long.eval("total = hgt + wgt"), derived="total = hgt + wgt")
    assert expected.settled and actual.settled
    assert actual.to_dict()["summary"] == expected.to_dict()["summary"]
    assert not auditor.diagnose(
        trace.query("variable != 'hgt'"), long.eval("total = hgt + wgt"), derived="total = hgt + wgt"
    ).settled
