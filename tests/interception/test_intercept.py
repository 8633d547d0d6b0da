"""A handler that only observes sees every source of randomness, and changes no stream."""

import copy
import random
from random import gauss

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from auditor.interception import intercept

MODULE_GENERATOR = np.random.default_rng(0)
FROZEN = stats.gamma(2)
DRAW_FUNCTIONS = {
    "numpy function": lambda: np.random.normal(1, 2),
    "stdlib function": lambda: random.choice(range(100)),
    "imported name": lambda: gauss(0, 1),
    "module generator": lambda: MODULE_GENERATOR.poisson(40),
    "new generator": lambda: np.random.default_rng(1).random(),
    "new RandomState": lambda: np.random.RandomState(1).randn(),
    "new Random": lambda: random.Random(1).random(),
    "copied generator": lambda: copy.deepcopy(MODULE_GENERATOR).random(),
    "scipy": lambda: stats.norm.rvs(),
    "frozen earlier": lambda: FROZEN.rvs(),
    "pandas": lambda: pd.Series(range(100)).sample().iloc[0],
}


def seed_all_generators():
    np.random.seed(0)
    random.seed(0)
    MODULE_GENERATOR.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.mark.parametrize("draw", DRAW_FUNCTIONS.values(), ids=DRAW_FUNCTIONS)
def test_observing_handler_sees_draws_and_preserves_streams(draw):
    calls = []

    def record_call(call):
        calls.append(call)
        return call.perform()

    seed_all_generators()
    expected = [draw() for _ in range(4)]
    seed_all_generators()
    with intercept(record_call, roots=[draw]):
        actual = [draw() for _ in range(3)]
    call_count = len(calls)
    assert [*actual, draw()] == expected
    assert len(calls) == call_count >= 3
