"""The arguments of a draw are bound as the library binds them."""

import inspect
import random

import numpy as np
import pytest
from scipy import stats

from auditor.catalog.signatures import NUMPY_DRAWS, SCIPY_DISTRIBUTIONS
from auditor.ir import graph
from auditor.ir.draws import get_levels
from auditor.ir.evaluator import Evaluator
from auditor.ir.events import Draw


def get_draws(program):
    return [event.value for event in program.events if isinstance(event, Draw)]


def get_binding(draw):
    return [graph.get_numeric_constant(node) for node in (*draw.args, draw.event.size)]


def format_calls(function, arguments):
    """Return the call with positional arguments, and with keywords in reverse order."""
    keywords = ", ".join(f"{name}={value}" for name, value in reversed(arguments.items()))
    return f"{function}({', '.join(map(str, arguments.values()))})\n{function}({keywords})"


@pytest.mark.parametrize("name", [name for name in NUMPY_DRAWS if hasattr(np.random.Generator, name)])
def test_numpy_arguments_are_bound_by_the_real_signature(interpret_script, name):
    parameters = list(inspect.signature(getattr(np.random.default_rng(), name)).parameters)
    arguments = dict(zip(parameters[: parameters.index("size") + 1], range(20, 30), strict=False))
    draws = get_draws(interpret_script(format_calls(f"rng.{name}", arguments)))
    assert list(map(get_binding, draws)) == [list(arguments.values())] * 2


@pytest.mark.parametrize("name", [name for name in SCIPY_DISTRIBUTIONS if name != "multivariate_normal"])
def test_scipy_arguments_are_bound_by_the_real_signature(interpret_script, name):
    distribution = getattr(stats, name)
    shapes = (distribution.shapes or "").replace(",", " ").split()
    parameters = [*shapes, "loc", *["scale"] * isinstance(distribution, stats.rv_continuous), "size"]
    arguments = dict(zip(parameters, range(20, 30), strict=False))
    expected = [arguments[key] for key in (*SCIPY_DISTRIBUTIONS[name].parameters, "size")]
    draws = get_draws(interpret_script(format_calls(f"stats.{name}.rvs", arguments)))
    assert list(map(get_binding, draws)) == [expected] * 2


@pytest.mark.parametrize(
    "call",
    [
        "rng.integers(4)",
        "rng.integers(low=4)",
        "rng.integers(4, None)",
        "rng.integers(high=4, low=2)",
        "rng.integers(-1, 1, endpoint=True)",
        "random.randrange(3)",
        "random.randint(b=3, a=1)",
        "stats.randint.rvs(0, 3, loc=-1)",
        "stats.randint(0, 3, 5).rvs()",
        "stats.bernoulli.rvs(0.5, 2)",
    ],
)
def test_a_discrete_draw_has_the_support_of_the_real_one(interpret_script, call):
    draw, holder = get_draws(interpret_script(f"import random\nrng.normal({call}, 1)"))
    support = {
        Evaluator(0, {draw: level.payload}).evaluate_node(holder.args[0]) for level in get_levels(draw)
    }
    np.random.seed(0)
    namespace = {"rng": np.random.default_rng(0), "random": random.Random(0), "stats": stats}
    assert support == {eval(call, namespace) for _ in range(60)}


def test_cumulative_weights_are_converted_to_weights(interpret_script):
    (draw,) = get_draws(interpret_script("import random\nrandom.choices([-1, 0, 1], cum_weights=[1, 4, 6])"))
    weights = [graph.require_number(weight) for weight in draw.args[1].args]
    expected = random.Random(0).choices([-1, 0, 1], cum_weights=[1, 4, 6], k=50)
    assert random.Random(0).choices([-1, 0, 1], weights, k=50) == expected
