"""A function is an entry point only if a draw or a mask can flow to an acceptance test or a write."""

import textwrap
from pathlib import Path

import pytest

from auditor.prefilter.loader import load_module

FIXTURES = Path(__file__).parents[2] / "fixtures"


def is_selected(write_files, body, definitions=""):
    header = f"import numpy as np\n{textwrap.dedent(definitions)}\ndef entry(x, y, r, rng):\n"
    write_files({"a.py": (header + textwrap.indent(body, "    ") + "\n").encode()})
    module = load_module("a.py", prefilter=True)
    return module.is_entry_point(module.get_statements()[-1])


@pytest.mark.parametrize(
    ("body", "definitions"),
    [
        ("return np.log(rng.random()) < r", ""),
        ("for u in rng.random(9).tolist():\n    x += -u > r", ""),
        ("draw = rng.uniform\nreturn draw() < r", ""),
        ("return np.less(rng.random(), r)", ""),
        ("if rng.binomial(1, r):\n    x = y", ""),
        ("return rng.choice([x, y], p=[1 - r, r])", ""),
        ("return compare(r, u=rng.random())", "def compare(r, u): return u < r"),
        ("return apply(compare, rng.random())", "def compare(u): return u < R\ndef apply(f, u): return f(u)"),
        ("return list(map(lambda u: u < r, rng.random(9)))", ""),
        ("def compare(u):\n    return u < r\nreturn compare(rng.random())", ""),
        ("return U[0] < r", "U = np.random.rand(9)"),
        ("return draw(rng) < r", "def draw(rng):\n    yield rng.random()"),
        ("return draw('uniform') < r", "def draw(kind): return getattr(np.random, kind)()"),
        ("return draw() < r", "def add(f): return lambda: np.random.rand()\n@add\ndef draw(): pass"),
        ("return x.fillna(0)", ""),
        ("return getattr(x, 'ffill')()", ""),
        ("for name in ['ffill']:\n    getattr(x, name)()", ""),
        ("from sklearn.impute import KNNImputer as Imputer\nImputer()", ""),
        ("x[np.isnan(x)] = -1", ""),
        ("x.loc[~x.a.notna(), 'a'] = y", ""),
        ("for i in np.flatnonzero(x != x):\n    x[i] = y", ""),
        ("for i in np.where(np.isnan(x))[0]:\n    x[i] = y", ""),
        ("x.loc[x.index[x.a.isna()], 'a'] = y", ""),
        ("x.loc[x.query('a.isna()').index, 'a'] = y", ""),
        ("return np.where(np.isnan(x), y, x)", ""),
        ("return x.where(x.notna(), y)", ""),
        ("m = np.isnan(x)\nreturn m * y + (1 - m) * x", ""),
        ("return [y if np.isnan(v) else v for v in x]", ""),
        ("for row in [row for row in x if np.isnan(row['a'])]:\n    row['a'] = y", ""),
        ("if not np.isnan(x[r]):\n    return False\nx[r] = y\nreturn True", ""),
        ("masks = {}\nmasks[r] = np.isnan(x)\nx[masks[r]] = y", ""),
        ("masks = []\nadd(masks, x)\nx[masks[0]] = y", "def add(masks, x): masks.append(np.isnan(x))"),
        ("m = y > 0\nx[m] = np.nan\nx[m] = 0", ""),
        ("x[x == -999] = np.linalg.lstsq(y, r)[0]", ""),
        ("for row in x:\n    if row['a'] is None:\n        row['a'] = rng.normal()", ""),
        ("x = [None if rng.gauss(0, 1) > 1 else v for v in x]", ""),
        (
            "Imputer(x).fill(y)",
            """
            class Imputer:
                def __init__(self, x):
                    self.x, self.missing = x, np.isnan(x)
                def fill(self, value):
                    self.x[self.missing] = value
            """,
        ),
        (
            "Task(x, np.isnan(x)).fill(y)",
            """
            @dataclass
            class Task:
                x: object
                rows: object
                def fill(self, value):
                    self.x[self.rows] = value
            """,
        ),
    ],
)
def test_function_with_a_site_is_selected(write_files, body, definitions):
    assert is_selected(write_files, body, definitions)


@pytest.mark.parametrize(
    ("body", "definitions"),
    [
        ("x = rng.random((9, 3))\nreturn np.linalg.norm(x @ y) < r", ""),
        ("x = rng.random(9)\nreturn len(x) < r or x.shape[0] < r", ""),
        ("assert rng.random() < r", ""),
        ("return first(r, rng.random())", "def first(a, b): return a < R"),
        ("if np.isnan(x).any() or not np.all(np.isfinite(y)):\n    x = y", ""),
        ("if np.isnan(x):\n    raise ValueError", ""),
        ("return x[~np.isnan(x)].mean()", ""),
        ("x[0] = np.nan", ""),
        ("x[y == 1] = 0\nrng.normal()", ""),
        (
            "return is_valid(x)",
            "def is_valid(x):\n    if np.isnan(x):\n        return False\n    return True",
        ),
        ("items = []\nitems.append(Table)", "class Table:\n    def append(self): self.x.fillna(0)"),
    ],
)
def test_function_without_a_site_is_skipped(write_files, body, definitions):
    assert not is_selected(write_files, body, definitions)


def test_every_fixture_is_selected_as_the_body_of_a_function(write_files):
    def is_fixture_selected(path):
        return is_selected(write_files, path.read_text("utf-8"))

    paths = sorted(FIXTURES.glob("*/faulty*.py"))
    assert paths
    assert [str(path.relative_to(FIXTURES)) for path in paths if not is_fixture_selected(path)] == []
