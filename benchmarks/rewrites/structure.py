"""Refactorings that preserve behavior."""

import ast
import copy
from itertools import count

from benchmarks.rewrites.syntax import (
    COMPREHENSIONS,
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    MAIN,
    apply_to_each_file,
    build_expression,
    build_statement,
    contains_node,
    find_blocks,
    find_bound_names,
    find_free_names,
    find_local_names,
    find_nodes,
    find_read_names,
    replace_nodes,
    unparse_tree,
)

_SCOPE_DEPENDENT_NODES = (ast.Return, ast.Yield, ast.YieldFrom, ast.Global, ast.Nonlocal, ast.NamedExpr)
_CONDITIONALLY_EVALUATED_NODES = (*COMPREHENSIONS, ast.Lambda, ast.IfExp, ast.BoolOp)
_SIMPLE_STATEMENTS = (ast.Assign, ast.AugAssign, ast.Return, ast.Expr)


def _find_variables(tree):
    stored = {item.id for item in find_nodes(tree, ast.Name) if isinstance(item.ctx, ast.Store)}
    inner = {item.name for item in find_nodes(tree, DEFINITIONS) if item not in tree.body}
    return stored | inner | {item.arg for item in find_nodes(tree, ast.arg)}


def _insert_functions(tree, functions):
    index = next(
        (index for index, item in enumerate(tree.body) if index and not isinstance(item, IMPORTS)), 0
    )
    tree.body[index:index] = functions


@apply_to_each_file
def extract_expressions(tree):
    """Each computed value in a loop or a function gets a function of its own."""
    variables, helpers = _find_variables(tree), []
    parents = list(find_nodes(tree, (ast.For, ast.While, ast.FunctionDef)))
    for item in dict.fromkeys(find_nodes(parents, (ast.Assign, ast.AugAssign, ast.If))):
        field = "test" if isinstance(item, ast.If) else "value"
        value = getattr(item, field)
        if isinstance(value, ast.BinOp | ast.Call | ast.Compare) and not contains_node(
            value, _SCOPE_DEPENDENT_NODES
        ):
            call = f"part_{len(helpers)}({', '.join(sorted(find_read_names(value) & variables))})"
            helpers.append(build_statement("def {call}: return {value}", call=call, value=value))
            setattr(item, field, build_expression(call))
    _insert_functions(tree, helpers)


def _find_live_inputs(block, known=frozenset()):
    """The names that statements may read before they set them."""
    needed, known = set(), set(known)
    for item in block:
        if isinstance(item, ast.If):
            needed |= (
                (find_read_names(item.test) - known)
                | _find_live_inputs(item.body, known)
                | _find_live_inputs(item.orelse, known)
            )
            known |= find_bound_names(item.body) & find_bound_names(item.orelse)
        elif isinstance(item, ast.For):
            needed |= (find_read_names(item.iter) - known) | _find_live_inputs(
                item.body, known | find_bound_names(item.target)
            )
        else:
            needed |= find_read_names(item) - known
            known |= find_bound_names(item)
    return needed


@apply_to_each_file
def extract_loop_bodies(tree):
    """The body of each innermost loop becomes a function, which takes and returns the live variables."""
    variables, helpers = _find_variables(tree), []
    for scope in [tree, *find_nodes(tree, ast.FunctionDef)]:
        for loop in list(find_nodes(scope.body, ast.For, DEFINITIONS)):
            body = loop.body
            if contains_node(body, (*_SCOPE_DEPENDENT_NODES, ast.For, ast.Break, ast.Continue)):
                continue
            loop.body = []
            outputs = find_bound_names(body) & (_find_live_inputs(body) | find_read_names(scope.body))
            always_assigned = find_bound_names([item for item in body if isinstance(item, ast.Assign)])
            inputs = (_find_live_inputs(body) | (outputs - always_assigned)) & variables
            call, results = f"pass_{len(helpers)}({', '.join(sorted(inputs))})", ", ".join(sorted(outputs))
            helpers.append(build_statement(f"def {call}: return {results}"))
            helpers[-1].body[:0] = body
            loop.body = [build_statement(f"{results} = {call}" if results else call)]
    _insert_functions(tree, helpers)


def _can_be_inlined(function):
    *steps, last = function.body
    return (
        isinstance(last, ast.Return)
        and last.value
        and not contains_node(steps, _SCOPE_DEPENDENT_NODES)
        and not contains_node(function.body, FUNCTIONS)
        and not (
            function.decorator_list or function.args.vararg or function.args.kwarg or function.args.kwonlyargs
        )
        and function.name not in find_read_names(function.body)
    )


