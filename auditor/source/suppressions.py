"""Parses `# auditor: ignore[CODE, ...] reason` on a statement or on the comment lines directly above it."""

import re
from dataclasses import dataclass

from auditor.findings import Span
from auditor.source.lexer import split_logical_lines
from auditor.source.text import SourceText

# The pseudo-code that suppresses a "not understood" note.
NOT_UNDERSTOOD = "NOT-UNDERSTOOD"

_DIRECTIVE = re.compile(r"#\s*auditor\s*:\s*ignore\b(?:\s*\[([^\]]*)\])?", re.IGNORECASE)
_DIRECTIVE_PRECHECK = re.compile(r":\s*ignore", re.IGNORECASE)


@dataclass(frozen=True)
class Suppression:
    # Empty if the comment names no code, in which case it suppresses nothing.
    code: str
    comment: Span
    lines: range

    def applies_to(self, code: str, span: Span) -> bool:
        return code == self.code and span.cell == self.comment.cell and span.line in self.lines


def parse_suppressions(text: SourceText) -> list[Suppression]:
    code = text.code
    if not (_DIRECTIVE_PRECHECK.search(code) and _DIRECTIVE.search(code)):
        return []
    suppressions: list[Suppression] = []
    pending: list[tuple[str, Span]] = []
    first_line = 1
    for statement in split_logical_lines(code):
        content = code[statement.start : statement.end]
        for offset, comment in statement.comments:
            if directive := _DIRECTIVE.search(comment):
                line = first_line + code.count("\n", statement.start, offset)
                column = offset + directive.start() - code.rfind("\n", 0, offset) - 1
                span = text.create_span(line, column, line, column + len(directive[0]))
                names = (directive[1] or "").upper().replace(",", " ").split()
                pending += [(name, span) for name in names or [""]]
        line_count = content.rstrip("\n").count("\n") + 1
        if not content.lstrip().startswith("#") or statement.end == len(code):
            _, start = text.locate_line(first_line)
            suppressions += [
                Suppression(name, span, range(start, start + line_count)) for name, span in pending
            ]
            pending.clear()
        first_line += content.count("\n")
    return suppressions
