"""Applies edits to source code with libcst."""

import ast
import warnings
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import combinations

import libcst as cst

from auditor.findings import Edit, Span
from auditor.source.errors import SourceError
from auditor.source.stack import run_with_large_stack
from auditor.source.syntax import PARSE_ERRORS, compute_parents, compute_positions
from auditor.source.text import SourceText


def apply_edits(text: SourceText, edits: Sequence[Edit]) -> str:
    """Return the code of `text` with `edits` applied. Raise `SourceError` if an edit does not match."""
    try:
        return run_with_large_stack(lambda: _transform_code(text, edits))
    except PARSE_ERRORS as error:
        raise SourceError("the patched code would not parse") from error


def has_overlapping_edits(edits: Iterable[Edit]) -> bool:
    """Return whether two different replacements overlap."""
    spans = [edit.span for edit in set(edits) if edit.action == "replace"]
    return any(_spans_overlap(first, second) for first, second in combinations(spans, 2))


def _spans_overlap(first: Span, second: Span) -> bool:
    return (first.path, first.cell) == (second.path, second.cell) and all(
        (one.line, one.column) < (other.end_line, other.end_column)
        for one, other in ((first, second), (second, first))
    )


def _transform_code(text: SourceText, edits: Sequence[Edit]) -> str:
    tree = cst.parse_module(text.code)
    parents = compute_parents(tree)
    nodes_by_span: dict[Span, list[cst.CSTNode]] = {edit.span: [] for edit in edits}
    for node, position in compute_positions(tree).items():
        span = text.create_span(
            position.start.line, position.start.column, position.end.line, position.end.column
        )
        if span in nodes_by_span and node in parents:
            nodes_by_span[span].append(node)

    replacements: dict[cst.CSTNode, cst.BaseExpression] = {}
    additions: dict[cst.CSTNode, list[cst.BaseStatement]] = {}
    for edit in dict.fromkeys(edits):
        nodes = [
            node
            for node in nodes_by_span[edit.span]
            if edit.action != "replace" or isinstance(node, cst.BaseExpression)
        ]
        if not nodes:
            raise SourceError(f"line {edit.span.line} does not hold the code that the patch is for")
        if edit.action == "replace":
            replacements[nodes[0]] = _build_replacement(tree, nodes[0], edit.code)
        else:
            additions.setdefault(_find_enclosing_statement(nodes[0], parents), []).extend(
                cst.parse_module(edit.code).body
            )
    code = _restore_unchanged_lines(
        text.code, tree.code, tree.visit(_EditTransformer(replacements, additions)).code
    )
    cst.parse_module(code)
    return code


def _restore_unchanged_lines(original: str, printed: str, edited: str) -> str:
    """Copy unchanged lines from `original`, because libcst drops some characters, such as form feeds."""
    original_lines, printed_lines, lines = (
        code.rstrip("\n").split("\n") for code in (original, printed, edited)
    )
    if len(printed_lines) != len(original_lines):
        raise SourceError("libcst would change lines that the patch is not about")
    for old, new, size in SequenceMatcher(None, printed_lines, lines).get_matching_blocks():
        lines[new : new + size] = original_lines[old : old + size]
    return "\n".join(lines) + "\n"


def _build_replacement(tree: cst.Module, old: cst.CSTNode, code: str) -> cst.BaseExpression:
    """Parse `code`, and parenthesize it only if operator precedence at `old` requires that."""
    assert isinstance(old, cst.BaseExpression)
    parenthesized = cst.parse_expression(f"({code})")
    inner = {"lpar": parenthesized.lpar[1:], "rpar": parenthesized.rpar[:-1]}
    if old.lpar:
        return parenthesized.with_changes(lpar=old.lpar, rpar=old.rpar)
    try:
        unparenthesized = parenthesized.with_changes(**inner)
        with warnings.catch_warnings(action="ignore"):
            dumps = {
                ast.dump(ast.parse(tree.visit(_EditTransformer({old: new}, {})).code))
                for new in (unparenthesized, parenthesized)
            }
    except PARSE_ERRORS:
        return parenthesized
    return unparenthesized if len(dumps) == 1 else parenthesized


def _find_enclosing_statement(node: cst.CSTNode, parents: Mapping[cst.CSTNode, cst.CSTNode]) -> cst.CSTNode:
    # An `elif` is an `If` node too, but nothing can stand between it and the `if` that it continues.
    while not isinstance(node, cst.BaseSmallStatement | cst.BaseStatement) or isinstance(
        parents[node], cst.If
    ):
        node = parents[node]
    line = parents[node]
    return line if isinstance(line, cst.SimpleStatementLine) and line.body[-1] is node else node


class _EditTransformer(cst.CSTTransformer):
    def __init__(
        self,
        replacements: Mapping[cst.CSTNode, cst.BaseExpression],
        additions: Mapping[cst.CSTNode, list[cst.BaseStatement]],
    ) -> None:
        self._replacements = replacements
        self._additions = additions

    def on_leave(  # type: ignore[override]
        self, original_node: cst.CSTNode, updated_node: cst.CSTNode
    ) -> cst.CSTNode | cst.FlattenSentinel[cst.CSTNode]:
        added = self._additions.get(original_node)
        if added is None:
            return self._replacements.get(original_node, updated_node)
        if not isinstance(original_node, cst.BaseSmallStatement):
            return cst.FlattenSentinel([updated_node, *added])
        # The statement shares its line, as in `if accept: x = proposed`, so the additions join that line.
        lines = [line for line in added if isinstance(line, cst.SimpleStatementLine)]
        if len(lines) < len(added):
            raise SourceError("a block cannot be added to a line that holds several statements")
        return cst.FlattenSentinel([updated_node, *(small for line in lines for small in line.body)])
