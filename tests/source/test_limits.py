import pytest

from auditor.prefilter.loader import load_module
from auditor.source.lexer import exceeds_nesting_limit
from auditor.source.limits import MAX_CHAINED_TERMS
from auditor.source.stack import run_with_large_stack

CHAIN_SUFFIXES = [" + a", " and a", ".a", ".a()", "[0]", " 'a'", " if a else a", " ** a", " \\\n + a"]


@pytest.mark.parametrize("suffix", CHAIN_SUFFIXES)
def test_chain_past_the_limit_is_too_deep(suffix):
    assert exceeds_nesting_limit("x = 'a'" + suffix * (MAX_CHAINED_TERMS + 2))
    assert not exceeds_nesting_limit("x = 'a'" + suffix * 600)


@pytest.mark.parametrize(
    "code",
    [
        "x = [" + "-1.5, f(a)[0]," * 5000 + "]",
        "x = a + b\n" * 5000,
        "x = '" + "+(" * 5000 + "'",
        "#" + "(" * 5000,
    ],
    ids=["list", "statements", "string", "comment"],
)
def test_long_flat_code_is_not_too_deep(code):
    assert not exceeds_nesting_limit(code)


def test_sum_at_the_limit_is_parsed_and_located(write_files):
    write_files({"a.py": "x = a" + "+a" * (MAX_CHAINED_TERMS - 1)})
    module = load_module("a.py")
    span = run_with_large_stack(lambda: module.get_span(module.get_statements()[0].body[0].value))
    assert (span.column, span.end_column) == (5, 4 + 2 * MAX_CHAINED_TERMS)
