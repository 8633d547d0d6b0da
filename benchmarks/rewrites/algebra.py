"""Algebraically equivalent rewrites. Each function returns a node's replacement, or `None`."""

import ast

from benchmarks.rewrites.syntax import (
    UNIFORM_DRAWS,
    apply_to_each_file,
    build_expression,
    build_statement,
    contains_node,
    find_bound_names,
    find_calls,
    find_read_names,
    get_callee_name,
    replace_nodes,
)

_MIRRORED = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}


def _get_numpy_function(node):
    """The name of the numpy function that a node calls with plain arguments."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="np"), attr=name), keywords=[]):
            return name
    return None


def _replace_operator(node):
    match node:
        case ast.BinOp(left=a, op=ast.Pow(), right=ast.Constant(value=2)) if not contains_node(a, ast.Call):
            return build_expression("{a} * {a}", a=a)
        case ast.BinOp(left=a, op=ast.Sub(), right=b) if not contains_node(node, (ast.Set, ast.Compare)):
            return build_expression("{a} + -1 * {b}", a=a, b=b)
        case ast.BinOp(left=a, op=ast.Div(), right=b):
            return build_expression("{a} * (1 / {b})", a=a, b=b)
        case ast.BinOp(left=a, op=ast.Mult(), right=b) if not (
            contains_node(a, ast.Call) and contains_node(b, ast.Call)
        ):
            return build_expression("{b} * {a}", a=a, b=b)
        case ast.Compare(left=a, ops=[op], comparators=[b]) if type(op) in _MIRRORED:
            return ast.Compare(b, [_MIRRORED[type(op)]()], [a])
    return None


def _replace_function(node):
    match node, _get_numpy_function(node):
        case ast.BinOp(left=a, op=ast.Pow(), right=ast.Constant(value=2)), _:
            return build_expression("np.square({a})", a=a)
        case ast.BinOp(left=a, op=ast.MatMult(), right=b), _:
            return build_expression("np.matmul({a}, {b})", a=a, b=b)
        case ast.Call(args=[a]), "sqrt":
            return build_expression("np.power({a}, 0.5)", a=a)
        case ast.Call(args=[a]), "log1p":
            return build_expression("np.log(1 + {a})", a=a)
        case ast.Call(args=[a]), "expm1":
            return build_expression("np.exp({a}) - 1", a=a)
        case ast.Call(args=[test, a, b]), "where" if not (
            contains_node(a, ast.Call) and contains_node(b, ast.Call)
        ):
            return build_expression("np.where(np.logical_not({test}), {b}, {a})", test=test, a=a, b=b)
        case ast.Call(args=[a, low, high]), "clip" if "None" not in ast.unparse(node):
            return build_expression("np.minimum(np.maximum({a}, {low}), {high})", a=a, low=low, high=high)
    return None


def _replace_probability(node):
    match node:
        case ast.Compare(left=ast.Call(args=[draw]) as left, ops=[ast.Lt()], comparators=[ratio]) if (
            get_callee_name(left) == "log" and find_calls(draw, UNIFORM_DRAWS)
        ):
            return build_expression("{draw} < np.exp(np.minimum(0, {ratio}))", draw=draw, ratio=ratio)
        case ast.Call(func=ast.Attribute(value=owner, attr="logpdf"), args=[x, mean, sd], keywords=[]) if (
            ast.unparse(owner).endswith("norm") and "log" not in ast.unparse(owner)
        ):
            density = "-0.5 * (({x} - {mean}) / {sd}) ** 2 - np.log({sd}) - 0.5 * np.log(2 * np.pi)"
            return build_expression(density, x=x, mean=mean, sd=sd)
        case ast.Call(func=ast.Attribute(value=rng, attr="normal"), args=[mean, sd, size], keywords=[]):
            return build_expression(
                "{mean} + {sd} * {rng}.standard_normal({size})", mean=mean, sd=sd, rng=rng, size=size
            )
        case ast.Call(args=[x], keywords=[]) if get_callee_name(node) == "expit":
            return build_expression("1 / (1 + np.exp(-{x}))", x=x)
    return None


def _create_rewrite(change):
    @apply_to_each_file
    def rewrite(tree):
        replace_nodes(tree, change)
        if "np" in find_read_names(tree) - find_bound_names(tree.body):
            tree.body.insert(0, build_statement("import numpy as np"))

    return rewrite


rewrite_operators = _create_rewrite(_replace_operator)
rewrite_functions = _create_rewrite(_replace_function)
rewrite_probabilities = _create_rewrite(_replace_probability)
