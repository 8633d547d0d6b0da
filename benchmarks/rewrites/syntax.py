"""Queries and transformations of `ast` trees that several rewrites share."""

import ast

MAIN = "main.py"
FUNCTIONS = (ast.FunctionDef, ast.Lambda)
DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
UNIFORM_DRAWS = {"random", "rand", "uniform", "random_sample"}


def find_nodes(roots, kind=ast.AST, skip=()):
    """Yield the nodes of type `kind` under `roots`, without descending into nodes of the `skip` types."""
    for root in roots if isinstance(roots, list) else [roots]:
        if isinstance(root, kind):
            yield root
        if not isinstance(root, skip):
            yield from find_nodes(list(ast.iter_child_nodes(root)), kind, skip)


def contains_node(roots, kind):
    return any(find_nodes(roots, kind))


def find_blocks(tree):
    """Every list of statements."""
    candidates = (getattr(node, field, None) for node in ast.walk(tree) for field in ("body", "orelse"))
    return [block for block in candidates if block and isinstance(block, list)]


def get_callee_name(node):
    """The last name of what a call calls."""
    if not isinstance(node, ast.Call):
        return None
    return getattr(node.func, "attr", None) or getattr(node.func, "id", None)


def find_calls(roots, names):
    return [call for call in find_nodes(roots, ast.Call) if get_callee_name(call) in names]


def find_bound_names(roots):
    """The names that statements bind in their own scope."""
    names = set()
    for node in find_nodes(roots, skip=FUNCTIONS + DEFINITIONS + COMPREHENSIONS):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.alias(name=name, asname=alias):
                names.add(alias or name.partition(".")[0])
    return names


def find_local_names(scope):
    if isinstance(scope, COMPREHENSIONS):
        return find_bound_names([item.target for item in scope.generators])
    shared = {name for item in find_nodes(scope, ast.Global | ast.Nonlocal) for name in item.names}
    return ({item.arg for item in find_nodes(scope.args, ast.arg)} | find_bound_names(scope.body)) - shared


def find_free_names(roots, shadowed=frozenset()):
    """The `Name` nodes that belong to the scope around the roots."""
    for root in roots if isinstance(roots, list) else [roots]:
        if isinstance(root, ast.Name) and root.id not in shadowed:
            yield root
        for child in ast.iter_child_nodes(root):
            inside = isinstance(root, COMPREHENSIONS) or (
                isinstance(root, FUNCTIONS) and child is not root.args
            )
            yield from find_free_names(child, shadowed | find_local_names(root) if inside else shadowed)


def find_read_names(roots):
    updated = {item.target for item in find_nodes(roots, ast.AugAssign)}
    return {use.id for use in find_free_names(roots) if isinstance(use.ctx, ast.Load) or use in updated}


def _parse_template(template, parts):
    texts = {key: part if isinstance(part, str) else f"({ast.unparse(part)})" for key, part in parts.items()}
    return ast.parse(template.format(**texts)).body[0]


def build_statement(template, **parts):
    return _parse_template(template, parts)


def build_expression(template, **parts):
    return _parse_template(template, parts).value


def replace_nodes(tree, change):
    """Replace each node with `change(node)` unless that is `None`, children first."""

    class Replacer(ast.NodeTransformer):
        def visit(self, node):
            self.generic_visit(node)
            changed = change(node)
            return node if changed is None else changed

    return Replacer().visit(tree)


def unparse_tree(tree):
    return ast.unparse(ast.fix_missing_locations(tree)) + "\n"


def apply_to_each_file(change):
    """Make a rewrite of a script from a function that edits one file's tree."""

    def rewrite(script):
        trees = {name: ast.parse(code) for name, code in script.items()}
        for tree in trees.values():
            change(tree)
        return {name: unparse_tree(tree) for name, tree in trees.items()}

    return rewrite


def normalize_script(script):
    return apply_to_each_file(lambda tree: None)(script)
