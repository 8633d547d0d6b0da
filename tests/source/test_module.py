"""Lazy parsing of function bodies gives the same result as libcst on the whole file."""

import json
from pathlib import Path

import libcst as cst
import pytest
from libcst.metadata import MetadataWrapper, PositionProvider

from auditor.findings import Span
from auditor.prefilter.loader import load_module
from auditor.source.errors import SourceError
from auditor.source.syntax import iterate_children

UNUSUAL_LAYOUTS = '''\
import math
lazy import json
lazy from os import path


@decorate(1)
def first(a,
          b=2):  # header
    # leading comment
    """Text
that is not indented."""
    def inner():
        return "é" + a
    return (inner() +
b)
    # trailing comment
def one_line(): return 1; 2
def wrapped_header(
): return 3
class Outer(Base):
\tlimit = 3
\tasync def method(self):
\t\t@wraps(self)
\t\tdef decorated(): pass
\t\tawait self.x
\tclass Inner:
\t\tdef deep(self):
\t\t\treturn 1
if math.pi:
    def conditional():
        yield 1
else:
    def conditional():
        (
            2
        )
last = first(1)'''

NODE_TYPES = (cst.BaseExpression, cst.BaseSmallStatement, cst.FunctionDef, cst.ClassDef, cst.If, cst.For)


def walk_nodes(roots, get_body):
    for node in roots:
        if isinstance(node, NODE_TYPES):
            yield node
        children = list(iterate_children(node))
        if isinstance(node, cst.FunctionDef):
            children = [get_body(node) if child is node.body else child for child in children]
        yield from walk_nodes(children, get_body)


def assert_same_as_whole_parse(path):
    module, whole = load_module(path), cst.parse_module(Path(path).read_text("utf-8"))
    positions = MetadataWrapper(whole, unsafe_skip_copy=True).resolve(PositionProvider)
    expected = walk_nodes(whole.body, lambda function: function.body)
    for node, oracle in zip(
        walk_nodes(module.get_statements(), module.get_function_body), expected, strict=True
    ):
        start, end = positions[oracle].start, positions[oracle].end
        assert type(node) is type(oracle)
        assert module.get_span(node) == Span(
            str(path), None, start.line, start.column + 1, end.line, end.column + 1
        )
        if isinstance(node, cst.BaseExpression):
            assert module.get_code(node) == cst.Module([]).code_for_node(oracle)


def test_unusual_layouts_give_the_nodes_and_spans_of_a_whole_parse(write_files):
    write_files({"a.py": UNUSUAL_LAYOUTS.encode()})
    assert_same_as_whole_parse("a.py")


def test_real_code_gives_the_nodes_and_spans_of_a_whole_parse():
    assert_same_as_whole_parse(json.decoder.__file__)


def test_body_is_parsed_once_and_printed_with_its_function(write_files):
    write_files({"a.py": "def f(x):\n    return x + 1\n"})
    module = load_module("a.py")
    [function] = module.get_statements()
    assert "return" not in cst.Module([]).code_for_node(function)
    assert module.get_function_body(function) is module.get_function_body(function)
    assert module.get_code(function) == "def f(x):\n    return x + 1\n"


def test_type_parameters_and_nested_quotes_are_parsed(write_files):
    write_files({"a.py": 'type X[T] = list[T]\ndef f[T](x: T):\n    return f"{x["k"]}"\n'})
    assert_same_as_whole_parse("a.py")


def test_notebook_is_reported_by_cell_and_line(write_files):
    cells = [
        {"cell_type": "markdown", "source": "# Title"},
        {"cell_type": "code", "source": ["import math"]},
        {"cell_type": "code", "source": ["%%time\n", "def f():\n", "    return 1"]},
    ]
    write_files({"a.ipynb": json.dumps({"cells": cells})})
    module = load_module("a.ipynb")
    returned = module.get_function_body(module.get_statements()[-1]).body[0].body[0]
    assert module.get_span(returned) == Span("a.ipynb", 3, 3, 5, 3, 13)


def test_syntax_error_names_its_line(write_files):
    write_files({"a.py": "x = 1\nprint 'old'\n"})
    with pytest.raises(SourceError, match="line 2"):
        load_module("a.py")
