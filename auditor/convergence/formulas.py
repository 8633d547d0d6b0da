"""Parses a derived variable's formula, in Python or R syntax, and evaluates it without `eval`."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from auditor.convergence.run import FloatArray, Imputations
from auditor.tables.errors import InputError, format_list

MAX_FORMULA_LENGTH = 1000

# Maps a function's name to its argument count and its implementation.
_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{
        name: (1, getattr(np, name))
        for name in "abs sqrt square exp expm1 log log2 log10 log1p sin cos tanh floor ceil sign".split()  # noqa: SIM905
    },
    **dict.fromkeys(("I", "float", "as.numeric"), (1, np.positive)),
    **dict.fromkeys(("min", "minimum", "pmin"), (2, np.minimum)),
    **dict.fromkeys(("max", "maximum", "pmax"), (2, np.maximum)),
    **dict.fromkeys(("where", "ifelse"), (3, np.where)),
    "int": (1, np.trunc),
    "clip": (3, np.clip),
    "round": (2, lambda values, decimals: np.round(values * 10**decimals) / 10**decimals),
}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
# The Python operators with the same meaning and precedence.
_R_OPERATORS = {"^": "**", "&": " and ", "|": " or "}
_TOKEN = re.compile(
    r"""(?P<literal>"[^"]*"|'[^']*'|\d[\d.]*(?:[eE][-+]?\d+)?)
      | `(?P<quoted>[^`]+)`
      | (?:np\.|numpy\.|math\.)?(?P<name>[^\W\d][\w.]*)
      | [\^&|]""",
    re.VERBOSE,
)
_DEFINITION = re.compile(r"\s*(?:`([^`]+)`|([^=]+?))\s*=(?!=)(.+)", re.DOTALL)

_Evaluator = Callable[[Mapping[str, FloatArray]], Any]


@dataclass(frozen=True, eq=False)
class Formula:
    """`target` = g(`sources`), all of them columns."""

    text: str
    target: str
    sources: tuple[str, ...]
    _evaluator: _Evaluator

    def evaluate(self, values: Mapping[str, FloatArray]) -> FloatArray:
        with np.errstate(all="ignore"):
            return np.asarray(self._evaluator(values), dtype=float)


def parse_formula(text: str, imputations: Imputations) -> Formula:
    if len(text) > MAX_FORMULA_LENGTH:
        raise InputError(f"a formula may have at most {MAX_FORMULA_LENGTH} characters")
    try:
        if not (definition := _DEFINITION.fullmatch(text)):
            raise InputError("write it as name=formula")
        target = imputations.get_column(definition[1] or definition[2]).name
        compiler = _Compiler(imputations)
        evaluator = compiler.compile_text(definition[3])
        if not compiler.sources or target in compiler.sources:
            raise InputError(f"it must compute '{target}' from other columns")
    except InputError as error:
        raise InputError(f"cannot use the formula '{text}': {error}") from None
    return Formula(text.strip(), target, tuple(compiler.sources), evaluator)


class _Compiler:
    """Compiles the permitted subset of expression syntax to NumPy calls."""

    def __init__(self, imputations: Imputations) -> None:
        self._imputations = imputations
        # Maps placeholders to names. A column name such as `class` or `bmi.z` is not a Python identifier.
        self._names: dict[str, str] = {}
        self.sources: dict[str, None] = {}

    def compile_text(self, text: str) -> _Evaluator:
        try:
            return self._compile_node(
                ast.parse(_TOKEN.sub(self._translate_token, text).strip(), mode="eval").body
            )
        except InputError:
            raise
        except SyntaxError, ValueError, OverflowError, RecursionError, MemoryError:
            raise InputError(
                "it is not a formula. Put a name that has spaces or signs in `backticks`"
            ) from None

    def _translate_token(self, token: re.Match[str]) -> str:
        name = token["quoted"] or token["name"]
        if name is None or token[0] in ("and", "or", "not"):
            return _R_OPERATORS.get(token[0], token[0])
        placeholder = f"_{len(self._names)}"
        self._names[placeholder] = name
        return placeholder

    def _compile_node(self, node: ast.expr) -> _Evaluator:
        match node:
            case ast.Constant(value=int() | float() as number):
                constant = np.float64(number)
                return lambda _: constant
            case ast.Name(id=placeholder) if placeholder in self._names:
                return self._compile_column(self._names[placeholder])
            case ast.Compare(
                left=ast.Name(id=placeholder),
                ops=[ast.Eq() | ast.NotEq() as operator],
                comparators=[ast.Constant(value=str() as level)],
            ) if placeholder in self._names:
                return self._compile_indicator(self._names[placeholder], level, _OPERATORS[type(operator)])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return self._compile_operation(_OPERATORS[type(op)], [left, right])
            case ast.UnaryOp(unary, operand) if type(unary) in _OPERATORS:
                return self._compile_operation(_OPERATORS[type(unary)], [operand])
            case ast.BoolOp(logical, operands):
                return self._compile_operation(
                    lambda *values: reduce(_OPERATORS[type(logical)], values), operands
                )
            case ast.Call(func=ast.Name(id=placeholder), args=arguments, keywords=[]) if (
                placeholder in self._names
            ):
                return self._compile_call(self._names[placeholder], arguments)
        raise InputError("only numbers, columns, arithmetic, single comparisons and functions are allowed")

    def _compile_operation(self, function: Callable[..., Any], operands: list[ast.expr]) -> _Evaluator:
        evaluators = [self._compile_node(operand) for operand in operands]
        return lambda values: np.asarray(
            function(*[evaluator(values) for evaluator in evaluators]), dtype=float
        )

    def _compile_call(self, name: str, arguments: list[ast.expr]) -> _Evaluator:
        if name not in _FUNCTIONS:
            raise InputError(f"'{name}' is not among the functions {', '.join(sorted(_FUNCTIONS))}")
        argument_count, function = _FUNCTIONS[name]
        if name == "round" and len(arguments) == 1:
            arguments = [*arguments, ast.Constant(0)]
        if len(arguments) != argument_count:
            raise InputError(f"{name} takes {argument_count} argument{'s' * (argument_count > 1)}")
        return self._compile_operation(function, arguments)

    def _compile_column(self, name: str) -> _Evaluator:
        column = self._imputations.get_column(name)
        if column.levels is not None:
            raise InputError(f"'{name}' holds categories: compare it with one, as in {name} == 'a'")
        self.sources[column.name] = None
        return lambda values: values[column.name]

    def _compile_indicator(self, name: str, level: str, compare: Callable[..., Any]) -> _Evaluator:
        column = self._imputations.get_column(name)
        if column.levels is None or level not in column.levels:
            labels = map(column.format_value, range(len(column.levels))) if column.levels else ["numbers"]
            raise InputError(f"'{name}' has no category '{level}', only {format_list(labels)}")
        self.sources[column.name] = None
        code = column.levels.index(level)
        return lambda values: compare(values[column.name], code).astype(float)
