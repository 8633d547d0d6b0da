"""Introduces one fault into a correct script. Each operator yields dicts from nodes to their replacements."""

import ast
import copy
import re
from itertools import pairwise

from benchmarks.rewrites.syntax import (
    UNIFORM_DRAWS,
    build_expression,
    contains_node,
    find_blocks,
    find_calls,
    find_nodes,
    find_read_names,
    get_callee_name,
    replace_nodes,
    unparse_tree,
)

_DENSITIES = {"logpdf", "logpmf"}
_DRAWS = UNIFORM_DRAWS | {"normal", "standard_normal", "lognormal", "gamma", "binomial", "poisson", "rvs"}
_MISSING_TESTS = {"isna", "isnan", "isnull"}
_OTHER_TRANSFORM = {"log": "log10", "log10": "log", "log2": "log", "log1p": "log"}

OPERATORS = {}


def _register_operator(family):
    def register(operator):
        OPERATORS[operator.__name__.replace("_", "-")] = family, operator
        return operator

    return register


def _find_acceptance_tests(tree):
    """Comparisons of the form `log(uniform) < ratio`, or `uniform < exp(ratio)` with or without a cap."""
    return [
        test
        for test in find_nodes(tree, ast.Compare)
        if isinstance(test.ops[0], ast.Lt | ast.LtE)
        and find_calls(test.left, UNIFORM_DRAWS)
        and (
            get_callee_name(test.left) == "log"
            or get_callee_name(test.comparators[0]) in ("exp", "min", "minimum")
        )
    ]


def _find_log_scale_tests(tree):
    return [test for test in _find_acceptance_tests(tree) if get_callee_name(test.left) == "log"]


def _find_acceptance_branches(tree):
    """Each `if` on an accept test, with the statements before and after it."""
    tests = set(_find_acceptance_tests(tree))
    for block in find_blocks(tree):
        for index, item in enumerate(block):
            if isinstance(item, ast.If) and tests & set(find_nodes(item.test)):
                yield block[:index], item, block[index + 1 :]


def _find_blocks_before_tests(tree):
    tests = set(_find_acceptance_tests(tree))
    for block in find_blocks(tree):
        for index, item in enumerate(block):
            condition = item.test if isinstance(item, ast.If) else getattr(item, "value", None)
            if condition and tests & set(find_nodes(condition)):
                yield block[: index + 1]


def _find_random_walks(tree):
    """Yield each normal random-walk proposal before an acceptance test: its sum, center, draw and scale."""
    for steps in _find_blocks_before_tests(tree):
        for item in find_nodes(steps, ast.Assign):
            match item.value:
                case ast.BinOp(
                    left=center, op=ast.Add(), right=ast.Call(args=[ast.Constant(value=0), scale, *_]) as draw
                ) if get_callee_name(draw) in ("normal", "gauss") and not contains_node(center, ast.Call):
                    yield item.value, center, draw, scale


def _split_sum(value, sign=1):
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add | ast.Sub):
        return _split_sum(value.left, sign) + _split_sum(
            value.right, -sign if isinstance(value.op, ast.Sub) else sign
        )
    return [(sign, value)]


def _build_sum(addends):
    terms = (f"{'+' if sign > 0 else '-'} ({ast.unparse(term)})" for sign, term in addends)
    return ast.parse(" ".join(terms).removeprefix("+ ") or "0").body[0].value


def _find_jacobians(tree):
    """Sums that hold `log(a) - log(b)` or `log(a / b)` beside other terms, before an accept test."""
    for steps in _find_blocks_before_tests(tree):
        sums = [item.value for item in steps if isinstance(item, ast.Assign | ast.AugAssign)]
        for value in sums + [test.comparators[0] for test in _find_acceptance_tests(steps[-1])]:
            logs = [item for item in _split_sum(value) if get_callee_name(item[1]) == "log"]
            is_quotient = len(logs) == 1 and isinstance(getattr(logs[0][1].args[0], "op", None), ast.Div)
            if is_quotient or sorted(sign for sign, _ in logs) == [-1, 1]:
                yield value, [item for item in _split_sum(value) if item not in logs], logs


@_register_operator("MH")
def invert_ratio(tree):
    for test in _find_log_scale_tests(tree):
        yield {test.comparators[0]: build_expression("-{ratio}", ratio=test.comparators[0])}


@_register_operator("MH")
def flip_comparison(tree):
    for test in _find_acceptance_tests(tree):
        yield {test: ast.Compare(test.left, [ast.Gt()], test.comparators)}


@_register_operator("MH")
def clip_proposal(tree):
    for walk, *_ in _find_random_walks(tree) if "np" in find_read_names(tree) else ():
        yield {walk: build_expression("np.maximum({walk}, 0.5)", walk=walk)}


@_register_operator("MH")
def remove_log(tree):
    for test in _find_log_scale_tests(tree):
        yield {test.left: test.left.args[0]}


@_register_operator("MH")
def remove_jacobian(tree):
    for value, others, _ in _find_jacobians(tree):
        yield {value: _build_sum(others)}


