"""Reimplements each library draw with the two primitives of a `DrawSource`: an index and a number."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from random import Random
from typing import Any, Protocol

import numpy as np

from auditor.catalog.distributions import BINOMIAL, EXPONENTIAL, GAMMA, NORMAL, UNIFORM, Distribution
from auditor.catalog.signatures import NUMPY_DRAWS, STDLIB_DRAWS, Signature
from auditor.interception import Call
from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.scripting.call_stack import Site, get_call_site
from auditor.verifier.scripting.quantiles import (
    MAX_DISCRETE_VALUES,
    WALD,
    ContinuousDistribution,
    tabulate_counts,
)
from auditor.verifier.scripting.symbolic import SCALAR_TYPES, build_array, materialize

_UNIT, _NORMAL, _EXPONENTIAL = (
    ContinuousDistribution(Distribution(family)) for family in (UNIFORM, NORMAL, EXPONENTIAL)
)
# Each element is scripted in Python, at about 10 µs.
_MAX_ELEMENTS = 30_000
# The largest number of trials in one multinomial or hypergeometric draw that is enumerated.
_MAX_TRIALS = 1_000
_SCRATCH_GENERATORS = (np.random.default_rng(0), np.random.RandomState(0), Random(0))


class DrawSource(Protocol):
    def reset_draws(self) -> None:
        """Forget the draws so far, so that the same run can be repeated."""

    def begin_call(self, site: Site) -> None: ...

    def draw_index(self, probabilities: tuple[float, ...]) -> int: ...

    def draw_number(self, distribution: ContinuousDistribution) -> Any: ...


class _InvalidArguments(Exception):
    """The arguments cannot be scripted."""


def script_call(call: Call, source: DrawSource, validated_sites: set[Site]) -> Any:
    """Return the result of `call` with its randomness supplied by `source`.

    The library validates the first call at each site of a run, and `validated_sites` records that. The
    implementations here check the values of later ones.
    """
    draw_scripted = _IMPLEMENTATIONS[call.library].get(call.method)
    if draw_scripted is None:
        if call.library == "scipy":
            return _script_scipy_call(call, source)
        if call.library == "entropy":
            raise UnsupportedUpdate("it takes randomness from the operating system")
        raise UnsupportedUpdate(f"it calls the generator's `{call.method}`, which cannot be scripted")
    args, kwargs = call.args, call.kwargs
    # `materialize` copies a list, which `shuffle` must change in place.
    if (kwargs or (args and not SCALAR_TYPES.issuperset(map(type, args)))) and call.method != "shuffle":
        args, kwargs = args and materialize(args), kwargs and materialize(kwargs)
    site = get_call_site()
    if (args or kwargs) and site not in validated_sites:
        _validate_arguments(call, args, kwargs)
        validated_sites.add(site)
    source.begin_call(site)
    try:
        return draw_scripted(source, *args, **kwargs)
    except _InvalidArguments, ArithmeticError, TypeError, ValueError:
        pass
    call.function(*args, **kwargs)  # Raises the library's error for a missing argument.
    raise UnsupportedUpdate(f"it calls `{call.method}` with arguments that cannot be scripted")


def _validate_arguments(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Make the real call on a scratch generator, so that it raises whatever the library would raise."""
    if call.method == "shuffle":
        args, kwargs = tuple(map(copy.copy, args)), {name: copy.copy(value) for name, value in kwargs.items()}
    owner = getattr(call.function, "__self__", call.source)
    scratch = next(generator for generator in _SCRATCH_GENERATORS if isinstance(owner, type(generator)))
    getattr(scratch, call.method)(*args, **kwargs)


def _require_valid(condition: object) -> None:
    if not condition:
        raise _InvalidArguments


def _broadcast_draw(draw: Callable[..., Any], size: Any, *parameters: Any) -> Any:
    """Call `draw` once, or once for each element under numpy's broadcasting rules."""
    if size is None and SCALAR_TYPES.issuperset(map(type, parameters)):
        return draw(*parameters)
    if size is None:
        shape = np.broadcast_shapes(*map(np.shape, parameters))
    else:
        shape = (size,) if type(size) is int and size >= 0 else np.broadcast_shapes(size)
    if math.prod(shape) > _MAX_ELEMENTS:
        raise UnsupportedUpdate(f"it draws more than {_MAX_ELEMENTS:,} values at once")
    if SCALAR_TYPES.issuperset(map(type, parameters)):
        items = [draw(*parameters) for _ in range(math.prod(shape))]
    else:
        items = list(
            map(draw, *(np.broadcast_to(value, shape).ravel().tolist() for value in parameters), strict=False)
        )
    return items[0] if size is None and not shape else build_array(items, shape)


