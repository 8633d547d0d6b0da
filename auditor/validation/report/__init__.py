"""The output formats of `auditor validate`."""
