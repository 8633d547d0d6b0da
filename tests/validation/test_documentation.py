import re
from pathlib import Path

from auditor.validation.criteria import CRITERIA

PAGE = (Path(__file__).parents[2] / "docs" / "validate.md").read_text("utf-8")


def test_example_runs(capsys):
    [source] = re.findall(r"(?s)```python\n(.*?)```", PAGE)
    exec(source, {})
    output = capsys.readouterr().out
    assert "Pass" in output
    assert "Intercept" in output


def test_documented_bounds_match_the_criteria():
    for criterion in CRITERIA:
        assert re.search(rf"\| `{criterion.name}` \|.*\| {criterion.tolerance} \| {criterion.limit} \|", PAGE)
