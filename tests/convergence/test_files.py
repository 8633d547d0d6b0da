import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import auditor

pytestmark = pytest.mark.filterwarnings("error")


def format_r_csv(frame, **options):
    return frame.to_csv(na_rep="NA", quoting=csv.QUOTE_NONNUMERIC, **options).replace('"NA"', "NA")


def uppercase_layout_headings(frame):
    return frame.rename(columns=lambda name: name if name in ("hgt", "wgt", "region") else name.upper())


FILE_VARIANTS = {
    "write.csv": format_r_csv,
    "write.csv2": lambda frame: frame.to_csv(sep=";", decimal=",", na_rep="NA"),
    "write.table": lambda frame: format_r_csv(frame, sep=" ", index_label=False),
    "tabs": lambda frame: frame.to_csv(sep="\t", index=False),
    "quoted decimal commas": lambda frame: frame.to_csv(decimal=",", index=False),
    "byte order mark": lambda frame: "\ufeff" + frame.to_csv(index=False, lineterminator="\r\n"),
    "named row names": lambda frame: frame.to_csv(index_label="X"),
    "capitals": lambda frame: uppercase_layout_headings(frame).to_csv(index=False),
    "column order": lambda frame: frame.iloc[:, ::-1].to_csv(index=False),
    "row order": lambda frame: frame.sample(frac=1, random_state=1).to_csv(index=False),
    "empty rows": lambda frame: frame.to_csv(index=False).replace("\n", "\n\n,,,\n", 3),
    "title": lambda frame: "Run 7: variable chain iteration value\n\n" + frame.to_csv(index=False),
    "title with a quote": lambda frame: '"Run 7\n' + frame.to_csv(index=False),
    "closing separators": lambda frame: (
        frame.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1)
    ),
}


@pytest.fixture
def mice_run(synthetic):
    """One run as mice exports it."""
    incomplete = synthetic.generate_incomplete()
    history = [[synthetic.impute_randomly(incomplete) for _ in range(10)] for _ in range(3)]

    def build_chain_array(summary):
        rows = [
            (name, iteration, f"Chain {chain}", completed[name][incomplete[name].isna()].agg(summary))
            for chain, chain_history in enumerate(history, start=1)
            for iteration, completed in enumerate(chain_history, start=1)
            for name in ("age", "hgt", "wgt")
        ]
        return pd.DataFrame(rows, columns=["Var1", "Var2", "Var3", "Freq"]).round(6)

    long = synthetic.stack_data_sets(incomplete, [chain_history[-1] for chain_history in history])
    return {"long": long, "chainMean": build_chain_array("mean"), "chainVar": build_chain_array("var")}


def write_csv(directory, name, text):
    path = Path(directory, f"{name}.csv")
    path.write_text(text, encoding="utf-8", newline="")
    return path


def index_variables(diagnosis):
    return {variable["name"]: variable for variable in diagnosis.to_dict()["variables"]}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_every_file_variant_gives_the_same_result(tmp_path, synthetic, variant):
    tidy = synthetic.build_tidy_trace(synthetic.generate_chains().round(3), variable="NA")
    array = tidy.set_axis(["Var1", "Var3", "Var2", "Freq"], axis="columns")
    for frame in (tidy, array, synthetic.generate_long()):
        clean = auditor.diagnose(write_csv(tmp_path, "run", frame.to_csv(index=False)))
        assert index_variables(
            auditor.diagnose(write_csv(tmp_path, "run", FILE_VARIANTS[variant](frame)))
        ) == index_variables(clean)
        assert list(clean.variables) in (["NA"], ["hgt", "wgt", "region"])


def test_mice_files_are_combined_regardless_of_file_name(tmp_path, mice_run):
    paths = [
        write_csv(tmp_path, name, format_r_csv(frame))
        for name, frame in zip("abc", mice_run.values(), strict=True)
    ]
    diagnosis = auditor.diagnose(*paths)
    assert diagnosis["hgt"].trace.summaries == ("mean", "sd")
    assert diagnosis["hgt"].verdict == "settled" and diagnosis["hgt"].comparison.gap
    assert diagnosis["region"].verdict == "unknown"
    assert "age" not in diagnosis.variables


def test_a_variance_file_alone_is_shown_as_sd(tmp_path, mice_run):
    trace = auditor.diagnose(write_csv(tmp_path, "chainVar", format_r_csv(mice_run["chainVar"])))["hgt"].trace
    assert trace.summaries == ("sd",)
    assert trace.values[0, 0, 0] == pytest.approx(np.sqrt(mice_run["chainVar"].Freq[1]))


