import pytest

from auditor.findings import Span
from auditor.source.suppressions import parse_suppressions
from auditor.source.text import decode_file


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ("a\nb  # auditor: ignore[MH001] why\nc\n", [2]),
        ("a  # noqa: E501  #Auditor:ignore [ pas001, mh001 ]\nb", [1]),
        ("# auditor: ignore[MH001] why,\n# at length\na\nb\n", [3]),
        ("a = f(\n    b,\n)  # auditor: ignore[MH001]\nc\n", [1, 2, 3]),
        ("if a:  # auditor: ignore[MH001]\n    b\n", [1]),
        ("a = '# auditor: ignore[MH001]'\n", []),
        ("a = '''\n# auditor: ignore[MH001]\n'''\nb\n", []),
        ("a  # auditor: ignore[MH002]\n", []),
        ("a  # auditor: ignore\n", []),
    ],
)
def test_comment_covers_its_own_statement_or_the_next(code, lines):
    suppressions = parse_suppressions(decode_file("a.py", code.encode()))
    spans = [Span("a.py", None, line, 1, line, 2) for line in range(1, 6)]
    assert [
        span.line for span in spans if any(comment.applies_to("MH001", span) for comment in suppressions)
    ] == lines
