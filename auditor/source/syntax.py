"""Fast traversal of libcst trees."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from functools import cache

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

PARSE_ERRORS = (cst.ParserSyntaxError, cst.CSTValidationError, SyntaxError)


def compute_positions(tree: cst.Module) -> Mapping[cst.CSTNode, CodeRange]:
    return MetadataWrapper(tree, unsafe_skip_copy=True).resolve(PositionProvider)


def iterate_children(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """Yield the children of `node` except whitespace. This is much faster than `node.children`."""
    for name in _get_child_fields(type(node)):
        value = getattr(node, name)
        for child in value if isinstance(value, list | tuple) else (value,):
            if _is_node_type(type(child)):  # type: ignore[arg-type]
                yield child


def walk_syntax(root: cst.CSTNode) -> Iterator[cst.CSTNode]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += iterate_children(node)


def compute_parents(root: cst.CSTNode) -> dict[cst.CSTNode, cst.CSTNode]:
    parents, pending = {}, [root]
    while pending:
        node = pending.pop()
        for child in iterate_children(node):
            parents[child] = node
            pending.append(child)
    return parents


@cache
def _get_child_fields(node_type: type[cst.CSTNode]) -> tuple[str, ...]:
    formatting_fields = ("whitespace", "lines", "header", "footer")
    return tuple(
        field.name for field in fields(node_type) if not any(word in field.name for word in formatting_fields)
    )


@cache
def _is_node_type(node_type: type) -> bool:
    return issubclass(node_type, cst.CSTNode)
