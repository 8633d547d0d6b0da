"""Seeded makers of formulas and programs, valid and not."""

import ast
import copy

from benchmarks.rewrites.syntax import find_blocks, unparse_tree

FACTORS = ("a", "b", "c", "d", "np.log(a)", "I(a + b)", "I(c ** 2)", "np.maximum(b - 1, 0)")
_FORMULA_PIECES = (
    *FACTORS,
    *"~+-*:/()[]{}'\",.^|@=01 \n\\é",
    "**",
    "C(",
    "Q(",
    "center(",
    "bs(",
    "99",
    "lambda",
)


def formula(rng, depth):
    """The right side of a formula that patsy can read."""
    if not depth:
        return rng.choice(FACTORS)
    left, right = (formula(rng, rng.randrange(depth)) for _ in range(2))
    forms = (
        "{} + {}",
        "{} + {}",
        "{} - {}",
        "{} * {}",
        "{}:{}",
        "({}) * ({})",
        "({}):({})",
        "({} + {}) ** 2",
    )
    return rng.choice(forms).format(left, right)


def damaged_formula(rng):
    pieces = list(f"d ~ {formula(rng, 2)}") if rng.random() < 0.7 else []
    for _ in range(rng.randint(1, 5)):
        at = rng.randint(0, len(pieces))
        pieces[at : at + rng.randint(0, 2)] = [rng.choice(_FORMULA_PIECES)]
    return "".join(pieces)


_OPENING = """
import math, random
import numpy as np, pandas as pd, statsmodels.formula.api as smf
from scipy import stats, special
from sklearn.impute import SimpleImputer, IterativeImputer
from sklearn.linear_model import LinearRegression
rng = np.random.default_rng(0)
frame = pd.read_csv("data.csv")
x = rng.normal(0, 1, 50)
y = x + rng.normal(0, 1, 50)
x[rng.random(50) < 0.3] = np.nan
mask = np.isnan(x)
z, items = np.column_stack([x, y]), []
def f(x, y=1): return -0.5 * (x - y) ** 2
"""
_NAMES = ("x", "y", "z", "mask", "frame", "items")
_ATOMS = (
    *_NAMES,
    *_NAMES,
    "0",
    "1",
    "-1",
    "2.5",
    "1e308",
    "None",
    "True",
    "'x'",
    "[]",
    "np.nan",
    "np.inf",
    "f",
)
# `E` is an expression, `N` a name and `B` a block.
_EXPRESSIONS = """
E + E; E - E; E * E; E / E; E ** E; E @ E; E % E; E // E; E & E; ~E; -E; not E; E < E; E == E; E in E
E is None; E and E; E if E else E; N[E]; N[E:E]; N[:, E]; N[mask]; N[~mask]; N['x']; N[['x', 'y']]
N.loc[E, E]; N.iloc[E]; [E, E]; (E, *E); {'x': E, **N}; [E for N in E if E]; {N: E for N in E}; (lambda N: E)
f'{N}_x'; N.T; N.shape[E]; f(E); f(E, y=E); f(*E); N(E); len(E); range(E); zip(E, E); enumerate(E); sum(E)
min(E, E); int(E); sorted(E); np.log(E); np.exp(E); np.where(E, E, E); np.clip(E, E, E); np.isnan(E)
np.column_stack([E, E]); np.array(E); np.linalg.solve(E, E); np.linalg.lstsq(E, E)[0]
np.linalg.inv(N.T @ N) @ N.T @ E; np.polyfit(E, E, E); np.zeros(E); np.full(E, E); np.mean(E, axis=E)
np.nanmean(E); np.concatenate(E); np.digitize(E, E); np.delete(E, E, E); np.arange(E, E); np.linspace(E, E, E)
np.vander(E, E); np.cumsum(E); np.searchsorted(E, E); np.polyval(E, E); rng.normal(E, E); rng.random()
rng.uniform(E, E); rng.choice(E, p=E); rng.integers(E, E); rng.gamma(E, E); rng.binomial(E, E)
rng.multivariate_normal(E, E); random.choices(E, E); np.random.default_rng(E); special.expit(E)
stats.norm.logpdf(E, E, E); stats.beta(E, E).pdf(E); stats.truncnorm.rvs(E, E); stats.poisson.logpmf(E, E)
N.copy(); N.sum(); N.mean(); N.fillna(E); N.isna(); N.dropna(); N.assign(x=E); N.drop(columns=E)
N.reshape(E, E); N.apply(f); N.groupby(E).transform(E); N.eval('x = y * 2'); N.pop(E); N.get(E, E); N.items()
N.astype(E); pd.DataFrame(E, columns=E); pd.DataFrame({'x': E, 'y': E}); pd.cut(E, E)
pd.concat([E, E], axis=E); smf.ols('y ~ x + I(x ** 2)', E).fit().params
LinearRegression().fit(E, E).predict(E); SimpleImputer().fit_transform(E)
IterativeImputer(random_state=E).fit_transform(E)
"""
_EXPRESSIONS = [form.strip() for line in _EXPRESSIONS.strip().splitlines() for form in line.split(";")]
_STATEMENTS = (
    *(
        "N = E",
        "N = E",
        "N += E",
        "N, N = E",
        "N, *N = E",
        "N[E] = E",
        "N[mask] = E",
        "N[:, E] = E",
        "N.x = E",
    ),
    *("N['x'] = E", "N.loc[mask, 'x'] = E", "items.append(E)", "print(E)", "del N[E]", "assert E", "raise E"),
    "z = x + rng.normal(E, E)\nx = np.where(np.log(rng.random()) < f(z, y) - f(x, y) + E, z, x)",
    "z = E\nif rng.random() < np.exp(f(z) - f(x)):\n    x = z",
    "z = x * rng.gamma(E, E)\nif np.log(rng.random()) < E:\n    x = z",
)
_COMPOUND = (
    *(
        "if E:B",
        "if E:B\nelse:B",
        "for N in E:B",
        "for _ in range(9):B",
        "for _ in range(9):B",
        "with E as N:B",
    ),
    *(
        "while E:B\n    if E: break",
        "for N in E:\n    if E: continueB\nelse:B",
        "try:B\nexcept E:B\nfinally:B",
    ),
    *("def f(x, y=E):B\n    return E", "def N(*N):B\n    yield E", "class N:B", "match E:\n  case [N, 1]:B"),
)


