"""The values that a covariate, or a block of covariates, can take."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import islice, product
from numbers import Real
from typing import Any

from auditor.verifier.formatting import format_value

# The transition matrix is dense, and its elimination takes cubic time.
MAX_LEVELS = 2_000
# The cost of a Jacobian, and of sampling the target, grows quickly with the dimension.
MAX_CONTINUOUS_COMPONENTS = 10


@dataclass(frozen=True)
class Interval:
    """A continuous support. Either bound may be infinite."""

    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        for name, bound in (("low", self.low), ("high", self.high)):
            if not isinstance(bound, Real):
                raise TypeError(
                    f"`{name}` of an Interval must be one number, not {format_value(bound)}. Pass math.inf "
                    "for no bound, and auditor.Product(Interval(...), Interval(...)) for a vector."
                )
            object.__setattr__(self, name, float(bound))
        if not self.low < self.high:
            raise ValueError(f"an Interval needs low < high, not {self.low!r} and {self.high!r}")

    def __contains__(self, value: object) -> bool:
        return isinstance(value, (float, int)) and self.low <= value <= self.high and math.isfinite(value)

    def convert_value(self, value: Any) -> Any:
        """Return `value` as a float. Raise `LookupError` if it is outside the interval."""
        if value not in self:
            raise LookupError(value)
        return float(value)


class FiniteSupport:
    """A finite support, in the order given. `name` identifies the argument in error messages."""

    def __init__(self, values: Iterable[Hashable], name: str = "`support`") -> None:
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(
                f"{name} must list the values, as range(3) does, or be an auditor.Interval, not {values!r}"
            )
        self.values = tuple(islice(values, MAX_LEVELS + 1))
        if not 0 < len(self.values) <= MAX_LEVELS:
            raise ValueError(f"{name} must hold from 1 to {MAX_LEVELS:,} values, or be an Interval")
        for value in self.values:
            if isinstance(value, Interval | Product | range) or not isinstance(value, Hashable):
                raise TypeError(
                    f"{name} must list hashable values, not {format_value(value)}. For a vector, pass "
                    "auditor.Product(first_support, second_support)."
                )
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError(f"{name} lists {value}; for a continuous range use auditor.Interval")
        self._indices = {value: index for index, value in enumerate(self.values)}
        if len(self._indices) < len(self.values):
            raise ValueError(f"{name} lists a value twice")

    def __len__(self) -> int:
        return len(self.values)

    def find_index(self, value: Hashable) -> int:
        """Return the index of `value`, allowing for rounding error. Raise `LookupError` if it is absent."""
        if (index := self._indices.get(value)) is not None:
            return index
        for index, level in enumerate(self.values):
            if _is_close(value, level):
                return index
        raise LookupError(value)

    def convert_value(self, value: Hashable) -> Any:
        """Return the level that equals `value`. Raise `LookupError` if there is none."""
        return self.values[self.find_index(value)]


def _is_close(value: Any, level: Any) -> bool:
    if isinstance(value, tuple) and isinstance(level, tuple):
        return len(value) == len(level) and all(map(_is_close, value, level, strict=False))
    if isinstance(value, float) and isinstance(level, Real):
        return math.isclose(value, level, rel_tol=1e-12, abs_tol=1e-14)
    return bool(value == level)


class Product:
    """The support of a vector: one `Interval` or finite list of values for each component."""

    def __init__(self, *supports: Interval | Iterable[Hashable]) -> None:
        if not supports:
            raise ValueError("`supports` of a Product is empty: pass one support for each component")
        self.components = tuple(
            support
            if isinstance(support, Interval)
            else FiniteSupport(support, f"component {index} of the Product")
            for index, support in enumerate(supports)
        )
        self.intervals = {i: part for i, part in enumerate(self.components) if isinstance(part, Interval)}
        self.levels = {i: part for i, part in enumerate(self.components) if isinstance(part, FiniteSupport)}
        if len(self.intervals) > MAX_CONTINUOUS_COMPONENTS:
            raise ValueError(
                f"`supports` of a Product may hold up to {MAX_CONTINUOUS_COMPONENTS} intervals, "
                f"not {len(self.intervals)}"
            )
        if (count := math.prod(map(len, self.levels.values()))) > MAX_LEVELS:
            raise ValueError(
                f"the finite `supports` of a Product may have up to {MAX_LEVELS:,} combinations, "
                f"not {count:,}"
            )

    def __repr__(self) -> str:
        parts = (part if isinstance(part, Interval) else list(part.values) for part in self.components)
        return f"Product({', '.join(map(repr, parts))})"

    def list_level_combinations(self) -> list[tuple[Hashable, ...]]:
        """Return every combination of the finite components, with the last one varying fastest."""
        return list(product(*(part.values for part in self.levels.values())))

    def convert_value(self, value: Any) -> tuple[Any, ...]:
        """Return `value` as a tuple of the support. Raise `LookupError` if it is outside."""
        if len(self.components) == 1 and not isinstance(value, tuple):
            value = (value,)
        if not isinstance(value, tuple) or len(value) != len(self.components):
            raise LookupError(value)
        return tuple([part.convert_value(item) for part, item in zip(self.components, value, strict=True)])


Support = Interval | FiniteSupport | Product
