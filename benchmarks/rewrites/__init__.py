"""Source transformations: rewrites that preserve behavior, and mutations that introduce one fault.

A script is a dict from file name to code, with the entry point `main.py`. The transformations are syntactic
and independent of the auditor's analysis, so only running the result verifies their effect.
"""
