"""Describes what the analysis understood of a module, for comparison with an analysis plan."""
