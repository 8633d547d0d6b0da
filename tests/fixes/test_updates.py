"""Patches to Metropolis-Hastings updates, checked by `verify`, which shares no analysis with `check`."""

import math
import textwrap

import pytest

import auditor

SAMPLER_TEMPLATE = """\
import math

import numpy as np
from scipy import special, stats


def log_target(x):
    return {density} - 0.5 * (0.4 - 0.8 * x) ** 2


def target(x):
    return np.exp(log_target(x))


def log_q(to, start):
    return stats.gamma.logpdf(to, 10, scale=start / 10)


def scaled(value, rng):
    return value * np.exp(rng.normal(0, 0.5))


def step(x, rng):
{body}
    return x
"""
POSITIVE = "stats.gamma.logpdf(x, 3)", auditor.Interval(0, math.inf)
UNIT = "stats.beta.logpdf(x, 2, 5)", auditor.Interval(0, 1)
REAL_LINE = "stats.norm.logpdf(x, 1, 1)", auditor.Interval(-math.inf, math.inf)
LOG_WALK = "new = x * np.exp(rng.normal(0, 0.5))\n"
GAMMA = "new = rng.gamma(10, x / 10)\n"
LOG_RATIO = "log_target(new) - log_target(x)"
ACCEPT = "\n    x = new"
TEST = f"if np.log(rng.random()) < r:{ACCEPT}"

MISSING = {
    "stored ratio": (POSITIVE, f"{LOG_WALK}r = {LOG_RATIO}\n{TEST}"),
    "inline ratio": (POSITIVE, f"{LOG_WALK}if np.log(rng.random()) < {LOG_RATIO}:{ACCEPT}"),
    "capped": (POSITIVE, f"{LOG_WALK}if rng.random() < np.exp(min(0, {LOG_RATIO})):{ACCEPT}"),
    "linear": (POSITIVE, f"{LOG_WALK}r = target(new) / target(x)\nif rng.random() < min(1, r):{ACCEPT}"),
    "inline linear": (POSITIVE, f"{LOG_WALK}if rng.random() < target(new) / target(x):{ACCEPT}"),
    "shortcut": (POSITIVE, f"{LOG_WALK}r = {LOG_RATIO}\nif r > 0 or np.log(rng.random()) < r:{ACCEPT}"),
    "energy": (
        POSITIVE,
        f"{LOG_WALK}rise = log_target(x) - log_target(new)\nif rng.random() < np.exp(-rise):{ACCEPT}",
    ),
    "helper": (POSITIVE, f"new = scaled(x, rng)\nr = {LOG_RATIO}\n{TEST}"),
    "in place": (
        POSITIVE,
        "old = x\nx = old * np.exp(rng.normal(0, 0.5))\n"
        "r = log_target(x) - log_target(old)\nif np.log(rng.random()) >= r:\n    x = old",
    ),
    "logit": (UNIT, f"new = special.expit(special.logit(x) + rng.normal(0, 1))\nr = {LOG_RATIO}\n{TEST}"),
    "gamma": (POSITIVE, f"{GAMMA}r = {LOG_RATIO}\n{TEST}"),
    "scipy": (
        POSITIVE,
        f"new = stats.gamma.rvs(10, scale=x / 10, random_state=rng)\nr = {LOG_RATIO}\n{TEST}",
    ),
    "named scale": (
        REAL_LINE,
        f"width = 0.5 + 0.3 * abs(x)\nnew = x + rng.normal(0, width)\nr = {LOG_RATIO}\n{TEST}",
    ),
}
INVERTED = {
    "densities": (POSITIVE, f"{GAMMA}r = {LOG_RATIO} + log_q(new, x) - log_q(x, new)\n{TEST}"),
    "two sides": (
        POSITIVE,
        f"{GAMMA}top = log_target(new) + log_q(new, x)\n"
        f"bottom = log_target(x) + log_q(x, new)\nr = top - bottom\n{TEST}",
    ),
    "bare logs": (POSITIVE, f"{LOG_WALK}r = {LOG_RATIO} + np.log(x) - np.log(new)\n{TEST}"),
    "one log": (POSITIVE, f"{LOG_WALK}r = {LOG_RATIO} - np.log(new / x)\n{TEST}"),
    "linear": (POSITIVE, f"{LOG_WALK}r = target(new) / target(x) * x / new\nif rng.random() < r:{ACCEPT}"),
}


