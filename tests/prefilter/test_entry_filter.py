import libcst as cst
import pytest

from auditor.prefilter.loader import load_module

ACCEPT = "def accept(r, rng):\n    return rng.random() < r\n"
SAMPLER = """
class Sampler:
    def step(self, r):
        return self.rng.random() < r
    def describe(self):
        return "a sampler"
"""


def is_selected(write_files, main, helper=""):
    write_files({"main.py": main, "helper.py": helper})
    return load_module("main.py", prefilter=True).is_entry_point(None)


@pytest.mark.parametrize(
    ("main", "helper"),
    [
        ("import numpy as np\nok = np.random.rand() < r", ""),
        ("from numpy.random import uniform as u\nok = u() < r", ""),
        ("from numpy.random import *\nok = uniform() < r", ""),
        ("draw = rng.random\nok = r > draw()", ""),
        ("ok = getattr(rng, 'uniform')() < r", ""),
        ("ok = rng.random() < ndim", ""),
        ("ok = rng.random() < chain.ndim", ""),
        ("ok = rng.binomial(1, r)", ""),
        ("import numpy as np\nok = np.random.sample() < r", ""),
        ("from numpy.random import sample\nok = sample() < r", ""),
        ("from scipy.stats import bernoulli as coin\nok = coin.rvs(r)", ""),
        ("import numpy as np\nok = np.less(rng.random(), r)", ""),
        ("frame = frame.fillna(0)", ""),
        ("gaps = x != x", ""),
        ("mask = x == -999\nx[mask] = design[mask] @ beta", ""),
        ("for row in rows:\n    if row['x'] is None:\n        row['x'] = impute(row)", ""),
        ("rows = frame.query('x.isna()')", ""),
        ("xs = [None if rng.gauss(0, 1) > 1 else x for x in xs]\ngaps = [x is None for x in xs]", ""),
        ("import numpy as np\nx[mask] = np.nan\nx[mask] = 0", ""),
        ("import numpy as np\nrows = np.isnan(x).any(axis=1)", ""),
        ("import numpy as np\nif (gaps := np.isnan(x)).all():\n    raise ValueError", ""),
        ("import numpy as np\nok = np.isfinite(x.fillna(0)).all()", ""),
        ("if ready:\n    ok = rng.random() < r\n    raise SystemExit", ""),
        ("ok = rng.choice([True, False], p=[r, 1 - r])", ""),
        ("from scipy import stats\nok = stats.expon.rvs() > r", ""),
        ("def draw(kind):\n    return getattr(rng, kind)()\nok = draw('uniform') < r", ""),
        ("from helper import accept\nassert accept(1, 2)", ACCEPT),
        ("from helper import x\nprint(x)", "x = load()\nx[x.isna()] = 0"),
        ("from helper import accept as a\na(1, 2)", ACCEPT),
        ("from helper import *\naccept(1, 2)", ACCEPT),
        ("lazy from helper import accept\naccept(1, 2)", ACCEPT),
        ("lazy import helper\nhelper.accept(1, 2)", ACCEPT),
        ("lazy from numpy.random import uniform as u\nok = u() < r", ""),
        ("import helper as h\nrun(h.accept)", ACCEPT),
        ("import helper\nkernels = helper\nkernels.accept(1, 2)", ACCEPT),
        ("def run():\n    import helper\n    helper.accept(1, 2)\nrun()", ACCEPT),
        ("from helper import accept\ndef run(accept=accept):\n    accept()\nrun()", ACCEPT),
        ("from helper import u\nok = u() < r", "def u():\n    return rng.random()"),
        ("from helper import MASK\nx[MASK] = 0", "MASK = frame.isna()"),
        ("from helper import Config\nx[Config.mask] = 0", "class Config:\n    mask = frame.isna()"),
        ("from helper import STEPS\nSTEPS[0]()", "STEPS = []\n@STEPS.append\n" + ACCEPT),
        ("import helper\nrun_plugins()", "from registry import register\n@register\n" + ACCEPT),
        ("from helper import Sampler\nwith Sampler(): pass", SAMPLER + "    __exit__ = step\n"),
        ("from helper import Sampler\nSampler().step(1)", SAMPLER),
        ("from helper import Sampler\ndef go(s):\n    s.step(1)\ngo(Sampler())", SAMPLER),
        ("from helper import Sampler\nclass Mine(Sampler): pass\nMine().step(1)", SAMPLER),
        ("from helper import Sampler\nfor name in ['step']:\n    getattr(Sampler(), name)(1)", SAMPLER),
        ("from helper import Sampler\nname = 'st' + rest\ngetattr(Sampler(), name)(1)", SAMPLER),
        ("from helper import Sampler\nSampler()(1)", SAMPLER + "    __call__ = step\n"),
        ("from helper import shared\nshared.step(1)", SAMPLER + "shared = Sampler()\n"),
        ("from helper import accept\naccept(1, 2)", "type X = int\n" + ACCEPT),
    ],
)
def test_code_that_reaches_an_acceptance_test_or_imputation_is_selected(write_files, main, helper):
    assert is_selected(write_files, main, helper)


@pytest.mark.parametrize(
    ("main", "helper"),
    [
        ("print(1 < 2)", ""),
        ("import numpy as np\nok = np.random.normal() < 2", ""),
        ("x = rng.random()", ""),
        ("ok = model.sample() < r", ""),
        ("import numpy as np\nprint(np.full(3, np.nan))", ""),
        ("import numpy as np\nrng = np.random\nok = rng.normal() < 2", ""),
        ("weights = 'uniform'\nok = a < b", ""),
        ("import sympy\nok = sympy.binomial(4, 2)", ""),
        ("import random\nx = random.choice(xs)\nok = x < 2 or x is None", ""),
        ("from helper import N\nprint(N)", "N = 3\nMASK = frame.isna()"),
        ('"""Calls isna() on x."""\nsample = 1\nprint(sample < 2)', ""),
        ("def f(rng=None):\n    if rng is None:\n        return default.normal()\nf()", ""),
        ("from helper import accept, other\nother()", ACCEPT + "def other(): pass"),
        ("from helper import Sampler\nSampler().describe()", SAMPLER),
        ("import helper\noptimiser.step()", SAMPLER),
        ("from helper import f\nf()", "from main import *\ndef f():\n    f()"),
    ],
)
def test_other_code_is_skipped(write_files, main, helper):
    assert not is_selected(write_files, main, helper)


def test_functions_and_methods_are_selected_individually(write_files):
    write_files({"a.py": ACCEPT + "def plain():\n    return 1\n" + SAMPLER})
    module = load_module("a.py", prefilter=True)
    accept, plain, sampler = module.get_statements()
    methods = [node for node in sampler.body.body if isinstance(node, cst.FunctionDef)]
    selected = [module.is_entry_point(node) for node in (None, accept, plain, *methods)]
    assert selected == [False, True, False, True, False]


def test_function_that_nothing_calls_is_followed_through_any_number_of_imports(write_files):
    wrapper = "from {} import accept as next_one\ndef accept(r, rng):\n    return next_one(r, rng)\n"
    write_files(
        {
            "a.py": wrapper.format("b"),
            "b.py": wrapper.format("c"),
            "c.py": wrapper.format("d"),
            "d.py": ACCEPT,
        }
    )
    module = load_module("a.py", prefilter=True)
    assert module.is_entry_point(module.get_statements()[-1])
