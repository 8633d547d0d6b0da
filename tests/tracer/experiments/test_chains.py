"""Samplers with no data, whose proposals have a known correction."""

import pytest

TEMPLATE = """
import math

import numpy as np
from scipy import stats

rng = np.random.default_rng(0)
x, chain = 1.0, []
for _ in range(100):
    {proposal}
    log_ratio = stats.gamma.logpdf(y, 3) - stats.gamma.logpdf(x, 3) + {correction}
    if {test}:
        x = y
    chain.append(x)
"""
USUAL_TEST = "np.log(rng.random()) < log_ratio"
GAMMA_CORRECTION = "stats.gamma.logpdf(x, 4, scale=y / 4) - stats.gamma.logpdf(y, 4, scale=x / 4)"


@pytest.mark.parametrize(
    ("proposal", "correction", "test"),
    [
        ("y = x + rng.uniform(-1, 1)", "0", "rng.random() < min(1, math.exp(log_ratio))"),
        ("y = abs(x + rng.normal())", "0", "rng.exponential() > -log_ratio"),
        ("y = x + rng.normal()", "0", "log_ratio > 0 or math.log(1 - rng.random()) < log_ratio"),
        ("y = x + 0.2 * rng.normal()", "0", "rng.binomial(1, 1 / (1 + np.exp(-log_ratio)))"),
        ("y = rng.gamma(4, x / 4)", GAMMA_CORRECTION, USUAL_TEST),
        ("y = rng.lognormal(np.log(x), 0.5)", "np.log(y / x)", USUAL_TEST),
    ],
)
def test_right_step_passes(run_trace, write_file, proposal, correction, test):
    run = run_trace(
        "--replay", write_file(TEMPLATE.format(proposal=proposal, correction=correction, test=test))
    )

    assert (run.status, run.codes) == (0, [])
    # Nothing but the sampler's own ratio states the target.
    assert run.report["updates"][0]["replay"]["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("code", "proposal", "correction"),
    [
        ("MH001", "y = rng.gamma(4, x / 4)", "0"),
        ("MH001", "y = x + rng.uniform(-0.1, 0.5)", "0"),
        ("MH002", "y = rng.gamma(4, x / 4)", f"-({GAMMA_CORRECTION})"),
        ("MH003", "y = rng.gamma(9, x / 9)", GAMMA_CORRECTION),
        ("MH005", "while (y := x + rng.normal()) <= 0: pass", "0"),
    ],
)
def test_wrong_correction_is_found(run_trace, write_file, code, proposal, correction):
    run = run_trace(write_file(TEMPLATE.format(proposal=proposal, correction=correction, test=USUAL_TEST)))

    assert (run.status, run.codes) == (1, [code])


def test_chain_without_rejected_steps_is_found(run_trace, write_file):
    source = TEMPLATE.format(proposal="y = x + rng.normal()", correction="0", test=USUAL_TEST)

    assert run_trace(write_file(source.replace("    chain.append", "        chain.append"))).codes == [
        "MH010"
    ]


def test_run_with_nothing_to_check_is_incomplete(run_trace, write_file):
    assert run_trace(write_file("print(1)")).status == 3