def build_sampler_code(density, body):
    return SAMPLER_TEMPLATE.format(density=density, body=textwrap.indent(body, "    "))


def get_verdict(user_script, support):
    names = user_script.run_module()
    return auditor.verify(
        lambda x, record, rng: names["step"](x, rng),
        covariate=lambda x, record: names["log_target"](x) + 0.5 * (0.4 - 0.8 * x) ** 2,
        likelihood=lambda x, record: -0.5 * (0.4 - 0.8 * x) ** 2,
        support=support,
        records=[{}],
    ).verdict


@pytest.mark.parametrize(
    ("code", "case"),
    [
        pytest.param(code, case, id=f"{code} {name}")
        for code, cases in (("MH001", MISSING), ("MH002", INVERTED))
        for name, case in cases.items()
    ],
)
def test_a_patched_hastings_term_passes_verify(script, code, case):
    (density, support), body = case
    user_script = script(build_sampler_code(density, body))
    assert user_script.get_reported_codes() == [code]
    user_script.apply_fixes()
    assert user_script.get_reported_codes() == []
    assert get_verdict(user_script, support) == "pass"


def test_verify_fails_the_same_update_without_its_patch(script):
    (density, support), body = MISSING["stored ratio"]
    assert get_verdict(script(build_sampler_code(density, body)), support) == "fail"


VECTOR = """\
import numpy as np
from scipy import stats

rng = np.random.default_rng(0)


def log_target(theta):
    return {density}


theta = np.array([1.0, 2.0])
for _ in range(200):
    new = {proposal}
    r = log_target(new) - log_target(theta)
    {correction}
    if np.log(rng.random()) < r:
        theta = new
print(theta.round(8))
"""


@pytest.mark.parametrize(
    ("density", "proposal", "correction"),
    [
        (
            "stats.gamma.logpdf(theta, 3).sum()",
            "theta * np.exp(rng.normal(0, 0.4, 2))",
            "r += np.log(new / theta).sum()",
        ),
        (
            "stats.norm.logpdf(theta[0]) + stats.gamma.logpdf(theta[1], 3)",
            "np.array([theta[0] + rng.normal(), theta[1] * np.exp(rng.normal())])",
            "r += np.log(new[1] / theta[1])",
        ),
    ],
    ids=["every coordinate", "one coordinate"],
)
def test_a_vector_is_corrected_in_the_coordinates_that_need_it(script, density, proposal, correction):
    user_script, reference = (
        script(VECTOR.format(density=density, proposal=proposal, correction=line), name)
        for line, name in (("", "a.py"), (correction, "b.py"))
    )
    assert user_script.capture_output() != reference.capture_output()
    user_script.apply_fixes()
    assert (user_script.get_reported_codes(), user_script.capture_output()) == (
        [],
        reference.capture_output(),
    )


CACHED = """\
import numpy as np
from scipy import stats

rng = np.random.default_rng(0)
y = rng.normal(2, 1, 30)


def log_target(x, mu):
    return stats.norm.logpdf(x, mu, 1) + stats.norm.logpdf({y}, 1 + 0.8 * x, 1)


x, mu = {start}, 0.0
stored = log_target(x, mu)
for _ in range(200):
{body}
print(np.round(np.sum(x), 8))
"""
ONE, MANY = ("y[0]", "-3.0"), ("y", "np.full(30, -3.0)")
SCALAR = "new = x + rng.normal()\nfresh = log_target(new, mu)\n"
ROWS = "new = x + rng.normal(0, 1, 30)\nfresh = log_target(new, mu)\n"
COMPARE = "np.log(rng.random(30)) < fresh - stored"
# Each body is right with the line that ends in `# reference`, and faulty without it.
CACHES = {
    "branch": (
        ONE,
        f"{SCALAR}if np.log(rng.random()) < fresh - stored:\n    x = new\n    stored = fresh  # reference",
    ),
    "inline": (
        ONE,
        "new = x + rng.normal()\nif np.log(rng.random()) < log_target(new, mu) - stored:\n"
        "    x = new\n    stored = log_target(x, mu)  # reference",
    ),
    "one of two": (
        ONE,
        f"{SCALAR}prior = -abs(new)\nif np.log(rng.random()) < fresh + prior + abs(x) - stored:\n"
        "    x = new\n    stored = fresh  # reference",
    ),
    "where": (
        MANY,
        f"{ROWS}ok = {COMPARE}\nx = np.where(ok, new, x)\nstored = np.where(ok, fresh, stored)  # reference",
    ),
    "mask": (MANY, f"{ROWS}ok = {COMPARE}\nx[ok] = new[ok]\nstored[ok] = fresh[ok]  # reference"),
    "inline where": (MANY, f"{ROWS}x = np.where({COMPARE}, new, x)\nstored = log_target(x, mu)  # reference"),
    "new parameters": (
        MANY,
        f"mu = rng.normal(x.mean(), 30**-0.5)\nstored = log_target(x, mu)  # reference\n"
        f"{ROWS}ok = {COMPARE}\n"
        "x, stored = np.where(ok, new, x), np.where(ok, fresh, stored)",
    ),
}


