"""Replaces every identifier that a script defines: variables, functions, fields, keys and columns.

Line numbers and comments are preserved.
"""

import ast
import re
from functools import cache
from itertools import product
from string import ascii_lowercase

import libcst as cst
import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks.rewrites.syntax import (
    DEFINITIONS,
    IMPORTS,
    find_bound_names,
    find_calls,
    find_nodes,
    find_read_names,
)

_WORD = re.compile(r"(?<![\w.\\])[^\W\d]\w*")
_KEY_CREATING_CALLS = {"dict", "assign"}
_KEYWORD_FORWARDING_CALLS = {"partial", "replace", "_replace"}


@cache
def _list_library_attributes():
    owners = (np, np.ndarray, np.random.Generator, pd.DataFrame, pd.Series, special, stats, stats.norm)
    results = {"params", "coef_", "intercept_", "bse", "predict", "resid", "scale", "data", "model", "solve"}
    return results.union(*map(dir, (*owners, dict, list, str)))


class _ScriptNames:
    """The identifiers that a script defines, grouped by syntactic role."""

    def __init__(self, script):
        trees = [ast.parse(code) for code in script.values()]
        self.modules = {name.removesuffix(".py") for name in script}
        self.callables = {item.name for item in find_nodes(trees, DEFINITIONS)}
        self.variables = (
            self.callables
            | find_bound_names(list(find_nodes(trees, IMPORTS)))
            | {item.arg for item in find_nodes(trees, ast.arg)}
            | {item.id for item in find_nodes(trees, ast.Name) if isinstance(item.ctx, ast.Store)}
        ) - {item.name.partition(".")[0] for item in find_nodes(trees, ast.alias) if "." in item.name}
        self.members = find_bound_names(
            [item for kind in find_nodes(trees, ast.ClassDef) for item in kind.body]
        ) | {item.attr for item in find_nodes(trees, ast.Attribute) if isinstance(item.ctx, ast.Store)}
        self.labels = _find_column_labels(trees)
        self.attributes = self.members | self.labels | (self.callables if len(script) > 1 else set())
        used = {item.attr for item in find_nodes(trees, ast.Attribute)}
        # Without types, a field called `mean` cannot be told from numpy's method.
        kept = self.attributes & used & _list_library_attributes()
        words = sorted(
            word for word in (self.variables | self.attributes) - kept if not word.startswith("__")
        )
        # In the same order, so that whatever is sorted by name stays as it was.
        new_names = ("zq" + "".join(letters) for letters in product(ascii_lowercase, repeat=2))
        self.replacements = dict(zip(words, new_names, strict=False))


def _find_column_labels(trees):
    keys = [key for item in find_nodes(trees, ast.Dict) for key in item.keys if key]
    keys += [item.slice for item in find_nodes(trees, ast.Subscript) if isinstance(item.ctx, ast.Store)]
    keys += [item.value for item in find_nodes(trees, ast.keyword) if item.arg == "columns"]
    labels = {
        item.value for item in find_nodes(keys, ast.Constant, ast.JoinedStr) if isinstance(item.value, str)
    }
    labels |= {
        item.arg for call in find_calls(trees, _KEY_CREATING_CALLS) for item in call.keywords if item.arg
    }
    texts = [
        item.value
        for item in find_nodes(find_calls(trees, {"eval"}), ast.Constant)
        if isinstance(item.value, str)
    ]
    labels |= {name for text in texts for name in re.findall(r"(\w+) *=(?!=)", text)}
    pieces = [
        item.value
        for text in find_nodes(trees, ast.JoinedStr)
        for item in find_nodes(text.values, ast.Constant)
    ]
    # A label that is built at run time must keep its parts.
    affixes = [piece for piece in pieces if isinstance(piece, str) and re.fullmatch(r"_\w+|\w+_", piece)]
    built = {label for label in labels for affix in affixes if affix in label}
    stems = {label.replace(affix, "") for label in built for affix in affixes}
    spread = find_read_names([item.value for item in find_nodes(trees, ast.keyword) if item.arg is None])
    options = [item.value for item in find_nodes(trees, ast.Assign) if find_bound_names(item) & spread]
    # Keys that become a library's keywords.
    unpacked = {item.value for item in find_nodes(options, ast.Constant)}
    unpacked |= {item.arg for item in find_nodes(options, ast.keyword)}
    return {label for label in labels - built - stems - unpacked if label.isidentifier()} - {"Intercept"}


class _Renamer(cst.CSTTransformer):
    def __init__(self, names):
        self.names = names

    def _rename_node(self, name, candidates):
        return (
            name.with_changes(value=self.names.replacements.get(name.value, name.value))
            if name.value in candidates
            else name
        )

    def leave_Name(self, original, updated):
        return self._rename_node(original, self.names.variables)

    def leave_Attribute(self, original, updated):
        in_module = isinstance(original.value, cst.Name) and original.value.value in self.names.modules
        candidates = self.names.variables if in_module else self.names.attributes
        return updated.with_changes(attr=self._rename_node(original.attr, candidates))

    def leave_Call(self, original, updated):
        called = getattr(original.func, "attr", original.func)
        name = called.value if isinstance(called, cst.Name) else None
        is_own = name in self.names.callables and name in self.names.replacements
        is_own = is_own or name in _KEYWORD_FORWARDING_CALLS
        candidates = (
            self.names.replacements if is_own else self.names.labels if name in _KEY_CREATING_CALLS else ()
        )
        return updated.with_changes(
            args=[
                new.with_changes(keyword=old.keyword and self._rename_node(old.keyword, candidates))
                for old, new in zip(original.args, updated.args, strict=True)
            ]
        )

    def leave_Import(self, original, updated):
        return original.with_changes(names=[self._rename_alias(item) for item in original.names])

    def leave_ImportFrom(self, original, updated):
        if (
            isinstance(original.names, cst.ImportStar)
            or getattr(original.module, "value", "") == "__future__"
        ):
            return original
        if getattr(original.module, "value", None) in self.names.modules:
            return updated.with_changes(module=original.module)
        return original.with_changes(names=[self._rename_alias(item) for item in original.names])

    def _rename_alias(self, alias):
        name = alias.asname.name if alias.asname else alias.name
        if not isinstance(name, cst.Name) or name.value not in self.names.replacements:
            return alias
        return alias.with_changes(asname=cst.AsName(self._rename_node(name, self.names.replacements)))

    def _rename_in_text(self, text, is_code):
        candidates = self.names.labels | self.names.variables if is_code else self.names.labels
        return _WORD.sub(
            lambda word: self.names.replacements.get(word[0], word[0]) if word[0] in candidates else word[0],
            text,
        )

    def leave_SimpleString(self, original, updated):
        text = original.raw_value
        is_code = bool(re.search(r"[~(@]", text))
        quote = original.quote
        return updated.with_changes(
            value=f"{original.prefix}{quote}{self._rename_in_text(text, is_code)}{quote}"
        )

    def leave_FormattedStringExpression(self, original, updated):
        return updated.with_changes(format_spec=original.format_spec)

    def leave_FormattedStringText(self, original, updated):
        return updated.with_changes(value=self._rename_in_text(original.value, "~" in original.value))


def rename_identifiers(script):
    renamer = _Renamer(_ScriptNames(script))
    return {name: cst.parse_module(code).visit(renamer).code for name, code in script.items()}
