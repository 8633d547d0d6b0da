"""No input crashes or stalls the model. `check` reports either as a failure."""

import random

import pytest

from auditor.check import Options, check
from benchmarks.rewrites.datasets import FIXTURES

from .generators import damaged_formula, disordered, program

PATHS = sorted(FIXTURES.glob("*/*.py"))
READER = """
import pandas as pd, patsy, statsmodels.formula.api as smf
frame = pd.read_csv("data.csv").fillna(0)
smf.ols({0!r}, frame).fit().predict(frame)
patsy.dmatrix({0!r}, frame)
frame.eval({0!r})
"""


def failures(folder, code):
    (folder / "script.py").write_text(code, "utf-8")
    return [failure.message for failure in check([folder], Options(prefilter=False)).failures]


@pytest.mark.parametrize("seed", range(60))
def test_damaged_formulas(tmp_path, seed):
    code = READER.format(damaged_formula(random.Random(seed)))
    assert failures(tmp_path, code) == [], code


@pytest.mark.parametrize("seed", range(100, 160))
def test_random_programs(tmp_path, seed):
    code = program(random.Random(seed))
    assert failures(tmp_path, code) == [], code


@pytest.mark.parametrize("seed", range(60))
def test_disordered_fixtures(tmp_path, seed):
    rng = random.Random(seed)
    code = disordered(rng, rng.choice(PATHS).read_text("utf-8"))
    assert failures(tmp_path, code) == [], code
