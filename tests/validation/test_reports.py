"""The command and the output formats."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import auditor
from auditor.cli.main import main

IMPUTER_SOURCE = """
import numpy as np

def impute(frame, rng, scale=1):
    print("imputing")
    x, design = frame.x.to_numpy(), np.column_stack([np.ones(len(frame)), frame.y, frame.z])
    for _ in range(5):
        rows = rng.choice(np.flatnonzero(~np.isnan(x)), frame.x.count())
        fitted = design @ np.linalg.lstsq(design[rows], x[rows])[0]
        noise = scale * rng.choice((x - fitted)[rows], len(x))
        yield frame.assign(x=np.where(np.isnan(x), fitted + noise, x))

def impute_narrowly(frame, rng):
    return impute(frame, rng, 0.3)

def analyze(frame):
    return frame.x.mean(), frame.x.var() / len(frame)
"""


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, data):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("user_imputer.py").write_text(IMPUTER_SOURCE)
    data.to_csv("data.csv", index=False)

    def run_validate(*arguments):
        return main(["validate", *arguments]), capsys.readouterr()

    yield run_validate
    sys.modules.pop("user_imputer", None)


@pytest.mark.parametrize(
    ("arguments", "expected_status", "headline"),
    [
        (["user_imputer:impute", "data.csv", "--analyze", "user_imputer:analyze"], 0, "Pass"),
        (["user_imputer.py:impute_narrowly", "data.csv"], 1, "Fail: underdispersed"),
        (["user_imputer:impute", "data.csv", "--replications", "1"], 3, "Inconclusive"),
    ],
)
def test_exit_status_follows_the_verdict(run_command, arguments, expected_status, headline):
    status, output = run_command(*arguments, "--html", "report.html")
    assert status == expected_status
    assert headline in output.out
    assert headline in Path("report.html").read_text("utf-8")
    document = json.loads(run_command(*arguments, "--format", "json")[1].out)
    assert document["format_version"] == 1
    assert headline.lower().startswith(document["verdict"])


def test_workers_import_the_module_and_do_not_corrupt_json(run_command):
    arguments = ["user_imputer.py:impute", "data.csv", "--format", "json"]
    command = [sys.executable, "-P", "-m", "auditor", "validate", *arguments, "--jobs", "2"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(process.stdout) == json.loads(run_command(*arguments)[1].out)


def test_spreadsheet_export_gives_the_same_report(run_command, data):
    data.round(4).to_csv("data.csv", index=False)
    Path("export.csv").write_text("Study data\n\n" + data.round(4).to_csv(sep=";", decimal=",", index=False))
    reports = [run_command("user_imputer:impute", name)[1].out for name in ("data.csv", "export.csv")]
    assert reports[0] == reports[1] != ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["user_imputer", "data.csv"], "expected MODULE:FUNCTION"),
        (["absent:impute", "data.csv"], "No module named 'absent'"),
        (["absent.py:impute", "data.csv"], "no file absent.py"),
        (["user_imputer:absent", "data.csv"], "does not define 'absent'"),
        (["user_imputer:analyze", "data.csv"], "the imputer raised TypeError"),
        (["user_imputer:impute", "absent.csv"], "no such file"),
    ],
)
def test_error_gives_status_2(run_command, arguments, message):
    status, output = run_command(*arguments, "--format", "json")
    assert status == 2
    assert message in output.err
    assert message in json.loads(output.out)["error"]


@pytest.mark.parametrize("name", ["data.csv", "user_imputer.py", "absent/report.html"])
def test_unusable_output_path_is_rejected_before_the_run(run_command, name):
    original = {path: path.read_bytes() for path in Path().iterdir()}
    status, output = run_command("user_imputer:impute", "data.csv", "--html", name)
    assert (status, "cannot write" in output.err, "imputing" in output.err) == (2, True, False)
    assert {path: path.read_bytes() for path in Path().iterdir()} == original


def test_only_an_earlier_report_is_replaced(tmp_path, data, impute):
    report, path = auditor.validate(impute, data), tmp_path / "report.html"
    assert report.to_html(path) == report.to_html(path) == path.read_text("utf-8")
    path.write_text("notes")
    with pytest.raises(FileExistsError):
        report.to_html(path)


def test_reports_hold_no_cell_values_and_escape_names(make_data, impute):
    name = "<script>[bold]$x$\x1b"
    data = make_data().assign(**{name: ["label-one", "label-two"] * 150})

    def impute_both(frame, rng):
        return impute(frame.fillna({name: "label-one"}), rng)

    def analyze(frame):
        return {name: frame.x.mean()}, {name: 0.01}

    report = auditor.validate(impute_both, data, ["x", name], analyze)
    page, text = report.to_html(), str(report)
    assert "<script" not in page
    assert page.count("<svg") == 3
    assert "<script>[bold]$x$\\x1b" in text
    for output in (page, text, json.dumps(report.to_dict())):
        assert "label-" not in output
        assert not any(str(value)[:10] in output for value in data.x)


@pytest.mark.parametrize(
    "statement", ["auditor.validate", "auditor.pool", "sys.exit(main(['validate', 'a:b', 'data.csv']))"]
)
def test_missing_extra_is_named(statement):
    prelude = "import sys; sys.modules['joblib'] = None; import auditor; from auditor.cli.main import main"
    process = subprocess.run(
        [sys.executable, "-c", f"{prelude}; {statement}"], capture_output=True, text=True
    )
    assert process.returncode != 0
    assert "imputation-auditor[validate]" in process.stderr
