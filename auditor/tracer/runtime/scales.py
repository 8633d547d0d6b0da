"""Recognises a vector as a one-to-one transformation of a data column."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy import optimize

from auditor.tracer.runtime.events import Array

# Loose enough for single precision, relative to the range of the values.
MATCH_TOLERANCE = 1e-6
# Three values fix a scale with a parameter, and the others test it.
_MIN_LEVEL_COUNT = 6


def _compute_logit(values: Array) -> Array:
    return np.asarray(np.log(values / (1 - values)))


def _compute_expit(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-values)))


type Transform = Callable[[Array], Array]

TRANSFORMS: dict[str, tuple[Transform, Transform]] = {
    "identity": (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "log1p": (np.log1p, np.expm1),
    "sqrt": (np.sqrt, np.square),
    "logit": (_compute_logit, _compute_expit),
    "logit of a percentage": (lambda x: _compute_logit(x / 100), lambda t: 100 * _compute_expit(t)),
    "exp": (np.exp, np.log),
    "expit": (_compute_expit, _compute_logit),
}


@dataclass(frozen=True)
class Scale:
    """The map x -> slope * transform(x) + offset, or a recoding of the levels of a categorical."""

    transform: str = "identity"
    slope: float = 1.0
    offset: float = 0.0
    recoding: tuple[tuple[float, float], ...] = ()
    # The transform is applied to (x + shift) ** power.
    shift: float = 0.0
    power: float = 1.0

    def apply(self, values: Array) -> Array:
        if self.recoding:
            return _recode(values, dict(self.recoding))
        return np.asarray(
            self.slope * TRANSFORMS[self.transform][0]((values + self.shift) ** self.power) + self.offset
        )

    def invert(self, values: Array) -> Array:
        if self.recoding:
            return _recode(values, {image: level for level, image in self.recoding})
        return np.asarray(
            TRANSFORMS[self.transform][1]((values - self.offset) / self.slope) ** (1 / self.power)
            - self.shift
        )


IDENTITY = Scale()


def _recode(values: Array, table: dict[float, float]) -> Array:
    return np.array([table.get(value, np.nan) for value in values.ravel().tolist()]).reshape(values.shape)


def is_close(first: Array, second: Array) -> bool:
    """Return whether two finite, non-empty vectors agree, relative to their range."""
    tolerance = MATCH_TOLERANCE * (np.ptp(first) or abs(first.flat[0]))
    return bool((np.abs(first - second) <= tolerance).all())


def fit_scale(source: Array, values: Array) -> Scale | None:
    """Return the scale that maps `source` to `values` wherever `source` is known, if there is one."""
    is_known = np.isfinite(source)
    source, values = source[is_known], values[is_known]
    if source.size < 2 or not np.isfinite(values).all():
        return None
    low, high = source.argmin(), source.argmax()
    if values[low] == values[high]:
        return None
    if is_close(source, values):
        return IDENTITY
    for name, (transform, _) in TRANSFORMS.items():
        image = transform(source)
        slope = (values[high] - values[low]) / (image[high] - image[low])
        offset = values[low] - slope * image[low]
        if np.isfinite(slope) and slope and is_close(values, slope * image + offset):
            return Scale(name, float(slope), float(offset))
    # Codes of a categorical are integers on both sides, and some level must repeat to show a pattern.
    if (source % 1 == 0).all() and (values % 1 == 0).all():
        pairs = sorted(set(zip(source.tolist(), values.tolist(), strict=True)))
        if len(pairs) == len(dict(pairs)) == len({image for _, image in pairs}) <= source.size / 4:
            return Scale(recoding=tuple(pairs))
    return None


def fit_parametric_scale(source: Array, values: Array) -> Scale | None:
    """Return a shifted logarithm or a power, as in a Box-Cox transformation, that maps `source` to
    `values`.
    """
    is_known = np.isfinite(source)
    levels, positions = np.unique(source[is_known], return_index=True)
    if len(levels) < _MIN_LEVEL_COUNT:
        return None
    chosen = positions[[0, len(positions) // 2, -1]]
    points, images = source[is_known][chosen], values[is_known][chosen]
    families: list[tuple[Callable[[float], Scale], float, float]] = [
        (lambda log_distance: Scale("log", shift=math.exp(log_distance) - points[0]), -15, 15),
        (lambda power: Scale(power=power), -3, 3.1),
    ]
    for build_scale, low, high in families:
        # Where the middle point falls between the others is monotone in the parameter.
        def compute_excess(parameter: float, build_scale: Callable[[float], Scale] = build_scale) -> float:
            first, middle, last = build_scale(parameter).apply(points)
            return float(
                (middle - first) / (last - first) - (images[1] - images[0]) / (images[2] - images[0])
            )

        if compute_excess(low) * compute_excess(high) < 0:
            scale = build_scale(optimize.brentq(compute_excess, low, high, xtol=1e-14, disp=False))
            affine = fit_scale(scale.apply(source), values)
            if affine and affine.transform == "identity":
                return replace(scale, slope=affine.slope, offset=affine.offset)
    return None
