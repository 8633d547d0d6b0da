"""Enumerates the execution paths of an update as a graph of forks with edge probabilities."""