@_register_operator("MH")
def invert_jacobian(tree):
    for value, others, logs in _find_jacobians(tree):
        yield {value: _build_sum(others + [(-sign, term) for sign, term in logs])}


@_register_operator("MH")
def scale_proposal_by_state(tree):
    for _, center, _, scale in _find_random_walks(tree):
        yield {scale: build_expression("{scale} * (0.3 + abs({centre})) ** 0.5", scale=scale, centre=center)}


@_register_operator("MH")
def add_proposal_drift(tree):
    for _, _, draw, scale in _find_random_walks(tree):
        yield {draw.args[0]: build_expression("0.5 * {scale}", scale=scale)}


@_register_operator("MH")
def skip_density_update(tree):
    for before, branch, _ in _find_acceptance_branches(tree):
        scored = {
            item.targets[0].id
            for item in find_nodes(before, ast.Assign)
            if isinstance(item.targets[0], ast.Name)
            and get_callee_name(item.value)
            and not find_calls(item.value, _DRAWS)
        } & find_read_names(branch.test)
        for item in find_nodes(branch.body, ast.Assign):
            if isinstance(item.value, ast.Name) and item.value.id in scored and len(branch.body) > 1:
                yield {item: ast.Pass()}
            elif isinstance(item.value, ast.Tuple) and getattr(item.value.elts[-1], "id", None) in scored:
                yield {item.value.elts[-1]: build_expression("{old}", old=item.targets[0].elts[-1])}


@_register_operator("MH")
def record_only_acceptances(tree):
    for _, branch, after in _find_acceptance_branches(tree):
        if after and isinstance(after[0], ast.Expr) and get_callee_name(after[0].value) == "append":
            moved = ast.If(branch.test, [*branch.body, copy.deepcopy(after[0])], branch.orelse)
            yield {branch: moved, after[0]: ast.Pass()}


@_register_operator("LIK")
def remove_factor(tree):
    """Remove one of two summed log densities. Without missing data, either would be a valid target."""
    for function in find_nodes(tree, ast.FunctionDef) if find_calls(tree, _MISSING_TESTS) else ():
        named = {
            ast.unparse(item.targets[0])
            for item in find_nodes(function, ast.Assign)
            if find_calls(item.value, _DENSITIES)
        }
        for result in find_nodes(function.body, ast.Return, ast.FunctionDef):
            terms = _split_sum(result.value)
            if len(terms) == 2 and all(
                sign > 0 and (find_calls(term, _DENSITIES) or ast.unparse(term) in named)
                for sign, term in terms
            ):
                yield from ({result.value: term} for _, term in terms)


@_register_operator("LIK")
def remove_outcome(tree):
    """Remove the outcome from a list of predictors, in a script with one analysis formula."""
    texts = (item.value for item in find_nodes(tree, ast.Constant) if isinstance(item.value, str))
    outcomes = {matches[1] for text in texts if (matches := re.match(r"(\w+) ~", text))}
    lists = [item for call in find_nodes(tree, ast.Call) for item in call.args if isinstance(item, ast.List)]
    for names in lists if len(outcomes) == 1 else ():
        kept = [item for item in names.elts if getattr(item, "value", None) not in outcomes]
        if 0 < len(kept) < len(names.elts):
            yield {names: ast.List(kept)}


def _get_column_key(node):
    """The key of `frame["key"]`, `matrix[rows, 2]` or `self.key`."""
    match node:
        case ast.Subscript(slice=ast.Constant(value=str(key)) | ast.Tuple(elts=[_, ast.Constant(value=key)])):
            return key
        case ast.Attribute(value=ast.Name(id="self"), attr=key):
            return key
    return None


def _find_derivations(roots):
    """Assignments that compute a column from other columns of its table: each with its key and sources."""
    for item in dict.fromkeys(find_nodes(roots, ast.Assign)):
        key = _get_column_key(item.targets[0])
        if key is None or find_calls(item.value, _DRAWS) or contains_node(item.value, ast.MatMult):
            continue
        table = find_read_names(item.targets[0].value)
        sources = {
            _get_column_key(part)
            for part in find_nodes(item.value)
            if _get_column_key(part) is not None and find_read_names(part.value) & table
        }
        if sources and key not in sources and contains_node(item.value, (ast.BinOp, ast.Compare)):
            yield item, key, sources


@_register_operator("PAS")
def skip_refresh(tree):
    keys = [_get_column_key(item.targets[0]) for item in find_nodes(tree, ast.Assign)]
    steps = [
        item
        for item in find_nodes(tree, (ast.For, ast.FunctionDef))
        if getattr(item, "name", "") != "__init__"
    ]
    for item, key, _ in _find_derivations(steps):
        if keys.count(key) > 1 or isinstance(key, int):
            yield {item: ast.Pass()}


@_register_operator("PAS")
def move_refresh_before_fill(tree):
    """Swap a fill with the refresh that follows it."""
    sources = {item: matches for item, _, matches in _find_derivations(tree)}
    for block in find_blocks(tree):
        for write, refresh in pairwise(block):
            fills = isinstance(write, ast.Assign) and getattr(write.value, "attr", None) != "nan"
            if fills and _get_column_key(write.targets[0]) in sources.get(refresh, ()):
                yield {write: copy.deepcopy(refresh), refresh: copy.deepcopy(write)}