@pytest.mark.parametrize(("shape", "body"), CACHES.values(), ids=CACHES)
def test_a_patched_cache_has_the_output_of_its_reference(script, shape, body):
    right = CACHED.format(y=shape[0], start=shape[1], body=textwrap.indent(body, "    "))
    reference = script(right, "reference.py")
    user_script = script("".join(line for line in right.splitlines(True) if "# reference" not in line))
    assert user_script.get_reported_codes() == ["MH009"]
    assert user_script.capture_output() != reference.capture_output()
    user_script.apply_fixes()
    assert (user_script.get_reported_codes(), user_script.capture_output()) == (
        [],
        reference.capture_output(),
    )


GENERIC = """\
import numpy as np
from scipy import stats

rng = np.random.default_rng(0)


def step(x, propose):
    new = propose(x)
    r = stats.gamma.logpdf(new, 3) - stats.gamma.logpdf(x, 3)
    return new if np.log(rng.random()) < r else x


x = 1.0
for _ in range(100):
    x = step(x, lambda x: x * np.exp(rng.normal()))
"""
UNDETERMINED = {
    "the caller picks the proposal": GENERIC,
    "a setting picks the proposal": GENERIC.replace(
        "    new = propose(x)",
        "    if propose == 'log':\n        new = x * np.exp(rng.normal())\n"
        "    else:\n        new = x + rng.normal()",
    ).replace("lambda x: x * np.exp(rng.normal())", "'log'"),
    "a shortcut bypasses the ratio": build_sampler_code(
        POSITIVE[0],
        f"{LOG_WALK}if log_target(new) > log_target(x) or np.log(rng.random()) < {LOG_RATIO}:{ACCEPT}",
    ),
    "the proposal has no name": build_sampler_code(
        POSITIVE[0],
        "e = np.exp(rng.normal(0, 0.5))\n"
        "r = log_target(x * e) - log_target(x)\nif np.log(rng.random()) < r:\n    x *= e",
    ),
    "no logarithm is imported": build_sampler_code(POSITIVE[0], f"{LOG_WALK}r = {LOG_RATIO}\n{TEST}")
    .replace("import math\n", "")
    .replace("import numpy as np", "from numpy import exp, log as np_log")
    .replace("np.exp", "exp")
    .replace("def step(x, rng):", "def step(x, rng, np_log=np_log):")
    .replace("np.log", "np_log"),
}


@pytest.mark.parametrize("code", UNDETERMINED.values(), ids=UNDETERMINED)
def test_an_ambiguous_fix_gives_no_patch(script, code):
    user_script = script(code)
    assert user_script.get_reported_codes() == ["MH001"]
    fixes = user_script.apply_fixes()
    assert (fixes.fixed, fixes.skipped, user_script.code) == ([], [], code)


def test_a_warning_gets_no_patch(script, fixture_code):
    code = fixture_code("MH001/faulty_handwritten_density")
    user_script = script(code)
    assert (user_script.get_reported_codes(), user_script.apply_fixes().fixed, user_script.code) == (
        ["MH001"],
        [],
        code,
    )
