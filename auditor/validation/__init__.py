"""Masked-value validation of any imputer, and Rubin's rules."""

from importlib.util import find_spec

if _absent := [name for name in ("pandas", "matplotlib", "joblib") if find_spec(name) is None]:
    raise ImportError(
        f"validate and pool need the extra imputation-auditor[validate] (missing: {', '.join(_absent)}). "
        "In a clone of the project, run: pip install '.[validate]'"
    )
