"""Convergence diagnostics for imputation chains."""

from importlib.util import find_spec

if _missing_packages := [package for package in ("pandas", "matplotlib") if find_spec(package) is None]:
    raise ImportError(
        f"diagnose needs {' and '.join(_missing_packages)}, from the extra imputation-auditor[diagnose]. "
        "In a clone of the project, run: pip install '.[diagnose]'"
    )
