"""Infers the resolution at which numbers were saved."""

import numpy as np

from auditor.convergence.run import FloatArray

_MAX_DECIMALS = 9


def infer_resolution(values: FloatArray) -> float:
    """Return the unit of the last decimal that any of `values` uses, or 0 for full precision."""
    finite = values[np.isfinite(values)]
    for decimals in range(_MAX_DECIMALS + 1):
        # The relative tolerance allows for values that were stored as float32.
        if np.allclose(finite, np.round(finite, decimals), rtol=1e-7, atol=0):
            return 10.0**-decimals
    return 0.0
