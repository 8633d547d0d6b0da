"""Interpreted code, evaluated by `Evaluator`, gives the numbers that Python gives."""

import math
import random

import numpy as np
import pytest
from scipy import special, stats

from auditor.ir.evaluator import Dependence, Evaluator
from auditor.ir.events import Draw

VARIABLES = ("a", "b", "c")
# In each form, `{x}` and `{y}` are any numbers, `{p}` and `{q}` are positive, and `{u}` is between 0 and 1.
FORMS = """
{x} + {y}; {x} - {y}; {x} * {y}; {x} / {p}; -{x}; +{x}; {x} ** 2; {p} ** {u}; {p} ** -1; {x} // {p}; {x} % {p}
abs({x}); min({x}, {y}); max({x}, {y}, {u}); pow({p}, {u}); float({x}); sum([{x}, {y}, {u}])
{x} if {y} < {u} else {p}; {x} if {y} >= {u} and not {p} > 1 else {q}; {x} if 0 < {y} <= 1 or {p} < 1 else {q}
({x} > {y}) * {p}; (({x} > 0) & ({y} < 1)) * {p}; (({x} > 0) | ({y} < 1)) * {p}; [{x}, {y}][1]; ({x}, {y})[-2]
dict(k={x}, j={y})["k"]; (lambda s, t=2: s - t)({x}); sum(t * {x} for t in (1, 2))
np.where({x} > {y}, {p}, {u}); math.log({p}); math.log({p}, 2); math.exp({u}); math.sqrt({p})
math.lgamma({p}); math.erf({x}); math.floor({x}); math.pi * {x}; math.e ** {u}; math.ceil({x}); math.atan({x})
math.fabs({x}); math.gamma({u} + 1); math.erfc({x}); np.log({p}); np.log1p({p}); np.log2({p}); np.log10({p})
np.expm1({u}); np.exp2({u}); np.square({x}); np.tanh({x}); np.sin({x}); np.cos({x}); np.sign({x})
np.cbrt({p}); np.reciprocal({p}); np.power({p}, {u}); np.arcsinh({x}); np.minimum({x}, {y})
np.maximum({x}, {y}); np.clip({x}, -{u}, {p}); np.clip({x}, None, {p}); np.logaddexp({x}, {y})
np.subtract({x}, {y}); np.divide({x}, {p}); np.negative({x}); np.mod({x}, {p}); np.arctanh({u}); np.trunc({x})
np.array([{x}, {y}]) @ np.array([{p}, {u}]); np.dot([{x}, {y}], [{p}, {u}]); np.array([{x}, {y}]).sum()
np.select([{x} < 0, {x} < 1], [{p}, {q}], {u}); special.expit({x}); special.logit({u}); special.log_expit({x})
special.gammaln({p}); special.betaln({p}, {q}); special.xlogy({x}, {p}); special.xlog1py({x}, {p})
special.ndtr({x}); special.ndtri({u}); special.boxcox({p}, 0.5); special.inv_boxcox({p}, 0.5)
special.logsumexp([{x}, {y}]); stats.norm.cdf({x}, {y}, {p}); stats.norm.sf({x})
stats.norm.logpdf({x}, {y}, {p}); stats.norm({x}, scale={p}).pdf({y}); stats.gamma.logpdf({p}, {q}, scale={u})
stats.beta.pdf({u}, {p}, b={q}); stats.t.logpdf({x}, df={p}, loc={y}); stats.poisson.logpmf(3, {p})
"""
FORMS = [form.strip() for line in FORMS.strip().splitlines() for form in line.split(";")]


def expression(rng, depth, form=None):
    if not depth:
        return rng.choice([*VARIABLES, *VARIABLES, f"{rng.uniform(0.1, 3):.3f}"])
    form = form or rng.choice(FORMS)
    x, y, p, q, u = (expression(rng, rng.randrange(depth)) for _ in range(5))
    positive = "(0.3 + abs({}))".format
    return form.format(x=f"({x})", y=f"({y})", p=positive(p), q=positive(q), u=f"(0.25 / {positive(u)})")


def assert_same_values(interpret_script, steps, results, rng):
    """Each result is made the mean of a draw, which is where the model keeps it."""
    inputs = [f"{name} = rng.normal()" for name in VARIABLES]
    program = interpret_script("\n".join([*inputs, *steps, *(f"rng.normal({each}, 1)" for each in results)]))
    draws = [event.value for event in program.events if isinstance(event, Draw)]
    variables, roots = draws[: len(VARIABLES)], [draw.args[0] for draw in draws[len(VARIABLES) :]]
    for _ in range(3):
        values = [rng.uniform(-2, 2) for _ in VARIABLES]
        point = dict(zip(variables, values, strict=True))
        names = {"math": math, "np": np, "special": special, "stats": stats}
        names.update(zip(VARIABLES, values, strict=True))
        exec("\n".join(steps), names)
        for code, root in zip(results, roots, strict=True):
            wanted = pytest.approx(float(eval(code, names)), rel=1e-7, abs=1e-9)
            assert Evaluator(0, point, simulated_data=True).evaluate_node(root) == wanted, code
            assert Evaluator(0).compile_function(root, Dependence(variables))(point) == wanted, code


@pytest.mark.parametrize("form", FORMS)
def test_each_form(interpret_script, form):
    rng = random.Random(form)
    assert_same_values(interpret_script, [], [expression(rng, 1, form) for _ in range(3)], rng)


@pytest.mark.parametrize("seed", range(10))
def test_nested_expressions(interpret_script, seed):
    rng = random.Random(seed)
    assert_same_values(interpret_script, [], [expression(rng, 3) for _ in range(10)], rng)


STATEMENTS = (
    "{s} = {x}",
    "{s} -= {x}",
    "{s}, {t} = {t}, {x}",
    "if {x} < {t}:\n    {s} = {y}",
    "if {x} < 0:\n    {s} = {y}\nelif {t} > 0.5:\n    {t} *= 2\nelse:\n    {s} += {t}",
    "for k in (1, 2, 3):\n    {s} += k * {t}",
    "for k in (0.5, 1.5):\n    if {t} < k:\n        break\n    {s} = {s} - k",
    "for k in (0.5, 1.5):\n    if {t} < k:\n        continue\n    {s} = {s} - k",
    "def f(v, w=2):\n    if v < {t}:\n        return v * w\n    return v - w\n{s} = f({x})",
    "box = {{'k': {x}}}\nalias = box\nalias['k'] += {t}\n{s} = box['k']",
    "row = [{x}, {t}]\nother = list(row)\nother[0] = 1\n{s} = row[0] + other[0]",
    "class Box:\n    def __init__(self, v):\n        self.v = v\n    def add(self, w):\n        self.v += w\n"
    "box = Box({x})\nbox.add({t})\n{s} = box.v",
)


@pytest.mark.parametrize("seed", range(30))
def test_statements(interpret_script, seed):
    rng = random.Random(seed)
    steps = [
        form.format(s=s, t=t, x=f"np.tanh({expression(rng, 1)})", y=expression(rng, 0))
        for form in rng.choices(STATEMENTS, k=5)
        for s, t in [rng.sample(VARIABLES, 2)]
    ]
    assert_same_values(interpret_script, steps, VARIABLES, rng)
