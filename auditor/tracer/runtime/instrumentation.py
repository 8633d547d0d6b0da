"""Rewrites project code so that calls, operators, subscripts and loops pass through one hooks object."""

import ast
import copy
from dataclasses import dataclass
from types import CodeType

from auditor.findings import Span
from auditor.source.text import SourceText

# The name in `builtins` under which instrumented code finds the hooks.
HOOKS_NAME = "__auditor__"

# These read the frame of their caller.
_FRAME_BUILTINS = frozenset({"super", "locals", "globals", "vars", "eval", "exec", "dir"})
_OPERATOR_NAMES: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_UNSAFE_IN_CONDITION = (ast.Call, ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom, ast.Subscript)


@dataclass(frozen=True)
class Site:
    """An instrumented expression or loop."""

    span: Span
    # The file name and the first line, as a code object has them.
    position: tuple[str, int]
    # For a loop: the body neither reads data by the loop variable nor passes that variable to a function.
    ignores_variable: bool = False
    # For a loop: the body can leave it early, so its length may be a bound on attempts.
    has_exit: bool = False


class Instrumenter:
    """Compiles source text with hooks, and numbers the sites of all files consecutively."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        self.code_by_filename: dict[str, CodeType] = {}

    def compile_text(self, text: SourceText, filename: str) -> CodeType:
        if filename not in self.code_by_filename:
            tree = ast.parse(text.code, filename)
            _Transformer(text, filename, self.sites).visit(tree)
            self.code_by_filename[filename] = compile(
                ast.fix_missing_locations(tree),
                filename,
                "exec",
                flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT,
                dont_inherit=True,
            )
        return self.code_by_filename[filename]


class _Transformer(ast.NodeTransformer):
    def __init__(self, text: SourceText, filename: str, sites: list[Site]) -> None:
        self._text, self._filename, self._sites = text, filename, sites

    def _build_hook(self, name: str, node: ast.expr, *arguments: ast.expr, **flags: bool) -> ast.Call:
        first, last = self._text.lines[node.lineno - 1], self._text.lines[(node.end_lineno or 0) - 1]
        # `ast` counts columns in bytes.
        column = len(first.encode()[: node.col_offset].decode(errors="ignore"))
        end_column = len(last.encode()[: node.end_col_offset].decode(errors="ignore"))
        self._sites.append(
            Site(
                self._text.create_span(node.lineno, column, node.end_lineno or 0, end_column),
                (self._filename, node.lineno),
                **flags,
            )
        )
        hook = ast.Attribute(ast.Name(HOOKS_NAME), name)
        return ast.copy_location(ast.Call(hook, [ast.Constant(len(self._sites) - 1), *arguments]), node)

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.pattern | ast.TypeAlias | ast.type_param):
            return node
        # Annotations are evaluated lazily, by libraries that expect them unchanged.
        annotations = {name: getattr(node, name) for name in ("annotation", "returns") if hasattr(node, name)}
        vars(node).update(dict.fromkeys(annotations))
        result: ast.AST = super().visit(node)
        vars(node).update(annotations)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            node.decorator_list = [
                self._build_hook("bind_decorator", item, item) for item in node.decorator_list
            ]
        if isinstance(node, ast.ListComp):
            return self._build_hook("observe_list", node, node)
        return result

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in _FRAME_BUILTINS:
            return node
        call = self._build_hook("call", node, node.func, *node.args)
        call.keywords = node.keywords
        return call

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        name = _OPERATOR_NAMES.get(type(node.op))
        return (
            self._build_hook("apply_operator", node, ast.Constant(name), node.left, node.right)
            if name
            else node
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub) and not isinstance(node.operand, ast.Constant):
            return self._build_hook("apply_operator", node, ast.Constant("neg"), node.operand)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        name = _OPERATOR_NAMES.get(type(node.ops[0]))
        if name is None or len(node.ops) > 1:
            return node
        return self._build_hook("compare", node, ast.Constant(name), node.left, node.comparators[0])

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        name = _OPERATOR_NAMES.get(type(node.op))
        self.generic_visit(node)
        if name is None or not isinstance(node.target, ast.Name):
            return node
        operands = ast.Constant(f"i{name}"), ast.Name(node.target.id), node.value
        value = self._build_hook("apply_operator", node.value, *operands)
        return ast.copy_location(ast.Assign([node.target], value), node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            is_literal = not any(isinstance(part, ast.Name) for part in ast.walk(node.slice))
            return self._build_hook("load_item", node, node.value, node.slice, ast.Constant(is_literal))
        if isinstance(node.ctx, ast.Store):
            node.value = self._build_hook("wrap_target", node, node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            node.value = self._build_hook("wrap_target", node, node.value)
        return node

    def visit_For(self, node: ast.For) -> ast.stmt:
        names = {item.id for item in ast.walk(node.target) if isinstance(item, ast.Name)}
        flags = {
            "ignores_variable": not any(_reads_variable(statement, names) for statement in node.body),
            "has_exit": bool(node.orelse) or _has_exit(node),
        }
        conditions = _build_conditions(node)
        self.generic_visit(node)
        node.iter = self._build_hook("iterate", node.iter, node.iter, conditions, **flags)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        self.generic_visit(node)
        if not node.is_async:
            node.iter = self._build_hook("iterate", node.iter, node.iter, ast.Constant(None))
        return node

    def visit_While(self, node: ast.While) -> ast.stmt:
        is_counted = isinstance(node.test, ast.Compare) and isinstance(node.test.ops[0], ast.Lt | ast.LtE)
        self.generic_visit(node)
        if node.orelse:
            return node
        test = ast.If(self._build_hook("is_loop_finished", node.test, node.test), [ast.Break()])
        iterations = self._build_hook(
            "iterate_forever", node.test, has_exit=not is_counted or _has_exit(node)
        )
        loop = ast.For(ast.Name(f"{HOOKS_NAME}iteration__", ast.Store()), iterations, [test, *node.body])
        return ast.copy_location(loop, node)


def _reads_variable(node: ast.AST, names: set[str]) -> bool:
    """Return whether `node` uses one of `names` other than in a condition, a message or a store's index."""
    match node:
        case ast.Name(id=name, ctx=ast.Load()):
            return name in names
        case ast.JoinedStr() | ast.Subscript(ctx=ast.Store()) | ast.Call(func=ast.Name(id="print")):
            return False
        case ast.Compare() if not any(isinstance(item, _UNSAFE_IN_CONDITION) for item in ast.walk(node)):
            return False
    return any(_reads_variable(child, names) for child in ast.iter_child_nodes(node))


