"""Writes patched code back into a file's bytes, preserving its encoding and unchanged lines."""

import io
import json
import re
import tokenize
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from auditor.source import notebook
from auditor.source.errors import SourceError
from auditor.source.text import SourceText, is_notebook

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_SOURCE_KEY = re.compile(r'(?<!\\)"source"\s*:\s*')
_LIST_LAYOUT = re.compile(r"\[(\s*).*?(\s*)\]", re.DOTALL)


class _LineChange(NamedTuple):
    """Replaces the zero-based lines from `start` to `stop` (exclusive) with `lines`."""

    start: int
    stop: int
    lines: list[str]


def rewrite_file(data: bytes, text: SourceText, code: str) -> bytes:
    """Return the bytes `data`, whose decoded form is `text`, modified to contain `code`."""
    changes = list(_diff_lines(text.code, code))
    try:
        if is_notebook(text.path):
            encoding: str = json.detect_encoding(data)
            return _apply_notebook_changes(data.decode(encoding), text, changes).encode(encoding)
        parsed_lines = text.code_lines
        if any(
            parsed_lines[start:stop] != text.lines[start:stop] or stop > len(text.lines)
            for start, stop, _ in changes
        ):
            raise SourceError("the patch would change the structure of a marimo notebook")
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return _apply_changes(data.decode(encoding), changes).encode(encoding)
    except UnicodeEncodeError as error:
        raise SourceError(f"the patch cannot be written in the file's encoding, {error.encoding}") from error


def _diff_lines(old: str, new: str) -> Iterator[_LineChange]:
    old_lines, new_lines = (code.rstrip("\n").split("\n") for code in (old, new))
    for kind, start, stop, new_start, new_stop in SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        if kind != "equal":
            yield _LineChange(start, stop, new_lines[new_start:new_stop])


def _apply_changes(source: str, changes: list[_LineChange]) -> str:
    is_unterminated = not source.endswith(("\n", "\r"))
    default_ending = (notebook.NEWLINE.findall(source) or ["\n"])[-1]
    lines = _LINE.findall(source + default_ending if is_unterminated else source)
    for start, stop, new in reversed(changes):
        adjacent_line = lines[min(max(stop - 1, 0), len(lines) - 1)]
        ending = adjacent_line[len(adjacent_line.rstrip("\r\n")) :]
        lines[start:stop] = [line + ending for line in new]
    return "".join(lines).removesuffix(default_ending if is_unterminated else "")


def _apply_notebook_changes(document: str, text: SourceText, changes: list[_LineChange]) -> str:
    parsed_lines = text.code_lines
    by_cell: dict[int | None, list[_LineChange]] = {}
    for start, stop, lines in changes:
        # An insertion belongs to the cell of the line before it.
        cell, _ = text.locate_line(stop)
        if (
            parsed_lines[start:stop] != text.lines[start:stop]
            or text.locate_line(min(start + 1, stop))[0] != cell
        ):
            raise SourceError("the patch would touch a magic, or more than one cell")
        offset = text.get_absolute_line(cell, 0)
        by_cell.setdefault(cell, []).append(_LineChange(start - offset, stop - offset, lines))

    keys, decoder = _SOURCE_KEY.finditer(document), json.JSONDecoder()
    pieces, position = [], 0
    for number, fields in enumerate(json.loads(document)["cells"], 1):
        if (cell_source := fields.get("source")) is None:
            continue
        start = next(key.end() for key in keys if decoder.raw_decode(document, key.end())[0] == cell_source)
        if number in by_cell:
            if "".join(cell_source)[:1] in " \t":
                raise SourceError("the patch is in a cell that is indented as a whole")
            _, end = decoder.raw_decode(document, start)
            changed = _apply_changes("".join(cell_source), by_cell[number])
            pieces += [document[position:start], _encode_cell_source(document[start:end], changed)]
            position = end
    return "".join([*pieces, document[position:]])


def _encode_cell_source(template: str, source: str) -> str:
    """Encode `source` as JSON with the same layout as `template`."""
    layout = _LIST_LAYOUT.fullmatch(template)
    if layout is None:
        return json.dumps(source, ensure_ascii=template.isascii())
    lines = (json.dumps(line, ensure_ascii=template.isascii()) for line in _LINE.findall(source))
    return f"[{layout[1]}{(',' + (layout[1] or ' ')).join(lines)}{layout[2]}]"
