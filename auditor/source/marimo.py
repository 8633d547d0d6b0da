"""Converts a marimo notebook to a script that calls its cells, preserving line numbers.

Each cell is a function whose parameters are the variables that it reads from other cells, and which returns
the variables that it defines. marimo runs the cells in dependency order, not in file order.
"""

import re
lazy import ast
lazy from graphlib import CycleError, TopologicalSorter

lazy from auditor.source.parsing import try_parse_code

_APP_ASSIGNMENT = re.compile(r"^(\w+) = (?:marimo|mo)\.App\(", re.MULTILINE)
_FUNCTION_NAME = re.compile(r"(?:async\s+)?def\s+\w+")


def convert_marimo_notebook(code: str) -> str:
    """Return `code` as a script, or unchanged if it is not a valid marimo notebook."""
    assignment = _APP_ASSIGNMENT.search(code) if ".App(" in code else None
    if assignment is None or (tree := try_parse_code(code)) is None:
        return code
    app, lines = assignment[1], code.removesuffix("\n").split("\n")
    cells: dict[str, ast.FunctionDef | ast.AsyncFunctionDef] = {}
    for node in tree.body:
        if isinstance(node, ast.With) and _get_app_attribute(node.items[0].context_expr, app) == "setup":
            if node.body[0].lineno == node.lineno + 1:
                lines[node.lineno - 1] = "if True:"
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and node.decorator_list:
            decorator = node.decorator_list[0]
            if attribute := _get_app_attribute(decorator, app):
                for index in range(decorator.lineno - 1, decorator.end_lineno or 0):
                    lines[index] = ""
            if attribute == "cell" and not isinstance(node, ast.ClassDef):
                name = f"_cell_{node.lineno}"
                lines[node.lineno - 1] = _FUNCTION_NAME.sub(f"def {name}", lines[node.lineno - 1], count=1)
                cells[name] = node
    return "\n".join([*lines, "; ".join(_build_cell_calls(cells)), ""])


def _get_app_attribute(node: ast.expr, app: str) -> str | None:
    """Return `name` if `node` is `app.name` or `app.name(...)`."""
    match node.func if isinstance(node, ast.Call) else node:
        case ast.Attribute(value=ast.Name(id=owner), attr=name) if owner == app:
            return name
    return None


def _build_cell_calls(cells: dict[str, ast.FunctionDef | ast.AsyncFunctionDef]) -> list[str]:
    inputs = {name: [argument.arg for argument in cell.args.args] for name, cell in cells.items()}
    outputs = {name: _get_returned_names(cell.body[-1]) for name, cell in cells.items()}
    producers = {variable: name for name, variables in outputs.items() for variable in variables}
    dependencies = {
        name: [producers[variable] for variable in variables if variable in producers]
        for name, variables in inputs.items()
    }
    try:
        order = list(TopologicalSorter(dependencies).static_order())
    except CycleError:
        order = list(cells)
    return [
        (f"{', '.join(outputs[name])}, = " if outputs[name] else "") + f"{name}({', '.join(inputs[name])})"
        for name in order
    ]


def _get_returned_names(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Return(value=ast.Tuple(elts=elements)):
            return [element.id if isinstance(element, ast.Name) else "_" for element in elements]
    return []
