"""Faults around a library imputer are found, however the imputer is configured and its result is stored."""

import textwrap

import pytest

from auditor.check import check

HEADER = """\
from itertools import islice

import miceforest
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import IterativeImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.imputation import mice

data = pd.read_csv("data.csv")
names, covariates = ["age", "crp", "y"], ["age", "crp"]
scaler, estimates = StandardScaler(), []
scaled, logged = scaler.fit_transform(data[names]), data[names].assign(crp=np.log(data["crp"]))


def impute(values, seed):
    return IterativeImputer(sample_posterior=True, random_state=seed).fit_transform(values)


def to_frame(values, columns=names):
    return pd.DataFrame(values, columns=columns)


def analyze(frame):
    estimates.append(smf.ols("y ~ age + crp", frame).fit().params)

"""
PIPELINE = "steps = Pipeline([('scale', StandardScaler()), ('fill', IterativeImputer(random_state=0))])\n"
PIPELINE_RESULT = (
    "analyze(to_frame(steps.named_steps['scale'].inverse_transform(steps.fit_transform(data[names]))))"
)
MICE_DATA = "imputer = mice.MICEData(data[names])\n"
WITHOUT_OUTCOME = MICE_DATA + "imputer.set_imputer('crp', 'age')\n"
STORED_SAMPLES = "for frame in [imputer.next_sample().copy() for _ in range(5)]:\n    analyze(frame)"


def repeat_body(body):
    return "for seed in range(5):\n" + textwrap.indent(body, "    ")


def fill_data(values):
    return repeat_body(f"analyze(data.fillna({values}))")


CASES = {
    "all columns": (None, repeat_body("analyze(to_frame(impute(data[names], seed)))")),
    "assigned columns": (
        "LIK006",
        repeat_body(
            "frame = data.copy()\nframe[covariates] = impute(data[covariates], seed)\nanalyze(frame)"
        ),
    ),
    "joined outcome": (
        "LIK006",
        repeat_body("analyze(to_frame(impute(data[covariates], seed), covariates).join(data['y']))"),
    ),
    "feature names": (
        "LIK006",
        repeat_body(
            "imputer = IterativeImputer(sample_posterior=True)\n"
            "values = imputer.fit_transform(data[covariates])\n"
            "analyze(to_frame(values, imputer.get_feature_names_out()).assign(y=data['y']))"
        ),
    ),
    "options as attributes": (
        None,
        repeat_body(
            "imputer = IterativeImputer(random_state=0)\n"
            "imputer.random_state, imputer.sample_posterior = seed, True\n"
            "analyze(to_frame(imputer.fit_transform(data[names])))"
        ),
    ),
    "list of imputers": (
        "FCS003",
        "for imputer in [IterativeImputer(sample_posterior=True, random_state=1) for _ in range(5)]:\n"
        "    analyze(to_frame(imputer.fit_transform(data[names])))",
    ),
    "pipeline": ("FCS002", repeat_body(PIPELINE + PIPELINE_RESULT)),
    "pipeline with nested options": (
        None,
        repeat_body(
            PIPELINE
            + "steps.set_params(fill__random_state=seed, fill__sample_posterior=True)\n"
            + PIPELINE_RESULT
        ),
    ),
    "cloned pipeline": (
        "FCS003",
        "steps = make_pipeline(IterativeImputer(sample_posterior=True, random_state=0))\n"
        + repeat_body("analyze(to_frame(clone(steps).fit_transform(data[names])))"),
    ),
    "column transformer": (
        "FCS002",
        repeat_body(
            "transformer = ColumnTransformer([('fill', IterativeImputer(random_state=seed), names)])\n"
            "analyze(to_frame(transformer.fit_transform(data)))"
        ),
    ),
    "inverse_transform": (None, fill_data("to_frame(scaler.inverse_transform(impute(scaled, seed)))")),
    "manual inverse": (None, fill_data("to_frame(impute(scaled, seed) * scaler.scale_ + scaler.mean_)")),
    "variance as scale": ("TRF002", fill_data("to_frame(impute(scaled, seed) * scaler.var_ + scaler.mean_)")),
    "no inverse scaling": ("TRF002", fill_data("to_frame(impute(scaled, seed))")),
    "no exponential": ("TRF002", fill_data("to_frame(impute(logged, seed))")),
    "clipped exponential": (
        None,
        fill_data("{'crp': np.exp(impute(logged, seed)[:, 1]).clip(0.1, 300).round()}"),
    ),
    "MICEData": (None, MICE_DATA + STORED_SAMPLES),
    "MICEData formula": ("LIK006", WITHOUT_OUTCOME + STORED_SAMPLES),
    "MICE": ("LIK006", WITHOUT_OUTCOME + "mice.MICE('y ~ age + crp', sm.OLS, imputer).fit()"),
    "MICEData slice": ("FCS004", MICE_DATA + "for frame in list(islice(imputer, 5)):\n    analyze(frame)"),
    "MICEData with recomputed moments": (
        "TRF003",
        MICE_DATA
        + "imputer.set_imputer('age', 'y + I((crp - 5) / 2)')\n"
        + STORED_SAMPLES.replace("analyze(frame)", "smf.ols('y ~ age + standardize(crp)', frame).fit()"),
    ),
    "continued kernel": (
        None,
        "kernel = miceforest.ImputationKernel(data[names], num_datasets=2)\n"
        + repeat_body("kernel.mice(1)\nanalyze(kernel.complete_data(0))"),
    ),
}
CODED_COLUMN = """\
x = data['crp'].fillna(-9).to_numpy(copy=True)
mask = {mask}
x[mask] = np.polyval(np.polyfit(data['y'][~mask], x[~mask], 1), data['y'][mask])
estimates.append(np.polyfit(x, data['y'], 1))"""
CASES |= {
    mask: ("FCS002", repeat_body(CODED_COLUMN.format(mask=mask)))
    for mask in ("x == -9", "x < 0", "np.isin(x, [-9, -8])")
}
CASES["None in loaded records"] = (
    "FCS002",
    "import csv\nrows = list(csv.DictReader(open('data.csv')))\n"
    "values = [float(row['crp']) if row['crp'] else None for row in rows]\n"
    "data = {'y': np.array([float(row['y']) for row in rows])}\n"
    + repeat_body(
        CODED_COLUMN.format(mask="np.array([value is None for value in values])").replace(
            "data['crp'].fillna(-9).to_numpy(copy=True)", "np.array(values, dtype=float)"
        )
    ),
)


@pytest.mark.parametrize(("expected", "code"), CASES.values(), ids=CASES)
def test_only_the_expected_rule_reports(tmp_path, expected, code):
    (tmp_path / "data.csv").write_text("id,age,crp,y\n", "utf-8")
    (tmp_path / "impute.py").write_text(HEADER + code, "utf-8")
    report = check([tmp_path / "impute.py"])
    assert not report.failures
    assert not report.not_understood
    assert {finding.code for finding in report.findings} == ({expected} if expected else set())
