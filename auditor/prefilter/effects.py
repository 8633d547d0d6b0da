"""The effects that a function summary records, and the library names that have them."""

from collections.abc import Iterable

from auditor.catalog import library_names

MISSINGNESS_TESTS = library_names.MISSING_TESTS | library_names.PRESENT_TESTS
# `sample` of a `random` module. Methods of this name on other objects draw no uniform value.
RANDOM_SAMPLE = "random.sample"


class Effect:
    """Bit flags. They are plain integers because operations on `enum.Flag` are 30 times slower."""

    # A fill or an imputer, and a draw with computed weights: each is a site by itself.
    FILL = 1 << 0
    WEIGHTED_DRAW = 1 << 1
    # Sources of the values that `flow_analysis` follows to a site.
    MISSINGNESS_TEST = 1 << 2
    # A comparison with `None` or another value that might mark missing data.
    VALUE_TEST = 1 << 3
    # A uniform or exponential draw.
    THRESHOLD_DRAW = 1 << 4
    # A Bernoulli draw, or a choice with constant weights.
    MASK_DRAW = 1 << 5
    # A write of NaN or `None` to some rows.
    MARKER_WRITE = 1 << 6
    DRAW = 1 << 7
    ORDERING = 1 << 8
    # `getattr` with a name that is a string literal somewhere, and with an arbitrary name.
    GETATTR_BY_STRING = 1 << 9
    GETATTR_ANY = 1 << 10
    BUILDS_IDENTIFIER = 1 << 11
    DEFINES_CLOSURE = 1 << 12
    ITEM_WRITE = 1 << 13
    FIT = 1 << 14
    NONE_WRITE = 1 << 15
    # A random choice of distinct rows.
    ROW_DRAW = 1 << 16

    SITES = FILL | WEIGHTED_DRAW
    SOURCES = MISSINGNESS_TEST | VALUE_TEST | THRESHOLD_DRAW | MASK_DRAW | MARKER_WRITE | ROW_DRAW


_ORDERING_FUNCTIONS = (
    "less less_equal greater greater_equal lt le gt ge searchsorted bisect bisect_left bisect_right"
)
_FIT_FUNCTIONS = (
    "fit predict polyfit lstsq solve cho_solve inv pinv linregress curve_fit minimize cov corrcoef"
)
_NAMES_BY_EFFECT = {
    Effect.FILL: library_names.MISSINGNESS - MISSINGNESS_TESTS,
    Effect.MISSINGNESS_TEST: MISSINGNESS_TESTS,
    Effect.THRESHOLD_DRAW: library_names.THRESHOLD_DRAWS - {"sample"} | {RANDOM_SAMPLE},
    Effect.MASK_DRAW: library_names.BERNOULLI_DRAWS | {"multinomial", "categorical"},
    Effect.ROW_DRAW: {"permutation"},
    Effect.FIT: set(_FIT_FUNCTIONS.split()),
    Effect.DRAW: library_names.DRAWS,
    Effect.ORDERING: set(_ORDERING_FUNCTIONS.split()),
}
_EFFECTS_BY_NAME = {
    name: sum(effect for effect, members in _NAMES_BY_EFFECT.items() if name in members)
    for names in _NAMES_BY_EFFECT.values()
    for name in names
}
# Within a dotted name, as in `stats.bernoulli.rvs`, these denote modules and have no effect.
_MODULE_NAMES = frozenset({"interpolate", "random", "sample", "categorical"})


def get_effects(names: Iterable[str], qualifiers: Iterable[str] = ()) -> int:
    """Return the effects of library functions with these last `names` and preceding `qualifiers`."""
    effects = 0
    for name in names:
        effects |= _EFFECTS_BY_NAME.get(name, 0)
    for name in qualifiers:
        if name not in _MODULE_NAMES:
            effects |= _EFFECTS_BY_NAME.get(name, 0)
    return effects
