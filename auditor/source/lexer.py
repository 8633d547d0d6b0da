"""A minimal lexer for Python code that has not been parsed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from auditor.source.limits import MAX_CHAINED_TERMS, MAX_OPEN_BRACKETS

_STRING = "|".join(
    [rf"{q}{{3}}(?:[^{q}\\]++|\\.|{q}(?!{q}{q}))*+(?:{q}{{3}}|\\?\Z)" for q in "\"'"]
    + [rf"{q}(?:[^{q}\\\n]++|\\.)*+{q}?" for q in "\"'"]
)
_LINE_TOKENS = re.compile(rf"{_STRING}|#[^\n]*|\\\n|[][(){{}}\n]", re.DOTALL)
# Each alternative starts with a literal, so that the engine can skip everything else quickly.
_CHAIN_TOKENS = re.compile(
    rf"{_STRING}|#[^\n]*|\\\n|\*\*|//|<<|>>|\.(?!\d)|"
    + "".join(rf"{word}\b(?<!\w{word})|" for word in ("and", "or", "if", "not", "lambda"))
    + "|".join(map(re.escape, "[](){},;\n-+*/%@&|^~")),
    re.DOTALL,
)
_OPENERS, _CLOSERS = frozenset("([{"), frozenset(")]}")


@dataclass(frozen=True)
class LogicalLine:
    """A statement's physical lines, as offsets into the code."""

    start: int
    end: int
    comments: tuple[tuple[int, str], ...]


def read_logical_line(code: str, start: int) -> LogicalLine:
    depth, comments = 0, []
    for match in _LINE_TOKENS.finditer(code, start):
        token = match[0]
        if token in _OPENERS:
            depth += 1
        elif token in _CLOSERS:
            depth -= 1
        elif token[0] == "#":
            comments.append((match.start(), token))
        elif token == "\n" and depth <= 0:
            return LogicalLine(start, match.end(), tuple(comments))
    return LogicalLine(start, len(code), tuple(comments))


def split_logical_lines(code: str) -> Iterator[LogicalLine]:
    position = 0
    while position < len(code):
        line = read_logical_line(code, position)
        yield line
        position = line.end


def exceeds_nesting_limit(code: str) -> bool:
    """Return whether an expression chains or nests so deeply that parsing could overflow the stack."""
    term_count = 0
    enclosing_counts: list[int] = []
    previous = ""
    for token in _CHAIN_TOKENS.findall(code):
        if token == "\n":
            if enclosing_counts:
                continue
            term_count = 0
        elif token in ",;":
            term_count = enclosing_counts[-1] if enclosing_counts else 0
        elif token in _OPENERS:
            term_count += previous in _CLOSERS  # As in `a[0][0]`.
            enclosing_counts.append(term_count)
            if len(enclosing_counts) > MAX_OPEN_BRACKETS:
                return True
        elif token in _CLOSERS:
            term_count = enclosing_counts.pop() if enclosing_counts else 0
        elif token[0] in "#\\":
            continue
        # A string extends a chain only by implicit concatenation.
        elif token[0] not in "\"'" or previous[:1] in ('"', "'"):
            term_count += 1
        if term_count > MAX_CHAINED_TERMS:
            return True
        previous = token
    return False
