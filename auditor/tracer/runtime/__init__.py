"""Executes instrumented code without side effects, records its events and applies one intervention."""