def _find_deterministic_statements(tree):
    steps = find_nodes(tree, (ast.Assign, ast.Return))
    return [item for item in steps if not find_calls(item, _DRAWS)]


@_register_operator("TRF")
def change_formula_log(tree):
    for text in find_nodes(tree, ast.Constant):
        matches = isinstance(text.value, str) and re.search(r"~.*np\.(log\w*)\(", text.value)
        if matches and len(find_calls(_find_deterministic_statements(tree), {matches[1]})) > 0:
            yield {
                text: ast.Constant(
                    text.value.replace(f"np.{matches[1]}(", f"np.{_OTHER_TRANSFORM[matches[1]]}(")
                )
            }


@_register_operator("TRF")
def change_second_definition(tree):
    """Change a unit, cut point or knot that occurs exactly twice."""
    occurrences = {}
    for node in find_nodes(_find_deterministic_statements(tree), (ast.BinOp, ast.Compare, ast.Call)):
        for number in _find_defining_constants(node):
            if (
                isinstance(number, ast.Constant)
                and isinstance(number.value, int | float)
                and number.value > 2
            ):
                occurrences.setdefault(number.value, []).append(number)
    for numbers in occurrences.values():
        if len(numbers) == 2:
            yield {numbers[1]: ast.Constant(numbers[1].value * 1.1)}


def _find_defining_constants(node):
    match node, get_callee_name(node):
        case ((ast.BinOp(op=ast.Div(), right=number) | ast.Compare(comparators=[number])), _):
            return [number]
        case ast.Call(args=[ast.BinOp(op=ast.Sub(), right=knot), *_]), "maximum" | "clip":
            return [knot]
        case ast.Call(args=[_, ast.List(elts=cuts), *_]), "digitize" | "cut":
            return cuts
    return []


@_register_operator("TRF")
def break_back_transform(tree):
    forward = find_calls(_find_deterministic_statements(tree), {"log1p"})
    for node in find_nodes(tree, (ast.Call, ast.BinOp)) if forward else ():
        match node:
            case _ if node.lineno < forward[0].lineno:
                continue
            case ast.Call(args=[value]) if get_callee_name(node) == "expm1":
                yield {node: build_expression("np.exp({value})", value=value)}
            case ast.BinOp(left=power, op=ast.Sub(), right=ast.Constant(value=1)) if (
                get_callee_name(power) == "exp"
            ):
                yield {node: power}


def _is_multiple_imputation(tree):
    """Distinguish multiple imputation from a single chain, which discards a burn-in."""
    burns_in = any(
        item.lower.value >= 10 for item in find_nodes(tree, ast.Slice) if isinstance(item.lower, ast.Constant)
    )
    return find_calls(tree, _MISSING_TESTS) and not burns_in


@_register_operator("FCS")
def skip_parameter_draw(tree):
    coefficients = find_calls(tree, {"multivariate_normal"})
    if len(coefficients) == 1 and _is_multiple_imputation(tree):
        yield {call: call.args[0] for call in coefficients + find_calls(tree, {"chisquare"})}


@_register_operator("FCS")
def skip_noise(tree):
    for item in find_nodes(tree, ast.Assign) if _is_multiple_imputation(tree) else ():
        if isinstance(item.targets[0], ast.Subscript) and get_callee_name(item.value) == "normal":
            mean = item.value.args[:1]
            if contains_node(mean, ast.MatMult):
                yield {item.value: mean[0]}
    for option in find_nodes(tree, ast.keyword):
        if option.arg == "sample_posterior" and getattr(option.value, "value", None) is True:
            yield {option.value: ast.Constant(False)}


@_register_operator("FCS")
def make_seed_constant(tree):
    """Replace a seed that varies between imputations with a constant."""
    seeds = [call.args[0] for call in find_calls(tree, {"default_rng", "RandomState"}) if call.args]
    imputers = [call for call in find_nodes(tree, ast.Call) if get_callee_name(call) not in ("rvs", "sample")]
    seeds += [item.value for call in imputers for item in call.keywords if item.arg == "random_state"]
    repeated = set(find_nodes(list(find_nodes(tree, (ast.For, ast.FunctionDef)))))
    defaulted = set(find_nodes([item for item in find_nodes(tree, ast.FunctionDef) if item.args.defaults]))
    for seed in seeds:
        if find_read_names(seed) and seed in repeated - defaulted:
            yield {seed: ast.Constant(7)}


def generate_mutants(script):
    """Yield each operator's name and family, with a copy of `script` that has that fault."""
    for name, code in script.items():
        for label, (family, operator) in OPERATORS.items():
            for index in range(len(list(operator(ast.parse(code))))):
                tree = ast.parse(code)
                edit = list(operator(tree))[index]
                yield label, family, {**script, name: unparse_tree(replace_nodes(tree, edit.get))}
