"""Follows uniform draws through arithmetic, so that a comparison with one gives a probability."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from auditor.tracer.runtime.events import Array, Draw
from auditor.tracer.runtime.tables import convert_to_floats

_RESHAPING_OPERATIONS = frozenset(
    {
        "load",
        "reshape",
        "ravel",
        "float",
        "item",
        "asarray",
        "array",
        "Series",
        "expand_dims",
        "astype",
        "to_numpy",
    }
)
_CLIPPING_OPERATIONS = frozenset({"min", "minimum", "fmin", "clip"})
# The size of a constant that guards a logarithm against zero.
_GUARD_SIZE = 1e-9


@dataclass(frozen=True)
class RandomValue:
    """The value slope * V + offset, where V is a uniform variable, its logarithm or a Gumbel variable."""

    draw: Draw
    form: str
    slope: Array
    offset: Array


@dataclass(frozen=True)
class ClippedValue:
    """The result of bounding a ratio above, with the ratio itself."""

    unclipped: Array


class ValueTracker:
    """Knows values by identity. Each site keeps only its latest result, so memory stays bounded."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[Any, RandomValue | ClippedValue | Draw]] = {}
        self._ids_by_site: dict[int, int] = {}

    def get_entry(self, value: Any) -> RandomValue | ClippedValue | Draw | None:
        entry = self.entries.get(id(value))
        return entry[1] if entry else None

    def is_uniform(self, value: Any) -> bool:
        return isinstance(self.get_entry(value), RandomValue)

    def track_value(self, site: int, value: Any, meaning: RandomValue | ClippedValue | Draw) -> None:
        self.entries.pop(self._ids_by_site.get(site, 0), None)
        self._ids_by_site[site] = id(value)
        self.entries[id(value)] = value, meaning

    def track_draw(self, site: int, value: Any, draw: Draw) -> None:
        meaning: RandomValue | Draw = draw
        match draw.family, draw.parameters:
            case "uniform", (low, high):
                meaning = RandomValue(draw, "linear", high - low, low)
            case "gamma", (shape, scale) if (shape == 1).all():
                meaning = RandomValue(draw, "log", -scale, np.asarray(0.0))
            case "gumbel", (loc, scale):
                meaning = RandomValue(draw, "gumbel", scale, loc)
        self.track_value(site, value, meaning)

    def propagate(self, site: int, operation: str, operands: tuple[Any, ...], result: Any) -> None:
        if operation in _CLIPPING_OPERATIONS:
            self._track_clipping(site, operation, operands, result)
            return
        for position, operand in enumerate(operands[:2]):
            meaning = self.get_entry(operand)
            if isinstance(meaning, RandomValue):
                other = convert_to_floats(operands[1 - position]) if len(operands) > 1 else None
                if derived := _derive_random_value(meaning, operation, position, other, operands, result):
                    self.track_value(site, result, derived)
                    return
            elif isinstance(meaning, ClippedValue) and operation == "exp":
                self.track_value(site, result, ClippedValue(np.exp(meaning.unclipped)))
            elif isinstance(meaning, Draw) and getattr(result, "shape", ()) == meaning.shape:
                values = convert_to_floats(result)
                # A candidate is a few operations away from its draw.
                if values is not None and len(meaning.derived_values) < 4:
                    meaning.derived_values.append(values.copy())
                    self.track_value(site, result, meaning)
                    return

    def _track_clipping(self, site: int, operation: str, operands: tuple[Any, ...], result: Any) -> None:
        values = [convert_to_floats(operand) for operand in operands]
        if (
            operation != "clip"
            and len(values) == 2
            and isinstance(operands[0], int | float)
            and operands[0] in (0, 1)
        ):
            values.reverse()
        is_bounded = len(values) > 1 and any(
            type(bound) in (int, float) and bound in (0, 1) for bound in operands
        )
        if is_bounded and values[0] is not None and getattr(result, "shape", ()) == values[0].shape:
            self.track_value(site, result, ClippedValue(values[0].copy()))


def _derive_random_value(
    value: RandomValue,
    operation: str,
    position: int,
    other: Array | None,
    operands: tuple[Any, ...],
    result: Any,
) -> RandomValue | None:
    slope, offset = value.slope, value.offset
    if operation in _RESHAPING_OPERATIONS and position == 0:
        if slope.ndim == offset.ndim == 0:
            return value
        if operation == "load":
            slope, offset = (
                np.broadcast_to(part, np.shape(operands[0]))[operands[1]] for part in (slope, offset)
            )
        elif slope.size > 1 or offset.size > 1:
            slope, offset = (
                np.broadcast_to(part, np.shape(operands[0])).reshape(np.shape(result))
                for part in (slope, offset)
            )
        return replace(value, slope=np.asarray(slope), offset=np.asarray(offset))
    match operation.removeprefix("i"), other:
        case "neg" | "negative", _:
            slope, offset = -slope, -offset
        case "log" | "log1p", None:
            return _take_logarithm(replace(value, offset=offset + (operation == "log1p")))
        case _, None:
            return None
        case "add", _:
            offset = offset + other
        case "sub", _:
            slope, offset = (slope, offset - other) if position == 0 else (-slope, other - offset)
        case "mul", _:
            slope, offset = slope * other, offset * other
        case "truediv", _ if position == 0:
            slope, offset = slope / other, offset / other
        case _:
            return None
    return replace(value, slope=slope, offset=offset)


def orient_linear_value(value: RandomValue) -> RandomValue:
    """Express a decreasing function of a uniform variable U by 1 - U, which is uniform too."""
    if value.form == "linear" and (value.slope < 0).all():
        return replace(value, slope=-value.slope, offset=value.offset + value.slope)
    return value


def _take_logarithm(value: RandomValue) -> RandomValue | None:
    value = orient_linear_value(value)
    if (np.abs(value.offset) > _GUARD_SIZE).any() or value.form == "gumbel":
        return None
    if value.form == "linear":
        return replace(value, form="log", slope=np.asarray(1.0), offset=np.log(value.slope))
    return replace(value, form="gumbel", slope=np.asarray(-1.0), offset=np.log(-value.slope))
