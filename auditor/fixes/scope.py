"""The statements of one function or module, with the names that each one reads and writes."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import libcst as cst
from libcst.helpers import get_full_name_for_node

from auditor.source.syntax import iterate_children, walk_syntax

if TYPE_CHECKING:
    from auditor.source.module import SourceModule

_INDEXERS = ("loc", "iloc", "at", "iat", "values")
_STATEMENTS = (cst.BaseSmallStatement, cst.BaseCompoundStatement)


class StatementScope:
    """Positions are numbered in source order: the statement at index i lies between 2i and 2i + 1."""

    def __init__(self, module: SourceModule, function: cst.FunctionDef | None) -> None:
        self.module, self.function = module, function
        body = module.get_function_body(function).body if function else module.get_statements()
        self.statements = [statement for node in body for statement in _flatten_statements(node)]
        self._order = {statement: 2 * index for index, statement in enumerate(self.statements)}

    def __contains__(self, statement: cst.CSTNode) -> bool:
        return statement in self._order

    def get_position_before(self, statement: cst.CSTNode) -> int:
        return self._order[statement]

    def get_position_after(self, statement: cst.CSTNode) -> int:
        return self._order[statement] + 1

    @cached_property
    def parameters(self) -> list[str]:
        declared = iterate_children(self.function.params) if self.function else ()
        return [node.name.value for node in declared if isinstance(node, cst.Param)]

    def find_bindings(self, name: str) -> list[cst.CSTNode]:
        return [
            statement
            for statement in self.statements
            if name in find_written_names(statement, names_only=True)
        ]

    def is_local(self, name: str) -> bool:
        return name in self.parameters or bool(self.find_bindings(name))

    def is_unchanged(self, read: Collection[str], first: int, second: int) -> bool:
        """Return whether none of `read` is written between two positions, or in a loop around only the later
        one.
        """
        low, high = sorted((first, second))
        between = self.statements[(low + 1) // 2 : (high + 1) // 2]
        for loop in set(self.find_enclosing_loops(self.statements[high // 2])) - set(
            self.find_enclosing_loops(self.statements[low // 2])
        ):
            between += _flatten_statements(loop)
        return all(find_written_names(statement).isdisjoint(read) for statement in between)

    def find_enclosing_loops(self, statement: cst.CSTNode) -> list[cst.CSTNode]:
        return [
            node
            for node in self.module.iterate_ancestors(statement)
            if isinstance(node, cst.For | cst.While) and node in self
        ]

    def dominates(self, earlier: cst.CSTNode, later: cst.CSTNode) -> bool:
        """Return whether `earlier` has always run when `later` runs."""
        return self.get_position_before(earlier) <= self.get_position_before(later) and self.get_block(
            earlier
        ) in self.module.iterate_ancestors(later)

    def get_block(self, statement: cst.CSTNode) -> cst.CSTNode:
        return next(
            node
            for node in self.module.iterate_ancestors(statement)
            if not isinstance(node, cst.SimpleStatementLine)
        )

    def find_previous_statement(self, statement: cst.CSTNode) -> cst.CSTNode | None:
        """Return the statement that precedes `statement` in its block."""
        block = self.get_block(statement)
        earlier = reversed(self.statements[: self.get_position_before(statement) // 2])
        return (
            None
            if isinstance(block, cst.If)
            else next((node for node in earlier if self.get_block(node) is block), None)
        )

    def list_imports(self) -> Iterator[tuple[str, str]]:
        """Yield the qualified and the local name of each import whose local name is not rebound."""
        for statement in self.statements:
            for qualified_name, local in _list_imported_names(statement):
                meanings = {
                    node
                    for other in self.find_bindings(local.partition(".")[0])
                    for node in [*_list_imported_names(other)] or [("", local)]
                }
                if all(meaning == qualified_name for meaning, name in meanings if name == local):
                    yield qualified_name, local


def _flatten_statements(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    if isinstance(node, _STATEMENTS):
        yield node
    if not isinstance(node, cst.BaseSmallStatement | cst.BaseExpression | cst.FunctionDef | cst.ClassDef):
        for child in iterate_children(node):
            yield from _flatten_statements(child)


def _list_imported_names(statement: cst.CSTNode) -> Iterator[tuple[str, str]]:
    if isinstance(
        statement, cst.Import | cst.ImportFrom | cst.LazyImport | cst.LazyImportFrom
    ) and not isinstance(statement.names, cst.ImportStar):
        source = getattr(statement, "module", None)
        prefix = "." * len(getattr(statement, "relative", ())) + (
            f"{get_full_name_for_node(source)}." if source else ""
        )
        for alias in statement.names:
            yield prefix + alias.evaluated_name, alias.evaluated_alias or alias.evaluated_name


def find_targets(statement: cst.CSTNode) -> list[cst.BaseExpression]:
    match statement:
        case cst.Assign():
            pending: list[cst.BaseExpression] = [node.target for node in statement.targets]
        case cst.AugAssign() | cst.AnnAssign() | cst.For() | cst.Del():
            pending = [statement.target]
        case cst.With():
            pending = [node.asname.name for node in statement.items if node.asname]
        case cst.FunctionDef() | cst.ClassDef():
            return [statement.name]
        case _:
            pending = []
    head = (
        statement if isinstance(statement, cst.BaseSmallStatement) else getattr(statement, "test", cst.Pass())
    )
    pending += [node.target for node in walk_syntax(head) if isinstance(node, cst.NamedExpr)]
    targets = []
    while pending:
        target = pending.pop(0)
        if isinstance(target, cst.Tuple | cst.List):
            pending += [node.value for node in target.elements]
        else:
            targets.append(target)
    return targets


def find_written_names(statement: cst.CSTNode, *, names_only: bool = False) -> set[str]:
    """Return the bases that `statement` writes or, with `names_only`, the plain names that it binds."""
    targets = (node for node in find_targets(statement) if not names_only or isinstance(node, cst.Name))
    return {
        *map(get_base, targets),
        *(local.partition(".")[0] for _, local in _list_imported_names(statement)),
    }


def get_base(lvalue: cst.BaseExpression) -> str:
    """Return the name or attribute that `lvalue` indexes: `self.data` for `self.data.loc[rows, "x"]`."""
    match lvalue:
        case cst.Name():
            return lvalue.value
        case cst.Subscript(value=cst.Attribute(value=inner, attr=cst.Name(value=indexer))) if (
            indexer in _INDEXERS
        ):
            return get_base(inner)
        case cst.Subscript():
            return get_base(lvalue.value)
        case cst.Attribute():
            return f"{get_base(lvalue.value)}.{lvalue.attr.value}"
    return "?"


def find_read_names(expression: cst.CSTNode) -> set[str]:
    """Return the names and dotted attributes that `expression` reads."""
    match expression:
        case cst.Name():
            return {expression.value}
        case cst.Attribute():
            return {get_base(expression), *find_read_names(expression.value)}
        case cst.Arg():
            return find_read_names(expression.value)
        case cst.Lambda():
            return find_read_names(expression.body) - find_read_names(expression.params)
    return {name for child in iterate_children(expression) for name in find_read_names(child)}
