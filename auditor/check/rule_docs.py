"""Renders the documentation of rules from their docstrings and fixtures, for `auditor rule`."""

import difflib
import re
import textwrap
from collections.abc import Sequence
from itertools import groupby

from auditor.registry import Rule
from auditor.report.markdown import format_code_block

_FAMILY_TITLES = {
    "FCS": "improper multiple imputation",
    "LIK": "omitted factors",
    "MH": "proposals and acceptance",
    "PAS": "stale passive values",
    "TRF": "mismatched transformations",
}
_SECTION_LABEL = re.compile(r"^(Why it is bad:|Use instead:)", re.MULTILINE)
_EXPECT_COMMENT = re.compile(r" *# expect:.*")
_INTRODUCTION = """\
# Rules

<!-- Generated: auditor rule --format markdown > docs/rules.md -->

`auditor rule CODE` shows one rule in the terminal. `auditor rule CODE --example faulty` prints a script that
runs, whose `# expect:` comment marks the reported line; `--example right` prints its repaired twin.

Severity belongs to a finding, not to its rule: it is an error where the code demonstrates the fault, and a
warning where that rests on a guess about intent."""


def render_rule_list(rules: Sequence[Rule]) -> str:
    code_width, name_width = (max(len(getattr(rule, key)) for rule in rules) for key in ("code", "name"))
    blocks = [
        "\n".join(
            [
                _format_family_title(family),
                *(f"  {rule.code:{code_width}}  {rule.name:{name_width}}  {rule.summary}" for rule in group),
            ]
        )
        for family, group in groupby(rules, lambda rule: rule.family)
    ]
    return "\n\n".join(blocks) + "\n"


def render_rule_text(rule: Rule) -> str:
    blocks = [f"{rule.code} {rule.name}", rule.documentation]
    if examples := _read_examples(rule):
        faulty, diff = (textwrap.indent(example.rstrip(), "    ") for example in examples)
        blocks += ["A faulty example:", faulty, "The right version differs by:", diff]
    return "\n\n".join(blocks) + "\n"


def render_markdown_page(rules: Sequence[Rule]) -> str:
    rows = [
        f"| [{rule.code}](#{rule.code.lower()}-{rule.name}) | {rule.name} | "
        + rule.summary.replace("|", r"\|")
        + " |"
        for rule in rules
    ]
    blocks = [_INTRODUCTION, "\n".join(["| Code | Name | Fault |", "| --- | --- | --- |", *rows])]
    for family, group in groupby(rules, lambda rule: rule.family):
        blocks += [f"## {_format_family_title(family)}", *(render_markdown_section(rule) for rule in group)]
    return "\n\n".join(blocks) + "\n"


def render_markdown_section(rule: Rule) -> str:
    blocks = [f"### {rule.code} {rule.name}", _SECTION_LABEL.sub(r"**\1**", rule.documentation)]
    if examples := _read_examples(rule):
        blocks += ["From the faulty example to the right one:", format_code_block(examples[1], "diff")]
    return "\n\n".join(blocks)


def _format_family_title(family: str) -> str:
    return f"{family}: {_FAMILY_TITLES[family]}" if family in _FAMILY_TITLES else family


def _read_examples(rule: Rule) -> tuple[str, str] | None:
    """Return the faulty example of `rule` and its diff to the correct example."""
    faulty, right = rule.read_example("faulty"), rule.read_example("right")
    if faulty is None or right is None:
        return None
    before, after = (_EXPECT_COMMENT.sub("", _strip_docstring(code)).splitlines() for code in (faulty, right))
    hunks = list(difflib.unified_diff(before, after, lineterm="", n=2))[3:]
    return faulty, "\n".join(" ..." if line.startswith("@@") else line.rstrip() for line in hunks)


def _strip_docstring(code: str) -> str:
    return re.sub(r'\A""".*?"""\n+', "", code, flags=re.DOTALL)
