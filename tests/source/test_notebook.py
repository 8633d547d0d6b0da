import ast
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.prefilter.function_summary import summarize_module
from auditor.source.errors import SourceError
from auditor.source.text import decode_file


def build_notebook(*sources, **fields):
    cells = [{"cell_type": "code", "source": source} for source in sources]
    return decode_file("a.ipynb", json.dumps({"cells": cells, **fields}).encode())


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("%matplotlib inline\nx = 1", "pass\nx = 1"),
        ("!echo it's (open\nx = 1", "pass\nx = 1"),
        ("!pip install a \\\n   b\nx = 1", "pass\nx = 1"),
        ("pip install numpy", "pass"),
        ("cd ..", "pass"),
        ("cd .", "pass"),
        ("ls *.py\nx = 1", "pass\nx = 1"),
        ("cp a.csv ../b.csv", "pass"),
        ("echo it's done\nx = 1", "pass\nx = 1"),
        ("time x = f(1)", "pass; x = f(1)"),
        ("run helper.py", "from helper import *"),
        ("%%pyinstrument\nx = 1", "pass\nx = 1"),
        ("%%unknown\nSELECT a FROM b", ""),
        ("%%R\nx <- 1", ""),
        ("%%writefile a.py\nx = 1", ""),
        ("np.random.normal?", "pass"),
        ("??np", "pass"),
        ("for i in x:\n    !echo $i", "for i in x:\n    pass"),
        ("files = !ls", "files = get_ipython()"),
        ("%%time\nx = 1", "pass\nx = 1"),
        ("\n%%capture out\nx = 1", "pass\nx = 1"),
        ("%%bash\nfor f in *; do echo; done", ""),
        ("%time x = f(1,\n  2)", "pass; x = f(1, 2)"),
        ("x = %time f(1)", "x = f(1)"),
        ("%time for i in x: f(i)", "pass"),
        ("%run lib/helper.py", "from lib.helper import *"),
        ("  x = 1\n  y = 2", "x = 1\ny = 2"),
        ("x = 1\r\ny = 2", "x = 1\ny = 2"),
    ],
)
def test_ipython_syntax_becomes_python(cell, expected):
    assert ast.dump(ast.parse(build_notebook(cell).code)) == ast.dump(ast.parse(expected))


@pytest.mark.parametrize(
    "cell",
    [
        "x = (a\n     % b)",
        "x = (a\n     != b)",
        "x = a \\\n    % b",
        "text = '''\n%not a magic\n!nor this\n'''",
        "text = 'a = %d' % b",
        "'a=%d' % b",
        "run = 1\nrun if run else ls\nenv -= 1\nls /= 2",
        "x = 1  # why?",
        "time = 1\ntime * 2\nt = time - 1\nstore [0] = 1\nload (a,\n b)",
        "lazy import numpy as np\nlazy from scipy import stats",
    ],
)
def test_python_that_looks_like_a_magic_is_kept(cell):
    assert build_notebook(cell).code == cell + "\n"


def test_timed_statement_keeps_its_columns():
    assert build_notebook("%time  y = f(x)").code.index("y") == 7


def test_notebook_in_another_language_has_no_code():
    assert build_notebook("x <- c(1)", metadata={"kernelspec": {"language": "R"}}).code == ""


def test_syntax_error_names_its_cell():
    with pytest.raises(SourceError, match="cell 2, line 2"):
        summarize_module(build_notebook("x = 1", "y = 1\nz = = 2"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"cells": [{"cell_ty', "cut short"),
        (b"", "cut short"),
        (b"[" * 100_000, "damaged"),
        (b"[]", "no list of cells"),
        (b'{"worksheets": []}', "version 3"),
        (b'{"cells": [3]}', "cell 1 has no type"),
        (b'{"cells": [{"cell_type": "code", "source": [1]}]}', "not text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_corrupt_notebook_is_rejected_with_the_cause(data, cause):
    with pytest.raises(SourceError, match=cause):
        decode_file("a.ipynb", data)


PIECES = [
    *"%!?=()[]'\"\\#\n\r\t x1:",
    "%%time",
    "%time ",
    "%run a.py",
    "'''",
    "pip ",
    "def f():",
    "\f",
    "\u2028",
]
SOURCES = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
JSON = st.recursive(
    st.none() | st.integers() | SOURCES | st.just("code"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["cells", "cell_type", "source", "metadata", "kernelspec"]), inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, database=None, max_examples=400, deadline=None)
@given(st.lists(SOURCES, max_size=3))
def test_any_cells_keep_their_lines_and_are_read_or_refused(sources):
    text = build_notebook(*sources)
    assert text.code.count("\n") == text.original.count("\n")
    assert [text.locate_line(first) for _, first in text.cells] == [
        (cell + 1, 1) for cell in range(len(sources))
    ]
    with suppress(SourceError):
        summarize_module(text)


@settings(derandomize=True, database=None, max_examples=150, deadline=None)
@given(JSON)
def test_any_json_is_read_or_refused(value):
    for document in (value, {"cells": value}, {"cells": [{"cell_type": "code", "source": value}]}):
        with suppress(SourceError):
            assert isinstance(decode_file("a.ipynb", json.dumps(document).encode()).code, str)