@lru_cache(maxsize=64)
def _build_uniform_probabilities(count: int) -> tuple[float, ...]:
    return (1 / count,) * count


def _draw_uniform_index(source: DrawSource, count: int) -> int:
    _require_valid(count > 0)
    if count > MAX_DISCRETE_VALUES:  # Usually a seed, whose value does not matter.
        return min(int(float(source.draw_number(_UNIT)) * count), count - 1)
    return source.draw_index(_build_uniform_probabilities(count))


@lru_cache(maxsize=64)
def _normalize_weights(weights: tuple[float, ...]) -> tuple[list[int], tuple[float, ...]]:
    """Return the indices of the positive weights, and their probabilities."""
    total = math.fsum(weights)
    _require_valid(0 < total < math.inf and min(weights) >= 0)
    positive_indices = [index for index, weight in enumerate(weights) if weight > 0]
    return positive_indices, tuple([weights[index] / total for index in positive_indices])


def _draw_weighted_index(source: DrawSource, weights: Sequence[float]) -> int:
    positive_indices, probabilities = _normalize_weights(tuple(weights))
    return positive_indices[source.draw_index(probabilities)]


def _build_sampler(distribution: Distribution) -> Callable[[DrawSource], Any]:
    if distribution.family is BINOMIAL:
        trial_count, probability = distribution.shapes
        _require_valid(trial_count >= 0 and 0 <= probability <= 1)
        if trial_count == 1:
            return lambda source: _draw_weighted_index(source, (1 - probability, probability))
    if distribution.family.discrete:
        _require_valid(all(0 <= shape < math.inf for shape in distribution.shapes))
        values, probabilities = tabulate_counts(distribution)
        return lambda source: values[source.draw_index(probabilities)]
    _require_valid(0 <= distribution.scale < math.inf and math.isfinite(distribution.loc))
    _require_valid(all(shape >= 0 for shape in distribution.shapes))
    continuous = ContinuousDistribution(distribution)
    return lambda source: source.draw_number(continuous) if distribution.scale else distribution.loc


def _build_from_signature(signature: Signature) -> Callable[..., Any]:
    names = list(signature.parameters)
    defaults: list[Any] = list(signature.parameters.values())

    @lru_cache(maxsize=256)
    def build_sampler(*values: Any) -> Callable[[DrawSource], Any]:
        return _build_sampler(signature.build_distribution(*map(float, (*values, *defaults[len(values) :]))))

    def draw_scripted(source: DrawSource, *args: Any, size: Any = None, **kwargs: Any) -> Any:
        # Fast path: most calls request one value, and this is the inner loop of every method.
        if (
            size is None
            and not kwargs
            and len(args) <= len(names)
            and SCALAR_TYPES.issuperset(map(type, args))
        ):
            return build_sampler(*args)(source)
        kwargs.pop("method", None)
        _require_valid(np.dtype(kwargs.pop("dtype", float)) == np.float64)
        if len(args) > len(names):
            *positional, size = args
            args = tuple(positional)
        values = [*args, *(kwargs.pop(name, signature.parameters[name]) for name in names[len(args) :])]
        _require_valid(len(values) == len(names) and not kwargs)
        return _broadcast_draw(lambda *parameters: build_sampler(*parameters)(source), size, *values)

    return draw_scripted


def _build_from_exponential(transform: Callable[..., Any], **defaults: float | None) -> Callable[..., Any]:
    """Implement a family that is a monotone `transform` of one standard exponential draw."""

    def draw_scripted(source: DrawSource, *args: Any, size: Any = None, **kwargs: Any) -> Any:
        values = {**defaults, "size": size, **dict(zip([*defaults, "size"], args, strict=False)), **kwargs}
        size = values.pop("size")
        _require_valid(
            values.keys() == defaults.keys() and all(np.min(value) > 0 for value in values.values())
        )
        return _broadcast_draw(
            lambda *parameters: transform(source.draw_number(_EXPONENTIAL), *parameters),
            size,
            *values.values(),
        )

    return draw_scripted


