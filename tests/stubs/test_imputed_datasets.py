"""`check` reports a loop over imputations exactly if the real libraries make its data sets identical."""

import runpy
import textwrap

import numpy as np
import pytest

from auditor.check import check

SCRIPT = """\
import miceforest
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.impute import IterativeImputer
from statsmodels.imputation.mice import MICEData

rng = np.random.default_rng(0)
y = rng.normal(size=60)
x = y + rng.normal(size=60)
x[rng.random(60) < 0.3] = np.nan
missing = np.isnan(x)
frame = pd.DataFrame({{"x": x, "y": y}})
matrix = np.column_stack([x, y])


def draw_values():
    coefficients, covariance = np.polyfit(y[~missing], x[~missing], 1, cov=True)
    slope, intercept = rng.multivariate_normal(coefficients, covariance)
    return rng.normal(intercept + slope * y[missing], 0.7)


{setup}
datasets = []
for index in range(3):
{body}
means = [np.mean(dataset) for dataset in datasets]
"""
ARRAY_WRITE = "x[missing] = draw_values()\n"
MATRIX_WRITE = "matrix[missing, 0] = draw_values()\n"
FRAME_WRITE = "frame.loc[missing, 'x'] = draw_values()\n"
IMPUTER = "IterativeImputer(sample_posterior=True, max_iter=1, random_state=0)"
KERNEL = "kernel = miceforest.ImputationKernel(frame, num_datasets=3, random_state=0)"
STORED_VALUES = {
    ARRAY_WRITE: [
        "x",
        "x[:]",
        "x.ravel()",
        "x.reshape(-1, 1)",
        "x.view()",
        "x.flatten()",
        "np.array(x)",
        "x + 0",
    ],
    MATRIX_WRITE: ["matrix[:, 0]", "matrix[:, :1]", "matrix[:, [0]]", "matrix[:, 0].copy()"],
    FRAME_WRITE: [
        "frame",
        "frame[:]",
        "frame['x']",
        "frame['x'].to_numpy()",
        "frame['x'].values",
        "frame['x'].to_numpy(copy=True)",
    ],
}
CASES = [
    *(
        ("", f"{write}datasets.append({value})")
        for write, values in STORED_VALUES.items()
        for value in values
    ),
    ("", f"frame['x'] = x\n{FRAME_WRITE}datasets.append(frame['x'].to_numpy())"),
    ("", "copy = frame.fillna(0)\ncopy['x'][missing] = draw_values()\ndatasets.append(copy)"),
    (f"imputer = {IMPUTER}", "datasets.append(imputer.fit_transform(matrix))"),
    (f"imputer = {IMPUTER}.fit(matrix)", "datasets.append(imputer.transform(matrix))"),
    (f"imputer = {IMPUTER}", "datasets.append(imputer.set_params(random_state=1).fit_transform(matrix))"),
    (f"imputer = {IMPUTER}", "datasets.append(clone(imputer).fit_transform(matrix))"),
    ("", f"datasets.append({IMPUTER}.fit_transform(matrix))"),
    ("", f"datasets.append({IMPUTER}.set_params(random_state=index).fit_transform(matrix))"),
    ("", "datasets.append(IterativeImputer(random_state=index).fit_transform(matrix))"),
    ("imputer = MICEData(frame, rng=rng)", "datasets.append(next(imputer))"),
    ("imputer = MICEData(frame, rng=rng)", "datasets.append(imputer.next_sample().copy())"),
    ("imputer = MICEData(frame, rng=rng)", "imputer.update('x')\ndatasets.append(imputer.data)"),
    (KERNEL, "datasets.append(kernel.complete_data())"),
    (KERNEL, "datasets.append(kernel.complete_data(index))"),
    ("", f"{KERNEL}\ndatasets.append(kernel.complete_data())"),
    ("", KERNEL.replace("state=0", "state=index") + "\ndatasets.append(kernel.complete_data())"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("setup", "body"), CASES)
def test_identical_datasets_are_reported(tmp_path, setup, body):
    code = SCRIPT.format(setup=setup, body=textwrap.indent(body, "    "))
    path = tmp_path / "impute.py"
    path.write_text(code if "miceforest." in code else code.replace("import miceforest\n", ""), "utf-8")
    are_identical = np.ptp(runpy.run_path(str(path))["means"]) == 0
    report = check([path])
    assert not report.failures
    codes = {finding.code for finding in report.findings}
    assert len(codes) == are_identical
    assert codes <= {"FCS002", "FCS003", "FCS004"}
