"""Symbolic continuous draws, which get a numeric value only when one is required.

`log(u) < r` depends only on which side of exp(r) the draw u lies. A draw is therefore represented by an
interval, monotone arithmetic on it is recorded, and a comparison becomes a fork with known probabilities. The
objects are not real floats, so every other use has to request the value and is observed.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, exp, expm1, floor, inf, isfinite, isnan, log, log1p
from typing import Any, NamedTuple, Protocol

import numpy as np

from auditor.verifier.scripting.argmax_probability import (
    Candidate,
    compute_argmax_probabilities,
    compute_pairwise_probability,
)
from auditor.verifier.scripting.quantiles import NEGLIGIBLE_TERM

# As many as the largest finite support has values.
_MAX_ROUNDING_OUTCOMES = 2_000
_REAL_TYPES = (float, int, np.floating, np.integer)
SCALAR_TYPES = frozenset({float, int, np.float64, np.int64})
_NUMPY_BOOLS = (np.False_, np.True_)


class DrawIntervalProtocol(Protocol):
    """The interval in which a draw is known to lie."""

    value: float | None

    def compute_quantile(self, fraction: float, complement: float | None = None) -> float: ...

    def compute_cdf(self, value: float) -> float: ...

    def choose_option(self, probabilities: tuple[float, ...]) -> int: ...

    @property
    def mass(self) -> float: ...

    def select_replay_value(self, fraction: float) -> float: ...

    def mark_consumed(self, replay_function: Callable[[float], float]) -> None: ...

    def set_extreme_distribution(self, count: float, *, largest: bool) -> None: ...

    def get_bounds(self, tail_probability: float = 0.0) -> tuple[float, float]: ...

    def split_interval(self, cuts: Sequence[float]) -> int: ...

    def exceeds(self, cut: float) -> bool: ...

    def materialize(self, inverse: Callable[[float], float]) -> float: ...


class MonotoneFunction(NamedTuple):
    """A function and its inverse, both extended to every real number and to the infinities."""

    forward: Callable[[float], float]
    inverse: Callable[[float], float]
    is_increasing: bool = True


def _compute_exp(value: float) -> float:
    return exp(value) if value < 709 else inf


def _compute_log(value: float) -> float:
    return log(value) if value > 0 else -inf


def _compute_log1p(value: float) -> float:
    return log1p(value) if value > -1 else -inf


def _compute_reciprocal(value: float) -> float:
    return 1 / value if value > 0 else inf


def _build_power_function(exponent: float) -> MonotoneFunction:
    return MonotoneFunction(
        lambda v: _compute_exp(exponent * _compute_log(v)),
        lambda v: _compute_exp(_compute_log(v) / exponent),
        exponent > 0,
    )


def _build_linear_function(slope: float, shift: float) -> MonotoneFunction | None:
    if slope == 0 or not isfinite(slope) or not isfinite(shift):
        return None
    return MonotoneFunction(lambda v: slope * v + shift, lambda v: (v - shift) / slope, slope > 0)


# Each function with the lower bound of its domain.
_UNARY_FUNCTIONS: dict[Any, tuple[MonotoneFunction, float]] = {
    np.log: (MonotoneFunction(_compute_log, _compute_exp), 0.0),
    np.log1p: (MonotoneFunction(_compute_log1p, lambda v: expm1(min(v, 709))), -1.0),
    np.exp: (MonotoneFunction(_compute_exp, _compute_log), -inf),
    np.sqrt: (_build_power_function(0.5), 0.0),
    np.negative: (MonotoneFunction(operator.neg, operator.neg, is_increasing=False), -inf),
}
_ROUNDING_METHODS = {np.floor: "__floor__", np.ceil: "__ceil__", np.rint: "__round__"}
# The methods for a symbolic left operand and for a symbolic right operand.
_BINARY_METHODS: dict[Any, tuple[str, str]] = {
    np.add: ("__add__", "__radd__"),
    np.subtract: ("__sub__", "__rsub__"),
    np.multiply: ("__mul__", "__rmul__"),
    np.true_divide: ("__truediv__", "__rtruediv__"),
    np.less: ("__lt__", "__gt__"),
    np.less_equal: ("__le__", "__ge__"),
    np.greater: ("__gt__", "__lt__"),
    np.greater_equal: ("__ge__", "__le__"),
}
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal)
_IDENTITY = MonotoneFunction(operator.pos, operator.pos)


def materialize(value: Any) -> Any:
    """Return `value` with every symbolic draw in it replaced by a number."""
    value_type = type(value)
    if value_type in SCALAR_TYPES:
        return value
    if value_type in (tuple, list):
        return value_type(value if SCALAR_TYPES.issuperset(map(type, value)) else map(materialize, value))
    if value_type is dict:
        return {key: materialize(item) for key, item in value.items()}
    if issubclass(value_type, SymbolicValue):
        return value.materialize()
    return value


class SymbolicValue:
    """Base of symbolic scalars and arrays. Any unsupported operation materializes the value first."""

    __slots__ = ()
    # Makes pandas defer to the reflected operators, so that `series > draws` stays symbolic.
    __pandas_priority__ = 5_000

    def materialize(self) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.materialize(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.materialize(), dtype=dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if (
            method == "__call__"
            and not kwargs
            and (ufunc in _UNARY_FUNCTIONS or ufunc in _BINARY_METHODS or ufunc in _ROUNDING_METHODS)
        ):
            # There are at most two inputs, and a symbolic scalar is an instance of `float`.
            if isinstance(inputs[0], _REAL_TYPES) and isinstance(inputs[-1], _REAL_TYPES):
                return _apply_scalar_ufunc(ufunc, *inputs)
            if all(isinstance(item, (SymbolicValue, np.ndarray, list, *_REAL_TYPES)) for item in inputs):
                return _map_elements(lambda *items: _apply_scalar_ufunc(ufunc, *items), inputs)
            if ufunc in _COMPARISONS and type(other := inputs[-1]).__name__ == "Series":
                return type(other)(ufunc(inputs[0], other.to_numpy()), other.index, name=other.name)
        return getattr(ufunc, method)(*materialize(inputs), **materialize(kwargs))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.searchsorted and len(args) == 2 and args[1] is self and "sorter" not in kwargs:
            edges = np.asarray(args[0], dtype=float)
            if edges.ndim == 1 and np.all(edges[1:] >= edges[:-1]):
                return _map_elements(partial(_search_sorted, edges.tolist()), [self])
        if function in (np.round, np.around) and len(args) == 1 and not kwargs:
            return np.rint(self)
        if function in (np.argmax, np.argmin) and type(args[0]) is SymbolicArray:
            return getattr(args[0], function.__name__)(*args[1:], **kwargs)
        return function(*materialize(args), **materialize(kwargs))

    def __float__(self) -> float:
        return float(self.materialize())

    def __format__(self, spec: str) -> str:
        return format(self.materialize(), spec)

    def __repr__(self) -> str:
        return repr(self.materialize())

    def __bool__(self) -> bool:
        return bool(self.materialize())

    def __deepcopy__(self, memo: Any) -> Any:
        return self.materialize()


def _build_numeric_operator(operation: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: operation(materialize(other), self.materialize())
    return lambda self, *others: operation(self.materialize(), *materialize(others))


def _build_binary_operator(
    ufunc: Any,
    operation: Callable[..., Any],
    apply_symbolic: Callable[[SymbolicScalar, float], Any],
    *,
    reflected: bool = False,
) -> Callable[..., Any]:
    """Return an operator that applies `apply_symbolic` to a numeric operand, and otherwise materializes the
    value.
    """
    apply_numeric = _build_numeric_operator(operation, reflected=reflected)

    def apply_operator(self: SymbolicScalar, other: Any) -> Any:
        if type(other) is SymbolicScalar:
            other = other.materialize()
        if isinstance(other, _REAL_TYPES) and self.interval.value is None:
            result = apply_symbolic(
                self.convert_to_numpy() if isinstance(other, np.generic) else self, float(other)
            )
            if result is not None:
                return result
        elif ufunc and isinstance(other, np.ndarray | SymbolicArray):
            return ufunc(other, self) if reflected else ufunc(self, other)
        return apply_numeric(self, other)

    return apply_operator


def _build_comparison_operator(
    ufunc: Any, operation: Callable[..., Any], *, above: bool
) -> Callable[..., Any]:
    def compare_values(self: SymbolicScalar, other: Any) -> Any:
        if type(other) is SymbolicScalar:
            if self.interval.value is not None:
                return operation(self.materialize(), other)
            if (is_larger := _compare_symbolic(self, other)) is not None:
                return (
                    _NUMPY_BOOLS[is_larger == above]
                    if self.from_numpy or other.from_numpy
                    else is_larger == above
                )
            # One of the two needs a value. The other can then split there.
            other = other.materialize()
        if isinstance(other, _REAL_TYPES) and self.interval.value is None:
            result = not isnan(other) and self._exceeds(float(other)) == above
            return _NUMPY_BOOLS[result] if self.from_numpy or isinstance(other, np.generic) else result
        if isinstance(other, np.ndarray | SymbolicArray):
            return ufunc(self, other)
        return operation(self.materialize(), materialize(other))

    return compare_values


class SymbolicScalar(SymbolicValue):
    """A monotone function of one draw."""

    __slots__ = ("from_numpy", "function", "interval")

    def __init__(
        self, interval: DrawIntervalProtocol, function: MonotoneFunction = _IDENTITY, from_numpy: bool = False
    ) -> None:
        self.interval = interval
        self.function = function
        self.from_numpy = from_numpy

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def materialize(self) -> float:
        value = self.function.forward(self.interval.materialize(self.function.inverse))
        return np.float64(value) if self.from_numpy else value

    def convert_to_numpy(self) -> SymbolicScalar:
        """Return a copy that yields numpy scalars, which matters because `~True` is -2 and `~np.True_` is
        false.
        """
        return self if self.from_numpy else SymbolicScalar(self.interval, self.function, from_numpy=True)

    def compose_function(
        self, outer: MonotoneFunction | None, domain_min: float = -inf
    ) -> SymbolicScalar | None:
        """Return `outer` applied to this value, or `None` if the value may be below `domain_min`."""
        if outer is None or self.interval.value is not None:
            return None
        if (
            domain_min > -inf
            and self.function.forward(self.interval.get_bounds()[not self.function.is_increasing])
            < domain_min
        ):
            return None
        if self.function is _IDENTITY:
            return SymbolicScalar(self.interval, outer, self.from_numpy)
        forward, inverse, is_increasing = self.function
        composition = MonotoneFunction(
            lambda v: outer.forward(forward(v)),
            lambda v: inverse(outer.inverse(v)),
            is_increasing == outer.is_increasing,
        )
        return SymbolicScalar(self.interval, composition, self.from_numpy)

    def compute_rank(self, edges: Sequence[float]) -> int:
        """Return the number of ascending `edges` below this value."""
        if self.interval.value is not None:
            return int(np.searchsorted(edges, self.materialize()))
        cuts = [self.function.inverse(edge) for edge in edges]
        return (
            self.interval.split_interval(cuts)
            if self.function.is_increasing
            else len(cuts) - self.interval.split_interval(cuts[::-1])
        )

    def build_candidate(self) -> Candidate:
        interval, (forward, inverse, is_increasing) = self.interval, self.function
        if is_increasing:
            return Candidate(
                lambda below, above: forward(interval.compute_quantile(below, above)),
                lambda v: interval.compute_cdf(inverse(v)),
            )
        return Candidate(
            lambda below, above: forward(interval.compute_quantile(above, below)),
            lambda v: 1 - interval.compute_cdf(inverse(v)),
        )

    def _exceeds(self, threshold: float) -> bool:
        return self.interval.exceeds(self.function.inverse(threshold)) == self.function.is_increasing

    def _compute_floor(self, shift: float) -> int:
        low, high = sorted(map(self.function.forward, self.interval.get_bounds(NEGLIGIBLE_TERM)))
        if self.interval.value is not None or not high - low < _MAX_ROUNDING_OUTCOMES:
            return floor(self.materialize() + shift)
        first = floor(low + shift)
        return first + self.compute_rank([step - shift for step in range(first + 1, ceil(high + shift))])

    def __floor__(self) -> int:
        return self._compute_floor(0.0)

    def __ceil__(self) -> int:
        return self._compute_floor(1.0)

    def __round__(self, digits: int | None = None) -> float:
        return self._compute_floor(0.5) if digits is None else round(self.materialize(), digits)

    def __int__(self) -> int:
        below = self._compute_floor(0.0)
        return below + (below < 0)

    def __eq__(self, other: object) -> Any:
        # Tuple comparison tests equality before it tests order.
        if (
            type(other) is SymbolicScalar
            and other.interval is not self.interval
            and self.interval.value is None
        ):
            return np.False_ if self.from_numpy or other.from_numpy else False
        return self.materialize() == materialize(other)

    def __neg__(self) -> Any:
        return self * -1.0

    def astype(self, dtype: Any) -> Any:
        value_type = np.dtype(dtype)
        return value_type.type(int(self) if value_type.kind in "iu" else self.materialize())

    def _divide_into(self, numerator: float) -> Any:
        inverted = self.compose_function(
            MonotoneFunction(_compute_reciprocal, _compute_reciprocal, is_increasing=False), 0.0
        )
        return None if inverted is None else inverted.compose_function(_build_linear_function(numerator, 0.0))

    __trunc__ = __int__
    __lt__ = _build_comparison_operator(np.less, operator.lt, above=False)
    __le__ = _build_comparison_operator(np.less_equal, operator.le, above=False)
    __gt__ = _build_comparison_operator(np.greater, operator.gt, above=True)
    __ge__ = _build_comparison_operator(np.greater_equal, operator.ge, above=True)
    __add__ = __radd__ = _build_binary_operator(
        np.add,
        operator.add,
        lambda t, c: t.compose_function(_build_linear_function(1, c)) if isfinite(c) else c,
    )
    __mul__ = __rmul__ = _build_binary_operator(
        np.multiply, operator.mul, lambda t, c: t.compose_function(_build_linear_function(c, 0)) if c else c
    )
    __sub__ = _build_binary_operator(np.subtract, operator.sub, lambda t, c: t + -c)
    __rsub__ = _build_binary_operator(np.subtract, operator.sub, lambda t, c: -t + c, reflected=True)
    __truediv__ = _build_binary_operator(
        np.true_divide, operator.truediv, lambda t, c: t * (1 / c) if c else None
    )
    __rtruediv__ = _build_binary_operator(np.true_divide, operator.truediv, _divide_into, reflected=True)
    __pow__ = _build_binary_operator(
        None, operator.pow, lambda t, c: t.compose_function(_build_power_function(c) if c else None, 0.0)
    )
    __rpow__ = _build_numeric_operator(operator.pow, reflected=True)
    __floordiv__ = _build_numeric_operator(operator.floordiv)
    __rfloordiv__ = _build_numeric_operator(operator.floordiv, reflected=True)
    __mod__ = _build_numeric_operator(operator.mod)
    __rmod__ = _build_numeric_operator(operator.mod, reflected=True)
    __divmod__ = _build_numeric_operator(divmod)
    __abs__ = _build_numeric_operator(abs)
    __pos__ = _build_numeric_operator(operator.pos)
    __hash__ = _build_numeric_operator(hash)


class SymbolicArray(SymbolicValue, np.lib.mixins.NDArrayOperatorsMixin):
    """An array of symbolic draws. After it is materialized or assigned to, it holds floats."""

    __slots__ = ("items",)

    def __init__(self, items: Any) -> None:
        self.items = items

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def materialize(self) -> Any:
        if self.items.dtype == object:
            values = [materialize(item) for item in self.items.flat]
            self.items = np.array(values, dtype=float).reshape(self.items.shape)
        return self.items

    def __getattr__(self, name: str) -> Any:
        return getattr(self.items, name) if name in ("shape", "size", "ndim") else super().__getattr__(name)

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        part = self.items[index]
        return SymbolicArray(part) if type(part) is np.ndarray else part

    def __setitem__(self, index: Any, value: Any) -> None:
        self.materialize()[index] = value

    def astype(self, dtype: Any) -> Any:
        return _map_elements(lambda item: item.astype(dtype), [self])

    def argmax(self, axis: int | None = None, **options: Any) -> Any:
        if options or self.items.dtype != object:
            return self.materialize().argmax(axis, **options)
        rows = self.items.ravel() if axis is None else np.moveaxis(self.items, axis, -1)
        return np.reshape([_choose_argmax(row) for row in rows.reshape(-1, rows.shape[-1])], rows.shape[:-1])[
            ()
        ]

    def argmin(self, axis: int | None = None, **options: Any) -> Any:
        return (-self).argmax(axis, **options)


def _choose_argmax(row: Any) -> int:
    """Return the index of the largest element of `row`, forking where that is random."""
    indices = [
        row_index for row_index, item in enumerate(row) if type(item) is SymbolicScalar or item != -inf
    ]
    items = [row[row_index] for row_index in indices]
    interval_ids = {
        id(item.interval) for item in items if type(item) is SymbolicScalar and item.interval.value is None
    }
    candidates = [item.build_candidate() for item in items] if 1 < len(interval_ids) == len(items) else []
    probabilities = compute_argmax_probabilities(candidates) if candidates else None
    if probabilities is None:
        return int(np.argmax([materialize(item) for item in row]))
    possible = [index for index, probability in enumerate(probabilities) if probability > 0]
    max_index = possible[items[0].interval.choose_option(tuple(probabilities[index] for index in possible))]
    # Select values that reproduce this result in the numeric replay.
    threshold = max(candidate.quantile(0.01, 0.99) for candidate in candidates)
    threshold = min(threshold, candidates[max_index].quantile(1 - 1e-12, 1e-12))
    for index, (item, candidate) in enumerate(zip(items, candidates, strict=True)):
        below = (candidate.cdf(threshold) + (index == max_index)) / 2
        value = item.function.inverse(candidate.quantile(below, 1 - below))
        item.interval.mark_consumed(partial(lambda fixed, _: fixed, value))
    return int(indices[max_index])


def _compare_symbolic(first: SymbolicScalar, second: SymbolicScalar) -> bool | None:
    """Return whether `first` is larger, keeping the extreme one symbolic for further comparisons, as in
    `max(..., key=)`.
    """
    if (
        first.interval is second.interval
        or second.interval.value is not None
        or min(first.interval.mass, second.interval.mass) < 1
    ):
        return None
    for largest in (True, False):
        if probability := compute_pairwise_probability(
            first.build_candidate(), second.build_candidate(), largest=largest
        ):
            break
    else:
        return None
    is_second_extreme = first.interval.choose_option((probability, 1 - probability))
    extreme, other = (second, first) if is_second_extreme else (first, second)
    extreme.interval.set_extreme_distribution(
        1 / (1 - probability if is_second_extreme else probability),
        largest=largest == extreme.function.is_increasing,
    )
    candidate, inverse = other.build_candidate(), other.function.inverse

    def select_replay_value(fraction: float) -> float:
        below = (
            candidate.cdf(extreme.function.forward(extreme.interval.select_replay_value(fraction)))
            + (not largest)
        ) / 2
        return inverse(candidate.quantile(below, 1 - below))

    other.interval.mark_consumed(select_replay_value)
    return largest != is_second_extreme


def build_array(items: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """Return an array of `items`, which is symbolic if any item is."""
    if not any(type(item) is SymbolicScalar for item in items):
        return np.array(items).reshape(shape)
    array = np.empty(len(items), dtype=object)
    for index, item in enumerate(items):
        array[index] = item.convert_to_numpy() if type(item) is SymbolicScalar else np.float64(item)
    return SymbolicArray(array.reshape(shape))


def _map_elements(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    def convert_to_array(value: Any) -> Any:
        value = build_array([value], ()) if type(value) is SymbolicScalar else value
        return value.items if type(value) is SymbolicArray else np.asarray(value)

    broadcast = np.broadcast(*map(convert_to_array, inputs))
    results = [function(*items) for items in broadcast]
    return build_array(results, broadcast.shape) if broadcast.shape else results[0]


def _search_sorted(edges: list[float], value: Any) -> Any:
    return (
        np.intp(value.compute_rank(edges)) if type(value) is SymbolicScalar else np.searchsorted(edges, value)
    )


def _apply_scalar_ufunc(ufunc: Any, *inputs: Any) -> Any:
    """Apply `ufunc` to scalar `inputs`, symbolically where possible."""
    first, last = inputs[0], inputs[-1]
    result = None
    if ufunc in _BINARY_METHODS:
        left, right = _BINARY_METHODS[ufunc]
        if type(first) is SymbolicScalar:
            result = getattr(first.convert_to_numpy(), left)(last)
        elif type(last) is SymbolicScalar:
            result = getattr(last.convert_to_numpy(), right)(first)
    elif type(first) is SymbolicScalar and ufunc in _UNARY_FUNCTIONS:
        result = first.convert_to_numpy().compose_function(*_UNARY_FUNCTIONS[ufunc])
    elif type(first) is SymbolicScalar:
        result = np.float64(getattr(first, _ROUNDING_METHODS[ufunc])())
    return ufunc(*materialize(inputs)) if result is None else result


def _wrap_math_function(original: Callable[..., float], ufunc: Any) -> Callable[..., Any]:
    def apply_function(value: Any, /, *base: Any) -> Any:
        if (
            type(value) is SymbolicScalar
            and not base
            and (result := value.compose_function(*_UNARY_FUNCTIONS[ufunc])) is not None
        ):
            return result
        return original(value, *base)

    return apply_function


# Unpatched, `math.log(u)` materializes u, and the threshold has to be found by bisection.
MATH_PATCHES = {
    (math, "log"): _wrap_math_function(log, np.log),
    (math, "log1p"): _wrap_math_function(log1p, np.log1p),
}
