"""Compares the formula parser with patsy."""

import random

import numpy as np
import patsy
import pytest

from auditor.ir import tables
from auditor.ir.evaluator import Evaluator
from auditor.ir.events import Draw, Fit
from auditor.stubs.formulas import parse_terms

from ..interpreter.generators import formula


def get_patsy_terms(code):
    terms = patsy.ModelDesc.from_formula(code).rhs_termlist
    return {frozenset(factor.code.replace(" ", "") for factor in term.factors) for term in terms}


def get_parsed_terms(code):
    return [frozenset(factor.replace(" ", "") for factor in term) for term in parse_terms(f"1 + {code}")]


@pytest.mark.parametrize("seed", range(10))
def test_terms_match_patsy(seed):
    rng = random.Random(seed)
    for _ in range(30):
        code = rng.choice(["{}", "{}", "0 + {}", "{} - 1", "{} + 0", "-1 + {}"]).format(formula(rng, 3))
        terms = get_parsed_terms(code)
        assert set(terms) == get_patsy_terms(code), code
        assert len(terms) == len(set(terms)), code


def build_design_rows(interpret_script, code, rng):
    """Return one row of the design, from the interpreter and from patsy."""
    row = {name: rng.uniform(0.5, 3) for name in "abcd"}
    columns = ", ".join(f"{name!r}: rng.normal(size=100)" for name in row)
    program = interpret_script(
        f"import statsmodels.formula.api as smf\nsmf.ols('d ~ {code}', pd.DataFrame({{{columns}}})).fit()"
    )
    draws = [event.value for event in program.events if isinstance(event, Draw)]
    (fit,) = (event for event in program.events if isinstance(event, Fit))
    evaluator = Evaluator(0, dict(zip(draws, row.values(), strict=True)), simulated_data=True)
    expected = patsy.dmatrix(code, {name: np.array([value]) for name, value in row.items()})[0]
    return [evaluator.evaluate_node(cell) for cell in tables.flatten_columns(fit.design)], list(expected)


@pytest.mark.parametrize("seed", range(20))
def test_a_design_has_patsys_columns(interpret_script, seed):
    rng = random.Random(seed)
    actual, expected = build_design_rows(interpret_script, formula(rng, 2), rng)
    assert sorted(actual) == pytest.approx(sorted(expected))


@pytest.mark.parametrize(
    "code", ["a * b + c", "a:b + np.log(c) + a", "(a + b + c) ** 2", "-1 + I(c ** 2) + b"]
)
def test_columns_are_in_patsys_order(interpret_script, code):
    actual, expected = build_design_rows(interpret_script, code, random.Random(0))
    assert actual == pytest.approx(expected)
