"""Converts a Jupyter notebook to one Python module, preserving line numbers."""

import json
import keyword
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from auditor.source.errors import SourceError
from auditor.source.lexer import read_logical_line
from auditor.source.parsing import try_parse_code

NEWLINE = re.compile(r"\r\n|\r|\n")

# These cell magics do not run the cell as Python in the notebook's namespace, even if it parses as Python.
_NON_PYTHON_MAGIC_NAMES = """bash sh script cmd powershell perl ruby python python2 python3 pypy html
javascript js latex markdown svg writefile file sx system R julia octave matlab stata SAS sql bigquery stan"""
_NON_PYTHON_CELL_MAGICS = frozenset(_NON_PYTHON_MAGIC_NAMES.split())
# The cell of any other magic is Python if it parses. For these, a syntax error is reported.
_PYTHON_CELL_MAGICS = frozenset({"time", "timeit", "capture", "prun", "debug"})
_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+[ \t]*%%(\w*)")

_REST = r"(?:.*\\\n)*.*\n"
_TARGETS = r"""(?:[\w.,()\[\]* \t]|'[^'\n]*'|"[^"\n]*")++="""
_TIMED = re.compile(rf"([ \t]*)({_TARGETS}[ \t]*)?(%?time[ \t]+)(?=(\w*))(?![-%!#\s])")
_RUN = re.compile(r"%?run[ \t]+(?:-i[ \t]+)?(?:\./)?((?:[^\W\d]\w*/)*[^\W\d]\w*)\.py[ \t]*\n")
_ASSIGNED_MAGIC = re.compile(rf"({_TARGETS})[ \t]*[%!](?!=){_REST}")
_MAGIC = re.compile(rf"([ \t]*)(?:[%!?]|[\w.*]+\?\??[ \t]*(?=\n)){_REST}")
# IPython's automagic accepts its line magics and aliases without the `%`.
_AUTOMAGIC_NAMES = """aimport alias autoawait autocall automagic autoreload autosave bookmark cat cd clear
colors conda config cp debug dhist dirs echo edit env gui hist history killbgscripts ldir less lf lk ll load
load_ext logstart logstop lprun ls lsmagic lx macro magic mamba man matplotlib memit micromamba mkdir more
mprun mv notebook page pdb pdef pdoc pfile pinfo pinfo2 pip popd pprint precision prun psearch psource pushd
pwd pycat pylab recall reload_ext rerun reset reset_selective rm rmdir run save sc set_env store sx
system tb time timeit unalias unload_ext uv who who_ls whos xdel xmode"""
_AUTOMAGIC = re.compile(rf"([ \t]*)((?:{'|'.join(_AUTOMAGIC_NAMES.split())})[ \t]+(?![=,(]){_REST})")


def convert_notebook(data: bytes) -> tuple[str, str, tuple[tuple[int, int], ...]]:
    """Return the code to parse, the original code, and the number and first line of each code cell."""
    code, original, cells, line = [], [], [], 1
    for number, source in _read_code_cells(data):
        source = NEWLINE.sub("\n", source) + "\n"
        if source[0] in " \t":  # IPython drops a cell's common indentation.
            source = textwrap.dedent(source)
        code.append(_convert_cell(source))
        original.append(source)
        cells.append((number, line))
        line += source.count("\n")
    return "".join(code), "".join(original), tuple(cells)


def _read_code_cells(data: bytes) -> Iterator[tuple[int, str]]:
    """Yield the number and source of each Python cell."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"not a notebook: its JSON is damaged or cut short ({error})") from error
    cells = _get_field(document, "cells")
    if not isinstance(cells, list):
        if _get_field(document, "worksheets") is not None:
            raise SourceError("a version 3 notebook: save it again with a current Jupyter")
        raise SourceError("not a notebook: it has no list of cells")
    language = _get_field(document, "metadata", "kernelspec", "language") or _get_field(
        document, "metadata", "language_info", "name"
    )
    if isinstance(language, str) and "python" not in language.lower():
        return
    for number, cell in enumerate(cells, 1):
        if not isinstance(_get_field(cell, "cell_type"), str):
            raise SourceError(f"not a notebook: cell {number} has no type")
        if cell["cell_type"] == "code":
            try:
                source = "".join(cell["source"])
                source.encode()
            except (KeyError, TypeError, UnicodeError) as error:
                raise SourceError(f"not a notebook: the source of cell {number} is not text") from error
            yield number, source


def _get_field(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _convert_cell(source: str) -> str:
    """Replace the IPython syntax in `source`. Python code keeps its lines and columns."""
    cell_magic = _CELL_MAGIC.match(source)
    blank_lines = "\n" * source.count("\n")
    if cell_magic and cell_magic[1] in _NON_PYTHON_CELL_MAGICS:
        return blank_lines
    pieces, position = [], 0
    while position < len(source):
        piece, position = _convert_statement(source, position)
        pieces.append(piece)
    code = "".join(pieces)
    is_unknown_magic = cell_magic and cell_magic[1] not in _PYTHON_CELL_MAGICS
    return blank_lines if is_unknown_magic and try_parse_code(code) is None else code


def _convert_statement(source: str, start: int) -> tuple[str, int]:
    """Return the Python code for the statement at offset `start`, and the offset of the next statement."""
    end = read_logical_line(source, start).end
    statement = source[start:end]
    automagic = _AUTOMAGIC.match(source, start)
    if automagic and try_parse_code(statement.lstrip()):
        return statement, end
    timed = _TIMED.match(source, start)
    if timed and (automagic or timed[3].startswith("%")) and not keyword.iskeyword(timed[4]):
        end = read_logical_line(source, timed.end()).end
        padding = ("" if timed[2] else "pass;").ljust(len(timed[3]))
        return source[start : timed.start(3)] + padding + source[timed.end() : end], end
    if run := _RUN.match(source, start):
        return f"from {run[1].replace('/', '.')} import *\n", run.end()
    for pattern, replacement in ((_MAGIC, "pass"), (_AUTOMAGIC, "pass"), (_ASSIGNED_MAGIC, " get_ipython()")):
        if magic := pattern.match(source, start):
            return magic[1] + replacement + "\n" * magic[0].count("\n"), magic.end()
    return statement, end
