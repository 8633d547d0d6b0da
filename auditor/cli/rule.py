"""The `auditor rule` command."""

import argparse
import sys

from auditor.check import rule_docs
from auditor.registry import load_rules
from auditor.source.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "code", metavar="CODE", nargs="?", help="a rule's code or name, or a family such as MH"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--format", choices=["text", "markdown"], default="text")
    output.add_argument(
        "--example", choices=["faulty", "right"], help="print only this example, ready to run"
    )


def run(args: argparse.Namespace) -> int:
    selector = (args.code or "").upper()
    rules = [rule for rule in load_rules() if rule.code.startswith(selector) or rule.name.upper() == selector]
    if not rules:
        raise UsageError(f"there is no rule {args.code!r}; `auditor rule` lists the rules")
    if args.example:
        example = rules[0].read_example(args.example) if len(rules) == 1 else None
        if example is None:
            raise UsageError("--example needs the code of one built-in rule")
        sys.stdout.write(example)
    elif args.format == "markdown":
        print(
            rule_docs.render_markdown_section(rules[0])
            if len(rules) == 1
            else rule_docs.render_markdown_page(rules)[:-1]
        )
    else:
        sys.stdout.write(
            rule_docs.render_rule_text(rules[0]) if len(rules) == 1 else rule_docs.render_rule_list(rules)
        )
    return 0
