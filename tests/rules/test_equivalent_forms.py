"""Scripts that are generated from equivalent forms of each step, on data from a file."""

import random

import pytest

from auditor.check import check

IMPORTS = """\
import numpy as np, pandas as pd, statsmodels.api as sm
from scipy import special, stats
from sklearn.utils import resample
rng = np.random.default_rng(1)
"""

MULTIPLE_IMPUTATION = """\
data = pd.read_csv("data.csv")
missing = data["x"].isna()
X, slopes = {design}, []
A, t = X[~missing], data.x[~missing]
for _ in range(20):
    {parameters}
    completed = data.copy()
    completed.loc[missing, "x"] = {value}
    slopes.append(sm.OLS(completed["y"], completed[["x", "z"]]).fit().params)
"""
MULTIPLE_IMPUTATION_PARTS = {
    "design": [
        'sm.add_constant(data[["y", "z"]])',
        'sm.add_constant(data.drop(columns="x"))',
        "data.iloc[:, 1:].to_numpy()",
        'data[[name for name in data.columns if name != "x"]]',
        'data[data.columns.difference(["x"])]',
    ],
    "parameters": [
        "f = sm.OLS(t, A).fit(); b = rng.multivariate_normal(f.params, f.cov_params()); s = f.scale**0.5",
        "V = np.linalg.inv(A.T @ A); s = 1; b = V @ A.T @ t + np.linalg.cholesky(V) @ rng.normal(size=3)",
        "B, u = resample(A, t); b = np.linalg.lstsq(B, u)[0]; s = np.std(u - B @ b)",
    ],
    "value": [
        "rng.normal(X[missing] @ b, s)",
        "X[missing] @ b + s * rng.standard_normal(missing.sum())",
        "stats.norm(X[missing].dot(b), s).rvs()",
        "rng.normal((X[missing] * b).sum(axis=1), s)",
        "rng.gamma(1 / s, np.exp(X[missing] @ b) * s)",
    ],
}

PASSIVE = """\
raw = pd.read_csv("data.csv")
d = {start}
d["bmi"] = d["w"] / d["h"] ** 2
for _ in range(5):
    for name, other in (("w", "h"), ("h", "w")):
        rows = raw[name].isna().to_numpy()
        X = sm.add_constant(d[[other, "y"]])
        f = sm.OLS(d[name][~rows], X[~rows]).fit()
        new = rng.normal(X[rows] @ rng.multivariate_normal(f.params, f.cov_params()), f.scale**0.5)
        {write}
        {refresh}
{analysis}
"""
PASSIVE_PARTS = {
    "start": ["raw.fillna(raw.mean())", "raw.ffill().bfill()", "raw.apply(lambda s: s.fillna(s.mean()))"],
    "write": [
        "d.loc[rows, name] = new",
        "v = d[name].to_numpy(copy=True); v[rows] = new; d[name] = v",
        "d.iloc[np.flatnonzero(rows), d.columns.get_loc(name)] = new",
    ],
    "refresh": [
        'd.loc[rows, "bmi"] = d.loc[rows, "w"] / d.loc[rows, "h"] ** 2',
        "d = d.assign(bmi=lambda t: t.w / t.h**2)",
        'd.eval("bmi = w / h**2", inplace=True)',
        'd["bmi"].values[:] = d.w / d.h**2',
        'd.update((d.w / d.h**2).rename("bmi"))',
        'd = pd.concat([d.drop(columns="bmi"), (d.w / d.h / d.h).rename("bmi")], axis=1)',
    ],
    "analysis": ['sm.OLS(d["y"], d[["bmi", "z"]]).fit()', "print(d.groupby(d.bmi > 30).y.mean())"],
}

RANDOM_WALK = """\
y, z, raw = np.loadtxt("data.txt", unpack=True)
m = np.isnan(raw)
x = np.where(m, np.nanmedian(raw), raw)
for _ in range(100):
    f = sm.Logit(y, np.c_[np.ones(len(y)), x, z]).fit()
    b = rng.multivariate_normal(f.params, f.cov_params())
    g = sm.OLS(np.log(x), sm.add_constant(z)).fit()
    a = rng.multivariate_normal(g.params, g.cov_params())
    mu, t = a[0] + a[1] * z[m], g.scale**0.5
    def target(v):
        eta = b[0] + b[1] * v + b[2] * z[m]
        return {likelihood} + {covariate}
    old = x[m]
    new = {proposal}
    r = target(new) - target(old) + {correction}
    ok = {test}
    {write}
"""
RANDOM_WALK_PARTS = {
    "likelihood": ["stats.bernoulli.logpmf(y[m], special.expit(eta))", "y[m] * eta - np.logaddexp(0, eta)"],
    "covariate": [
        "stats.lognorm.logpdf(v, t, scale=np.exp(mu))",
        "stats.norm.logpdf(np.log(v), mu, t) - np.log(v)",
    ],
    "proposal": ["rng.lognormal(np.log(old), 0.4)", "old * 2 ** rng.uniform(-1, 1, len(old))"],
    "correction": ["np.log(new) - np.log(old)", "np.log(new / old)"],
    "test": [
        "rng.uniform(size=len(r)) <= np.minimum(1, np.exp(r))",
        "r + rng.exponential(size=len(r)) > 0",
        "np.log(rng.random(len(r))) < np.nan_to_num(r, nan=-np.inf)",
    ],
    "write": [
        "x[m] = np.where(ok, new, old)",
        "x[np.flatnonzero(m)[ok]] = new[ok]",
        "x[m] += ok * (new - old)",
    ],
}


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(
    ("template", "parts", "fault", "code"),
    [
        (MULTIPLE_IMPUTATION, MULTIPLE_IMPUTATION_PARTS, {"value": "X[missing] @ b"}, "FCS002"),
        (PASSIVE, PASSIVE_PARTS, {"refresh": "pass"}, "PAS001"),
        (RANDOM_WALK, RANDOM_WALK_PARTS, {"correction": "0"}, "MH001"),
    ],
    ids=["multiple-imputation", "passive", "random-walk"],
)
def test_only_the_fault_gives_a_finding(tmp_path, template, parts, fault, code, seed):
    choose = random.Random(seed).choice
    selected = {name: choose(forms) for name, forms in parts.items()}
    for variant, expected in ((selected, []), (selected | fault, [code])):
        script = tmp_path / "script.py"
        script.write_text(IMPORTS + template.format(**variant))
        report = check([script])
        assert ([finding.code for finding in report.findings], report.failures) == (expected, []), variant
