"""Code that the rules cannot decide is reported with its cause, and a declared outcome is used."""

import pytest

from auditor.check import check

SCRIPT = """
import numpy as np, pandas as pd, statsmodels.formula.api as smf, external
rng = np.random.default_rng(1)
data = pd.read_csv("data.csv")
missing = data["x"].isna()
datasets = []
for _ in range(10):
    fit = smf.ols("x ~ {predictors}", data[~missing].sample(frac=1, replace=True)).fit()
    imputed = data.copy()
    imputed.loc[missing, "x"] = fit.predict(data[missing]) + {noise}
    datasets.append(imputed)
"""
NOISE = "rng.normal(0, fit.scale**0.5, missing.sum())"


def check_script(directory, **parts):
    (directory / "script.py").write_text(SCRIPT.format(**parts))
    return check([directory / "script.py"])


def test_unresolved_noise_is_not_understood_and_not_a_finding(tmp_path):
    report = check_script(tmp_path, predictors="y + z", noise="external.draw_noise(fit.scale)")
    [note] = report.not_understood
    assert report.findings == []
    assert "`external.draw_noise`" in note.message
    assert "auditor trace" in note.message


def test_resolved_noise_is_fully_checked(tmp_path):
    report = check_script(tmp_path, predictors="y + z", noise=NOISE)
    assert (report.findings, report.not_understood) == ([], [])


@pytest.mark.parametrize(
    ("settings", "predictors", "expected_codes"),
    [
        ("", "z", []),
        ('outcome = "y"', "z", ["LIK006"]),
        ('outcome = "y"', "y + z", []),
        ('outcome = "x"', "z", []),
    ],
)
def test_declared_outcome_must_be_a_predictor(tmp_path, settings, predictors, expected_codes):
    (tmp_path / "pyproject.toml").write_text(f"[tool.auditor]\n{settings}\n")
    report = check_script(tmp_path, predictors=predictors, noise=NOISE)
    assert [finding.code for finding in report.findings] == expected_codes