def _expand_call(function, call, suffix):
    """The statements that do what the call does, and the expression for its result."""
    parameters = [item.arg for item in function.args.args]
    arguments = dict(zip(reversed(parameters), reversed(function.args.defaults), strict=False))
    arguments |= dict(zip(parameters, call.args, strict=False)) | {
        item.arg: item.value for item in call.keywords
    }
    body, local_variables = copy.deepcopy(function.body), find_local_names(function)
    for use in list(find_free_names(body)):
        use.id += suffix if use.id in local_variables else ""
    passed = [
        build_statement("{name} = {value}", name=name + suffix, value=arguments[name]) for name in parameters
    ]
    return [*passed, *body[:-1]], body[-1].value


def inline_functions(script):
    """Calls of a top-level function with one `return` are replaced by its body."""
    tree, numbers = ast.parse(script[MAIN]), count()
    called = find_read_names(tree.body)
    for function in [item for item in tree.body if isinstance(item, ast.FunctionDef)]:
        if _can_be_inlined(function):
            needed = find_read_names(function.body) - find_local_names(function)
            shadowing = [
                item for item in find_nodes(tree, ast.FunctionDef) if find_local_names(item) & needed
            ]
            excluded = set(find_nodes(shadowing, ast.stmt))
            for block in find_blocks(tree):
                block[:] = [
                    new
                    for old in block
                    for new in ([old] if old in excluded else _inline_calls(old, function, numbers))
                ]
            if function.name not in find_read_names(tree.body) and function.name in called:
                tree.body.remove(function)
    return {**script, MAIN: unparse_tree(tree)}


def _inline_calls(parent, function, numbers):
    root = (
        parent.test
        if isinstance(parent, ast.If)
        else parent
        if isinstance(parent, _SIMPLE_STATEMENTS)
        else []
    )
    before = []
    for call in list(find_nodes(root, ast.Call, _CONDITIONALLY_EVALUATED_NODES))[::-1]:
        is_spread = contains_node(call.args, ast.Starred) or any(item.arg is None for item in call.keywords)
        if getattr(call.func, "id", None) == function.name and not is_spread:
            steps, result = _expand_call(function, call, f"_{next(numbers)}")
            before += steps
            replace_nodes(parent, {call: result}.get)
    return [*before, parent]


def wrap_in_class(script):
    """Top-level functions become methods, top-level variables attributes, and the rest a `run` method."""
    tree = ast.parse(script[MAIN])
    outside = [item for item in tree.body if isinstance(item, (*IMPORTS, ast.ClassDef))]
    inside = [item for item in tree.body if item not in outside]
    methods = [item for item in inside if isinstance(item, ast.FunctionDef)]
    nested = [item for item in find_nodes(inside, IMPORTS + DEFINITIONS, DEFINITIONS) if item not in methods]
    members = find_bound_names(inside) - find_bound_names(nested)
    in_headers = find_read_names([item.args for item in methods])
    if (
        members & (find_read_names(outside) | in_headers)
        or contains_node(tree, ast.Global)
        or any(m.decorator_list for m in methods)
    ):
        return script
    run = build_statement("def run_study(study): pass")
    run.body = [item for item in inside if item not in methods] or run.body
    uses = {use: build_expression(f"study.{use.id}") for use in find_free_names(inside) if use.id in members}
    for method in methods:
        method.args.args.insert(0, ast.arg("study"))
    parent = build_statement("class Study: pass")
    parent.body = [*methods, run]
    tree.body = [*outside, replace_nodes(parent, uses.get), build_statement("Study().run_study()")]
    return {**script, MAIN: unparse_tree(tree)}


def move_to_module(script):
    """The definitions, with what precedes them, go to a module that the rest imports."""
    body = ast.parse(script[MAIN]).body
    for split_index in range(len(body) - 1, 0, -1):
        moved, rest = body[:split_index], body[split_index:]
        late = find_read_names([item for item in moved if isinstance(item, DEFINITIONS)]) & find_bound_names(
            rest
        )
        if isinstance(moved[-1], DEFINITIONS) and not late and not contains_node(moved, ast.Global):
            imports = [item for item in moved if isinstance(item, IMPORTS)]
            if shared := sorted(
                (find_bound_names(moved) - find_bound_names(imports)) & find_read_names(rest)
            ):
                link = build_statement(f"from moved_out import {', '.join(shared)}")
                return {
                    **script,
                    "moved_out.py": unparse_tree(ast.Module(moved, [])),
                    MAIN: unparse_tree(ast.Module([*imports, link, *rest], [])),
                }
    return script
