"""The reports of `auditor diagnose`."""