def _has_exit(node: ast.AST) -> bool:
    return any(
        isinstance(child, ast.Break | ast.Return)
        or (not isinstance(child, ast.For | ast.While | ast.FunctionDef) and _has_exit(child))
        for child in ast.iter_child_nodes(node)
    )


def _build_conditions(loop: ast.For) -> ast.expr:
    """Build a function of the loop variable that evaluates the body's conditions on it, such as a burn-in."""
    if not isinstance(loop.target, ast.Name):
        return ast.Constant(None)
    variable = loop.target.id

    def is_condition(node: ast.expr) -> bool:
        parts = list(ast.walk(node))
        return any(isinstance(part, ast.Name) and part.id == variable for part in parts) and not any(
            isinstance(part, _UNSAFE_IN_CONDITION)
            # A setting looked up by a constant key does not change between iterations.
            and not (isinstance(part, ast.Subscript) and isinstance(part.slice, ast.Constant))
            for part in parts
        )

    conditions: list[ast.expr] = []
    pending: list[ast.AST] = list(loop.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.If) and is_condition(node.test):
            conditions.append(ast.UnaryOp(ast.Not(), copy.deepcopy(node.test)))
            pending += [*node.body, *node.orelse]
        elif isinstance(node, ast.Compare) and is_condition(node):
            conditions.append(ast.UnaryOp(ast.Not(), copy.deepcopy(node)))
        else:
            pending += ast.iter_child_nodes(node)
    if not conditions:
        return ast.Constant(None)
    return ast.Lambda(ast.arguments(args=[ast.arg(variable)]), ast.Tuple(conditions))
