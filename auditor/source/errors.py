"""Exceptions for invalid input."""


class SourceError(Exception):
    """One file cannot be checked. The message names the cause but not the file."""


class UsageError(Exception):
    """The command's arguments or configuration are invalid."""