def _filled(rng, form, depth):
    def fill(at, letter):
        if form[at + 1 : at + 2].isalpha() and letter != "B":
            return letter
        if letter == "E":
            return (
                f"({_filled(rng, rng.choice(_EXPRESSIONS), depth - 1)})"
                if rng.randrange(depth + 1)
                else rng.choice(_ATOMS)
            )
        if letter == "B":
            return f"\n{_block(rng, depth - 1, rng.randint(1, 3))}".replace("\n", "\n    ")
        return rng.choice(_NAMES) if letter == "N" else letter

    return "".join(fill(at, letter) for at, letter in enumerate(form))


def _block(rng, depth, length):
    forms = (
        rng.choice(_COMPOUND if depth > 1 and rng.random() < 0.4 else _STATEMENTS) for _ in range(length)
    )
    return "\n".join(_filled(rng, form, depth) for form in forms)


def program(rng):
    """Valid syntax with no regard for types, in the vocabulary that the model knows."""
    return f"{_OPENING}{_block(rng, 3, 6)}\n"


def disordered(rng, code):
    """The code with a few statements deleted, swapped or duplicated."""
    tree = ast.parse(code)
    for _ in range(rng.randint(1, 3)):
        places = [(block, at) for block in find_blocks(tree) for at in range(len(block))]
        block, at = rng.choice(places)
        other = rng.randrange(len(block))
        match rng.choice(("delete", "swap", "duplicate")):
            case "delete":
                block[at] = ast.Pass()
            case "swap":
                block[at], block[other] = block[other], block[at]
            case "duplicate":
                block.insert(other, copy.deepcopy(block[at]))
    return unparse_tree(tree)