def _draw_hypergeometric(source: DrawSource, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
    def draw_count(good: int, bad: int, sample: int) -> int:
        _require_valid(sample <= _MAX_TRIALS)
        combination_count = math.comb(good + bad, sample)
        return _draw_weighted_index(
            source,
            [math.comb(good, k) * math.comb(bad, sample - k) / combination_count for k in range(sample + 1)],
        )

    return _broadcast_draw(draw_count, size, ngood, nbad, nsample)


def _permute_elements(source: DrawSource, x: Any) -> Any:
    return _draw_permutation(source, np.ravel(x)).reshape(np.shape(x))


def _build_from_dimensions(distribution: ContinuousDistribution) -> Callable[..., Any]:
    return lambda source, *shape: (
        _broadcast_draw(lambda: source.draw_number(distribution), shape)
        if shape
        else source.draw_number(distribution)
    )


def _draw_integers(
    source: DrawSource,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: bool = False,
) -> Any:
    low, high = (0, low) if high is None else (low, high)
    if size is None and dtype is np.int64 and type(low) is type(high) is int:
        return dtype(low + _draw_uniform_index(source, high - low + endpoint))
    result = _broadcast_draw(
        lambda a, b: int(a) + _draw_uniform_index(source, int(b) - int(a) + endpoint), size, low, high
    )
    return result.astype(dtype) if isinstance(result, np.ndarray) else np.dtype(dtype).type(result)


def _draw_legacy_integers(
    source: DrawSource, low: Any, high: Any = None, size: Any = None, dtype: Any = int
) -> Any:
    result = _draw_integers(source, low, high, size, dtype)
    return result if isinstance(result, np.ndarray) else dtype(result)


def _sample_without_replacement(source: DrawSource, weights: Sequence[float], count: int) -> list[int]:
    remaining, indices = list(weights), []
    for _ in range(count):
        indices.append(_draw_weighted_index(source, remaining))
        remaining[indices[-1]] = 0.0
    return indices


def _draw_choice(
    source: DrawSource,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    shuffle: bool = True,
) -> Any:
    population = np.asarray(a)
    count = len(range(a)) if population.ndim == 0 else population.shape[axis]
    weights = None if p is None else np.asarray(p, dtype=float).tolist()
    if weights is not None:
        tolerance = 3.5e-4 if getattr(p, "dtype", None) == np.float32 else 1.5e-8
        _require_valid(len(weights) == count and abs(math.fsum(weights) - 1) < tolerance)
    if size is None:
        indices: Any = (
            _draw_uniform_index(source, count) if weights is None else _draw_weighted_index(source, weights)
        )
    elif replace:
        indices = _broadcast_draw(
            lambda: (
                _draw_uniform_index(source, count)
                if weights is None
                else _draw_weighted_index(source, weights)
            ),
            size,
        )
    else:
        _require_valid(shuffle)
        indices = np.reshape(
            _sample_without_replacement(
                source, weights or _build_uniform_probabilities(count), int(np.prod(size))
            ),
            size,
        )
    return indices if population.ndim == 0 else population.take(indices, axis=axis)


def _draw_order(source: DrawSource, count: int) -> list[int]:
    return _sample_without_replacement(source, [1.0] * count, count)


def _draw_permutation(source: DrawSource, x: Any, axis: int = 0) -> Any:
    population = np.arange(x) if np.ndim(x) == 0 else np.asarray(x)
    return population.take(_draw_order(source, population.shape[axis]), axis=axis)


def _draw_multinomial(source: DrawSource, n: int, pvals: Any, size: Any = None) -> Any:
    def draw_counts(row: Any) -> Any:
        # As in numpy, the last category takes whatever the others leave.
        remainder = 1 - math.fsum(row[:-1])
        _require_valid(remainder > -1e-12 and 0 <= row[-1] <= 1 and n <= _MAX_TRIALS)
        weights = [*row[:-1], remainder if abs(remainder - row[-1]) > 1e-12 else row[-1]]
        return np.bincount([_draw_weighted_index(source, weights) for _ in range(n)], minlength=len(row))

    return _draw_vectors(draw_counts, pvals, size)


def _draw_vectors(draw: Callable[[list[float]], Any], parameters: Any, size: Any) -> Any:
    """Return one vector-valued draw for each row of `parameters`."""
    table = np.asarray(parameters, dtype=float)
    shape = (*(table.shape[:-1] if size is None else np.broadcast_shapes(size)), table.shape[-1])
    rows = np.broadcast_to(table, shape).reshape(-1, shape[-1]).tolist()
    return np.reshape([draw(row) for row in rows], shape)


def _draw_multivariate_normal(source: DrawSource, mean: Any, cov: Any, size: Any = None, **_: Any) -> Any:
    cholesky_factor = np.linalg.cholesky(cov)
    return _draw_vectors(
        lambda row: row + cholesky_factor @ [float(source.draw_number(_NORMAL)) for _ in row], mean, size
    )


def _draw_dirichlet(source: DrawSource, alpha: Any, size: Any = None) -> Any:
    parts = _draw_vectors(
        lambda row: [float(_build_sampler(Distribution(GAMMA, (a,)))(source)) for a in row], alpha, size
    )
    return parts / parts.sum(axis=-1, keepdims=True)


def _draw_choices(
    source: DrawSource, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1
) -> Any:
    if cum_weights is not None:
        weights = np.diff(cum_weights, prepend=0)
    weights = [1.0] * len(population) if weights is None else list(map(float, weights))
    _require_valid(len(weights) == len(population))
    return [population[_draw_weighted_index(source, weights)] for _ in range(k)]


def _draw_sample(source: DrawSource, population: Any, k: int) -> list[Any]:
    return [population[index] for index in _sample_without_replacement(source, [1.0] * len(population), k)]


def _draw_from_range(source: DrawSource, start: int, stop: int | None = None, step: int = 1) -> int:
    start, stop = (0, start) if stop is None else (start, stop)
    return start + step * _draw_uniform_index(source, -((start - stop) // step))


def _draw_stdlib_triangular(
    source: DrawSource, low: float = 0.0, high: float = 1.0, mode: float | None = None
) -> Any:
    return _NUMPY_IMPLEMENTATIONS["triangular"](source, low, (low + high) / 2 if mode is None else mode, high)


def _shuffle_sequence(source: DrawSource, x: Any) -> None:
    order = _draw_order(source, len(x))
    x[:] = x[order] if isinstance(x, np.ndarray) else [x[index] for index in order]


def _script_scipy_call(call: Call, source: DrawSource) -> Any:
    """Run scipy's own code, whose numpy draws are scripted in turn.

    A table of values is drawn from directly.
    """
    distribution, args, kwargs = call.source, materialize(call.args), materialize(call.kwargs)
    if type(distribution).__name__ != "rv_sample" or args or np.ndim(kwargs.get("loc", 0)):
        return call.function(*args, **kwargs)
    source.begin_call(get_call_site())
    weights = distribution.pk.tolist()
    return distribution.xk[
        _broadcast_draw(lambda: _draw_weighted_index(source, weights), kwargs.get("size"))
    ] + kwargs.get("loc", 0)


_NUMPY_IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    **{name: _build_from_signature(signature) for name, signature in NUMPY_DRAWS.items()},
    "rand": _build_from_dimensions(_UNIT),
    "randn": _build_from_dimensions(_NORMAL),
    "integers": _draw_integers,
    "randint": _draw_legacy_integers,
    "choice": _draw_choice,
    "permutation": _draw_permutation,
    "permuted": _permute_elements,
    "shuffle": _shuffle_sequence,
    "hypergeometric": _draw_hypergeometric,
    "rayleigh": _build_from_exponential(lambda e, scale: scale * (2 * e) ** 0.5, scale=1.0),
    "pareto": _build_from_exponential(lambda e, a: np.expm1(e / a), a=None),
    "power": _build_from_exponential(lambda e, a: np.exp(-e / a), a=None),
    "wald": _build_from_signature(
        Signature(WALD, {"mean": None, "scale": None}, lambda mean, scale: ((scale / mean,), 0.0, mean))
    ),
    "multinomial": _draw_multinomial,
    "multivariate_normal": _draw_multivariate_normal,
    "dirichlet": _draw_dirichlet,
}
_STDLIB_IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    **{name: _build_from_signature(signature) for name, signature in STDLIB_DRAWS.items()},
    "randrange": _draw_from_range,
    "randint": lambda source, a, b: _draw_from_range(source, a, b + 1),
    "getrandbits": lambda source, k: _draw_uniform_index(source, 2**k),
    "choice": lambda source, seq: seq[_draw_uniform_index(source, len(seq))],
    "choices": _draw_choices,
    "sample": _draw_sample,
    "shuffle": _shuffle_sequence,
    "triangular": _draw_stdlib_triangular,
    "weibullvariate": _build_from_exponential(
        lambda e, alpha, beta: alpha * e ** (1 / beta), alpha=None, beta=None
    ),
    "paretovariate": _build_from_exponential(lambda e, alpha: np.exp(e / alpha), alpha=None),
}
_IMPLEMENTATIONS = {
    "numpy": _NUMPY_IMPLEMENTATIONS,
    "random": _STDLIB_IMPLEMENTATIONS,
    "scipy": {},
    "entropy": {},
}
