"""Finds statistical faults in imputation and Metropolis-Hastings code."""

# Imported on first use, so that `auditor check` does not load numpy or scipy.
lazy from auditor.convergence.api import diagnose
lazy from auditor.convergence.recorder import Recorder
lazy from auditor.tracer.api import trace
lazy from auditor.validation.api import validate
lazy from auditor.validation.pooling import pool
lazy from auditor.verifier.api import verify
lazy from auditor.verifier.support import Interval, Product

__all__ = ["Interval", "Product", "Recorder", "diagnose", "pool", "trace", "validate", "verify"]
