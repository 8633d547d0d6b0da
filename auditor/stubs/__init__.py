"""Stubs: handlers that describe what library calls compute, registered by name."""