def test_files_of_two_runs_are_rejected(synthetic, mice_run):
    with pytest.raises(ValueError, match="not from one run"):
        auditor.diagnose(synthetic.generate_long(), mice_run["chainMean"])
    with pytest.raises(ValueError, match="has 2 chains, but there are 3"):
        auditor.diagnose(mice_run["long"], mice_run["chainMean"].query("Var3 != 'Chain 3'"))
    with pytest.raises(ValueError, match="second set of completed data"):
        auditor.diagnose(mice_run["long"], synthetic.generate_long())


def test_a_saved_recording_gets_the_same_verdicts(tmp_path, synthetic):
    incomplete = synthetic.generate_incomplete()
    recorder = auditor.Recorder(incomplete)
    for chain, _ in np.ndindex(3, 12):
        recorder.record(synthetic.impute_randomly(incomplete), chain)
    direct, reread = map(
        auditor.diagnose, (recorder, write_csv(tmp_path, "run", recorder.to_frame().to_csv()))
    )
    for name, variable in direct.variables.items():
        assert reread[name].judgement.reason == variable.judgement.reason
        assert reread[name].trace.summaries == variable.trace.summaries


def replace_cell(frame, column, value):
    return frame.assign(**{column: frame[column].astype(object).mask(frame.index == 2, value)})


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda tidy: tidy.drop(index=19), "chain 2 has 20, which chain 1 lacks"),
        (lambda tidy: pd.concat([tidy, tidy[:1]]), "two values for chain 1 at iteration 1"),
        (lambda tidy: tidy.drop(columns="chain"), "no column called chain"),
        (lambda tidy: tidy[:0], "no rows"),
        (
            lambda tidy: replace_cell(tidy, "value", "1,234.5"),
            r"line 4: value \('1,234.5'\) is not a plain number",
        ),
        (lambda tidy: replace_cell(tidy, "value", "NA"), "no value for chain 1 at iteration 3"),
        (lambda tidy: replace_cell(tidy, "value", "1e200"), "diverged"),
        (lambda tidy: replace_cell(tidy, "iteration", 2.5), "line 4: iteration .* is not a count"),
        (lambda tidy: replace_cell(tidy, "chain", None), "line 4: chain is empty"),
        (lambda tidy: tidy.assign(value=np.nan), "no imputed values"),
    ],
)
def test_a_bad_trace_is_rejected_with_its_cause(tmp_path, synthetic, corrupt, cause):
    with pytest.raises(ValueError, match=cause):
        auditor.diagnose(
            write_csv(
                tmp_path,
                "run",
                corrupt(synthetic.build_tidy_trace(synthetic.generate_chains())).to_csv(index=False),
            )
        )


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda long: long[long[".imp"] > 0], "include = TRUE"),
        (lambda long: long[:-1], r"\.imp 5 lacks \.id 119"),
        (lambda long: replace_cell(long, ".id", 0), r"\.imp 0 has \.id 0 twice"),
        (lambda long: replace_cell(long, ".id", None), r"line 4: \.id is empty"),
        (lambda long: replace_cell(long, "hgt", "tall"), r"line 4: hgt \('tall'\)"),
        (lambda long: long.rename(columns={"hgt": "wgt"}), "share a name: wgt"),
    ],
)
def test_bad_completed_data_are_rejected_with_their_cause(tmp_path, synthetic, corrupt, cause):
    with pytest.raises(ValueError, match=cause):
        auditor.diagnose(write_csv(tmp_path, "run", corrupt(synthetic.generate_long()).to_csv(index=False)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        ("variable,chain".encode("utf-16"), "not UTF-8"),
        (b"a,b,c\n1,2,3\n", r"\(a, b, c\) are not those of chains"),
        (b"variable,chain,iteration,value\nx,1,1,2\nx,1,2,2,5\nx,1,3,2\n", "do not fit the header"),
        (b"variable,chain,iteration,value\nx,1,1,2,5\nx,1,2,2,7\nx,1,3,2,1\n", "do not fit the header"),
        (
            b"variable,chain,iteration,value\n" + b"".join(b"x,%d,1,2\n" % n for n in range(1001)),
            "limit is 1000",
        ),
    ],
    ids=range(6),
)
def test_error_for_an_invalid_file_names_its_path_and_cause(tmp_path, content, cause):
    (tmp_path / "run.csv").write_bytes(content)
    with pytest.raises(ValueError, match=f"run.csv: .*{cause}"):
        auditor.diagnose(tmp_path / "run.csv")
