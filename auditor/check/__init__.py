"""Runs the rules over files: scheduling, caching, baselines and filtering of findings."""

from auditor.check.run import Check, Options, check

__all__ = ["Check", "Options", "check"]
