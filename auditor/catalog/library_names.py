"""The library names that indicate an update or an imputation. The prefilter searches for them."""

from auditor.catalog.signatures import (
    JAX_DRAWS,
    NUMPY_DRAWS,
    SCIPY_DISTRIBUTIONS,
    STDLIB_DRAWS,
    TENSOR_DISTRIBUTIONS,
    TORCH_DRAWS,
)

_KNOWN_PACKAGES = """builtins numpy scipy pandas math statistics random statsmodels sklearn patsy formulaic
torch jax tensorflow tensorflow_probability numpyro numba cupy autograd itertools functools copy collections
dataclasses operator types typing tqdm joblib xgboost lightgbm catboost lifelines six miceforest"""
KNOWN_PACKAGES = frozenset(_KNOWN_PACKAGES.split())

_DRAW_TABLES = (NUMPY_DRAWS, STDLIB_DRAWS, JAX_DRAWS, TORCH_DRAWS)


def _find_names_of_families(*families: str) -> frozenset[str]:
    tables = (*_DRAW_TABLES, SCIPY_DISTRIBUTIONS, TENSOR_DISTRIBUTIONS)
    return frozenset(name for table in tables for name, call in table.items() if call.family.name in families)


CHOICE_DRAWS = frozenset({"choice", "choices"})
DRAWS = CHOICE_DRAWS.union(
    *_DRAW_TABLES, ("rvs", "sample", "rsample", "multinomial", "categorical", "resample")
)
# Draws that can decide an acceptance test: by comparison with a ratio, and by their own value.
THRESHOLD_DRAWS = _find_names_of_families("uniform", "exponential")
BERNOULLI_DRAWS = _find_names_of_families("binomial")

MISSING_TESTS = frozenset({"isna", "isnull", "isnan", "getmask", "getmaskarray"})
PRESENT_TESTS = frozenset({"notna", "notnull", "isfinite"})
FILLS = frozenset({"fillna", "nan_to_num", "interpolate", "ffill", "bfill", "combine_first", "filled"})
IMPUTERS = frozenset({"SimpleImputer", "KNNImputer", "IterativeImputer", "MICEData", "ImputationKernel"})
MASKING_FUNCTIONS = frozenset(
    {"masked_array", "masked_equal", "masked_invalid", "masked_values", "masked_where"}
)
MISSINGNESS = MISSING_TESTS | PRESENT_TESTS | FILLS | IMPUTERS | MASKING_FUNCTIONS
NAN_NAMES = frozenset({"nan", "NaN", "NAN", "NA"})


# The functions of these modules are deterministic, even where they have no stub.
_DETERMINISTIC_MODULES = (
    "builtins.",
    "math.",
    "numpy.",
    "pandas.",
    "patsy.",
    "scipy.linalg.",
    "scipy.special.",
)


def may_draw(function: str) -> bool:
    """Return whether `function`, a dotted name without a stub, may return different values on each call."""
    is_external = "." in function and not function.startswith(".")
    return is_external and (".random." in function or not function.startswith(_DETERMINISTIC_MODULES))
