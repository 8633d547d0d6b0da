"""Supplies an update's draws from a list of choices, so that any execution path can be replayed."""
