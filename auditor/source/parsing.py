"""Parses code with the standard `ast` module, which is about ten times as fast as libcst."""

import warnings
lazy import ast

from auditor.source.errors import SourceError
from auditor.source.lexer import exceeds_nesting_limit
from auditor.source.limits import MAX_CHAINED_TERMS, MAX_OPEN_BRACKETS

_NESTING_MESSAGE = (
    f"too deeply nested: the limits are {MAX_CHAINED_TERMS:,} chained terms "
    f"and {MAX_OPEN_BRACKETS} open brackets"
)


def parse_code(code: str) -> ast.Module:
    """Raise `SyntaxError` if `code` is invalid, and `SourceError` if it exceeds a nesting limit."""
    if exceeds_nesting_limit(code):
        raise SourceError(_NESTING_MESSAGE)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (RecursionError, MemoryError) as error:
        raise SourceError(_NESTING_MESSAGE) from error


def try_parse_code(code: str) -> ast.Module | None:
    try:
        return parse_code(code)
    except SyntaxError, SourceError:
        return None
